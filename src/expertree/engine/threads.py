"""Threads. NumPy and XLA both compute outside the interpreter's lock."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from numbers import Integral
from typing import Any

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

_BLAS_LIMIT = threading.Lock()


@cache
def _cores() -> int:
    return joblib.cpu_count()


def thread_count(n_jobs: int | None) -> int:
    """None is every core, or OMP_NUM_THREADS, which joblib sets to each worker's fair share."""
    if n_jobs is None:
        share = os.environ.get("OMP_NUM_THREADS", "")
        return max(1, min(_cores(), int(share))) if share.isdigit() else _cores()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)


@contextmanager
def thread_map(n_jobs: int | None, n_tasks: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that runs on threads. When the block ends, tasks that have not begun are dropped."""
    if n_tasks <= 1 or thread_count(n_jobs) == 1:
        yield map
        return
    pool = ThreadPoolExecutor(min(thread_count(n_jobs), n_tasks))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


def map_threads[T](
    function: Callable[[Any], T], items: Sequence[Any], n_jobs: int | None
) -> list[T]:
    with thread_map(n_jobs, len(items)) as mapper:
        return list(mapper(function, items))


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The scope of a fit. BLAS's threads would reorder sums, and spin on the cores that it needs.

    The limit belongs to the process. Of fits that overlap, only the first sets and restores it.
    """
    keep_heap()
    with ExitStack() as stack:
        if _BLAS_LIMIT.acquire(blocking=False):
            stack.callback(_BLAS_LIMIT.release)
            stack.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def keep_heap() -> None:
    """Once it has freed so large an array, glibc stops returning temporaries to the system.

    Fetching them again for every block, a page at a time, would take a fifth of a pass.
    """
    np.empty(3_000_000)


def row_blocks(n_rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def has_cluster() -> bool:
    """Whether the caller is inside `joblib.parallel_config(backend="dask")`."""
    backend, _ = joblib.parallel.get_active_backend()
    return type(backend).__name__ == "DaskDistributedBackend" and not backend.nesting_level


def map_cluster[T](function: Callable[..., T], items: Sequence[Any], *common: Any) -> list[T]:
    """`function(item, *common)` on the cluster's workers. Large `common` values travel once."""
    return joblib.Parallel(n_jobs=-1)(joblib.delayed(function)(item, *common) for item in items)
