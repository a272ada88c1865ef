"""One tree, or a weighted pool of them. A pool of mixtures is itself a mixture."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from expertree.core.arrays import Array, map_arrays, namespace
from expertree.core.mixture import Architecture, Batch, Params, forward
from expertree.core.response import Response


class Member(NamedTuple):
    """One tree, and its weight in the pool."""

    architecture: Architecture
    params: Params
    weight: float = 1.0


Ensemble = tuple[Member, ...]
"""Members with one family and weights that sum to 1. The first is the representative tree."""


class Components(NamedTuple):
    """The C components of p(y|x) for each of m samples."""

    log_weight: Array  # (C, m)
    z: Array  # (C, q, m)
    s: Array | None  # (C, r, m), or None where r = 0
    known: Response = Response()  # What is known of the outcomes beforehand, such as trials.


TreeFunction = Callable[[Architecture, Params, Batch], Components]
"""`components`, or a compiled form of it."""


def components(model: Architecture, params: Params, batch: Batch) -> Components:
    """One tree's experts, as components."""
    values = forward(model, params, batch)
    K, _, m = values.z.shape
    s = values.s
    if s is not None and s.shape[::2] != (K, m):
        s = s + namespace(values.z).zeros_like(values.z[:, :1])
    return Components(values.log_prior, values.z, s)


def pooled_components(
    ensemble: Ensemble, batch: Batch, of_tree: TreeFunction = components
) -> Components:
    """The experts of all members, as one mixture."""
    mixtures = [of_tree(model, params, batch) for model, params, _ in ensemble]
    pooled = pool(mixtures, [member.weight for member in ensemble])
    return Components(*pooled[:3], Response(None, *batch.response[1:]))


def pool(mixtures: Sequence[Components], weights: Sequence[float]) -> Components:
    """The mixture of several mixtures of the same samples."""
    if len(mixtures) == 1:
        return mixtures[0]
    xp = namespace(mixtures[0].z)
    weighted = [
        (one.log_weight + math.log(weight), one.z, one.s)
        for one, weight in zip(mixtures, weights, strict=True)
    ]
    log_weight, z, s = map_arrays(lambda *arrays: xp.concatenate(arrays), *weighted)
    return Components(log_weight, z, s, mixtures[0].known)
