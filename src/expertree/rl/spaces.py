"""Gymnasium's spaces, as the few numbers that an agent needs and can save."""

import math
from typing import Any, NamedTuple

import numpy as np

from expertree.rl import checks


class Spaces(NamedTuple):
    shape: tuple[int, ...] | None  # Of a Box of observations, and None if they are Discrete.
    n_inputs: int
    first_state: int
    n_actions: int
    first_action: int

    @staticmethod
    def of(env: Any) -> Spaces:
        from gymnasium.spaces import Box, Discrete

        if not hasattr(env, "observation_space"):
            raise TypeError(f"env must be an environment from gymnasium.make, not {env!r:.80}.")
        states, actions = env.observation_space, env.action_space
        if not isinstance(states, Box | Discrete):
            raise ValueError(
                f"The observation space is a {type(states).__name__}, and only Box and Discrete "
                "are supported. gymnasium.wrappers.FlattenObservation turns most into a Box."
            )
        if not isinstance(actions, Discrete):
            raise ValueError(
                f"The action space is a {type(actions).__name__}, and only Discrete is supported."
            )
        acting = int(actions.n), int(actions.start)
        if isinstance(states, Discrete):
            return Spaces(None, int(states.n), int(states.start), *acting)
        return Spaces(tuple(states.shape), math.prod(states.shape), 0, *acting)

    def state(self, observation: Any) -> Any:
        """An observation, or rows of them, as a value function takes it."""
        if self.shape is None:
            return np.subtract(observation, self.first_state) if self.first_state else observation
        if len(self.shape) > 1 and np.shape(observation)[-len(self.shape) :] == self.shape:
            return np.reshape(observation, (*np.shape(observation)[: -len(self.shape)], -1))
        return observation

    def allowed(self, mask: Any) -> np.ndarray:
        """The allowed actions, counted from 0."""
        if mask is None:
            return np.arange(self.n_actions)
        return np.flatnonzero(checks.action_mask(mask, self.n_actions))

    def __str__(self) -> str:
        states = f"Discrete({self.n_inputs}, start={self.first_state})"
        return (
            f"observations {states if self.shape is None else f'of shape {self.shape}'} and "
            f"actions Discrete({self.n_actions}, start={self.first_action})"
        )
