"""Temporal-difference steps: true online TD(λ), with a step that cannot overshoot.

With g = ∇ŷ(x) and a fixed metric P, the direction d = α P g / (gᵀ P g) moves ŷ(x) by the share α
of its error, whatever the tree and the units. The Dutch trace z ← γλ z + (1 − γλ zᵀg) d keeps that
bound when a trace passes the same place again.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from expertree.core.arrays import Array, flatten, map_arrays, namespace, unflatten
from expertree.core.layers import Dense
from expertree.core.mixture import Architecture, Batch, Forward, Params, backward, blend, forward
from expertree.core.objectives import output_signal

REACH = 3.0
"""Scaled states are clipped to ± this, so that linear experts do not extrapolate without end."""

WILD_GROWTH = 10.0
"""A wild state widens the box by this over the updates so far, so only many of them can move it."""


@dataclass(frozen=True)
class ValueLayout:
    """What a step computes: the key of the compiled code."""

    model: Architecture
    widths: tuple[int, ...]  # Of an expert's layers, from its inputs to its outputs.
    discrete: bool  # Whether a state is an index, which stands for a one-hot vector.

    @property
    def state_width(self) -> int:
        return 1 if self.discrete else self.widths[0]

    @cached_property
    def memory_shapes(self) -> TraceState:
        vector, number = flatten(self._shapes), np.zeros(())
        box = np.zeros((2, self.state_width))
        return TraceState(vector, vector, vector, box, TraceScalars(number, number, number))

    def params(self, weights: Array) -> Params:
        """The layers that a flat vector of weights holds."""
        return unflatten(weights, self._shapes)

    @cached_property
    def _shapes(self) -> Params:
        tree = self.model.tree

        def layer(units: int, n: int, *stack: int) -> Dense:
            return Dense(*(np.broadcast_to(0.0, (*stack, units, width)) for width in (n, 1)))

        pairs = zip(self.widths[1:], self.widths, strict=False)
        experts = tuple(layer(units, n, tree.n_leaves) for units, n in pairs)
        gates = (layer(tree.n_edges, self.widths[0]),) if tree.n_edges else ()
        return Params(experts, gates)


class Geometry(NamedTuple):
    """Where the K experts and then the E edges sit, and which limits of the state are given."""

    centre: Array  # (K + E, n)
    stiffness: Array  # (K + E, 1 or n): the weight in P of slopes about the centre.
    is_given: Array  # (2, n)


class TraceScalars(NamedTuple):
    value: Array = 0.0  # ŷ of the last state, as it was used in the target before it.
    drift: Array = 0.0  # How far that target's update then moved it.
    scale: Array = 0.0  # The largest |target| so far: the unit in which P measures values.


class TraceState(NamedTuple):
    """All that changes from step to step."""

    weights: Array
    trace: Array  # z
    direction: Array  # d of the last state
    box: Array  # (2, n) the low and high states that are scaled to −1 and 1
    scalars: TraceScalars


class StepInputs(NamedTuple):
    """The numbers that steer one step."""

    reward: Array
    bootstrap: Array  # The target is reward + bootstrap × ŷ(state).
    decay: Array  # γλ, or 0 to start a new trace.
    step_size: Array
    gate_step: Array  # The weight in P of the gates, where the experts' output layers have 1.
    hidden_step: Array  # And that of their hidden layers.
    action: Array  # Negative for the best allowed action.
    draw: Array = 0.0  # Uniform on [0, 1), to choose among equally good actions.
    follows: Array = 0.0  # 1 if the last state awaits a target.
    off_policy: Array = 0.0  # 1 to bootstrap from the best action, as Q(λ) does.
    n_seen: Array = 0.0  # The updates so far.


def scaled(layout: ValueLayout, box: Array, states: Array) -> Array:
    """The tree's inputs (n, m), from states (n, m) or indices (1, m)."""
    xp = namespace(states)
    if layout.discrete:
        return (xp.arange(layout.widths[0])[:, None] == states).astype(box.dtype)
    low, high = box[:, :, None]
    has_width = high > low  # An input that has not varied yet counts as 0.
    low, high = xp.where(has_width, low, 0), xp.where(has_width, high, 1)
    return has_width * xp.clip((2 * states - low - high) / (high - low), -REACH, REACH)


def widened(geometry: Geometry, box: Array, low: Array, high: Array) -> Array:
    """The box, grown to hold `low` and `high` on the sides that were not given."""
    xp = namespace(box)
    grown = xp.stack([xp.minimum(box[0], low), xp.maximum(box[1], high)])
    return xp.where(geometry.is_given, box, grown)


class Evaluation(NamedTuple):
    """A forward pass, and the values (outputs, m) that it gives."""

    params: Params
    batch: Batch
    passed: Forward
    values: Array


def evaluate(layout: ValueLayout, memory: TraceState, states: Array) -> Evaluation:
    params, batch = layout.params(memory.weights), Batch(scaled(layout, memory.box, states))
    passed = forward(layout.model, params, batch)
    return Evaluation(params, batch, passed, blend(passed.log_prior, passed.z))


def output_gradient(layout: ValueLayout, seen: Evaluation, action: Array) -> Params:
    """∇ŷ of one output, at the one state that was seen."""
    model, values = layout.model, seen.values
    chosen = (namespace(values).arange(len(values)) == action)[:, None].astype(values.dtype)
    signal = output_signal(model.family, seen.passed, seen.passed.z, chosen)
    return backward(model, seen.params, seen.batch, seen.passed, signal).params


