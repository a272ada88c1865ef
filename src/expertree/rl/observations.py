"""Observations of any Gymnasium space as rows of numbers, in a form that needs no Gymnasium."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from expertree.limits import check_limit
from expertree.rl import checks


class Part(NamedTuple):
    """One array of an observation. Each entry is a measurement, or one of `levels` codes."""

    path: tuple[str | int, ...]  # The keys that lead to it, through Dict and Tuple spaces.
    shape: tuple[int, ...]
    levels: tuple[int, ...] = ()
    start: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)


@dataclass(frozen=True)
class Observations:
    """A state holds all measurements, and then each code's position among all labels."""

    parts: tuple[Part, ...]

    @staticmethod
    def of(space: Any) -> Observations:
        found = Observations(tuple(sorted(_parts(space, ()), key=lambda part: bool(part.levels))))
        check_limit("columns", found.n_measured + len(found.levels), " in an observation")
        check_limit("labels in an observation", sum(found.levels))
        return found

    @cached_property
    def n_measured(self) -> int:
        return sum(math.prod(part.shape) for part in self.parts if not part.levels)

    @cached_property
    def levels(self) -> list[int]:
        return [count for part in self.parts for count in part.levels]

    def states(self, observations: Any) -> tuple[np.ndarray, bool]:
        """The rows (m, inputs) of one observation or of a batch, and whether it was one."""
        columns, first_label, is_one = [], 0, True
        for part in self.parts:
            try:
                given = reduce(getitem, part.path, observations)
            except KeyError, IndexError, TypeError:
                raise ValueError(f"There is no {part.name} in {observations!r:.80}.") from None
            values = checks.finite(part.name, given)
            is_one = values.shape == part.shape
            if not is_one and values.shape[1:] != part.shape:
                raise ValueError(
                    f"The {part.name} must have shape {part.shape}, not {values.shape}."
                )
            values = values.reshape(-1, math.prod(part.shape))
            if part.levels:
                values = values - part.start
                if ((values < 0) | (values >= part.levels) | (values % 1 > 0)).any():
                    raise ValueError(f"The {part.name} is not in its space: {given!r:.80}.")
                values += first_label + np.cumsum(part.levels) - part.levels
                first_label += sum(part.levels)
            columns.append(values)
        return np.concatenate(columns, axis=1), is_one


def _parts(space: Any, path: tuple[str | int, ...]) -> Iterator[Part]:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.spaces
        for key, one in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
            yield from _parts(one, (*path, key))
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield Part(path, tuple(map(int, space.shape)))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        levels = space.n if isinstance(space, spaces.Discrete) else space.nvec
        yield Part(
            path, np.shape(levels), *(tuple(np.ravel(a).tolist()) for a in (levels, space.start))
        )
    else:
        raise ValueError(
            f"The observation space holds a {type(space).__name__}. Box, Discrete, MultiDiscrete, "
            "MultiBinary, Tuple and Dict are supported."
        )
