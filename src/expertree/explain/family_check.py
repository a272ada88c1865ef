"""Whether the parts of a family agree with each other."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate

from expertree.core.families import Family

STEP = 1e-6
"""Of central differences. In float64, it balances the errors of rounding and of truncation."""

TOLERANCE = 1e-3
"""A slip in a formula gives errors near 1, and rounding and integration ones under 1e-5."""

N_ROWS = 8


def check_family(family: Family, y: ArrayLike | None = None) -> dict[str, float]:
    """Test a family's methods against each other, at random scores.

    The gradient and `mean_backward` are compared with central differences. For one target, the
    density has to sum to 1, and to have the family's mean and the CDF of its `marginal`.

    Parameters
    ----------
    family : Family
        The instance to test.
    y : array-like, default=None
        Some targets that the family can produce. By default they follow from its link.

    Returns
    -------
    dict of float
        The error of each check that applies.

    Raises
    ------
    ValueError
        If a check fails. The message names it.
    """
    if not isinstance(family, Family):
        raise TypeError(f"check_family takes an instance of a Family, not {family!r}.")
    rng, q, r = np.random.default_rng(0), family.n_targets, family.n_dispersion
    Y = _some_targets(family, rng) if y is None else np.reshape(y, (-1, q)).T.astype(float)
    z = family.start(Y)[0][:, None] * (y is not None) + rng.normal(0, 0.4, (2, q, Y.shape[1]))
    s = rng.normal(-0.3, 0.2, (2, r, Y.shape[1])) if r else None
    if (shape := np.shape(family.log_density(z, s, Y))) != z.shape[::2]:
        raise ValueError(f"log_density has shape {shape}, and must be (experts, rows).")
    with np.errstate(all="ignore"):
        errors = dict(_derivative_errors(family, z, s, Y))
        if q == 1 and not family.has_classes and family.point_masses == (None, None):
            errors.update(_density_errors(family, z[:1, :, :1], s if s is None else s[:1, :, :1]))
    if failed := [f"{name} by {e:.2g}" for name, e in errors.items() if not e < TOLERANCE]:
        raise ValueError(f"{type(family).__name__} is wrong in its {', and '.join(failed)}.")
    return errors


def _some_targets(family: Family, rng: np.random.Generator) -> np.ndarray:
    if family.normalized:
        return np.eye(family.n_targets)[:, rng.integers(family.n_targets, size=N_ROWS)]
    Y = family.link.inverse(rng.normal(size=(family.n_targets, N_ROWS)))
    return Y.round() if family.discrete else Y


def _derivative_errors(
    family: Family, z: np.ndarray, s: np.ndarray | None, Y: np.ndarray
) -> Iterator[tuple[str, float]]:
    dz, ds = family.gradient(z, s, Y)
    yield "gradient in z", _gap(dz, _slopes(lambda at: -family.log_density(at, s, Y), z))
    if s is not None:
        yield "gradient in s", _gap(ds, _slopes(lambda at: -family.log_density(z, at, Y), s))
    pull = np.cos(np.arange(z.size)).reshape(z.shape)
    numeric = _slopes(lambda at: (pull * family.mean(at, s)).sum(axis=1), z)
    yield "mean_backward", _gap(family.mean_backward(z, s, pull)[0], numeric)


def _density_errors(
    family: Family, z: np.ndarray, s: np.ndarray | None
) -> Iterator[tuple[str, float]]:
    """For one expert and one row."""
    if family.discrete:
        values = np.arange(2000.0)
        mass = np.nan_to_num(np.exp(family.log_density(z, s, values[None])[0]))
        below = mass.cumsum()
    else:  # On the link's scale, with nodes that thin out in the tails.
        nodes = np.linspace(-9, 9, 40_001)
        values = family.link.inverse(z.item() + np.sinh(nodes))
        density = np.exp(family.log_density(z, s, values[None])[0]) * family.link.slope(values)
        mass = np.nan_to_num(density * np.cosh(nodes)) * (nodes[1] - nodes[0])
        below = integrate.cumulative_trapezoid(mass, initial=0)
    yield "total probability", abs(mass.sum() - 1)
    yield "mean", _gap(family.mean(z, s), mass @ values / mass.sum())
    with suppress(NotImplementedError):
        yield "marginal", _gap(family.marginal(z, s).cdf(values), below)


def _slopes(function: Callable[[np.ndarray], np.ndarray], scores: np.ndarray) -> np.ndarray:
    steps = STEP * np.eye(scores.shape[1])[:, :, None]
    return np.stack([function(scores + h) - function(scores - h) for h in steps], 1) / (2 * STEP)


def _gap(found: np.ndarray | None, expected: np.ndarray) -> float:
    if found is None:
        return np.inf
    return float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1))
