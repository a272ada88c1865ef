"""Wild values: the few cells that lie too far beyond all others to be of the same kind.

A long tail is no reason to doubt a value, so each is judged by the tail that the others show. In
a Pareto tail, j times the log ratio of the j-th largest deviation to the next is exponential.
"""

from typing import NamedTuple

import numpy as np

MOST_WILD = 10
"""More rows than this, or than one in `FEWEST_ROWS`, are a regime or a code and not slips."""

FEWEST_ROWS = 25
TAIL_SIZE = 30
"""The spacings that show the tail. More would reach into the bulk of a small table."""

LIGHTEST_TAIL = 0.1
"""The least mean spacing that is believed, which is about a normal sample's."""

CERTAIN_RATIO = 1000.0
"""Even a Cauchy sample has such a gap only once in a thousand, so it needs no tail to judge by."""


class Doubt(NamedTuple):
    """How far beyond the others a wild value lies, and how seldom their tail would give that."""

    ratio: float
    chance: float


TARGET_DOUBT = Doubt(ratio=5, chance=1e-4)
"""A slipped decimal point passes this."""

FEATURE_DOUBT = Doubt(ratio=20, chance=1e-6)
"""Stricter, as a table has many features, and models shrug off a moderate value in one."""


def fences(cells: np.ndarray, doubt: Doubt) -> tuple[float, float]:
    """The range outside which a column's values are wild. It is infinite if none is."""
    cells = cells[~np.isnan(cells)]
    if len(cells) < FEWEST_ROWS:
        return -np.inf, np.inf
    center = np.median(cells)
    deviations, counts = np.unique(np.abs(cells - center), return_counts=True)
    is_real = deviations > 1e-9 * abs(center)  # Smaller ones are rounding errors.
    kept = slice(None, -MOST_WILD - TAIL_SIZE - 2, -1)
    deviations, n_beyond = deviations[is_real][kept], counts[is_real][kept].cumsum()
    ratios = deviations[:-1] / deviations[1:]
    spacings = np.arange(1, len(deviations)) * np.log(ratios)
    is_few = n_beyond[:-1] <= min(MOST_WILD, len(cells) / FEWEST_ROWS)
    for j in np.flatnonzero(is_few & (ratios >= doubt.ratio))[::-1]:
        tail = spacings[j + 1 : j + 1 + TAIL_SIZE]
        total = max(tail.sum(), LIGHTEST_TAIL * len(tail), 1e-300)
        chance = (1 + spacings[j] / total) ** -len(tail)
        if chance < doubt.chance or ratios[j] >= CERTAIN_RATIO:
            reach = deviations[j + 1] * np.sqrt(doubt.ratio)
            return center - reach, center + reach
    return -np.inf, np.inf


def are_explained(is_wild: np.ndarray, values: np.ndarray, is_category: np.ndarray) -> bool:
    """Whether several rows with wild targets, and no other rows, have something in common in X."""
    wild, others = values[is_wild], values[~is_wild]
    if len(wild) < 2:
        return False
    has_own_value = (wild == wild[0]).all(axis=0) & ~(others == wild[0]).any(axis=0)
    is_above = wild.min(axis=0) > np.fmax.reduce(others)
    is_below = wild.max(axis=0) < np.fmin.reduce(others)
    return bool((has_own_value | ((is_above | is_below) & ~is_category)).any())
