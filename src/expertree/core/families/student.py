"""Student-t experts, which outliers do not drag about."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from expertree.core.arrays import Array, namespace, special
from expertree.core.families.base import Curvature, Family, Reported, diagonal
from expertree.core.families.censoring import floored_log
from expertree.core.families.links import IDENTITY, LOG_ABOVE_ONE, SIGMA, Parameter
from expertree.core.families.marginals import Marginal, StudentMarginal
from expertree.core.families.stirling import HALF_LOG_2PI, remainder, remainder_slope


@dataclass(frozen=True)
class StudentT(Family):
    """Independent targets y = z + σ t, where t has ν degrees of freedom and σ = exp(s).

    Unless `df` fixes ν, q further dispersion scores are log(ν − 1): with ν > 1 the mean exists.

    Parameters
    ----------
    n_targets : int, default=1
        The number of targets. An estimator sets it from y.
    df : float, default=None
        Fixed degrees of freedom, above 1. By default they are learned.
    """

    df: float | None = None

    link = IDENTITY
    reported = Reported("sigma"), Reported("df", shift=1)
    standardized: ClassVar[bool] = True
    n_location_scale: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if self.df is not None and not 1 < self.df < math.inf:
            raise ValueError(f"df must be a finite number above 1, not {self.df!r}.")

    @property
    def dispersion(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return (SIGMA, Parameter("df", LOG_ABOVE_ONE)) if self.df is None else (SIGMA,)

    def _split(self, s: Array) -> tuple[Array, Array]:
        """log σ and ν."""
        xp, q = namespace(s), self.n_targets
        if self.df is None:
            return s[:, :q], 1 + xp.exp(s[:, q:])
        return s, xp.full((1, q, 1), self.df, s.dtype)

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        xp, (log_scale, df) = namespace(z), self._split(s)
        t = (y - z) * xp.exp(-log_scale)
        half = 0.5 * df
        constant = half * xp.log1p(1 / df) - 0.5 + remainder(half + 0.5) - remainder(half)
        tail = (half + 0.5) * xp.log1p(t * t / df)
        return (constant - HALF_LOG_2PI - log_scale - tail).sum(axis=1)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        xp, (log_scale, df) = namespace(z), self._split(s)
        t = (z - y) * xp.exp(-log_scale)
        pull = t * (df + 1) / (df + t * t)
        dz, d_log_scale = pull * xp.exp(-log_scale), 1 - t * pull
        if self.df is not None:
            return dz, d_log_scale
        slope = remainder_slope(0.5 * df + 0.5) - remainder_slope(0.5 * df)
        d_constant = xp.log1p(1 / df) - 1 / (df + 1) + slope
        d_df = 0.5 * (xp.log1p(t * t / df) - t * pull / df - d_constant)
        return dz, xp.concatenate([d_log_scale, d_df * (df - 1)], axis=1)

    def log_tails(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        xp, (log_scale, df) = namespace(z), self._split(s)
        t = (y - z) * xp.exp(-log_scale)
        tail = 0.5 * special(z).betainc(df / 2 + 0 * t, 0.5, df / (df + t * t))
        far, near = floored_log(tail), xp.log1p(-tail)
        return xp.where(t < 0, far, near), xp.where(t < 0, near, far)

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        log_scale, df = self._split(s)
        # These weights bound −log p from above, so a step in z cannot overshoot.
        of_z = diagonal((df + 1) / (df * namespace(z).exp(2 * log_scale) + (y - z) ** 2))
        if self.df is not None:
            return of_z, diagonal(2 * df / (df + 3))
        return of_z, super().curvature(z, s, y)[1]

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centre = np.median(y, axis=1)
        spread = np.abs(y - centre[:, None]).mean(axis=1)
        s = np.full(self.n_dispersion, math.log(5))
        s[: self.n_targets] = np.log(np.where(spread > 0, spread, 1))
        return centre, s

    def marginal(self, z: np.ndarray, s: np.ndarray) -> Marginal:
        log_scale, df = self._split(s)
        return StudentMarginal(z, np.exp(log_scale), df)
