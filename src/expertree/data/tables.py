"""Arrays and data frames of any library, as tables whose columns can be read."""

import os
from typing import Any, NamedTuple, Protocol

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array


class Frame(Protocol):
    """A data frame of any library, eager or lazy."""

    @property
    def columns(self) -> Any: ...


type TableLike = ArrayLike | Frame | sparse.sparray | str | os.PathLike[str]
"""X as a caller gives it: an array, a frame, a Parquet path, a lazy frame or a Dask collection."""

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
    return [] if isinstance(table, np.ndarray) else [str(label) for label in table.columns]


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


def is_missing(value: object) -> bool:
    """Whether a cell is None, NaN, NaT or pandas' NA."""
    return value is None or not isinstance(same := value == value, bool | np.bool_) or not same


def _from_array(cells: np.ndarray) -> Cells:
    if cells.dtype.kind == "m":
        return Cells(cells / np.timedelta64(1, "s"))
    return Cells(cells if cells.dtype.kind in "fiubM" else cells.tolist())
