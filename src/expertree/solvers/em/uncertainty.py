"""The covariance of the estimates, and the directions in which the data do not bound them."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import pinvh

from expertree.core.linear.information import information
from expertree.solvers.em.problem import Problem

TILE = 16_384
"""Experts × rows that are handled at once. Each holds a score for every coefficient."""

FLAT = 1e-11
"""An eigenvalue of the scaled information under this is zero but for rounding."""

FADED = 0.6
"""Information that falls to this share in one Newton step has no maximum to stop at."""

SHORT_STEP = 0.05
"""A Newton step that moves no standardised coefficient this far cannot make it fade."""

LONG_LOG_STEP = 5.0
"""A longer step in a log σ shows no more, and could round σ to 0."""

WEAK_FROM = 0.5
"""The standard error, in standardised units, from which a coefficient counts as weak."""

SOUND, COLLINEAR, UNBOUNDED = range(3)


class Errors(NamedTuple):
    """Of some linear functions of θ."""

    size: np.ndarray
    kind: np.ndarray  # SOUND, or the kind of direction that spoils it.
    shortfall: np.ndarray  # How far maximum likelihood lies from it, in standard errors.


class Covariance(NamedTuple):
    """The covariance of θ is `axes` `axes`ᵀ, and its sandwich form `axes` `meat` `axes`ᵀ."""

    axes: np.ndarray  # (P, P): directions, as columns one standard error long
    meat: np.ndarray  # (P, P)
    kinds: np.ndarray  # (P,): SOUND, COLLINEAR or UNBOUNDED, for each direction
    slopes: np.ndarray  # (P,): of the log-likelihood along each sound direction

    def errors(self, contrasts: np.ndarray, positions: np.ndarray, sandwich: bool) -> Errors:
        """Of `contrasts` θ[positions]."""
        own = self.axes[positions]
        along = contrasts @ own
        variance = np.vecdot(along, along)
        # A loose direction spoils the weak coefficients that it runs among, even by a small share
        # of their variance. Any other is spoilt only if it has most of its variance from there.
        is_weak = variance > WEAK_FROM**2 * np.vecdot(contrasts, contrasts)
        runs_here = (own**2).sum(axis=0) > 0.05 * (self.axes**2).sum(axis=0)
        weighted = along**2 * np.where(np.outer(is_weak, runs_here), 50, 2)
        spoilt = [weighted @ (self.kinds == kind) > variance for kind in (COLLINEAR, UNBOUNDED)]
        shortfall = np.abs(along @ self.slopes) / np.sqrt(variance + 1e-300)
        if sandwich:
            variance = np.maximum(np.vecdot(along @ self.meat, along), 0)
        return Errors(
            np.sqrt(variance), np.select(spoilt, [COLLINEAR, UNBOUNDED], SOUND), shortfall
        )

    def wald(self, contrasts: np.ndarray, theta: np.ndarray, sandwich: bool) -> tuple[float, int]:
        """χ² and its degrees of freedom, for `contrasts` θ = 0."""
        along = contrasts @ self.axes
        variance = along @ self.meat @ along.T if sandwich else along @ along.T
        if not variance.any():
            return 0.0, 0
        inverse, rank = pinvh(variance, rtol=1e-12, return_rank=True)
        return float(contrasts @ theta @ inverse @ (contrasts @ theta)), int(rank)


def covariance(problem: Problem, theta: np.ndarray) -> Covariance:
    """From the observed information at θ (P,)."""
    sums = problem.total(information, theta[None], TILE)
    observed, squared_scores, score = map(np.nan_to_num, sums)
    held = np.zeros(len(theta), bool) if problem.held is None else problem.held
    observed = np.where(held | held[:, None], np.diag(2.0 * held), observed)
    scale = 1 / np.sqrt(np.maximum(np.abs(observed.diagonal()), 1))
    values, vectors = np.linalg.eigh(observed * np.outer(scale, scale))
    axes = scale[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), FLAT / 100))
    axes[held] = 0  # What is held does not vary.
    kinds = np.select([np.abs(values) < FLAT, values < 0], [COLLINEAR, UNBOUNDED], SOUND)

    # A gate that separates has some curvature wherever the fit stops. What tells it from a merely
    # weak one is that the curvature melts away on a Newton step towards maximum likelihood.
    sound = np.flatnonzero(kinds == SOUND)
    step = axes[:, sound] @ (score @ axes[:, sound])
    if (piece := problem.layout.dispersion) is not None:
        step[piece.span] = step[piece.span].clip(-LONG_LOG_STEP, LONG_LOG_STEP)
    if np.abs(step).max() > SHORT_STEP:
        later = problem.total(information, (theta + step)[None], TILE)[0]
        with np.errstate(all="ignore"):  # A step off a cliff leaves no information at all.
            later = np.nan_to_num(axes[:, sound].T @ later @ axes[:, sound], posinf=0, neginf=0)
        of_held = vectors[held][:, sound]
        remaining, turn = np.linalg.eigh(later + of_held.T @ of_held)
        axes[:, sound] = axes[:, sound] @ turn
        kinds[sound[remaining < FADED]] = UNBOUNDED

    is_sound = kinds == SOUND
    meat = np.where(
        np.outer(is_sound, is_sound), axes.T @ squared_scores @ axes, np.diag(~is_sound)
    )
    slopes = is_sound * (score @ axes)
    axes = axes if problem.inflation is None else problem.inflation @ axes
    return Covariance(axes, meat, kinds, slopes)
