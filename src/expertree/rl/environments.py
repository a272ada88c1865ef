"""One environment or a vector of them, stepped as a source of transitions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from expertree.rl import checks
from expertree.rl.observations import Observations
from expertree.solvers.td.memory import Transitions

MASK = "action_mask"


def spaces_of(env: Any) -> tuple[Observations, int, int]:
    """The observations, the number of actions and the first action."""
    from gymnasium.spaces import Discrete

    if not hasattr(env, "observation_space"):
        raise TypeError(f"env must be an environment from gymnasium.make, not {env!r:.80}.")
    prefix = "single_" * _is_vector(env)
    if not isinstance(actions := getattr(env, f"{prefix}action_space"), Discrete):
        raise ValueError(
            f"The action space is a {type(actions).__name__}, and only Discrete is supported. "
            "gymnasium.wrappers.DiscretizeAction turns a Box into one."
        )
    observations = Observations.of(getattr(env, f"{prefix}observation_space"))
    return observations, int(actions.n), int(actions.start)


def mask_in(observation: Any) -> Any:
    """The action mask of a Dict observation, or None."""
    return observation.get(MASK) if isinstance(observation, Mapping) else None


class Environments:
    """`states` and `allowed` are what each environment's next action is chosen by."""

    def __init__(self, env: Any, seed: int) -> None:
        self.env, self._is_vector = env, _is_vector(env)
        self.observations, self.n_actions, self._first_action = spaces_of(env)
        self.count = env.num_envs if self._is_vector else 1
        mode = env.metadata.get("autoreset_mode", "NextStep") if self._is_vector else "Disabled"
        self._autoreset = getattr(mode, "value", mode)
        self.states, self.allowed = self._seen(*env.reset(seed=seed))
        self.returns: list[float] = []  # Of the episodes that have ended.
        self._totals, self._is_running = np.zeros(self.count), np.ones(self.count, bool)

    def step(self, actions: np.ndarray) -> tuple[Transitions, np.ndarray]:
        """The transitions, and the environment of each. A step that only resets gives none."""
        chosen = actions + self._first_action
        observation, reward, *ends, info = self.env.step(
            chosen if self._is_vector else int(chosen[0])
        )
        rewards = checks.finite("reward", reward).reshape(self.count)
        terminated, truncated = np.array(ends, bool).reshape(2, self.count)
        before, is_real, ended = self.states, self._is_running, terminated | truncated
        self.states, self.allowed = following, allowed = self._seen(observation, info)
        self._totals += rewards
        self._is_running = ~ended | (self._autoreset != "NextStep")
        if ended.any():
            self.returns += self._totals[ended].tolist()
            self._totals[ended] = 0
            if self._autoreset == "SameStep":
                following, allowed = self._final(info, ended)
            elif self._autoreset == "Disabled":
                options = {"options": {"reset_mask": ended}} if self._is_vector else {}
                self.states, self.allowed = self._seen(*self.env.reset(**options))
                self.allowed[~ended] = allowed[~ended]
        if not (allowed.any(axis=1) | terminated).all():
            raise ValueError("The action mask allows no action.")
        found, source = (
            Transitions(before, actions, rewards, following, terminated, allowed),
            is_real.nonzero()[0],
        )
        return found if len(source) == self.count else Transitions(
            *(a[source] for a in found)
        ), source

    def _seen(self, observation: Any, info: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        states = self.observations.states(observation)[0]
        return states, self._allowed(info, mask_in(observation), len(states))

    def _allowed(self, info: dict[str, Any], own: Any, n_rows: int) -> np.ndarray:
        allowed = checks.action_masks(info.get(MASK, own), n_rows, self.n_actions)
        if f"_{MASK}" in info:  # Which of a vector's environments gave one.
            allowed[~info[f"_{MASK}"]] = True
        return allowed

    def _final(self, info: dict[str, Any], ended: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the episodes ended on, where the environments have already been reset."""
        states = self.states.copy()
        allowed = self._allowed(info["final_info"], None, self.count)
        for n in np.flatnonzero(ended):
            states[n], own = self._seen(info["final_obs"][n], {})
            allowed[n] &= own[0]
        return states, np.where(ended[:, None], allowed, self.allowed)


def _is_vector(env: Any) -> bool:
    return hasattr(env, "num_envs")
