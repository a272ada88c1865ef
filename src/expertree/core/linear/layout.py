"""Where each free parameter lies in the vector θ, and how θ maps to the model's arrays."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from expertree.core.arrays import namespace
from expertree.core.layers import Dense
from expertree.core.linear.block import place_in_triangle
from expertree.core.mixture import Architecture, Params
from expertree.core.tree import Tree
from expertree.limits import check_limit


@dataclass(frozen=True, eq=False)
class Piece:
    """J linear maps from p inputs to d scores: the experts' locations or dispersions, or gates.

    The M-step treats each map on its own, unless `tied` makes some coefficients common to all.
    The first score of a softmax is held at 0, and is not among the d.
    """

    role: Literal["location", "dispersion", "varying", "gate"]
    start: int
    shape: tuple[int, int, int]  # (J, d, p)
    tied: tuple[int, ...] = ()  # Inputs whose coefficients all J maps share.
    first_edges: tuple[int, ...] = ()  # Of each gate.

    @cached_property
    def edges(self) -> np.ndarray:
        """(J, d + 1): the edges of each gate."""
        return np.add.outer(self.first_edges, range(self.shape[1] + 1))

    @property
    def free_edges(self) -> np.ndarray:
        return self.edges[:, 1:]

    @cached_property
    def index(self) -> np.ndarray:
        """Each coefficient's position in θ, shaped (J, d, p)."""
        index = np.arange(np.prod(self.shape)).reshape(self.shape)
        if self.tied:
            index[..., self.tied] = index[:1, :, self.tied]
            index = np.unique(index, return_inverse=True)[1].reshape(self.shape)
        return self.start + index

    @cached_property
    def span(self) -> slice:
        return slice(self.start, int(self.index.max()) + 1)

    def by_child(self, values: np.ndarray) -> np.ndarray:
        """From one row for each edge of the tree to (d + 1, J, ·), without a copy if it can."""
        first, last = self.edges[0, 0], self.edges[-1, -1]
        rows = values[first : last + 1] if last - first < self.edges.size else values[self.edges]
        return rows.reshape(*self.edges.shape, -1).swapaxes(0, 1)

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        """(J, S, d, p)."""
        return theta.take(self.index, axis=1).swapaxes(0, 1)

    def free_gradient(self, gradient: np.ndarray) -> np.ndarray:
        """From (S, J, d, p) to this piece's part of θ."""
        flat = gradient.reshape(len(gradient), -1)
        return flat @ self._ties.reshape(flat.shape[1], -1) if self.tied else flat

    def matrices(self, triangles: np.ndarray) -> np.ndarray:
        """(S, J, d p, d p), from triangles over scores and over inputs (S, J, ·, ·)."""
        return triangles.reshape(*triangles.shape[:2], -1).take(self._places, axis=2)

    def free_matrices(self, matrices: np.ndarray) -> np.ndarray:
        """The same, or one matrix for all maps where they are tied."""
        if not self.tied:
            return matrices
        ties = self._ties.reshape(-1, self._ties.shape[2])
        return (ties.T @ (matrices @ self._ties).reshape(len(matrices), *ties.shape))[:, None]

    @cached_property
    def _ties(self) -> np.ndarray:
        index = self.index.reshape(self.shape[0], -1, 1)
        return (index == np.arange(self.start, self.span.stop)).astype(float)

    @cached_property
    def _places(self) -> np.ndarray:
        _, d, p = self.shape
        scores, inputs = place_in_triangle(d), place_in_triangle(p)
        places = scores[:, None, :, None] * (p * (p + 1) // 2) + inputs[None, :, None, :]
        return places.reshape(d * p, d * p)


@dataclass(frozen=True)
class Layout:
    """The free parameters of a linear model. Input 0 of every map is the constant."""

    model: Architecture
    n_inputs: int
    shared_inputs: tuple[int, ...] = ()  # Rows of X whose coefficients all experts share.

    def __reduce__(self) -> tuple[type, tuple[Architecture, int, tuple[int, ...]]]:
        return Layout, (self.model, self.n_inputs, self.shared_inputs)  # Without the caches.

    @property
    def tree(self) -> Tree:
        return self.model.tree

    def with_tree(self, tree: Tree) -> Layout:
        return self if tree == self.tree else replace(self, model=replace(self.model, tree=tree))

    @property
    def expert_inputs(self) -> tuple[int, ...]:
        inputs = self.model.expert_inputs
        return tuple(range(self.n_inputs)) if inputs is None else inputs

    @property
    def gate_inputs(self) -> tuple[int, ...]:
        inputs = self.model.gate_inputs
        return tuple(range(self.n_inputs)) if inputs is None else inputs

    @cached_property
    def pieces(self) -> tuple[Piece, ...]:
        """The locations, any free or varying dispersion scores, then the gates of each width."""
        model, family, K = self.model, self.model.family, self.tree.n_leaves
        p, pieces = len(self.expert_inputs) + 1, list[Piece]()

        def add(piece: Piece) -> None:
            J, d, p = piece.shape
            size = J * J * (d * p) ** 2 if piece.tied else J * (d * p) ** 2
            check_limit("second derivatives in one EM step", size)
            pieces.append(replace(piece, start=pieces[-1].span.stop if pieces else 0))

        tied = tuple(self.expert_inputs.index(row) + 1 for row in self.shared_inputs)
        add(Piece("location", 0, (K, family.n_targets - family.normalized, p), tied))
        if (r := family.n_dispersion - family.n_varying) and model.scale != "fixed":
            shape = (K, r, p if model.scale == "input" else 1)
            add(Piece("dispersion", 0, shape, (0,) if model.scale == "shared" else ()))
        if family.n_varying:
            add(Piece("varying", 0, (K, family.n_varying, p), tied))
        for width in sorted({len(gate) for gate in self.tree.gates}):
            firsts = tuple(gate.start for gate in self.tree.gates if len(gate) == width)
            add(Piece("gate", 0, (len(firsts), width - 1, len(self.gate_inputs) + 1), (), firsts))
        return tuple(pieces)

    @cached_property
    def dispersion(self) -> Piece | None:
        return next((piece for piece in self.pieces if piece.role == "dispersion"), None)

    @cached_property
    def varying(self) -> Piece | None:
        return next((piece for piece in self.pieces if piece.role == "varying"), None)

    @cached_property
    def gates(self) -> tuple[Piece, ...]:
        return tuple(piece for piece in self.pieces if piece.role == "gate")

    @cached_property
    def free_edges(self) -> np.ndarray:
        """The edges that have coefficients, in the order of θ."""
        return np.concatenate([piece.free_edges.ravel() for piece in self.gates])

    @cached_property
    def size(self) -> int:
        """P, the number of free parameters."""
        return self.pieces[-1].span.stop

    @cached_property
    def has_spread(self) -> bool:
        """Whether experts have a free σ, by which the likelihood could grow without bound."""
        return self.dispersion is not None and not self.model.family.discrete

    def inputs_of(self, piece: Piece) -> tuple[int, ...]:
        """The rows of X that a piece has slopes for."""
        inputs = self.gate_inputs if piece.role == "gate" else self.expert_inputs
        return inputs[: piece.shape[2] - 1]

    def slopes_of(self, inputs: Collection[int] | None) -> np.ndarray:
        """(P,): whether a parameter is a slope of one of these inputs, or of any."""
        is_slope = np.zeros(self.size, bool)
        for piece in self.pieces:
            own = [inputs is None or row in inputs for row in self.inputs_of(piece)]
            is_slope[piece.index[..., [False, *own]]] = True
        return is_slope

    def adopted(self, other: Layout, theta: np.ndarray) -> np.ndarray:
        """θ of the same tree with `other` inputs. Slopes that it lacks are 0."""
        adopted = np.zeros(self.size)
        for new, old in zip(self.pieces, other.pieces, strict=True):
            inputs = (-1, *self.inputs_of(new)), (-1, *other.inputs_of(old))
            _, here, there = np.intersect1d(*inputs, return_indices=True)
            adopted[new.index[..., here]] = theta[old.index[..., there]]
        return adopted

    def locations(self, theta: np.ndarray) -> np.ndarray:
        """The coefficients of z, shaped (K, S, q, p)."""
        free = self.pieces[0].coefficients(theta)
        if not self.model.family.normalized:
            return free
        xp = namespace(theta)
        return xp.concatenate([xp.zeros_like(free[:, :, :1]), free], axis=2)

    def edge_coefficients(self, theta: np.ndarray) -> np.ndarray:
        """The coefficients of every edge's score, shaped (E, S, p)."""
        xp = namespace(theta)
        with_zero = xp.concatenate([theta, xp.zeros((len(theta), 1))], axis=1)
        return with_zero.take(self._edge_index, axis=1).swapaxes(0, 1)

    @cached_property
    def _edge_index(self) -> np.ndarray:
        """(E, p): positions in θ, and one past its end for each gate's first edge."""
        index = np.full((self.tree.n_edges, len(self.gate_inputs) + 1), self.size)
        for piece in self.gates:
            index[piece.free_edges] = piece.index
        return index

    def params(self, theta: np.ndarray) -> Params:
        """One vector (P,) as the arrays that the forward pass takes."""
        experts, dispersion = self.locations(theta[None])[:, 0], None
        if self.dispersion is not None:
            dispersion = theta[self.dispersion.index]
            if self.model.scale == "input":
                experts, dispersion = np.concatenate([experts, dispersion], axis=1), None
            elif self.model.scale == "shared":
                dispersion = dispersion[:1]
        if self.varying is not None:
            experts = np.concatenate([experts, theta[self.varying.index]], axis=1)
        gates = (_dense(self.edge_coefficients(theta[None])[:, 0]),) if self.gates else ()
        return Params((_dense(experts),), gates, dispersion)

    def vector(self, params: Params) -> np.ndarray:
        """Undo `params`. A softmax may have any first score."""
        theta, family = np.empty(self.size), self.model.family
        experts = _matrix(params.experts[0])
        z, s = experts[:, : family.n_targets], experts[:, family.n_targets :]
        theta[self.pieces[0].index] = z[:, 1:] - z[:, :1] if family.normalized else z
        if self.dispersion is not None:
            own = (
                s[:, : self.dispersion.shape[1]] if params.dispersion is None else params.dispersion
            )
            theta[self.dispersion.index] = own
        if self.varying is not None:
            theta[self.varying.index] = s[:, -family.n_varying :]
        for piece in self.gates:
            scores = _matrix(params.gates[0])[piece.edges]
            theta[piece.index] = scores[:, 1:] - scores[:, :1]
        return theta


def _dense(matrix: np.ndarray) -> Dense:
    return Dense(matrix[..., 1:].copy(), matrix[..., :1].copy())


def _matrix(layer: Dense) -> np.ndarray:
    return np.concatenate([layer.bias, layer.weight], axis=-1)
