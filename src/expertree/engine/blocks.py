"""The seam between EM and its data: a sum over blocks of rows, wherever they are kept."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, Protocol

import numpy as np

from expertree.core.arrays import map_arrays
from expertree.core.linear.block import Block
from expertree.engine.threads import thread_count, thread_map


class Blocks(Protocol):
    """A table, cut into blocks of rows."""

    def total[T](self, function: Callable[[Block], T]) -> T:
        """The sum of `function`, which returns nested tuples of arrays, over all blocks.

        The order of the sum is fixed, so the result does not depend on who computed what.
        """
        ...


class LocalBlocks:
    """Blocks that this process holds, or reads when their turn comes.

    `read` turns each of `parts` into a block. Without it the parts are the blocks.
    """

    def __init__(
        self,
        parts: Sequence[Any],
        read: Callable[[Any], Block] | None = None,
        n_jobs: int | None = 1,
    ) -> None:
        self.parts, self.read, self.n_jobs = parts, read, n_jobs

    def total[T](self, function: Callable[[Block], T]) -> T:
        def of_part(part: Any) -> T:
            return function(part if self.read is None else self.read(part))

        if len(self.parts) == 1:
            return of_part(self.parts[0])
        # Results wait for their turn in the sum, so only a few are asked for at a time.
        step = 16 * thread_count(self.n_jobs)
        with thread_map(self.n_jobs, len(self.parts)) as mapper:
            batches = (self.parts[at : at + step] for at in range(0, len(self.parts), step))
            return add_up(result for batch in batches for result in mapper(of_part, batch))


def add_up[T](results: Iterable[T]) -> T:
    return reduce(lambda total, part: map_arrays(np.add, total, part), results)
