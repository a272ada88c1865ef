"""All that a `ReplayQ` has seen and learned, and how that is kept in a file."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from expertree.core.arrays import map_arrays
from expertree.core.tree import Tree
from expertree.limits import check_limit
from expertree.rl.logs import Spaces
from expertree.rl.observations import Observations, Part
from expertree.solvers.td.exploration import RANDOM_STEPS, exploring_chance
from expertree.solvers.td.memory import ReplayMemory, Transitions
from expertree.solvers.td.network import ReturnNetwork
from expertree.solvers.td.replay import ROUND_STEPS, ReplayLearner, Round
from expertree.store import schema
from expertree.store.codecs import VALUE, optional


@dataclass
class Experience:
    """New transitions wait in a list, as adding them to the memory one by one would be slow."""

    spaces: Spaces
    learner: ReplayLearner
    returns: list[float] = field(default_factory=list)
    n_steps: int = 0
    n_informed: int = 0  # The steps since the rewards first told anything apart.
    _waiting: list[tuple[Transitions, np.ndarray]] = field(default_factory=list)
    _n_unlearned: float = 0
    _total: float = 0.0  # Of the episode under way in the user's loop.

    @staticmethod
    def start(
        spaces: Spaces, tree: Tree, layers: tuple[int, ...], capacity: int, rng: np.random.Generator
    ) -> Experience:
        observations, n_actions, _ = spaces
        check_limit("classes", n_actions, " of action")
        network = ReturnNetwork.random(
            tree, layers, observations.n_measured, observations.levels, n_actions, rng
        )
        return Experience(spaces, ReplayLearner(network, network, ReplayMemory(capacity), rng))

    @property
    def network(self) -> ReturnNetwork:
        """The steadier of the two, which answers the user."""
        if not self.learner.n_rounds:
            raise ValueError("The agent has not learned anything yet.")
        return self.learner.target

    def exploring_chance(self, least: float) -> float:
        return exploring_chance(self.n_steps, self.n_informed, least)

    def add(self, found: Transitions, environment: np.ndarray) -> None:
        """Transitions that the agent took itself, so that it need not keep to a log any more."""
        self._waiting.append((found, environment))
        self.n_steps += len(environment)
        self._n_unlearned += len(environment)
        self.learner.logging_policy = None

    def add_log(self, found: Transitions) -> None:
        self.add(found, np.zeros(len(found.action), int))
        self.flush()
        self._n_unlearned = 0
        self.learner.keep_to_memory()

    def count_reward(self, reward: float, has_ended: bool) -> None:
        self._total += reward
        if has_ended:
            self.returns.append(self._total)
            self._total = 0.0

    def is_due(self, replay_ratio: float) -> bool:
        return self._n_unlearned * replay_ratio >= ROUND_STEPS and self.n_steps >= RANDOM_STEPS

    def catch_up(self, terms: Round, replay_ratio: float) -> None:
        """The rounds that the transitions since the last one have earned."""
        self.flush()
        while self._n_unlearned > 0:
            self.learner.learn(terms)
            self._n_unlearned -= ROUND_STEPS / replay_ratio

    def flush(self) -> None:
        if not self._waiting:
            return
        found, environment = map_arrays(lambda *parts: np.concatenate(parts), *self._waiting)
        self.learner.memory.add(found, environment)
        self._waiting = []
        known = found if self.n_informed else self.learner.memory.transitions
        if self.n_informed or np.ptp(known.reward) or (known.reward * known.terminated).any():
            self.n_informed += len(environment)

    # What the plots read.

    @property
    def discrete(self) -> bool:
        return not self.spaces[0].n_measured and len(self.spaces[0].levels) == 1

    @property
    def n_inputs(self) -> int:
        return self.spaces[0].levels[0] if self.discrete else self.spaces[0].n_measured

    @property
    def bounds(self) -> np.ndarray:
        self.flush()
        if self.spaces[0].levels or not len(self.learner.memory):
            raise ValueError("plot_value needs a memory of Box or of Discrete observations.")
        return np.quantile(self.learner.memory.transitions.state, [0.005, 0.995], axis=0)

    def value(self, states: Any) -> np.ndarray:
        return self.network.value(states.reshape(len(states), -1))

    def gate_proba(self, states: Any) -> np.ndarray:
        return np.exp(self.network.mixture(states).log_weight.T)

    def to_record(self, has_memory: bool) -> dict[str, Any]:
        self.flush()
        learner, (observations, *actions) = self.learner, self.spaces
        counts = self.n_steps, self.n_informed, self._n_unlearned, learner.n_rounds
        memory = learner.memory.to_record() if has_memory and len(learner.memory) else None
        state = {
            "spaces": [observations.parts, *actions],
            "returns": np.array(self.returns),
            "counts": counts,
            "memory": memory,
            "n_scaled_on": learner.n_scaled_on,
            "rng": learner.rng.bit_generator.state,
        }
        return {
            "networks": [schema.RETURN_NETWORK.write(n) for n in (learner.online, learner.target)],
            "logging_policy": optional(schema.MEMBER).write(learner.logging_policy),
            "state": VALUE.write(state),
        }

    @staticmethod
    def from_record(record: dict[str, Any], capacity: int) -> Experience:
        state, memory = VALUE.read(record["state"]), ReplayMemory(capacity)
        if state["memory"]:
            memory.restore(*state["memory"])
        (rng := np.random.default_rng()).bit_generator.state = state["rng"]
        online, target = map(schema.RETURN_NETWORK.read, record["networks"])
        n_steps, n_informed, n_unlearned, n_rounds = state["counts"]
        policy = optional(schema.MEMBER).read(record["logging_policy"])
        learner = ReplayLearner(online, target, memory, rng, state["n_scaled_on"], n_rounds, policy)
        parts, n_actions, first_action = state["spaces"]
        observations = Observations(tuple(Part(*part) for part in parts))
        blank = np.zeros((1, observations.n_measured + len(observations.levels)))
        if target.value(blank).shape != (1, n_actions):
            raise ValueError("its network does not suit its actions")
        spaces = observations, n_actions, first_action
        return Experience(
            spaces, learner, state["returns"].tolist(), n_steps, n_informed, [], n_unlearned
        )
