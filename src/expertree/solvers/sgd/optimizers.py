"""Optimisers. Each is built inside compiled code, so changing a setting compiles nothing anew."""

from collections.abc import Callable
from typing import Any, NamedTuple

from expertree.core.arrays import Array, map_arrays
from expertree.core.layers import Dense
from expertree.core.mixture import Params


class Settings(NamedTuple):
    """The numbers that steer a step, apart from its learning rate."""

    beta_1: float = 0.9  # Also the momentum of SGD.
    beta_2: float = 0.999
    epsilon: float = 1e-8
    l2: float = 0.0
    weight_decay: float = 0.0
    average_span: float = 0.0  # The weights are averaged over this share of the steps so far.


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
    import jax
    import optax

    def choose(params: Params) -> Params:
        labels = map_arrays(lambda _: "adam", params)
        hidden = (Dense("muon", "adam") for _ in params.experts[:-1])
        return labels._replace(experts=(*hidden, labels.experts[-1]))

    def decays(params: Params) -> Params:
        return map_arrays(lambda _: False, params)._replace(
            experts=tuple(Dense(True, False) for _ in params.experts),
            gates=tuple(Dense(True, False) for _ in params.gates),
        )

    def stacks(updates: Any) -> Any:
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(2, 1), updates)

    def to_adams_size(update: Array, _: Any) -> Array:
        return 0.2 * max(update.shape[1:]) ** 0.5 * update

    muon = optax.chain(
        optax.contrib.scale_by_muon(weight_dimension_numbers=stacks),
        optax.stateless_with_tree_map(to_adams_size),
    )
    adam = optax.scale_by_adam(settings.beta_1, settings.beta_2, settings.epsilon)
    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.partition({"muon": muon, "adam": adam}, choose),
        optax.add_decayed_weights(settings.weight_decay, decays),
        optax.scale_by_learning_rate(rate),
    )
