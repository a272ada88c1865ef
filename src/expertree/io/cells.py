"""From a file of any supported format to named columns whose cells are still as written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from expertree.io import delimited, sources
from expertree.io.dates import DATE_ORDERS
from expertree.io.header import TOP, Header, MissingColumnError, find_header
from expertree.io.layout import data_rows, locate, rows_of
from expertree.io.spelling import fold
from expertree.io.workbooks import workbook_sheets
from expertree.limits import check_limit
from expertree.printing import quoted

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}


@dataclass(frozen=True)
class FileOptions:
    """What the user says about a file. Whatever is None is worked out from the file."""

    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] | None = None
    header: int | str | None = None
    habits: Mapping[str, Any] = field(default_factory=dict)  # Of a model's file, used if they fit.

    def __post_init__(self) -> None:
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise ValueError(f"The separator must be one character, not {quoted(self.separator)}.")
        if self.header not in (None, "none", *range(1, TOP)) or isinstance(self.header, bool):
            raise ValueError(f"The header must be a line's number or 'none', not {self.header!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ',', not {quoted(self.decimal)}.")
        if self.date_order not in (None, *DATE_ORDERS):
            raise ValueError(f"The date order must be {' or '.join(DATE_ORDERS)}.")


@dataclass(frozen=True)
class Cells:
    """The rows of a table under their column names, and where in the file each row was."""

    frame: pl.DataFrame
    lines: pl.Series
    format: str
    separator: str | None = None  # None unless the file is text
    notes: list[str] = field(default_factory=list)
    index_columns: Sequence[str] = ()  # where the file holds an index of pandas, or row names of R
    habits: Mapping[str, Any] = field(default_factory=dict)  # what a model should remember

    @property
    def line_word(self) -> str:
        return "line" if self.separator else "row"

    def rows(self, chosen: slice | pl.Series) -> Cells:
        return replace(self, frame=self.frame[chosen], lines=self.lines[chosen])

    def refusal(self, column: str, wrong: pl.Series, problem: str) -> ValueError:
        """An error that names the first cell of `column` where `wrong` is true."""
        rows = wrong.arg_true()
        value = self.frame[column][rows[0]]
        others = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        return ValueError(
            f"Column {quoted(column)}, {self.line_word} {self.lines[rows[0]]}{others}: "
            f"{quoted('' if value is None else value)} {problem}"
        )


def read_cells(
    source: sources.Source,
    wanted: Sequence[str],
    options: FileOptions,
    *,
    verbatim: bool = False,
    block_rows: int | None = None,
) -> Iterator[Cells]:
    """The table whose header names the `wanted` columns.

    Parquet comes in blocks of `block_rows`, and any other file in one. Long text files may have
    their plain numbers parsed on the way, unless `verbatim`.
    """
    content = sources.content_of(source)
    is_parquet = sources.starts_with(content, sources.PARQUET)
    is_workbook = sources.starts_with(content, sources.WORKBOOK)
    if options.sheet is not None and not is_workbook:
        raise ValueError("--sheet is for workbooks, and this file is not one.")
    if (options.encoding or options.separator) and (is_parquet or is_workbook):
        raise ValueError("--encoding and --separator are for text files, and this is not one.")
    if options.header and is_parquet:
        raise ValueError("--header is not for Parquet files, which hold their columns' names.")
    if is_parquet:
        start = 1
        for block in sources.parquet_blocks(content, block_rows):
            check_limit("columns", block.width)
            lines = pl.int_range(start, start + block.height, eager=True)
            yield Cells(block, lines, "Parquet", index_columns=sources.index_columns(content))
            start += block.height
    elif is_workbook:
        yield _workbook(content, wanted, options)
    else:
        yield _text(content, wanted, options, verbatim)


def _workbook(content: sources.Content, wanted: Sequence[str], options: FileOptions) -> Cells:
    """The first sheet that has the wanted columns."""
    errors = []
    for name, grid, notes in workbook_sheets(content, options.sheet, options.habits.get("sheet")):
        try:
            header = _header(grid.head(TOP), wanted, options)
            locate(wanted, header.names)
        except MissingColumnError as error:
            errors.append((grid.height, f"Sheet {quoted(name)}: {error}"))
            continue
        cells = _named(
            grid[header.first_data_row :], header, f"workbook, sheet {quoted(name)}", notes
        )
        return replace(cells, habits=_habits(options, sheet=options.sheet and name))
    raise MissingColumnError(max(errors)[1] if errors else "The workbook is empty.")


def _text(
    content: sources.Content, wanted: Sequence[str], options: FileOptions, verbatim: bool
) -> Cells:
    text = delimited.standard_text(content, options.encoding, options.separator, options.habits)
    header = _header(head := text.cells(n_rows=TOP), wanted, options)
    is_guessed = options.encoding is None and not text.encoding.lower().startswith("utf")
    doubt = f"The encoding seems to be {text.encoding}. If letters look wrong, give --encoding."
    locate(wanted, header.names, doubt * is_guessed)  # before a long read, not after it
    skip, may_have_commas = (
        header.first_data_row,
        "," in (options.decimal, options.habits.get("decimal")),
    )
    is_typed = head.height == TOP and not (verbatim or may_have_commas)
    body = text.cells(skip, None, delimited.plain_numbers(head[skip:], text.separator) * is_typed)
    widths = pl.repeat(header.width, body.height, eager=True)
    if body[:, header.width :].count().sum_horizontal().item() or text.may_have_short_lines(
        head[:skip], body, header.width
    ):
        widths = text.widths()[skip:]
    format = f"{text.encoding} text with {_SEPARATORS.get(text.separator, quoted(text.separator))}"
    cells = _named(body, header, format, [doubt] * is_guessed, text.separator, widths)
    habits = _habits(options, encoding=options.encoding, separator=text.separator)
    return replace(cells, habits=habits)


def _header(head: pl.DataFrame, wanted: Sequence[str], options: FileOptions) -> Header:
    """Where a model's file needed --header, so does this one, unless its names say otherwise."""
    rows, usual = rows_of(head), None if options.header else options.habits.get("header")
    keys = set(map(fold, wanted))
    has_names = [keys <= set(map(fold, row)) for row in rows]
    if usual == "none" and not any(has_names):
        header, (width, targets) = find_header(rows, wanted, usual), options.habits["positions"]
        if header.width == width:
            return header
        names = [f"column {j + 1}" for j in range(width) if j not in targets]
        if header.width != len(names):
            raise ValueError(
                f"The model's file had no header and {width} columns, but this has {header.width}."
            )
        return replace(header, names=names)
    is_as_usual = isinstance(usual, int) and any(has_names[usual - 1 : usual])
    return find_header(rows, wanted, usual if is_as_usual else options.header)


def _habits(options: FileOptions, **own: str | None) -> dict[str, Any]:
    found = {"header": options.header, "decimal": options.decimal, **own}
    return {name: value for name, value in found.items() if value is not None}


def _named(
    body: pl.DataFrame,
    header: Header,
    format: str,
    notes: list[str],
    separator: str | None = None,
    widths: pl.Series | None = None,
) -> Cells:
    notes += header.notes()
    rows, lines = data_rows(body, header, widths, notes)
    named = [
        column.alias(name)
        for i, (column, name) in enumerate(zip(rows, header.names, strict=False))
        if i < header.width or (widths is None and column.count())
    ]
    index = header.names[: header.has_row_names]
    return Cells(pl.DataFrame(named), lines, format, separator, notes, index)
