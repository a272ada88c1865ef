"""Activation functions g and their derivatives g′."""

import math
from collections.abc import Callable
from typing import NamedTuple

from expertree.core.arrays import Array, namespace, sigmoid


class Activation(NamedTuple):
    """A = value(Z), and g′(Z) = slope(Z, A): many slopes are cheapest from the value."""

    value: Callable[[Array], Array]
    slope: Callable[[Array, Array], Array]


def _silu(Z: Array) -> Array:
    """Z sigmoid(Z), in the fewest passes over Z."""
    half = 0.5 * Z
    return half + half * namespace(Z).tanh(half)


def _silu_slope(Z: Array, A: Array) -> Array:
    return A + sigmoid(Z) * (1 - A)


def _phase(Z: Array) -> Array:
    """Z in turns of 2π, folded into [−½, ½]."""
    turns = Z * (0.5 / math.pi)
    return turns - namespace(Z).rint(turns)


def _wave(Z: Array) -> Array:
    """A periodic cubic close to sin Z, and ten times faster: XLA's sine is not vectorised."""
    t = _phase(Z)
    return t * (0.827 * 4 * math.pi - (0.827 * 16 * math.pi) * (t * t))


ACTIVATIONS: dict[str, Activation] = {
    "identity": Activation(lambda Z: Z, lambda Z, A: namespace(Z).ones_like(Z)),
    "sigmoid": Activation(sigmoid, lambda Z, A: A * (1 - A)),
    "tanh": Activation(lambda Z: namespace(Z).tanh(Z), lambda Z, A: 1 - A * A),
    "relu": Activation(lambda Z: namespace(Z).maximum(Z, 0), lambda Z, A: A > 0),
    "silu": Activation(_silu, _silu_slope),
    "wave": Activation(_wave, lambda Z, A: 0.827 * (2 - 24 * _phase(Z) ** 2)),
}
"""Activations by name. Add an entry to make a new name available to every estimator."""
