"""Runs the compiled temporal-difference steps, and holds their memory between calls.

A step is a few thousand operations, so a call costs more than its arithmetic, and each array
that goes in or out adds to it. So the memory travels as one vector, and so does each request.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from expertree.core.arrays import Array, flatten, map_arrays, namespace, unflatten
from expertree.engine.xla import compiled, computing_on
from expertree.solvers.td import traces
from expertree.solvers.td.traces import Geometry, StepInputs, TraceState, ValueLayout

Rule = Callable[
    [ValueLayout, Geometry, TraceState, StepInputs, Array, Array], tuple[TraceState, Array]
]
"""(layout, geometry, memory, request, allowed actions, state) → (new memory, an answer)."""


class Stepper:
    def __init__(self, layout: ValueLayout, geometry: Geometry, memory: TraceState) -> None:
        self.layout, self.geometry = layout, geometry
        self._frame = _on_cpu(geometry)
        self.memory = memory
        self._message = np.zeros(_state_start(layout) + layout.state_width)
        self._evaluate = compiled(_evaluate, layout)
        self._rules: dict[Rule, Callable[..., Any]] = {
            rule: compiled(_apply, layout, rule) for rule in (traces.update, traces.step)
        }

    @property
    def memory(self) -> TraceState:
        """The memory as read-only NumPy arrays. Assign to it to replace them."""
        return unflatten(np.asarray(self._packed), self.layout.memory_shapes)

    @memory.setter
    def memory(self, memory: TraceState) -> None:
        self._packed = _on_cpu(flatten(map_arrays(np.asarray, memory)))

    def evaluate(self, state: np.ndarray) -> np.ndarray:
        """Every output's value at one state."""
        import jax

        with jax.enable_x64(True):
            return np.array(self._evaluate(self._packed, state))

    def apply(self, rule: Rule, request: StepInputs, allowed: Any, state: Any) -> float:
        """The rule's answer. If anything was not finite it is NaN, and the memory stays."""
        import jax

        message, start, end = self._message, len(request), _state_start(self.layout)
        try:
            message[:start], message[start:end], message[end:] = request, allowed, state
        except TypeError, ValueError:
            return math.nan
        with jax.enable_x64(True):
            packed, reply = self._rules[rule](self._frame, self._packed, message)
        answer = np.asarray(reply).item()
        if not math.isnan(answer):
            self._packed = packed
        return answer


def _state_start(layout: ValueLayout) -> int:
    return len(StepInputs._fields) + layout.widths[-1]


def _evaluate(layout: ValueLayout, packed: Array, state: Array) -> Array:
    seen = traces.evaluate(layout, unflatten(packed, layout.memory_shapes), state[:, None])
    return _in_calling_thread(seen.values[:, 0])


def _apply(
    layout: ValueLayout, rule: Rule, geometry: Geometry, packed: Array, message: Array
) -> tuple[Array, Array]:
    xp, memory = namespace(packed), unflatten(packed, layout.memory_shapes)
    numbers, allowed, state = xp.split(message, [len(StepInputs._fields), _state_start(layout)])
    memory, answer = rule(layout, geometry, memory, StepInputs(*numbers), allowed, state)
    is_finite = xp.isfinite(message.sum() + answer + sum(memory.scalars))
    return flatten(memory), _in_calling_thread(xp.where(is_finite, answer, xp.nan))


def _in_calling_thread(result: Array) -> Array:
    """`result`, by way of a callback that is never reached.

    XLA hands a program to a worker thread, which takes longer than a whole step, unless the
    program could call back into Python. The only other switch for that is a global setting.
    """
    import jax

    def unreached(result: Array) -> Array:
        return jax.pure_callback(lambda same: same, result, result)

    return jax.lax.cond(False, unreached, lambda same: same, result)


def _on_cpu(arrays: Any) -> Any:
    """Copies that stay on the CPU, even beside a GPU: a single step is too small for one."""
    import jax

    with computing_on("cpu", double=True):
        return jax.device_put(map_arrays(np.array, arrays), jax.devices("cpu")[0])
