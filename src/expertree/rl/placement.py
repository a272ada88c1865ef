"""A value function's start: gates that share the box of scaled states out among the experts."""

from dataclasses import replace

import numpy as np

from expertree.core.initialize import random_network
from expertree.core.layers import Dense
from expertree.core.mixture import Params
from expertree.core.tree import Tree
from expertree.solvers.td.traces import Geometry, ValueLayout

# The first two are divided by √n and by n. In many dimensions the experts lie far apart, and must
# blend more softly and lean less on their slopes.
SHARPNESS = 7.8
SLOPE_STEP = 9.6
UPPER_SHARPNESS = 2.4
"""Gates above other gates are sharper, or their blur would cover whole experts."""

POINTS_PER_LEAF = 64
MAX_SAMPLED_NUMBERS = 2**20


def place(
    layout: ValueLayout, is_given: np.ndarray, rng: np.random.Generator
) -> tuple[Params, Geometry]:
    """Parameters whose value is 0 everywhere, and the geometry in which they learn."""
    tree, n = layout.model.tree, layout.widths[0]
    *hidden, last = random_network(layout.widths, rng, (tree.n_leaves,), output_gain=0.0)
    centre, spacing = _nested_centres(tree, n, rng)
    is_leaf = np.array([not node.children for _, node, _ in tree.nodes])
    first_leaf = np.array([leaves.start for _, _, leaves in tree.nodes])
    leaves = np.flatnonzero(is_leaf)[np.argsort(first_leaf[is_leaf])]
    geometry = Geometry(
        np.concatenate([centre[leaves], centre[1:]]),
        np.concatenate([SLOPE_STEP / n / spacing[leaves], 1 / spacing[1:]]),
        is_given,
    )

    if hidden:  # Each expert's units bend within its own region.
        W, b = hidden[0]
        W = W * np.sqrt(n if layout.discrete else SLOPE_STEP / spacing[leaves, None])
        hidden[0] = Dense(W, rng.normal(size=b.shape) - W @ centre[leaves, :, None])
    if not tree.n_edges:
        return Params((*hidden, last)), geometry

    # Siblings score −½ β ‖x − centre‖², less the term in x² that they all share.
    is_upper = np.array([node.depth > 1 for _, node, _ in tree.nodes if node.children])
    sharpness = SHARPNESS / np.sqrt(n) * np.where(is_upper, UPPER_SHARPNESS, 1)[tree.gate_of_edge]
    beta = sharpness[:, None] / spacing[1:]
    gates = Dense(beta * centre[1:], -0.5 * beta * (centre[1:] ** 2).sum(axis=1, keepdims=True))
    return Params((*hidden, last), (gates,)), geometry


def place_along(
    layout: ValueLayout, is_given: np.ndarray, used: np.ndarray, rng: np.random.Generator
) -> tuple[Params, Geometry]:
    """The same over the `used` inputs alone. The others get no weight, and will not learn any."""
    narrow = replace(layout, widths=(int(used.sum()), *layout.widths[1:]))
    params, (centre, stiffness, _) = place(narrow, is_given, rng)
    spread = np.eye(len(used))[used]
    experts, gates = (
        (network[0]._replace(weight=network[0].weight @ spread), *network[1:])
        for network in params[:2]
    )
    return Params(experts, gates), Geometry(centre @ spread, stiffness * used, is_given)


def _nested_centres(tree: Tree, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each node's centre, and its gate's mean squared distance between neighbouring children."""
    n_points = min(POINTS_PER_LEAF * tree.n_leaves, MAX_SAMPLED_NUMBERS // n)
    finest = tree.n_leaves ** (-1 / n) / 2  # A quarter of the spacing on an even grid.
    cells, centres, spacings = [rng.uniform(-1, 1, (n_points, n))], [np.zeros(n)], [1.0]
    for position, (_, node, _) in enumerate(tree.nodes):
        k, points = len(node.children), cells[position]
        if not k:
            continue
        # Deep in an uneven tree, a cell runs out of points.
        more = rng.normal(centres[position], finest, (max(0, 4 * k - len(points)), n))
        points = np.concatenate([points, more])
        means, labels = _k_means(points, k)
        nearest = np.sort(_squared_distances(means, means), axis=1)[:, 1]
        cells += [points[labels == child] for child in range(k)]
        centres += list(means)
        spacings += [max(nearest.mean(), finest**2)] * k
    return np.array(centres), np.array(spacings)[:, None]


def _k_means(points: np.ndarray, k: int, rounds: int = 10) -> tuple[np.ndarray, np.ndarray]:
    means = points[:k].copy()  # The points come in random order.
    for _ in range(rounds):
        labels = _squared_distances(points, means).argmin(axis=1)
        for label in np.unique(labels):
            means[label] = points[labels == label].mean(axis=0)
    return means, labels


def _squared_distances(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    return (A * A).sum(axis=1, keepdims=True) - 2 * A @ B.T + (B * B).sum(axis=1)
