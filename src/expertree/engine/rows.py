"""Tables as solvers and predictions read them: some rows at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from expertree.core.arrays import map_arrays
from expertree.core.mixture import Batch
from expertree.core.response import Response

Index = slice | np.ndarray


class Matrix(Protocol):
    """A dense, sparse or `Encoded` matrix."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, index: Index, /) -> np.ndarray: ...


class Encoded:
    """A table that is encoded as its rows are read, so that memory is set by the block."""

    def __init__(
        self, values: Matrix, encode: Callable[[np.ndarray], np.ndarray], width: int
    ) -> None:
        self.values, self.encode, self.shape = values, encode, (values.shape[0], width)

    def __getitem__(self, index: Index) -> np.ndarray:
        return self.encode(self.values[index])


class Rows(NamedTuple):
    """The fields of a `Batch` with samples as rows, and what keeps rows together in a split."""

    X: np.ndarray  # (rows, n). Until rows are taken from it, any `Matrix` will do.
    response: Response = Response()  # Of arrays (rows, ·).
    weight: np.ndarray | None = None  # (rows,)
    offset: np.ndarray | None = None  # (rows, 1)
    group: np.ndarray | None = None  # (rows,) whole numbers that are equal within a group
    unit: np.ndarray | None = None  # (rows,) the same for groups, subjects or copies of a row
    time: np.ndarray | None = None  # (rows,)
    relative: np.ndarray | None = None  # (rows,) the factor of each weight that counts no rows

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def Y(self) -> np.ndarray:
        """The targets (rows, q)."""
        assert self.response.value is not None
        return self.response.value

    @property
    def has_targets(self) -> bool:
        return self.response.value is not None

    @property
    def weights(self) -> np.ndarray:
        """Each row's weight, which is 1 where none were given."""
        return np.ones(self.n_rows) if self.weight is None else self.weight

    def weighted(self) -> np.ndarray:
        """The positions of the rows that count."""
        return np.arange(self.n_rows) if self.weight is None else np.flatnonzero(self.weight)

    def take(self, index: Index, dtype: DTypeLike = np.float64) -> Rows:
        """The given rows, as dense arrays."""
        inputs = map_arrays(lambda part: _take(part, index, dtype), self[:4])
        return Rows(*inputs, *[None if labels is None else labels[index] for labels in self[4:]])

    def batch(self) -> Batch:
        """Dense rows, as columns."""
        return Batch(*map_arrays(lambda part: part.T, self[:4]))


def concatenate(tables: Sequence[Rows]) -> Rows:
    """Dense tables, one under the other."""
    return tables[0] if len(tables) == 1 else map_arrays(lambda *a: np.concatenate(a), *tables)


def _take(table: Matrix, index: Index, dtype: DTypeLike) -> np.ndarray:
    if isinstance(table, np.ndarray) and not isinstance(index, slice) and table.flags.c_contiguous:
        rows = table.take(index, axis=0)  # Several times faster than indexing, on short rows.
    else:
        rows = table[index]
    return (rows if isinstance(rows, np.ndarray) else rows.toarray()).astype(dtype, copy=False)
