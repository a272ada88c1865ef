"""What a search has finished, so that a later run of the same search can skip it.

A search goes through the same stages in the same order each time, so their numbers identify them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from expertree.core.linear.statistics import Statistics
from expertree.core.tree import Tree
from expertree.solvers.em.iteration import Memory, Run
from expertree.solvers.em.problem import Point, Problem


class Stage(NamedTuple):
    """Where a stage ended, or how far the final run has come."""

    tree: Tree
    floor: np.ndarray | None
    run: Run
    history: list[float]
    random_state: Mapping[str, Any]

    def problem(self, like: Problem) -> Problem:
        return replace(like.with_tree(self.tree), prior=replace(like.prior, floor=self.floor))


@dataclass
class StageLog:
    """`saved` has the stages by number, as the plain tuples that a checkpoint holds."""

    saved: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    # Takes a function that gives the stages, to call when it is time to save them.
    offer: Callable[[Callable[[], Any]], None] | None = None
    numbers: Iterator[int] = field(default_factory=count)

    def read(self, number: int) -> Stage | None:
        if number not in self.saved:
            return None
        tree, floor, ((*point, sums), memory, *progress), *rest = self.saved[number]
        run = Run(Point._make([*point, Statistics(*sums)]), Memory(*memory), *progress)
        return Stage(tree, floor, run, *rest)

    def write(self, number: int, stage: Stage) -> None:
        if self.offer is not None:
            self.saved[number] = stage
            self.offer(lambda: self.saved)
