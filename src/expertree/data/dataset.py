"""`Dataset`: X, y and every per-row extra, in one partition or in many."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from expertree.data import sources
from expertree.data.extras import EXTRAS, checked, require_weight
from expertree.data.schema import Schema
from expertree.data.sources import Partitions, Scratch, Source, is_dask
from expertree.data.tables import ColumnLike, Table, TableLike, as_table, labels_of, unmasked
from expertree.limits import LIMITS


@dataclass(frozen=True)
class Partition:
    """Rows in memory, with their checked extras. `start` is their position in the dataset."""

    X: Table
    y: np.ndarray | None = None
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    target_names: tuple[str, ...] = ()
    start: int = 0
    _values: list[tuple[Schema, np.ndarray]] = field(default_factory=list, repr=False)

    @staticmethod
    def of(X: TableLike, y: ColumnLike, extras: Mapping[str, ColumnLike]) -> Partition:
        """Columns of X that y or an extra names are moved out of it."""
        table = as_table(X)
        if y is None and not extras:
            return Partition(table)
        given: dict[str, Any] = {"y": y, **extras}
        if named := {key: value for key, value in given.items() if _names_columns(value, table)}:
            table, taken = _without_columns(table, named)
            given |= taken
        y, n_rows = given.pop("y"), len(table)
        values = {key: checked(key, value, n_rows) for key, value in given.items()}
        if "groups" in given:  # Their keys would mean nothing to the user.
            values["group_labels"] = np.asarray(given["groups"])
        if y is None:
            return Partition(table, None, values)
        return Partition(table, _targets(y, n_rows), values, column_names(y))

    def __len__(self) -> int:
        return len(self.X)

    @property
    def native(self) -> Any:
        """X as the kind of table that the caller gave."""
        return nw.to_native(self.X, pass_through=True)

    @property
    def weights(self) -> np.ndarray:
        return self.extras.get("sample_weight", np.ones(len(self)))

    def take(self, index: np.ndarray) -> Partition:
        extras = {name: values[index] for name, values in self.extras.items()}
        y = None if self.y is None else self.y[index]
        values = [(schema, matrix[index]) for schema, matrix in self._values]
        return Partition(self.X[index], y, extras, self.target_names, self.start, values)

    def values(self, schema: Schema, owner: str = "the model") -> np.ndarray:
        """X as `schema` reads it. The last reading is kept, since a fit asks for it twice."""
        if not self._values or self._values[0][0] is not schema:
            self._values[:] = [(schema, schema.values(self.X, owner))]
        return self._values[0][1]


@dataclass(frozen=True)
class Dataset:
    """All that a caller gives for each row, wherever it is kept.

    Work is done by mapping a function over the partitions, so that one piece of code serves an
    array, a frame, Parquet files and a Dask cluster. `extras` has the names of those that were
    given, each with the column that it came from, or None for an array.
    """

    partitions: Partitions  # Its sources give `Partition`s.
    extras: Mapping[str, str | None]
    has_targets: bool
    in_memory: Partition | None = None
    is_dask: bool = False

    @staticmethod
    def of(X: TableLike | Dataset, y: ColumnLike = None, **extras: ColumnLike) -> Dataset:
        """From the arguments of an estimator's method. Extras that are None are left out."""
        if isinstance(X, Dataset):
            return X
        if unknown := extras.keys() - EXTRAS.keys():
            raise TypeError(f"{min(unknown)} is none of a row's extras, {list(EXTRAS)}.")
        extras = {name: value for name, value in extras.items() if value is not None}
        columns = {name: v if isinstance(v, str) else None for name, v in extras.items()}
        if not sources.is_partitioned(X):
            partition = Partition.of(X, y, extras)
            if "sample_weight" in extras:
                require_weight(partition.weights.sum())
            return Dataset.holding(partition, columns)
        found, given = sources.partitions_of(X), {"y": y, **extras}
        if found.lengths is None and y is not None:
            found = found._replace(lengths=_computed(found.sources, len))
        if found.lengths is not None and not sum(found.lengths):
            raise ValueError("X is empty: it has 0 rows.")
        shares = zip(*(_shares(name, v, X, found) for name, v in given.items()), strict=True)
        assemble = partial(_assembled, tuple(extras), column_names(y))
        whole = [
            Source(partial(assemble, read, len(inputs)), (*inputs, *share))
            for (read, inputs), share in zip(found.sources, shares, strict=True)
        ]
        return Dataset(found._replace(sources=whole), columns, y is not None, None, is_dask(X))

    @staticmethod
    def holding(partition: Partition, extras: Mapping[str, str | None]) -> Dataset:
        return Dataset(Partitions([], [len(partition)]), extras, partition.y is not None, partition)

    @staticmethod
    def stored(blocks: Iterable[Dataset], scratch: Scratch) -> Dataset:
        """Datasets in memory as the partitions of one, which waits in a scratch folder."""
        stored, lengths = [], []
        for n, block in enumerate(blocks):
            path = scratch.path / str(n)
            path.write_bytes(
                pickle.dumps(replace(block.whole(), X=block.whole().native), protocol=5)
            )
            stored.append(Source(partial(_unpickled, path)))
            lengths.append(len(block))
        partitions = Partitions(stored, lengths, scratch=scratch)
        return replace(block, partitions=partitions, in_memory=None)

    def __len__(self) -> int:
        assert self.partitions.lengths is not None
        return sum(self.partitions.lengths)

    def whole(self) -> Partition:
        """The rows of a dataset that has to be in memory."""
        if self.in_memory is None:
            raise ValueError(
                "This method takes an array or a frame in memory, not a path, a lazy frame or a "
                "Dask collection. Read some of the rows first."
            )
        return self.in_memory

    def map[T](self, function: Callable[[Partition], T]) -> Iterator[T]:
        """`function` of each partition that has rows, with one in memory at a time."""
        if self.in_memory is not None:
            return iter([function(self.in_memory)])
        if self.is_dask:
            return (task.compute() for task in self.delayed(function))
        return (read(*inputs) for read, inputs in self._tasks(function))

    def gather[T](self, function: Callable[[Partition], T]) -> list[T]:
        """The same for small results, which Dask computes side by side."""
        return _computed(self._tasks(function)) if self.is_dask else list(self.map(function))

    def delayed[T](
        self, function: Callable[[Partition], T], if_empty: T | None = None
    ) -> list[Any]:
        """The same as tasks for Dask. `if_empty` stands for a partition that proves empty."""
        import dask

        return [dask.delayed(read)(*inputs) for read, inputs in self._tasks(function, if_empty)]

    def stacked(
        self, function: Callable[[Partition], np.ndarray], like: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """A result for each row, with the type and the other axes of `like()`. Dask's is lazy."""
        if self.in_memory is not None:
            return function(self.in_memory)
        empty, lengths = like()[:0], self.partitions.lengths
        if self.is_dask:
            import dask.array as da

            tasks = self.delayed(function, empty)
            sizes = [np.nan] * len(tasks) if lengths is None else filter(None, lengths)
            return da.concatenate([
                da.from_delayed(task, (size, *empty.shape[1:]), meta=empty)
                for task, size in zip(tasks, sizes, strict=True)
            ])  # fmt: skip
        whole, end = np.empty((len(self), *empty.shape[1:]), empty.dtype), 0
        for result in self.map(function):
            whole[end : (end := end + len(result))] = result
        return whole

    def where(self, chosen: np.ndarray) -> Dataset:
        """The rows at which `chosen` is true."""
        if self.in_memory is not None:
            return Dataset.holding(self.in_memory.take(np.flatnonzero(chosen)), self.extras)
        shares = np.split(chosen, np.cumsum(self.partitions.lengths or [])[:-1])
        kept = [
            Source(partial(_then, partial(_filtered, share), read), inputs)
            for (read, inputs), share in zip(self.partitions.sources, shares, strict=True)
        ]
        lengths = [int(share.sum()) for share in shares]
        return replace(self, partitions=self.partitions._replace(sources=kept, lengths=lengths))

    def mapped(self, function: Callable[[Partition], Partition]) -> Dataset:
        """The same rows, with each partition changed as it is read."""
        if self.in_memory is not None:
            return replace(self, in_memory=function(self.in_memory))
        changed = [
            Source(partial(_then, function, read), inputs)
            for read, inputs in self.partitions.sources
        ]
        return replace(self, partitions=self.partitions._replace(sources=changed))

    def _tasks[T](
        self, function: Callable[[Partition], T], if_empty: T | None = None
    ) -> list[Source]:
        start, tasks, lengths = 0, [], self.partitions.lengths
        for n, (read, inputs) in enumerate(self.partitions.sources):
            if lengths is None or lengths[n]:
                tasks.append(Source(partial(_applied, function, if_empty, start, read), inputs))
            start += lengths[n] if lengths else 0
        return tasks


def column_names(y: Any) -> tuple[str, ...]:
    """The names that y has for its columns, or () if it has none."""
    if _is_names(y):
        return tuple(np.ravel(y).tolist())
    if hasattr(type(y), "chunks"):  # A Dask array's name is only its key.
        return ()
    names: list[Any] = (
        list(y.columns) if hasattr(type(y), "columns") else [getattr(y, "name", None)]
    )
    return tuple(names) if all(isinstance(name, str) and name for name in names) else ()


def _is_names(value: object) -> bool:
    names = value if isinstance(value, list | tuple) else [value]
    return 0 < len(names) <= LIMITS["targets"] and all(isinstance(name, str) for name in names)


def _is_common(value: Any) -> bool:
    """Whether one value serves all partitions: None, a number, or the names of columns."""
    return not is_dask(value) and (_is_names(value) or np.ndim(value) == 0)


def _names_columns(value: Any, table: Table) -> bool:
    """In memory, a list of words may also be a label for each row."""
    return isinstance(value, str) or (_is_names(value) and set(value) <= set(labels_of(table)))


def _without_columns(frame: Any, named: Mapping[str, Any]) -> tuple[Table, dict[str, Any]]:
    """The frame without the columns that are named, and those columns under their keys."""
    for key, names in named.items():
        if lacking := [name for name in np.ravel(names).tolist() if name not in labels_of(frame)]:
            raise ValueError(f"X has no columns named {lacking}, to take {key} from.")
    moved = [names for key, names in named.items() if key == "y" or not EXTRAS[key].is_feature]
    rest = frame.drop(*{name for names in moved for name in np.ravel(names).tolist()})
    return as_table(rest), {key: frame[names].to_native() for key, names in named.items()}


def _targets(y: ArrayLike, n_rows: int) -> np.ndarray:
    values = np.asarray(unmasked(y))
    if not values.ndim:
        raise ValueError(f"y must hold a value for each row of X, not {y!r:.80}.")
    if len(values) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(values)}."
        )
    return values


