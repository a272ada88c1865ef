"""Delimited text. It is brought into one standard form, which polars then parses."""

import re
from codecs import BOM_UTF8 as BOM
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median_high

import chardet
import clevercsv
import polars as pl

from expertree.io.numerals import CODE, read_numerals
from expertree.io.sources import Content, opened
from expertree.io.spelling import MISSING
from expertree.limits import check_limit

BLOCK = 2**20
_DIALECT_SAMPLE = 32_768  # characters; clevercsv takes a second a megabyte
_QUOTED = re.compile(rb'"[^"]*"')


@dataclass(frozen=True)
class Text:
    """UTF-8 with standard quoting and line ends, and what the file itself had."""

    content: Content
    encoding: str
    separator: str
    width: int  # of the widest line near the top

    def cells(
        self, skip: int = 0, n_rows: int | None = None, numbers: Sequence[str] = ()
    ) -> pl.DataFrame:
        """Rows of cells, with a spare column that only a line with too many would fill.

        Columns in `numbers` come as such, unless one of their cells is neither a number nor a gap.
        """
        rows = pl.scan_csv(
            self.content,
            has_header=False,
            separator=self.separator,
            schema={str(j): pl.String for j in range(self.width + 1)},
            missing_columns="insert",
            skip_rows=skip,
            n_rows=n_rows,
            truncate_ragged_lines=n_rows is not None,
            raise_if_empty=False,
            glob=False,
        )
        parsed = {name: pl.col(name).cast(pl.Float64, strict=False) for name in numbers}
        words = {f"{name} text": pl.when(parsed[name].is_null()).then(name) for name in numbers}
        try:
            frame = rows.with_columns(**parsed, **words).collect(engine="streaming")
        except pl.exceptions.PolarsError as error:
            raise ValueError(self._fault(str(error).splitlines()[0])) from error
        for name in numbers:
            text = frame.drop_in_place(f"{name} text")
            if not text.drop_nulls().is_in(MISSING).all():
                frame = frame.with_columns(text.fill_null(frame[name].cast(pl.String)).alias(name))
        return frame

    def widths(self) -> pl.Series:
        """The cells in each line. A last line that has no line end is counted negative."""
        with opened(self.content) as file:
            *whole, last = _widths(data := file.read(), self.separator)
        return pl.Series(whole + [-last] * (not data.endswith(b"\n")), dtype=pl.Int32)

    def may_have_short_lines(self, head: pl.DataFrame, body: pl.DataFrame, width: int) -> bool:
        """Polars pads a short line with gaps, so count the separators that should be there."""
        if not body[:, width - 1].has_nulls():
            return False
        with opened(self.content) as file:
            found = sum(
                b.count(self.separator.encode()) for b in iter(partial(file.read, BLOCK), b"")
            )
        in_cells = pl.col(pl.String).str.count_matches(self.separator, literal=True).sum()
        found -= sum(sum(cells.select(in_cells).row(0)) for cells in (head, body))
        return found != (head.height + body.height) * (width - 1)

    def _fault(self, cause: str) -> str:
        if "utf-8" in cause:
            return "The file starts as UTF-8, but does not go on so. Name its --encoding."
        if not (is_long := self.widths().abs() > self.width + 1).any() or "fields" not in cause:
            return f"A quote in the file is misplaced or not closed ({cause})."
        return f"Line {is_long.arg_true()[0] + 1} has too many cells. Check its separators."


def standard_text(
    content: Content, encoding: str | None, separator: str | None, habits: Mapping[str, str]
) -> Text:
    """Work out whichever is None. `habits` are what a model's training file had been given."""
    sample = _sample(content)
    era = chardet.EncodingEra.MODERN_WEB
    guess = chardet.detect(sample, encoding_era=era, max_bytes=len(sample))["encoding"] or ""
    encoding = encoding or (
        guess if guess.lower().startswith("utf") else habits.get("encoding", guess)
    )
    if not encoding:
        raise ValueError("The file is not CSV, TSV, gzip, Parquet or an Excel workbook.")
    try:
        if sample.decode(encoding, "replace").encode().removeprefix(BOM) in sample:
            encoding = "utf-8"  # as ASCII is, under whatever name
        else:
            with opened(content) as file:
                sample = _sample(content := file.read().decode(encoding).encode())
    except (LookupError, UnicodeError) as error:
        raise ValueError(
            f"The file cannot be read as {encoding} ({error}). Name its encoding with --encoding."
        ) from error
    dialect = _dialect(sample, separator, habits.get("separator", ""))
    if (standard := _standardized(sample, *dialect)) != sample:
        with opened(content) as file:
            content = _standardized(file.read(), *dialect)
    width = max(_widths(standard, dialect[0]))
    check_limit("columns", width)
    return Text(content, encoding, dialect[0], width)


