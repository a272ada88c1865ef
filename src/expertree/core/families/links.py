"""Links: how a raw score, which may be any number, stands for a parameter with a limited range."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from expertree.core.arrays import Array, namespace, special


class Link(NamedTuple):
    """score = apply(parameter), and parameter = inverse(score)."""

    label: str  # The score in words, with {} for the parameter's name.
    apply: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    slope: Callable[[Array], Array]  # ∂parameter/∂score, as a function of the parameter.


def finite_exp(z: Array) -> Array:
    """exp(z), held below overflow: where an expert's gate is shut, 0 × ∞ would spoil the mean."""
    xp = namespace(z)
    return xp.exp(xp.minimum(z, math.log(xp.finfo(z.dtype).max) - 10))


IDENTITY = Link("{}", lambda x: x, lambda z: z, lambda x: namespace(x).ones_like(x))
LOG = Link("log {}", lambda x: namespace(x).log(x), finite_exp, lambda x: x)
LOG_ABOVE_ONE = Link(
    "log ({} - 1)", lambda x: np.log(x - 1), lambda z: 1 + finite_exp(z), lambda x: x - 1
)
# Unlike a sigmoid by tanh, expit keeps the digits of a tiny probability.
LOGIT = Link(
    "log odds of {}",
    lambda p: namespace(p).log(p / (1 - p)),
    lambda z: special(z).expit(z),
    lambda p: p * (1 - p),
)


class Parameter(NamedTuple):
    """A named parameter of a family, of which there is one for each target."""

    name: str
    link: Link = IDENTITY
    unit: Literal["location", "scale"] | None = None  # How it follows a change of y's unit.


SIGMA = Parameter("sigma", LOG, "scale")
