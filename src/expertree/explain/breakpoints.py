"""Where a model's relation really changes: a step, other slopes or another spread.

Gates are only a hint of that. Linear experts need many gates to follow one gentle curve, a neural
expert may learn a step with none, and no two members of an ensemble have the same gates. So the
whole model's predictions are distilled into a tree of rules with one linear equation in each leaf.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy import sparse

from expertree.explain.rules import MAX_VARIABLES, Condition, Leaf, Variable, roundest, variables_of
from expertree.explain.sample import Sample

MIN_GAIN = 0.01
"""A split must account for this much of the target's variance."""

SHARPNESS = 0.3
"""It must also remove this much of what one equation leaves."""

MARGIN = 0.1
"""A model takes a step gradually, so this share of a regime's rows beside one are not judged."""

MAX_TERMS = 10
"""Of each regime's equation, so that a regime of a hundred rows can still be judged."""

ALMOST = 0.95
"""A rounder threshold is preferred while it keeps this share of the gain."""

LEAF_COST = 0.002
"""Of two partitions that both pass, the finer is preferred if each leaf gains this much."""

N_FIRST_SPLITS = 3
N_CUTS = 64
"""Thresholds tried on a column, under 2% of the rows apart."""


class Breakpoint(NamedTuple):
    gain: float
    sides: tuple[Condition, Condition]


