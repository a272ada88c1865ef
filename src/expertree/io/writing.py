"""Writing a table to a file or to standard output. A failure leaves the old file as it was."""

import gzip
import io
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import polars as pl

from expertree.io.atomic import replacing
from expertree.printing import printable, quoted

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LETTERS = 1_048_575, 16_384, 32_767
_FORMULA = r"^[\s]*[-+=@]."
_SIGNED_NUMBER = r"^\s*[-+] ?\p{Sc}?[0-9.,' \xa0]+(?:[eE][-+]?[0-9]+)?[ %\p{Sc}]*$"


def write_table(blocks: Iterable[pl.DataFrame], path: Path | None) -> None:
    """Write the blocks one after another, in the format that the name of `path` asks for."""
    if path is None:
        for text in _delimited(blocks, ","):
            if sys.stdout.isatty():
                print(printable(text), end="")
            else:
                sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
        return
    name = path.name.lower()
    if name.endswith((".xls", ".ods", ".json", ".npz", ".zip")):
        raise ValueError(f"Cannot write {path.suffix}. Choose .csv, .tsv, .gz, .parquet or .xlsx.")
    with replacing(path) as file:
        texts = _delimited(blocks, "\t" if name.removesuffix(".gz").endswith(".tsv") else ",")
        if name.endswith(".parquet"):
            _write_parquet(blocks, file, path.parent)
        elif name.endswith(".xlsx"):
            _write_workbook(blocks, file)
        elif name.endswith(".gz"):
            with gzip.GzipFile("", "wb", 6, file) as packed:
                packed.writelines(text.encode() for text in texts)
        else:
            file.writelines(text.encode() for text in texts)


def _delimited(blocks: Iterable[pl.DataFrame], separator: str) -> Iterator[str]:
    for i, block in enumerate(blocks):
        if i == 0:
            names = _inert(pl.Series(block.columns)).to_frame().transpose()
            yield names.write_csv(separator=separator, include_header=False)
        safe = pl.DataFrame([_inert(c) if c.dtype == pl.String else c for c in map(_flat, block)])
        yield safe.write_csv(separator=separator, include_header=False)


def _flat(column: pl.Series) -> pl.Series:
    """A column as a cell of text or of a sheet can hold it."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise ValueError(
            f"Column {quoted(column.name)} holds {column.dtype}, which only .parquet can keep."
        )
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def _for_sheet(column: pl.Series) -> pl.Series:
    """What a sheet would round, or cannot count, becomes text."""
    if column.dtype == pl.String and (column.str.len_chars() > _CELL_LETTERS).any():
        raise ValueError(
            f"Column {quoted(column.name)} has text of over {_CELL_LETTERS:,} characters, which a "
            "sheet cannot hold. Write .csv or .parquet instead."
        )
    is_long = (column.dtype.is_integer() or column.dtype.is_decimal()) and (
        column.cast(pl.String).str.strip_chars("-0.").str.len_chars().gt(15)
        | column.cast(pl.Float64).abs().ge(1e15)
    ).any()
    is_early = column.dtype in (pl.Date, pl.Datetime) and (column.dt.year() <= 1900).any()
    return column.cast(pl.String) if is_long or is_early else column


def _inert(text: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    text = text.replace("", None)
    return ("'" + text).zip_with(formula, text).alias(text.name) if formula.any() else text


def _write_parquet(blocks: Iterable[pl.DataFrame], file: BinaryIO, folder: Path) -> None:
    """Parquet cannot be appended to, so the blocks wait on disk and are then streamed into one."""
    with TemporaryDirectory(prefix=".expertree-", dir=folder) as scratch:
        parts = []
        for i, block in enumerate(blocks):
            parts.append(Path(scratch, f"{i}.parquet"))
            block.write_parquet(packed := io.BytesIO(), compression="uncompressed")
            parts[-1].write_bytes(packed.getbuffer())
        pl.scan_parquet(parts, glob=False).sink_parquet(file)


def _write_workbook(blocks: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    import xlsxwriter

    frames = []
    for block in blocks:
        frames.append(block)
        if sum(frame.height for frame in frames) > _SHEET_ROWS or block.width > _SHEET_COLUMNS:
            raise ValueError(
                f"A sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. Write .csv or "
                ".parquet instead."
            )
    columns = [_for_sheet(_flat(column)) for column in pl.concat(frames)]
    with xlsxwriter.Workbook(
        packed := io.BytesIO(),
        {
            "in_memory": True,
            "nan_inf_to_errors": True,
            "remove_timezone": True,
            "default_date_format": "yyyy-mm-dd hh:mm:ss",
        },
    ) as book:
        sheet = book.add_worksheet("predictions")
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        sheet.freeze_panes(1, 0)
        for j, column in enumerate(columns):
            sheet.write_column(0, j, [column.name, *column])
    file.write(packed.getbuffer())
