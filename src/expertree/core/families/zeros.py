"""Experts for targets with more zeros than their family allows."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from expertree.core.arrays import Array, namespace, sigmoid, softplus
from expertree.core.families.base import Curvature, Family, Reported, require
from expertree.core.families.counts import Poisson
from expertree.core.families.links import LOG, LOGIT, Parameter
from expertree.core.families.marginals import Marginal


@dataclass(frozen=True)
class _ExcessZeros(Family):
    """A point mass at 0 beside a `base` family, under a logistic gate of the expert's own.

    The gate's score a is the last dispersion score, and it always depends on the inputs.
    """

    base: Family = field(default_factory=Poisson)

    link = LOG
    n_varying: ClassVar[int] = 1
    truncates: ClassVar[bool]  # Whether all zeros come from the point mass.

    def __post_init__(self) -> None:
        if self.n_targets != 1 or self.base.link is not LOG or self.base.n_varying:
            raise ValueError(
                f"{type(self).__name__} takes one target, and a base family for counts or for "
                "positive amounts."
            )

    @property
    def name(self) -> str:
        return f"{'hurdle' if self.truncates else 'zero-inflated'} {self.base.name}"

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.base.discrete

    @property
    def dispersion(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return (*self.base.dispersion, Parameter("zero", LOGIT))

    @property
    def reported(self) -> tuple[Reported, ...]:  # type: ignore[override]
        return self.base.reported

    @property
    def point_masses(self) -> tuple[float | None, float | None]:
        return (None, None) if self.discrete else (0.0, None)

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        xp, (own, a) = namespace(z), self._split(s)
        log_p = self.base.log_density(z, own, self._for_base(y))[:, None]
        if self.truncates:
            log_p = xp.where(y == 0, a, log_p - xp.log(self._positive_share(z, own)))
        else:
            log_p = xp.where(y == 0, a + softplus(log_p - a), log_p)
        return (log_p - softplus(a))[:, 0]

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        (own, a), from_mass = self._split(s), self._from_mass(z, s, y)
        dz, ds = self.base.gradient(z, own, self._for_base(y))
        if self.truncates and self.discrete:  # The base is divided by its chance of y > 0.
            odds = 1 / self._positive_share(z, own) - 1
            dz_0, ds_0 = self.base.gradient(z, own, 0 * y)
            dz, ds = dz + odds * dz_0, None if ds is None else ds + odds * ds_0
        return (1 - from_mass) * dz, _joined(ds, 1 - from_mass, sigmoid(a) - from_mass)

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        xp, (own, a) = namespace(z), self._split(s)
        of_z, of_s = self.base.curvature(z, own, self._for_base(y))
        from_base, r = 1 - self._from_mass(z, s, y)[:, None], self.n_dispersion
        of_gate = ((share := sigmoid(a)) * (1 - share))[:, None] * (
            np.arange(r * r) == r * r - 1
        ).reshape(r, r, 1)
        if of_s is None:
            return from_base * of_z, of_gate
        return from_base * of_z, of_gate + xp.pad(
            from_base * of_s, [(0, 0), (0, 1), (0, 1), (0, 0)]
        )

    def mean(self, z: Array, s: Array) -> Array:
        own, a = self._split(s)
        return self._base_weight(z, own, a) * self.base.mean(z, own)

    def mean_backward(self, z: Array, s: Array, d_mean: Array) -> tuple[Array, Array]:
        (own, a), d_log_mean = self._split(s), d_mean * self.mean(z, s)
        dz, ds = self.base.mean_backward(z, own, d_mean * self._base_weight(z, own, a))
        ds = None if own is None else 0 * own + (0 if ds is None else ds)
        if self.truncates and self.discrete:
            pull = d_log_mean * (1 / self._positive_share(z, own) - 1)
            dz_0, ds_0 = self.base.gradient(z, own, 0 * z[0])
            dz, ds = dz - pull * dz_0, None if ds is None else ds - pull * ds_0
        return dz, _joined(ds, 1, -d_log_mean * sigmoid(a))

    def widened(self, z: Array, s: Array, variance: Array) -> tuple[Array, Array]:
        own, a = self._split(s)
        z, own = self.base.widened(z, own, variance)
        return z, _joined(own, 1, a)

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z, s = self.base.start(y[:, y[0] > 0] if y.any() else y + 1)
        zeros = (y == 0).sum() * (1 if self.truncates else 0.5) + 0.5
        return z, np.append(s, np.log(zeros / (y.size + 1 - zeros)))

    def check(self, y: np.ndarray) -> None:
        require(y >= 0, y, self.name, "0 or more")
        self.base.check(self._for_base(y))

    def location_name(self, target: str) -> str:
        return f"{self.base.location_name(target)} apart from the excess zeros"

    def marginal(self, z: np.ndarray, s: Array) -> Marginal:
        own, a = self._split(s)
        weight = self._base_weight(z, own, a)
        return _WithZeros(self.base.marginal(z, own), weight, self.base.mean(z, own))

    def _split(self, s: Array) -> tuple[Array, Array]:
        return s[:, :-1] if self.base.n_dispersion else None, s[:, -1:]

    def _for_base(self, y: Array) -> Array:
        """A continuous base has no density at 0, so it gets a stand-in there."""
        return y if self.discrete else namespace(y).where(y == 0, 1, y)

    def _positive_share(self, z: Array, own: Array) -> Array:
        """The base's P(y > 0)."""
        xp = namespace(z)
        if not self.discrete:
            return xp.ones_like(z)
        log_zero = self.base.log_density(z, own, np.zeros((1, 1), z.dtype))
        return xp.maximum(-xp.expm1(log_zero[:, None]), 1e-30)

    def _base_weight(self, z: Array, own: Array, a: Array) -> Array:
        """What the base's probability of any y above 0 is multiplied by."""
        return sigmoid(-a) / (self._positive_share(z, own) if self.truncates else 1)

    def _from_mass(self, z: Array, s: Array, y: Array) -> Array:
        """The posterior probability that y came from the point mass."""
        own, a = self._split(s)
        if self.truncates:
            return (y == 0) + 0 * z
        return (y == 0) * sigmoid(a - self.base.log_density(z, own, 0 * y)[:, None])