def update(
    layout: ValueLayout,
    geometry: Geometry,
    memory: TraceState,
    request: StepInputs,
    allowed: Array,
    state: Array,
) -> tuple[TraceState, Array]:
    """Add a state to the trace, and learn that its value is the request's `reward`.

    Returns the new memory and the error, which is not finite unless the weights are.
    """
    memory, seen = _visit(layout, geometry, memory, state, request.n_seen)
    memory = _extend(layout, geometry, memory, request, seen, 0 * memory.weights)
    error = request.reward - memory.scalars.value
    memory = _correct(memory, request.reward, 1.0)
    return memory, error + 0 * memory.weights.sum()


def step(
    layout: ValueLayout,
    geometry: Geometry,
    memory: TraceState,
    request: StepInputs,
    allowed: Array,
    state: Array,
) -> tuple[TraceState, Array]:
    """Choose an action, learn the last state's value from this one's, and extend the trace.

    Returns the new memory and the action. The drift is not finite unless the weights are.
    """
    xp = namespace(state)
    memory, seen = _visit(layout, geometry, memory, state, request.n_seen)
    values = seen.values[:, 0]
    best = xp.where(allowed > 0, values, -xp.inf).max()
    is_best = (allowed > 0) & (values == best)
    rank = xp.tril(xp.ones((len(values),) * 2)) @ is_best
    greedy = (rank <= request.draw * rank[-1]).sum()
    action = xp.where(request.action < 0, greedy, request.action).astype(int)

    is_cut = (request.off_policy > 0) & (values[action] < best)
    target = request.reward + request.bootstrap * xp.where(is_cut, best, values[action])
    before, memory = memory.weights, _correct(memory, target, request.follows)
    request = request._replace(action=action, decay=xp.where(is_cut, 0.0, request.decay))
    return _extend(layout, geometry, memory, request, seen, memory.weights - before), action


def _visit(
    layout: ValueLayout, geometry: Geometry, memory: TraceState, state: Array, n_seen: Array
) -> tuple[TraceState, Evaluation]:
    """The box grows to hold the state, but only a little for one over a whole width outside it."""
    xp, (low, high) = namespace(state), memory.box
    width = xp.where(high > low, high - low, xp.inf)
    is_wild = (state < low - width) | (state > high + width)
    room = WILD_GROWTH / (1 + n_seen) * width
    held = xp.where(is_wild, xp.clip(state, low - room, high + room), state)
    memory = memory._replace(box=widened(geometry, memory.box, held, held))
    return memory, evaluate(layout, memory, state[:, None])


def _correct(memory: TraceState, target: Array, weight: Array) -> TraceState:
    """w ← w + (target − value) z − drift d, if `weight` is 1."""
    xp, scalars = namespace(memory.weights), memory.scalars
    error, drift = weight * (target - scalars.value), weight * scalars.drift
    scalars = scalars._replace(scale=xp.maximum(scalars.scale, weight * abs(target)))
    weights = memory.weights + error * memory.trace - drift * memory.direction
    return memory._replace(weights=weights, scalars=scalars)


def _extend(
    layout: ValueLayout,
    geometry: Geometry,
    memory: TraceState,
    request: StepInputs,
    seen: Evaluation,
    change: Array,
) -> TraceState:
    """Add a state and action to the trace. The weights moved by `change` since it was seen."""
    xp, scale = namespace(memory.weights), memory.scalars.scale
    action, decay = request.action.astype(int), request.decay
    layers = output_gradient(layout, seen, action)
    gradient, steepest = (
        flatten(layers),
        flatten(_in_metric(layout, geometry, layers, request, scale)),
    )
    # One matrix product is several times faster in XLA than three sums.
    gain, overlap, drift = xp.stack([steepest, memory.trace, change]) @ gradient
    direction = request.step_size / gain * steepest
    trace = decay * memory.trace + (1 - decay * overlap) * direction
    scalars = TraceScalars(seen.values[action, 0], drift, scale)
    return memory._replace(trace=trace, direction=direction, scalars=scalars)


def _in_metric(
    layout: ValueLayout, geometry: Geometry, gradient: Params, request: StepInputs, scale: Array
) -> Params:
    """P g. Gates and hidden layers have gradients in the units of the values, which P undoes."""
    xp, K = namespace(scale), layout.model.tree.n_leaves
    # The square of the unit may not be a float, so its power of two is applied in two halves.
    digits, exponent = xp.frexp(xp.where(scale > 0, scale, xp.inf))
    power = xp.ldexp(1.0, -exponent)

    def about(layer: Dense, centre: Array, stiffness: Array) -> Dense:
        """The gradient for a layer written as W (x − centre) + b, mapped back to W x + b."""
        if layout.discrete:  # A bias would tie together states that have nothing in common.
            return Dense(layer.weight, 0 * layer.bias)
        slope = stiffness * (layer.weight - layer.bias * centre)
        return Dense(slope, layer.bias - (slope * centre).sum(axis=-1, keepdims=True))

    def weighted(layers: Any, weight: Array) -> Any:
        return map_arrays(lambda array: array * power * (weight / digits / digits * power), layers)

    first, *others = gradient.experts
    *hidden, last = about(first, geometry.centre[:K, None], geometry.stiffness[:K, None]), *others
    gates = tuple(
        about(layer, geometry.centre[K:], geometry.stiffness[K:]) for layer in gradient.gates
    )
    experts = (*weighted(tuple(hidden), request.hidden_step), last)
    return Params(experts, weighted(gates, request.gate_step))
