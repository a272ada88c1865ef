"""The objective of EM, and the M-step from one pass over the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from expertree.core.arrays import map_arrays
from expertree.core.linear.block import Block
from expertree.core.linear.layout import Layout, Piece
from expertree.core.linear.prior import Prior
from expertree.core.linear.statistics import Statistics, expect, statistics
from expertree.core.tree import Tree
from expertree.engine.blocks import Blocks, LocalBlocks, add_up
from expertree.engine.threads import map_threads, row_blocks
from expertree.solvers.em.device import statistics_on

TILE = 131_072
"""Experts × starts × rows that are handled at once: few enough to stay in the processor's cache."""

WIDE = 200
"""From this many inputs, tiles shrink, so that `max_time` is looked at as often as before."""

MAX_STEP = {"location": 5.0, "dispersion": 2.0, "varying": 5.0, "gate": 20.0}
"""How far a Newton step may go where the curvature all but vanishes."""

JITTER = 1e-10
"""Added to each curvature, relative to its size, so that collinear inputs do no harm."""

THIN_FROM_EXPERTS = 6
"""From here on, the curvature is most of a pass, and is estimated from some of the rows."""

THINNED_ROWS_PER_PARAMETER = 100
"""That estimate then errs by about a tenth, which steers as well as the whole."""


class Point(NamedTuple):
    """S parameter vectors, and what one pass says of them. Derivatives are of −objective."""

    theta: np.ndarray  # (S, P)
    objective: np.ndarray  # (S,) the log-likelihood less the priors' penalty
    gradient: np.ndarray  # (S, P)
    curvatures: tuple[np.ndarray, ...]  # (S, J, ·, ·): the diagonal blocks, piece by piece
    sums: Statistics


