"""The whole model: one forward pass, and one backward pass for every objective."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from expertree.core.activations import ACTIVATIONS
from expertree.core.arrays import Array, joined_rows, map_arrays, namespace, sigmoid
from expertree.core.embedding import Embedding, embedded_rows, embedding_backward, embedding_forward
from expertree.core.families import Family
from expertree.core.layers import (
    LayerGradients,
    LayerValues,
    Network,
    input_gradient,
    network_backward,
    network_forward,
    parameter_gradients,
)
from expertree.core.response import Response
from expertree.core.tree import Tree, gates_backward, gates_forward


@dataclass(frozen=True)
class Architecture:
    """All that defines a model apart from its parameters.

    `scale` says where the dispersion scores come from: a free parameter for each "expert", one
    "shared" by all, further outputs of the experts' networks ("input"), or `fixed_dispersion`.
    """

    tree: Tree
    family: Family
    activation: str = "identity"
    scale: Literal["expert", "shared", "input", "fixed"] = "expert"
    fixed_dispersion: tuple[float, ...] = ()
    expert_inputs: tuple[int, ...] | None = None  # Rows of X that the experts see; None is all.
    gate_inputs: tuple[int, ...] | None = None

    @property
    def n_output_scores(self) -> int:
        """The last so many dispersion scores are outputs of the experts. The rest are constant."""
        return self.family.n_dispersion if self.scale == "input" else self.family.n_varying

    @property
    def n_constant_scores(self) -> int:
        return self.family.n_dispersion - self.n_output_scores


class Bounds(NamedTuple):
    """Limits on the scores: exp(s) = exp(min(raw s, cap)) + exp(floor), and z ≤ ceiling + offset.

    An expert is not trained where its gate is shut, and may run wild there.
    """

    floor: Array  # (r, 1)
    cap: Array  # (r, 1)
    ceiling: Array | None = None  # (q, 1)


class Params(NamedTuple):
    """The parameters of a model, or their gradients."""

    experts: Network  # A stack of K networks.
    gates: Network = ()  # One network scores every edge, so gates share their hidden layers.
    dispersion: Array | None = None  # (K, r, 1), or (1, r, 1) when shared.
    embedding: Embedding | None = None
    bounds: Bounds | None = None  # Not learned.


class Batch(NamedTuple):
    """Samples, as columns."""

    X: Array  # (n, m)
    response: Response = Response()
    weight: Array | None = None  # (m,)
    offset: Array | None = None  # (q, m), added to every expert's z.

    @property
    def Y(self) -> Array:
        """The targets (q, m)."""
        assert self.response.value is not None
        return self.response.value


class Forward(NamedTuple):
    """Everything that the forward pass computed."""

    z: Array  # (K, q, m) location scores
    s: Array | None  # (K, r, m) dispersion scores, with length 1 where they do not vary
    log_prior: Array  # (K, m) log π
    log_share: Array  # (E, m) log g, or None without gates
    experts: list[LayerValues]
    gates: list[LayerValues]
    embedding: list[LayerValues]
    raw_s: Array | None  # s before its bounds


class Signal(NamedTuple):
    """An objective's gradient where it enters the model."""

    dz: Array  # (K, q, m)
    ds: Array | None  # (K, r, m)
    u: Array  # (K, m) ∂J/∂log π


class Backward(NamedTuple):
    """Everything that the backward pass computed."""

    params: Params
    experts: list[LayerGradients]
    gates: list[LayerGradients]
    embedding: list[LayerGradients]


def forward(
    model: Architecture, params: Params, batch: Batch, masks: Sequence[Array] = ()
) -> Forward:
    """From inputs to every expert's scores and prior. `masks` is the experts' dropout."""
    activation = ACTIVATIONS[model.activation]
    X, embedding = batch.X, list[LayerValues]()
    if params.embedding is not None:
        X, embedding = embedding_forward(params.embedding, X)

    expert_X = _select(X, _rows(model.expert_inputs, params, batch))
    experts = network_forward(params.experts, activation, expert_X, masks)
    z, raw_s = _split_outputs(model, params, experts[-1].Z)
    xp, bounds, s = namespace(z), params.bounds, raw_s
    if bounds is not None and raw_s is not None:
        s = xp.logaddexp(xp.minimum(raw_s, bounds.cap), bounds.floor)
    if bounds is not None and bounds.ceiling is not None:
        z = xp.minimum(z, bounds.ceiling)
    if batch.offset is not None:
        z = z + batch.offset

    if not params.gates:
        return Forward(z, s, xp.zeros_like(z[:, 0]), None, experts, [], embedding, raw_s)
    gate_X = _select(X, _rows(model.gate_inputs, params, batch))
    gates = network_forward(params.gates, activation, gate_X)
    log_share, log_prior = gates_forward(model.tree, gates[-1].Z)
    return Forward(z, s, log_prior, log_share, experts, gates, embedding, raw_s)


