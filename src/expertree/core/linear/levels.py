"""Effects of a category's levels on some scores, shrunk by empirical Bayes.

The effects b of one score are drawn from N(0, τ²). Given the slope G and the curvature I of
−log-likelihood in each, the posterior mode is τ² (I b − G) / (1 + τ² I).
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from expertree.core.linear.block import Block
from expertree.core.linear.layout import Layout
from expertree.core.linear.statistics import expect

Scope = Literal["shared", "expert", "gate"]
"""Whose scores get the effects: all experts alike, each expert, or each free edge of the gates."""


class LevelSums(NamedTuple):
    """Sums over the rows of each level, shaped (scores, levels)."""

    slope: np.ndarray
    curvature: np.ndarray
    squares: np.ndarray  # Of the rows' slopes.
    fourth_powers: np.ndarray
    crossed: np.ndarray | None  # (scores, maps × p, levels): the curvature between effects and θ.

    @staticmethod
    def of(
        layout: Layout, theta: np.ndarray, block: Block, scope: Scope, levels: Any, crossed: bool
    ) -> LevelSums:
        """`levels` is a sparse matrix (m, levels) of each row's indicator."""
        if scope == "gate" and block.bounds is not None:
            levels = levels[block.bounds[:-1]]
        whole, *entered = (block,) if block.response.entry is None else block.before_and_at_entry()
        slope, curvature = _derivatives(layout, theta, whole, scope)
        slope = slope - sum(_derivatives(layout, theta, one, scope)[0] for one in entered)
        X, slope = (block.gates if scope == "gate" else block.experts).X, slope.sum(axis=1)
        parts = slope, curvature.sum(axis=1), slope**2, slope**4
        cross = (np.vstack([(X * one) @ levels for one in maps]) for maps in curvature)
        sums = [part @ levels for part in parts]
        return LevelSums._make([*sums, np.array([*cross]) if crossed else None])

    @property
    def evidence(self) -> float:
        """How far the slopes of rows with one level agree. It is standard normal where τ is 0."""
        variance = 2 * (self.squares**2 - self.fourth_powers).sum()
        return float((self.slope**2 - self.squares).sum() / np.sqrt(max(variance, 1e-300)))

    def shrunk(self, effects: np.ndarray, trust: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The next effects, their variances and degrees of freedom. τ² is by MacKay's rule."""
        information, variance = trust * self.curvature, np.ones((len(effects), 1))
        pull = information * effects - trust * self.slope
        for _ in range(30):
            posterior = variance / (1 + variance * information)
            freedom = (posterior * information).sum(axis=1, keepdims=True)
            variance = ((posterior * pull) ** 2).sum(axis=1, keepdims=True) / (freedom + 1e-300)
        return posterior * pull, trust * posterior, float(freedom.sum())


def score_positions(layout: Layout, scope: Scope) -> np.ndarray:
    """Where the coefficients of each score lie in θ: (scores, the maps that share it, p)."""
    if scope == "gate":
        return np.concatenate([one.index.reshape(-1, 1, one.shape[2]) for one in layout.gates])
    index = np.concatenate([one.index for one in (layout.pieces[0], layout.varying) if one], axis=1)
    return index.swapaxes(0, 1) if scope == "shared" else index.reshape(-1, 1, index.shape[2])


def _derivatives(
    layout: Layout, theta: np.ndarray, block: Block, scope: Scope
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's first and second (scores, maps, m), in the order of `score_positions`."""
    z, s, log_share, _, H = expect(layout, theta[None], block)
    if scope == "gate":
        assert log_share is not None
        edges = layout.free_edges
        H = H[:, 0] * (1 if block.unit_weight is None else block.unit_weight)
        share = np.exp(log_share[edges])
        expected = share * (layout.tree.below_parent[edges] @ H)
        slope = expected - layout.tree.below_edge[edges] @ H
        return slope[:, None], (expected * (1 - share))[:, None]
    family, weights = layout.model.family.given(block.response), block.to_rows(H[:, 0])[:, None]
    diagonals = [
        c if c is None else np.einsum("kiim->kim", c) for c in family.curvature(z, s, block.Y)
    ]

    def of_scores(of_z: np.ndarray, of_s: np.ndarray) -> np.ndarray:
        own = weights * of_z[:, int(family.normalized) :]
        if family.n_varying:
            own = np.concatenate([own, weights * of_s[:, -family.n_varying :]], axis=1)
        return own.swapaxes(0, 1) if scope == "shared" else own.reshape(-1, 1, own.shape[2])

    return of_scores(*family.gradient(z, s, block.Y)), of_scores(*diagonals)  # type: ignore[arg-type]
