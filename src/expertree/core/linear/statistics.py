"""The E-step on one block of rows, and the sums that the M-step needs."""

from typing import NamedTuple

import numpy as np

from expertree.core.arrays import Array, namespace
from expertree.core.linear.block import (
    Block,
    Design,
    add_at,
    pair_products,
    place_in_triangle,
    triangle,
)
from expertree.core.linear.layout import Layout, Piece
from expertree.core.mixture import posterior
from expertree.core.response import EXACT
from expertree.core.tree import gates_forward


class Expectation(NamedTuple):
    """The E-step for S parameter vectors. Families see their experts as one stack of K S."""

    z: np.ndarray  # (K S, q, m)
    s: Array  # (K S, r, m), with length 1 where it does not vary
    log_share: np.ndarray | None  # (E, S u)
    log_likelihood: np.ndarray  # (S, u)
    H: np.ndarray  # (K, S, u)


class Statistics(NamedTuple):
    """Sums over rows. Derivatives are of −log-likelihood, and come one for each `Piece`."""

    log_likelihood: np.ndarray  # (S,)
    counts: np.ndarray  # (S, K): Σ H
    gradients: tuple[np.ndarray, ...]  # (S, J, d, p)
    curvatures: tuple[np.ndarray, ...]  # (S, J, ·, ·) of the complete data, as triangles
    log_spreads: np.ndarray | None  # (S, K, q): Σ H log σ


def expect(
    layout: Layout,
    theta: np.ndarray,
    block: Block,
    min_spread: np.ndarray | None = None,
    assignment: np.ndarray | None = None,
) -> Expectation:
    """Score every row, and find the posterior H of every unit.

    `min_spread` (q, 1) counts each target as blurred by that much noise, which keeps σ above it.
    An `assignment` (K, S, u) replaces H, and the log-likelihood is then that of the complete data.
    """
    model, tree, S = layout.model, layout.tree, len(theta)
    z = _scores(layout.locations(theta), block.experts.X)
    if block.offset is not None:
        z += block.offset
    s = _dispersions(layout, theta, block)
    log_density = model.family.given(block.response).log_density(z, s, block.Y)
    if min_spread is not None:
        log_density -= 0.5 * _blur(s, min_spread).sum(axis=1)
    log_density = block.to_units(log_density).reshape(tree.n_leaves, -1)

    log_share, log_prior = None, np.zeros((1, 1))
    if layout.gates:
        W = layout.edge_coefficients(theta)
        scores = W.reshape(-1, W.shape[2]) @ block.gates.X
        log_share, log_prior = gates_forward(tree, scores.reshape(tree.n_edges, -1))
    if assignment is None:
        log_likelihood, H = posterior(log_prior, log_density)
    else:
        H = assignment.reshape(tree.n_leaves, -1)
        log_likelihood = (H * (log_prior + log_density)).sum(axis=0)
    return Expectation(z, s, log_share, log_likelihood.reshape(S, -1), H.reshape(len(H), S, -1))


def log_likelihood(layout: Layout, theta: np.ndarray, block: Block) -> np.ndarray:
    """(S,), with all constants and no penalty."""
    if block.response.entry is not None:
        return np.subtract(
            *(log_likelihood(layout, theta, one) for one in block.before_and_at_entry())
        )
    return _total(expect(layout, theta, block).log_likelihood, block.unit_weight)


def likelihood_and_entropy(layout: Layout, theta: np.ndarray, block: Block) -> np.ndarray:
    """(2, S). The entropy, −Σ H log H, is how unsure the model is of which expert made what."""
    H = expect(layout, theta, block).H
    entropy = -(H * np.log(np.maximum(H, 1e-300))).sum(axis=0)
    return np.array([log_likelihood(layout, theta, block), _total(entropy, block.unit_weight)])


def exact_weight(layout: Layout, theta: np.ndarray, block: Block) -> np.ndarray:
    """Of the rows that have a density, and so a unit, unlike the censored ones."""
    side = block.response.side
    return (
        np.array(block.total_weight)
        if side is None
        else _total(1.0 * (side == EXACT), block.weight)[0]
    )


