"""Finding the inputs of a task that are only noise, so that gates need not divide along them.

An input is in use once it is seen to bear on a reward, on an ending or on another input's change,
or to be moved by an action or by another input. Each pair gets an analysis of variance.
"""

from typing import Any

import numpy as np

FIRST_TEST = 1_000
"""Inputs are tested after this many steps, and while any is in doubt, whenever the steps double."""

WINDOW, N_BINS = 4_000, 6
EVIDENCE = 6.0
"""In standard errors. Hundreds of pairs are tested, and neighbouring steps are not independent."""

MAX_INPUTS = 200
"""With more, the pairs would take long, and the tree has too few experts to follow them anyway."""


class Screening:
    """The latest transitions, for as long as some input has not been seen to matter."""

    def __init__(
        self, in_use: np.ndarray, n_tests: int = 0, n_steps: int = 0, rows: Any = ()
    ) -> None:
        self.in_use, self.n_tests, self.n_steps, self.rows = in_use, n_tests, n_steps, list(rows)

    def to_record(self) -> list[Any]:
        return [self.in_use, self.n_tests, self.n_steps, np.array(self.rows)]

    @property
    def states(self) -> np.ndarray:
        return np.array(self.rows)[:, : len(self.in_use)]

    def add(self, state: Any, action: int, reward: float, after: Any, terminated: bool) -> None:
        self.rows.append(
            np.concatenate([np.ravel(state), np.ravel(after), [action, reward, terminated]])
        )
        self.n_steps += 1
        del self.rows[:-WINDOW]

    def test(self) -> np.ndarray | None:
        """At an episode's end: the inputs to use, if a test was due and they have changed."""
        if self.n_steps < (FIRST_TEST << self.n_tests):
            return None
        before = self.in_use | (self.n_tests == 0)  # Until the first test, the tree uses all.
        self.n_tests = (self.n_steps // FIRST_TEST).bit_length()
        self.in_use = self.in_use | related_inputs(np.array(self.rows))
        if not self.in_use.any():  # Then they matter only in combination.
            self.in_use = ~self.in_use
        return None if (self.in_use == before).all() else self.in_use


def related_inputs(rows: np.ndarray) -> np.ndarray:
    """Each row holds a state, the next state, the action, the reward and whether it ended."""
    from scipy.stats import rankdata  # Slow to import.

    n = (rows.shape[1] - 3) // 2
    states, after, action = (
        rows[:, :n],
        rows[:, n : 2 * n],
        np.unique(rows[:, -3], return_inverse=True)[1],
    )
    outcomes = np.column_stack([after - states, rows[:, -2:]])
    outcomes = rankdata(outcomes, axis=0) - (len(rows) + 1) / 2  # So no unit or outlier decides.
    bins = (rankdata(states, "min", axis=0).astype(int) - 1) * N_BINS // len(rows)
    by_action = _left_over(outcomes, action)
    bears_on = np.array([_is_explained(by_action, action, action * N_BINS + own) for own in bins.T])
    np.fill_diagonal(bears_on, False)
    is_moved = _is_explained(outcomes, 0 * action, action)[:n] | bears_on[:, :n].any(axis=0)
    # What stays the same through an episode may set its goal, which few rewards would show.
    return bears_on.any(axis=1) | is_moved | ((after == states).mean(axis=0) > 0.9)


def _left_over(outcomes: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The outcomes, less their mean in each row's cell."""
    sums = np.zeros((cells.max() + 1, outcomes.shape[1]))
    np.add.at(sums, cells, outcomes)
    return outcomes - sums[cells] / np.bincount(cells)[cells, None]


def _is_explained(residuals: np.ndarray, coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
    """Whether finer cells account for more of each column than chance would."""
    dof = max(1, len(np.unique(fine)) - len(np.unique(coarse)))
    total = (residuals**2).sum(axis=0)
    chi_squared = (
        len(fine) * (total - (_left_over(residuals, fine) ** 2).sum(axis=0)) / (total + 1e-9)
    )
    return chi_squared > dof + EVIDENCE * (np.sqrt(2 * dof) + 2)
