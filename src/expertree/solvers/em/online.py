"""Online EM: a Newton step on a few rows at a time, by the curvature of all rows remembered.

For normal experts that is recursive least squares, with posteriors as weights.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from expertree.core.arrays import map_arrays
from expertree.core.linear.block import Block, Design, triangle
from expertree.core.linear.layout import Layout
from expertree.core.linear.statistics import Statistics, statistics
from expertree.engine.threads import row_blocks
from expertree.solvers.em.problem import Problem, in_tiles

STALENESS = 30.0, 1.0
"""A row's posterior goes out of date, so it fades as (rows seen then / rows seen now) to a power.

The power starts high, while the model changes fast, and settles to the second value.
"""

SETTLING = 200
"""The rows over which it falls by a factor of e, in units of the least that a model remembers."""

STEP_UNITS = 64
"""Rows in one update: few enough to follow a change, and enough to hide Python's overhead."""


class Stream(NamedTuple):
    """What online EM keeps of the rows that it has seen, for S parameter vectors."""

    curvatures: tuple[np.ndarray, ...]  # As in `Statistics`, after fading.
    counts: np.ndarray  # (S, K)
    seen: float
    staleness: float = STALENESS[1]

    @staticmethod
    def of(sums: Statistics) -> Stream:
        return Stream(sums.curvatures, sums.counts, float(sums.counts[0].sum()))

    @staticmethod
    def primed(problem: Problem, theta: np.ndarray, rng: np.random.Generator) -> Stream:
        """Before any row: the curvature of a few made-up ones, to steady the first steps."""
        layout, like = problem.layout, problem.sample
        m = math.ceil(4 * _least_memory(layout))
        X, rows = rng.normal(size=(layout.n_inputs, m)), rng.integers(like.Y.shape[1], size=m)
        experts, gates = Design.of(X, layout.expert_inputs), Design.of(X, layout.gate_inputs)
        response, offset = map_arrays(lambda array: array[:, rows], (like.response, like.offset))
        made_up = Block(experts, gates, response, np.full(m, 0.25), offset, None)
        sums = in_tiles(statistics, layout, theta[None], made_up)
        return Stream.of(sums)._replace(staleness=STALENESS[0])


def learn(
    problem: Problem, theta: np.ndarray, stream: Stream, block: Block, forgetting: float
) -> tuple[np.ndarray, Stream]:
    """θ (P,) after the rows of `block`, in order. With each, the past fades by `forgetting`."""
    layout, theta = problem.layout, theta[None]
    K, least = layout.tree.n_leaves, _least_memory(layout)
    if K > 1 and problem.prior.floor is None:
        # A stream has no second start to turn to, so spikes are ruled out beforehand.
        floor = problem.prior.baseline.spike_spread
        problem = replace(problem, prior=replace(problem.prior, floor=floor))
    for units in row_blocks(block.n_units, STEP_UNITS):
        rows = block.take(units)
        weight = rows.total_weight
        seen = stream.seen + weight
        keep = (stream.seen / seen) ** (stream.staleness * (K > 1)) * (1 - forgetting) ** weight
        # An expert that gets no rows must not forget all, or the next row would be all it knows.
        keeps = np.maximum(keep, least / np.maximum(K * stream.counts, least))
        # The priors weigh as much as they would against all rows that are not forgotten.
        horizon = min(seen, 1 / forgetting if forgetting else math.inf)
        theta, stream = _absorb(problem, theta, stream, rows, keeps, min(weight / horizon, 1))
        if not np.isfinite(theta).all():
            raise ValueError("The update overflowed. Look for extreme values among these rows.")
        staleness = stream.staleness * math.exp(-weight / (SETTLING * least))
        stream = stream._replace(seen=seen, staleness=max(staleness, STALENESS[1]))
    return theta[0], stream


def anneal(
    problem: Problem, theta: np.ndarray, n_steps: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """θ (S, P) after each of some steps on ever larger draws of rows, with little memory.

    Their noise shakes a big tree out of poor optima, where moves of two or three experts fail.
    """
    block, layout = problem.sample, problem.layout

    def draw(n_units: float) -> Block:
        return block.take(rng.integers(block.n_units, size=math.ceil(n_units)))

    stream = Stream.of(in_tiles(statistics, layout, theta, draw(layout.size)))
    keeps = np.full(stream.counts.shape, 0.5)
    for n_units in np.geomspace(0.2 * layout.size, 0.8 * layout.size, n_steps):
        rows = draw(n_units)
        share = max(rows.total_weight / problem.total_weight, 0.03)
        theta, stream = _absorb(problem, theta, stream, rows, keeps, share)
        if not np.isfinite(theta).all():
            return
        yield theta


def _least_memory(layout: Layout) -> float:
    """Rows enough for the gates and experts to be determined."""
    return (
        layout.size / layout.pieces[0].shape[1] + layout.tree.n_leaves * layout.pieces[0].shape[1]
    )


@np.errstate(all="ignore")
def _absorb(
    problem: Problem,
    theta: np.ndarray,
    stream: Stream,
    block: Block,
    keeps: np.ndarray,
    prior_share: float,
) -> tuple[np.ndarray, Stream]:
    """One step. `keeps` (S, K) is the share of its past that each expert keeps."""
    layout = problem.layout
    sums = statistics(layout, theta, block, problem.min_spread)
    kept = keeps * stream.counts
    of_gates = kept.sum(axis=1, keepdims=True) / stream.counts.sum(axis=1, keepdims=True)
    curvatures = [
        (of_gates if piece.role == "gate" else keeps)[:, :, None, None] * old + new
        for piece, old, new in zip(layout.pieces, stream.curvatures, sums.curvatures, strict=True)
    ]
    point = problem.assess(theta, sums._replace(curvatures=tuple(curvatures)), prior_share)
    moved = problem.m_step(theta, problem.newton_step(point))
    is_plain = layout.model.family.least_squares and block.response.side is None
    if layout.dispersion and is_plain and layout.model.scale != "input":
        # Past rows count by the new σ. By the old, a σ that fell would let new rows outweigh them.
        before, after = (_row_curvatures(layout, vector) for vector in (theta, moved))
        for i in range(2):
            curvatures[i] = curvatures[i][:, :, :1] / before[i][:, :, :1] * after[i]
    return moved, stream._replace(curvatures=tuple(curvatures), counts=kept + sums.counts)


def _row_curvatures(layout: Layout, theta: np.ndarray) -> list[np.ndarray]:
    """Triangles (S, K, ·, 1) of the curvature in z and in s, where it is the same for all rows."""
    assert layout.dispersion is not None
    s = theta.take(layout.dispersion.index, axis=1)
    z = np.zeros((1, layout.model.family.n_targets, 1))
    matrices = layout.model.family.curvature(z, s.reshape(-1, *s.shape[2:]), z[0])
    triangles = [matrix[:, *triangle(matrix.shape[1])] for matrix in matrices]
    return [t.reshape(*s.shape[:2], -1, 1) if len(t) > 1 else t[None] for t in triangles]
