"""The rows under a header: which hold data, and which column a name means."""

import difflib
import re
from collections.abc import Sequence

import polars as pl

from expertree.io.header import VALUE, Header, MissingColumnError, Row, holds_values
from expertree.io.spelling import MISSING_VALUE, fold, matches, tidy
from expertree.printing import counted, listed, quoted

_BOTTOM = 50  # rows searched for totals and footnotes
_TOTAL = re.compile(
    r"((grand )?totals?|sum|summe|gesamt|totale|totaal|итого|合計|合计|総計|합계):?"
)


def rows_of(cells: pl.DataFrame) -> list[Row]:
    flat = tidy(pl.concat([column.cast(pl.String) for column in cells])).fill_null("").to_list()
    return [flat[i :: cells.height] for i in range(cells.height)]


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
        hits = hits or (matches(f"column {name}", names) if name.isdecimal() else [])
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
            + (
                " If those are not the names, give --header."
                if len(names) > 1 and not close
                else ""
            )
            + f" {hint}".rstrip()
        )
    return found


def data_rows(
    body: pl.DataFrame, header: Header, widths: pl.Series | None, notes: list[str]
) -> tuple[pl.DataFrame, pl.Series]:
    """The rows below the header that hold data, and their line numbers."""
    lines = pl.int_range(body.height, dtype=pl.UInt32, eager=True) + header.first_data_row + 1
    blank = _blank(body)
    end = _end_of_data(body, header.width, blank, lines, widths, notes)
    if not end:
        raise ValueError("The table has a header but no rows.")
    body, blank, lines = body.head(end), blank.head(end), lines.head(end)
    if widths is not None:
        _check_widths(body, header, widths.head(end), blank, lines, notes)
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
    width: int,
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
    rows = rows_of(body[start:end])
    while len(rows) > 1:
        *above, row = rows
        words = [cell for cell in row if cell]
        if not words:
            rows.pop()
            continue
        column = [other[row.index(words[0])] for other in above]
        total = _TOTAL.fullmatch(fold(words[0])) and words[0] not in column and width > 1
        apart = next((n for n in reversed(range(len(above))) if not any(above[n])), 0)
        columns = [*zip(*above[:apart], strict=True)]
        # Under an empty row, lines with no value where the table has values are remarks.
        is_remark = (
            bool(apart)
            and not any(
                VALUE.match(cell) and holds_values(own)
                for line in rows[apart:]
                for cell, own in zip(line, columns, strict=True)
            )
            and (len(words) == 1 or any(map(holds_values, columns)))
        )
        unseparated = widths is not None and abs(widths[end - 1]) == 1
        footnote = width > 1 and words[0] not in column and words[0].lower() not in MISSING_VALUE
        footnote &= is_remark or (
            len(words) == 1 and not VALUE.match(words[0]) and (unseparated or holds_values(column))
        )
        if not (total or footnote):
            break
        line = lines[start + len(above)]
        notes.append(f"Left out line {line}, a {'total' if total else 'note'}: {quoted(words[0])}.")
        rows.pop()
        end = start + len(rows)
    return start + len(rows)


def _check_widths(
    body: pl.DataFrame,
    header: Header,
    widths: pl.Series,
    blank: pl.Series,
    lines: pl.Series,
    notes: list[str],
) -> None:
    """A short line ends in gaps, unless the file breaks off in it. A long one is an error."""
    is_short = (widths.abs() < header.width) & ~blank
    wrong = ~_blank(body[:, header.width :]) | (is_short & (widths < 0) & (is_short.sum() == 1))
    if wrong.any():
        at = wrong.arg_true()[0]
        raise ValueError(
            f"Line {lines[at]} has {counted(abs(widths[at]), 'cell')}, but the table has "
            f"{counted(header.width, 'column')}. Check its separators and quotes, the --header, "
            "and that the file is not cut off."
            + " For one column of decimal commas, give --separator ';'."
            * (header.width == 1)
        )
    if is_short.any():
        short = lines.filter(is_short)
        where = f"{counted(len(short), 'line')} (line {listed(short.head(6))})"
        notes.append(f"The cells that are lacking at the end of {where} are read as gaps.")
