"""Calibration: the few numbers that make a pooled prediction honest on held-out rows."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from expertree.core.ensemble import Components, Member
from expertree.core.families import Family
from expertree.core.initialize import shift_scores
from expertree.core.layers import Dense
from expertree.core.mixture import blend, posterior
from expertree.core.predictive import Calibration, calibrated, center_of, log_ratio

PRIOR_ROWS = np.array([40.0, 8.0, 20.0, 1.0])
"""The rows' worth with which sharpness, contraction, tilt and gain are drawn to no change."""

LIMITS = [(-3.0, 1.5), (-3.0, 0.3), (-0.8, 0.5), (-8.0, 8.0)]


class HeldOut(NamedTuple):
    """Targets (q, m) that a prediction has not seen, their weights, and the least log σ (q, 1)."""

    Y: np.ndarray
    weight: np.ndarray
    log_floor: np.ndarray | None


def fit_calibration(
    family: Family, mixture: Components, rows: HeldOut, is_full: bool, may_contract: bool = True
) -> Calibration:
    """Minimise the held-out NLL. Unless it `is_full`, only the sharpness or the gain is free."""
    share, q = rows.weight / rows.weight.sum(), family.n_targets
    has_spread = mixture.s is not None and rows.log_floor is not None
    if not (family.has_classes or has_spread):
        return Calibration()
    is_shaped = is_full and has_spread
    is_free = np.array(
        [family.has_classes, is_shaped and may_contract, is_shaped, *[has_spread] * q]
    )
    prior = np.append(PRIOR_ROWS, [PRIOR_ROWS[-1]] * (q - 1)) * (share**2).sum()
    low, high = family.point_masses if family.standardized else (None, None)
    family, offsets = family.given(mixture.known), mixture.z - center_of(mixture, low, high)
    log_spread = mixture.s[:, :q] if mixture.s is not None and has_spread else np.zeros((1, q, 1))
    typical = blend(mixture.log_weight, log_spread).mean(axis=1, keepdims=True)

    def unpack(theta: np.ndarray) -> Calibration:
        if not has_spread:
            return Calibration(sharpness=float(np.exp(theta[0])))
        spread = theta[3:, None], float(theta[2]), typical, rows.log_floor
        return Calibration(float(np.exp(theta[1])), 1.0, None, *spread, low, high)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        _, z, s, _ = calibrated(mixture, calibration := unpack(theta))
        log_p, H = posterior(mixture.log_weight, family.log_density(z, s, rows.Y))
        (dz, ds), H, slope = family.gradient(z, s, rows.Y), (H * share)[:, None], 0 * theta
        if has_spread:
            ds = H * ds[:, :q] * (s[:, :q] > rows.log_floor)  # type: ignore[index]
            slope[3:] = ds.sum(axis=(0, 2))
            if is_shaped:
                slope[1] = calibration.contraction * (H * dz * offsets).sum()
                slope[2] = (ds * log_ratio(log_spread, typical)).sum()
        else:
            slope[0] = (H * dz * z).sum()
        return 0.5 * prior @ theta**2 - share @ log_p, slope + prior * theta

    limits = np.array([*LIMITS, *LIMITS[-1:] * (q - 1)]) * is_free[:, None]
    options = {"ftol": 1e-6, "gtol": 1e-3 if is_full else 1e-2, "maxiter": 30}
    with np.errstate(all="ignore"):
        found = minimize(
            loss, 0 * prior, jac=True, method="L-BFGS-B", bounds=limits, options=options
        )
    return unpack(found.x)


def absorbed(member: Member, calibration: Calibration) -> Member:
    """A member whose own weights have taken in a calibration's sharpness and gain."""
    model, params, _ = member
    if calibration.log_gain is None:
        W, b = params.experts[-1]
        last = Dense(W * calibration.sharpness, b * calibration.sharpness)
        return member._replace(params=params._replace(experts=(*params.experts[:-1], last)))
    shift = np.zeros((model.family.n_dispersion, 1))
    shift[: len(calibration.log_gain)] = calibration.log_gain
    if params.bounds is not None:
        params = params._replace(
            bounds=params.bounds._replace(
                floor=params.bounds.floor + shift.astype(np.float32),
                cap=params.bounds.cap + shift.astype(np.float32),
            )
        )
    return member._replace(params=shift_scores(model, params, np.zeros(1), shift))