@dataclass(frozen=True)
class Problem:
    """A model to fit to some rows. `sample` holds them all, or a part small enough to search on."""

    layout: Layout
    prior: Prior
    blocks: Blocks
    total_weight: float
    sample: Block
    clusters: np.ndarray | None = (
        None  # Of the sample's rows: those that are one piece of evidence.
    )
    tol: float = 1e-9
    n_jobs: int | None = 1
    device: str = "cpu"
    held: np.ndarray | None = None  # (P,): the parameters that stay where they are.
    n_effects: float = 0.0  # The degrees of freedom of any level effects.
    inflation: np.ndarray | None = None  # (P, P): how those effects widen the errors of θ.
    before_pass: Callable[[], None] | None = None  # May raise, to end the search.

    def with_tree(self, tree: Tree) -> Problem:
        return replace(self, layout=self.layout.with_tree(tree))

    def on(self, block: Block) -> Problem:
        """The same model, for the rows of one block. They are too few to repay compiling."""
        blocks, weight = LocalBlocks([block]), block.total_weight
        clusters = self.clusters if block is self.sample else None
        return replace(
            self, blocks=blocks, total_weight=weight, sample=block, clusters=clusters, device="cpu"
        )

    @cached_property
    def is_sampled(self) -> bool:
        """Whether there are more rows than `sample` holds."""
        return self.sample.total_weight < self.total_weight * (1 - 1e-12)

    @cached_property
    def n_rows(self) -> float:
        """About how many rows there are, whatever their weights."""
        return self.sample.Y.shape[1] * self.total_weight / self.sample.total_weight

    @cached_property
    def centre(self) -> np.ndarray:
        return self.prior.centre(self.layout)

    @cached_property
    def min_spread(self) -> np.ndarray | None:
        return self.prior.min_spread(self.layout)

    @cached_property
    def n_parameters(self) -> int:
        """P, less the coefficients of inputs that only repeat others."""
        count = self.layout.size + round(self.n_effects)
        count -= 0 if self.held is None else int(self.held.sum())
        for piece in self.layout.pieces:
            (J, d, p), block = piece.shape, self.sample
            if p > 1:
                X = (block.gates if piece.role == "gate" else block.experts).X
                if self.held is not None:
                    X = X[~self.held[piece.index].any(axis=(0, 1))]
                redundant = len(X) - int(np.linalg.matrix_rank(X @ X.T, hermitian=True))
                count -= d * (J * redundant - (J - 1) * min(redundant, len(piece.tied)))
        return count

    def cost(self, n_rows: float | None = None) -> float:
        """Rough nanoseconds of one iteration of one start, by default on the sample."""
        shapes = [piece.shape for piece in self.layout.pieces]
        per_row = sum(J * d * (12 + (d + 1) * (0.5 + p * p / 100)) for J, d, p in shapes)
        of_m_step = sum(J * (d * p) ** 2 * (20 + d * p / 30) for J, d, p in shapes)
        return per_row * (n_rows or self.sample.Y.shape[1]) + of_m_step

    def total(self, function: Callable[..., Any], theta: np.ndarray, tile: int = TILE) -> Any:
        """Sum `function(layout, theta, block)` over all rows."""
        return self.blocks.total(partial(in_tiles, function, self.layout, theta, tile=tile))

    @np.errstate(all="ignore")
    def posterior(self, theta: np.ndarray) -> np.ndarray:
        """H (K, u) of the sample, under one vector (P,)."""
        return expect(self.layout, theta[None], self.sample, self.min_spread).H[:, 0]

    @np.errstate(all="ignore")
    def collapsed(self, point: Point) -> np.ndarray:
        return self.prior.collapsed(self.layout, point.sums)

    @np.errstate(all="ignore")
    def evaluate(self, theta: np.ndarray, assignment: np.ndarray | None = None) -> Point:
        """One pass. With an `assignment` (K, S, u) in place of H, the rows must be one block."""
        if self.device != "cpu":
            task = partial(statistics_on, self.device, self.layout, theta, self.min_spread)
            return self.assess(theta, self.blocks.total(task))
        function = partial(
            statistics, min_spread=self.min_spread, curvature_share=self._curvature_share
        )

        def checked(*arguments: Any, **more: Any) -> Statistics:
            if self.before_pass:
                self.before_pass()
            return function(*arguments, **more)

        def of_some(starts: slice) -> Statistics:
            fixed = None if assignment is None else assignment[:, starts]
            own = checked if isinstance(self.blocks, LocalBlocks) else function
            task = partial(in_tiles, own, self.layout, theta[starts], assignment=fixed)
            return self.blocks.total(task)

        at_once = max(1, TILE // (_width(self.layout) * self.sample.Y.shape[1]))
        n_jobs = 1 if self.is_sampled else self.n_jobs  # Blocks then have the threads.
        return self.assess(
            theta, join(map_threads(of_some, row_blocks(len(theta), at_once), n_jobs))
        )

    def assess(self, theta: np.ndarray, sums: Statistics, prior_share: float = 1.0) -> Point:
        """Add the priors to the rows' sums. `prior_share` scales only their pull."""
        layout, objective, gradients, curvatures = self.layout, sums.log_likelihood, [], []
        parts = zip(layout.pieces, self._precisions, sums.gradients, sums.curvatures, strict=True)
        for piece, precision, gradient, triangles in parts:
            curvature = piece.matrices(triangles)
            if self.prior.alpha:
                away = (theta - self.centre).take(piece.index, axis=1)
                pull = (away.reshape(-1, len(precision)) @ precision).reshape(away.shape)
                objective = objective - 0.5 * (away * pull).sum(axis=(1, 2, 3))
                curvature += precision
                if piece.role == "dispersion" and layout.has_spread:
                    q, p = layout.model.family.n_targets, piece.shape[2]
                    penalty, slope, curving = self.prior.spread_penalty(away[:, :, :q, 0])
                    objective = objective - penalty
                    pull[:, :, :q, 0] += slope
                    curvature[:, :, range(0, q * p, p), range(0, q * p, p)] += curving
                gradient = gradient + prior_share * pull
            gradients.append(piece.free_gradient(gradient))
            curvatures.append(self.without_held(piece, piece.free_matrices(curvature), 1))
        gradient = np.concatenate(gradients, axis=1)
        gradient = gradient if self.held is None else gradient * ~self.held
        return Point(theta, objective, gradient, tuple(curvatures), sums)

    def without_held(self, piece: Piece, matrices: np.ndarray, diagonal: float) -> np.ndarray:
        """A piece's matrices (..., J, ·, ·), in which held parameters have only a `diagonal`."""
        if self.held is None:
            return matrices
        held = self.held[piece.span].reshape(matrices.shape[-3:-1])
        return np.where(
            held[:, None] | held[:, :, None], diagonal * np.eye(held.shape[1]), matrices
        )

    def solve(self, point: Point, vectors: np.ndarray) -> np.ndarray:
        """The inverse of the complete-data curvature, times `vectors` (S, P, n)."""
        solved, jitter = np.empty_like(vectors), JITTER
        if self._curvature_share < 1:  # Allow for a few rows that the estimate has missed.
            jitter = self.layout.tree.n_leaves / (self._curvature_share * self.n_rows)
        for piece, curvature in zip(self.layout.pieces, point.curvatures, strict=True):
            S, J, size, _ = curvature.shape
            ridge = jitter / size * curvature.trace(axis1=2, axis2=3) + 1e-100
            if not self._is_exact(piece):
                gradient = point.gradient[:, piece.span].reshape(S, J, size)
                ridge += np.sqrt(np.vecdot(gradient, gradient)) / MAX_STEP[piece.role]
            matrix = curvature.copy()
            matrix.reshape(S, J, -1)[:, :, :: size + 1] += ridge[:, :, None]
            right = vectors[:, piece.span].reshape(S, J, size, -1)
            result = right / matrix if size == 1 else np.linalg.solve(matrix, right)
            solved[:, piece.span] = result.reshape(S, J * size, -1)
        return solved

    def newton_step(self, point: Point) -> np.ndarray:
        return -self.solve(point, point.gradient[..., None])[..., 0]

    def m_step(self, theta: np.ndarray, newton: np.ndarray) -> np.ndarray:
        """θ after a Newton step for every weighted fit, which for normal experts solves it."""
        moved, piece = theta + newton, self.layout.dispersion
        if piece is not None and self.layout.model.scale != "input":
            s, step = (v[:, piece.span].reshape(-1, piece.shape[1], 1) for v in (theta, newton))
            updated = self.layout.model.family.updated_dispersion(s, step)
            moved[:, piece.span] = updated.reshape(len(theta), -1)
        return moved

    def _is_exact(self, piece: Piece) -> bool:
        model = self.layout.model
        is_constant = piece.role == "dispersion" and model.scale != "input"
        is_plain = model.family.least_squares and self.sample.response.side is None
        return is_plain and (piece.role == "location" or is_constant)

    @cached_property
    def _curvature_share(self) -> float:
        """With many experts the curvature is most of the work. A long table has rows to spare."""
        layout, can_thin = self.layout, self.device == "cpu" and self.sample.bounds is None
        if layout.tree.n_leaves < THIN_FROM_EXPERTS or not can_thin:
            return 1.0
        share = THINNED_ROWS_PER_PARAMETER * layout.size / self.n_rows
        return 1.0 if share > 0.5 or not self.is_sampled else max(share, 1 / 16)

    @cached_property
    def _precisions(self) -> list[np.ndarray]:
        return [self.prior.precision(self.layout, piece) for piece in self.layout.pieces]


def in_tiles(
    function: Callable[..., Any],
    layout: Layout,
    theta: np.ndarray,
    block: Block,
    assignment: np.ndarray | None = None,
    tile: int = TILE,
) -> Any:
    """Sum `function` over a block, a few rows at a time."""
    tile //= 1 + (len(block.experts.X) // WIDE) ** 2
    n_tiles = -(-block.Y.shape[1] // max(512, tile // (_width(layout) * len(theta))))

    def of_tile(units: slice) -> Any:
        extra = {} if assignment is None else {"assignment": assignment[..., units]}
        return function(layout, theta, block if n_tiles == 1 else block.take(units), **extra)

    # A trial step may overflow. Its objective is then no number, and the step is taken back.
    with np.errstate(all="ignore"):
        return add_up(map(of_tile, row_blocks(block.n_units, -(-block.n_units // n_tiles))))


def join(parts: list[Any]) -> Any:
    """Records of some starts each, as one record of all."""
    return parts[0] if len(parts) == 1 else map_arrays(lambda *a: np.concatenate(a), *parts)


def pick(record: Any, starts: np.ndarray | slice) -> Any:
    return map_arrays(lambda array: array[starts], record)


def _width(layout: Layout) -> int:
    return layout.tree.n_leaves * layout.model.family.n_targets
