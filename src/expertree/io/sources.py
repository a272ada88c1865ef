"""Opening files, and reading Parquet."""

import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import polars as pl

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


def index_columns(content: Content) -> list[str]:
    """The columns of a Parquet file in which pandas or Dask stored a frame's index."""
    with opened(content) as file:
        described = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
    return [name for name in described.get("index_columns", []) if isinstance(name, str)]
