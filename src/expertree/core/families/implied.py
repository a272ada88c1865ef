"""The link and the mean that a family's density implies, for a family that does not state them."""

import math
from functools import cache
from typing import Literal, Protocol

import numpy as np

from expertree.core.arrays import Array, namespace
from expertree.core.families.links import IDENTITY, LOG, LOGIT, Link

NODES = np.linspace(-4.5, 4.5, 121)
"""A mean is integrated at sinh(these) spreads from z, which reaches 45 and is good to 1e-6."""


class Density(Protocol):
    @property
    def n_targets(self) -> int: ...
    @property
    def n_dispersion(self) -> int: ...
    @property
    def link(self) -> Link: ...
    def log_density(self, z: Array, s: Array, y: Array) -> Array: ...
    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array | None]: ...
    def __hash__(self) -> int: ...


@cache
def link(family: Density) -> Link:
    """The link at whose inverse the gradient changes sign, or else the identity."""
    for candidate in (LOG, LOGIT):
        (_, below), (_, above) = (_probe(family, candidate, shift) for shift in (-1e-3, 1e-3))
        if ((below > 0) & (above < 0)).all():
            return candidate
    return IDENTITY


def mean(family: Density, z: Array, s: Array) -> Array:
    """The mean of y (K, q, m)."""
    rule = _mean_rule(family)
    if rule == "link":
        return family.link.inverse(z)
    if rule == "root":
        at_1, at_2 = (family.gradient(z, s, 0 * z[0] + y)[0] for y in (1, 2))
        return 1 + at_1 / (at_1 - at_2)
    scores = [(z[k : k + 1], s if s is None else s[k % len(s)][None]) for k in range(len(z))]
    axes = np.eye(family.n_targets, dtype=z.dtype)[:, :, None]
    means = [_integrated_mean(family, *own, axis) for own in scores for axis in axes]
    return namespace(z).stack(means).reshape(z.shape)


def _probe(family: Density, link: Link, shift: float) -> tuple[np.ndarray, np.ndarray]:
    """For some trial scores z: y = inverse(z + shift), and ∂(−log p)/∂z there."""
    z = np.tile([-0.7, 0.3, 1.1], (1, family.n_targets, 1))
    y = link.inverse(z[0] + shift)
    with np.errstate(all="ignore"):
        return y, np.asarray(family.gradient(z, np.zeros((1, family.n_dispersion, 1)), y)[0])[0]


@cache
def _mean_rule(family: Density) -> Literal["link", "root", "integral"]:
    """The gradient has mean 0. So if it is linear in y, or odd, its root is the mean of y."""
    (y0, g0), (y1, g1), (y2, g2) = (_probe(family, family.link, t) for t in (-0.9, 0, 0.9))
    is_linear = np.allclose((g1 - g0) * (y2 - y0), (g2 - g0) * (y1 - y0), 1e-4)
    if is_linear:
        return "link" if np.allclose(g1, 0, atol=1e-5) else "root"
    return "link" if family.link is IDENTITY and np.allclose(g0, -g2, 1e-4) else "integral"


def _integrated_mean(family: Density, z: Array, s: Array, axis: np.ndarray) -> Array:
    """Of one expert and the target that `axis` marks, by the trapezoid rule on the link's scale."""
    xp, link = namespace(z), family.link
    width = 1.0 if s is None else xp.exp(s[0, : family.n_targets])
    mass = moment = 0 * z[0, 0]
    for node in NODES:
        y = link.inverse(z[0] + axis * width * math.sinh(node))
        with np.errstate(all="ignore"):
            density = xp.exp(family.log_density(z, s, y)[0]) * (axis * link.slope(y)).sum(axis=0)
        weight = xp.nan_to_num(density) * math.cosh(node)
        mass, moment = mass + weight, moment + weight * (axis * y).sum(axis=0)
    return moment / mass
