"""Experts for lifetimes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from expertree.core.arrays import Array, namespace, special
from expertree.core.families.base import Curvature, Family, Reported, diagonal, require
from expertree.core.families.censoring import floored_log
from expertree.core.families.links import LOG, Parameter, finite_exp
from expertree.core.families.marginals import Marginal, WeibullMarginal


@dataclass(frozen=True)
class Weibull(Family):
    """Independent targets with P(Y > y) = exp(−(y / scale) ** shape).

    The scale is exp(z), so coefficients stretch time, and the shape is exp(−s).
    """

    name = "Weibull"
    link = LOG
    dispersion = (Parameter("sigma", LOG),)
    reported = (Reported("shape", -1),)
    n_location_scale: ClassVar[int] = 2

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        xp, (t, log_y) = namespace(z), _standardized(z, s, y)
        return xp.where(y > 0, t - xp.exp(t) - s - log_y, -np.inf).sum(axis=1)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        xp, (t, _) = namespace(z), _standardized(z, s, y)
        slope = 1 - xp.exp(t)
        return slope * xp.exp(-s), 1 + slope * t

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        of_s = np.full((1, self.n_targets, 1), np.pi**2 / 6 + (1 - np.euler_gamma) ** 2)
        return diagonal(namespace(z).exp(-2 * s)), diagonal(of_s)

    def log_tails(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        xp = namespace(z)
        hazard = xp.exp(_standardized(z, s, y)[0])
        return floored_log(-xp.expm1(-hazard)), -hazard

    def mean(self, z: Array, s: Array) -> Array:
        return finite_exp(z + special(z).gammaln(1 + finite_exp(s)))

    def mean_backward(self, z: Array, s: Array, d_mean: Array) -> tuple[Array, Array]:
        dz, sigma = d_mean * self.mean(z, s), finite_exp(s)
        return dz, dz * sigma * special(z).digamma(1 + sigma)

    def widened(self, z: Array, s: Array, variance: Array) -> tuple[Array, Array]:
        wider, log_gamma = super().widened(z, s, variance * 6 / np.pi**2)[1], special(z).gammaln
        return z + log_gamma(1 + finite_exp(s)) - log_gamma(1 + finite_exp(wider)), wider

    def parameters(self, z: Array, s: Array) -> list[tuple[Parameter, Array]]:
        return [
            (Parameter("scale", LOG, "scale"), finite_exp(z)),
            (Parameter("shape"), finite_exp(-s)),
        ]

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sigma = np.log(y).std(axis=1) * np.sqrt(6) / np.pi
        sigma = np.where(sigma > 0, sigma, 1)
        top = np.log(y).max(axis=1)
        powers = np.exp((np.log(y).T - top) / sigma)
        return top + sigma * np.log(powers.mean(axis=0)), np.log(sigma)

    def location_name(self, target: str) -> str:
        return f"log scale of {target}"

    def check(self, y: np.ndarray) -> None:
        require(y > 0, y, "Weibull", "positive")

    def marginal(self, z: np.ndarray, s: np.ndarray) -> Marginal:
        return WeibullMarginal(finite_exp(z), finite_exp(-s))


def _standardized(z: Array, s: Array, y: Array) -> tuple[Array, Array]:
    """(log y − z) / σ, held far below overflow, and log y."""
    xp = namespace(z)
    log_y = xp.log(xp.where(y > 0, y, 1))
    return xp.minimum((log_y - z) * xp.exp(-s), 30), log_y
