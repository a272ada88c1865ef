"""Numbers as people write them: 1,234.5, 1.234,5, (12), 12-, $3, 40% and 7 kg."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

_CURRENCY = r"\p{Sc}|[A-Z]{1,2}\$"
# A letter straight after the digits is a code or a multiplier (3B, 5k), not a unit.
_UNIT = r" ?(?:%|\p{Sc}|°[CF]?|\p{Han}+)| \p{L}[\p{L}\d/]*|\p{L}{2}[\p{L}/]*|[ck]?m[23]"
_PARTS = (
    rf"^(?<open>\()?(?<sign>[-+])?(?:(?<currency>{_CURRENCY}) ?)?(?<late_sign>-)?"
    r"(?<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?[.,]?)(?<exponent>[eE][-+]?[0-9]+)?"
    rf"(?<minus>-)?(?<unit>{_UNIT})?(?<close>\))?$"
)
_ACCOUNTS_ZERO = rf"^(?:({_CURRENCY}) *-|- *({_CURRENCY}))$"
_FLAG = r"\d( [bcdefnprsuz]{1,3}|( ?[*†‡]+))$"  # as Eurostat and printed tables mark a value
# 1.234 is a thousand times larger in Berlin than in London.
GROUPED_BY_POINTS = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"
CODE = r"^(?:0[0-9]{3,}|[0-9]{17,})$"
"""Digits that a number would not keep: a postcode's first zero, the end of a long serial."""


@dataclass(frozen=True)
class Numerals:
    """A column of text read under each decimal mark. What does not parse is null."""

    by_mark: dict[str, pl.Series]
    units: pl.Series
    flags: Sequence[str] = ()  # footnote marks that were left out

    @property
    def parsed(self) -> pl.Series:
        """Which cells are numbers under either mark."""
        return self.by_mark["."].is_not_null() | self.by_mark[","].is_not_null()

    @property
    def marks(self) -> set[str]:
        """The decimal marks under which every cell is a number."""
        return {mark for mark, values in self.by_mark.items() if not values.has_nulls()}

    @property
    def unit(self) -> str:
        """The commonest unit, or "" if there is none."""
        named = self.units.filter(self.parsed & (self.units != ""))
        return named.mode().sort()[0] if len(named) else ""


def read_numerals(text: pl.Series) -> Numerals:
    """Read tidy text, without gaps, as numbers."""
    plain = text.cast(pl.Float64, strict=False)
    if not plain.has_nulls():
        pointed = text.str.contains(".", literal=True)
        ungrouped = text.str.replace(".", "", literal=True).cast(pl.Float64, strict=False)
        by_comma = ungrouped.set(pointed & ~text.str.contains(GROUPED_BY_POINTS), None)
        return Numerals({".": plain, ",": by_comma}, pl.repeat("", len(text), eager=True))

    # NFKC would turn 10² into 102, but m² is m2.
    simple = text.str.replace_all(r"(^|\P{L})\p{No}", "${1}#").str.normalize("NFKC")
    simple = simple.str.replace_many(["−", "–", "’"], ["-", "-", "'"]).str.replace(
        _ACCOUNTS_ZERO, "${1}${2}0"
    )
    flags = simple.str.extract(_FLAG, 1)
    if 3 * plain.count() < len(text):  # A letter after most numbers is their unit.
        flags = simple.str.extract(_FLAG, 2)
    parts = simple.str.strip_suffix(flags.fill_null("")).str.extract_groups(_PARTS)
    minuses = pl.sum_horizontal(
        pl.col("sign").eq_missing("-"), pl.col("open", "late_sign", "minus").is_not_null()
    )
    sound = (minuses <= 1) & (pl.col("open").is_null() == pl.col("close").is_null())
    unit = pl.concat_str("currency", pl.col("unit").str.strip_chars(), ignore_nulls=True)
    sign = 1 - 2 * minuses.cast(pl.Int8)
    read = parts.struct.unnest().select(
        unit.alias("unit"), *(pl.when(sound).then(_magnitude(m) * sign).alias(m) for m in ".,")
    )
    infinite = plain.is_infinite().fill_null(False)
    by_mark = {mark: plain.zip_with(infinite, read[mark]) for mark in ".,"}
    return Numerals(by_mark, read["unit"], sorted(set(flags.drop_nulls().str.strip_chars())))


def _magnitude(mark: str) -> pl.Expr:
    group = "[, ']" if mark == "." else "[. ']"
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    if mark == ".":
        whole += r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # as in India
    digits = pl.col("digits")
    bare = digits.str.replace_all(group, "").str.replace(",", ".", literal=True)
    number = pl.concat_str(bare, "exponent", ignore_nulls=True).cast(pl.Float64, strict=False)
    return pl.when(digits.str.contains(rf"^(?:{whole})(?:[{mark}][0-9]*)?$")).then(number)


def missing_codes(columns: list[pl.Series]) -> dict[str, float]:
    """Find numbers such as -999 that stand for "not measured", by column name.

    A code is a number of -99 or less, far below every other value of its column. It is
    either all nines or the lowest value, repeatedly, of three columns.
    """
    lowest = {}
    for column in columns:
        low = column.min()
        if isinstance(low, int | float) and low <= -99:
            count = int((column == low).sum())
            if count == (column <= low / 4).sum() < column.count():
                lowest[column.name] = (low if low % 1 else int(low), count)
    repeated = [code for code, count in lowest.values() if count > 1]
    return {
        name: code
        for name, (code, count) in lowest.items()
        if repeated.count(code) >= 3
        or (re.fullmatch(r"-9+(\.9+)?", str(code)) and (count > 1 or code < -99))
    }
