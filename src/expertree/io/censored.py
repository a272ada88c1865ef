"""Targets with cells such as <1.0, which say only on which side of a limit the value lies."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from expertree.io.cells import Cells
from expertree.printing import counted, quoted

_MARKS = {"below": r"^\s*(<=?|≤)\s*", "event": r"^\s*(>=?|≥)\s*"}
_NUMBER = r"^\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*$"
_FEWEST_VALUES = 6  # With fewer, "<1", "1", "2" and ">2" are labels.


def flag_columns(target: str) -> dict[str, str]:
    """For each extra, the column that is made for it."""
    return {"below": f"{target} is below its limit", "event": f"{target} is not above its limit"}


def with_limits(
    cells: Cells, target: str, needed: Mapping[str, str]
) -> tuple[Cells, dict[str, str]]:
    """Move the marks into flag columns. Those that are `needed` are made even without marks."""
    column, names = cells.frame[target].cast(pl.String), flag_columns(target) | dict(needed)
    marked = {role: column.str.contains(mark).fill_null(False) for role, mark in _MARKS.items()}
    found = dict(needed)
    bare = column.str.replace("|".join(_MARKS.values()), "")
    is_marked, is_number = marked["below"] | marked["event"], bare.str.contains(_NUMBER)
    n_values = bare.filter(is_number & ~is_marked).n_unique()
    if found or (n_values >= _FEWEST_VALUES and is_number.filter(is_marked).all()):
        found |= {role: name for role, name in names.items() if marked[role].any()}
    if not found:
        return cells, {}
    flags = {names[r]: (marked[r] ^ (r == "event")).cast(pl.Int8) for r in found}
    if is_marked.any():
        n = counted(int(is_marked.sum()), "cell")
        cells.notes.append(f"The target {quoted(target)} has {n} with < or >, read as censored.")
        flags[target] = bare
    return replace(cells, frame=cells.frame.with_columns(**flags)), found
