"""Running fitted trees over any number of rows, a block at a time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from expertree.core import summaries
from expertree.core.arrays import map_arrays
from expertree.core.ensemble import (
    Components,
    Ensemble,
    TreeFunction,
    components,
    pooled_components,
)
from expertree.core.mixture import Architecture, Batch, Params
from expertree.engine.rows import Rows
from expertree.engine.threads import (
    keep_heap,
    map_threads,
    row_blocks,
    single_threaded_blas,
    thread_count,
)
from expertree.engine.xla import compiled, computing_on

LAYER_CELLS = {"numpy": 2**19, "cpu": 2**18, "gpu": 2**22}
"""The activations of a block's widest layer. On a processor, they should stay in its cache."""

SHARED_FROM = 5e7
"""The rows × weights from which even a short table is shared out among threads."""


SINGLE_FROM = 4e6
"""From this many rows × weights, a tree computes in the precision of its weights, which for a
neural tree is single and twice as fast. Less work takes under a millisecond either way."""


class Compute(NamedTuple):
    """Where and how predictions are computed."""

    device: str = "cpu"
    n_jobs: int | None = None
    compile_from: float = 1.5e10  # Rows × weights from which XLA repays importing and compiling.
    precision: DTypeLike = np.float64  # Of the rows, as they are read.


def predict_components(ensemble: Ensemble, rows: Rows, compute: Compute) -> Components:
    """The pooled mixture of every encoded row."""
    return in_blocks(partial(pooled_components, ensemble), ensemble, rows, compute)


def predict_mean(ensemble: Ensemble, rows: Rows, compute: Compute) -> np.ndarray:
    """Its mean ŷ (q, m)."""

    def mean(batch: Batch, of_tree: TreeFunction) -> np.ndarray:
        family = ensemble[0].architecture.family
        return summaries.mean(family, pooled_components(ensemble, batch, of_tree))

    return in_blocks(mean, ensemble, rows, compute)


def in_blocks[T](
    function: Callable[[Batch, TreeFunction], T], ensemble: Ensemble, rows: Rows, compute: Compute
) -> T:
    """`function` of every block, joined along the last axis. `ensemble` sets the blocks' size."""
    layers = [layer for member in ensemble for layer in member.params.experts]
    n_rows, (device, n_jobs, compile_from, precision) = rows.n_rows, compute
    work = n_rows * sum([W.size for W, _ in layers])
    use_xla = device != "cpu" or work >= compile_from
    widest = max([rows.X.shape[1] // 4, *[b.size for _, b in layers]])
    size = max(64, LAYER_CELLS[device if use_xla else "numpy"] // widest)
    n_threads = thread_count(n_jobs) if work >= SHARED_FROM and not use_xla else 1
    size = min(size, -(-n_rows // n_threads)) if n_threads > 1 else size
    of_tree: TreeFunction = components if work < SINGLE_FROM else in_own_precision
    of_tree = partial(_compiled_components, device, size) if use_xla else of_tree

    def run(block: slice) -> T:
        return function(rows.take(block, precision).batch(), of_tree)

    keep_heap()
    if n_rows <= size:
        return run(slice(size))
    with single_threaded_blas():  # Its own threads would fight with those of the blocks.
        return _joined(run, n_rows, size, n_threads, n_jobs)


def _joined[T](
    run: Callable[[slice], T], n_rows: int, size: int, n_at_once: int, n_jobs: int | None
) -> T:
    """Many blocks go straight into the whole, so that it is never held twice."""
    blocks = row_blocks(n_rows, size)
    if len(blocks) <= n_at_once:
        return map_arrays(lambda *a: np.concatenate(a, -1), *map_threads(run, blocks, n_jobs))
    head = run(slice(size))
    whole = map_arrays(lambda a: np.empty((*a.shape[:-1], n_rows), a.dtype), head)

    def keep(block: slice, result: T) -> None:
        map_arrays(lambda into, part: np.copyto(into[..., block], part), whole, result)

    keep(slice(size), head)
    map_threads(lambda block: keep(block, run(block)), blocks[1:], n_jobs)
    return whole


def in_own_precision(model: Architecture, params: Params, batch: Batch) -> Components:
    """`components`, in the precision of the tree's weights."""
    dtype, inputs = params.experts[0].weight.dtype, Batch(batch.X, offset=batch.offset)
    return components(model, params, map_arrays(lambda a: a.astype(dtype, copy=False), inputs))


def _compiled_components(
    device: str, size: int, model: Architecture, params: Params, batch: Batch
) -> Components:
    """`components` by XLA. Zeros fill a short batch up to `size`, so that one shape is compiled."""
    m, dtype = batch.X.shape[1], params.experts[0].weight.dtype

    def filled(array: np.ndarray) -> np.ndarray:
        array = array if m == size else np.pad(array, [(0, 0), (0, size - m)])
        return np.ascontiguousarray(array, dtype)

    inputs = map_arrays(filled, Batch(batch.X, offset=batch.offset))
    with computing_on(device, dtype == np.float64):
        mixture = compiled(components, model)(params, inputs)
    return map_arrays(lambda array: np.asarray(array)[..., :m], mixture)
