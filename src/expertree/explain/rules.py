"""Short rules over the user's columns that imitate something a model computes.

A small regression tree is grown, best split first. Each threshold is the roundest number that
splits almost as well as the best one, and rules are judged as they are printed.
"""

import calendar
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from expertree.data.encoding import WEEKDAYS
from expertree.data.schema import Column
from expertree.explain.words import DAY_SECONDS, cell, clock, exact, moment
from expertree.printing import listed, plain

MAX_VARIABLES = 30
"""Deeper splits look only at this many variables, those that did best at the root."""

ALMOST = 0.995
"""A rounder threshold is preferred while it keeps this share of the best one's gain."""

SMALLEST_LEAF = 0.004
"""Twenty rows of a full sample. A smaller case is not worth a rule."""

SECOND_STEPS = (DAY_SECONDS, 3600, 1800, 600, 60, 1)


@dataclass(frozen=True, eq=False)
class Variable:
    """What a rule can ask about: a column, or a part of a date such as its weekday."""

    name: str
    column: int
    cells: np.ndarray  # (m,)
    show: Callable[[float], str]
    is_ordered: bool
    steps: tuple[int, ...] = ()  # What makes a threshold round, if not powers of ten.

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted values, with a gap last, and each row's position among them."""
        return np.unique(self.cells, return_inverse=True)

    def sides_of_labels(self, codes: np.ndarray | int) -> tuple[Condition, Condition]:
        """The distinct values at these positions, and all others."""
        kept = np.isin(np.arange(len(self.distinct[0])), codes)
        return Condition(self, kept), Condition(self, ~kept, takes_others=True)

    def sides_of_threshold(
        self, threshold: float, gaps_are_low: bool = False
    ) -> tuple[Condition, Condition]:
        values = self.distinct[0]
        lower = (values <= threshold) | (np.isnan(values) & gaps_are_low)
        return Condition(self, lower, up_to=threshold), Condition(self, ~lower, above=threshold)


class Condition(NamedTuple):
    """One side of a split: `kept` says which of the variable's distinct values are on it."""

    variable: Variable
    kept: np.ndarray
    above: float = -math.inf
    up_to: float = math.inf
    takes_others: bool = False  # Whether a label that the variable lacks is on this side.

    @property
    def holds(self) -> np.ndarray:
        return self.kept[self.variable.distinct[1]]

    def holds_for(self, cells: np.ndarray) -> np.ndarray:
        """For new cells. A gap where the variable had none counts as its median."""
        values = self.variable.distinct[0]
        if self.variable.is_ordered:
            if not np.isnan(values[-1]):
                cells = np.nan_to_num(cells, nan=np.median(self.variable.cells))
            return np.where(
                np.isnan(cells), self.kept[-1], (self.above < cells) & (cells <= self.up_to)
            )
        at = np.searchsorted(values, cells).clip(max=len(values) - 1)
        is_known = (values[at] == cells) | (np.isnan(values[at]) & np.isnan(cells))
        return np.where(is_known, self.kept[at], self.takes_others)

    def both(self, other: Condition) -> Condition:
        above, up_to = max(self.above, other.above), min(self.up_to, other.up_to)
        return Condition(self.variable, self.kept & other.kept, above, up_to)

    def __str__(self) -> str:
        name, show, values = self.variable.name, self.variable.show, self.variable.distinct[0]
        if not self.variable.is_ordered:
            inside, outside = ([*map(show, values[side])] for side in (self.kept, ~self.kept))
            negation = "not " * (len(inside) > max(2, len(outside)))
            first, *others = outside if negation else inside
            if others:  # Braces keep "or" from being read as part of the rule around it.
                return f"{name} {negation}in {{{listed([first, *others], 8)}}}"
            return f"{name} is {negation}{first}"
        gaps = np.isnan(values)
        if not self.kept[~gaps].any():
            return f"{name} is missing"
        if self.above == -math.inf and self.up_to == math.inf:
            return f"{name} is not missing"
        if self.up_to == math.inf:
            text = f"{name} > {show(self.above)}"
        else:
            lower = "" if self.above == -math.inf else f"{show(self.above)} < "
            text = f"{lower}{name} ≤ {show(self.up_to)}"
        return f"{text} (or missing)" if self.kept[gaps].any() else text


