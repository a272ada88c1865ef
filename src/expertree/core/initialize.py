"""Starting parameters for backpropagation."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from expertree.core.embedding import Embedding, embedded_rows
from expertree.core.layers import Dense, Network
from expertree.core.mixture import Architecture, Params
from expertree.limits import check_limit

EMBEDDING_GAIN = 0.3
"""Inputs start faint, so that those that matter can outgrow the others before noise is learned."""

LABEL_WIDTH = 8
"""The length of each label's vector."""


def random_network(
    widths: Sequence[int],
    rng: np.random.Generator,
    stack: tuple[int, ...] = (),
    output_gain: float = 1.0,
) -> Network:
    """Layers from `widths[0]` inputs to `widths[-1]` outputs that keep the signal's variance."""
    shapes = [(*stack, units, n) for n, units in pairwise(widths)]
    check_limit("weights in one model", int(sum(np.prod(shape, dtype=float) for shape in shapes)))
    gains = [1.0] * (len(shapes) - 1) + [output_gain]
    return tuple(
        Dense(rng.normal(0, gain / np.sqrt(max(shape[-1], 1)), shape), np.zeros((*shape[:-1], 1)))
        for shape, gain in zip(shapes, gains, strict=True)
    )


def random_embedding(
    n_inputs: int,
    n_embedded: int,
    frequency: float,
    rng: np.random.Generator,
    n_waves: int = 16,
    n_values: int = 4,
    detail: Sequence[float] = (),
    n_labels: int = 0,
) -> Embedding:
    """Waves with about `frequency` cycles per unit, for each of the first `n_embedded` inputs.

    Where an input's `detail` is above 0, three quarters of its waves reach up to that frequency.
    """
    scale = np.full((n_inputs, 1), EMBEDDING_GAIN)
    table = rng.normal(0, EMBEDDING_GAIN / 3, (n_labels, LABEL_WIDTH)) if n_labels else None
    if n_embedded == 0:
        return Embedding(scale, (), table)
    shape = (n_embedded, n_waves, 1)
    waves = Dense(rng.normal(0, 2 * np.pi * frequency, shape), rng.uniform(-np.pi, np.pi, shape))
    n_fast = 3 * n_waves // 4
    for j, top in enumerate(detail):
        if top:
            cycles = np.geomspace(0.5, top, n_fast) * rng.uniform(0.6, 1, n_fast)
            waves.weight[j, :n_fast, 0] = 2 * np.pi * cycles
    mixing = random_network([n_waves, n_values], rng, (n_embedded,), EMBEDDING_GAIN)
    return Embedding(scale, (waves, *mixing), table)


def random_params(
    model: Architecture,
    n_inputs: int,
    expert_layers: Sequence[int],
    gate_layers: Sequence[int],
    rng: np.random.Generator,
    embedding: Embedding | None = None,
) -> Params:
    """Random hidden layers under small output layers, so that all scores start near 0."""

    def width(inputs: Sequence[int] | None) -> int:
        inputs = range(n_inputs) if inputs is None else inputs
        return len(inputs if embedding is None else embedded_rows(embedding, inputs, n_inputs))

    K, r = model.tree.n_leaves, model.n_constant_scores
    n_outputs = model.family.n_targets + model.n_output_scores
    experts = random_network(
        [width(model.expert_inputs), *expert_layers, n_outputs], rng, (K,), 0.1
    )
    gates: Network = ()
    if K > 1:
        widths = [width(model.gate_inputs), *gate_layers, model.tree.n_edges]
        gates = random_network(widths, rng, output_gain=0.1)
    dispersion = None
    if r and model.scale in ("expert", "shared"):
        dispersion = np.zeros((K if model.scale == "expert" else 1, r, 1))
    return Params(experts, gates, dispersion, embedding)


def shift_scores(model: Architecture, params: Params, z: np.ndarray, s: np.ndarray) -> Params:
    """Add z (K, q, 1) and s (r, 1) to the experts' scores, through their biases."""
    W, b = params.experts[-1]
    b, q = b.copy(), model.family.n_targets
    b[:, :q] += z
    b[:, q:] += s[model.n_constant_scores :]
    dispersion = params.dispersion
    if dispersion is not None:
        dispersion = (dispersion + s[: model.n_constant_scores]).astype(dispersion.dtype)
    return params._replace(experts=(*params.experts[:-1], Dense(W, b)), dispersion=dispersion)
