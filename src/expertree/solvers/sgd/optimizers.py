"""Optimisers. Each is built inside compiled code, so changing a setting compiles nothing anew."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from expertree.core.arrays import Array, map_arrays, namespace, times_transpose
from expertree.core.layers import Dense, Network
from expertree.core.mixture import Params

NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
"""The odd polynomial of Muon (Jordan et al., 2024), which lifts small singular values fastest."""

MUON_MOMENTUM, MUON_SIZE = 0.95, 0.18
"""The size is the root mean square of an update. It is about Adam's, so one rate serves both."""

SCALE_RATE = 3.0
"""An input's scale must rise or fade within the few hundred steps that a noisy table allows."""


class Settings(NamedTuple):
    """The numbers that steer a step, apart from its learning rate."""

    beta_1: float = 0.9  # Also the momentum of SGD.
    beta_2: float = 0.999
    epsilon: float = 1e-8
    l2: float = 0.0
    weight_decay: float = 0.0
    average_span: float = 0.0  # The weights are averaged over this share of the steps so far.
    input_lasso: float = 0.0  # An input's scale fades unless this share of its gradient is steady.


Optimizer = Callable[[Array, Array, Settings], Any]
"""(learning rate, number of the step from 1, settings) → an Optax transformation."""


def sgd(rate: Array, step: Array, settings: Settings) -> Any:
    import optax

    return optax.scale_by_learning_rate(rate)


def momentum(rate: Array, step: Array, settings: Settings, nesterov: bool = False) -> Any:
    """The velocity sums steps and not gradients, which matters when the rate changes."""
    import optax

    return optax.chain(optax.scale_by_learning_rate(rate), optax.trace(settings.beta_1, nesterov))


def nesterov(rate: Array, step: Array, settings: Settings) -> Any:
    return momentum(rate, step, settings, nesterov=True)


def adam(rate: Array, step: Array, settings: Settings) -> Any:
    """Adam with ε added before the bias correction, as scikit-learn has it."""
    import optax

    epsilon = settings.epsilon / (1 - settings.beta_2**step) ** 0.5
    return optax.adam(rate, settings.beta_1, settings.beta_2, epsilon)


def tuned(rate: Array, step: Array, settings: Settings) -> Any:
    """Clipped gradients; Muon for the experts' hidden matrices and Adam for the rest; decay."""
    import optax

    def choose(params: Params) -> Params:
        labels = map_arrays(lambda _: "adam", params)
        hidden = (Dense("muon", "adam") for _ in params.experts[:-1])
        return labels._replace(experts=(*hidden, labels.experts[-1]))

    muon = optax.chain(
        optax.trace(MUON_MOMENTUM, nesterov=True),
        optax.stateless_with_tree_map(lambda update, _: MUON_SIZE * orthogonalized(update)),
    )
    # As one vector, the many small arrays compile to one loop.
    adam = optax.flatten(optax.scale_by_adam(settings.beta_1, settings.beta_2, settings.epsilon))
    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.partition({"muon": muon, "adam": adam}, choose),
        optax.stateless(partial(_with_decay, settings)),
        optax.scale_by_learning_rate(rate),
    )


def orthogonalized(M: Array) -> Array:
    """A stack of matrices with their singular values drawn together, and a mean square of 1.

    Newton–Schulz steps usually number five. Three do, from a start that is scaled by the
    Schatten 4-norm, which is closer to the largest singular value than the Frobenius norm is.
    """
    is_tall, (a, b, c) = M.shape[1] > M.shape[2], NEWTON_SCHULZ
    X = M.mT if is_tall else M
    A = times_transpose(X, X)
    norm = ((A * A).sum(axis=(1, 2), keepdims=True) + 1e-30) ** 0.5
    A, X = A / norm, X * norm**-0.5
    for step in range(3):
        A = times_transpose(X, X) if step else A
        X = a * X + (b * A + c * (A @ A)) @ X
    X = X.mT if is_tall else X
    return X * ((X * X).mean(axis=(1, 2), keepdims=True) + 1e-20) ** -0.5


def _with_decay(settings: Settings, updates: Params, params: Params) -> Params:
    """The networks' weights and the labels' vectors decay, and the inputs' scales move faster."""

    def decayed(steps: Network, network: Network) -> Network:
        return tuple(
            Dense(step.weight + decay * layer.weight, step.bias)
            for step, layer in zip(steps, network, strict=True)
        )

    decay, embedding = settings.weight_decay, updates.embedding
    if embedding is not None and params.embedding is not None:
        scale = params.embedding.scale
        shrunk = embedding.scale + settings.input_lasso * namespace(scale).sign(scale)
        embedding = embedding._replace(scale=SCALE_RATE * shrunk)
        if embedding.table is not None and params.embedding.table is not None:
            embedding = embedding._replace(table=embedding.table + decay * params.embedding.table)
    experts, gates = decayed(updates.experts, params.experts), decayed(updates.gates, params.gates)
    return updates._replace(experts=experts, gates=gates, embedding=embedding)
