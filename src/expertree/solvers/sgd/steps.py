"""The compiled part of mini-batch training: a run of gradient steps."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from expertree.core.arrays import Array, map_arrays
from expertree.core.mixture import Architecture, Params
from expertree.core.objectives import Objective, loss_and_gradient
from expertree.engine.rows import Rows
from expertree.solvers.sgd.optimizers import Optimizer, Settings

MASK_SHIFTS = 65_521
"""Dropout masks are windows on one long random vector, which is far cheaper than new draws."""


@dataclass(frozen=True)
class Method:
    """What a step computes. With the shapes of the arrays, it is the key of the compiled code."""

    model: Architecture
    objective: Objective
    optimizer: Optimizer
    penalized: bool = False  # Whether Settings.l2 applies.
    averaged: bool = False  # Whether Settings.average_span applies.
    draws_back: bool = False  # Whether scores past their bounds may come back.


class State(NamedTuple):
    """All that changes as a tree learns."""

    params: Params
    optimizer: Any
    average: Params | None
    step: Array


def first_state(method: Method, params: Params) -> State:
    """Every optimiser starts from zeros, so only their shapes are traced and nothing compiles."""
    import jax

    shapes = jax.eval_shape(method.optimizer(1.0, 1, Settings()).init, params)
    optimizer = jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), shapes)
    return State(params, optimizer, params if method.averaged else None, np.int32(0))


def run_steps(
    method: Method,
    state: State,
    batches: Rows,
    rates: Array,
    n_steps: Array,
    settings: Array,
    noise: Array | None,
) -> tuple[State, Array]:
    """One step on each of the first `n_steps` batches (steps, rows, ...), and each one's loss."""
    import jax
    import optax

    numbers = Settings(*settings)

    def one_step(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        (params, optimizer_state, average, step), losses = carry
        step = step + 1
        batch = map_arrays(lambda part: part[i], batches).batch()
        masks = [] if noise is None else _masks(noise, params, batch.X.shape[1], step)
        l2 = numbers.l2 if method.penalized else None
        loss, gradient = loss_and_gradient(
            method.model, method.objective, params, batch, masks, l2, method.draws_back
        )

        optimizer = method.optimizer(rates[i], step, numbers)
        updates, optimizer_state = optimizer.update(gradient, optimizer_state, params)
        params = optax.apply_updates(params, updates)
        if method.averaged:
            average = optax.incremental_update(
                params, average, 1 / (1 + numbers.average_span * step)
            )
        return State(params, optimizer_state, average, step), losses.at[i].set(loss)

    return jax.lax.fori_loop(0, n_steps, one_step, (state, jax.numpy.zeros_like(rates)))


def mask_shapes(params: Params, batch_size: int) -> list[tuple[int, ...]]:
    return [(*layer.bias.shape[:-1], batch_size) for layer in params.experts[:-1]]


def _masks(noise: Array, params: Params, batch_size: int, step: Array) -> list[Array]:
    import jax

    masks = []
    for depth, shape in enumerate(mask_shapes(params, batch_size)):
        start = ((step % MASK_SHIFTS) * 25_033 + depth * 9_973) % MASK_SHIFTS
        masks.append(jax.lax.dynamic_slice(noise, [start], [math.prod(shape)]).reshape(shape))
    return masks
