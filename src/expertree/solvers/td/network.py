"""A tree that gives the distribution of every action's return, with the units it works in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from expertree.core import summaries
from expertree.core.arrays import map_arrays
from expertree.core.embedding import Embedding
from expertree.core.ensemble import Components, Member, components
from expertree.core.families import Normal
from expertree.core.initialize import random_params, shift_scores
from expertree.core.layers import Dense
from expertree.core.mixture import Architecture, Batch, Bounds, Params, blend
from expertree.core.tree import Tree
from expertree.engine.prediction import Compute, predict_components
from expertree.engine.rows import Rows

REACH = 10.0
"""Inputs are clipped at this many standard deviations, so that a wild one cannot swamp a batch."""

SIGMA_RANGE = 0.02, 5.0
"""An expert's least and greatest σ, in standard deviations of all returns."""

LABEL_WIDTH = 32
"""The most numbers that stand for a discrete observation."""

ROWS_FOR_XLA = 2048


@dataclass(frozen=True)
class ReturnNetwork:
    """The tree sees (state − center) × gain, and predicts (return − level) / unit."""

    model: Architecture
    params: Params
    center: np.ndarray  # (measurements,)
    gain: np.ndarray  # (measurements,), 0 for one that has not varied yet
    level: float = 0.0
    unit: float = 1.0

    @staticmethod
    def random(
        tree: Tree,
        layers: tuple[int, ...],
        n_measured: int,
        levels: Sequence[int],
        n_actions: int,
        rng: np.random.Generator,
    ) -> ReturnNetwork:
        """For states of measurements, and then of codes with so many `levels` each."""
        model, table = Architecture(tree, Normal(n_actions), "relu", "input"), None
        if levels:
            table = rng.standard_normal((sum(levels), min(max(levels), LABEL_WIDTH)))
        embedding = Embedding(np.ones((n_measured, 1)), (), table)
        params = random_params(model, n_measured + len(levels), layers, (), rng, embedding)
        # Experts that start apart can each take one peak of a return.
        places = np.linspace(-1, 1, tree.n_leaves + 2)[1:-1, None, None]
        params = shift_scores(model, params, 0.5 * places, np.full((n_actions, 1), -1.0))
        bounds = Bounds(*(np.full((n_actions, 1), np.log(limit)) for limit in SIGMA_RANGE))
        params = map_arrays(lambda a: a.astype(np.float32), params._replace(bounds=bounds))
        return ReturnNetwork(model, params, np.zeros(n_measured), np.zeros(n_measured))

    def inputs(self, states: np.ndarray) -> np.ndarray:
        n = len(self.gain)
        scaled = np.minimum(np.maximum((states[:, :n] - self.center) * self.gain, -REACH), REACH)
        return np.concatenate([scaled, states[:, n:]], axis=1, dtype=np.float32)

    def mixture(self, states: np.ndarray) -> Components:
        """The return of every action (K, actions, m), in the tree's units."""
        if len(states) < ROWS_FOR_XLA:
            return components(self.model, self.params, Batch(self.inputs(states).T))
        compute = Compute(n_jobs=1, compile_from=0, precision=np.float32)
        tree = Member(self.model, self.params)
        return predict_components((tree,), Rows(self.inputs(states)), compute)

    def value(self, states: np.ndarray) -> np.ndarray:
        """The mean return (m, actions), in the unit of the rewards."""
        return self.level + self.unit * self.merits(states, None).T.astype(float)

    def merits(self, states: np.ndarray, quantile: float | None) -> np.ndarray:
        """What actions are chosen by (actions, m): the mean return, or a quantile of it."""
        mixture = self.mixture(states)
        if quantile is None:
            return blend(mixture.log_weight, mixture.z)
        exact = map_arrays(lambda array: array.astype(float), mixture)
        return summaries.quantile(self.model.family, exact, quantile)

    def for_inputs(self, center: np.ndarray, gain: np.ndarray) -> ReturnNetwork:
        """The same function in other units. An input that was constant starts with its weights."""
        assert self.params.embedding is not None
        n, has_both = len(gain), (self.gain > 0) & (gain > 0)
        ratio = np.divide(self.gain, gain, out=np.ones(n), where=has_both)
        shift = ((center - self.center) * self.gain)[:, None] * self.params.embedding.scale

        def rescaled(W: np.ndarray, b: np.ndarray) -> Dense:
            return Dense(
                np.concatenate([W[..., :n] * ratio, W[..., n:]], -1), b + W[..., :n] @ shift
            )

        experts, gates = (
            (rescaled(*network[0]), *network[1:]) if network else () for network in self.params[:2]
        )
        params = self.params._replace(experts=experts, gates=gates)
        return self._with(params, center=center, gain=gain)

    def for_returns(self, level: float, unit: float) -> ReturnNetwork:
        """The same function in other units (Pop-Art: van Hasselt et al., 2016)."""
        *hidden, (W, b) = self.params.experts
        W, b, n, ratio = W.copy(), b.copy(), self.model.family.n_targets, self.unit / unit
        W[:, :n] *= ratio
        b[:, :n] = b[:, :n] * ratio + (self.level - level) / unit
        b[:, n:] += np.log(ratio)
        params = self.params._replace(experts=(*hidden, Dense(W, b)))
        return self._with(params, level=level, unit=unit)

    def _with(self, params: Params, **units: object) -> ReturnNetwork:
        single = map_arrays(lambda array: array.astype(np.float32), params)
        return replace(self, params=single, **units)  # type: ignore[arg-type]


def robust_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, with wild values drawn in."""
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    room = np.where(high > low, high - low, np.inf)  # A rare flag is not wild.
    values = np.clip(values, low - room, high + room)
    size = np.ptp(values, axis=0)
    # Squares of the values themselves might overflow, or vanish.
    return values.mean(axis=0), size * ((values - low) / np.where(size > 0, size, 1)).std(axis=0)
