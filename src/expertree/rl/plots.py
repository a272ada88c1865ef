"""Plots of what an agent has learned."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from expertree import arguments
from expertree.docstrings import documented
from expertree.rl import checks

GRID = 200


class Surface(Protocol):
    """A value function, as a plot reads it."""

    @property
    def discrete(self) -> bool: ...

    @property
    def n_inputs(self) -> int: ...

    @property
    def bounds(self) -> np.ndarray: ...

    def value(self, states: Any) -> Any: ...

    def gate_proba(self, states: Any) -> np.ndarray: ...


class Plotted(ABC):
    """The plots that every agent has."""

    @property
    @abstractmethod
    def returns_(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def _surface(self) -> Surface: ...

    @documented
    def plot_learning_curve(self, ax: Any = None, window: int = 20) -> Any:
        """Each episode's return, and their mean over `window` episodes. Returns the axes.

        Parameters
        ----------
        {ax}
        window : int, default=20
            The episodes in the running mean.
        """
        return learning_curve(self.returns_, arguments.whole("window", window), ax)

    @documented
    def plot_value(self, ax: Any = None, **view: Any) -> Any:
        """The best action's value, with the borders between the experts.

        Parameters
        ----------
        {ax}
        **view : dict
            `inputs`, the one or two positions in the state that vary; `at`, the state at which the
            others stay; and the axes' `labels`.
        """
        return value_surface(self._surface, ax, **view)


def learning_curve(returns: np.ndarray, window: int = 20, ax: Any = None) -> Any:
    """Each episode's return, and their mean over the last `window` episodes."""
    if not len(returns):
        raise ValueError("There are no episodes to plot: call learn first.")
    episodes, totals = np.arange(1, len(returns) + 1), np.cumsum([0, *returns])
    first = np.maximum(episodes - window, 0)
    ax = _axes(ax)
    ax.plot(episodes, returns, ".", color="0.7", markersize=3, label="episode")
    ax.plot(episodes, (totals[1:] - totals[first]) / (episodes - first), label=f"mean of {window}")
    ax.set(xlabel="episode", ylabel="return")
    ax.legend()
    return ax


def value_surface(
    function: Surface,
    ax: Any = None,
    *,
    inputs: Sequence[int] | None = None,
    at: Any = None,
    labels: Sequence[str] | None = None,
) -> Any:
    """The value, of the best action if there are several, with the borders between experts.

    `inputs` are the one or two positions in the state that vary. The others stay as in the state
    `at`, by default the middle of their range. Discrete states get a bar each.
    """
    if function.discrete:
        if inputs is not None or at is not None:
            raise ValueError("inputs and at have no meaning for discrete states.")
        states = np.arange(function.n_inputs)
        ax = _axes(ax)
        ax.bar(states, _best_value(function, states))
        ax.set_xlabel(labels[0] if labels else "state", parse_math=False)
        ax.set_ylabel("value")
        return ax

    inputs = range(min(2, function.n_inputs)) if inputs is None else inputs
    inputs = [checks.index("position in inputs", i, function.n_inputs) for i in inputs]
    labels = labels or [f"observation[{i}]" for i in inputs]
    if not 1 <= len(inputs) == len(set(inputs)) == len(labels) <= 2:
        raise ValueError("inputs must be one or two different positions, with a label for each.")
    low, high = function.bounds
    if not (np.isfinite(function.bounds).all() and (low < high)[inputs].all()):
        raise ValueError("These inputs have no range yet: learn first, or give bounds.")
    grids = np.meshgrid(*(np.linspace(low[i], high[i], GRID) for i in inputs))
    middle = (low + high) / 2 if at is None else checks.finite("state `at`", at).ravel()
    if middle.shape != low.shape:
        raise ValueError(f"at must be one state of {function.n_inputs} numbers.")
    states = np.tile(middle, (grids[0].size, 1))
    states[:, inputs] = np.stack([grid.ravel() for grid in grids], axis=1)
    values = _best_value(function, states).reshape(grids[0].shape)
    leader = function.gate_proba(states).argmax(axis=1).reshape(values.shape)

    ax = _axes(ax)
    ax.set_xlabel(labels[0], parse_math=False)
    if len(inputs) == 1:
        for border in grids[0][1:][np.diff(leader) != 0]:
            ax.axvline(border, color="0.85", linewidth=0.6)
        ax.plot(grids[0], values)
        ax.set_ylabel("value")
        return ax
    ax.set_ylabel(labels[1], parse_math=False)
    ax.figure.colorbar(ax.pcolormesh(*grids, values, rasterized=True), ax=ax, label="value")
    for expert in np.unique(leader)[1:]:
        ax.contour(*grids, leader == expert, levels=[0.5], colors="white", linewidths=0.5)
    return ax


def _best_value(function: Surface, states: np.ndarray) -> np.ndarray:
    return function.value(states).reshape(len(states), -1).max(axis=1)


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
