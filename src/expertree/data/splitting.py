"""Choosing the rows to hold out: for early stopping, for the report and at the command line.

Every row gets a position in [0, 1), and a split holds out a range of positions. Rows that belong
together share a position, and every range has its share of each class or size of target.
"""

import numpy as np

from expertree.data.dataset import Dataset, Partition
from expertree.data.profile import profile_of, target_keys
from expertree.data.repeats import Repeats, row_keys
from expertree.limits import LIMITS

Split = tuple[np.ndarray, np.ndarray]
"""The rows to train on, and the rows to score."""

SMALL_TABLE = 3_000
"""Under this many rows, one tenth is too few to judge by, so three parts are held out in turn."""

MAX_VALIDATION_ROWS = 10_000
"""More rows would take long to score after every round, and seldom change when training stops."""


STRATUM_SIZE = 40
"""Numeric targets are stratified in runs of this many, which split evenly into 5, 8 or 10 parts."""


def positions(
    y: np.ndarray, units: np.ndarray | None, rng: np.random.Generator | None
) -> np.ndarray:
    """A position for each row. Equal `units` share one. Without `rng`, they follow the rows.

    y holds whole-numbered classes, or floats.
    """
    first = code = np.arange(len(y))
    if units is not None:
        _, first, code = np.unique(units, return_index=True, return_inverse=True)
    if rng is None:
        return (_ranks(first) + 0.5)[code] / len(first)
    shuffled = rng.permutation(len(first))
    strata = y[first][shuffled]
    if y.dtype.kind == "f":
        strata = _ranks(strata) // STRATUM_SIZE
    sizes = np.bincount(strata)
    within = _ranks(strata) - (sizes.cumsum() - sizes)[strata]
    place = np.empty(len(first))
    place[shuffled] = (within + rng.random(len(first))) / sizes[strata]
    return place[code]


def unit_positions(units: np.ndarray) -> np.ndarray:
    """Positions that need no other row to be at hand, and so have no strata."""
    return (row_keys(units[:, None] % 2**53, salt=2) % 2**32) / 2**32


def _ranks(values: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(values), int)
    ranks[np.argsort(values, kind="stable")] = np.arange(len(values))
    return ranks


def validation_splits(
    y: np.ndarray, units: np.ndarray | None, rng: np.random.Generator
) -> list[Split]:
    """One small part of many rows or units, or three larger parts of few."""
    if len(y) < 2:
        return []
    n = len(y if units is None else np.unique(units))
    n_parts = 5 if n < 300 else 8 if n < SMALL_TABLE else 10
    n_parts = max(n_parts, len(y) // MAX_VALIDATION_ROWS)
    part = (positions(y, units, rng) * n_parts).astype(int)
    if len(parts := np.unique(part)) == 1:
        raise ValueError("groups holds only one group, so no rows can be held out.")
    held_out = parts[: 3 if n < SMALL_TABLE else 1]
    return [(np.flatnonzero(part != p), np.flatnonzero(part == p)) for p in held_out]


def later_splits(time: np.ndarray) -> list[Split]:
    """The last two tenths of the rows, each after training on all that came before it."""
    place = time_positions(time)
    splits = [
        (np.flatnonzero(place < start), np.flatnonzero((place >= start) & (place < start + 0.1)))
        for start in np.unique(np.minimum([0.8, 0.9], place.max()))
    ]
    if not (splits := [split for split in splits if all(map(len, split))]):
        raise ValueError("time has only one value, so no later rows can be held out.")
    return splits


def time_positions(time: np.ndarray) -> np.ndarray:
    """The share of the rows that come earlier."""
    return np.searchsorted(np.sort(time), time) / len(time)


def hold_out(dataset: Dataset, has_classes: bool, share: float, seed: int | None) -> np.ndarray:
    """Whether each row is to be scored: a `share` at random, or without a `seed` the last ones.

    Rows with a time are held out from the latest back. Groups, subjects and repeats stay whole,
    and every class keeps rows to train on.
    """
    profile = profile_of(dataset, has_classes, max_levels=LIMITS["category levels"])
    repeats = profile.repeats if seed is not None else Repeats()

    def keys(partition: Partition) -> tuple[np.ndarray | None, ...]:
        y, extras = np.asarray(partition.y).ravel() if has_classes else None, partition.extras
        units = extras.get("groups", extras.get("subject"))
        if units is None:
            units = repeats.units(partition.values(profile.schema), target_keys(partition.y))
        return y, units, extras.get("time")

    columns = zip(*dataset.gather(keys), strict=True)
    y, units, time = (None if parts[0] is None else np.concatenate(parts) for parts in columns)
    classes = np.zeros(len(dataset), np.int8) if y is None else np.unique(y, return_inverse=True)[1]
    if time is not None and "groups" not in dataset.extras:
        place = time_positions(time)
    else:
        place = positions(classes, units, None if seed is None else np.random.default_rng(seed))
    # At least one unit is scored, and at least one is not.
    held_out = (place >= min(1 - share, place.max())) & (place > place.min()) & (share > 0)
    is_untrained = np.bincount(classes, ~held_out)[classes] == 0
    return held_out & ~np.isin(place, place[is_untrained])