def backward(
    model: Architecture,
    params: Params,
    batch: Batch,
    values: Forward,
    signal: Signal,
    draws_back: bool = False,
) -> Backward:
    """From an objective's signal to the gradient of every parameter.

    Past its upper bound a score has no gradient, and would stay there for good. With
    `draws_back`, it gets that of the bound wherever a lower score would be better.
    """
    activation = ACTIVATIONS[model.activation]
    dz, ds, bounds = signal.dz, signal.ds, params.bounds
    if ds is not None and bounds is not None:
        is_free = (values.raw_s < bounds.cap) | (draws_back & (ds > 0))
        ds = ds * sigmoid(values.raw_s - bounds.floor) * is_free
    if bounds is not None and bounds.ceiling is not None:
        is_under = values.experts[-1].Z[:, : dz.shape[1]] < bounds.ceiling
        dz = dz * (is_under | (draws_back & (dz > 0)))
    dZ, d_dispersion = _join_outputs(model, params, values, dz, ds)
    experts = network_backward(params.experts, activation, values.experts, dZ)

    gates = []
    if params.gates:
        d_scores = gates_backward(model.tree, values.log_share, signal.u)
        gates = network_backward(params.gates, activation, values.gates, d_scores)

    d_embedding, embedding = None, list[LayerGradients]()
    if params.embedding is not None:
        dX = input_gradient(params.experts[0], values.experts[0].X, experts[0].dZ)
        dX = _unselect(dX, model.expert_inputs, params, batch)
        if params.gates:
            d_gate_X = input_gradient(params.gates[0], values.gates[0].X, gates[0].dZ)
            dX = dX + _unselect(d_gate_X, model.gate_inputs, params, batch)
        d_embedding, embedding = embedding_backward(params.embedding, batch.X, values.embedding, dX)

    gradient = Params(
        parameter_gradients(experts),
        parameter_gradients(gates),
        d_dispersion,
        d_embedding,
        map_arrays(lambda bound: 0 * bound, bounds),
    )
    return Backward(gradient, experts, gates, embedding)


def blend(log_prior: Array, means: Array) -> Array:
    """The model's output ŷ = Σ π_ℓ y_ℓ, shaped (q, m)."""
    if means.shape[0] == 1:
        return means[0]
    return (namespace(means).exp(log_prior)[:, None] * means).sum(axis=0)


def posterior(log_prior: Array, log_density: Array) -> tuple[Array, Array]:
    """log p(y|x) = log Σ π_ℓ p_ℓ, shaped (m,), and H_ℓ = π_ℓ p_ℓ / p(y|x), shaped (K, m)."""
    xp = namespace(log_density)
    if log_density.shape[0] == 1:
        return log_density[0], xp.ones_like(log_density)
    log_joint = log_prior + log_density
    peak = log_joint.max(axis=0)
    joint = xp.exp(xp.maximum(log_joint - peak, -300))  # Underflow would take six times as long.
    total = joint.sum(axis=0)
    return peak + xp.log(total), joint * (1 / total)


def _split_outputs(model: Architecture, params: Params, Z: Array) -> tuple[Array, Array | None]:
    """The location scores z, and the dispersion scores from wherever the model keeps them."""
    q, constant = model.family.n_targets, params.dispersion
    if model.scale == "fixed" and model.n_constant_scores:
        constant = np.array(model.fixed_dispersion, Z.dtype).reshape(1, -1, 1)
    if not model.n_output_scores:
        return Z, constant
    if constant is None:
        return Z[:, :q], Z[:, q:]
    return Z[:, :q], namespace(Z).concatenate([constant + 0 * Z[:, :1], Z[:, q:]], axis=1)


def _join_outputs(
    model: Architecture, params: Params, values: Forward, dz: Array, ds: Array | None
) -> tuple[Array, Array | None]:
    """∂J/∂Z of the experts' last layer, and the gradient of a free dispersion parameter."""
    if params.dispersion is None and not model.n_output_scores:
        return dz, None
    xp, n, d_constant = namespace(dz), model.n_constant_scores, None
    ds = xp.zeros_like(values.s) if ds is None else ds
    if params.dispersion is not None:
        d_constant = ds[:, :n].sum(axis=(0, 2) if model.scale == "shared" else 2, keepdims=True)
    return joined_rows(dz, ds[:, n:]) if model.n_output_scores else dz, d_constant


def _rows(inputs: Sequence[int] | None, params: Params, batch: Batch) -> Sequence[int] | None:
    """Where some inputs are, once they are embedded."""
    if inputs is None or params.embedding is None:
        return inputs
    return embedded_rows(params.embedding, inputs, len(batch.X))


def _select(X: Array, rows: Sequence[int] | None) -> Array:
    return X if rows is None else X[np.array(rows, np.int32)]


def _unselect(dX: Array, inputs: Sequence[int] | None, params: Params, batch: Batch) -> Array:
    """Undo `_select` for a gradient: rows that were left out get zeros."""
    if (rows := _rows(inputs, params, batch)) is None:
        return dX
    source = np.full(len(_rows(range(len(batch.X)), params, batch) or ()), len(rows))
    source[list(rows)] = range(len(rows))
    xp = namespace(dX)
    return xp.concatenate([dX, xp.zeros((1, dX.shape[1]), dX.dtype)])[source]
