"""Censoring by row: a row that is only known to lie in a range counts by that range's probability.

Where z shifts y on the link's scale, ∂F/∂z = −f(y) ∂y/∂link, and where s stretches it about z,
∂F/∂s is (link(y) − z) times that. The slopes by any other scores are central differences.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from expertree.core.arrays import Array, namespace
from expertree.core.response import ABOVE, BELOW, EXACT, UNKNOWN, Response


@dataclass(frozen=True)
class Censored:
    """A family of one target, for rows with this `response`. In all else it is its `base`."""

    base: Any
    response: Response

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name)

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        exact, side = self.base.log_density(z, s, y), self.response.side
        return namespace(z).where(side == EXACT, exact, self._log_mass(z, s, y)[:, 0])

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        xp, base, (*_, side, upper, _) = namespace(z), self.base, self.response
        log_mass, ends = self._log_mass(z, s, y), [(y, xp.where(side == UNKNOWN, 0, side))]
        if upper is not None:
            ends.append(
                (xp.where(upper < np.inf, upper, y), -1.0 * (upper < np.inf) * (side == ABOVE))
            )
        by_shift = by_stretch = 0 * z
        for end, sign in ends:
            # Bounded, since far out in a tail its two logs cancel.
            ratio = xp.exp(xp.minimum(base.log_density(z, s, end)[:, None] - log_mass, 40))
            pull = sign * ratio * base.link.slope(end)
            by_shift, by_stretch = by_shift - pull, by_stretch - pull * (base.link.apply(end) - z)
        slopes = [by_shift, by_stretch][: base.n_location_scale]
        step = float(np.finfo(z.dtype).eps) ** (1 / 3)
        for unit in step * np.eye(1 + base.n_dispersion, dtype=z.dtype)[len(slopes) :, :, None]:
            less, more = (self._log_mass(z + u[:1], s + u[1:], y) for u in (-unit, unit))
            slopes.append((less - more) / (2 * step))
        dz, ds = base.gradient(z, s, y)
        own = slopes[1] if len(slopes) == 2 else xp.concatenate(slopes[1:], axis=1)
        return xp.where(side == EXACT, dz, slopes[0]), xp.where(side == EXACT, ds, own)

    def curvature(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        """A censored row tells no more than an exact one, and little where it is no surprise."""
        of_z, of_s = self.base.curvature(z, s, y)
        xp = namespace(z)
        share = xp.where(self.response.side == EXACT, 1, -xp.expm1(self._log_mass(z, s, y)))
        return of_z * share[:, None], of_s * share[:, None]

    def _log_mass(self, z: Array, s: Array, y: Array) -> Array:
        """log P of each row's range (K, 1, m)."""
        xp, (*_, side, upper, _) = namespace(z), self.response
        below, above = self.base.log_tails(z, s, y)
        if upper is not None:
            is_bounded = upper < np.inf
            below_upper, above_upper = self.base.log_tails(z, s, xp.where(is_bounded, upper, y))
            # S(y) − S(upper) or F(upper) − F(y), whichever keeps its digits.
            is_high = above < below
            larger = xp.where(is_high, above, below_upper)
            gap = xp.minimum(xp.where(is_high, above_upper, below) - larger, -1e-30)
            above = xp.where(is_bounded, larger + xp.log(-xp.expm1(gap)), above)
        return xp.where(side == BELOW, below, xp.where(side == ABOVE, above, 0))


def floored_log(probability: Array) -> Array:
    xp = namespace(probability)
    return xp.log(xp.maximum(probability, xp.finfo(probability.dtype).tiny))
