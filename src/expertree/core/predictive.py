"""From the trees' pooled mixture to the distribution of a new row.

Calibration mends what held-out rows show. A variance of the scores z then takes in what the trees
cannot know: the error of their coefficients, a cell that is missing, and the future.
"""

from typing import NamedTuple

import numpy as np

from expertree.core.arrays import Array, namespace
from expertree.core.ensemble import Components
from expertree.core.mixture import blend


class Calibration(NamedTuple):
    """z → centre + contraction × (z − centre) + shift, and σ → max(gain × σ × r ** tilt, floor).

    Here r is σ over a typical σ, but at most e: few rows vouch for a much wider expert.
    Class scores are multiplied by the sharpness. The default changes nothing.
    """

    contraction: float = 1.0
    sharpness: float = 1.0
    shift: Array | None = None  # (q, 1)
    log_gain: Array | None = None  # (q, 1)
    tilt: float = 0.0
    log_typical: Array | None = None  # (q, 1)
    log_floor: Array | None = None  # (q, 1)
    low: float | None = None  # The bounds of censored experts.
    high: float | None = None


class Uncertainty(NamedTuple):
    """What adds to the variance of z."""

    dof: np.ndarray  # (C,) the degrees of freedom behind each component's spread, or ∞
    of_gaps: np.ndarray  # (q, columns), for a gap in a column that had none
    of_new_labels: np.ndarray  # (q, columns)
    roots: np.ndarray | None = None  # (K, q, p, p): R, where a linear expert's Cov(β) is Rᵀ R
    inflation: np.ndarray | None = None  # (K,) n / dof, which undoes the bias of a fitted σ²


class Forecast(NamedTuple):
    """How scores go on past the `last` training time, at a horizon h.

    If it `holds`, the trees see the trend as it was then, and level + slope × h is added to z.
    """

    column: int
    last: float
    holds: bool
    level: np.ndarray  # (q, 1)
    slope: np.ndarray  # (q, 1)
    variance: np.ndarray  # (3, q, 1): of z, by 1, h and h²


def calibrated(mixture: Components, calibration: Calibration) -> Components:
    contraction, sharpness, shift, log_gain, tilt, log_typical, log_floor, low, high = calibration
    z, s = mixture.z, mixture.s
    if contraction != 1:
        center = center_of(mixture, low, high)
        z = center + contraction * (z - center)
    if sharpness != 1:
        z = sharpness * z
    if shift is not None:
        z = z + shift
    if s is not None and log_gain is not None:
        xp, q = namespace(s), len(log_gain)
        log_spread = s[:, :q] + log_gain
        if tilt:
            log_spread = log_spread + tilt * log_ratio(s[:, :q], log_typical)
        log_spread = xp.maximum(log_spread, log_floor)
        s = log_spread if s.shape[1] == q else xp.concatenate([log_spread, s[:, q:]], axis=1)
    return mixture._replace(z=z, s=s)


def center_of(mixture: Components, low: float | None, high: float | None) -> Array:
    """The average z (q, m). An expert beyond a bound counts as at it, however far it lies."""
    return blend(mixture.log_weight, namespace(mixture.z).clip(mixture.z, low, high))


def log_ratio(log_spread: Array, log_typical: Array) -> Array:
    """log r of `Calibration`."""
    return namespace(log_spread).minimum(log_spread - log_typical, 1)


def coefficient_variance(roots: np.ndarray, X: Array) -> Array:
    """xᵀ Cov(β) x (K, q, m), for inputs X (p − 1, m) and an intercept."""
    K, q, p, _ = roots.shape
    flat = roots.reshape(-1, p)
    along = flat[:, 1:] @ X + flat[:, :1]
    return (along * along).reshape(K, q, p, -1).sum(axis=2)


def drift(forecast: Forecast, time: Array) -> tuple[Array, Array]:
    """What is added to z and to its variance (q, m). Both are 0 up to the last training time."""
    is_later = time > forecast.last
    h = namespace(time).where(is_later, time - forecast.last, 0)
    constant, linear, square = forecast.variance
    shift = is_later * forecast.level + forecast.slope * h
    return shift, is_later * constant + (linear + square * h) * h
