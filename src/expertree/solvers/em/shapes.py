"""Edits to a tree: a leaf more, a leaf fewer, and children in a standard order."""

from collections.abc import Callable

import numpy as np

from expertree.core.layers import Dense
from expertree.core.linear.layout import Layout
from expertree.core.tree import Tree
from expertree.solvers.em.problem import Problem


def with_gate_at(tree: Tree, leaf: int) -> Tree:
    """The leaf becomes a gate over two."""
    return _replaced(tree, leaf, [Tree.of(2)])


def with_sibling_of(tree: Tree, leaf: int) -> Tree:
    """The leaf's gate gets a new child, right after it."""
    return _replaced(tree, leaf, [Tree(), Tree()])


def without(tree: Tree, leaf: int) -> Tree:
    return _replaced(tree, leaf, [])


def _replaced(tree: Tree, leaf: int, new: list[Tree]) -> Tree:
    children, start = [] if tree.children else new, 0
    for child in tree.children:
        if not start <= leaf < start + child.n_leaves:
            children.append(child)
        else:
            children += [_replaced(child, leaf - start, new)] if child.children else new
        start += child.n_leaves
    return children[0] if len(children) == 1 else Tree(children)


def by_mean_target(
    problem: Problem, theta: np.ndarray, keep_shape: bool
) -> tuple[Layout, np.ndarray]:
    """The model in its standard order: by the mean first target, or class, of the rows held."""
    block = problem.sample
    family = problem.layout.model.family
    y = (family.rough_scores(block.Y) if family.has_classes else block.Y)[0]
    y = np.arange(len(block.Y)) @ block.Y if family.normalized else y
    if block.response.trials is not None:
        y = y / np.maximum(block.response.trials[0], 1)
    weights = block.to_rows(problem.posterior(theta)) + 1e-300
    sums, counts = weights @ y, weights.sum(axis=1)

    def mean(leaves: range) -> float:
        return sums[leaves].sum() / counts[leaves].sum()

    return in_order(problem.layout, theta, mean, keep_shape)


def in_order(
    layout: Layout, theta: np.ndarray, key: Callable[[range], float], keep_shape: bool
) -> tuple[Layout, np.ndarray]:
    """The same model, with each gate's children sorted by the `key` of the leaves under them.

    With `keep_shape`, only children of the same shape change places.
    """
    if not layout.gates:
        return layout, theta
    tree = layout.tree
    number = {path: n for n, (path, _, _) in enumerate(tree.nodes)}
    ranked: dict[tuple[int, ...], list[int]] = {}

    def arrange(path: tuple[int, ...], node: Tree) -> Tree:
        places = range(len(node.children))
        children = [arrange((*path, i), node.children[i]) for i in places]
        order = sorted(places, key=lambda i: key(tree.nodes[number[*path, i]][2]))
        if keep_shape:
            queues = {shape: [i for i in order if children[i] == shape] for shape in children}
            order = [queues[shape].pop(0) for shape in children]
        ranked[path] = order
        return Tree([children[i] for i in order])

    def old_node(path: tuple[int, ...]) -> int:
        old: tuple[int, ...] = ()
        for position in path:
            old = (*old, ranked[old][position])
        return number[old]

    ordered = layout.with_tree(arrange((), tree))
    nodes = ordered.tree.nodes
    edges = [old_node(path) - 1 for path, _, _ in nodes[1:]]
    leaf_paths = sorted(path for path, node, _ in nodes if not node.children)
    leaves = [tree.nodes[old_node(path)][2].start for path in leaf_paths]
    params = layout.params(theta)
    (W, b), (gate_W, gate_b), dispersion = params.experts[0], params.gates[0], params.dispersion
    params = params._replace(
        experts=(Dense(W[leaves], b[leaves]),),
        gates=(Dense(gate_W[edges], gate_b[edges]),),
        dispersion=dispersion if dispersion is None or len(dispersion) == 1 else dispersion[leaves],
    )
    return ordered, ordered.vector(params)
