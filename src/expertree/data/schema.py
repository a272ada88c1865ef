"""A table's columns and their kinds, and the table as one float matrix.

Gaps become NaN, a category its position among the known levels, a date days since 1970, a time of
day its fraction of a day and a duration seconds. A float array is such a matrix, and is not copied.
"""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from expertree.data.tables import Table, distinct_cells, is_missing, labels_of
from expertree.printing import level_name, quoted

Kind = Literal["number", "boolean", "category", "date", "time"]

UNSEEN = -1
"""The code of a category that training did not see, or saw too rarely to keep."""


@dataclass(frozen=True)
class Column:
    """A column of X. `levels` are the labels of a category, with its reference level first."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise ValueError(f"The column {self.name!r} is of no known kind.")

    def floats(self, cells: np.ndarray | list[Any]) -> np.ndarray:
        """The cells as numbers."""
        if isinstance(cells, np.ndarray):
            if self.kind == "date" and cells.dtype.kind == "M":
                return _days(cells)
            if self.kind in ("number", "boolean") and cells.dtype.kind != "M":
                return cells
            cells = cells.astype("M8[us]" if cells.dtype.kind == "M" else cells.dtype).tolist()
        try:
            if self.kind == "number" and len(cells) == 1 and type(cells[0]) in (float, int):
                return np.array(cells, float)
            if self.kind in ("date", "time"):
                memo = _Memo(_moment, read_moments(set(cells), self.kind))
            else:
                memo = _Memo(self._code if self.kind == "category" else _number, {})
            return np.fromiter(map(memo.__getitem__, cells), float, len(cells))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {self.name!r} held a {self.kind} in training, but now: {error}"
            ) from error

    def _code(self, cell: object) -> float:
        """A code such as "01" is also known as the number that a reader may have made of it."""
        if (label := cell if type(cell) is str else level_name(cell)) in self._codes:
            return self._codes[label]
        alike = self._codes_by_digits.get(label.lstrip("0"), []) if label.isdecimal() else []
        if len(alike) > 1:
            raise ValueError(f"{label} may be any of {[self.levels[code] for code in alike]}")
        return alike[0] if alike else UNSEEN

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _codes_by_digits(self) -> dict[str, list[int]]:
        codes: dict[str, list[int]] = {}
        for level in filter(str.isdecimal, self.levels):
            codes.setdefault(level.lstrip("0"), []).append(self._codes[level])
        return codes


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on, and the `labels` that a frame had for them."""

    columns: tuple[Column, ...]
    labels: tuple[str, ...] = ()

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def is_named(self) -> bool:
        """Whether the names are the user's. A frame whose labels only count 0, 1, 2 has none."""
        return list(self.labels) == self.names

    def values(self, table: Table, owner: str = "the model") -> np.ndarray:
        """The table as a float matrix (rows, columns). A frame's columns may come in any order."""
        positions = self._positions(table, owner)
        is_numeric = isinstance(table, np.ndarray) and table.dtype.kind in "fiub"
        if is_numeric and not self._has_categories:
            values = np.asarray(table, None if table.dtype.kind == "f" else float)  # type: ignore[union-attr]
        else:
            values = np.empty((table.shape[0], len(self.columns)), order="F")
            for j, (cells, index) in enumerate(distinct_cells(table, positions)):
                values[:, j] = self.columns[j].floats(cells)[index]
        refuse_infinity(values, self.names)
        return values

    def positions_of(self, wanted: Sequence[str | int]) -> list[int]:
        """The positions of columns that are given by name or by position."""
        names = self.names
        for item in wanted:
            if isinstance(item, bool | np.bool_):
                raise ValueError("Choose columns by name or by position, not by True and False.")
            if item not in names and item not in range(len(names)):
                raise ValueError(f"There is no column {item!r}. The columns are {names}.")
        return [names.index(item) if isinstance(item, str) else int(item) for item in wanted]

    @cached_property
    def _has_categories(self) -> bool:
        return any(column.kind == "category" for column in self.columns)

    def _positions(self, table: Table, owner: str) -> Sequence[int]:
        labels = labels_of(table)
        if self.labels and labels:
            position = {label: j for j, label in enumerate(labels)}
            missing = [label for label in self.labels if label not in position]
            if not missing:
                return [position[label] for label in self.labels]
            if self.is_named and not only_count(labels):
                raise ValueError(f"X lacks columns that {owner} was fitted on: {missing}.")
        if table.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        return range(len(self.columns))


def only_count(labels: Sequence[str]) -> bool:
    """Whether a frame's labels are the 0, 1, 2 that pandas gives to an array's columns."""
    return all(label == str(j) for j, label in enumerate(labels))


def refuse_infinity(values: np.ndarray, names: Sequence[str]) -> None:
    rows_at_once = 1 + 2**22 // values.shape[1]
    for start in range(0, len(values), rows_at_once):
        infinite = np.isinf(values[start : start + rows_at_once])
        if infinite.any():
            row, column = np.argwhere(infinite)[0].tolist()
            raise ValueError(
                f"Column {names[column]!r} holds an infinite value in row {start + row} "
                "(counting from 0)."
            )


def read_moments(cells: set[Any], kind: Kind) -> dict[Any, float]:
    """The days that the cells of text stand for, as `read_table` reads dates or times."""
    if not (texts := [cell for cell in cells if isinstance(cell, str)]):
        return {}
    from expertree.io.dates import read_unambiguous  # Late, as only text needs polars.

    moments = read_unambiguous(texts, kind == "time")
    days = _days(moments) if kind == "date" else moments / np.timedelta64(1, "D")
    return dict(zip(texts, days.tolist(), strict=True))


class _Memo(dict[Any, float]):
    """Converts each distinct cell once."""

    def __init__(self, convert: Callable[[Any], float], known: dict[Any, float]) -> None:
        super().__init__(known)
        self.convert = convert

    def __missing__(self, cell: object) -> float:
        return np.nan if is_missing(cell) else self.setdefault(cell, self.convert(cell))


def _number(cell: Any) -> float:
    is_duration = isinstance(cell, dt.timedelta | np.timedelta64)
    return cell / np.timedelta64(1, "s") if is_duration else float(cell)


def _moment(cell: Any) -> float:
    if isinstance(cell, dt.time):
        return (cell.hour * 3600 + cell.minute * 60 + cell.second) / 86400
    cell = getattr(cell, "start_time", cell)  # Of a pandas Period.
    if not isinstance(cell, dt.date | np.datetime64):
        raise TypeError(f"{quoted(cell)} is a {'number' if np.isreal(cell) else type(cell)}")
    on_the_clock = cell.replace(tzinfo=None) if isinstance(cell, dt.datetime) else cell
    return float(_days(np.datetime64(on_the_clock)))


def _days(moments: np.ndarray | np.datetime64) -> np.ndarray:
    return (moments.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
