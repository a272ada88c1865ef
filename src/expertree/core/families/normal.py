"""Normal experts: plain, with correlated targets, and censored at a floor or a cap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from expertree.core.arrays import Array, namespace, special
from expertree.core.families.base import Curvature, Family, Score, diagonal
from expertree.core.families.links import IDENTITY, SIGMA, Parameter
from expertree.core.families.marginals import CensoredMarginal, Marginal, NormalMarginal
from expertree.core.families.stirling import HALF_LOG_2PI
from expertree.core.families.student import StudentT

MIN_VARIANCE_RATIO = 1e-6  # The most that one step of EM may shrink a variance by.

NEARLY_NORMAL_DOF = 100
"""From here on, a widened normal has a t's quantiles to within 1%, out to 99.5%."""


@dataclass(frozen=True)
class Gaussian(Family):
    """What the families that are built on y ~ N(z, σ²), with σ = exp(s), have in common."""

    link = IDENTITY
    dispersion = (SIGMA,)
    standardized: ClassVar[bool] = True
    least_squares: ClassVar[bool] = True
    n_location_scale: ClassVar[int] = 2

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        error = (y - z) * (math.sqrt(0.5) * namespace(z).exp(-s))
        return _over_targets((-HALF_LOG_2PI - s) - error * error)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        precision = namespace(z).exp(-2 * s)
        residual = z - y
        dz = residual * precision
        return dz, 1 - residual * dz

    def log_tails(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        t = (y - z) * namespace(z).exp(-s)
        return special(z).log_ndtr(t), special(z).log_ndtr(-t)

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        return diagonal(namespace(z).exp(-2 * s)), diagonal(np.full((1, self.n_targets, 1), 2.0))

    def updated_dispersion(self, s: np.ndarray, step: np.ndarray) -> np.ndarray:
        # Taken in σ², the step lands on the mean squared residual.
        return s + 0.5 * np.log(np.maximum(1 + 2 * step, MIN_VARIANCE_RATIO))

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread = y.std(axis=1)
        s = np.zeros(self.n_dispersion)
        s[: self.n_targets] = np.log(np.where(spread > 0, spread, 1))
        return y.mean(axis=1), s

    def marginal(self, z: np.ndarray, s: np.ndarray) -> Marginal:
        return NormalMarginal(z, np.exp(s))


@dataclass(frozen=True)
class Normal(Gaussian):
    """Independent targets y ~ N(z, σ²), with σ = exp(s)."""

    def predictive(self, dof: np.ndarray) -> Family:
        """Student's t, as in the textbook. A mixture on many rows is spared its cost."""
        is_t = np.isfinite(dof).all() and (len(dof) == 1 or dof.min() < NEARLY_NORMAL_DOF)
        return StudentT(self.n_targets) if is_t and type(self) is Normal else self

    def predictive_scores(
        self, z: Array, s: Array, variance: Array, dof: np.ndarray
    ) -> tuple[Array, Array]:
        if self.predictive(dof) is self:
            return super().predictive_scores(z, s, variance, dof)
        log_scale = self.widened(z, s, variance)[1]
        log_df = np.log(dof - 1)[:, None, None] + 0 * log_scale
        return z, namespace(z).concatenate([log_scale, log_df], axis=1)


@dataclass(frozen=True)
class MultivariateNormal(Gaussian):
    """Targets with a full covariance, in modified Cholesky form so that any s is valid.

    The innovations e = T (y − z) are independent normals, where T is unit lower triangular.
    The first q dispersion scores are their log σ, and the rest fill T below its diagonal, by rows.
    """

    @property
    def n_dispersion(self) -> int:
        return self.n_targets * (self.n_targets + 1) // 2

    def _pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows i and columns j of T's free entries, and an identity to sum over either with."""
        i, j = np.tril_indices(self.n_targets, -1)
        return i, j, np.eye(self.n_targets, dtype=np.float32)

    def _innovations(self, residual: Array, s: Array) -> Array:
        i, j, eye = self._pairs()
        return residual + eye[:, i] @ (s[:, self.n_targets :] * residual[:, j])

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        return super().log_density(self._innovations(z - y, s), s[:, : self.n_targets], 0)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        q, (i, j, eye) = self.n_targets, self._pairs()
        residual = z - y
        de, d_log_scale = super().gradient(self._innovations(residual, s), s[:, :q], 0)
        dz = de + eye[:, j] @ (s[:, q:] * de[:, i])
        return dz, namespace(z).concatenate([d_log_scale, de[:, i] * residual[:, j]], axis=1)

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        xp, q, (i, j, _) = namespace(z), self.n_targets, self._pairs()
        root = self.covariance_root(s)
        whitener, covariance = _inverse(root), root @ root.mT
        precision = xp.exp(-2 * s.mT[..., i, None])
        of_links = (i[:, None] == i) * precision * covariance[..., j[:, None], j]
        of_s = xp.pad(of_links, [(0, 0), (0, 0), (q, 0), (q, 0)])
        of_s += np.diag(2.0 * (np.arange(self.n_dispersion) < q))
        return xp.moveaxis(whitener.mT @ whitener, 1, -1), xp.moveaxis(of_s, 1, -1)

    def updated_dispersion(self, s: np.ndarray, step: np.ndarray) -> np.ndarray:
        # Taken in the covariance, the step lands on the residuals' own: L (I + A + Aᵀ) Lᵀ.
        q, (i, j, eye) = self.n_targets, self._pairs()
        root = self.covariance_root(s)[:, 0]
        dT = np.zeros_like(root)
        dT[:, i, j] = step[:, q:, 0]
        A = eye * step[:, :q] - np.exp(-s[:, :q]) * (dT @ root)
        ratios, axes = np.linalg.eigh(eye + np.nan_to_num(A + A.mT, posinf=0, neginf=0))
        ratios = ratios.clip(MIN_VARIANCE_RATIO, 1 / MIN_VARIANCE_RATIO)
        root = root @ np.linalg.cholesky(axes * ratios[:, None] @ axes.mT)
        sigma = root.diagonal(axis1=1, axis2=2)
        T = sigma[:, :, None] * _inverse(root)
        return np.concatenate([np.log(sigma), T[:, i, j]], axis=1)[:, :, None]

    def dispersion_names(self) -> list[str]:
        return super().dispersion_names() + ["Cholesky link"] * len(self._pairs()[0])

    def dispersion_scores(self, targets: Sequence[str], spread: np.ndarray) -> list[Score]:
        links = [
            Score(f"Cholesky link of {targets[i]} on {targets[j]}", spread[i] / spread[j])
            for i, j in zip(*self._pairs()[:2], strict=True)
        ]
        return super().dispersion_scores(targets, spread)[: self.n_targets] + links

    def fixed_dispersion(self, spreads: Sequence[float]) -> tuple[float, ...]:
        return (*map(math.log, spreads), *[0.0] * (self.n_dispersion - self.n_targets))

    def spreads(self, s: np.ndarray) -> np.ndarray:
        return namespace(s).linalg.norm(self.covariance_root(s), axis=-1).mT

    def parameters(self, z: Array, s: Array) -> list[tuple[Parameter, Array]]:
        return [super().parameters(z, s)[0], (SIGMA, self.spreads(s))]

    def covariance_root(self, s: np.ndarray) -> np.ndarray:
        """L = T⁻¹ diag(σ), shaped (K, m, q, q), such that the covariance is L Lᵀ."""
        xp, q, (i, j, _) = namespace(s), self.n_targets, self._pairs()
        scores, place = s.mT, np.zeros((q, q), int)
        place[i, j] = q + np.arange(len(i))
        T = np.eye(q) + np.tri(q, k=-1) * scores[..., place]
        return _inverse(T) * xp.exp(scores[..., None, :q])

    def marginal(self, z: np.ndarray, s: np.ndarray) -> Marginal:
        return NormalMarginal(z, self.spreads(s))

    def sample(self, z: np.ndarray, s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((*z.mT.shape, 1))
        return z + (self.covariance_root(s) @ noise)[..., 0].mT


@dataclass(frozen=True)
class CensoredNormal(Gaussian):
    """One normal target that is recorded as `low` when below it, and as `high` when above it.

    A bound is a point mass. Its density is the mass spread over one `resolution` step, which
    keeps it comparable with the densities beside it. Beyond the bounds, `LEAK` times the normal
    density is left, so that no value is impossible.

    Parameters
    ----------
    n_targets : int, default=1
        Only one target can be censored.
    low, high : float, default=None
        The bounds, in the units of y.
    resolution : float, default=1
        The step, in the units of y. With 1, a row at a bound adds its log probability to the
        likelihood, as in a Tobit model.
    """

    low: float | None = None
    high: float | None = None
    resolution: float = 1.0

    least_squares: ClassVar[bool] = False
    LEAK: ClassVar[float] = 1e-6

    def __post_init__(self) -> None:
        if self.n_targets != 1:
            raise ValueError(f"CensoredNormal takes one target, not {self.n_targets}.")
        if not self.resolution > 0 or (None not in (self.low, self.high) and self.low >= self.high):  # type: ignore[operator]
            raise ValueError(f"{self!r} needs low below high, and a resolution above 0.")

    @property
    def point_masses(self) -> tuple[float | None, float | None]:
        return self.low, self.high

    def rescaled(self, center: np.ndarray, spread: np.ndarray) -> CensoredNormal:
        low, high = (
            None if bound is None else ((bound - center) / spread).item()
            for bound in (self.low, self.high)
        )
        return replace(self, low=low, high=high, resolution=self.resolution / spread.item())

    def _bounds(self) -> list[tuple[float, int]]:
        """Each bound, with the sign of the direction that leads out of the range."""
        sides = [(self.low, -1), (self.high, 1)]
        return [(bound, outward) for bound, outward in sides if bound is not None]

    def _at_bounds(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        """That sign for a row at a bound and else 0, and the t whose Φ(t) is the bound's mass."""
        xp, outward = namespace(z), 0 * y
        for bound, sign in self._bounds():
            outward = xp.where(y == bound, sign, outward)
        return outward, outward * (z - y) * xp.exp(-s)

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        xp, (outward, t) = namespace(z), self._at_bounds(z, s, y)
        log_mass = special(z).log_ndtr(t)[:, 0] - math.log(self.resolution)
        log_p = xp.where(outward[0] == 0, super().log_density(z, s, y), log_mass)
        return xp.where(
            xp.clip(y[0], self.low, self.high) == y[0], log_p, log_p + math.log(self.LEAK)
        )

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        xp, (outward, t), (dz, ds) = (
            namespace(z),
            self._at_bounds(z, s, y),
            super().gradient(z, s, y),
        )
        hazard = _hazard(t)  # ∂ log Φ(t) / ∂t
        dz = xp.where(outward == 0, dz, -hazard * outward * xp.exp(-s))
        return dz, xp.where(outward == 0, ds, hazard * t)

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        xp, (outward, t) = namespace(z), self._at_bounds(z, s, y)
        curving = xp.clip((hazard := _hazard(t)) * (hazard + t), 0, 1)
        of_z, of_s = (
            xp.where(outward == 0, 1, curving),
            xp.where(outward == 0, 2, curving * (1 + t * t)),
        )
        return diagonal(of_z * xp.exp(-2 * s)), diagonal(of_s)

    def mean(self, z: Array, s: Array) -> Array:
        xp = namespace(z)
        mean, scale = z, xp.exp(s)
        for bound, outward in self._bounds():
            t = outward * (z - bound) / scale
            mean = mean - outward * scale * (t * special(z).ndtr(t) + _phi(t))
        return xp.clip(mean, self.low, self.high)  # Rounding must not carry it past a bound.

    def mean_backward(self, z: Array, s: Array, d_mean: Array) -> tuple[Array, Array]:
        scale = namespace(z).exp(s)
        dz, ds = d_mean, 0 * d_mean
        for bound, outward in self._bounds():
            t = outward * (z - bound) / scale
            dz = dz - d_mean * special(z).ndtr(t)
            ds = ds - d_mean * outward * scale * _phi(t)
        return dz, ds

    def marginal(self, z: np.ndarray, s: np.ndarray) -> Marginal:
        low = -np.inf if self.low is None else self.low
        high = np.inf if self.high is None else self.high
        return CensoredMarginal(NormalMarginal(z, np.exp(s)), low, high)


def _over_targets(values: Array) -> Array:
    """The sum over axis 1. Summing an axis of length 1 would copy the array."""
    return values[:, 0] if values.shape[1] == 1 else values.sum(axis=1)


def _inverse(matrices: Array) -> Array:
    """NaN for a singular matrix: a trial step may round a σ to 0, and is then taken back."""
    try:
        return namespace(matrices).linalg.inv(matrices)
    except np.linalg.LinAlgError:
        inverses = np.full_like(matrices, np.nan)
        is_regular = np.linalg.slogdet(matrices).sign != 0
        inverses[is_regular] = np.linalg.inv(matrices[is_regular])
        return inverses


def _phi(t: Array) -> Array:
    return namespace(t).exp(-0.5 * t * t - HALF_LOG_2PI)


def _hazard(t: Array) -> Array:
    """φ(t) / Φ(t). Far in the lower tail its two logs cancel, and a series takes over."""
    xp = namespace(t)
    near, far = xp.maximum(t, -30), xp.minimum(t, -30)
    exact = xp.exp(-0.5 * near * near - HALF_LOG_2PI - special(t).log_ndtr(near))
    return xp.where(t > -30, exact, -far - 1 / far + 2 / far**3 - 10 / far**5)
