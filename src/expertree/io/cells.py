"""From a file of any supported format to named columns whose cells are still as written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from expertree.io import delimited, sources
from expertree.io.dates import DATE_ORDERS
from expertree.io.layout import Header, MissingColumnError, data_rows, find_header, locate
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

    def __post_init__(self) -> None:
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise ValueError(f"The separator must be one character, not {quoted(self.separator)}.")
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
    index_columns: Sequence[str] = ()  # where a Parquet file holds the index of a pandas frame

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
    if is_parquet:
        start = 1
        for block in sources.parquet_blocks(content, block_rows):
            check_limit("columns", block.width)
            lines = pl.int_range(start, start + block.height, eager=True)
            yield Cells(block, lines, "Parquet", index_columns=sources.index_columns(content))
            start += block.height
    elif is_workbook:
        yield _workbook(content, wanted, options.sheet)
    else:
        yield _text(content, wanted, options, verbatim or options.decimal == ",")


def _workbook(content: sources.Content, wanted: Sequence[str], sheet: str | None) -> Cells:
    """The first sheet that has the wanted columns."""
    errors = []
    for name, grid in sources.workbook_sheets(content, sheet):
        try:
            header = find_header(grid, wanted)
            locate(wanted, header.names)
        except MissingColumnError as error:
            errors.append((grid.height, f"Sheet {quoted(name)}: {error}"))
            continue
        return _named(grid[header.first_data_row :], header, f"workbook, sheet {quoted(name)}")
    raise MissingColumnError(max(errors)[1] if errors else "The workbook is empty.")


def _text(
    content: sources.Content, wanted: Sequence[str], options: FileOptions, verbatim: bool
) -> Cells:
    body = None
    if grid := delimited.head_grid(content, options.encoding, options.separator):
        header = find_header(grid.cells, wanted)
        locate(wanted, header.names)  # before a long read, not after it
        body = delimited.regular_body(content, grid, header.first_data_row, verbatim)
    if grid and body is not None:
        widths = pl.repeat(body.width, body.height, eager=True)
    else:
        with sources.opened(content) as file:
            grid = delimited.text_grid(file.read(), options.encoding, options.separator)
        header = find_header(grid.cells, wanted)
        body, widths = grid.cells[header.first_data_row :], grid.widths[header.first_data_row :]
    guessed = options.encoding is None and not grid.encoding.lower().startswith("utf")
    doubt = f"The encoding seems to be {grid.encoding}. If letters look wrong, give --encoding."
    if guessed:
        locate(wanted, header.names, doubt)
    separators = _SEPARATORS.get(grid.separator, quoted(grid.separator))
    cells = _named(body, header, f"{grid.encoding} text with {separators}", grid.separator, widths)
    return replace(cells, notes=[doubt, *cells.notes]) if guessed else cells


def _named(
    body: pl.DataFrame,
    header: Header,
    format: str,
    separator: str | None = None,
    widths: pl.Series | None = None,
) -> Cells:
    notes = header.notes()
    rows, lines = data_rows(body, header, widths, notes)
    named = [
        column.alias(name)
        for i, (column, name) in enumerate(zip(rows, header.names, strict=False))
        if i < header.width or (widths is None and column.count())
    ]
    return Cells(pl.DataFrame(named), lines, format, separator, notes)
