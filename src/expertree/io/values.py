"""From cells as written to typed columns, or to an error that names the cell."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from expertree.io import dates, labels, numerals
from expertree.io.cells import Cells, FileOptions
from expertree.io.kinds import native_kind, survey
from expertree.io.spelling import MISSING, MISSING_VALUE, TRUTH, tidy, words
from expertree.printing import listed, quoted

_MULTIPLIERS = {"k", "m", "mn", "mio", "bn", "thousand", "million", "billion", "千", "万", "億"}


@dataclass(frozen=True)
class Format:
    """How a column is written. What was found in training is used again in prediction."""

    kind: str | None = None
    labels: tuple[str, ...] = ()  # the spellings to which categories are matched
    exact: bool = False  # whether labels that look alike stay apart
    missing: tuple[str, ...] | None = None  # its own marks for a gap; None: look for a code
    date_order: str | None = None
    unit: str = ""
    decimal: str | None = None


class Interpreter:
    """Types the columns of one table, which share a decimal mark and an order of day and month."""

    def __init__(self, cells: Cells, formats: Mapping[str, Format], options: FileOptions) -> None:
        self.cells, self.options = cells, options
        self.formats = dict(formats)
        self._notes: dict[str, list[str]] = {name: [] for name in formats}
        self.surveys = {name: survey(cells.frame[name], self._gaps(name)) for name in formats}
        self._inferred = {name for name in formats if formats[name].kind is None}
        for name in self._inferred:
            self._learn(name, kind=self.surveys[name].kind)

    def frame(self) -> pl.DataFrame:
        """The typed columns. Afterwards `formats` holds all that was learnt about each."""
        names = list(self.formats)
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            typed = dict(pool.map(lambda name: (name, self._column(name).alias(name)), names))
        self.cells.notes.extend(dict.fromkeys(note for n in names for note in self._notes[n]))
        numbers = [name for name in names if self.formats[name].kind == "number"]
        unknown = [typed[name] for name in numbers if self.formats[name].missing is None]
        codes = numerals.missing_codes(unknown) if self.options.missing is None else {}
        for code in dict.fromkeys(codes.values()):
            where = listed(quoted(name) for name in codes if codes[name] == code)
            self.cells.notes.append(
                f"{code} is read as missing in {where}. If it is a value, give --missing ''."
            )
        for name in names:
            found = {str(codes[name])} if name in codes else set()
            self._learn(name, missing=tuple(sorted((self._gaps(name) | found) - MISSING)))
        for name in numbers:
            for mark in self.formats[name].missing or ():
                with suppress(ValueError):  # The mark -200 covers -200.0 too.
                    typed[name] = typed[name].replace(float(mark), None)
        return pl.DataFrame([typed[name] for name in self.cells.frame.columns if name in typed])

    def _column(self, name: str) -> pl.Series:
        column, kind = self.cells.frame[name], self.formats[name].kind
        if kind is None:
            return column
        if name in self._inferred and (note := self.surveys[name].note):
            self._note(name, note)
        if column.dtype != pl.String and native_kind(column.dtype) is None:
            raise ValueError(f"Column {quoted(name)} holds {column.dtype}, not single values.")
        if column.dtype == pl.Duration:
            column = column.dt.total_microseconds() / 1e6
        if kind != "category" and kind == native_kind(column.dtype):
            self._learn(name, decimal="." if kind == "number" else None)
            return self._finite(column) if kind == "number" else dates.plainest(column)
        if kind == "date" and (quick := dates.read_iso_dates(column)) is not None:
            return dates.plainest(quick)
        if kind == "number" and (quick := self._plain_numbers(name)) is not None:
            return self._finite(quick)
        if column.dtype.is_float():
            column = column.fill_nan(None)

        # Each distinct spelling is read once.
        distinct = column.unique().drop_nulls().sort()
        text = tidy(distinct.cast(pl.String))
        kept = ~text.is_in(self._gaps(name))
        if kind != "category":
            kept &= ~text.str.to_lowercase().is_in(MISSING_VALUE)
        spellings = _Spellings(self.cells, column, distinct.filter(kept), text.filter(kept))
        read = {
            "number": self._numbers,
            "boolean": self._booleans,
            "category": self._labels,
            "date": self._dates,
            "time": self._times,
        }
        values = read[kind](name, spellings)
        if values.equals(distinct, check_dtypes=True):
            return column
        typed = spellings.spread(values)
        return self._finite(typed) if kind == "number" else typed

    def _finite(self, column: pl.Series) -> pl.Series:
        column = column.cast(pl.Float64)
        if column.sum() * 0 == 0:  # one quick pass shows that there is no NaN or infinity
            return column
        if column.is_infinite().any():
            problem = "is infinite. Correct it, or leave the cell empty."
            raise self.cells.refusal(column.name, column.is_infinite(), problem)
        return column.fill_nan(None)

    def _plain_numbers(self, name: str) -> pl.Series | None:
        """A short cut for text that is all bare numbers with one decimal mark, and gaps."""
        column, mark = self.cells.frame[name], self.surveys[name].convention
        if column.dtype != pl.String or mark is None or self.options.decimal not in (None, mark):
            return None
        # Swapped, so that a point among decimal commas does not parse.
        text = column.str.replace_many([",", "."], [".", ","]) if mark == "," else column
        values = text.cast(pl.Float64, strict=False)
        if not column.filter(values.is_null()).is_in(self._gaps(name)).all():
            return None
        if mark == ",":
            self._notes[name].append("A comma in a number is read as the decimal mark.")
        self._learn(name, decimal=mark)
        return values

    def _numbers(self, name: str, spellings: _Spellings) -> pl.Series:
        read = numerals.read_numerals(spellings.text)
        self._refuse_strays(spellings, ~read.parsed, "is not a number")
        unit = self.formats[name].unit or read.unit
        spellings.refuse(~read.units.is_in(["", unit]), f"is not in {unit}, as other values are.")
        # The numbers that a workbook stores have a decimal point, whatever its text cells have.
        separator, commas = self.cells.separator, spellings.text.str.contains(",").any()
        mark = "." if not separator and read.marks == {"."} else self.options.decimal
        usual = "." if separator == "," or (separator != ";" and not commas) else None
        usual = self.formats[name].decimal or usual
        mark = mark or self._settle(spellings, read.by_mark, usual, "--decimal . or --decimal ,")
        values = read.by_mark[mark]
        spellings.refuse(values.is_null(), f"is not a number with {mark!r} as its decimal mark.")
        if commas:
            role = "the decimal mark" if mark == "," else "a thousands mark"
            self._notes[name].append(f"A comma in a number is read as {role}.")
        self._learn(name, unit=unit, decimal=mark)
        if read.flags:
            self._note(name, f"has footnote marks ({listed(read.flags)}), which are left out.")
        if unit.lower() in _MULTIPLIERS and (read.units == "").any():
            spellings.refuse(read.units == unit, "is on another scale than the bare numbers.")
        if unit == "%" and not {"%", "pct", "percent", "percentage"}.intersection(words(name)):
            bare = (read.units == "") & (values.abs() > 1)
            spellings.refuse(bare, "lacks the % sign that other values have.")
            self._note(name, "is read as fractions: 50% is 0.5.")
            return (values / 100).zip_with(read.units == "%", values)
        if read.unit:
            self._note(name, f"is read as numbers in {quoted(unit)}.")
        return values

    def _booleans(self, name: str, spellings: _Spellings) -> pl.Series:
        truth = {**TRUTH, "1": True, "0": False, "1.0": True, "0.0": False}
        lower = spellings.text.str.to_lowercase()
        values = lower.replace_strict(truth, default=None, return_dtype=pl.Boolean)
        self._refuse_strays(spellings, values.is_null(), "is neither yes nor no")
        return values

    def _labels(self, name: str, spellings: _Spellings) -> pl.Series:
        text = spellings.text.str.replace(r"^(-?[0-9]+)\.0$", "${1}")
        format = self.formats[name]
        if format.labels:
            respelled = labels.matched(set(text), format.labels)
        elif format.exact or not labels.has_look_alikes(text):
            return text
        else:
            respelled = labels.merged(spellings.spread(text))
            for label in list(respelled)[:1]:
                pair = f"{quoted(label)} is read as {quoted(respelled[label])}"
                self._note(
                    name, f"spells labels in several ways: {pair}. --category keeps them apart."
                )
        return text.replace(respelled) if respelled else text

    def _dates(self, name: str, spellings: _Spellings) -> pl.Series:
        plain = spellings.text.cast(pl.Float64, strict=False)
        if len(plain) and not (days := dates.read_day_numbers(plain)).has_nulls():
            self._note(name, f"is read as dates: {spellings.text[0]} is {days.dt.date()[0]}.")
            return dates.plainest(days)
        by_order = dates.read_dates(spellings.text, or_day_numbers=True)
        day_first, month_first = by_order.values()
        self._refuse_strays(spellings, day_first.is_null() & month_first.is_null(), "is not a date")
        if day_first.equals(month_first) and not spellings.text.str.contains(r"^\d\d?[-/]\d").any():
            return dates.plainest(day_first)
        advice = "--date-order day-first or month-first"
        usual = self.formats[name].date_order
        order = self.options.date_order or self._settle(spellings, by_order, usual, advice)
        spellings.refuse(by_order[order].is_null(), f"is not a {order} date.")
        if not day_first.equals(month_first):
            self._learn(name, date_order=order)
            self._note(name, f"is read as {order} dates.")
        return dates.plainest(by_order[order])

    def _times(self, name: str, spellings: _Spellings) -> pl.Series:
        values = dates.read_times(spellings.text)
        self._refuse_strays(spellings, values.is_null(), "is not a time of day")
        return values

    def _settle(
        self,
        spellings: _Spellings,
        readings: dict[str, pl.Series],
        usual: str | None,
        advice: str,
    ) -> str:
        """Choose one of two conventions: by the column, then by the table, then by custom."""
        (first, one), (second, other) = readings.items()
        if one.has_nulls() or other.has_nulls() or one.equals(other):
            misfits = [spellings.spread(values.is_null()).sum() for values in (one, other)]
            return first if misfits[0] <= misfits[1] else second
        shown = {found.convention for found in self.surveys.values()} & readings.keys()
        choice = shown.pop() if len(shown) == 1 else None if shown else usual
        if choice is None:
            spellings.refuse(one != other, f"can be read in two ways. Give {advice}")
        return choice or first

    def _refuse_strays(self, spellings: _Spellings, wrong: pl.Series, problem: str) -> None:
        advice = "Correct it, or name it with --missing."
        if spellings.column.name in self._inferred:
            advice += " Or give the column to --category or --ignore."
        spellings.refuse(wrong, f"{problem}. {advice}")

    def _gaps(self, name: str) -> set[str]:
        return {*MISSING, *(self.formats[name].missing or ()), *(self.options.missing or ())}

    def _learn(self, name: str, **found: object) -> None:
        self.formats[name] = replace(self.formats[name], **found)  # type: ignore[arg-type]

    def _note(self, name: str, remark: str) -> None:
        self._notes[name].append(f"Column {quoted(name)} {remark}")


@dataclass(frozen=True)
class _Spellings:
    """The distinct cells of a column, gaps aside, and the tidy text of each."""

    cells: Cells
    column: pl.Series
    distinct: pl.Series
    text: pl.Series

    def spread(self, values: pl.Series) -> pl.Series:
        """From one value for each spelling to one for each row."""
        if values.is_empty():
            return values.extend_constant(None, len(self.column)).alias(self.column.name)
        return self.column.replace_strict(self.distinct, values, default=None)

    def refuse(self, wrong: pl.Series, problem: str) -> None:
        if wrong.any():
            raise self.cells.refusal(self.column.name, self.spread(wrong), problem)
