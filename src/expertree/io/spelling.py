"""When two pieces of text mean the same."""

import re
import unicodedata
from collections.abc import Sequence

import polars as pl

# Spreadsheet errors and the marks of statistics programs: a gap in any column.
MISSING = frozenset(
    ["", "NA", "N/A", "n/a", "NaN", "nan", "NaT", "<NA>", "NULL", "null", "\\N", "?"]
    + [f"#{error}" for error in ("N/A", "NAME?", "DIV/0!", "NULL!", "NUM!", "REF!", "VALUE!")]
    + [f"#{error}" for error in ("SPILL!", "CALC!", "FIELD!", "BLOCKED!", "CONNECT!", "ERROR!")]
)
# "None" and "-" are ordinary labels, but among numbers or dates they can only be gaps.
MISSING_VALUE = frozenset(
    [word.lower() for word in MISSING]
    + ["none", "nil", "missing", "unknown", "n.a.", "n.a", "#na", "-nan"]
    + [".", "..", "...", "…", "-", "--", "---", "–", "—"]
    + [":", *(f": {flag}" for flag in "bcdefnprsuz")]  # Eurostat's
)
TRUTH = {
    **dict.fromkeys(["yes", "y", "true", "t"], True),
    **dict.fromkeys(["no", "n", "false", "f"], False),
}
_TYPED = str.maketrans("_‘’“”–—", " ''\"\"--")


def tidy(cells: pl.Series) -> pl.Series:
    """Remove differences that nobody can see: outer and no-break spaces, split accents."""
    visible = cells.str.replace_all("[\x00\u200b\ufeff]", "").str.replace_all("[\xa0\u202f]", " ")
    return visible.str.strip_chars().str.normalize("NFC")


def fold(text: str) -> str:
    """The form in which names are compared: without case, width, typography or extra spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_TYPED).casefold().split())


def words(name: str) -> list[str]:
    """The words of a column name, be it order_id, OrderID or "Order id"."""
    return re.findall(r"\w+|[%#]", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))) or [""]


def matches(name: str, candidates: Sequence[str]) -> list[int]:
    """Positions of the candidates that equal `name` or, failing that, fold to the same."""
    exact = [i for i, candidate in enumerate(candidates) if candidate == name]
    return exact or [i for i, candidate in enumerate(candidates) if fold(candidate) == fold(name)]
