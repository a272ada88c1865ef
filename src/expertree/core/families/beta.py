"""Experts for proportions."""

from dataclasses import dataclass

import numpy as np
from scipy.special import polygamma

from expertree.core.arrays import Array, namespace, sigmoid, special
from expertree.core.families.base import Curvature, Family, Reported, diagonal, require
from expertree.core.families.censoring import floored_log
from expertree.core.families.links import LOG, LOGIT, Parameter
from expertree.core.families.marginals import Marginal


@dataclass(frozen=True)
class Beta(Family):
    """Independent targets in (0, 1) with mean μ = sigmoid(z) and precision φ = exp(−2s).

    Their variance is μ (1 − μ) / (1 + φ).
    """

    link = LOGIT
    dispersion = (Parameter("spread", LOG),)
    reported = (Reported("precision", -2),)

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        xp, log_gamma, (a, b) = namespace(z), special(z).gammaln, _shapes(z, s)
        is_inside = (y > 0) & (y < 1)
        y = xp.where(is_inside, y, 0.5)
        log_p = (a - 1) * xp.log(y) + (b - 1) * xp.log1p(-y)
        log_p = log_p + log_gamma(a + b) - log_gamma(a) - log_gamma(b)
        return xp.where(is_inside, log_p, -np.inf).sum(axis=1)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        xp, digamma, (a, b) = namespace(z), special(z).digamma, _shapes(z, s)
        da = digamma(a) - digamma(a + b) - xp.log(y)
        db = digamma(b) - digamma(a + b) - xp.log1p(-y)
        return a * b / (a + b) * (da - db), -2 * (a * da + b * db)

    def log_tails(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        (a, b), integral = _shapes(z, s), special(z).betainc
        return floored_log(integral(a, b, y)), floored_log(integral(b, a, 1 - y))

    def mean(self, z: Array, s: Array) -> Array:
        return sigmoid(z)

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        a, b = _shapes(z, s)
        trigamma = polygamma if namespace(z) is np else special(z).polygamma
        of_a, of_b, of_sum = (trigamma(1, shape) for shape in (a, b, a + b))
        of_s = 4 * (a * a * of_a + b * b * of_b - (a + b) ** 2 * of_sum)
        return diagonal((a * b / (a + b)) ** 2 * (of_a + of_b)), diagonal(of_s)

    def widened(self, z: Array, s: Array, variance: Array) -> tuple[Array, Array]:
        mean = LOGIT.inverse(z)
        return super().widened(z, s, variance * mean * (1 - mean))

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = y.mean(axis=1)
        precision = mean * (1 - mean) / np.maximum(y.var(axis=1), 1e-12) - 1
        return LOGIT.apply(mean), -0.5 * np.log(np.maximum(precision, 0.1))

    def rough_scores(self, y: np.ndarray) -> np.ndarray:
        return LOGIT.apply(y)

    def check(self, y: np.ndarray) -> None:
        require((y > 0) & (y < 1), y, "beta", "between 0 and 1, and at neither")

    def marginal(self, z: np.ndarray, s: Array) -> Marginal:
        from scipy import stats

        return stats.beta(*_shapes(z, s))


def _shapes(z: Array, s: Array) -> tuple[Array, Array]:
    xp = namespace(z)
    precision, z = xp.exp(-2 * s), xp.clip(z, -30, 30)  # Further out, a shape would round to 0.
    return precision * LOGIT.inverse(z), precision * LOGIT.inverse(-z)
