"""Agents that learn in Gymnasium environments."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from expertree import arguments
from expertree.docstrings import documented
from expertree.engine.progress import progress_bar
from expertree.rl import checks, plots
from expertree.rl.screening import MAX_INPUTS, Screening
from expertree.rl.spaces import Spaces
from expertree.rl.value import DISCOUNT, GATE_STEP, HIDDEN_STEP, ValueFunction
from expertree.store import archive
from expertree.store.codecs import VALUE

MAX_STEPS = 100_000
"""Where an episode is cut short, if the environment has not ended it."""

MAX_HORIZON = 1_000
"""The most future rewards that an optimistic start counts on, even without a discount."""

FIXED_AT_FIRST = (
    "tree",
    "expert_layers",
    "activation",
    "bounds",
    "initial_value",
    "screen_inputs",
    "random_state",
)

Override = Callable[[Any, Any], int | None]
"""(observation, action mask) → an action counted from 0, or None for the best one."""


class Schedule(NamedTuple):
    """The arguments that may be "auto"."""

    step_size: float
    step_halving: float | None
    trace_decay: float


@dataclass(kw_only=True, eq=False)
class Agent(plots.Plotted):
    """What all agents share. `ValueFunction` describes the arguments that it has too.

    Episode k uses the step size `step_size / (1 + k / step_halving)`. "auto" depends on the model:
    a table, whose states share no weights, does better with larger steps and shorter traces.
    """

    tree: Any = "auto"
    expert_layers: Any = ()
    activation: str = "tanh"
    bounds: Any = None
    step_size: Any = "auto"
    step_halving: Any = "auto"
    gate_step: float = GATE_STEP
    hidden_step: float = HIDDEN_STEP
    discount: float = DISCOUNT
    trace_decay: Any = "auto"
    initial_value: Any = "auto"
    screen_inputs: bool = True
    verbose: bool | None = None
    random_state: Any = None

    _FOR_TREES: ClassVar[Schedule]
    _FOR_TABLES: ClassVar[Schedule]
    _has_actions: ClassVar[bool]
    _off_policy: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._function: ValueFunction | None = None
        self._returns: list[float] = []
        self._was_rewarded = False
        self._screening: Screening | None = None
        self._check_arguments()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FIXED_AT_FIRST and vars(self).get("_function") is not None:
            raise AttributeError(f"{name} cannot change once learning has begun: make a new agent.")
        object.__setattr__(self, name, value)

    @property
    def value_function_(self) -> ValueFunction:
        """The tree of experts that has been learned."""
        if self._function is None:
            raise AttributeError(f"This {type(self).__name__} has not learned yet: call learn.")
        return self._function

    @property
    def returns_(self) -> np.ndarray:
        """The undiscounted return of every episode learned from so far."""
        return np.array(self._returns)

    def value(self, observation: Any) -> Any:
        """The value of an observation, or of each row of them. Actions add a last axis.

        Parameters
        ----------
        observation : array-like or int
            One observation, or one in each row.
        """
        return self.value_function_.value(self._spaces.state(observation))

    @property
    def _surface(self) -> plots.Surface:
        return self.value_function_

    @documented
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent to `path`. After `expertree.load` it learns on as it would have.

        Parameters
        ----------
        {path}
        """
        function = self.value_function_
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        record = {
            "arguments": settings | {"random_state": None},
            "function": function._to_record(),
            "spaces": self._spaces,
            "returns": self.returns_,
            "was_rewarded": self._was_rewarded,
            "screening": self._screening and self._screening.to_record(),
            "rng": self._rng.bit_generator.state,
        }
        kind = next(c for c in type(self).__mro__ if c.__module__ == __name__)
        archive.write(path, kind.__name__, {"state": VALUE.write(record)})

    @classmethod
    def _from_file(cls, contents: dict[str, Any]) -> Self:
        record = VALUE.read(contents["state"])
        self = cls(**record["arguments"])
        self._function = ValueFunction._from_record(record["function"])
        self._spaces, self._was_rewarded = Spaces(*record["spaces"]), record["was_rewarded"]
        self._returns = record["returns"].tolist()
        self._screening = record.get("screening") and Screening(*record["screening"])
        self._rng = np.random.default_rng()
        self._rng.bit_generator.state = record["rng"]
        return self

    def _check_arguments(self) -> None:
        checks.share("discount", self.discount)
        arguments.flag("screen_inputs", self.screen_inputs)
        for name in ("step_size", "trace_decay"):
            if not arguments.is_auto(getattr(self, name)):
                checks.share(name, getattr(self, name))
        if not arguments.is_auto(self.step_halving) and self.step_halving is not None:
            arguments.positive("step_halving", self.step_halving)
        if self.verbose is not None:
            arguments.flag("verbose", self.verbose)

    def _prepare(self, env: Any) -> None:
        """Make the value function for the first environment, and check that later ones suit it."""
        self._check_arguments()
        spaces = Spaces.of(env)
        if self._function is None:
            self._spaces, self._rng = spaces, checks.own_generator(self.random_state)
            self._function = ValueFunction(
                spaces.n_inputs,
                spaces.n_actions if self._has_actions else None,
                discrete=spaces.shape is None,
                tree=self.tree,
                expert_layers=self.expert_layers,
                activation=self.activation,
                bounds=self.bounds,
                initial_value=0 if arguments.is_auto(self.initial_value) else self.initial_value,
                random_state=self._rng,
            )
            has_gates = spaces.shape is not None and self._function.tree.n_edges
            if self.screen_inputs and has_gates and 1 < spaces.n_inputs <= MAX_INPUTS:
                self._screening = Screening(np.zeros(spaces.n_inputs, bool))
        elif spaces != self._spaces:
            raise ValueError(f"The agent learned with {self._spaces}, but env has {spaces}.")

    def _learn(self, env: Any, episodes: int, max_steps: int, override: Override) -> np.ndarray:
        episodes = arguments.whole("episodes", episodes, least=0)
        max_steps = arguments.whole("max_steps", max_steps)
        self._prepare(env)
        function, first = self.value_function_, len(self._returns)
        size, halving, function.trace_decay = self._schedule()
        for name in ("gate_step", "hidden_step", "discount"):
            setattr(function, name, getattr(self, name))

        with progress_bar(self.verbose, "Learning") as report:
            for episode in range(episodes):
                report(episode / episodes)
                function.step_size = size / (1 + len(self._returns) / (halving or np.inf))
                self._returns.append(self._episode(env, max_steps, override))
                if screening := self._screening:
                    if (used := screening.test()) is not None:
                        function._focus(used, screening.states)
                    self._screening = None if screening.in_use.all() else screening
        return self.returns_[first:]

    def _schedule(self) -> Schedule:
        function = self.value_function_
        is_table = function.discrete and not (function.tree.n_edges or function.expert_layers)
        given = {name: getattr(self, name) for name in Schedule._fields}
        chosen = {name: value for name, value in given.items() if not arguments.is_auto(value)}
        return (self._FOR_TABLES if is_table else self._FOR_TREES)._replace(**chosen)

    def _episode(self, env: Any, max_steps: int, override: Override) -> float:
        function, spaces, total = self.value_function_, self._spaces, 0.0

        def choice(observation: Any, info: dict[str, Any]) -> tuple[int | None, dict[str, Any]]:
            mask = info.get("action_mask")
            action = override(observation, mask)
            return action, {"action": action, "action_mask": mask} if self._has_actions else {}

        observation, info = env.reset(seed=int(self._rng.integers(2**31)))
        action, options = choice(observation, info)
        best = function.begin(state := spaces.state(observation), **options)
        for n_steps in range(1, max_steps + 1):
            taken = best if action is None else action
            before = self._screening and np.array(state)  # An environment may reuse its array.
            observation, reward, terminated, truncated, info = env.step(taken + spaces.first_action)
            # A truncated episode would have gone on, so its last state still needs an action.
            action, options = (None, {}) if terminated else choice(observation, info)
            state = spaces.state(observation)
            best = function.step(
                reward, state, terminated=terminated, off_policy=self._off_policy, **options
            )
            total += float(reward)
            if self._screening:
                self._screening.add(before, taken, float(reward), state, terminated)
            if reward and not self._was_rewarded:
                self._was_rewarded = True
                self._on_first_reward(float(reward), n_steps, terminated)
            if terminated or truncated:
                break
        return total

    def _on_first_reward(self, reward: float, n_steps: int, terminated: bool) -> None:
        """A hook for the first moment at which the size of the rewards is known."""

    def _random_action(self, mask: Any) -> int:
        allowed = self._spaces.allowed(mask)
        return int(allowed[self._rng.integers(len(allowed))])


