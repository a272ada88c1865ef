"""Deciding each column's kind and levels, from counts that add up over partitions."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from expertree.data.schema import Column, Kind, read_moments
from expertree.data.tables import Cells, cells_of, is_missing
from expertree.limits import LIMITS, check_limit
from expertree.printing import level_name

MOST_COUNTED = 20 * LIMITS["category levels"]
"""Only this many of a column's commonest cells are kept, so that identifiers cannot fill memory."""

MOST_SINGLETONS = 5
"""A factor may have a few levels of one row. More are names of people or things, and a model that
kept them would give away each one's target."""

_KIND_OF_TYPE: list[tuple[Any, Kind]] = [
    (bool | np.bool_, "boolean"),
    (Real | Decimal | dt.timedelta, "number"),
    (dt.date | np.datetime64, "date"),
    (dt.time, "time"),
]
_ISO_DATE = re.compile(r"\s*\d{4}-\d\d(-\d\d([T ]\d\d:\d\d.*)?)?\s*")


class Tally(NamedTuple):
    """What the cells of a column show. A typed column has a `kind`, and any other has `counts`."""

    kind: Kind | None
    counts: Counter[Any]
    declared: list[Any] | None = None

    @staticmethod
    def of(name: str, cells: Cells) -> Tally:
        if isinstance(cells.values, np.ndarray):
            kinds: dict[str, Kind] = {"b": "boolean", "M": "date"}
            return Tally(kinds.get(cells.values.dtype.kind, "number"), Counter())
        try:
            counts = Counter(cells.values)
        except TypeError as error:
            raise TypeError(f"Column {name!r} holds cells that are not single values.") from error
        present = Counter({value: n for value, n in counts.items() if not is_missing(value)})
        return Tally(None, present, cells.declared)

    def plus(self, other: Tally) -> Tally:
        """Of the rows of both. Orders of levels that disagree are dropped."""
        counts, declared = self.counts + other.counts, self.declared
        if len(counts) > MOST_COUNTED:
            counts = Counter(dict(counts.most_common(MOST_COUNTED)))
        if declared != other.declared:
            declared = []
        return Tally(self.kind or other.kind, counts, declared)

    def column(self, name: str, max_levels: int | None) -> Column:
        """With `max_levels`, a category keeps that many of the levels that occur more than once."""
        if self.declared is None and (kind := self._plain_kind(name)):
            return Column(name, kind)
        counts: Counter[str] = Counter()
        for value, n in self.counts.items():
            counts[level_name(value)] += n
        levels = sorted(counts)
        repeated = [level for level in levels if counts[level] > 1]
        if max_levels is not None or len(levels) - len(repeated) > MOST_SINGLETONS:
            levels = sorted(repeated, key=lambda level: -counts[level])[:max_levels]
        check_limit("category levels", len(levels), f" in column {name!r}")
        order = self.declared or (sorted(self.counts) if _are(self.counts, Real) else [])
        place = {level_name(value): n for n, value in enumerate(order)}
        return Column(name, "category", tuple(sorted(levels, key=lambda x: (place.get(x, 0), x))))

    def _plain_kind(self, name: str) -> Kind | None:
        """The kind of a column that is not one of labels."""
        if not self.counts:
            return self.kind or "number"
        for python_type, kind in _KIND_OF_TYPE:
            if _are(self.counts, python_type):
                return kind
        if all(hasattr(value, "start_time") for value in self.counts):  # pandas Periods.
            return "date"
        return "number" if _is_numbers_as_text(name, self.counts) else _as_dates(name, self.counts)


def moments_of(times: Any) -> np.ndarray:
    """Dates as days, and numbers as they are."""
    series = nw.from_native(times, series_only=True, pass_through=True)
    table = series.to_frame() if isinstance(series, nw.Series) else np.reshape(times, (-1, 1))
    cells = cells_of(table, 0)
    if (column := Tally.of("time", cells).column("time", 1)).kind not in ("number", "date"):
        raise ValueError("time must hold dates or numbers.")
    return column.floats(cells.values)


def _are(values: Iterable[Any], python_type: Any) -> bool:
    return all(isinstance(value, python_type) for value in values)


def _is_numbers_as_text(name: str, values: Iterable[Any]) -> bool:
    """Whether text cells are measurements. Whole numbers alone are taken as codes."""
    numbers, words = [], []
    for value in values:
        try:
            numbers.append(float(value))
        except TypeError, ValueError:
            words.append(value)
    _refuse_strays(name, "numbers", len(numbers), words)
    return not words and not all(number.is_integer() for number in numbers)


def _as_dates(name: str, values: Counter[Any]) -> Kind | None:
    """ISO 8601 text is a date. Any other spelling may be a label, and is left to `read_table`."""
    dates = {value for value in values if isinstance(value, str) and _ISO_DATE.fullmatch(value)}
    if not dates:
        return None
    others = [value for value in values if value not in dates and value != ""]
    _refuse_strays(name, "dates", len(dates), others)
    try:
        return "date" if not others and read_moments(dates, "date") else None
    except ValueError:  # Such as the season 2019-20.
        return None


def _refuse_strays(name: str, kind: str, n_values: int, strays: list[Any]) -> None:
    """A few words among many values are slips, and would turn every value into a label."""
    if strays and n_values >= max(20, 9 * len(strays)):
        raise ValueError(
            f"Column {name!r} holds {kind}, but also {strays[:5]}. Replace those with gaps, or "
            "give the column a categorical type if it holds codes."
        )
