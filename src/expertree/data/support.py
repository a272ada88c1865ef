"""Which values a column takes: its moments, how finely it is recorded and where it is cut off."""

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


def bounds(y: np.ndarray, least: float, most: float) -> tuple[float | None, float | None]:
    """A floor and a cap: ends where rows pile up, and zero for a skewed positive target.

    y may be a sample of a target that runs from `least` to `most`.
    """
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 3:
        return None, None

    def piles_up(counts: np.ndarray) -> bool:
        return counts[0] >= max(5, 0.005 * len(y), 3 * counts[1:6].mean())

    unit = (y - y.mean()) / np.ptp(y)
    is_skewed = (unit**3).mean() > 0.5 * unit.std() ** 3
    low = 0.0 if least >= 0 and is_skewed else None
    low = float(least) if values[0] == least and piles_up(counts) else low
    return low, float(most) if values[-1] == most and piles_up(counts[::-1]) else None
