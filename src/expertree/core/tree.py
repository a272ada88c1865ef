"""The shape of the tree, and the passes through its gates.

Every node but the root hangs from one *edge*. Edges are numbered breadth first, so a gate's edges
are consecutive, and one (E, m) array holds the scores of all gates. Leaves run left to right.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from expertree.core.arrays import Array, log_softmax, logsumexp, namespace
from expertree.limits import check_limit


@dataclass(frozen=True, init=False, repr=False)
class Tree:
    """A node and all below it. `Tree()` is one expert, and `Tree(children)` a gate over them.

    Parameters
    ----------
    children : list, default=()
        Each is a tree, a list of children, or a number of experts under one gate (1 is a leaf).

    Examples
    --------
    >>> Tree([1, [2, 3]]).n_leaves
    6
    """

    children: tuple[Tree, ...]

    def __init__(self, children: Sequence[Any] = ()) -> None:
        if len(children) == 1:
            raise ValueError("A gate of the tree needs at least two children.")
        nodes = (Tree(child) if isinstance(child, list) else Tree.of(child) for child in children)
        object.__setattr__(self, "children", tuple(nodes))
        check_limit("experts", self.n_leaves)
        check_limit("tree levels", self.depth)

    @staticmethod
    def of(shape: Any) -> Tree:
        """The tree for a number of experts, or for a number of children on each level."""
        if isinstance(shape, Tree):
            return shape
        levels = list(shape) if isinstance(shape, tuple | list) else [shape]
        if not all(isinstance(width, Integral) and int(width) >= 1 for width in levels):
            raise ValueError(
                f"tree must be a number of experts, a tuple of children per level such as (2, 3), "
                f"or a Tree, not {shape!r}."
            )
        check_limit("experts", math.prod(map(int, levels)))
        tree = Tree()
        for width in reversed(levels):
            if width > 1:
                tree = Tree([tree] * width)
        return tree

    def __repr__(self) -> str:
        return f"Tree({self._as_list()})" if self.children else "Tree()"

    def _as_list(self) -> list[Any]:
        return [child._as_list() if child.depth > 1 else child.n_leaves for child in self.children]

    @cached_property
    def n_leaves(self) -> int:
        return sum(child.n_leaves for child in self.children) or 1

    @cached_property
    def depth(self) -> int:
        return max((child.depth + 1 for child in self.children), default=0)

    @cached_property
    def nodes(self) -> tuple[tuple[tuple[int, ...], Tree, range], ...]:
        """(path from the root, subtree, leaves under it), breadth first. Edge e ends at e + 1."""
        nodes: list[tuple[tuple[int, ...], Tree, range]] = [((), self, range(self.n_leaves))]
        for path, node, leaves in nodes:  # The list grows as it is read.
            start = leaves.start
            for position, child in enumerate(node.children):
                nodes.append(((*path, position), child, range(start, start + child.n_leaves)))
                start += child.n_leaves
        return tuple(nodes)

    @cached_property
    def n_edges(self) -> int:
        return len(self.nodes) - 1

    @cached_property
    def gates(self) -> tuple[range, ...]:
        """The edges of each gate, breadth first."""
        widths = [len(node.children) for _, node, _ in self.nodes if node.children]
        ends = np.cumsum(widths).tolist()
        return tuple(range(end - width, end) for end, width in zip(ends, widths, strict=True))

    @cached_property
    def gate_of_edge(self) -> np.ndarray:
        return np.array([gate for gate, edges in enumerate(self.gates) for _ in edges], np.int32)

    @cached_property
    def below_edge(self) -> np.ndarray:
        """The path matrix (E, K): 1 where the leaf lies under the edge."""
        below = np.zeros((self.n_edges, self.n_leaves), np.float32)
        for edge, (_, _, leaves) in enumerate(self.nodes[1:]):
            below[edge, leaves] = 1
        return below

    @cached_property
    def below_parent(self) -> np.ndarray:
        """(E, K): 1 where the leaf lies under the gate that the edge starts from."""
        below_gate = np.array([self.below_edge[edges].sum(axis=0) for edges in self.gates])
        return below_gate[self.gate_of_edge]

    @cached_property
    def sibling_grid(self) -> tuple[np.ndarray, np.ndarray]:
        """Each gate's edges, padded to one width (G, C), and −∞ where they are padding."""
        width = max(map(len, self.gates))
        edges = np.array([[gate.start + c for c in range(width)] for gate in self.gates])
        is_real = edges < np.array([[gate.stop] for gate in self.gates])
        return (edges * is_real).astype(np.int32), np.where(is_real, 0, -np.inf).astype(np.float32)


type Shape = int | Sequence[int] | Tree
"""A tree as a user gives it: a number of experts, the children on each level, or a `Tree`."""


def gates_forward(tree: Tree, scores: Array) -> tuple[Array, Array]:
    """log g (E, m), a softmax over siblings, and log π (K, m), its sum along each leaf's path."""
    if tree.depth == 1:
        log_share = log_softmax(scores, axis=0)
        return log_share, log_share
    edges, padding = tree.sibling_grid
    if edges.size == tree.n_edges:  # No padding, so the grid is only a reshape.
        log_share = log_softmax(scores.reshape(*edges.shape, -1), axis=1).reshape(scores.shape)
    else:
        log_total = logsumexp(scores[edges] + padding[:, :, None], axis=1)
        log_share = scores - log_total[tree.gate_of_edge, 0]
    return log_share, tree.below_edge.T @ log_share


def gates_backward(tree: Tree, log_share: Array, u: Array) -> Array:
    """∂J/∂s(c|a) = U_c − g(c|a) U_a, where U sums u = ∂J/∂log π over a node's leaves."""
    share = namespace(log_share).exp(log_share)
    if tree.depth == 1:
        return u - share * u.sum(axis=0)
    return tree.below_edge @ u - share * (tree.below_parent @ u)