def _shares(name: str, value: Any, X: TableLike, found: Partitions) -> Sequence[Any]:
    """An argument's share for each partition of X."""
    if is_dask(value):
        return sources.dask_shares(name, value, X, found.lengths)
    if _is_common(value):
        return [value] * len(found.sources)
    if found.lengths is None or (is_dask(X) and sources.shuffles(X)):
        raise ValueError(f"The length or order of X is unknown, so give {name} as a column of it.")
    if len(value) != sum(found.lengths):
        raise ValueError(f"{name} has {len(value)} rows, but X has {sum(found.lengths)}.")
    return np.split(np.asarray(unmasked(value)), np.cumsum(found.lengths)[:-1])


def _assembled(
    extras: tuple[str, ...],
    targets: tuple[str, ...],
    read: Callable[..., Any],
    n: int,
    *inputs: Any,
) -> Partition | None:
    """A partition, from the `n` inputs of `read` and then its shares of y and the extras."""
    X, (y, *values) = read(*inputs[:n]), inputs[n:]
    if not len(X):
        return None
    for value in (y, *values):
        has_indexes = hasattr(type(X), "iloc") and hasattr(type(value), "iloc")
        if has_indexes and not X.index.equals(value.index) and set(X.index) == set(value.index):
            raise ValueError("X and its other arguments have their rows in different orders.")
    partition = Partition.of(X, y, dict(zip(extras, values, strict=True)))
    return replace(partition, target_names=targets)


def _applied[T](
    function: Callable[[Partition], T],
    if_empty: T,
    start: int,
    read: Callable[..., Partition | None],
    *inputs: Any,
) -> T:
    try:
        partition = read(*inputs)
        return if_empty if partition is None else function(replace(partition, start=start))
    except ValueError as error:
        if not start:
            raise
        raise ValueError(f"In the partition that starts at row {start:,}: {error}") from error


def _then(
    function: Callable[[Partition], Partition], read: Callable[..., Partition | None], *inputs: Any
) -> Partition | None:
    return None if (partition := read(*inputs)) is None else function(partition)


def _filtered(chosen: np.ndarray, partition: Partition) -> Partition:
    return partition.take(np.flatnonzero(chosen))


def _unpickled(path: Path) -> Partition:
    partition = pickle.loads(path.read_bytes())  # Of a private folder, which this process wrote.
    return replace(partition, X=as_table(partition.X))


def _computed(tasks: Sequence[Source], then: Callable[[Any], Any] | None = None) -> list[Any]:
    import dask

    results = [dask.delayed(read)(*inputs) for read, inputs in tasks]
    return list(dask.compute(*(map(dask.delayed(then), results) if then else results)))
