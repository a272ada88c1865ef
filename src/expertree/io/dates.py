"""Dates and times of day as people write them."""

import numpy as np
import polars as pl

from expertree.io.spelling import MISSING_VALUE, tidy
from expertree.printing import quoted

DATE_ORDERS = ("day-first", "month-first")

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), start=1)
    for length in (3, 4, len(name))
}
_CLOCK = (
    r"(?<hour>\d{1,2})[:.](?<minute>[0-5]\d)(?:[:.](?<second>[0-5]\d(?:\.\d+)?))? ?(?<half>[ap]m)?"
)
_ZONE = r"(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)"
_AFTER_DATE = rf"(?:(?:t|,? +){_CLOCK} ?{_ZONE}?)?$"
_WEEKDAY = r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?<year>\d{4}|\d\d)"
_PLAIN_DATES = [
    r"(?<year>\d{4})[-/.年](?<month>\d{1,2})[-/.月](?<day>\d{1,2})日?",
    r"(?<year>\d{4})[-/年](?<month>\d\d|\d月)月?(?<day>)",
    rf"(?<day>\d{{1,2}})(?:st|nd|rd|th|\.)?[- /]?(?<month>[a-z]{{3,9}})[.,]?[- /]?{_YEAR}",
    rf"(?<month>[a-z]{{3,9}})\.?[- ](?<day>\d{{1,2}})(?:st|nd|rd|th)?,?[- ]{_YEAR}",
    r"(?<month>[a-z]{3,9})[- ](?<year>\d{4})(?<day>)",
]
_DAY_FIRST = rf"(?<day>\d{{1,2}})[-/.](?<month>\d{{1,2}})[-/.]{_YEAR}"
_MONTH_FIRST = rf"(?<month>\d{{1,2}})[-/](?<day>\d{{1,2}})[-/]{_YEAR}"
_ISO = {10: "%Y-%m-%d", 19: "%Y-%m-%d{}%H:%M:%S", 26: "%Y-%m-%d{}%H:%M:%S%.6f"}
_SPREADSHEET_DAY_ZERO = r"^1899-12-3[01] "  # a workbook keeps a time of day as a time on this day


def read_iso_dates(cells: pl.Series) -> pl.Series | None:
    """The column as dates if it is ISO 8601 throughout: the common case, and a quick one."""
    first = cells.head(1000).drop_nulls().first()
    if not isinstance(first, str) or len(first) not in _ISO or first[4] != "-" or first < "19":
        return None
    layout = _ISO[len(first)].format(first[10:11])
    dtype = pl.Date if len(first) == 10 else pl.Datetime("us")
    dates = cells.str.strptime(dtype, layout, strict=False)
    # The parser takes 24-01-31 as a day in the year 24.
    if dates.null_count() > cells.null_count() or str(dates.min()) < "1000":
        return None
    return dates


def read_dates(text: pl.Series, or_day_numbers: bool = False) -> dict[str, pl.Series]:
    """Tidy text as datetimes, under "day-first" and "month-first". What does not parse is null.

    Zones are dropped: the clock time counts. Two-digit years run from 1969 to 2068, as in POSIX.
    """
    text = text.str.normalize("NFKC").str.to_lowercase()
    plain = pl.select(pl.coalesce(_datetimes(text, pattern) for pattern in _PLAIN_DATES))
    if or_day_numbers:  # A sheet shows these where a cell has lost its date format.
        plain = (
            plain.to_series()
            .fill_null(read_day_numbers(text.cast(pl.Float64, strict=False)))
            .to_frame()
        )
    return {
        order: plain.to_series().fill_null(_datetimes(text, pattern))
        for order, pattern in zip(DATE_ORDERS, (_DAY_FIRST, _MONTH_FIRST), strict=True)
    }


def read_times(text: pl.Series) -> pl.Series:
    """Tidy text as times of day. What does not parse is null."""
    text = text.str.normalize("NFKC").str.to_lowercase().str.replace(_SPREADSHEET_DAY_ZERO, "")
    parts = text.str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    times = parts.select((pl.datetime(2000, 1, 1) + _since_midnight()).dt.time()).to_series()
    return times.set(text.str.contains(r"^\d+\.\d+$"), None)  # 12.30 is a number


def read_day_numbers(numbers: pl.Series) -> pl.Series:
    """20240131, or a spreadsheet's day number in 1941 to 2091, as datetimes. Others are null."""
    number = pl.col("number")
    seconds = (number * 86_400).round().cast(pl.Int64, strict=False)
    counted = pl.datetime(1899, 12, 30) + pl.duration(
        seconds=pl.when(number.is_between(15_000, 70_000)).then(seconds)
    )
    digits = pl.when(number.is_between(1e7, 3e7)).then(number).cast(pl.Int64).cast(pl.String)
    written = digits.str.to_datetime("%Y%m%d", time_unit="us", strict=False)
    return numbers.to_frame("number").select(pl.coalesce(counted, written)).to_series()


def plainest(column: pl.Series) -> pl.Series:
    """Datetimes without a zone, or as dates if all are at midnight. Others are unchanged."""
    if column.dtype != pl.Datetime:
        return column
    column = column.dt.replace_time_zone(None)
    return column.dt.date() if (column == column.dt.truncate("1d")).all() else column


def _datetimes(text: pl.Series, date: str) -> pl.Series:
    parts = text.str.extract_groups(_WEEKDAY + date + _AFTER_DATE).struct.unnest()
    year = _whole("year")
    century = pl.when(pl.col("year").str.len_chars() == 4).then(0).when(year < 69).then(2000)
    named = pl.col("month").replace_strict(_MONTH_NUMBERS, default=None, return_dtype=pl.Int64)
    month = pl.coalesce(named, pl.col("month").str.strip_suffix("月").cast(pl.Int64, strict=False))
    day = pl.format("{}-{}-{}", year + century.otherwise(1900), month, _whole("day").fill_null(1))
    clock = pl.when(pl.col("hour").is_null()).then(pl.duration()).otherwise(_since_midnight())
    midnight = day.str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)
    return parts.select(midnight + clock).to_series()


def _since_midnight() -> pl.Expr:
    hour, half = _whole("hour"), pl.col("half")
    hours = (
        pl.when(half.is_null() & (hour <= 24))
        .then(hour)
        .when(half.is_not_null() & (hour <= 12))
        .then(hour % 12 + 12 * (half == "pm").cast(pl.Int64))
    )
    seconds = pl.col("second").cast(pl.Float64, strict=False).fill_null(0)
    microseconds = (seconds * 1e6).round().cast(pl.Int64)
    return pl.duration(hours=hours, minutes=_whole("minute"), microseconds=microseconds)


def _whole(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int64, strict=False)


def read_unambiguous(texts: list[str], are_times: bool) -> np.ndarray:
    """Dates, or times since midnight, as NumPy's. Text with no reading, or with two, is refused."""
    text = tidy(pl.Series(texts))
    text = text.set(text.str.to_lowercase().is_in(MISSING_VALUE), None)
    if are_times:
        readings = [read_times(text).cast(pl.Duration("us"))]
    elif (quick := read_iso_dates(text)) is not None:
        readings = [quick]
    else:
        readings = list(read_dates(text, or_day_numbers=True).values())
    best = min(readings, key=pl.Series.null_count)
    if (is_unread := best.is_null() & text.is_not_null()).any():
        raise ValueError(f"{quoted(text.filter(is_unread)[0])} is not one")
    for other in readings:
        if other.null_count() == best.null_count() and (differ := other != best).any():
            raise ValueError(f"{quoted(text.filter(differ)[0])} can be read in two ways")
    return best.to_numpy()
