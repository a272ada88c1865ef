"""Arrays and data frames of any library, as tables whose columns can be read."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

FEW_ROWS = 16
"""Up to this many, a frame is read row by row."""


class Frame(Protocol):
    """A data frame of any library, eager or lazy."""

    @property
    def columns(self) -> Any: ...


type TableLike = ArrayLike | Frame | Mapping[str, Any] | sparse.sparray | str | os.PathLike[str]
"""X as a caller gives it: an array, a frame, a dict, a Parquet path or a lazy collection."""

type ColumnLike = ArrayLike | str | None
"""One value for each row, or one for all, or the name of a column of X."""

type Table = np.ndarray | nw.DataFrame[Any]
"""Rows in memory."""


class Cells(NamedTuple):
    """One column: an array if its type is numeric or a date, and otherwise a list."""

    values: np.ndarray | list[Any]
    declared: list[Any] | None = None  # Of a categorical column: the order of its levels, or [].


def as_table(X: TableLike | Table) -> Table:
    """X as a two-dimensional NumPy array or a Narwhals frame, with at least one row and column."""
    X = unmasked(X)
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind in "fmM":
        return X if isinstance(X, np.memmap) else np.asarray(X)
    if sparse.issparse(X):
        X = X.toarray()
    elif isinstance(X, Mapping) or _are_records(X):
        X = _frame_of(X)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        if 0 in frame.shape:
            raise ValueError(f"X is empty: it has {len(frame)} rows and {frame.shape[1]} columns.")
        return frame
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, dtype=object)  # Numbers beside text must stay numbers.
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def unmasked(values: Any) -> Any:
    """A masked array with gaps where it is masked. Anything else is returned as it is."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return values.data
    if values.dtype.kind in "mM":
        return np.where(values.mask, np.array("NaT", values.dtype), values.data)
    return np.where(values.mask, np.nan if values.dtype.kind in "fiub" else None, values.data)  # type: ignore[arg-type]


def labels_of(table: Table) -> list[str]:
    """A frame's column labels as text. An array has none."""
    return [] if isinstance(table, np.ndarray) else [*map(str, table.columns)]


def cells_of(table: Table, position: int) -> Cells:
    """One column. Durations become seconds, and periods their first moments."""
    if isinstance(table, np.ndarray):
        return _from_array(table[:, position])
    series = table.get_column(table.columns[position])
    dtype = series.dtype
    if dtype in (nw.Categorical, nw.Enum):
        has_order = dtype == nw.Enum or not table.implementation.is_polars()
        return Cells(series.to_list(), series.cat.get_categories().to_list() if has_order else [])
    if dtype == nw.Datetime:
        series = series.dt.replace_time_zone(None)  # Habits follow the clock on the wall.
    if dtype.is_numeric() or dtype in (nw.Boolean, nw.Date, nw.Datetime, nw.Duration):
        return _from_array(series.to_numpy())
    if str(getattr(native := series.to_native(), "dtype", "")).startswith("period"):
        return _from_array(native.dt.start_time.to_numpy())
    return Cells(series.to_list())


def distinct_cells(
    table: Table, positions: Sequence[int]
) -> Iterator[tuple[np.ndarray | list[Any], np.ndarray | slice]]:
    """For each column, some cells and the index that makes the column of them.

    It gives what `cells_of` does, by the quickest way: a frame's library is slow to hand over a
    column, and a long column of text has few different cells.
    """
    native = nw.to_native(table, pass_through=True)
    is_pandas = isinstance(table, nw.DataFrame) and table.implementation.is_pandas()
    if isinstance(table, nw.DataFrame) and len(table) <= FEW_ROWS:
        rows = native.to_numpy(object).tolist() if is_pandas else table.rows()
        yield from (([row[j] for row in rows], slice(None)) for j in positions)
        return
    labels = list(native.columns) if is_pandas else []
    for j in positions:
        series = native[labels[j]] if is_pandas else None
        if (
            series is not None
            and isinstance(series.dtype, np.dtype)
            and series.dtype.kind in "fiub"
        ):
            yield series.to_numpy(), slice(None)
        elif series is not None and series.dtype.name in ("str", "string", "category"):
            index, labels_seen = series.array.factorize()
            yield [*labels_seen.tolist(), None], index  # A gap has the index −1.
        else:
            yield cells_of(table, j).values, slice(None)


def is_missing(value: object) -> bool:
    """Whether a cell is None, NaN, NaT or pandas' NA."""
    return value is None or not isinstance(same := value == value, bool | np.bool_) or not same


def _are_records(X: object) -> bool:
    return isinstance(X, list) and bool(X) and isinstance(X[0], Mapping)


def _frame_of(X: Any) -> Frame:
    """A dict of one row's cells, a dict of columns, or a list of rows that are dicts."""
    import polars as pl

    def plain(cell: Any) -> object:
        if isinstance(cell, np.datetime64 | np.timedelta64):
            cell = cell.astype(f"{cell.dtype.kind}8[us]")
        return None if is_missing(cell) else cell.item() if isinstance(cell, np.generic) else cell

    if isinstance(X, list):
        X = {name: [row.get(name) for row in X] for name in {n: 0 for row in X for n in row}}
    is_one_row = all(isinstance(v, str) or not hasattr(v, "__len__") for v in X.values())
    try:
        if is_one_row:
            return pl.DataFrame({str(name): [plain(cell)] for name, cell in X.items()})
        columns = {str(name): [*map(plain, cells)] for name, cells in X.items()}
        return pl.DataFrame(columns, strict=False)
    except (TypeError, pl.exceptions.PolarsError) as error:
        raise ValueError(
            f"A dict must hold one cell for each column, or whole columns: {error}"
        ) from error


def _from_array(cells: np.ndarray) -> Cells:
    if cells.dtype.kind == "m":
        return Cells(cells / np.timedelta64(1, "s"))
    return Cells(cells if cells.dtype.kind in "fiubM" else cells.tolist())
