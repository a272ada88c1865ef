"""Where the table lies in a grid of cells: its header, its rows and what surrounds them."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high

import polars as pl

from expertree.io.spelling import MISSING_VALUE, fold, matches, tidy
from expertree.printing import counted, listed, quoted

Row = list[str]

_TOP = 300  # rows searched for the header
_BOTTOM = 50  # rows searched for totals and footnotes
_VALUE = re.compile(r"[^\w\[]*\d(?!.*[^\W\d_]{4})(?!/[^\W\d])")  # starts like a number or a date
_TOTAL = re.compile(
    r"((grand )?totals?|sum|summe|gesamt|totale|totaal|итого|合計|合计|総計|합계):?"
)


class MissingColumnError(ValueError):
    """The table lacks a column that was asked for."""


@dataclass(frozen=True)
class Header:
    """The column names by position, and the rows of the grid that they take up."""

    names: list[str]
    row: int
    first_data_row: int
    width: int  # up to the last column that has a name

    def notes(self) -> list[str]:
        """What was passed over on the way to the first row of data."""
        notes = [f"The header is on line {self.row + 1}."] if self.row else []
        for row in range(self.row + 1, self.first_data_row):
            notes.append(f"Line {row + 1} is read as part of the header.")
        return notes


def find_header(cells: pl.DataFrame, wanted: Sequence[str]) -> Header:
    """The first full-width row that names the most `wanted` columns, and any units below it."""
    rows = _rows(cells.head(_TOP))
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise ValueError("The file is empty.")
    usual = median_high([count for count in filled if count > 1] or [1])
    keys = {fold(name) for name in wanted}
    named = [len(keys.intersection(map(fold, row))) for row in rows]
    at = max(range(len(rows)), key=lambda i: (named[i], 2 * filled[i] > usual, -i))
    if not named[at]:
        # Nothing to go by but shape: names of groups of columns repeat or have gaps between them.
        while (
            at + 1 < len(rows)
            and (filled[at + 1] > filled[at] or len(set(rows[at]) - {""}) == 1 < filled[at])
            and _continues_header(rows[at + 1], rows[at + 2 :])
        ):
            at += 1
        if all(_VALUE.match(cell) for cell in rows[at] if cell):
            raise MissingColumnError(
                f"The table has no header: line {at + 1} holds values. Add a line of column names."
            )

    end = at + 1
    while end < len(rows) and _continues_header(rows[end], rows[end + 1 :]):
        end += 1
    repeats = Counter(rows[at])
    names = [
        " ".join(" ".join(parts if repeats[parts[0]] > 1 else parts[:1]).split())
        for parts in zip(*rows[at:end], strict=True)
    ]
    width = max(i + 1 for i, name in enumerate(names) if name)
    return Header(_distinct(names), at, end, width)


def _distinct(names: Sequence[str]) -> list[str]:
    """Names for the columns that have none, or share one."""
    names = [name or f"column {i}" for i, name in enumerate(names, start=1)]
    counts = Counter(names)
    # Polars takes a name between ^ and $ for a pattern.
    usable = {n for n in names if counts[n] == 1 and not (n[0] == "^" and n[-1] == "$")}
    return [n if n in usable else f"{n} (column {i})" for i, n in enumerate(names, start=1)]


def _rows(cells: pl.DataFrame) -> list[Row]:
    flat = tidy(pl.concat([column.cast(pl.String) for column in cells])).fill_null("").to_list()
    return [flat[i :: cells.height] for i in range(cells.height)]


def _has_value(row: Row) -> bool:
    return any(_VALUE.match(cell) for cell in row)


def _holds_values(column: Sequence[str]) -> bool:
    present = [cell for cell in column if cell.lower() not in MISSING_VALUE]
    return 2 * sum(bool(_VALUE.match(cell)) for cell in present) > len(present)


def _continues_header(row: Row, below: list[Row]) -> bool:
    """Whether a row has only words above columns of values, as a row of units does."""
    if _has_value(row) or not below:
        return False
    if set(row) <= {"", "-"} and row.count("-") > 1:  # A dash is the unit of a plain number.
        return True
    words = [
        _holds_values(column)
        for cell, column in zip(row, zip(*below, strict=True), strict=True)
        if cell.lower() not in MISSING_VALUE
    ]
    # One word among values, beside ordinary labels, is more likely a slip in the first row.
    return sum(words) > 1 or (words == [True] and len(row) > 1)


def locate(wanted: Sequence[str], names: Sequence[str], hint: str = "") -> dict[str, str]:
    """The column that each wanted name means, whatever its letter case and spacing."""
    found = {}
    present = set(names)
    for name in wanted:
        if name in present:
            found[name] = name
            continue
        # A wanted "x" must not fall back on a column "X" that is wanted too.
        hits = [i for i in matches(name, names) if names[i] not in wanted]
        if len(hits) > 1:
            raise ValueError(
                f"Columns {listed(i + 1 for i in hits)} are all named {quoted(name)}. Rename them."
            )
        if hits:
            found[name] = names[hits[0]]
    if absent := [name for name in dict.fromkeys(wanted) if name not in found]:
        others = [name for name in names if name not in wanted]
        close = [name for name in others if name.startswith(f"{absent[0]} ")]
        close += difflib.get_close_matches(absent[0], others, n=1)
        raise MissingColumnError(
            f"No column is named {listed(map(quoted, absent))}."
            + (f" Did you mean {quoted(close[0])}?" if close else "")
            + f" The columns are {listed(map(quoted, names), 20)}."
            + (" If those are several, give the --separator." if len(names) == 1 else "")
            + f" {hint}".rstrip()
        )
    return found


def data_rows(
    body: pl.DataFrame, header: Header, widths: pl.Series | None, notes: list[str]
) -> tuple[pl.DataFrame, pl.Series]:
    """The rows below the header that hold data, and their line numbers."""
    lines = pl.int_range(body.height, dtype=pl.UInt32, eager=True) + header.first_data_row + 1
    blank = _blank(body)
    end = _end_of_data(body, blank, lines, widths, notes)
    if not end:
        raise ValueError("The table has a header but no rows.")
    body, blank, lines = body.head(end), blank.head(end), lines.head(end)
    if widths is not None:
        _check_widths(body, header, widths.head(end), blank, lines)
    # In a table of one column, an empty line is the only way to write a gap.
    if blank.any() and header.width > 1:
        skipped = lines.filter(blank)
        notes.append(
            f"Skipped {counted(len(skipped), 'empty row')} (line {listed(skipped.head(6))})."
        )
        return body.filter(~blank), lines.filter(~blank)
    return body, lines


def _blank(cells: pl.DataFrame) -> pl.Series:
    """Which rows hold nothing. Most tables are settled by their first full column."""
    blank = pl.repeat(True, cells.height, eager=True)
    for column in sorted(cells, key=lambda column: column.dtype == pl.String):
        empty = column.str.strip_chars() == "" if column.dtype == pl.String else column.is_null()
        blank &= empty.fill_null(True)
        if not blank.any():
            break
    return blank


def _end_of_data(
    body: pl.DataFrame,
    blank: pl.Series,
    lines: pl.Series,
    widths: pl.Series | None,
    notes: list[str],
) -> int:
    """How many rows remain without the empty rows, footnotes and totals at the bottom."""
    if blank.all():
        return 0
    end = body.height - int(blank.reverse().arg_min() or 0)
    start = max(0, end - _BOTTOM)
    rows = _rows(body[start:end])
    while len(rows) > 1:
        *above, row = rows
        words = [cell for cell in row if cell]
        if not words:
            rows.pop()
            continue
        column = [other[row.index(words[0])] for other in above]
        total = _TOTAL.fullmatch(fold(words[0])) and words[0] not in column and len(row) > 1
        block = next((other for other in reversed(above) if sum(map(bool, other)) != 1), None)
        set_apart = block is not None and not any(block)
        unseparated = widths is not None and widths[end - 1] == 1
        footnote = (
            len(words) == 1 < len(row)
            and not _VALUE.match(words[0])
            and words[0].lower() not in MISSING_VALUE
            and words[0] not in column
            and (set_apart or unseparated or _holds_values(column))
        )
        if not (total or footnote):
            break
        line = lines[start + len(above)]
        notes.append(f"Left out line {line}, a {'total' if total else 'note'}: {quoted(words[0])}.")
        rows.pop()
        end = start + len(rows)
    return start + len(rows)


def _check_widths(
    body: pl.DataFrame, header: Header, widths: pl.Series, blank: pl.Series, lines: pl.Series
) -> None:
    """A line with too few or too many cells may have its values under the wrong names."""
    wrong = (widths < header.width) & ~blank
    if body.width > header.width:
        wrong |= ~_blank(body[:, header.width :])
    if wrong.any():
        at = wrong.arg_true()[0]
        raise ValueError(
            f"Line {lines[at]} has {counted(widths[at], 'cell')}, but the header on line "
            f"{header.row + 1} names {counted(header.width, 'column')}. Check its separators and "
            "quotes, and that the file is not cut off."
            + (
                " For one column of decimal commas, give --separator ';'."
                if header.width == 1
                else ""
            )
        )
