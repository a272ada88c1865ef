"""The observed information, by Louis's identity.

For each unit it is the posterior mean of the complete-data information, less the posterior
covariance of the complete-data score.
"""

from typing import NamedTuple

import numpy as np

from expertree.core.arrays import Array, map_arrays
from expertree.core.linear.block import Block, Design, place_in_triangle, triangle
from expertree.core.linear.layout import Layout
from expertree.core.linear.statistics import expect, gate_sums


def information(layout: Layout, theta: np.ndarray, block: Block) -> tuple[np.ndarray, ...]:
    """At θ (1, P): −∂² log-likelihood / ∂θ², the variance of the score, and the score."""
    if block.response.entry is None:
        observed, scores = _by_unit(layout, theta, block)
    else:
        parts = (_by_unit(layout, theta, one) for one in block.before_and_at_entry())
        observed, scores = map_arrays(np.subtract, *parts)
    weighted = scores if block.unit_weight is None else scores * block.unit_weight
    is_relative = block.relative is not None and block.bounds is None
    meat = (weighted * block.relative if is_relative else weighted) @ scores.T
    return observed, meat, -weighted.sum(axis=1)


def _by_unit(layout: Layout, theta: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The observed information, and each unit's gradient of −log-likelihood (P, u)."""
    block, (_, P), u = block.with_products(), theta.shape, block.n_units
    z, s, log_share, _, H = expect(layout, theta, block)
    H = H[:, 0]
    weight = np.ones(u) if block.unit_weight is None else block.unit_weight
    observed, scores = np.zeros((P, P)), np.zeros((P, u))

    slopes, hessians = _score_derivatives(layout, z, s, block)
    d, X = slopes.shape[1], block.experts.X
    triangles = block.experts.gram(block.to_rows(H)[:, None] * hessians[:, *triangle(d)])
    output, source, own = _expert_coefficients(layout)
    places = (
        place_in_triangle(d)[np.ix_(output, output)],
        place_in_triangle(len(X))[np.ix_(source, source)],
    )
    of_experts = np.empty((*own.shape, u))
    for leaf, index in enumerate(own):
        # The score that the unit would have if it were known to come from this leaf.
        complete = block.to_units(slopes[leaf, output] * X[source])
        scores[index] += H[leaf] * complete
        of_experts[leaf] = complete * (H[leaf] * weight)
        observed[np.ix_(index, index)] += triangles[leaf][places] - of_experts[leaf] @ complete.T

    if log_share is not None:
        reached = layout.tree.below_edge @ (H * weight)
        for piece in layout.gates:
            curvature = piece.matrices(gate_sums(piece, log_share, reached, block.gates)[1])[0]
            for index, matrix in zip(piece.index, curvature, strict=True):
                observed[np.ix_(index.ravel(), index.ravel())] += matrix
        gates = _GateScores.of(layout, log_share, block.gates)
        of_gates = slice(layout.gates[0].start, None)
        scores[of_gates] = gates.mean(H)
        observed[of_gates, of_gates] -= gates.mean_square(H * weight)
        for index, crossed in zip(own, gates.times(of_experts), strict=True):
            observed[index, of_gates] -= crossed
            observed[of_gates, index] -= crossed.T

    return observed + (root := scores * np.sqrt(weight)) @ root.T, scores


class _GateScores(NamedTuple):
    """The gates' complete-data score if a unit came from leaf ℓ: (above_ℓ share − taken_ℓ) ⊗ x.

    It is never formed leaf by leaf, as its moments follow from sums of H.
    """

    share: np.ndarray  # (F, u), for the F free edges in the order of θ
    above: np.ndarray  # (F, K): 1 where the edge's gate lies above the leaf
    taken: np.ndarray  # (F, K): 1 where the edge itself does
    design: Design

    @staticmethod
    def of(layout: Layout, log_share: np.ndarray, design: Design) -> _GateScores:
        edges = layout.free_edges
        above, taken = layout.tree.below_parent[edges], layout.tree.below_edge[edges]
        return _GateScores(np.exp(log_share[edges]), above, taken, design)

    def mean(self, H: np.ndarray) -> np.ndarray:
        """(F p, u): each unit's posterior mean."""
        return self._by_input(self.share * (self.above @ H) - self.taken @ H)

    def mean_square(self, H: np.ndarray) -> np.ndarray:
        """(F p, F p): the posterior mean of its outer product, summed over units."""
        share, above, taken, design = self
        rows = []
        for e in range(len(share)):
            # Edge e's score times H, summed over the leaves under each later gate and edge.
            under_gate, under_edge = (
                (above[e] * path[e:]) @ H * share[e] - (taken[e] * path[e:]) @ H
                for path in (above, taken)
            )
            rows.append(design.gram(under_gate * share[e:] - under_edge))
        scores, inputs = place_in_triangle(len(share)), place_in_triangle(len(design.X))
        matrix = np.concatenate(rows)[scores[:, None, :, None], inputs[None, :, None, :]]
        return matrix.reshape(len(scores) * len(inputs), -1)

    def times(self, values: np.ndarray) -> np.ndarray:
        """(K, n, F p): the sum over units of each leaf's `values` (K, n, u) times its score."""
        (K, n, u), X = values.shape, self.design.X
        flat = values.reshape(-1, u)
        by_share = (flat @ self._by_input(self.share).T).reshape(K, n, -1, len(X))
        plain = (flat @ X.T).reshape(K, n, 1, -1)
        above, taken = (path.T[:, None, :, None] for path in (self.above, self.taken))
        return (above * by_share - taken * plain).reshape(K, n, -1)

    def _by_input(self, values: np.ndarray) -> np.ndarray:
        return (values[:, None] * self.design.X).reshape(-1, values.shape[1])


def _expert_coefficients(layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each coefficient of an expert: its score, its input and (K, ·) its position in θ."""
    pieces = [piece for piece in layout.pieces if piece.role != "gate"]
    first_scores = np.cumsum([0, *(piece.shape[1] for piece in pieces)])
    grids = [np.indices(piece.shape[1:]).reshape(2, -1) for piece in pieces]
    score = np.concatenate(
        [grid[0] + first for grid, first in zip(grids, first_scores, strict=False)]
    )
    own = np.concatenate([piece.index.reshape(piece.shape[0], -1) for piece in pieces], axis=1)
    return score, np.concatenate([grid[1] for grid in grids]), own


def _score_derivatives(
    layout: Layout, z: np.ndarray, s: np.ndarray | None, block: Block
) -> tuple[np.ndarray, np.ndarray]:
    """Of −log p by an expert's d free scores: the first (K, d, m) and the second (K, d, d, m).

    The second are central differences of the first, good to about eight digits, so that a family
    needs to know only its gradient.
    """
    family, y = layout.model.family.given(block.response), block.Y
    q, m = family.n_targets, z.shape[2]
    n_fixed = 0 if layout.dispersion else family.n_dispersion - family.n_varying
    free = np.r_[int(family.normalized) : q, q + n_fixed : q + family.n_dispersion]

    def joined(of_z: Array, of_s: Array) -> np.ndarray:
        both = (v for v in (of_z, of_s) if v is not None)
        return np.concatenate([np.broadcast_to(v, (len(z), v.shape[1], m)) for v in both], 1)

    def gradient(scores: np.ndarray) -> np.ndarray:
        at = scores[:, :q], None if s is None else scores[:, q:]
        return joined(*family.gradient(*at, y))[:, free]

    scores = joined(z, s)
    diagonals = [v if v is None else np.einsum("kiim->kim", v) for v in family.curvature(z, s, y)]
    steps = 1e-4 / np.sqrt(np.maximum(joined(*diagonals), 1))
    hessians = []
    for j in free:
        step = steps * (np.arange(scores.shape[1]) == j)[:, None]
        change = gradient(scores + step) - gradient(scores - step)
        hessians.append(change / (2 * step[:, j, None]))
    return gradient(scores), np.stack(hessians, axis=1)