def plain_numbers(sample: pl.DataFrame, separator: str) -> list[str]:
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


def _sample(content: Content) -> bytes:
    """Whole lines: the first, and those about the first quote and the first byte outside ASCII."""
    with opened(content) as file:
        if not (sample := file.read(BLOCK) + file.readline()):
            raise ValueError("The file is empty.")
        is_ascii, is_unquoted = sample.isascii(), b'"' not in sample
        while (is_ascii or is_unquoted) and (block := file.read(BLOCK)):
            rest = file.readline()
            if any(
                (is_ascii and not b.isascii()) or (is_unquoted and b'"' in b) for b in (block, rest)
            ):
                sample += block + rest
                is_ascii, is_unquoted = sample.isascii(), b'"' not in sample
    return sample


def _dialect(sample: bytes, separator: str | None, usual: str) -> tuple[str, str, bool]:
    """The separator, the quote, and whether a backslash escapes it."""
    text = re.sub("\r\n?", "\n", sample.decode("utf-8-sig", "ignore")).replace("\0", "")
    text = text[: text.find("\n", _DIALECT_SAMPLE) + 1 or None][: 8 * _DIALECT_SAMPLE]
    found = clevercsv.Detector().detect(text, delimiters=list(separator or ",;\t|"))
    lines = [line for line in re.sub('"[^"]*"', '""', text).splitlines() if line.strip()]

    def parts(mark: str | None) -> bool:
        """Whether it parts most lines into as many cells."""
        counts = [len(line.split(mark)) for line in lines]
        most = median_high(counts or [0])
        return most > 1 and counts.count(most) >= 0.7 * (len(counts) - 1)

    own = (found.delimiter if found else None) or ""
    if own == "," and "," not in re.sub(r"(?<!\S)[-+]?\d+,\d+(?!\S)", "", text) and parts(None):
        own = ""  # They are decimal marks.
    if not separator and usual and parts(usual.strip(" ") or None) and (usual != " " or not own):
        separator = usual
    if (
        not separator
        and not (own and 2 * sum(own in line for line in lines) > len(lines))
        and parts(None)
    ):
        separator = " "
    if not (separator or found):
        raise ValueError("Cannot tell what separates the columns. Name it with --separator.")
    quote = "'" if found and found.quotechar == "'" else '"'
    return separator or own or ",", quote, bool(found and found.escapechar == "\\")


def _standardized(data: bytes, separator: str, quote: str, has_escapes: bool) -> bytes:
    """With lines that end in a line feed, single separators, and quotes only around whole cells."""
    if b"\n" not in data[:BLOCK]:
        data = data.replace(b"\r", b"\n")
    if data.startswith(b"x^"):  # Polars would take that for compressed data.
        data = BOM + data
    mark, q = re.escape(separator.encode()), quote.encode()
    if separator == " ":
        data = re.sub(
            rb'("[^"\n]*")|(?<=\S)([ \t]+)(?=\S)|[ \t]+', lambda m: m[1] or b" " * bool(m[2]), data
        )
    if b'"' not in data and q not in data:
        return data
    inside = (
        rb"(?:[^%b\\]|%b%b|\\[\s\S])*+" % (q, q, q)
        if has_escapes
        else rb"(?:[^%b]|%b%b)*+" % (q, q, q)
    )
    start = rb"(?:^|(?<=%b)|(?<=\A%b))(?!%b)" % (mark, BOM, BOM)
    whole = rb" *%b(%b)%b *?(?=%b|\r?$)" % (q, inside, q, mark)
    stray = rb'([^%b\r\n"]*+"[^%b\r\n]*)' % (mark, mark)

    def requoted(match: re.Match[bytes]) -> bytes:
        own = match[2] or match[1].replace(q + q, q)
        own = own.replace(b"\\" + q, q) if has_escapes else own
        return b'"%b"' % own.replace(b'"', b'""')

    return re.sub(rb"(?m)%b(?:%b|%b)" % (start, whole, stray), requoted, data)


def _widths(data: bytes, separator: str) -> list[int]:
    return [line.count(separator.encode()) + 1 for line in _QUOTED.sub(b"", data).split(b"\n")]
