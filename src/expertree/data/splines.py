"""Bases of curves along one number, as expressions. Beyond its knots, a spline goes on straight."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from expertree.data.expressions import Expression

MAX_CURVES = 50


def b_splines(
    x: Expression,
    values: np.ndarray,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> list[Expression]:
    """As `bs` in R and patsy: `df` curves, with their inner knots at quantiles of the values."""
    from scipy.interpolate import BSpline, PPoly

    if knots is None:
        knots = _inner_quantiles(values, (df or degree) - degree)
    low = values.min() if lower_bound is None else lower_bound
    high = values.max() if upper_bound is None else upper_bound
    _require(1 <= degree <= 5, "its degree must be from 1 to 5")
    breaks = _breaks(low, knots, high)
    every = np.pad(breaks, degree, "edge")
    curves = (BSpline(every, own, degree) for own in np.eye(len(every) - degree - 1)[1:])
    return [_pieces(x, breaks, PPoly.from_spline(one).c[:, degree:-degree]) for one in curves]


def natural_splines(
    x: Expression,
    values: np.ndarray,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    constraints: str | None = None,
) -> list[Expression]:
    """As `cr` in patsy, less the constant, which is the intercept's."""
    from scipy.interpolate import CubicSpline

    _require(constraints in (None, "center") and (df or knots) is not None, "give it df or knots")
    if knots is None:
        knots = _inner_quantiles(np.unique(values), (df or 0) - 2 + bool(constraints))
    breaks = _breaks(values.min(), knots, values.max())
    curves = (CubicSpline(breaks, own, bc_type="natural") for own in np.eye(len(breaks))[1:])
    return [_pieces(x, breaks, one.c) for one in curves]


def polynomials(
    x: Expression, values: np.ndarray, degree: int = 1, raw: bool = False
) -> list[Expression]:
    """As `poly` in R: orthonormal on the values, unless `raw`."""
    _require(1 <= degree < min(12, len(np.unique(values))), "its degree is too high, or under 1")
    if raw:
        return [("**", x, float(power)) for power in range(1, degree + 1)]
    center, spread = float(values.mean()), float(values.std())
    R = np.linalg.qr(np.vander((values - center) / spread, degree + 1, increasing=True), "r")
    curves = (np.linalg.inv(R) * np.sign(R.diagonal())).T[1:]
    return [_horner(("/", ("-", x, center), spread), one[::-1]) for one in curves]


def _inner_quantiles(values: np.ndarray, count: int) -> list[float]:
    _require(0 <= count <= MAX_CURVES, f"its df is too low for its degree, or over {MAX_CURVES}")
    return np.quantile(values, np.linspace(0, 1, count + 2)[1:-1]).tolist()


def _breaks(low: float, inner: Sequence[float], high: float) -> np.ndarray:
    breaks = np.array([low, *sorted(inner), high], float)
    _require(bool((np.diff(breaks) > 0).all()), "its knots must differ and lie within its range")
    return breaks


def _pieces(x: Expression, breaks: np.ndarray, coefficients: np.ndarray) -> Expression:
    """The sum of how far each polynomial piece (highest power first) has risen by x."""
    first, last = coefficients[:, 0], coefficients[:, -1]
    end_slope = float(np.polyval(np.polyder(last), breaks[-1] - breaks[-2]))
    terms: list[Expression] = [
        ("*", float(first[-2]), ("minimum", ("-", x, float(breaks[0])), 0.0)),
        ("*", end_slope, ("maximum", ("-", x, float(breaks[-1])), 0.0)),
    ]
    for (start, end), own in zip(pairwise(breaks.tolist()), coefficients.T, strict=True):
        if own[:-1].any():
            along = "minimum", ("maximum", ("-", x, start), 0.0), end - start
            terms.append(("*", along, _horner(along, own[:-1])))
    return "sum", float(first[-1]), *terms


def _horner(x: Expression, coefficients: np.ndarray) -> Expression:
    *rest, last = coefficients.tolist()
    return ("+", ("*", _horner(x, np.array(rest)), x), last) if rest else last


def _require(holds: bool, advice: str) -> None:
    if not holds:
        raise ValueError(f"{advice}.")
