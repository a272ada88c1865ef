"""Where a regression tree's relation really changes: a step, other slopes or another spread.

Gates are only a hint of that. Linear experts need many gates to follow one gentle curve, and a
neural expert may learn a step with none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from expertree.core import summaries
from expertree.core.mixture import blend
from expertree.explain.rules import MAX_VARIABLES, Condition, Leaf, Variable, roundest, variables_of
from expertree.explain.sample import Sample

MIN_GAIN = 0.01
"""A split must account for this much of the variance of the tree's scores."""

SHARPNESS = 0.4
"""A new split must also remove this much of what one equation leaves, as few gentle curves do."""

MARGIN = 0.1
"""A model takes a step gradually, so this share of a regime's rows beside one are not judged."""

ALIKE_VARIANCES = 4.0
"""Regimes also differ where one has this many times the variance of the other."""

MAX_TERMS = 12
"""Of each regime's equation, so that a regime of a hundred rows can still be judged."""

N_CUTS = 32
"""Thresholds tried on a column, about 3% of the rows apart."""


class Breakpoint(NamedTuple):
    gain: float = 0.0
    sides: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class PiecewiseLinear:
    """Least squares of the tree's scores on a few numeric features, within any set of rows.

    Flags and labels are no terms, so a large difference between them counts as a step.
    """

    sample: Sample
    table: np.ndarray  # (m, terms + scores), times the root of each row's weight
    n_terms: int  # With the intercept.
    columns: list[int]  # Those most related to the scores.

    @staticmethod
    def of(sample: Sample) -> PiecewiseLinear:
        weight, features = sample.weight, sample.encoder.features
        offset = 0 if sample.rows.offset is None else sample.rows.offset
        scores = _standardized(
            blend(sample.mixture.log_weight, sample.mixture.z).T - offset, weight
        )
        X = _standardized(sample.features, weight)
        ranked = np.argsort(-((X.T * weight @ scores) ** 2).sum(axis=1), kind="stable")
        is_numeric = ((X.min(axis=0) < X) & (X.max(axis=0) > X)).any(axis=0)
        terms = [j for j in ranked if is_numeric[j] and features[j].rule not in ("rank", "level")]
        terms = terms[: min(MAX_TERMS, len(X) // 20 + 1)]
        table = np.column_stack([np.ones(len(X)), X[:, terms], scores / np.sqrt(scores.shape[1])])
        columns = list(dict.fromkeys(features[j].column for j in ranked))[:MAX_VARIABLES]
        return PiecewiseLinear(sample, table * np.sqrt(weight)[:, None], 1 + len(terms), columns)

    def r_squared(self, leaves: list[Leaf]) -> float:
        """Of one linear equation in each leaf."""
        return 1 - sum(self._unexplained(self._gram(leaf.holds)) for leaf in leaves)

    def joined(self, leaves: list[Leaf]) -> list[Leaf]:
        """Undo each split, but the first, whose sides have much the same equation and spread."""
        sample = self.sample
        family, n_experts = sample.fitted.architecture.family, sample.prior.shape[1]
        variance = summaries.variance_parts(family, sample.mixture, [n_experts])[0].T
        for n, pair in enumerate(pairwise(leaves)):
            shared, other = ([*map(id, leaf.conditions[:-1])] for leaf in pair)
            if not shared or shared != other:
                continue
            parent = Leaf.of(pair[0].conditions[:-1], len(sample))
            a, b = (np.median(variance[leaf.holds], axis=0) for leaf in pair)
            is_straight = self.r_squared([*pair]) - self.r_squared([parent]) < MIN_GAIN
            if is_straight and (np.maximum(a, b) < ALIKE_VARIANCES * np.minimum(a, b)).all():
                return self.joined([*leaves[:n], parent, *leaves[n + 2 :]])
        return leaves

    def split(self, leaves: list[Leaf], max_leaves: int) -> list[Leaf]:
        """Split the leaves further, wherever two equations do much better than one."""
        sample = self.sample
        variables = variables_of(sample.fitted.columns, sample.values, self.columns)
        breakpoints = [self._sharpest(leaf, variables) for leaf in leaves]
        while len(leaves) < max_leaves and any(found.sides for found in breakpoints):
            n = int(np.argmax([found.gain for found in breakpoints]))
            halves = leaves[n].split(breakpoints[n].sides)
            leaves = [*leaves[:n], *halves, *leaves[n + 1 :]]
            breakpoints[n : n + 1] = (self._sharpest(half, variables) for half in halves)
        return leaves

    def _sharpest(self, leaf: Leaf, variables: list[Variable]) -> Breakpoint:
        rows, best = _without_margins(leaf), Breakpoint()
        before = self._unexplained(whole := self._gram(rows))
        least_gain = max(MIN_GAIN, SHARPNESS * before)
        fewest = max(3 * self.n_terms, 10, len(rows) // 50)
        for sides in _cuts(variables, rows) if before >= least_gain else ():
            first = rows & sides[0].holds
            if fewest <= first.sum() <= rows.sum() - fewest:
                part = self._gram(first)
                gain = before - self._unexplained(part) - self._unexplained(whole - part)
                if gain > max(best.gain, least_gain):
                    best = Breakpoint(gain, sides)
        return best

    def _gram(self, rows: np.ndarray) -> np.ndarray:
        chosen = self.table[rows]
        return chosen.T @ chosen

    def _unexplained(self, gram: np.ndarray) -> float:
        p = self.n_terms
        slopes = np.linalg.solve(gram[:p, :p] + 1e-9 * np.eye(p), gram[:p, p:])
        return float(np.trace(gram[p:, p:]) - (gram[:p, p:] * slopes).sum())


def _without_margins(leaf: Leaf) -> np.ndarray:
    rows = leaf.holds.copy()
    for one in leaf.conditions:
        threshold = one.above if np.isfinite(one.above) else one.up_to
        distance = np.abs(one.variable.cells - threshold)
        if len(inside := distance[leaf.holds & np.isfinite(distance)]):
            rows &= ~(distance < np.quantile(inside, MARGIN))
    return rows


def _cuts(variables: list[Variable], rows: np.ndarray) -> Iterator[tuple[Condition, Condition]]:
    """Round thresholds between the rows' quantiles, and each common label against the others."""
    for variable in variables:
        if variable.is_ordered:
            cells = np.sort(variable.cells[rows & ~np.isnan(variable.cells)])
            for low, high in pairwise(np.unique(cells[:: 1 + len(cells) // N_CUTS])):
                yield variable.sides_of_threshold(roundest(low, high, variable.steps))
        else:
            counts = np.bincount(variable.distinct[1][rows])
            commonest = np.argsort(-counts, kind="stable")[:N_CUTS].tolist()
            yield from map(variable.sides_of_labels, commonest)


def _standardized(table: np.ndarray, weight: np.ndarray) -> np.ndarray:
    centred = table - weight @ table
    spread = np.sqrt(weight @ centred**2)
    return centred / np.where(spread > 1e-9, spread, np.inf)