@dataclass(frozen=True)
class Hurdle(_ExcessZeros):
    """y is 0 with a probability that depends on x, and otherwise a positive draw from `base`.

    Parameters
    ----------
    n_targets : int, default=1
        There can be only one.
    base : Family, default=Poisson()
        A family for counts, which is truncated at 0, or for positive amounts.
    """

    truncates: ClassVar[bool] = True


@dataclass(frozen=True)
class ZeroInflated(_ExcessZeros):
    """y is 0 with a probability that depends on x, and otherwise a count that may be 0 as well.

    Parameters
    ----------
    n_targets : int, default=1
        There can be only one.
    base : Family, default=Poisson()
        A family for counts. For positive amounts, this is the same as `Hurdle`.
    """

    @property
    def truncates(self) -> bool:  # type: ignore[override]
        return not self.discrete


class _WithZeros(NamedTuple):
    """P(Y > y) is `weight` times the base's, for any y from 0 up."""

    base: Marginal
    weight: np.ndarray
    base_mean: np.ndarray

    def pdf(self, y: np.ndarray) -> np.ndarray:
        return self.weight * self.base.pdf(y)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return 1 - self.sf(y)

    def sf(self, y: np.ndarray) -> np.ndarray:
        return np.where(y < 0, 1, self.weight * self.base.sf(y))

    def ppf(self, level: float | np.ndarray) -> np.ndarray:
        own = 1 - (1 - level) / np.maximum(self.weight, 1e-300)
        return np.where(own > 0, self.base.ppf(np.clip(own, 1e-300, 1 - 1e-16)), 0)

    def var(self) -> np.ndarray:
        return self.weight * (self.base.var() + (1 - self.weight) * self.base_mean**2)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> np.ndarray:
        return self.ppf(random_state.random(size))


def _joined(of_base: Array | None, factor: Array, of_gate: Array) -> Array:
    if of_base is None:
        return of_gate
    return namespace(of_gate).concatenate([factor * of_base + 0 * of_gate, of_gate], axis=1)