class Leaf(NamedTuple):
    """The rows that meet all of some conditions."""

    conditions: tuple[Condition, ...]
    holds: np.ndarray  # (m,)

    @staticmethod
    def of(conditions: Sequence[Condition], n_rows: int) -> Leaf:
        holds = np.all([np.ones(n_rows, bool), *(one.holds for one in conditions)], axis=0)
        return Leaf(tuple(conditions), holds)

    def split(self, sides: Sequence[Condition]) -> list[Leaf]:
        return [Leaf((*self.conditions, side), self.holds & side.holds) for side in sides]

    def __str__(self) -> str:
        merged: dict[tuple[int, str], Condition] = {}
        for one in self.conditions:
            key = one.variable.column, one.variable.name
            merged[key] = one.both(merged.get(key, one))
        return " and ".join(map(str, merged.values())) or "always"


class Split(NamedTuple):
    gain: float  # The weighted sum of squares that it removes.
    sides: tuple[Condition, Condition]

    @property
    def merit(self) -> float:
        """The gain. Of two columns that split alike, the one with fewer values reads better."""
        return self.gain * (1 + 1e-6 / len(self.sides[0].kept))


def variables_of(columns: Sequence[Column], values: np.ndarray, used: list[int]) -> list[Variable]:
    """The variables of the `used` columns."""
    return [variable for j in used for variable in _variables(columns[j], j, values[:, j])]


def partitions(
    variables: Sequence[Variable], Y: np.ndarray, weight: np.ndarray, max_leaves: int
) -> Iterator[list[Leaf]]:
    """Ever finer partitions of the rows, from one leaf up, within which Y (m, d) varies least."""
    weight = np.where(weight > 1e-4 * weight.max(), weight, 0) / weight.sum()

    def splits(leaf: Leaf) -> list[Split]:
        index = np.flatnonzero(leaf.holds & (weight > 0))
        centred = Y[index] - np.average(Y[index], 0, weight[index])
        weighted = np.column_stack([weight[index], centred * weight[index, None]])
        found = (_best_split(variable, index, weighted) for variable in variables)
        return sorted(filter(None, found), key=lambda split: -split.merit)

    leaves = [Leaf.of((), len(Y))]
    yield leaves
    options = [splits(leaves[0])]
    if len(variables) > MAX_VARIABLES:
        variables = [split.sides[0].variable for split in options[0][:MAX_VARIABLES]]
    while len(leaves) < max_leaves and any(options):
        n = int(np.argmax([found[0].merit if found else -1 for found in options]))
        halves = leaves[n].split(options[n][0].sides)
        leaves = [*leaves[:n], *halves, *leaves[n + 1 :]]
        yield leaves
        options[n : n + 1] = map(splits, halves)


def shortened(leaves: Sequence[Leaf]) -> list[Leaf]:
    """Fewer and shorter conjunctions that together hold for just the same rows."""
    union = np.any([leaf.holds for leaf in leaves], axis=0)
    short = []
    for leaf in leaves:
        for unneeded in leaf.conditions:
            wider = Leaf.of([one for one in leaf.conditions if one is not unneeded], len(union))
            leaf = leaf if (wider.holds & ~union).any() else wider
        short.append(leaf)
    covered, kept = np.zeros_like(union), []
    for leaf in sorted(short, key=lambda leaf: -leaf.holds.sum()):
        if (leaf.holds & ~covered).any():
            kept.append(leaf)
            covered |= leaf.holds
    return kept


def roundest(low: float, high: float, steps: Sequence[float] = ()) -> float:
    """The roundest number t with low ≤ t < high."""
    middle = low / 2 + high / 2
    power = math.ceil(math.log10(max(abs(low), abs(high))))
    for step in steps or [m * 10.0**p for p in range(power, power - 15, -1) for m in (1, 0.5)]:
        for whole in (round(middle / step), math.floor(middle / step)):
            if low <= (threshold := float(f"{whole * step:.15g}")) < high:
                return threshold
    return low