def statistics(
    layout: Layout,
    theta: np.ndarray,
    block: Block,
    min_spread: np.ndarray | None = None,
    assignment: np.ndarray | None = None,
    curvature_share: float = 1.0,
) -> Statistics:
    """One E-step, and the gradient and curvature of every weighted fit that it sets.

    The curvature only steers, so it may be estimated from a share of the rows.
    """
    if block.response.entry is not None:  # The curvature stays that of the numerator.
        whole, entered = block.before_and_at_entry()
        full = statistics(layout, theta, whole, min_spread, assignment, curvature_share)
        less = statistics(layout, theta, entered, None, assignment, curvature_share)
        gradients = tuple(a - b for a, b in zip(full.gradients, less.gradients, strict=True))
        return full._replace(
            log_likelihood=full.log_likelihood - less.log_likelihood, gradients=gradients
        )
    family, K, S = layout.model.family.given(block.response), layout.tree.n_leaves, len(theta)
    if K * S * family.n_targets > 2:  # Fewer Gram matrices do not repay the products.
        block = block.with_products(curvature_share)
    z, s, log_share, log_likelihood, H = expect(layout, theta, block, min_spread, assignment)
    weights = block.to_rows(H).reshape(K * S, 1, -1)
    counts = weights.sum(axis=2, keepdims=True)

    ds: Array
    dz, ds = family.gradient(z, s, block.Y)
    of_z, of_s = family.curvature(z, s, block.Y)
    free = slice(int(family.normalized), None)
    sums = [_expert_sums(dz[:, free], of_z[:, free, free], weights, counts, block.experts)]
    log_spreads = None
    if layout.dispersion is not None:
        design = block.experts if layout.model.scale == "input" else None
        r = layout.dispersion.shape[1]
        gradient, curvature = _expert_sums(ds[:, :r], of_s[:, :r, :r], weights, counts, design)
        if min_spread is not None:
            blur = _gradient_sum(_blur(s, min_spread), weights, counts, design)
            gradient = add_at(gradient, np.s_[:, : family.n_targets], -blur)
        sums.append((gradient, curvature))
        log_spreads = _by_start(
            _gradient_sum(s[:, : family.n_targets], weights, counts, None)[..., 0], S
        )
    if n := family.n_varying:
        sums.append(_expert_sums(ds[:, -n:], of_s[:, -n:, -n:], weights, counts, block.experts))
    sums = [(_by_start(gradient, S), _by_start(curvature, S)) for gradient, curvature in sums]

    if log_share is not None:
        H = (H if block.unit_weight is None else H * block.unit_weight).reshape(K, -1)
        reached = H if layout.tree.depth == 1 else layout.tree.below_edge @ H
        sums += [gate_sums(piece, log_share, reached, block.gates) for piece in layout.gates]
    gradients, curvatures = zip(*sums, strict=True)
    total = _total(log_likelihood, block.unit_weight)
    return Statistics(total, counts.reshape(K, S).T, gradients, curvatures, log_spreads)


def _expert_sums(
    gradient: np.ndarray,
    curvature: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    design: Design | None,
) -> tuple[np.ndarray, np.ndarray]:
    """From derivatives by scores to derivatives by coefficients. No design is the constant."""
    d = gradient.shape[1]
    pairs = curvature[:, 0] if d == 1 else curvature[:, *triangle(d)]
    if design is None:
        summed = _gradient_sum(pairs, weights, counts, None)
    elif pairs.shape[2] == 1:  # One Gram matrix serves every pair of scores.
        summed = pairs * design.gram(design.thin(weights))
    else:
        summed = design.gram(design.thin(weights) * design.thin(pairs))
    return _gradient_sum(gradient, weights, counts, design), summed


def _gradient_sum(
    values: np.ndarray, weights: np.ndarray, counts: np.ndarray, design: Design | None
) -> np.ndarray:
    """Σ weight × value × x, from (n, d, m) to (n, d, p)."""
    n, d, m = values.shape
    if design is not None:
        return ((weights * values).reshape(n * d, -1) @ design.X.T).reshape(n, d, -1)
    return values * counts if m == 1 else namespace(weights).vecdot(values, weights)[..., None]


def gate_sums(
    piece: Piece, log_share: np.ndarray, reached: np.ndarray, design: Design
) -> tuple[np.ndarray, np.ndarray]:
    """Multinomial fits with weights H_a and targets h(c|a). `reached` (E, S u) is H_c."""
    (J, d, p), u = piece.shape, design.X.shape[1]
    share, reached = (
        namespace(log_share).exp(piece.by_child(log_share)[1:]),
        piece.by_child(reached),
    )
    expected = share * reached.sum(axis=0)
    gradient = (expected - reached[1:]).reshape(-1, u) @ design.X.T
    expected, share = (design.thin(v.reshape(d, J, -1, u)) for v in (expected, share))
    pairs = add_at(pair_products(expected, -share), place_in_triangle(d).diagonal(), expected)
    curvature = design.gram(pairs)
    return gradient.reshape(d, J, -1, p).swapaxes(0, 2), curvature.swapaxes(0, 2)


def _scores(coefficients: np.ndarray, X: np.ndarray) -> np.ndarray:
    K, S, d, p = coefficients.shape
    return (coefficients.reshape(-1, p) @ X).reshape(K * S, d, -1)


def _dispersions(layout: Layout, theta: np.ndarray, block: Block) -> Array:
    spreads = _spreads(layout, theta, block)
    if layout.varying is None:
        return spreads
    varying = _scores(layout.varying.coefficients(theta), block.experts.X)
    if spreads is None:
        return varying
    return namespace(varying).concatenate([spreads + 0 * varying[:, :1], varying], axis=1)


def _spreads(layout: Layout, theta: np.ndarray, block: Block) -> Array:
    if layout.dispersion is None:
        fixed = layout.model.fixed_dispersion
        return np.array(fixed).reshape(1, -1, 1) if fixed else None
    coefficients = layout.dispersion.coefficients(theta)
    if layout.model.scale == "input":
        return _scores(coefficients, block.experts.X)
    return coefficients.reshape(-1, *coefficients.shape[2:])


def _blur(s: np.ndarray, min_spread: np.ndarray) -> np.ndarray:
    """(min_spread / σ)²."""
    return (min_spread * namespace(s).exp(-s[:, : len(min_spread)])) ** 2


def _by_start(values: np.ndarray, S: int) -> np.ndarray:
    """From (K S, ...) to (S, K, ...)."""
    return values.reshape(-1, S, *values.shape[1:]).swapaxes(0, 1)


def _total(values: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    return values.sum(axis=1) if weight is None else values @ weight
