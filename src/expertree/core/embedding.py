"""Feature embeddings: a scale for each input, a tiny network for a number, a vector for a label.

The tiny networks are one stack, so the ordinary layers differentiate them. They let the experts
follow a sharp bend or a wiggle along one column without spending their own units on it. An input's
scale also gates its network, so that one number can shut a useless input out.
"""

from collections.abc import Sequence
from typing import NamedTuple

from expertree.core.activations import ACTIVATIONS
from expertree.core.arrays import Array, namespace, sums_by_index
from expertree.core.layers import (
    LayerGradients,
    LayerValues,
    Network,
    network_backward,
    network_forward,
    parameter_gradients,
)

BASIS = "wave"

GATE_SCALE = 0.3
"""Well above this scale, an input's network passes unchanged."""


class Embedding(NamedTuple):
    """The parameters of an embedding, or their gradients.

    The first n inputs are numbers. Any others are codes, each the position of a row in `table`.
    """

    scale: Array  # (n, 1)
    network: Network  # A stack with one network for each of the leading inputs, or empty.
    table: Array | None = None  # (labels, d)


def network_gates(embedding: Embedding) -> Array:
    """tanh(scale / GATE_SCALE) for each tiny network (networks, 1, 1)."""
    scale = embedding.scale[: len(embedding.network[0].weight), None]
    return namespace(scale).tanh(scale / GATE_SCALE)


def embedding_forward(embedding: Embedding, X: Array) -> tuple[Array, list[LayerValues]]:
    """The scaled numbers, then the gated values of each tiny network, then each code's vector."""
    (scale, network, table), m = embedding, X.shape[1]
    outputs, values = [scale * X[: len(scale)]], list[LayerValues]()
    if network:
        values = network_forward(network, ACTIVATIONS[BASIS], X[: len(network[0].weight), None, :])
        outputs.append((network_gates(embedding) * values[-1].Z).reshape(-1, m))
    if table is not None:
        outputs.append(table[_codes(embedding, X)].mT.reshape(-1, m))
    return namespace(X).concatenate(outputs), values


def embedding_backward(
    embedding: Embedding, X: Array, values: Sequence[LayerValues], d_output: Array
) -> tuple[Embedding, list[LayerGradients]]:
    (scale, network, table), m = embedding, X.shape[1]
    n = len(scale)
    d_scale = (d_output[:n] * X[:n]).sum(axis=1, keepdims=True)
    gradients, d_table = list[LayerGradients](), None
    if network:
        Z = values[-1].Z
        d_gated, gates = d_output[n : n + Z.size // m].reshape(Z.shape), network_gates(embedding)
        through_gates = (d_gated * Z * (1 - gates**2)).sum(axis=(1, 2)) / GATE_SCALE
        d_scale += namespace(X).pad(through_gates, (0, n - len(Z)))[:, None]
        gradients = network_backward(network, ACTIVATIONS[BASIS], values, gates * d_gated)
    if table is not None:
        codes, d = _codes(embedding, X), table.shape[1]
        d_vectors = d_output[-len(codes) * d :].reshape(len(codes), d, m).mT
        d_table = sums_by_index(codes, d_vectors, table)
    return Embedding(d_scale, parameter_gradients(gradients), d_table), gradients


def embedded_rows(embedding: Embedding, inputs: Sequence[int], n_inputs: int) -> list[int]:
    """The rows of the embedding's output that come from the given inputs."""
    scale, network, table = embedding
    n = len(scale)
    n_networks, d, _ = network[-1].weight.shape if network else (0, 0, 0)
    width = 0 if table is None else table.shape[1]
    sources = [*range(n), *sorted([*range(n_networks)] * d), *sorted([*range(n, n_inputs)] * width)]
    wanted = set(inputs)
    return [row for row, source in enumerate(sources) if source in wanted]


def _codes(embedding: Embedding, X: Array) -> Array:
    return X[len(embedding.scale) :].astype("int32")
