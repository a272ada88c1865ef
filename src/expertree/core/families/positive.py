"""Experts for positive amounts. Both have a log link, so their coefficients act as factors."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from expertree.core.arrays import Array, namespace, special
from expertree.core.families.base import Curvature, Family, Reported, diagonal, require
from expertree.core.families.censoring import floored_log
from expertree.core.families.links import LOG, Parameter, finite_exp
from expertree.core.families.marginals import ExpMarginal, Marginal, NormalMarginal
from expertree.core.families.normal import HALF_LOG_2PI, Gaussian
from expertree.core.families.stirling import remainder, remainder_slope


@dataclass(frozen=True)
class LogNormal(Gaussian):
    """Independent targets with log y ~ N(z, σ²) and σ = exp(s)."""

    name = "log-normal"
    link = LOG
    dispersion = (Parameter("sigma", LOG),)
    standardized: ClassVar[bool] = False

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        log_y, is_positive = _log_where_positive(y)
        log_p = super().log_density(z, s, log_y) - log_y.sum(axis=-2)
        return namespace(z).where(is_positive, log_p, -np.inf)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        return super().gradient(z, s, _log_where_positive(y)[0])

    def log_tails(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        return super().log_tails(z, s, _log_where_positive(y)[0])

    def mean(self, z: Array, s: Array) -> Array:
        return finite_exp(z + 0.5 * finite_exp(2 * s))

    def mean_backward(self, z: Array, s: Array, d_mean: Array) -> tuple[Array, Array]:
        dz = d_mean * self.mean(z, s)
        return dz, dz * namespace(z).exp(2 * s)

    def widened(self, z: Array, s: Array, variance: Array) -> tuple[Array, Array]:
        return z - variance / 2, super().widened(z, s, variance)[1]

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return super().start(np.log(y))

    def location_name(self, target: str) -> str:
        return f"log {target}"

    def check(self, y: np.ndarray) -> None:
        require(y > 0, y, "log-normal", "positive")

    def marginal(self, z: np.ndarray, s: np.ndarray) -> Marginal:
        return ExpMarginal(NormalMarginal(z, np.exp(s)))


@dataclass(frozen=True)
class Gamma(Family):
    """Independent gamma targets with mean exp(z) and coefficient of variation exp(s)."""

    link = LOG
    dispersion = (Parameter("cv", LOG),)
    reported = (Reported("shape", -2),)
    n_location_scale: ClassVar[int] = 1

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        xp, (log_y, is_positive) = namespace(z), _log_where_positive(y)
        shape, u = xp.exp(-2 * s), _log_ratio(log_y, z)
        log_p = shape * (u - xp.expm1(u)) - (s + HALF_LOG_2PI + remainder(shape)) - log_y
        return xp.where(is_positive, log_p.sum(axis=1), -np.inf)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        xp = namespace(z)
        shape, u = xp.exp(-2 * s), _log_ratio(_log_where_positive(y)[0], z)
        excess = xp.expm1(u)
        return -shape * excess, 1 + 2 * shape * (u - excess - remainder_slope(shape))

    def log_tails(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        xp, functions = namespace(z), special(z)
        shape = xp.exp(-2 * s) + 0 * z
        scaled = shape * xp.exp(_log_ratio(_log_where_positive(y)[0], z))
        below, above = functions.gammainc(shape, scaled), functions.gammaincc(shape, scaled)
        return floored_log(below), floored_log(above)

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        shape = namespace(z).exp(-2 * s)
        # 4 k² (ψ′(k) − 1/k) falls from 4 to 2 as the shape k grows, and this follows it closely.
        return diagonal(shape), diagonal(2 + 2 / (1 + 2.5 * shape))

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = y.mean(axis=1)
        cv = (y / mean[:, None]).std(axis=1)
        return np.log(mean), np.log(np.where(cv > 0, np.minimum(cv, 3), 1))

    def check(self, y: np.ndarray) -> None:
        require(y > 0, y, "gamma", "positive")

    def marginal(self, z: np.ndarray, s: np.ndarray) -> Marginal:
        from scipy import stats

        return stats.gamma(np.exp(-2 * s), scale=np.exp(z + 2 * s))


def _log_ratio(log_y: Array, z: Array) -> Array:
    """log (y / mean), far below overflow: an expert whose gate is shut may drift anywhere."""
    xp = namespace(z)
    return xp.minimum(log_y - z, 0.4 * float(np.log(xp.finfo(z.dtype).max)))


def _log_where_positive(y: Array) -> tuple[Array, Array]:
    """log y, with 0 for values that have none, and which samples have only positive targets."""
    xp = namespace(y)
    return xp.log(xp.where(y > 0, y, 1)), (y > 0).all(axis=-2)
