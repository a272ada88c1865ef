"""Tables that are read a partition at a time: Parquet, lazy frames, Dask and sparse matrices."""

import glob
import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from expertree.engine.threads import row_blocks

if TYPE_CHECKING:
    import polars as pl

PARTITION_CELLS = 2**22
"""How much of a table is read at a time: 32 MB of numbers."""


class Source(NamedTuple):
    """`read(*inputs)` gives one partition. The `inputs` may be Dask's delayed objects."""

    read: Callable[..., Any]
    inputs: tuple[Any, ...] = ()


class Scratch:
    """A private folder, which is removed after a `with` block or once nothing refers to it."""

    def __init__(self, within: Path | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="expertree-", dir=within)).absolute()
        self._remove = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __enter__(self) -> Scratch:
        return self

    def __exit__(self, *error: object) -> None:
        self._remove()


class Partitions(NamedTuple):
    """Where the rows of X come from."""

    sources: list[Source]
    lengths: list[int] | None  # None where only computing a Dask frame would tell.
    index_columns: frozenset[str] = frozenset()  # pandas' index, which a file stores as columns.
    scratch: Scratch | None = None


def partition_rows(n_columns: int) -> int:
    return max(1024, PARTITION_CELLS // n_columns)


def is_dask(value: object) -> bool:
    return hasattr(type(value), "__dask_graph__")


def is_partitioned(X: object) -> bool:
    if type(X) is np.ndarray:
        return False
    if sparse.issparse(X):
        return math.prod(np.shape(X)) > PARTITION_CELLS  # type: ignore[call-overload]
    is_lazy = type(X).__name__ == "LazyFrame" and type(X).__module__.startswith("polars")
    return isinstance(X, str | os.PathLike) or is_lazy or is_dask(X)


def partitions_of(X: Any) -> Partitions:
    """For an X that `is_partitioned`."""
    if is_dask(X):
        pieces, lengths = dask_pieces(X)
        return Partitions([Source(_same, (piece,)) for piece in pieces], lengths)
    if sparse.issparse(X):  # Each partition becomes dense in its turn.
        X = sparse.csr_array(X)
        blocks = row_blocks(X.shape[0], partition_rows(X.shape[1]))
        sizes = [block.stop - block.start for block in blocks]
        return Partitions([Source(X[block].toarray) for block in blocks], sizes)
    import polars as pl

    try:
        if not isinstance(X, pl.LazyFrame):
            return _parquet(os.path.expanduser(X))
        # A query may give its rows in another order each time, so it is run only once.
        scratch = Scratch()
        X.sink_parquet(path := str(scratch.path / "rows.parquet"), compression="lz4")
        return _parquet(path)._replace(scratch=scratch)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"X cannot be read as Parquet: {error}") from error


def dask_pieces(collection: Any) -> tuple[list[Any], list[int] | None]:
    """A collection's partitions as delayed objects, and their lengths if they are known.

    The graph is left unoptimised. X and y then share the tasks that they have in common, where
    each would otherwise get a shuffle of its own, with its rows in another order.
    """
    if not hasattr(type(collection), "chunks"):
        return list(collection.to_delayed(optimize_graph=False)), None
    if collection.ndim == 2:
        collection = collection.rechunk({1: -1})
    lengths = None if np.isnan(collection.chunks[0]).any() else list(collection.chunks[0])
    return list(np.ravel(collection.to_delayed(optimize_graph=False))), lengths


def dask_shares(name: str, value: Any, X: Any, lengths: Sequence[int] | None) -> list[Any]:
    """The partitions of a Dask collection that has an entry for each row of X."""
    if lengths and hasattr(type(value), "chunks") and value.shape[0] == sum(lengths):
        value = value.rechunk({0: tuple(lengths)})
    if not is_dask(X) or len(pieces := dask_pieces(value)[0]) != len(dask_pieces(X)[0]):
        raise ValueError(f"{name} must have the rows and the partitions of X.")
    ours, theirs = shuffles(X), shuffles(value)
    # An array was optimised when it was made from a frame, and so has a shuffle of its own.
    has_array = hasattr(type(X), "chunks") or hasattr(type(value), "chunks")
    if has_array and ours and theirs and ours != theirs:
        raise ValueError(
            f"X and {name} come from separate shuffles, so their rows may be in different orders. "
            f"Pass one Dask frame as X, and the name of a column as {name}."
        )
    return pieces


def shuffles(collection: Any) -> set[str]:
    """The names of the steps in a collection's graph that leave its rows in no fixed order."""
    graph = dask_pieces(collection)[0][0].__dask_graph__()
    names = {key[0] if isinstance(key, tuple) else key for key in graph}
    return {name for name in names if "shuffle" in str(name)}


def _same(piece: object) -> object:
    return piece


def _parquet(path: str) -> Partitions:
    import polars as pl

    from expertree.io.sources import index_columns

    root, files = _files(path)
    outer_keys = [part.partition("=")[0] for part in root.parts if "=" in part]
    scans = [
        pl.scan_parquet(file, glob=False, hive_partitioning=file != root).drop(
            outer_keys if file != root else [], strict=False
        )
        for file in files
    ]
    lengths = [one.item() for one in pl.collect_all(scan.select(pl.len()) for scan in scans)]
    # One file may have whole numbers where another has floats, or lack a column.
    empties = [pl.DataFrame(schema=scan.collect_schema()) for scan in scans]
    empty = pl.concat(empties, how="diagonal_relaxed")
    runs = list(_runs(lengths, partition_rows(empty.width)))
    return Partitions(
        [Source(partial(_read, empty, [scans[i][rows] for i, rows in run])) for run in runs],
        [sum(rows.stop - rows.start for _, rows in run) for run in runs],
        frozenset(index_columns(files[0])),
    )


def _files(path: str) -> tuple[Path, list[Path]]:
    """The file or folder that `path` names, and its data files, in natural order."""
    if os.path.isfile(path):
        return Path(path), [Path(path)]
    pattern = os.path.join(glob.escape(path), "**") if os.path.isdir(path) else path
    fixed = takewhile(lambda part: not set(part) & set("*?["), Path(path).parts)
    root = Path(path) if os.path.isdir(path) else Path(*fixed)
    found = [Path(name) for name in glob.glob(pattern, recursive=True) if os.path.isfile(name)]
    # Spark and Hadoop leave checksums and markers such as _SUCCESS beside the data.
    files = [
        file
        for file in found
        if file.suffix != ".crc"
        and not any(p[0] in "._" for p in file.relative_to(root).parts if "=" not in p)
    ]
    if not files:
        raise FileNotFoundError(f"X cannot be read as Parquet: there is no file at {path}.")
    return root, sorted(files, key=lambda file: (file.parent, len(file.name), file.name))


def _runs(lengths: Sequence[int], size: int) -> Iterator[list[tuple[int, slice]]]:
    """Partitions of `size` rows, each as the files that it draws on and their rows."""
    run, room = [], size
    for i, length in enumerate(lengths):
        start = 0
        while start < length:
            stop = min(length, start + room)
            run.append((i, slice(start, stop)))
            room, start = room - (stop - start), stop
            if not room:
                yield run
                run, room = [], size
    if run:
        yield run


def _read(empty: pl.DataFrame, scans: Sequence[pl.LazyFrame]) -> pl.DataFrame:
    import polars as pl

    try:
        return pl.concat([empty, *pl.collect_all(scans)], how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"X cannot be read as Parquet: {error}") from error
