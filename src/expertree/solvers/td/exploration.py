"""Exploring by random actions that are held for a while (εz-greedy: Dabney et al., 2021)."""

import numpy as np

RANDOM_STEPS = 1_000
"""The first steps are all random, so that the scales are taken from varied states."""

FIRST_CHANCE, HALF_LIFE = 0.3, 2_000
"""The further chance of starting to explore, and the steps in which it halves."""

LONGEST_HOLD = 50


def exploring_chance(n_steps: int, n_informed: int, least: float) -> float:
    """It falls only with the steps since the rewards first told anything apart."""
    if n_steps < RANDOM_STEPS:
        return 1.0
    return min(1.0, least + FIRST_CHANCE * 0.5 ** (max(0, n_informed - RANDOM_STEPS) / HALF_LIFE))


class Explorer:
    """For each of some environments, the random action that it holds and for how much longer."""

    def __init__(self, count: int) -> None:
        self._actions, self._left = np.zeros(count, int), np.zeros(count, int)

    def actions(self, allowed: np.ndarray, chance: float, rng: np.random.Generator) -> np.ndarray:
        """Each environment's random action, or −1 where it is to take the best."""
        for n, own in enumerate(allowed):
            self._left[n] = (self._left[n] - 1) * own[self._actions[n]]
            if self._left[n] <= 0 and rng.random() < chance and own.any():
                self._actions[n] = rng.choice(np.flatnonzero(own))
                self._left[n] = min(rng.zipf(1.5 if chance == 1 else 2), LONGEST_HOLD)
        return np.where(self._left > 0, self._actions, -1)

    def end(self, environments: np.ndarray) -> None:
        """A held action does not outlast its episode."""
        self._left[environments] = 0
