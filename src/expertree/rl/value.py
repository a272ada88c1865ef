"""A tree of experts as a value function, for use in any loop."""

import math
import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from expertree import arguments
from expertree.arguments import Auto, Seed
from expertree.core.activations import ACTIVATIONS
from expertree.core.arrays import flatten, named_arrays
from expertree.core.families import Normal, Response
from expertree.core.mixture import Architecture, Params
from expertree.core.tree import Shape, Tree
from expertree.docstrings import documented
from expertree.engine.rows import Encoded, Rows
from expertree.engine.threads import row_blocks
from expertree.limits import check_limit
from expertree.rl import checks
from expertree.rl.fitting import fit_values
from expertree.rl.placement import place, place_along
from expertree.rl.stepper import Rule, Stepper
from expertree.solvers.td import traces
from expertree.solvers.td.traces import Geometry, StepInputs, TraceScalars, TraceState, ValueLayout
from expertree.store import archive
from expertree.store.codecs import VALUE

GATE_STEP, HIDDEN_STEP, DISCOUNT = 2.0, 10.0, 0.998

GATE_WARM_UP = 40_000
"""Updates over which the gates' step grows to its full size. Gates that move before the experts
differ for a reason only hand the unexplored states to the experts that have been visited."""


@documented
class ValueFunction:
    """V(state), or Q(state, action) for `n_actions` actions, learned by TD(λ).

    Parameters
    ----------
    n_inputs : int
        The length of a state, or with `discrete` the number of states.
    n_actions : int, default=None
        The number of outputs, or None for a single value.
    discrete : bool, default=False
        Whether a state is an index from 0.
    {value_function}
    step_size : float, default=0.1
        The share of its error by which an update moves the state's value.
    trace_decay : float, default=0.85
        λ.
    initial_value : float, default=0
        The value of every state at the start.

    Notes
    -----
    The step sizes, `discount` and `trace_decay` may be changed between updates.
    """

    def __init__(
        self,
        n_inputs: int,
        n_actions: int | None = None,
        *,
        discrete: bool = False,
        tree: Shape | Auto = "auto",
        expert_layers: int | tuple[int, ...] = (),
        activation: str = "tanh",
        bounds: ArrayLike | None = None,
        step_size: float = 0.1,
        gate_step: float = GATE_STEP,
        hidden_step: float = HIDDEN_STEP,
        discount: float = DISCOUNT,
        trace_decay: float = 0.85,
        initial_value: float = 0.0,
        random_state: Seed = None,
    ) -> None:
        self.n_inputs = arguments.whole("n_inputs", n_inputs)
        self.n_actions = None if n_actions is None else arguments.whole("n_actions", n_actions)
        self.discrete = arguments.flag("discrete", discrete)
        self.tree = Tree.of((1 if discrete else (8, 8)) if arguments.is_auto(tree) else tree)
        self.expert_layers = arguments.widths("expert_layers", expert_layers)
        self.activation = arguments.one_of("activation", activation, ACTIVATIONS)
        self.step_size, self.gate_step, self.hidden_step = step_size, gate_step, hidden_step
        self.discount, self.trace_decay = discount, trace_decay
        if discrete and bounds is not None:
            raise ValueError("bounds has no meaning for discrete states.")
        n_outputs = self.n_actions or 1
        check_limit("columns", self.n_inputs, " in a state, or discrete states")
        check_limit("classes", n_outputs, " of action")

        model = Architecture(self.tree, Normal(n_outputs), activation, "fixed", (0.0,) * n_outputs)
        self._layout = ValueLayout(
            model, (self.n_inputs, *self.expert_layers, n_outputs), self.discrete
        )
        self._rng = checks.own_generator(random_state)
        box, is_given = checks.box(bounds, self._layout.state_width)
        params, geometry = place(self._layout, is_given, self._rng)
        weights = flatten(params)
        memory = TraceState(weights, 0 * weights, 0 * weights, box, TraceScalars())
        self._stepper = Stepper(self._layout, geometry, memory)
        self.shift(checks.finite("initial_value", initial_value).item())
        self.n_updates = 0
        self._has_trace = self._awaits_reward = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("step_size", "discount", "trace_decay"):
            value = checks.share(name, value)
        elif name in ("gate_step", "hidden_step"):
            value = arguments.number(name, value)
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return (
            f"ValueFunction({self.n_inputs}, {self.n_actions}: {self.tree.n_leaves} experts, "
            f"{self.weights.size:,} weights, {self.n_updates:,} updates)"
        )

    @property
    def weights(self) -> np.ndarray:
        """All parameters as one read-only vector. Assign to it to replace them."""
        return self._stepper.memory.weights

    @weights.setter
    def weights(self, weights: ArrayLike) -> None:
        weights = checks.finite("vector of weights", weights)
        if weights.shape != self.weights.shape:
            raise ValueError(f"weights must have shape {self.weights.shape}, not {weights.shape}.")
        self._remember(weights=weights)

    @property
    def params(self) -> Params:
        """The same numbers, layer by layer. They act on states scaled to [−1, 1]."""
        return self._layout.params(self.weights)

    @property
    def bounds(self) -> np.ndarray:
        """The lows and highs (2, n_inputs) that are scaled to −1 and 1."""
        return self._stepper.memory.box

    def value(self, states: ArrayLike) -> Any:
        """The value of one state, or of each row of states. Actions add a last axis.

        Parameters
        ----------
        states : array-like
            One state, or one in each row.
        """
        X, is_one = self._states(states)
        if is_one:
            values = self._stepper.evaluate(X[0])
            return values if self.n_actions else values.item()
        values = self._each_row(X, lambda seen: seen.values)
        return values if self.n_actions else values[:, 0]

    def gate_proba(self, states: ArrayLike) -> np.ndarray:
        """Each expert's share of one state (experts,), or of each row (rows, experts).

        Parameters
        ----------
        states : array-like
            One state, or one in each row.
        """
        X, is_one = self._states(states)
        shares = self._each_row(X, lambda seen: np.exp(seen.passed.log_prior))
        return shares[0] if is_one else shares

    def gradient(self, state: ArrayLike, action: int | None = None) -> np.ndarray:
        """The gradient of one state's value with respect to `weights`.

        Parameters
        ----------
        state : array-like or int
            One state.
        action : int, default=None
            The action, if there are actions.
        """
        X, is_one = self._states(state)
        if not is_one:
            raise ValueError(f"gradient takes one state, not {len(X)}.")
        seen = traces.evaluate(self._layout, self._stepper.memory, X.T)
        return flatten(traces.output_gradient(self._layout, seen, self._output(action)))

    def update(self, state: ArrayLike, target: float, action: int | None = None) -> float:
        """Move the value of `state`, and through the trace earlier ones, towards `target`.

        Returns the error before the move. Call `reset_trace` between episodes.

        Parameters
        ----------
        state : array-like or int
            One state.
        target : float
            The value to move towards.
        action : int, default=None
            The action, if there are actions.
        """
        request = StepInputs(target, 0, self._decay(), *self._step_sizes(), self._output(action))
        error = self._send(traces.update, request, True, state, "target")
        self.n_updates += 1
        self._has_trace, self._awaits_reward = True, False
        return error

    def reset_trace(self) -> None:
        """Keep later updates from reaching the states so far."""
        self._has_trace = self._awaits_reward = False

    def begin(
        self, state: ArrayLike, *, action: int | None = None, action_mask: ArrayLike | None = None
    ) -> int:
        """Start an episode at `state`, and return the action, which is chosen as in `step`.

        Parameters
        ----------
        state : array-like or int
            One state.
        action : int, default=None
            The action to take. By default, the best that is allowed.
        action_mask : array-like of bool, default=None
            Which actions are allowed.
        """
        chosen, allowed = self._choice(action, action_mask)
        request = StepInputs(0, 0, 0, *self._step_sizes(), chosen, self._rng.random())
        action = int(self._send(traces.step, request, allowed, state))
        self._has_trace = self._awaits_reward = True
        return action

    def step(
        self,
        reward: float,
        state: ArrayLike,
        *,
        terminated: bool = False,
        action: int | None = None,
        action_mask: ArrayLike | None = None,
        off_policy: bool = False,
    ) -> int:
        """Learn from `reward` and the `state` it led to, and return the next action, in one call.

        The action is `action` if given, and else the best that `action_mask` allows. This is
        Sarsa(λ), or Watkins's Q(λ) with `off_policy`, or TD(λ) if there are no actions.

        Parameters
        ----------
        reward : float
            The reward for the last action.
        state : array-like or int
            One state.
        terminated : bool, default=False
            Whether the state ends the episode, and so has no value.
        action : int, default=None
            The action to take. By default, the best that is allowed.
        action_mask : array-like of bool, default=None
            Which actions are allowed.
        off_policy : bool, default=False
            Whether to learn the values of the greedy policy.
        """
        if not self._awaits_reward:
            raise ValueError("No episode is under way: call begin(state) first.")
        chosen, allowed = (0, True) if terminated else self._choice(action, action_mask)
        bootstrap, draw = 0 if terminated else self.discount, self._rng.random()
        request = StepInputs(
            reward, bootstrap, self._decay(), *self._step_sizes(), chosen, draw, 1, off_policy
        )
        action = int(self._send(traces.step, request, allowed, state))
        self.n_updates += 1
        if terminated:
            self.reset_trace()
        return action

    def shift(self, amount: float) -> None:
        """Add `amount` to every value. Values that are too high make an agent explore.

        Parameters
        ----------
        amount : float
            What to add.
        """
        amount = checks.finite("amount", amount).item()
        weights, scalars = self.weights.copy(), self._stepper.memory.scalars
        self._layout.params(weights).experts[-1].bias[...] += amount
        self._remember(weights=weights, scalars=scalars._replace(value=scalars.value + amount))

    def fit(
        self,
        states: ArrayLike,
        targets: ArrayLike,
        actions: ArrayLike | None = None,
        *,
        steps: int = 1000,
    ) -> Self:
        """Fit rows of states to their targets, from the present weights on.

        Parameters
        ----------
        states : array-like
            One state in each row.
        targets : array-like
            Shaped like `value(states)`, or one number for each row's action.
        actions : array-like of int, default=None
            Each row's action.
        steps : int, default=1000
            The steps of Adam to take.
        """
        X, is_one = self._states(states)
        if is_one or not len(X):
            raise ValueError("fit needs rows of states.")
        Y = checks.target_rows(targets, actions, len(X), self.n_actions)
        box = traces.widened(self._stepper.geometry, self.bounds, X.min(0), X.max(0))
        inputs = Encoded(X, lambda rows: traces.scaled(self._layout, box, rows.T).T, self.n_inputs)
        steps, moves_gates = arguments.whole("steps", steps), self.gate_step > 0
        model, rows = self._layout.model, Rows(inputs, Response(Y))  # type: ignore[arg-type]
        self.weights = flatten(fit_values(model, self.params, rows, steps, moves_gates, self._rng))
        scale = max(self._stepper.memory.scalars.scale, np.nanmax(abs(Y)))
        self._remember(box=box, scalars=TraceScalars(scale=scale))
        self.reset_trace()
        return self

    @documented
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to `path`, for `expertree.load`. Learning can go on from there.

        Parameters
        ----------
        {path}
        """
        archive.write(path, "ValueFunction", {"state": VALUE.write(self._to_record())})

    def _focus(self, used: np.ndarray, states: np.ndarray) -> None:
        """Share out the experts anew, along the `used` inputs, and keep the values at `states`."""
        anywhere = self._rng.uniform(self.bounds[0], self.bounds[1], states.shape)
        states = np.concatenate([np.clip(states, *self.bounds), anywhere])
        values, (*_, box, scalars) = self.value(states), self._stepper.memory
        params, geometry = place_along(
            self._layout, self._stepper.geometry.is_given, used, self._rng
        )
        inputs = traces.scaled(self._layout, box, states.T).T * used
        rows = Rows(inputs, Response(values.reshape(len(states), -1)))
        weights = flatten(fit_values(self._layout.model, params, rows, 500, False, self._rng))
        memory = TraceState(weights, 0 * weights, 0 * weights, box, scalars)
        self._stepper = Stepper(self._layout, geometry, memory)
        self.reset_trace()

    def _to_record(self) -> dict[str, Any]:
        names = "n_inputs n_actions discrete tree expert_layers activation"
        names += " step_size gate_step hidden_step discount trace_decay"
        *arrays, scalars = self._stepper.memory
        return {
            "arguments": {name: getattr(self, name) for name in names.split()},
            "frame": list(self._stepper.geometry),
            "memory": [*arrays, np.array(scalars)],
            "progress": [self.n_updates, self._has_trace, self._awaits_reward],
            "rng": self._rng.bit_generator.state,
        }

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Self:
        """The value function that `_to_record` described."""
        self = cls(**record["arguments"], random_state=0)
        *arrays, scalars = record["memory"]
        geometry, memory = (
            Geometry(*record["frame"]),
            TraceState._make([*arrays, TraceScalars(*scalars)]),
        )
        fresh = self._stepper.geometry
        if np.shape(geometry.stiffness)[1:] != (1,):  # It has one for each input.
            fresh = fresh._replace(stiffness=fresh.centre)
        _check_like(geometry, fresh)
        _check_like(memory, self._stepper.memory)
        self._stepper = Stepper(self._layout, geometry, memory)
        n_updates, self._has_trace, self._awaits_reward = record["progress"]
        self.n_updates = arguments.whole("n_updates", n_updates, least=0)
        self._rng.bit_generator.state = record["rng"]
        return self

    @classmethod
    def _from_file(cls, contents: dict[str, Any]) -> Self:
        return cls._from_record(VALUE.read(contents["state"]))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_record, (self._to_record(),)

    def _remember(self, **parts: Any) -> None:
        self._stepper.memory = self._stepper.memory._replace(**parts)

    def _send(
        self, rule: Rule, request: StepInputs, allowed: Any, state: ArrayLike, name: str = "reward"
    ) -> float:
        """The answer of a compiled step, or an error that names what was not a finite number."""
        if self.discrete:
            state = checks.index("observation", state, self.n_inputs)
        elif getattr(state, "shape", None) != (self.n_inputs,):
            state = checks.finite("observation", state).ravel()
            if len(state) != self.n_inputs:
                raise self._wrong_shape(state.shape)
        answer = self._stepper.apply(rule, request._replace(n_seen=self.n_updates), allowed, state)
        if math.isnan(answer):  # Looking for the cause only now keeps good steps quick.
            checks.finite("observation", state)
            if checks.finite(name, request.reward).ndim:
                raise ValueError(f"The {name} must be one number, not {request.reward!r:.80}.")
            raise ValueError("The values overflowed, so the step was not taken. Lower step_size.")
        return answer

    def _decay(self) -> float:
        return self.discount * self.trace_decay * self._has_trace

    def _step_sizes(self) -> tuple[float, float, float]:
        warmth = min(1.0, self.n_updates / GATE_WARM_UP) ** 2
        return self.step_size, self.gate_step * warmth, self.hidden_step

    def _output(self, action: Any) -> int:
        if self.n_actions:
            return checks.index("action", action, self.n_actions)
        if action is not None:
            raise ValueError("An action was given, but this value function has no n_actions.")
        return 0

    def _choice(self, action: Any, action_mask: Any) -> tuple[int, Any]:
        """The action to take, or −1 for the best, and which ones are allowed."""
        chosen = -1 if action is None else self._output(action)
        if action_mask is None:
            return chosen, True
        allowed = checks.action_mask(action_mask, self.n_actions or 1)
        if chosen >= 0 and not allowed[chosen]:
            raise ValueError(f"The action mask does not allow action {chosen}.")
        return chosen, allowed

    def _states(self, states: ArrayLike) -> tuple[np.ndarray, bool]:
        """States as rows, and whether they were a single one."""
        if self.discrete:
            X = checks.indices("observation", states, self.n_inputs).astype(float)
        else:
            X = checks.finite("observation", states)
        width = self._layout.state_width
        is_one = X.shape == (() if self.discrete else (width,)) or (X.ndim == 0 and width == 1)
        if not (is_one or X.shape[1:] == (width,) or (X.ndim == 1 and width == 1)):
            raise self._wrong_shape(X.shape)
        return X.reshape(-1, width), is_one

    def _wrong_shape(self, shape: tuple[int, ...]) -> ValueError:
        wanted = "one index" if self.discrete else f"{self.n_inputs} numbers"
        return ValueError(f"An observation must be {wanted}, which does not suit shape {shape}.")

    def _each_row(
        self, X: np.ndarray, take: Callable[[traces.Evaluation], np.ndarray]
    ) -> np.ndarray:
        blocks, memory = row_blocks(len(X), 1024) or [slice(0)], self._stepper.memory
        looks = (traces.evaluate(self._layout, memory, X[block].T) for block in blocks)
        return np.concatenate([take(seen).T for seen in looks])


def _check_like(loaded: Any, fresh: Any) -> None:
    for (name, array), (_, like) in zip(named_arrays(loaded), named_arrays(fresh), strict=True):
        if (array.shape, array.dtype) != (like.shape, like.dtype):
            raise ValueError(f"its array {name} does not suit its tree")
        if not (~np.isnan(array) if name == "box" else np.isfinite(array)).all():
            raise ValueError(f"its array {name} is not all finite numbers")
