"""Delimited text. Polars reads long, regular files; the csv module can name a faulty line."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice

import chardet
import clevercsv
import numpy as np
import polars as pl

from expertree.io.numerals import CODE, read_numerals
from expertree.io.sources import Content, opened
from expertree.io.spelling import MISSING
from expertree.limits import check_limit

HEAD_LINES = 400  # lines of a long file from which its layout is learnt
_DIALECT_SAMPLE = 65_536  # characters; clevercsv takes a second a megabyte
_BATCH = 50_000  # rows held as Python strings at one time


@dataclass(frozen=True)
class Grid:
    """Every line of a text file as cells, titles and empty lines included."""

    cells: pl.DataFrame
    widths: pl.Series  # how many cells each line has
    encoding: str
    separator: str
    standard: bool  # whether it is UTF-8, quoted in the way that polars expects


def text_grid(data: bytes, encoding: str | None, separator: str | None) -> Grid:
    """Split delimited text into cells, detecting the encoding and separator unless given."""
    if not data:
        raise ValueError("The file is empty.")
    era = chardet.EncodingEra.MODERN_WEB
    encoding = encoding or chardet.detect(data, encoding_era=era, max_bytes=len(data))["encoding"]
    if encoding is None:
        raise ValueError("The file is not CSV, TSV, gzip, Parquet or an Excel workbook.")
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise ValueError(
            f"The file cannot be read as {encoding} ({error}). Name its encoding with --encoding."
        ) from error

    start = io.StringIO(text[: 2 * _DIALECT_SAMPLE], newline=None)
    sample = "".join(start.readlines(_DIALECT_SAMPLE)).replace("\0", "")
    dialect = clevercsv.Detector().detect(sample, delimiters=list(separator or ",;\t|"))
    if dialect is None:
        raise ValueError("Cannot tell what separates the columns. Name it with --separator.")
    separator = separator or dialect.delimiter or ","
    # A sample without quotes says nothing against standard quoting further down.
    quote = dialect.quotechar or (None if '"' in sample else '"')
    escape = "\\" if dialect.escapechar == "\\" else None
    rows = csv.reader(
        io.StringIO(text, newline=None),
        delimiter=separator,
        quotechar=quote,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        escapechar=escape,
        skipinitialspace=True,
        strict=True,
    )
    if data.endswith(text.encode()):
        encoding = "utf-8"  # as ASCII is, under whatever name
    standard = (
        (encoding, quote, escape) == ("utf-8", '"', None)
        and separator != " "
        and f'{separator} "' not in sample
    )
    return Grid(*_gather(rows), encoding, separator, standard)


def _gather(rows: Iterator[list[str]]) -> tuple[pl.DataFrame, pl.Series]:
    """Rows of any length as columns, and each row's length."""
    batches = [pl.DataFrame(schema={"0": pl.String})]
    widths: list[int] = []
    while True:
        batch = []
        try:
            for row in islice(rows, _BATCH):
                batch.append(row or [""])
        except csv.Error as error:
            line = len(widths) + len(batch) + 1
            raise ValueError(f"Line {line} has a misplaced or unclosed quote ({error}).") from error
        if not batch:
            return pl.concat(batches, how="diagonal"), pl.Series(widths, dtype=pl.UInt32)
        widths += map(len, batch)
        width = max(widths[-len(batch) :])
        check_limit("columns", width)
        padded = [row if len(row) == width else row + [""] * (width - len(row)) for row in batch]
        schema = {str(i): pl.String for i in range(width)}
        batches.append(pl.DataFrame(padded, schema=schema, orient="row"))


def head_grid(content: Content, encoding: str | None, separator: str | None) -> Grid | None:
    """The start of a long file of standard UTF-8 text. None for any other file."""
    with opened(content) as file:
        lines = list(islice(file, HEAD_LINES))
    if len(lines) < HEAD_LINES or b"\0" in lines[1]:  # UTF-16 cannot be cut at a newline byte
        return None
    quotes = accumulate(line.count(b'"') for line in lines)
    end = max((i for i, count in enumerate(quotes, start=1) if count % 2 == 0), default=0)
    if end < HEAD_LINES // 2:
        return None
    grid = text_grid(b"".join(lines[:end]), encoding, separator)
    return grid if grid.standard else None


def regular_body(content: Content, head: Grid, skip: int, verbatim: bool) -> pl.DataFrame | None:
    """The rows after the first `skip`, read by polars. None unless all are of one length.

    Columns that start with plain numbers come as numbers, unless `verbatim`.
    """
    sample = head.cells[skip:, : head.widths[skip - 1]]
    numbers = [] if verbatim else _plain_numbers(sample, head.separator)
    for names in [numbers, []] if numbers else [[]]:
        gaps = {cell for name in names for cell in MISSING.intersection(sample[name]) if cell}
        try:
            body = pl.read_csv(
                content,
                has_header=False,
                skip_rows=skip,
                separator=head.separator,
                schema={c: pl.Float64 if c in names else pl.String for c in sample.columns},
                null_values=sorted(gaps) or None,
                glob=False,
            )
        except pl.exceptions.PolarsError:
            continue
        return None if _has_short_lines(body, content, head, skip) else body
    return None


def _plain_numbers(sample: pl.DataFrame, separator: str) -> list[str]:
    """The columns of numbers, if the sample leaves no doubt that a point is the decimal mark."""
    present = [column.filter(~column.is_in(MISSING)) for column in sample]
    marks = [read_numerals(column).marks for column in present]
    if {","} in marks or (separator != "," and {"."} not in marks):
        return []
    return [
        column.name
        for column in present
        if len(column)
        and not column.cast(pl.Float64, strict=False).has_nulls()
        and not column.str.contains(CODE).any()
    ]


def _has_short_lines(body: pl.DataFrame, content: Content, head: Grid, skip: int) -> bool:
    """Polars pads a short line with nulls, so count the separators that should be there."""
    if not body[:, -1].has_nulls():
        return False
    found = 0
    with opened(content) as file:
        while block := file.read(1 << 18):
            found += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(head.separator)))
    in_cells = pl.col(pl.String).str.count_matches(head.separator, literal=True).sum()
    found -= sum(
        column.item() for cells in (head.cells[:skip], body) for column in cells.select(in_cells)
    )
    lacking = int((head.widths[:skip] - 1).sum()) + body.height * (body.width - 1) - found
    empty = body.select(pl.all_horizontal(pl.all().is_null()).sum()).item()
    return lacking not in (0, empty * (body.width - 1))