@documented
class TDLambda(Agent):
    """Learns the value of each state under a given policy, by true online TD(λ).

    Parameters
    ----------
    {agent}
    """

    _FOR_TREES = _FOR_TABLES = Schedule(step_size=0.2, step_halving=20, trace_decay=0.8)
    _has_actions = False

    @documented
    def learn(
        self,
        env: Any,
        episodes: int = 500,
        policy: Callable[[Any], int] | None = None,
        *,
        max_steps: int = MAX_STEPS,
    ) -> np.ndarray:
        """Follow `policy(observation)`, or act at random, and return each episode's return.

        Parameters
        ----------
        {episodes}
        policy : callable, default=None
            From an observation to an action.
        """

        def follow(observation: Any, mask: Any) -> int:
            if policy is None:
                return self._random_action(mask)
            chosen = policy(observation) - self._spaces.first_action
            action = checks.index("policy's action", chosen, self._spaces.n_actions)
            if mask is not None and action not in self._spaces.allowed(mask):
                raise ValueError("The policy chose an action that the action mask does not allow.")
            return action

        return self._learn(env, episodes, max_steps, follow)


@dataclass(kw_only=True, eq=False)
class Controller(Agent):
    """An agent that improves its own policy.

    In episode k it acts at random with probability `exploration × exploration_decay ** k`.
    """

    exploration: float = 0.1
    exploration_decay: float = 0.983

    _FOR_TREES = Schedule(step_size=0.14, step_halving=600, trace_decay=0.85)
    _FOR_TABLES = Schedule(step_size=0.3, step_halving=300, trace_decay=0.3)
    _has_actions = True

    @documented
    def learn(self, env: Any, episodes: int = 500, *, max_steps: int = MAX_STEPS) -> np.ndarray:
        """Learn from `episodes` more episodes, and return each one's undiscounted return.

        Parameters
        ----------
        {episodes}
        """

        def explore(observation: Any, mask: Any) -> int | None:
            chance = self.exploration * self.exploration_decay ** len(self._returns)
            return self._random_action(mask) if self._rng.random() < chance else None

        return self._learn(env, episodes, max_steps, explore)

    def act(self, observation: Any, action_mask: Any = None) -> int:
        """The best allowed action for one observation.

        Parameters
        ----------
        observation : array-like or int
            One observation.
        action_mask : array-like of bool, default=None
            Which actions are allowed.
        """
        values = self.value(observation)
        if values.ndim > 1:
            raise ValueError(f"act takes one observation, not {len(values)}.")
        allowed = self._spaces.allowed(action_mask)
        return int(allowed[values[allowed].argmax()]) + self._spaces.first_action

    def _check_arguments(self) -> None:
        super()._check_arguments()
        for name in ("exploration", "exploration_decay"):
            checks.share(name, getattr(self, name))

    def _on_first_reward(self, reward: float, n_steps: int, terminated: bool) -> None:
        """Make untried actions look good. Values of 0 do that only where rewards are costs."""
        if reward > 0 and arguments.is_auto(self.initial_value):
            horizon = 1 / max(1 - self.discount, 1 / MAX_HORIZON)
            self.value_function_.shift(reward * (1 if terminated else max(1, horizon / n_steps)))


@documented
class SarsaLambda(Controller):
    """Learns the values of the policy it follows, exploration included: true online Sarsa(λ).

    Parameters
    ----------
    {agent}
    {exploration}
    """


@documented
class QLambda(Controller):
    """Learns the values of the greedy policy by Watkins's Q(λ): exploring cuts the trace.

    Parameters
    ----------
    {agent}
    {exploration}
    """

    _off_policy = True
