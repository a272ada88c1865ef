"""Blocks that Dask holds."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from expertree.core.linear.block import Block
from expertree.engine.blocks import add_up
from expertree.engine.threads import keep_heap

FAN_IN = 8
"""The partial sums that one task adds up."""


class DaskBlocks:
    """`parts` are delayed lists of blocks. Each pass sends out θ, and brings back one sum.

    If a worker dies, Dask makes its share of the blocks again.
    """

    def __init__(self, parts: Sequence[Any]) -> None:
        import dask

        # A cluster can spill to disk. Any other scheduler would hold the whole table in memory.
        self.parts = dask.persist(*parts) if has_client() else parts

    def total[T](self, function: Callable[[Block], T]) -> T:
        import dask

        over_part = dask.delayed(partial(_over_part, function))
        sums = [over_part(part) for part in self.parts]
        while len(sums) > 1:
            starts = range(0, len(sums), FAN_IN)
            sums = [dask.delayed(add_up)(sums[start : start + FAN_IN]) for start in starts]
        return sums[0].compute()


def has_client() -> bool:
    """Whether Dask computes on a cluster."""
    import dask

    return dask.config.get("scheduler", None) == "dask.distributed"


def _over_part[T](function: Callable[[Block], T], blocks: list[Block]) -> T:
    keep_heap()
    return add_up(map(function, blocks))
