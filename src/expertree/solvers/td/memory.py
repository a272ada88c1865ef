"""The replay memory: the latest transitions, each linked to the one that followed it."""

from typing import NamedTuple

import numpy as np

from expertree.core.arrays import map_arrays


class Transitions(NamedTuple):
    """What happened in m steps."""

    state: np.ndarray  # (m, inputs)
    action: np.ndarray  # (m,), counted from 0
    reward: np.ndarray  # (m,)
    next_state: np.ndarray  # (m, inputs)
    terminated: np.ndarray  # (m,)
    next_allowed: np.ndarray  # (m, actions)


class ReplayMemory:
    """A ring of at most `capacity` transitions. Its arrays grow as it fills."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.n_added = capacity, 0
        self.reward_range = np.array([np.inf, -np.inf])  # Of all that were ever added.
        self._rows: Transitions | None = None
        self._follower = np.zeros(0, int)  # The next step of the same environment, or −1.
        self._latest: dict[int, int] = {}  # For each environment, the number of its last step.

    def __len__(self) -> int:
        return min(self.n_added, self.capacity)

    @property
    def transitions(self) -> Transitions:
        return map_arrays(lambda array: array[: len(self)], self._rows)

    def add(self, new: Transitions, environment: np.ndarray) -> None:
        """Append transitions, of which those of one `environment` are in order of time."""
        numbers = self.n_added + np.arange(len(environment))
        self.n_added += len(numbers)
        least, most = self.reward_range
        self.reward_range = np.array([new.reward.min(initial=least), new.reward.max(initial=most)])
        if len(self._follower) < len(self):
            room = min(self.capacity, 2 * len(self))
            self._follower = np.resize(self._follower, room)
            self._rows = map_arrays(lambda a: np.resize(a, (room, *a.shape[1:])), self._rows or new)
        kept = slice(-self.capacity, None)
        slots = numbers[kept] % self.capacity
        map_arrays(lambda into, part: into.__setitem__(slots, part[kept]), self._rows, new)
        self._follower[slots] = -1
        for one in np.unique(environment).tolist():
            chain = np.append(self._latest.get(one, -1), numbers[environment == one])
            self._latest[one] = int(chain[-1])
            chain = chain[chain >= self.n_added - len(self)] % self.capacity
            self._follower[chain[:-1]] = chain[1:]

    def forget_environments(self) -> None:
        """No later transition follows on from those so far."""
        self._latest.clear()

    def runs(
        self, count: int, length: int, rng: np.random.Generator
    ) -> tuple[Transitions, np.ndarray]:
        """Random runs of steps (length, count, ...), and whether each leads on to the next.

        A run goes on past the end of an episode, so that all transitions are equally likely.
        """
        index = rng.integers(len(self), size=(length, count))
        for t in range(1, length):
            follower = self._follower[index[t - 1]]
            index[t] = np.where(follower < 0, index[t], follower)
        runs: Transitions = map_arrays(lambda array: array.take(index, axis=0), self._rows)
        leads_on = np.zeros(index.shape, bool)
        leads_on[:-1] = (runs.next_state[:-1] == runs.state[1:]).all(axis=-1)
        return runs, leads_on

    def to_record(self) -> list[object]:
        return [self.n_added, self.reward_range, self.transitions, self._follower[: len(self)]]

    def restore(
        self, n_added: int, rewards: np.ndarray, rows: tuple[np.ndarray, ...], follower: np.ndarray
    ) -> None:
        """Undo `to_record`. Episodes that were under way do not go on."""
        self.n_added, self._rows, self._follower = n_added, Transitions(*rows), follower
        self.reward_range = rewards
        if {len(array) for array in (*rows, follower)} != {len(self)} or follower.max() >= len(
            self
        ):
            raise ValueError("its replay memory is not whole")
