"""What kind of values a column holds, judged from a sample of its cells."""

from dataclasses import dataclass

import polars as pl

from expertree.io.dates import read_dates, read_day_numbers, read_times
from expertree.io.labels import is_yes_or_no
from expertree.io.numerals import CODE, read_numerals
from expertree.io.spelling import MISSING_VALUE, tidy, words
from expertree.printing import quoted

_SAMPLE = 2000
_FEW_LABELS = 12
_CODE_NAMES = {"id", "uuid", "guid", "zip", "zipcode", "postcode"}
_DATE_NAMES = {"date", "datum", "fecha", "datetime", "timestamp", "日付", "日期"}
_NATIVE_KINDS = {
    pl.Boolean: "boolean",
    pl.Categorical: "category",
    pl.Enum: "category",
    pl.Date: "date",
    pl.Datetime: "date",
    pl.Time: "time",
}


@dataclass(frozen=True)
class Survey:
    """What a sample of a column shows."""

    kind: str | None  # None where no model could use the values
    convention: str | None = None  # a decimal mark or date order that alone fits its cells
    note: str | None = None


def sample_of(column: pl.Series) -> pl.Series:
    """Cells from all along a column. The step is odd, so that it misses the commonest cycles."""
    return column.gather_every(len(column) // _SAMPLE | 1)


def native_kind(dtype: pl.DataType) -> str | None:
    """The kind of a column that comes with a type other than text."""
    if dtype.is_numeric() or dtype in (pl.Duration, pl.Null):
        return "number"
    return _NATIVE_KINDS.get(dtype.base_type())


def survey(column: pl.Series, missing: set[str]) -> Survey:
    """Judge a column. `missing` holds the texts that stand for a gap."""
    sample = sample_of(column.drop_nulls())
    if column.dtype.is_numeric():
        return _survey_numbers(sample.cast(pl.Float64).drop_nans(), ".")
    if column.dtype != pl.String:
        return Survey(native_kind(column.dtype))
    labels = tidy(sample)
    labels = labels.filter(~labels.is_in(missing))
    text = labels.filter(~labels.str.to_lowercase().is_in(MISSING_VALUE))
    if text.is_empty():
        return Survey("category" if len(labels) else "number")
    if is_yes_or_no(set(labels.str.to_lowercase()) - {"-", "."}):
        return Survey("boolean")
    if not text.str.contains(r"\d").any():
        return Survey("category")

    numerals = read_numerals(text)
    numbers = numerals.parsed & numerals.units.is_in(["", numerals.unit])
    is_code = words(column.name)[-1] in _CODE_NAMES and not numbers.all()
    if is_code:
        return Survey("category")
    if text.str.contains(CODE).any() and text.str.contains(r"^[\w -]+$").all():
        return Survey("category", note="holds codes, which are read as labels.")
    dates = {} if numbers.all() else read_dates(text, or_day_numbers=True)
    is_date = pl.select(
        pl.any_horizontal(False, *(one.is_not_null() for one in dates.values()))
    ).to_series()
    if _mostly(text, numbers) and not is_date.all():
        marks = read_numerals(text.filter(numbers)).marks
        values = numerals.by_mark["."].fill_null(numerals.by_mark[","]).drop_nulls()
        mark = marks.pop() if len(marks) == 1 else None
        return _survey_numbers(values.alias(column.name), mark, certain=True)
    if _mostly(text, read_times(text).is_not_null()):
        return Survey("time")
    if _mostly(text, is_date):
        day_first, month_first = (values.count() for values in dates.values())
        order = "day-first" if day_first > month_first else "month-first"
        return Survey("date", None if day_first == month_first else order)
    if 3 * (numerals.parsed & (numerals.units == "")).sum() > len(text):
        word = quoted(text.filter(~numbers)[0])
        return Survey("category", note=f"mixes numbers with text such as {word}: read as labels.")
    return Survey("category")


def _survey_numbers(values: pl.Series, mark: str | None, certain: bool = False) -> Survey:
    name = words(values.name)
    whole = len(values) > 0 and (values % 1 == 0).all()
    if whole and name[-1] in _CODE_NAMES:
        return Survey("category")
    is_named_date = _DATE_NAMES.intersection(name) and "to" not in name  # not "sales to date"
    if len(values) and is_named_date and not read_day_numbers(values).has_nulls():
        return Survey("date")
    return Survey("number", mark if certain or not whole else None)


def _mostly(text: pl.Series, parsed: pl.Series) -> bool:
    """Whether the cells that did not parse are strays, rather than labels like the others."""
    strays = text.filter(~parsed)
    if strays.is_empty():
        return True
    if text.n_unique() <= _FEW_LABELS and (strays.unique_counts() >= 5).all():
        return False  # 0, 1, 2, 3+
    few_rows = len(strays) <= max(len(text) / 10, min(3, len(text) / 3))
    return few_rows or text.filter(parsed).n_unique() > 4 * strays.n_unique()
