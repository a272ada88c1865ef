"""Finding a table's header, by how whole rows differ from the rows below them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

from expertree.io.spelling import MISSING_VALUE, fold

Row = list[str]

TOP = 400
"""The rows that are searched for the header."""

VALUE = re.compile(r"[^\w\[]*\d(?!.*[^\W\d_]{4})(?!/[^\W\d])")
"""What starts like a number or a date."""


class MissingColumnError(ValueError):
    """The table lacks a column that was asked for."""


@dataclass(frozen=True)
class Header:
    """The column names by position, and the rows of the grid that they take up."""

    names: list[str]
    row: int | None
    first_data_row: int
    width: int  # up to the last column that has a name
    has_row_names: bool = False  # in a first column that the header leaves out, as R writes them

    def notes(self) -> list[str]:
        """What was passed over on the way to the first row of data."""
        notes = [f"The header is on line {self.row + 1}."] if self.row else []
        below = range(0) if self.row is None else range(self.row + 1, self.first_data_row)
        return notes + [f"Line {row + 1} is read as part of the header." for row in below]


def find_header(rows: list[Row], wanted: Sequence[str], stated: int | str | None) -> Header:
    """`stated` is the header's line, from 1, or "none". The `wanted` names only break ties."""
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise ValueError("The file is empty.")
    usual = median_high([count for count in filled if count > 1] or [1])
    wide = [i for i, count in enumerate(filled) if 2 * count > usual]
    has_values = [
        holds_values(column)
        for column in zip(*(rows[i] for i in wide[len(wide) // 2 :]), strict=True)
    ]
    if stated == "none":
        width = max(j + 1 for row in rows for j, cell in enumerate(row) if cell)
        return Header(_distinct([""] * len(rows[0])), None, wide[0], width)
    if isinstance(stated, int):
        if stated > len(rows) or not filled[stated - 1]:
            raise ValueError(f"Line {stated} is empty or too far down to be the header.")
        return _header(rows, range(stated - 1, stated), stated - 1, has_values)

    keys = {fold(name) for name in wanted}
    named = [len(keys.intersection(map(fold, row))) for row in rows]
    widest = max(filled[i] for i in wide[len(wide) // 2 :])

    def interrupts(k: int) -> bool:
        """Whether a row shows that those just above it were no data yet. One slip does not."""
        is_plain = sum(has_values) > 1 or not filled[k - 1]
        return is_plain and _is_wordy(rows[k], has_values) and rows[k] not in rows[:k]

    starts = (
        i
        for n, i in enumerate(wide)
        if not (_is_wordy(rows[i], has_values) or any(map(interrupts, wide[n + 1 : n + 5])))
        and (filled[i] <= widest + 1 or n == 0)
    )
    start = next(starts, len(rows))
    last = max((i for i in range(start) if filled[i]), default=-1)
    if start < len(rows) and not any(2 * filled[i] > usual or named[i] for i in range(start)):
        if not (
            _are_names(rows[start], rows[start + 1 :], has_values) or named[start] == len(keys) > 1
        ):
            raise MissingColumnError(
                f"The table seems to have no header: line {start + 1} is like the rows below it. "
                f"Give --header none, or --header {start + 1} if it does hold the names."
            )
        last = start
    while not (2 * filled[last] > usual or named[last]):
        last -= 1
    first = last - next((n for n in range(last + 1) if not filled[last - n]), last + 1) + 1
    above = range(first, last + 1)
    # Names of groups of columns, and units, repeat or have gaps between them.
    ranked = sorted(
        above,
        key=lambda i: -len(set(rows[i]) - {""}) if _is_sparse(rows[i], usual) else -len(rows[i]),
    )
    headers = [
        _header(rows, above, at, has_values) for at in ranked if filled[at] > 1 or at == ranked[0]
    ]
    return max(headers, key=lambda header: len(keys.intersection(map(fold, header.names))))


def holds_values(column: Sequence[str]) -> bool:
    present = [cell for cell in column if cell.lower() not in MISSING_VALUE]
    return 2 * sum(bool(VALUE.match(cell)) for cell in present) > len(present)


def _is_sparse(row: Row, usual: int) -> bool:
    return sum(map(bool, row)) < usual - 1 or len(set(row) - {""}) <= usual / 2


def _is_wordy(row: Row, has_values: list[bool]) -> bool:
    """Whether it has words where the table has values, and hardly any values there."""
    cells = [
        c
        for c, is_value in zip(row, has_values, strict=True)
        if is_value and c.lower() not in MISSING_VALUE
    ]
    n_values = sum(bool(VALUE.match(cell)) for cell in cells)
    return len(cells) > 2 * n_values or (set(row) <= {"", "-"} and row.count("-") > 1)


def _are_names(row: Row, below: list[Row], has_values: list[bool]) -> bool:
    """Of a row with few words over values: a run such as years, or labels that never come again."""

    def is_run(cells: Row) -> bool:
        numbers = [float(cell) for cell in cells if re.fullmatch(r"\d+(\.\d+)?", cell)]
        steps = {round(b - a, 6) for a, b in pairwise(numbers)}
        is_long = len(numbers) > 5 or (
            len(steps) == 1 and (len(numbers) > 2 or min(numbers) > 1900)
        )
        return is_long and (min(steps) > 0 or max(steps) < 0)

    columns = list(zip(*below, strict=True)) or [()] * len(row)
    own = [
        (cell, column)
        for cell, column in zip(row, columns, strict=True)
        if cell.lower() not in MISSING_VALUE
    ]
    odd = [
        cell not in column
        for cell, column in own
        if not holds_values(column) and 2 * len(set(column)) <= len(column)
    ]
    has_word = any(
        is_value and not VALUE.match(cell)
        for cell, is_value in zip(row, has_values, strict=True)
        if cell.lower() not in MISSING_VALUE
    )
    if not any(has_values):
        return 2 * sum(cell in column for cell, column in own) < len(own)
    return has_word or (bool(odd) and all(odd)) or (is_run(row) and not any(map(is_run, below[:5])))


def _header(rows: list[Row], block: range, at: int, has_values: list[bool]) -> Header:
    """Row `at` gives the names. The other rows of the header tell apart those that repeat."""
    end = block.stop
    while (
        end < len(rows) - 1
        and _is_wordy(rows[end], has_values)
        and not any(map(VALUE.match, rows[end]))
    ):
        end += 1
    names = [" ".join(cell.split()) for cell in rows[at]]
    repeats = Counter(names)
    for j in [j for j, name in enumerate(names) if repeats[name] > 1]:
        names[j] = " ".join(" ".join(row[j] for row in rows[at:end]).split())
    upper, repeats = rows[at - 1] if at > block.start else [""] * len(names), Counter(names)
    names = [
        up if (repeats[name] > 1 or not name) and upper.count(up) == 1 and up else name
        for name, up in zip(names, upper, strict=True)
    ]
    width = max(j + 1 for j, name in enumerate(names) if name)
    data = [row for row in rows[end:] if any(row)]
    has_row_names = (
        width < len(names) and len({row[0] for row in data if row[width]}) == len(data) > 0
    )
    names = ["", *names[:-1]] if has_row_names else names
    return Header(_distinct(names), at, end, width + has_row_names, has_row_names)


def _distinct(names: Sequence[str]) -> list[str]:
    """Names for the columns that have none, or share one."""
    spare = [f"column {i}" for i in range(1, len(names) + 1)]
    names = [n or own + " (unnamed)" * (own in names) for n, own in zip(names, spare, strict=True)]
    counts = Counter(names)
    # Polars takes a name between ^ and $ for a pattern.
    usable = {n for n in names if counts[n] == 1 and not (n[0] == "^" and n[-1] == "$")}
    return [n if n in usable else f"{n} (column {i})" for i, n in enumerate(names, start=1)]
