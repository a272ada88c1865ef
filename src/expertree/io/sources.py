"""Opening files, and the formats that say for themselves where a cell ends."""

import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import fastexcel
import polars as pl

from expertree.io.numerals import GROUPED_BY_POINTS
from expertree.io.spelling import matches
from expertree.printing import listed, quoted

Source = str | os.PathLike[str] | IO[bytes]
Content = Path | bytes
"""Something that can be read more than once. A plain file stays on disk, for polars to map."""

GZIP, PARQUET, WORKBOOK = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def content_of(source: Source) -> Content:
    """What a path, a binary file or "-" (standard input) holds, unpacked if it is gzip."""
    content: Content
    if not isinstance(source, str | os.PathLike):
        content = source.read()
    elif source == "-":
        content = sys.stdin.buffer.read()
    else:
        path = Path(source).expanduser()
        content = path if path.is_file() else path.read_bytes()  # a pipe can be read only once
    if not starts_with(content, GZIP):
        return content
    try:
        with opened(content) as file:
            return gzip.decompress(file.read())
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"The gzip file is damaged or cut off: {error}.") from error


def opened(content: Content) -> IO[bytes]:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def starts_with(content: Content, signature: bytes | tuple[bytes, ...]) -> bool:
    with opened(content) as file:
        return file.read(4).startswith(signature)


def parquet_blocks(content: Content, block_rows: int | None) -> Iterator[pl.DataFrame]:
    """The rows of a Parquet file, in blocks of `block_rows` or all at once."""
    try:
        scan = pl.scan_parquet(content, glob=False)
        height = scan.select(pl.len()).collect().item()
        if not height:
            raise ValueError("The table has no rows.")
        for start in range(0, height, block_rows or height):
            yield scan.slice(start, block_rows).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"The Parquet file is damaged or cut off ({cause}).") from error


def workbook_sheets(content: Content, sheet: str | None) -> Iterator[tuple[str, pl.DataFrame]]:
    """The name and cells, as text, of `sheet` or else of each visible sheet that holds anything."""
    try:
        with opened(content) as file:
            book = fastexcel.read_excel(file.read())
        names = book.sheet_names
        if sheet is not None and not matches(sheet, names):
            raise ValueError(
                f"No sheet is named {quoted(sheet)}. The sheets are {listed(map(quoted, names))}."
            )
        for name in names if sheet is None else [names[matches(sheet, names)[0]]]:
            text = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if text.height and (sheet is not None or text.visible == "visible"):
                exact, stored = (
                    pl.DataFrame(book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype))
                    for dtype in ("float", "boolean")
                )
                columns = zip(pl.DataFrame(text), exact, stored, strict=True)
                yield name, pl.DataFrame({str(i): _as_text(*c) for i, c in enumerate(columns)})
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"The file is not a readable workbook ({cause}).") from error


def _as_text(text: pl.Series, exact: pl.Series, stored: pl.Series) -> pl.Series:
    """Cells as text in which stored numbers keep all their digits, and have only one reading.

    Read as booleans, the cells that hold text are null in `stored`.
    """
    is_number = stored.is_not_null()
    rounded = is_number & (text.cast(pl.Float64, strict=False) != exact).fill_null(False)
    text = exact.cast(pl.String).zip_with(rounded, text)
    return (text + "0").zip_with(is_number & text.str.contains(GROUPED_BY_POINTS), text)


def index_columns(content: Content) -> list[str]:
    """The columns of a Parquet file in which pandas or Dask stored a frame's index."""
    with opened(content) as file:
        described = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
    return [name for name in described.get("index_columns", []) if isinstance(name, str)]
