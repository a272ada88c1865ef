"""Optimisers. Each is built inside compiled code, so changing a setting compiles nothing anew."""

from collections.abc import Callable
from typing import Any, NamedTuple

from expertree.core.arrays import Array, flatten, namespace, unflatten
from expertree.core.embedding import Embedding
from expertree.core.layers import Dense, Network
from expertree.core.mixture import Params
from expertree.solvers.sgd.preconditioners import Whitening, orthogonalized

MATRIX_MOMENTUM, MATRIX_STEP = 0.95, 0.18
"""The step is the root mean square of an update. It is about Adam's, so one rate serves both."""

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
    input_sparsity: float = 0.0  # The same for the small scales only, while the large ones grow.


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


def shampoo(rate: Array, step: Array, settings: Settings) -> Any:
    """For ensembles. Its steps are cheaper than Muon's, as it keeps its whitening for many."""
    import optax

    momentum = optax.trace(MATRIX_MOMENTUM, nesterov=True)

    def init(matrices: list[Array]) -> Any:
        return momentum.init(matrices), Whitening.like(matrices)

    def update(gradients: list[Array], state: Any, _: Any = None) -> Any:
        steps, velocity = momentum.update(gradients, state[0])
        whitening = state[1].updated(gradients, step)
        return whitening.applied(steps), (velocity, whitening)

    return _beside_adam(optax.GradientTransformation(init, update), rate, settings)


def muon(rate: Array, step: Array, settings: Settings) -> Any:
    """Whitens each step anew: for an agent's moving targets, and for a student's close fit."""
    import optax

    matrices = optax.chain(
        optax.trace(MATRIX_MOMENTUM, nesterov=True),
        optax.stateless_with_tree_map(lambda update, _: orthogonalized(update)),
    )
    return _beside_adam(matrices, rate, settings)


def _beside_adam(for_matrices: Any, rate: Array, settings: Settings) -> Any:
    """Clipped gradients; one rule for the experts' hidden matrices and Adam for the rest; decay."""
    import optax

    clip = optax.clip_by_global_norm(1.0)
    adam = optax.scale_by_adam(settings.beta_1, settings.beta_2, settings.epsilon)

    def split(params: Params) -> tuple[list[Array], Params]:
        *hidden, last = params.experts
        others = params._replace(experts=(*(Dense(None, b) for _, b in hidden), last))
        return [W for W, _ in hidden], others

    def init(params: Params) -> Any:
        matrices, others = split(params)
        return for_matrices.init(matrices), adam.init(flatten(others))

    def update(gradient: Params, state: Any, params: Params) -> Any:
        matrices, others = split(gradient)
        # As one vector, the many small arrays compile to one loop.
        (matrices, vector), _ = clip.update((matrices, flatten(others)), clip.init(None))
        matrices, of_matrices = for_matrices.update(matrices, state[0])
        vector, of_vector = adam.update(vector, state[1])
        steps = unflatten(vector, others)
        hidden = (
            Dense(MATRIX_STEP * M, b) for M, (_, b) in zip(matrices, steps.experts, strict=False)
        )
        steps = steps._replace(experts=(*hidden, steps.experts[-1]))
        return _with_decay(settings, steps, params), (of_matrices, of_vector)

    return optax.chain(
        optax.GradientTransformation(init, update), optax.scale_by_learning_rate(rate)
    )


def _with_decay(settings: Settings, updates: Params, params: Params) -> Params:
    """The networks' weights decay."""

    def decayed(steps: Network, network: Network) -> Network:
        return tuple(
            Dense(step.weight + settings.weight_decay * layer.weight, step.bias)
            for step, layer in zip(steps, network, strict=True)
        )

    embedding = updates.embedding
    if embedding is not None and params.embedding is not None:
        embedding = _embedding_steps(settings, embedding, params.embedding)
    experts, gates = decayed(updates.experts, params.experts), decayed(updates.gates, params.gates)
    return updates._replace(experts=experts, gates=gates, embedding=embedding)


def _embedding_steps(settings: Settings, steps: Embedding, embedding: Embedding) -> Embedding:
    """The labels' vectors decay. The inputs' scales are penalised, and move faster."""
    (scale, network, table), s = steps, embedding.scale
    sign = namespace(s).sign(s)
    # The slope of ‖s‖₁ / ‖s‖₂, times ‖s‖₂. A lasso would shrink even the scales that matter.
    hoyer = sign - s * abs(s).sum() / ((s * s).sum() + 1e-12)
    scale = SCALE_RATE * (scale + settings.input_lasso * sign + settings.input_sparsity * hoyer)
    if table is not None and embedding.table is not None:
        table = table + settings.weight_decay * embedding.table
    return Embedding(scale, network, table)
