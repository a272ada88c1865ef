"""The weak priors that keep estimates finite, and the rule for when an expert has collapsed.

Inputs are standardised, and everything else is measured against a `Baseline`, so no unit matters.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from expertree.core.families import Family
from expertree.core.linear.block import Block
from expertree.core.linear.layout import Layout, Piece
from expertree.core.linear.statistics import Statistics

# Precisions of normal priors, at alpha = 1. Each is too weak to move a sound estimate.
COEFFICIENT_PRECISION = 0.01  # A standardised slope of 10 is one standard deviation out.
SCORE_PRECISION = 0.03  # Of a logit or a log rate as a whole, shared out among its inputs.
SHAPE_PRECISION = 0.05  # Lets degrees of freedom run from 1 to thousands.
DISPERSION_SLOPE_PRECISION = 1.0  # σ seldom changes e-fold in one standard deviation.

SPREAD_ROWS = 0.1
"""Each σ is drawn to the experts' geometric mean as if by this many rows, at alpha = 1."""

NARROW = 0.1
"""An expert whose σ is under this share of the target's must show that it rests on enough rows."""

MIN_SPREAD = 1e-4
"""The least σ of an expert among several, as a share of the target's."""


class Baseline(NamedTuple):
    """What suits all targets at once, without any input."""

    z: np.ndarray  # (q,)
    s: np.ndarray  # (r,)
    resolution: np.ndarray  # (q,) the step between recorded values, where they are coarse, else 0

    @staticmethod
    def of(family: Family, block: Block) -> Baseline:
        Y, offset = block.Y, block.offset
        if block.weight is not None:  # Repeat rows by their weights: exactly, if those are whole.
            ends = np.cumsum(block.weight)
            n = int(np.clip(round(ends[-1]), len(ends), 10 * len(ends) + 1000))
            rows = np.searchsorted(ends, (np.arange(n) + 0.5) * ends[-1] / n)
            Y, offset = Y[:, rows], None if offset is None else offset[:, rows]
        z, s = family.start(Y)
        resolution = np.zeros(len(Y))
        if family.n_dispersion and not family.discrete:
            for j, y in enumerate(family.rough_scores(Y)):
                steps = np.diff(np.unique(y))
                resolution[j] = np.median(steps) if 0 < len(steps) < block.Y.shape[1] / 4 else 0
        if family.normalized:
            z = z[1:] - z[0]
        return Baseline(z if offset is None else z - offset.mean(), s, resolution)

    @property
    def spike_spread(self) -> np.ndarray:
        """Under this σ, a density gives one recorded value a probability above 1."""
        return self.resolution / math.sqrt(2 * math.pi)


@dataclass(frozen=True)
class Prior:
    """`alpha` scales every prior. No σ falls below `floor` (q,), whatever alpha is."""

    alpha: float
    baseline: Baseline
    floor: np.ndarray | None = None
    copies: float = 1.0  # The weight that one distinct row has, on average.

    def with_floor(self) -> Prior:
        """The last resort: a floor so high that no expert can count as collapsed."""
        narrow = NARROW * np.exp(self.baseline.s[: len(self.baseline.resolution)])
        return replace(self, floor=1.1 * np.maximum(narrow, self.baseline.spike_spread))

    def centre(self, layout: Layout) -> np.ndarray:
        """θ with even gates, and every expert at the baseline."""
        theta = np.zeros(layout.size)
        theta[layout.pieces[0].index[..., 0]] = self.baseline.z
        if layout.dispersion is not None:
            theta[layout.dispersion.index[..., 0]] = self.baseline.s[: layout.dispersion.shape[1]]
        if layout.varying is not None:
            theta[layout.varying.index[..., 0]] = self.baseline.s[-layout.varying.shape[1] :]
        return theta

    def precision(self, layout: Layout, piece: Piece) -> np.ndarray:
        """Of the normal prior on one of the piece's maps, shaped (d p, d p)."""
        (_, d, p), family = piece.shape, layout.model.family
        if piece.role == "dispersion":
            precisions: np.ndarray = np.full((d, p), DISPERSION_SLOPE_PRECISION)
            precisions[:, 0] = SHAPE_PRECISION
            precisions[: family.n_targets * layout.has_spread, 0] = 0
            return self.alpha * np.diag(precisions.ravel())
        # A softmax's scores are taken about their mean, so that their order makes no difference.
        is_softmax = piece.role == "gate" or family.normalized
        between_scores = np.eye(d) - is_softmax / (d + 1)
        precisions = np.full(p, COEFFICIENT_PRECISION)
        if piece.role != "location" or family.discrete:
            precisions[1:] = min(SCORE_PRECISION * (p - 1), 1)
        return self.alpha * np.kron(between_scores, np.diag(precisions))

    def min_spread(self, layout: Layout) -> np.ndarray | None:
        """The least σ (q, 1)."""
        if not layout.has_spread:
            return None
        share = 1.01 * MIN_SPREAD if layout.tree.n_leaves > 1 else MIN_SPREAD**2
        least = share * np.exp(self.baseline.s[: layout.model.family.n_targets])
        return (least if self.floor is None else np.maximum(least, self.floor))[:, None]

    def spread_penalty(self, log_spread: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """½ ν Σ (σ̄ / σ)² less its minimum, its gradient and a curvature, for log σ (S, K, q).

        It is flat where all σ agree, so it has no opinion on how small the noise is.
        """
        K, rows = log_spread.shape[1], self.alpha * SPREAD_ROWS
        ratio = np.exp(2 * (log_spread.sum(axis=1, keepdims=True) / K - log_spread))
        mean = ratio.sum(axis=1, keepdims=True) / K
        return 0.5 * rows * K * (mean - 1).sum(axis=(1, 2)), rows * (mean - ratio), 2 * rows * mean

    def collapsed(self, layout: Layout, sums: Statistics) -> np.ndarray:
        """(S,): whether an expert is narrow only because it sits on a few rows, or on tied ones."""
        min_spread, (S, K) = self.min_spread(layout), sums.counts.shape
        if min_spread is None or sums.log_spreads is None:
            return np.zeros(S, bool)
        q = len(min_spread)
        counts, log_spreads = np.maximum(sums.counts[:, :, None], 1e-300), sums.log_spreads
        if layout.model.scale == "shared":
            counts, log_spreads = (v.mean(axis=1, keepdims=True) for v in (counts, log_spreads))
        log_spread = log_spreads / counts
        narrow = log_spread < self.baseline.s[:q] + math.log(NARROW)
        few = counts / self.copies < layout.pieces[0].shape[2] + q + 3
        # Only the floor or the prior holds σ up: the residuals are next to nothing.
        exact = log_spread < np.log(1.5 * min_spread[:, 0])
        exact |= self.spread_penalty(log_spread)[1] < -0.75 * counts
        noiseless = exact.all(axis=1, keepdims=True)
        spiked = (K > 1) & (np.exp(log_spread) < self.baseline.spike_spread)
        return (spiked | (narrow & (few | (exact & ~noiseless)))).any(axis=(1, 2))
