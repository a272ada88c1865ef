"""Experts for counts. A value that is no count has probability 0."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from expertree.core.arrays import Array, namespace, sigmoid, softplus, special
from expertree.core.families.base import Curvature, Family, Reported, diagonal, require
from expertree.core.families.links import LOG, LOGIT, Parameter, finite_exp
from expertree.core.families.marginals import Marginal
from expertree.core.families.stirling import remainder, remainder_slope
from expertree.core.response import Response


@dataclass(frozen=True)
class Poisson(Family):
    """Independent Poisson counts with mean exp(z)."""

    link = LOG
    discrete: ClassVar[bool] = True

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        return (y * z - finite_exp(z) - _log_factorial(y)).sum(axis=1)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, None]:
        return finite_exp(z) - y, None

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        return diagonal(finite_exp(z)), None

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _log_mean(y), np.zeros(0)

    def check(self, y: np.ndarray) -> None:
        _require_counts(y, "Poisson")

    def predictive(self, dof: np.ndarray) -> Family:
        """A Poisson count whose rate is uncertain."""
        return NegativeBinomial(self.n_targets) if type(self) is Poisson else self

    def predictive_scores(
        self, z: Array, s: Array, variance: Array, dof: np.ndarray
    ) -> tuple[Array, Array]:
        log_cv = 0.5 * namespace(z).log(variance + 1e-12) + 0 * z
        return z, s if self.predictive(dof) is self else log_cv

    def marginal(self, z: np.ndarray, s: np.ndarray) -> Marginal:
        from scipy import stats

        return stats.poisson(np.exp(z))


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Independent counts with mean μ = exp(z) and variance μ + (μ exp(s))².

    exp(s) is the coefficient of variation of a gamma-distributed Poisson rate.
    """

    link = LOG
    dispersion = (Parameter("cv", LOG),)
    reported = (Reported("alpha", 2),)
    discrete: ClassVar[bool] = True

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        xp = namespace(z)
        size, count = xp.exp(-2 * s), xp.maximum(y, 0)
        total = size + count
        # log Γ(size + y) − log Γ(size) − y log size
        rising = (total - 0.5) * xp.log1p(count / size) - count + remainder(total) - remainder(size)
        return (rising + y * z - total * softplus(z + 2 * s) - _log_factorial(y)).sum(axis=1)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        xp = namespace(z)
        size = xp.exp(-2 * s)
        total = size + y
        dz = total * sigmoid(z + 2 * s) - y
        slope = remainder_slope(total) - remainder_slope(size)
        ds = size * (xp.log1p(y / size) - softplus(z + 2 * s) + slope) + 0.5 * y / total + dz
        return dz, 2 * ds

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        xp = namespace(z)
        of_z = 1 / (xp.exp(-z) + xp.exp(2 * s))
        return diagonal(of_z), super().curvature(z, s, y)[1]

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = _log_mean(y)
        excess = (y.var(axis=1) - y.mean(axis=1)) * np.exp(-2 * z)
        return z, 0.5 * np.log(excess.clip(0.01, 10))

    def check(self, y: np.ndarray) -> None:
        _require_counts(y, "negative binomial")

    def marginal(self, z: np.ndarray, s: np.ndarray) -> Marginal:
        from scipy import stats

        # SciPy takes a probability, which rounds to 1 on the way to the Poisson limit.
        mean = np.exp(z.astype(float))
        size = np.minimum(np.exp(-2.0 * s), 1e8 * mean + 1e-300)
        return stats.nbinom(size, size / (size + mean))


@dataclass(frozen=True)
class Binomial(Family):
    """Successes with probability sigmoid(z), among each row's trials or else in one."""

    # Of the rows at hand: `given` sets it, and it is no part of a model.
    trials: Array | None = field(default=None, compare=False, repr=False, kw_only=True)

    link = LOGIT
    discrete: ClassVar[bool] = True

    def given(self, response: Response) -> Binomial:
        return replace(self, trials=response.trials)

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        trials = self._trials(z)
        log_ways = _log_factorial(trials) - _log_factorial(y) - _log_factorial(trials - y)
        return (y * z - trials * softplus(z) + log_ways).sum(axis=1)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, None]:
        return self.mean(z, s) - y, None

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        return diagonal(self.mean_backward(z, s, np.ones(()))[0]), None

    def mean(self, z: Array, s: Array) -> Array:
        return self._trials(z) * sigmoid(z)

    def mean_backward(self, z: Array, s: Array, d_mean: Array) -> tuple[Array, None]:
        p = sigmoid(z)
        return d_mean * self._trials(z) * p * (1 - p), None

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(self.n_targets), np.zeros(0)

    def rough_scores(self, y: np.ndarray) -> np.ndarray:
        return np.log((y + 0.5) / (self._trials(y) - y + 0.5))

    def check(self, y: np.ndarray) -> None:
        _require_counts(y, "binomial")

    def check_response(self, response: Response) -> None:
        super().check_response(response._replace(trials=None))
        if response.value is None:
            return
        too_many = (self.given(response)._trials(response.value) < response.value).any(axis=0)
        if too_many.any():
            raise ValueError(
                f"y holds more successes than trials in {too_many.sum():,} rows. "
                "Pass each row's number of trials as trials=; without it, each row has one."
            )

    def marginal(self, z: np.ndarray, s: np.ndarray) -> Marginal:
        from scipy import stats

        return stats.binom(self._trials(z).astype(int), sigmoid(z))

    def _trials(self, like: Array) -> Array:
        return namespace(like).ones((1, 1), like.dtype) if self.trials is None else self.trials


def _is_count(y: Array) -> Array:
    return (y >= 0) & (y == namespace(y).floor(y))


def _log_factorial(y: Array) -> Array:
    """log y!, and ∞ where y is no count."""
    xp = namespace(y)
    return xp.where(_is_count(y), special(y).gammaln(xp.maximum(y, 0) + 1), np.inf)


def _log_mean(y: np.ndarray) -> np.ndarray:
    return np.log((y.sum(axis=1) + 0.5) / y.shape[1])


def _require_counts(y: np.ndarray, family: str) -> None:
    require(_is_count(y), y, family, "whole numbers from 0 up")
