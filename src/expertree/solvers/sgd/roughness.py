"""How finely the target varies along each input, which sets the frequencies of its embedding.

Fast waves let a network follow a price along a coastline. On an input with no such detail they
only fit noise, so an input gets them only where a smooth model's residuals show that detail.
"""

from itertools import pairwise

import numpy as np

OCTAVES = (1.0, 2.0, 4.0, 8.0, 16.0)
"""The edges of the bands that are tested, in cycles per unit of a standardised input."""

SPAN, N_CELLS = 16.0, 1024
MIN_POWER = 3.0
"""A band counts if it has this many times the power that noise would give it."""


def detail_frequencies(X: np.ndarray, residuals: np.ndarray) -> tuple[float, ...]:
    """For each column of X, the highest band with detail in `residuals` (rows, q), or 0."""
    return tuple(_top_frequency(x, residuals) for x in X.T)


def _band_powers(x: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    cell = np.rint(x * (N_CELLS / SPAN)).astype(int) % N_CELLS
    # A value that many rows share, such as 0, needs no waves and would drown the others.
    is_rare = np.bincount(cell)[cell] < 0.2 * len(x)
    cell, residuals = cell[is_rare], residuals[is_rare]
    sums = np.array([np.bincount(cell, column, N_CELLS) for column in residuals.T])
    power = (np.abs(np.fft.rfft(sums)) ** 2).sum(axis=0) / ((residuals**2).sum() + 1e-30)
    return np.array(
        [power[int(low * SPAN) : int(high * SPAN)].mean() for low, high in pairwise(OCTAVES)]
    )


def _top_frequency(x: np.ndarray, residuals: np.ndarray) -> float:
    return float((np.array(OCTAVES[1:]) * (_band_powers(x, residuals) > MIN_POWER)).max())
