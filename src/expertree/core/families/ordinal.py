"""Experts for classes that have an order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from expertree.core.arrays import Array, namespace, sigmoid, softplus
from expertree.core.families.base import Curvature, Family
from expertree.core.families.links import LOG, LOGIT, Parameter
from expertree.printing import level_name


@dataclass(frozen=True)
class Ordinal(Family):
    """Proportional odds: P(y is above the c-th class) = sigmoid(z − cut c).

    One score z serves all classes, which come one-hot. The first cut is 0, and the scores s are
    the logs of the gaps between cuts.

    Parameters
    ----------
    n_targets : int, default=1
        There can be only one.
    order : sequence, default=()
        The labels from lowest to highest. Numbers need none.
    ranks : tuple of int, default=()
        Each sorted label's place in that order. An estimator sets it.
    """

    order: Sequence[object] = ()
    ranks: tuple[int, ...] = ()

    link = LOGIT
    discrete: ClassVar[bool] = True
    has_classes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", tuple(map(level_name, self.order)))

    def for_classes(self, classes: np.ndarray) -> Ordinal:
        labels = [level_name(label) for label in classes.tolist()]
        try:
            order = self.order or sorted(labels, key=float)
        except ValueError:
            raise ValueError(
                f"Say in which order the classes {labels[:9]} come, as in "
                "family=Ordinal(order=['low', 'middle', 'high']) or with --order."
            ) from None
        if len(labels) < 3 or set(labels) - set(order):
            raise ValueError(f"Ordered classes must be three or more of {[*order]}, not {labels}.")
        present = [label for label in order if label in labels]
        return replace(self, ranks=tuple(map(present.index, labels)))

    @property
    def dispersion(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return tuple(Parameter(f"gap after cut {c}", LOG) for c in range(1, len(self.ranks) - 1))

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        return (y * self._log_probabilities(z, s)).sum(axis=1)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        return self._backward(z, s, -y[None])

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        """The expected outer products of the gradient."""
        p, of_z, of_s = self.mean(z, s), 0.0, 0.0
        for c, own in enumerate(np.eye(len(self.ranks))[:, :, None]):
            (dz, ds), chance = self.gradient(z, s, own), p[:, c, None, None]
            of_z, of_s = (
                of_z + chance * dz[:, None] ** 2,
                of_s + chance * ds[:, None] * ds[:, :, None],
            )
        return of_z, of_s

    def mean(self, z: Array, s: Array) -> Array:
        """The probability of each class (K, classes, m)."""
        return namespace(z).exp(self._log_probabilities(z, s))

    def mean_backward(self, z: Array, s: Array, d_mean: Array) -> tuple[Array, Array]:
        return self._backward(z, s, d_mean * self.mean(z, s))

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = np.bincount(self.ranks, y.sum(axis=1)) + 0.5
        cuts = LOGIT.apply(counts.cumsum()[:-1] / counts.sum())
        return -cuts[:1], np.log(np.diff(cuts))

    def rough_scores(self, y: np.ndarray) -> np.ndarray:
        return np.array([self.ranks]) @ y

    def location_name(self, target: str) -> str:
        return f"log odds of a {target} above the lowest"

    def _selectors(self, like: Array) -> list[np.ndarray]:
        """For each class, the cut under it and the cut over it, and the gap between those."""
        n, rank = len(self.ranks), np.array(self.ranks)[:, None]
        chosen = (
            rank - 1 == np.arange(n - 1),
            rank == np.arange(n - 1),
            rank - 1 == np.arange(n - 2),
        )
        return [one.astype(like.dtype) for one in (*chosen, np.tri(n - 1, n - 2, -1))]

    def _log_probabilities(self, z: Array, s: Array) -> Array:
        """σ(a) − σ(b) = σ(a) σ(−b) (1 − exp(b − a)), which keeps its digits in both tails."""
        xp, (under, over, between, running) = namespace(z), self._selectors(z)
        t = z - running @ xp.exp(s)
        return between @ xp.log(-xp.expm1(-xp.exp(s))) - under @ softplus(-t) - over @ softplus(t)

    def _backward(self, z: Array, s: Array, d_log: Array) -> tuple[Array, Array]:
        """∂J/∂z and ∂J/∂s, from ∂J/∂ log P of each class."""
        xp, (under, over, between, running) = namespace(z), self._selectors(z)
        gaps = xp.exp(s)
        t = z - running @ gaps
        dt = (under.T @ d_log) * sigmoid(-t) - (over.T @ d_log) * sigmoid(t)
        d_gaps = (between.T @ d_log) / xp.expm1(xp.minimum(gaps, 80)) - running.T @ dt
        return dt.sum(axis=1, keepdims=True), gaps * d_gaps
