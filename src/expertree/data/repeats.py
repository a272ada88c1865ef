"""Rows that repeat one another: copies, and visits of one subject with the same X.

Rows may also be equal by design, as in a factorial experiment or a table of a few categories. New
rows then repeat them too, and each is evidence of its own.
"""

from typing import Literal, NamedTuple

import numpy as np

FEWEST_SUBJECTS = 25
"""Fewer distinct rows are the cells of a design, and too few to hold some out."""

FULL_GRID = 0.1
"""Distinct rows that fill this share of all combinations of their values are equal by chance."""

MANY_VALUES = 40
"""A numeric column with more distinct values than this was measured, and not set by design."""

FEWEST_REPEATS = 0.01
"""With a smaller share of repeated rows, keeping them together would change nothing."""


class Repeats(NamedTuple):
    """What makes two rows one piece of evidence, if anything, and the share that repeat another."""

    by: Literal["X", "X and y"] | None = None
    share: float = 0.0

    def units(self, values: np.ndarray, Y: np.ndarray) -> np.ndarray | None:
        """A whole number for each row that is equal among repeats, or None if there are none."""
        if not self.share:
            return None
        return row_keys(values) + (row_keys(Y, salt=1) if self.by == "X and y" else 0)


def repeats_in(values: np.ndarray, Y: np.ndarray, is_measured: np.ndarray, n_rows: int) -> Repeats:
    """From a sample of a table of `n_rows`. `is_measured` marks the columns of numbers or dates."""
    keys, by = row_keys(values), "X"
    distinct = values[np.unique(keys, return_index=True)[1]]
    has_many = any(len(np.unique(cells)) > MANY_VALUES for cells in distinct[:, is_measured].T)
    if not (has_many or _are_sparse(distinct)):
        keys, by = keys + row_keys(Y, salt=1), "X and y"
        distinct = np.hstack([values, Y])[np.unique(keys, return_index=True)[1]]
        if not _are_sparse(distinct):
            return Repeats()
    share = 1 - len(distinct) / len(values)
    # Both rows of a pair are in a sample less often than one is.
    return Repeats(by, share if share > FEWEST_REPEATS * len(values) / n_rows else 0.0)  # type: ignore[arg-type]


def row_keys(table: np.ndarray, salt: int = 0) -> np.ndarray:
    """A hash of each row."""
    keys = np.full(len(table), salt, np.uint64)
    for start in range(0, len(table), 2**14):
        block = keys[start : start + 2**14]
        cells = np.nan_to_num(np.asarray(table[start : start + 2**14], float) + 0.0, nan=np.pi)
        for bits in np.ascontiguousarray(cells.T).view(np.uint64):
            block ^= bits
            block *= np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
            block ^= block >> np.uint64(31)
    return keys.view(np.int64)


def _are_sparse(distinct: np.ndarray) -> bool:
    """Whether rows drawn column by column would seldom hit one of these."""
    chance = float(len(distinct))
    for cells in distinct.T:
        chance *= ((np.unique(cells, return_counts=True)[1] / len(cells)) ** 2).sum()
        if chance < FULL_GRID:
            break
    return len(distinct) >= FEWEST_SUBJECTS and chance < FULL_GRID