def _best_split(variable: Variable, index: np.ndarray, weighted: np.ndarray) -> Split | None:
    """`weighted` holds the weights of the rows at `index`, then their centred Y times those."""
    values, codes = variable.distinct
    totals = np.stack([np.bincount(codes[index], part, len(values)) for part in weighted.T], 1)
    present = np.flatnonzero(totals[:, 0])
    if len(present) < 2:
        return None
    if not variable.is_ordered:
        # Labels are put in order along the direction in which their means differ most.
        means = totals[present, 1:] / totals[present, :1]
        direction = np.linalg.svd(means * np.sqrt(totals[present, :1]), full_matrices=False)[2][0]
        orders = [present[np.argsort(means @ direction * np.sign(direction.sum() or 1))]]
    else:
        orders = [present, np.roll(present, 1)][: 1 + int(np.isnan(values[present[-1]]))]
    order, gains = max(((o, _gains(totals[o])) for o in orders), key=lambda pair: pair[1].max())
    cut = int(gains.argmax())
    if gains[cut] <= 1e-12:
        return None
    if variable.is_ordered:
        return Split(gains[cut], _at_threshold(variable, values[order], gains))
    few = min(order[: cut + 1], order[cut + 1 :], key=lambda side: (len(side), side.min()))
    return Split(gains[cut], variable.sides_of_labels(few))


def _gains(totals: np.ndarray) -> np.ndarray:
    """What each cut of these values gains. As Y is centred, the two sides' sums cancel."""
    left = totals.cumsum(axis=0)[:-1]
    a, b = left[:, 0], totals[:0:-1, 0].cumsum()[::-1]
    return (left[:, 1:] ** 2).sum(axis=1) * (1 / a + 1 / b) * (np.minimum(a, b) >= SMALLEST_LEAF)


def _at_threshold(
    variable: Variable, ordered: np.ndarray, gains: np.ndarray
) -> tuple[Condition, Condition]:
    """The two sides of the best cut through `ordered`, which may have a gap at either end."""
    gaps, cut = np.isnan(variable.distinct[0]), int(gains.argmax())
    if np.isnan(ordered[cut : cut + 2]).any():
        return Condition(variable, ~gaps), Condition(variable, gaps)
    poor = np.flatnonzero((gains < ALMOST * gains[cut]) | np.isnan(ordered[:-1] + ordered[1:]))
    first, last = poor[poor < cut].max(initial=-1) + 1, poor[poor > cut].min(initial=len(gains))
    threshold = roundest(ordered[first], ordered[last], variable.steps)
    return variable.sides_of_threshold(threshold, gaps_are_low=np.isnan(ordered[0]))


def _variables(column: Column, j: int, cells: np.ndarray) -> Iterator[Variable]:
    whole = Variable(plain(column.name), j, cells, lambda value: cell(column, value), False)
    if column.kind in ("category", "boolean"):
        yield whole
        return
    if column.kind == "number":
        yield replace(whole, show=exact, is_ordered=True)
        return
    seconds = np.round(cells * DAY_SECONDS)
    show = moment if column.kind == "date" else clock
    yield Variable(whole.name, j, seconds, show, True, SECOND_STEPS)
    if column.kind == "date":
        days = seconds // DAY_SECONDS
        months = np.nan_to_num(days).astype("M8[D]").astype("M8[M]").astype(int) + 0 * days
        yield Variable(f"time of {whole.name}", j, seconds % DAY_SECONDS, clock, True, SECOND_STEPS)
        yield _cycle(f"weekday of {whole.name}", j, (days + 3) % 7, WEEKDAYS[4:] + WEEKDAYS[:4])
        yield _cycle(f"month of {whole.name}", j, months % 12, calendar.month_abbr[1:])


def _cycle(name: str, j: int, cells: np.ndarray, labels: Sequence[str]) -> Variable:
    return Variable(
        name, j, cells, lambda at: "missing" if np.isnan(at) else labels[int(at)], False
    )
