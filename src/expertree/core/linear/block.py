"""A block of rows, arranged for sums of products."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from expertree.core.arrays import Array, map_arrays, namespace
from expertree.core.mixture import Batch
from expertree.core.response import Response

MAX_PRODUCT_INPUTS = 64
"""With more inputs than this, their pairwise products take more room than they save time."""

GOLDEN_STEP = np.uint32(2654435769)
"""2³² over the golden ratio. Its multiples wrap round evenly, in step with no cycle in the rows."""


class Design(NamedTuple):
    """Inputs under a row of ones, perhaps with the product of every pair of rows."""

    X: np.ndarray  # (p, m)
    products: np.ndarray | None = None  # (p (p + 1) / 2, m)
    drawn: np.ndarray | None = None  # The columns that `products` stands on, if not all.

    @staticmethod
    def of(X: np.ndarray, inputs: tuple[int, ...] | None) -> Design:
        chosen = X if inputs is None else X[list(inputs)]
        design = np.ones((len(chosen) + 1, X.shape[1]))
        design[1:] = chosen
        return Design(design)

    def with_products(self, share: float = 1.0) -> Design:
        """With a `share` under 1, `gram` is an estimate from about that share of the columns."""
        p, m = self.X.shape
        if p > MAX_PRODUCT_INPUTS or (share == 1 and self.products is not None):
            return self
        if share == 1:
            return Design(self.X, pair_products(self.X, self.X))
        # Long columns are likelier to be drawn, so those of a rare category always are.
        chance = np.minimum(0.5 * share * (1 + np.einsum("ij,ij->j", self.X, self.X) / p), 1)
        drawn = np.flatnonzero(np.arange(m, dtype=np.uint32) * GOLDEN_STEP < 2.0**32 * chance)
        X = self.X.take(drawn, axis=1)
        return Design(self.X, pair_products(X / chance[drawn], X), drawn)

    def thin(self, values: np.ndarray) -> np.ndarray:
        """The entries of `values` (..., m) that `gram` has a use for."""
        return values if self.drawn is None else values.take(self.drawn, axis=-1)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """The upper triangle of Σ w x xᵀ, for each row of weights that went through `thin`."""
        flat = weights.reshape(-1, weights.shape[-1])
        if self.products is not None:
            sums = flat @ self.products.T
        else:
            upper = triangle(len(self.X))
            sums = namespace(flat).stack([self._weighted_square(w)[upper] for w in flat])
        return sums.reshape(*weights.shape[:-1], -1)

    def _weighted_square(self, weight: Array) -> Array:
        """As a matrix times its own transpose it takes half the work."""
        if namespace(weight) is not np or weight.min() < 0:
            return (self.X * weight) @ self.X.T
        root = self.X * np.sqrt(weight)
        return root @ root.T


class Block(NamedTuple):
    """m rows, which make up u units. A unit picks one expert: it is a row, or a group of rows."""

    experts: Design  # m columns
    gates: Design  # u columns; the very same object where it equals `experts`
    response: Response
    weight: np.ndarray | None  # (m,)
    offset: np.ndarray | None  # (1, m)
    bounds: np.ndarray | None  # (u + 1,): group i is the rows from bounds[i] to bounds[i + 1]
    relative: np.ndarray | None = None  # (m,) the factor of each weight that counts no rows

    @staticmethod
    def of(
        batch: Batch,
        expert_inputs: tuple[int, ...] | None,
        gate_inputs: tuple[int, ...] | None,
        bounds: np.ndarray | None = None,
        relative: np.ndarray | None = None,
    ) -> Block:
        gates = experts = Design.of(batch.X, expert_inputs)
        if bounds is not None:
            gates = Design.of(batch.X[:, bounds[:-1]], gate_inputs)
        elif gate_inputs != expert_inputs:
            gates = Design.of(batch.X, gate_inputs)
        response, weight, offset = map_arrays(np.ascontiguousarray, tuple(batch[1:]))
        return Block(experts, gates, response, weight, offset, bounds, relative)

    @property
    def Y(self) -> np.ndarray:
        """The targets (q, m)."""
        assert self.response.value is not None
        return self.response.value

    @property
    def n_units(self) -> int:
        return self.gates.X.shape[1]

    @property
    def unit_weight(self) -> np.ndarray | None:
        """Weights count rows. A group counts once, and its rows' weights enter its density."""
        return self.weight if self.bounds is None else None

    @property
    def total_weight(self) -> float:
        return float(self.Y.shape[1] if self.weight is None else self.weight.sum())

    def before_and_at_entry(self) -> tuple[Block, Block]:
        """The two blocks whose likelihoods have that of a truncated one as their ratio."""
        own = self.response._replace(entry=None), self.response.at_entry(self.Y)
        return self._replace(response=own[0]), self._replace(response=own[1])

    def with_products(self, share: float = 1.0) -> Block:
        experts = self.experts.with_products(share)
        gates = experts if self.gates is self.experts else self.gates.with_products(share)
        return self._replace(experts=experts, gates=gates)

    def without_products(self) -> Block:
        experts = Design(self.experts.X)
        gates = experts if self.gates is self.experts else Design(self.gates.X)
        return self._replace(experts=experts, gates=gates)

    def take(self, units: slice | np.ndarray) -> Block:
        rows, bounds = units, None
        if self.bounds is not None:
            rows, bounds = rows_of_groups(self.bounds, units)
        experts = map_arrays(lambda array: _columns(array, rows), self.experts)
        gates = experts
        if self.gates is not self.experts:
            gates = map_arrays(lambda array: _columns(array, units), self.gates)
        own = self.response, self.weight, self.offset, self.relative
        response, weight, offset, relative = map_arrays(lambda array: _columns(array, rows), own)
        return Block(experts, gates, response, weight, offset, bounds, relative)

    def to_units(self, values: np.ndarray) -> np.ndarray:
        """From (..., m) to (..., u): each group's weighted sum."""
        if self.bounds is None:
            return values
        weighted = values if self.weight is None else values * self.weight
        return np.add.reduceat(weighted, self.bounds[:-1], axis=-1)

    def to_rows(self, values: np.ndarray) -> np.ndarray:
        """From (..., u) to (..., m): each row gets its unit's value, times its own weight."""
        if self.bounds is not None:
            values = np.repeat(values, np.diff(self.bounds), axis=-1)
        return values if self.weight is None else values * self.weight


