"""Experts for totals of claims: a Poisson number of gamma amounts, which is often 0."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincc, gammaln

from expertree.core.arrays import Array, logsumexp, namespace, special
from expertree.core.families.base import Curvature, Family, Reported, diagonal, require
from expertree.core.families.links import LOG, Parameter, finite_exp
from expertree.core.families.marginals import Marginal

N_TERMS = 40
"""Of the sum over the number of claims, spread over seven standard deviations on either side."""


@dataclass(frozen=True)
class Tweedie(Family):
    """One target from 0 up, with mean μ = exp(z) and variance φ μ ** power, where φ = exp(2s).

    Parameters
    ----------
    n_targets : int, default=1
        There can be only one.
    power : float, default=1.5
        Between 1, which is like a Poisson count, and 2, which is like a gamma amount.
    """

    power: float = 1.5

    name = "Tweedie"
    link = LOG
    dispersion = (Parameter("spread", LOG),)
    reported = (Reported("phi", 2),)

    def __post_init__(self) -> None:
        if self.n_targets != 1 or not 1 < self.power < 2:
            raise ValueError(f"Tweedie takes one target and a power between 1 and 2, not {self!r}.")

    @property
    def point_masses(self) -> tuple[float | None, float | None]:
        return 0.0, None

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        xp, (rate, scaled) = namespace(z), self._rate_and_scaled(z, s, y)
        log_terms = self._series(s, y)[1]
        series = logsumexp(log_terms, axis=0)[0] - xp.log(xp.where(y > 0, y, 1))
        return xp.where(y < 0, -np.inf, xp.where(y > 0, series, 0) - rate - scaled)[:, 0]

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        xp, p, (rate, scaled) = namespace(z), self.power, self._rate_and_scaled(z, s, y)
        counts, log_terms = self._series(s, y)
        expected = (counts * xp.exp(log_terms - logsumexp(log_terms, axis=0))).sum(axis=0)
        return (2 - p) * rate - (p - 1) * scaled, 2 * ((y > 0) * expected / (p - 1) - rate - scaled)

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        rate, scaled = self._rate_and_scaled(z, s, y)
        p = self.power
        return diagonal((2 - p) ** 2 * rate + (p - 1) ** 2 * scaled), diagonal(
            4 * namespace(z).minimum(rate / (p - 1), 0.6)
        )

    def mean(self, z: Array, s: Array) -> Array:
        return finite_exp(z)

    def widened(self, z: Array, s: Array, variance: Array) -> tuple[Array, Array]:
        return super().widened(z, s, variance * finite_exp((2 - self.power) * z))

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = np.log(y.mean(axis=1) + 1e-300)
        rate = -np.log(np.clip((y == 0).mean(), 0.05, 0.999))
        return z, 0.5 * ((2 - self.power) * z - np.log((2 - self.power) * rate))

    def check(self, y: np.ndarray) -> None:
        require(y >= 0, y, "Tweedie", "0 or more")

    def marginal(self, z: np.ndarray, s: np.ndarray) -> Marginal:
        return _CompoundPoisson(self, z, s + 0 * z)

    @property
    def _shape(self) -> float:
        """Of one claim's gamma distribution."""
        return (2 - self.power) / (self.power - 1)

    def _rate_and_scaled(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        """The mean number of claims, and y over the scale of one."""
        p = self.power
        return finite_exp((2 - p) * z - 2 * s) / (2 - p), y * finite_exp((1 - p) * z - 2 * s) / (
            p - 1
        )

    def _series(self, s: Array, y: Array) -> tuple[Array, Array]:
        """Numbers of claims j, and the logs of their terms (Dunn and Smyth, 2005), without z."""
        xp, p, a = namespace(s), self.power, self._shape
        log_y = xp.log(xp.where(y > 0, y, 1))
        peak = xp.exp(xp.minimum((2 - p) * log_y - 2 * s, 12)) / (2 - p)
        counts, stride = _about(peak, xp.sqrt((p - 1) * peak))
        slope = a * (log_y - math.log(p - 1)) - math.log(2 - p) - 2 * (1 + a) * s
        if xp is np and counts.max() < counts.size:  # The same few counts come again and again.
            every = np.arange(counts.max() + 1)
            log_gammas = (gammaln(every + 1) + gammaln(a * every))[counts.astype(int)]
        else:
            log_gammas = special(s).gammaln(counts + 1) + special(s).gammaln(a * counts)
        return counts, counts * slope - log_gammas + xp.log(stride)


def _about(peak: Array, width: Array) -> tuple[Array, Array]:
    """Whole numbers from 1 up around a peak, on a new first axis, and the step between them."""
    xp = namespace(peak)
    stride = xp.ceil(xp.maximum(14 * width / N_TERMS, 1))
    steps = np.arange(N_TERMS, dtype=peak.dtype).reshape(-1, *[1] * peak.ndim)
    return xp.maximum(xp.round(peak - 7 * width - 2), 1) + stride * steps, stride


class _CompoundPoisson(NamedTuple):
    family: Tweedie
    z: np.ndarray
    s: np.ndarray

    def pdf(self, y: np.ndarray) -> np.ndarray:
        return np.exp(self.family.log_density(self.z, self.s, y + 0 * self.z[0]))[:, None]

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return 1 - self.sf(y)

    def sf(self, y: np.ndarray) -> np.ndarray:
        rate, scaled = self.family._rate_and_scaled(self.z, self.s, np.maximum(y, 0))
        counts, stride = _about(rate, np.sqrt(rate))
        chances = stride * np.exp(counts * np.log(rate) - rate - gammaln(counts + 1))
        return np.where(
            y < 0, 1, (chances * gammaincc(self.family._shape * counts, scaled)).sum(axis=0)
        )

    def ppf(self, level: float | np.ndarray) -> np.ndarray:
        """By bisection, up to Cantelli's bound."""
        low, high = 0 * self.z, np.exp(self.z) + np.sqrt(self.var() * level / (1 - level))
        for _ in range(30):
            is_reached = self.cdf(middle := (low + high) / 2) >= level
            low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
        return np.where(self.cdf(0 * low) >= level, 0, high)

    def var(self) -> np.ndarray:
        return np.exp(2 * self.s + self.family.power * self.z)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        rate, inverse_scale = self.family._rate_and_scaled(self.z, self.s, 1.0)
        return (
            random_state.gamma(self.family._shape * random_state.poisson(rate, size))
            / inverse_scale
        )
