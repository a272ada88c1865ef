"""Calibration: the few numbers that make a pooled prediction honest on held-out rows.

Class scores are multiplied by a temperature, and a spread becomes a·σ + b. Both can be written
into the members' own parameters, so the calibrated model is an ordinary one. Where that leaves
the intervals too wide, the experts' means are also drawn together.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from expertree.core import summaries
from expertree.core.arrays import Array, sigmoid
from expertree.core.ensemble import Components, Member
from expertree.core.families import Family
from expertree.core.initialize import shift_scores
from expertree.core.layers import Dense
from expertree.core.mixture import Bounds, posterior


class Rescaling(NamedTuple):
    sharpness: float = 1.0  # Multiplies class scores.
    log_gain: Array = None  # (q, 1): log a
    log_floor: Array = None  # (q, 1): log b


def fit_rescaling(
    family: Family, mixture: Components, Y: np.ndarray, weight: np.ndarray, bounds: Bounds | None
) -> Rescaling:
    """Minimise the held-out NLL. No spread goes under the floor of `bounds`."""
    share, q = weight / weight.sum(), family.n_targets
    # A prior worth a few rows keeps a handful of held-out rows from deciding too much.
    caution = (share**2).sum()

    def nll(z: np.ndarray, s: np.ndarray | None) -> tuple[float, np.ndarray, np.ndarray | None]:
        log_p, H = posterior(mixture.log_weight, family.log_density(z, s, Y))
        dz, ds = family.gradient(z, s, Y)
        H = (H * share)[:, None]
        return -float(share @ log_p), H * dz, None if ds is None else H * ds

    def by_sharpness(theta: np.ndarray) -> tuple[float, np.ndarray]:
        z = mixture.z * np.exp(theta[0])
        loss, dz, _ = nll(z, None)
        return loss + 4 * caution * theta[0] ** 2, (dz * z).sum() + 8 * caution * theta

    if family.has_classes:
        return Rescaling(float(np.exp(_minimize(by_sharpness, [0.0], [(-3, 1.5)])[0])))
    if bounds is None or mixture.s is None:
        return Rescaling()

    least, most = bounds.floor[:q], bounds.cap[:q]
    raw = _above_floor(mixture.s[:, :q], least)
    typical = np.exp((np.exp(mixture.log_weight)[:, None] * mixture.s[:, :q] @ share).sum(axis=0))[
        :, None
    ]

    def unpack(theta: np.ndarray) -> Rescaling:
        return Rescaling(1.0, theta[:q, None], np.log(np.exp(least) + theta[q:, None] * typical))

    def by_spread(theta: np.ndarray) -> tuple[float, np.ndarray]:
        assert mixture.s is not None
        _, log_gain, log_floor = unpack(theta)
        s = np.logaddexp(np.minimum(raw + log_gain, most), log_floor)
        loss, _, ds = nll(mixture.z, np.concatenate([s, mixture.s[:, q:]], axis=1))
        assert ds is not None
        slope = sigmoid(raw + log_gain - log_floor) * (raw + log_gain < most)
        d_gain = (ds[:, :q] * slope).sum(axis=(0, 2))
        d_floor = (ds[:, :q] * np.exp(-s) * typical).sum(axis=(0, 2))
        prior = 0.5 * caution * theta[:q] @ theta[:q]
        return loss + prior, np.concatenate([d_gain + caution * theta[:q], d_floor])

    return unpack(_minimize(by_spread, [0.0] * 2 * q, [(-8, 8)] * q + [(0, None)] * q))


def needs_contraction(
    family: Family, mixture: Components, Y: np.ndarray, weight: np.ndarray
) -> bool:
    """Whether the 90% intervals hold clearly too many rows, and a contraction keeps the mean."""
    if not family.standardized or family.point_masses != (None, None):
        return False
    share = weight / weight.sum()
    coverage = (abs(summaries.cdf(family, mixture, Y) - 0.5) < 0.45).mean(axis=0) @ share
    standard_error = np.sqrt(0.9 * 0.1 * (share**2).sum())
    return coverage > max(0.95, 0.9 + 4 * standard_error)


def rescaled_components(
    mixture: Components, rescaling: Rescaling, bounds: Bounds | None
) -> Components:
    sharpness, log_gain, log_floor = rescaling
    if log_gain is None or mixture.s is None or bounds is None:
        return mixture._replace(z=mixture.z * sharpness)
    q, s = len(log_gain), mixture.s.copy()
    raw = _above_floor(s[:, :q], bounds.floor[:q]) + log_gain
    s[:, :q] = np.logaddexp(np.minimum(raw, bounds.cap[:q]), log_floor)
    return mixture._replace(s=s)


def rescaled_member(member: Member, rescaling: Rescaling) -> Member:
    model, params, _ = member
    sharpness, log_gain, log_floor = rescaling
    if log_gain is None or params.bounds is None:
        W, b = params.experts[-1]
        params = params._replace(
            experts=(*params.experts[:-1], Dense(W * sharpness, b * sharpness))
        )
    else:
        shift, floor = np.zeros_like(params.bounds.floor), params.bounds.floor.copy()
        shift[: len(log_gain)], floor[: len(log_gain)] = log_gain, log_floor
        bounds = Bounds(floor, params.bounds.cap + np.minimum(shift, 0))
        params = shift_scores(model, params._replace(bounds=bounds), np.zeros(1), shift)
    return member._replace(params=params)


def _above_floor(s: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Undo the soft floor: log(exp(s) − exp(floor))."""
    return s + np.log(np.maximum(-np.expm1(floor - s), 1e-7))


def _minimize(function: object, start: list[float], bounds: list) -> np.ndarray:
    options = {"ftol": 1e-6, "gtol": 1e-3, "maxiter": 30}
    with np.errstate(all="ignore"):
        return minimize(
            function, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
