"""Varied ways to assign rows to experts. Each suits a different kind of regime."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from expertree.core.linear.block import Block
from expertree.core.linear.layout import Layout
from expertree.core.tree import Tree

LEAK = 1e-4
"""Every expert starts with a little of every row, so that none is empty or exactly determined."""


class Points(NamedTuple):
    """The units of a block, as plain points to split."""

    gate_inputs: np.ndarray  # (·, u)
    design: np.ndarray  # (p, u): the experts' inputs, under a row of ones
    y: np.ndarray  # (q, u): the targets, roughly on the scale of z

    @staticmethod
    def of(layout: Layout, block: Block) -> Points:
        y = layout.model.family.given(block.response).rough_scores(block.Y)
        if block.offset is not None:
            y = y - block.offset
        sizes = block.to_units(np.ones(y.shape[1]))
        design, y = (block.to_units(values) / sizes for values in (block.experts.X, y))
        return Points(block.gates.X[1:], design, y)

    def take(self, units: np.ndarray) -> Points:
        return Points(*(values.take(units, axis=1) for values in self))


Splitter = Callable[[Points, int, np.random.Generator], np.ndarray]
"""(units, number of parts, generator) → each unit's part."""


def by_inputs(points: Points, n: int, rng: np.random.Generator) -> np.ndarray:
    """Regions of the gate's inputs."""
    if not len(points.gate_inputs):
        return by_target(points, n, rng)
    return _clusters(points.gate_inputs, n, rng)


def by_one_input(points: Points, n: int, rng: np.random.Generator) -> np.ndarray:
    """Ranges of one input of the gate."""
    if not len(points.gate_inputs):
        return at_random(points, n, rng)
    return _slices(points.gate_inputs[rng.integers(len(points.gate_inputs))], n, rng)


def by_target(points: Points, n: int, rng: np.random.Generator) -> np.ndarray:
    """Clusters of the target, with a say of random size for the inputs."""
    say = rng.uniform(0, 1.5) / np.sqrt(len(points.design))
    return _clusters(np.concatenate([say * points.design[1:], _standardized(points.y)]), n, rng)


def by_residual(points: Points, n: int, rng: np.random.Generator) -> np.ndarray:
    """Layers above and below one plane."""
    return _slices(rng.normal(size=len(points.y)) @ _residuals(points, points), n, rng)


def by_noise(points: Points, n: int, rng: np.random.Generator) -> np.ndarray:
    """Rows near one plane, and rows far from it."""
    return _slices((_residuals(points, points) ** 2).sum(axis=0), n, rng)


def by_planes(points: Points, n: int, rng: np.random.Generator) -> np.ndarray:
    """The nearest of some planes, each through a handful of rows."""
    p, u = points.design.shape
    handfuls = (points.take(rng.integers(u, size=p + 1)) for _ in range(n))
    distances = [(_residuals(points, few) ** 2).sum(axis=0) for few in handfuls]
    return np.asarray(np.argmin(distances, axis=0))


def at_random(points: Points, n: int, rng: np.random.Generator) -> np.ndarray:
    return rng.integers(0, n, points.y.shape[1:])


SPLITTERS: tuple[Splitter, ...] = (
    by_target,
    by_residual,
    by_inputs,
    by_planes,
    by_one_input,
    by_noise,
    at_random,
)


def assign(
    tree: Tree, points: Points, splitter: Splitter | None, rng: np.random.Generator
) -> np.ndarray:
    """Each unit's leaf, from a split at every gate. With no `splitter`, each gate draws its own."""
    leaves = np.zeros(points.y.shape[1], int)
    if not tree.children or len(leaves) < 2:
        return leaves
    split = splitter or SPLITTERS[rng.integers(len(SPLITTERS))]
    parts, first = split(points, len(tree.children), rng), 0
    for part, child in enumerate(tree.children):
        units = np.flatnonzero(parts == part)
        leaves[units] = first + (
            assign(child, points.take(units), splitter, rng) if child.depth else 0
        )
        first += child.n_leaves
    return leaves


def one_hot(leaves: np.ndarray, n_leaves: int) -> np.ndarray:
    """An assignment (K, ...) from each unit's leaf (...)."""
    return leaky(1.0 * np.equal.outer(np.arange(n_leaves), leaves))


def leaky(assignment: np.ndarray) -> np.ndarray:
    padded = assignment + LEAK / len(assignment)
    return padded / padded.sum(axis=0)


def varied(tree: Tree, points: Points, n_starts: int, rng: np.random.Generator) -> np.ndarray:
    """Assignments (K, S, u) by each splitter in turn, and in a deep tree by mixtures of them."""
    turns = [*SPLITTERS, *[None] * (len(SPLITTERS) * (tree.depth > 1))]
    leaves = [assign(tree, points, turns[i % len(turns)], rng) for i in range(n_starts)]
    return one_hot(np.array(leaves), tree.n_leaves)


def nearly_even(centre: np.ndarray, layout: Layout, rng: np.random.Generator) -> np.ndarray:
    """θ with equal experts under gates that lean a little, so that the data break the tie."""
    theta = centre.copy()
    pieces = layout.gates if layout.gate_inputs else layout.pieces[:1]
    for piece in pieces if layout.gates else ():
        values = theta[..., piece.span]
        values += rng.normal(0, 0.3 / np.sqrt(piece.shape[2]), values.shape)
    return theta


def _clusters(points: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """A few steps of k-means from random rows: rough, so that starts differ."""
    centres = points[:, rng.integers(points.shape[1], size=n)].T
    centres = centres + rng.normal(0, 1e-3, centres.shape)
    for _ in range(3):
        parts = (centres @ points - 0.5 * np.vecdot(centres, centres)[:, None]).argmax(axis=0)
        members = parts == np.arange(n)[:, None]
        centres = (members @ points.T + 1e-3 * centres) / (members.sum(axis=1)[:, None] + 1e-3)
    return parts


def _slices(values: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Cut at random quantiles. Equal values stay together, unless that leaves a part empty."""
    shares = rng.dirichlet([3.0] * n)
    ranks = (shares.cumsum()[:-1] * (len(values) - 1)).astype(int)
    order = np.argsort(values)
    ordered = values[order]
    cuts = ordered[ranks].clip(max=np.nextafter(float(ordered[-1]), -np.inf))
    parts = np.searchsorted(cuts, values)
    if np.bincount(parts, minlength=n).min() == 0:
        parts[order] = np.searchsorted(ranks, np.arange(len(values)))
    return parts


def _residuals(points: Points, fitted_to: Points) -> np.ndarray:
    X = fitted_to.design
    coefficients = np.linalg.solve(X @ X.T + 1e-3 * np.eye(len(X)), X @ fitted_to.y.T)
    return points.y - coefficients.T @ points.design


def _standardized(values: np.ndarray) -> np.ndarray:
    return values / (values.std(axis=1, keepdims=True) + 1e-12)
