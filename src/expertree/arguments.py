"""Checks of an estimator's arguments. Each error names the argument and what it may be."""

import math
import os
import time
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

type Auto = Literal["auto"]
type Path = str | os.PathLike[str]
type Seed = int | np.random.RandomState | np.random.Generator | None


def one_of[T](name: str, value: object, choices: Iterable[T]) -> T:
    choices = list(choices)
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
    return next(choice for choice in choices if choice == value)


def flag(name: str, value: object) -> bool:
    return one_of(name, value, [True, False])


def whole(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def positive(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def number(name: str, value: object, below: float = math.inf) -> float:
    """A number from 0 up to, but not including, `below`."""
    if not isinstance(value, Real) or not 0 <= float(value) < below:
        raise ValueError(f"{name} must be a number in [0, {below:g}), not {value!r}.")
    return float(value)


def widths(name: str, value: object) -> tuple[int, ...]:
    """The sizes of hidden layers, from several numbers or from one."""
    layers = value if isinstance(value, Iterable) else [value]
    return tuple(whole(f"Each size in {name}", width) for width in layers)


def quantile_levels(levels: ArrayLike) -> np.ndarray:
    wanted = np.asarray(levels, dtype=float)
    if wanted.ndim > 1 or not wanted.size or not ((wanted > 0) & (wanted < 1)).all():
        raise ValueError(f"Quantile levels must lie between 0 and 1, not {levels!r}.")
    return wanted.ravel()


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def unless_auto[T](name: str, value: object, check: Callable[[str, object], T]) -> T | None:
    """None for "auto", and otherwise the checked value."""
    return None if is_auto(value) else check(name, value)


def deadline(max_time: object) -> float:
    """When a fit that starts now has to end, on the clock of `time.monotonic`."""
    return math.inf if max_time is None else time.monotonic() + positive("max_time", max_time)


def generator(random_state: Seed) -> np.random.Generator:
    """A generator from any of scikit-learn's forms of `random_state`, or from a generator."""
    if isinstance(random_state, int | np.integer | np.random.Generator):
        return np.random.default_rng(random_state)
    from sklearn.utils import check_random_state  # Slow to import, and RL needs no more of it.

    return np.random.default_rng(check_random_state(random_state).randint(2**31, size=4))