@dataclass(frozen=True)
class PiecewiseLinear:
    """Least squares of a model's scores on a few terms, within any set of rows.

    The first terms are the scores' own best plane on all features, so no regime is made of a
    difference that one equation could hold, however many columns it has.
    """

    terms: np.ndarray  # (m, p), standardised, with an intercept
    scores: np.ndarray  # (m, d), in standard deviations of the target
    weight: np.ndarray  # (m,), which sums to 1
    variables: list[Variable]
    n_planes: int

    @staticmethod
    def of(sample: Sample, scores: np.ndarray, planes: np.ndarray) -> PiecewiseLinear:
        """`planes` (m, ·) is what a plain linear model makes of the scores."""
        weight, features = sample.weight, sample.encoder.features
        X = standardized(sample.features, weight)
        rest = _residuals(planes, scores, weight)
        # Linear or not, a column that matters goes with the scores or with what a plane leaves.
        sizes = [
            _related(X, scores, weight),
            _related(X, rest**2, weight),
            _related(X * X, rest, weight),
        ]
        ranked = np.argsort(-np.max(sizes, axis=0), kind="stable")
        own = [j for j in ranked if features[j].rule != "rank"][: min(MAX_TERMS, len(X) // 30 + 1)]
        terms = np.column_stack([np.ones(len(X)), standardized(planes, weight), X[:, own]])
        columns = list(dict.fromkeys(features[j].column for j in ranked))[:MAX_VARIABLES]
        variables = variables_of(sample.fitted.columns, sample.values, columns)
        return PiecewiseLinear(terms, scores - weight @ scores, weight, variables, planes.shape[1])

    def unexplained(self, leaves: list[Leaf]) -> float:
        """By one linear equation in each leaf."""
        return sum(float(self._unexplained(self._gram(leaf.holds))) for leaf in leaves)

    def unexplained_by_a_curve(self, leaves: list[Leaf]) -> float:
        """By one smooth surface: cubics in the terms, and products of the leading numbers.

        Along a number that the leaves cut several times, it may bend as often.
        """
        tamed = self.terms.clip(-3, 3)
        numbers = [term for term in tamed.T[1 + self.n_planes :] if len(np.unique(term)) > 2]
        products = [a * b for a, b in combinations(numbers[:8], 2)]
        cuts = dict.fromkeys((c.variable, c.up_to) for leaf in leaves for c in leaf.conditions)
        for variable, count in Counter(v for v, at in cuts if np.isfinite(at)).items():
            if count > 2:
                cells = np.nan_to_num(variable.cells, nan=np.nanmedian(variable.cells))
                waves = chebvander(standardized(cells, self.weight).clip(-2, 2) / 2, 2 * count).T
                products += [wave * term for wave in waves for term in [1, *numbers[:3]]]
        basis = np.column_stack([self.terms, tamed**2, tamed**3, *products])[:, : len(tamed) // 8]
        return float(self.weight @ (_residuals(basis, self.scores, self.weight) ** 2).sum(axis=1))

    def without_margins(self, leaves: list[Leaf]) -> PiecewiseLinear:
        """With no weight on the rows beside a threshold."""
        weight = self.weight * np.any([*map(_without_margins, leaves)], axis=0)
        return replace(self, weight=weight / weight.sum())

    def partition(self, max_leaves: int) -> list[Leaf]:
        """Split for as long as two equations do much better than one.

        The best first split need not lead to the best partition, so a few are tried.
        """

        def cost(leaves: list[Leaf]) -> float:
            return self.without_margins(leaves).unexplained(leaves) + LEAF_COST * len(leaves)

        root = Leaf.of((), len(self.terms))
        firsts = self._breakpoints(root)[:N_FIRST_SPLITS]
        return min(
            (self._grown(root.split(one.sides), max_leaves) for one in firsts),
            key=cost,
            default=[root],
        )

    def resampled(self, scores: np.ndarray, rng: np.random.Generator) -> PiecewiseLinear:
        """For other scores, with the rows weighted anew as a bootstrap would."""
        weight = self.weight * rng.exponential(size=len(self.weight))
        return replace(self, scores=scores - self.weight @ scores, weight=weight / weight.sum())

    def _grown(self, leaves: list[Leaf], max_leaves: int) -> list[Leaf]:
        options = [*map(self._breakpoints, leaves)]
        while len(leaves) < max_leaves and any(options):
            n = int(np.argmax([found[0].gain if found else 0 for found in options]))
            halves = leaves[n].split(options[n][0].sides)
            leaves = [*leaves[:n], *halves, *leaves[n + 1 :]]
            options[n : n + 1] = map(self._breakpoints, halves)
        return leaves

    def _breakpoints(self, leaf: Leaf) -> list[Breakpoint]:
        """Each variable's best split, if it is sharp enough, and the best of those first."""
        rows, found = _without_margins(leaf), []
        before = float(self._unexplained(whole := self._gram(rows)))
        least_gain = max(MIN_GAIN, SHARPNESS * before)
        fewest = max(3 * self.terms.shape[1], len(rows) // 50)
        for variable in self.variables if before >= least_gain else ():
            if not (cuts := list(_cuts(variable, rows))):
                continue
            # Values that no cut tells apart are summed once.
            sides, cell = np.unique([low.kept for low, _ in cuts], axis=1, return_inverse=True)
            index = np.flatnonzero(rows)
            cells = sparse.csr_array(
                (np.ones(len(index)), (cell.ravel()[variable.distinct[1][index]], index)),
                (sides.shape[1], len(rows)),
            )
            parts = (sides @ (cells @ self._squares)).reshape(-1, *whole.shape)
            counts = sides @ cells.sum(axis=1)
            gains = before - self._unexplained(parts) - self._unexplained(whole - parts)
            gains *= np.minimum(counts, len(index) - counts) >= fewest
            if gains.max() > least_gain:
                found.append(Breakpoint(gains.max(), _roundest_cut(cuts, gains)))
        return sorted(found, key=lambda one: -one.gain)

    @cached_property
    def _squares(self) -> np.ndarray:
        """Each row's share of the Gram matrix of terms and scores, flattened."""
        table = np.column_stack([self.terms, self.scores]) * np.sqrt(self.weight)[:, None]
        return (table[:, :, None] * table[:, None]).reshape(len(table), -1)

    def _gram(self, rows: np.ndarray) -> np.ndarray:
        return (rows @ self._squares).reshape(self.terms.shape[1] + self.scores.shape[1], -1)

    def _unexplained(self, gram: np.ndarray) -> np.ndarray:
        p = self.terms.shape[1]
        slopes = np.linalg.solve(gram[..., :p, :p] + 1e-8 * np.eye(p), gram[..., :p, p:])
        return np.einsum("...ii", gram[..., p:, p:]) - (gram[..., :p, p:] * slopes).sum((-2, -1))


def standardized(table: np.ndarray, weight: np.ndarray) -> np.ndarray:
    centred = table - weight @ table
    spread = np.sqrt(weight @ centred**2)
    return centred / np.where(spread > 1e-9, spread, np.inf)


def least_squares(X: np.ndarray, Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The fitted values of Y, from the columns of X and an intercept."""
    X = standardized(X, weight)
    gram = X.T * weight @ X + 1e-8 * np.eye(X.shape[1])
    return weight @ Y + X @ np.linalg.solve(gram, X.T * weight @ Y)


def _residuals(X: np.ndarray, Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return Y - least_squares(X, Y, weight)


def _related(X: np.ndarray, Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each column's greatest squared correlation with a column of Y."""
    return ((standardized(X, weight).T * weight @ standardized(Y, weight)) ** 2).max(axis=1)


def _without_margins(leaf: Leaf) -> np.ndarray:
    rows = leaf.holds.copy()
    for one in leaf.conditions:
        threshold = one.above if np.isfinite(one.above) else one.up_to
        distance = np.abs(one.variable.cells - threshold)
        if len(inside := distance[leaf.holds & np.isfinite(distance)]):
            rows &= ~(distance < np.quantile(inside, MARGIN))
    return rows


def _roundest_cut(
    cuts: list[tuple[Condition, Condition]], gains: np.ndarray
) -> tuple[Condition, Condition]:
    """The best cut, or a rounder threshold nearby that is almost as good."""
    variable, best = cuts[0][0].variable, int(gains.argmax())
    near = [
        n
        for n in range(best - 2, best + 3)
        if 0 <= n < len(cuts) and gains[n] >= ALMOST * gains[best]
    ]
    if not variable.is_ordered or len(near) == 1:
        return cuts[best]
    low, high = (cuts[n][0].up_to for n in (near[0], near[-1]))
    return variable.sides_of_threshold(roundest(low, high + 1e-6 * (high - low), variable.steps))


def _cuts(variable: Variable, rows: np.ndarray) -> Iterator[tuple[Condition, Condition]]:
    """Round thresholds between the rows' quantiles, or each common label against the others."""
    if variable.is_ordered:
        cells = np.sort(variable.cells[rows & ~np.isnan(variable.cells)])
        for low, high in pairwise(np.unique(cells[:: 1 + len(cells) // N_CUTS])):
            yield variable.sides_of_threshold(roundest(low, high, variable.steps))
    else:
        counts = np.bincount(variable.distinct[1][rows])
        yield from map(variable.sides_of_labels, np.argsort(-counts, kind="stable")[:32].tolist())
