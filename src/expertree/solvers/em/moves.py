"""Moves that leave a local optimum. Each changes the posterior H (K, u) into a new assignment."""

import numpy as np

from expertree.core.tree import Tree
from expertree.solvers.em.starts import SPLITTERS, Points, assign, leaky, one_hot


def propose(
    tree: Tree, points: Points, H: np.ndarray, n_moves: int, rng: np.random.Generator
) -> np.ndarray:
    """Assignments (K, S, u), from each kind of move in turn."""
    kinds = [reassign_pair, swap_in_region]
    kinds += [merge_and_split] * (tree.n_leaves > 2) + [reassign_branch] * (tree.depth > 1)
    moved = [kinds[i % len(kinds)](tree, points, H.copy(), rng) for i in range(n_moves)]
    return leaky(np.stack(moved, axis=1))


def merge_and_split(
    tree: Tree, points: Points, H: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Merge two experts that overlap, and use the one that is freed to split a third."""
    kept, freed = _overlapping_pair(H, rng)
    H[kept], H[freed] = H[kept] + H[freed], 0
    sizes = H.sum(axis=1) + 1e-9
    sizes[[kept, freed]] = 0
    return _reassign(Tree.of(2), points, H, [rng.choice(len(H), p=sizes / sizes.sum()), freed], rng)


def reassign_pair(
    tree: Tree, points: Points, H: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return _reassign(Tree.of(2), points, H, _overlapping_pair(H, rng), rng)


def reassign_branch(
    tree: Tree, points: Points, H: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    branches = [(node, leaves) for path, node, leaves in tree.nodes if path and node.children]
    branch, leaves = branches[rng.integers(len(branches))]
    return _reassign(branch, points, H, list(leaves), rng)


def swap_in_region(
    tree: Tree, points: Points, H: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Swap two experts on one side of a cut: lines that cross may be joined the wrong way round."""
    inputs = np.concatenate([points.design[1:], points.gate_inputs, points.y])
    values = inputs[rng.integers(len(inputs))]
    cut = values[rng.integers(len(values))]
    region = values >= cut if cut > np.median(values) else values <= cut
    a, b = rng.choice(len(H), 2, replace=False)
    H[a, region], H[b, region] = H[b, region], H[a, region]
    return H


def _overlapping_pair(H: np.ndarray, rng: np.random.Generator) -> list[int]:
    """Two experts, drawn by how alike their posteriors are, though any pair has a chance."""
    overlap = H @ H.T
    norms = np.sqrt(overlap.diagonal()) + 1e-12
    chance = (overlap / np.outer(norms, norms) + 0.3 / len(H)) * (1 - np.eye(len(H)))
    return list(divmod(int(rng.choice(chance.size, p=chance.ravel() / chance.sum())), len(H)))


def _reassign(
    branch: Tree, points: Points, H: np.ndarray, leaves: list[int], rng: np.random.Generator
) -> np.ndarray:
    """Pool the rows of some leaves, and share them out afresh."""
    pooled = H[leaves].sum(axis=0)
    units = np.flatnonzero(pooled > 0.3)
    parts = assign(branch, points.take(units), SPLITTERS[rng.integers(len(SPLITTERS))], rng)
    H[leaves] = pooled / len(leaves)
    H[np.array(leaves)[:, None], units] = pooled[units] * one_hot(parts, len(leaves))
    return H