def rows_of_groups(bounds: np.ndarray, groups: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of some groups, and those groups' bounds among them."""
    starts = bounds[:-1][groups]
    sizes = bounds[1:][groups] - starts
    new_bounds = np.concatenate([[0], np.cumsum(sizes)])
    return np.repeat(starts - new_bounds[:-1], sizes) + np.arange(new_bounds[-1]), new_bounds


def pair_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a[i] b[j] for all i ≤ j, along the first axis and in the order of `triangle`."""
    n, end = len(a), 0
    if namespace(a) is not np:  # XLA fuses these copies away.
        return a[triangle(n)[0]] * b[triangle(n)[1]]
    products = np.empty((n * (n + 1) // 2, *a.shape[1:]), a.dtype)
    for i in range(n):
        end += n - i
        np.multiply(a[i], b[i:], out=products[end - n + i : end])
    return products


def add_at(array: Array, index: Any, values: Array) -> Array:
    """`array[index] += values`, which JAX does on a copy."""
    if namespace(array) is not np:
        return array.at[index].add(values)
    array[index] += values
    return array


@cache
def triangle(n: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of a matrix's upper triangle."""
    return np.triu_indices(n)


@cache
def place_in_triangle(n: int) -> np.ndarray:
    """For each entry of a symmetric matrix, its position in `triangle`."""
    i, j = triangle(n)
    place = np.empty((n, n), int)
    place[i, j] = place[j, i] = np.arange(len(i))
    return place


def _columns(array: np.ndarray, index: slice | np.ndarray) -> np.ndarray:
    return array[..., index] if isinstance(index, slice) else array.take(index, axis=-1)
