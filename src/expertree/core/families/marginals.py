"""Marginal distributions. The normal ones answer like SciPy's, several times faster."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import erf, gamma, ndtr, ndtri, poch, stdtr, stdtrit


class Marginal(Protocol):
    """The part of a frozen SciPy distribution that is used. A discrete one needs no `pdf`."""

    def pdf(self, y: np.ndarray, /) -> np.ndarray: ...
    def cdf(self, y: np.ndarray, /) -> np.ndarray: ...
    def sf(self, y: np.ndarray, /) -> np.ndarray: ...
    def ppf(self, level: float | np.ndarray, /) -> np.ndarray: ...
    def var(self) -> np.ndarray: ...
    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray: ...


class NormalMarginal(NamedTuple):
    location: np.ndarray
    scale: np.ndarray

    def pdf(self, y: np.ndarray) -> np.ndarray:
        t = (y - self.location) / self.scale
        return np.exp(-0.5 * t * t) / (2.5066282746310002 * self.scale)  # √(2π)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return ndtr((y - self.location) / self.scale)

    def sf(self, y: np.ndarray) -> np.ndarray:
        return ndtr((self.location - y) / self.scale)

    def ppf(self, level: float | np.ndarray) -> np.ndarray:
        return self.location + self.scale * ndtri(level)

    def var(self) -> np.ndarray:
        return self.scale**2

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        return random_state.normal(self.location, self.scale, size)

    def mixture_crps(self, weight: np.ndarray, y: np.ndarray) -> np.ndarray:
        """E|Y − y| − ½ E|Y − Y′|, where each difference of two components is normal."""

        def mean_absolute(mu: np.ndarray, var: np.ndarray) -> np.ndarray:
            t = mu / np.sqrt(2 * var)
            return mu * erf(t) + np.sqrt(2 * var / np.pi) * np.exp(-t * t)

        mu, var = self.location, self.var()
        total = weight * (mean_absolute(mu - y, var) - weight * np.sqrt(var / np.pi))
        for c in range(1, len(weight)):
            apart = mean_absolute(mu[:c] - mu[c], var[:c] + var[c])
            total[c] -= weight[c] * (weight[:c] * apart).sum(axis=0)
        return total.sum(axis=0)


class StudentMarginal(NamedTuple):
    location: np.ndarray
    scale: np.ndarray
    df: np.ndarray

    def pdf(self, y: np.ndarray) -> np.ndarray:
        t, df = (y - self.location) / self.scale, self._shared_df
        peak = poch(df / 2, 0.5) / (np.sqrt(np.pi * df) * self.scale)
        return peak * np.exp(-(df + 1) / 2 * np.log1p(t * t / df))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return stdtr(self.df, (y - self.location) / self.scale)

    def sf(self, y: np.ndarray) -> np.ndarray:
        return stdtr(self.df, (self.location - y) / self.scale)

    def ppf(self, level: float | np.ndarray) -> np.ndarray:
        return self.location + self.scale * stdtrit(self._shared_df, level)

    def var(self) -> np.ndarray:
        excess = np.where(self.df > 2, 2 / np.maximum(self.df - 2, 1e-300), np.inf)
        return self.scale**2 * (1 + excess)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        return self.location + self.scale * random_state.standard_t(self.df, size)

    @property
    def _shared_df(self) -> np.ndarray:
        """One column where all rows have the same, as functions of it are slow."""
        first = self.df[..., :1]
        return first if (self.df == first).all() else self.df


class WeibullMarginal(NamedTuple):
    scale: np.ndarray
    shape: np.ndarray

    def pdf(self, y: np.ndarray) -> np.ndarray:
        return self.shape * self._hazard(y) * self.sf(y) / np.maximum(y, 1e-300)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return -np.expm1(-self._hazard(y))

    def sf(self, y: np.ndarray) -> np.ndarray:
        return np.exp(-self._hazard(y))

    def ppf(self, level: float | np.ndarray) -> np.ndarray:
        return self.scale * (-np.log1p(-level)) ** (1 / self.shape)

    def var(self) -> np.ndarray:
        return self.scale**2 * (gamma(1 + 2 / self.shape) - gamma(1 + 1 / self.shape) ** 2)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        return self.scale * random_state.weibull(self.shape, size)

    def _hazard(self, y: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(self.shape * (_log(y) - np.log(self.scale)), 30))


class ExpMarginal(NamedTuple):
    """The exponential of a normal."""

    latent: NormalMarginal

    def pdf(self, y: np.ndarray) -> np.ndarray:
        return self.latent.pdf(_log(y)) / np.maximum(y, 1e-300)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.latent.cdf(_log(y))

    def sf(self, y: np.ndarray) -> np.ndarray:
        return self.latent.sf(_log(y))

    def ppf(self, level: float | np.ndarray) -> np.ndarray:
        return np.exp(self.latent.ppf(level))

    def var(self) -> np.ndarray:
        variance = self.latent.var()
        return np.expm1(variance) * np.exp(2 * self.latent.location + variance)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        return np.exp(self.latent.rvs(size, random_state))


def _log(y: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(y, 0))


class CensoredMarginal(NamedTuple):
    """A latent normal, clipped to [low, high]."""

    latent: NormalMarginal
    low: float
    high: float

    def pdf(self, y: np.ndarray) -> np.ndarray:
        return self.latent.pdf(y)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.where(y >= self.high, 1, self.latent.cdf(y) * (y >= self.low))

    def sf(self, y: np.ndarray) -> np.ndarray:
        return np.where(y < self.low, 1, self.latent.sf(y) * (y < self.high))

    def ppf(self, level: float | np.ndarray) -> np.ndarray:
        return np.clip(self.latent.ppf(level), self.low, self.high)

    def var(self) -> np.ndarray:
        location, scale = self.latent
        # The moments of a clipped standard normal. It has no mass 40 σ out.
        a = np.clip((self.low - location) / scale, -40, 40)
        b = np.clip((self.high - location) / scale, -40, 40)
        standard = NormalMarginal(np.zeros(()), np.ones(()))
        below, above, pdf_a, pdf_b = ndtr(a), ndtr(-b), standard.pdf(a), standard.pdf(b)
        first = a * below + b * above + pdf_a - pdf_b
        second = a * a * below + b * b * above + (1 - below - above) + a * pdf_a - b * pdf_b
        return scale**2 * np.maximum(second - first**2, 0)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        return np.clip(self.latent.rvs(size, random_state), self.low, self.high)
