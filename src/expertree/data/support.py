"""Which values a column takes: its moments, how finely it is recorded and where it is cut off."""

from typing import NamedTuple

import numpy as np


def weighted_moments(values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation of the values that are present. Exact for a constant."""
    present = ~np.isnan(values) & (weight > 0)
    if not present.any():
        return 0.0, 0.0
    values, weight = values[present], weight[present]
    origin, size = values[0], np.abs(values - values[0]).max()
    if size == 0:
        return float(origin), 0.0
    unit = (values - origin) / size  # Squares of the values themselves might overflow.
    mean = np.average(unit, weights=weight)
    deviation = np.sqrt(np.average((unit - mean) ** 2, weights=weight))
    return float(origin + size * mean), float(size * deviation)


def resolution(y: np.ndarray) -> float:
    """The usual least step between distinct values, or 0 for a constant."""
    steps = np.diff(np.unique(y))
    # Smaller steps are the rounding errors of sums such as 0.1 + 0.2.
    steps = steps[steps > 1e-9 * np.ptp(y)]
    return float(np.quantile(steps, 0.1, method="lower")) if len(steps) else 0.0


class Support(NamedTuple):
    """The values that a target can take. It runs from `least` to `most` in the rows."""

    least: float
    most: float
    low: float | None = None
    high: float | None = None
    has_masses: bool = False  # Whether rows pile up at a bound.


def support_of(y: np.ndarray, least: float, most: float) -> Support:
    """From a sample: ends where rows pile up, 0 for amounts, and 0 and 1 for proportions.

    A target that stays several standard deviations clear of a natural bound has no use for it.
    """
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 3:
        return Support(least, most)

    def piles_up(counts: np.ndarray) -> bool:
        return bool(counts[0] >= max(5, 0.005 * len(y), 3 * counts[1:6].mean()))

    at_least = values[0] == least and piles_up(counts)
    at_most = values[-1] == most and piles_up(counts[::-1])
    reach = 3 * np.ptp(y) * np.std(y / np.ptp(y))
    low = least if at_least else 0.0 if 0 <= least < reach else None
    high = most if at_most else 1.0 if least >= 0 and max(0.5, 1 - reach) < most <= 1 else None
    return Support(least, most, low, high, at_least or at_most)
