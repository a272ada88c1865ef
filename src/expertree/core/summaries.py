"""Moments, probabilities, quantiles and scores of m mixtures at once. These run on NumPy alone.

Each function takes a family and the mixtures' components. Targets y and results are (q, m).
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtri

from expertree.core.arrays import logsumexp, map_arrays
from expertree.core.ensemble import Components
from expertree.core.families import Family
from expertree.core.families.marginals import Marginal
from expertree.core.mixture import blend
from expertree.core.response import ABOVE, BELOW


def component_means(family: Family, mixture: Components) -> np.ndarray:
    """(C, q, m)."""
    return family.given(mixture.known).mean(mixture.z, mixture.s)


def component_marginals(family: Family, mixture: Components) -> Marginal:
    return family.given(mixture.known).marginal(mixture.z, mixture.s)


def mean(family: Family, mixture: Components) -> np.ndarray:
    return blend(mixture.log_weight, component_means(family, mixture))


def variance_parts(family: Family, mixture: Components, members: Sequence[int]) -> np.ndarray:
    """The law of total variance (2, q, m): within members, and between the members' means."""
    weight, means = np.exp(mixture.log_weight)[:, None], component_means(family, mixture)
    starts = np.cumsum([0, *members[:-1]])
    member_weight = np.add.reduceat(weight, starts)
    member_mean = np.add.reduceat(weight * means, starts) / member_weight
    spread = (means - np.repeat(member_mean, members, axis=0)) ** 2
    noise = (weight * (component_marginals(family, mixture).var() + spread)).sum(axis=0)
    between = (member_weight * (member_mean - mean(family, mixture)) ** 2).sum(axis=0)
    return np.stack([noise, between])


def log_density(family: Family, mixture: Components, y: np.ndarray) -> np.ndarray:
    """The joint log p(y|x), shaped (m,). It is −∞ where the family cannot produce y."""
    with np.errstate(all="ignore"):
        own = family.given(mixture.known).log_density(mixture.z, mixture.s, y)
        log_p = logsumexp(mixture.log_weight + own, axis=0)[0]
    if mixture.known.entry is not None:
        entered = mixture.known.at_entry(y)
        log_p = log_p - log_density(family, mixture._replace(known=entered), entered.value)  # type: ignore[arg-type]
    impossible = np.isnan(log_p) | (family.discrete & (y % 1 != 0).any(axis=0))
    return np.where(impossible, -np.inf, log_p)


def cdf(family: Family, mixture: Components, y: np.ndarray) -> np.ndarray:
    return np.minimum(blend(mixture.log_weight, component_marginals(family, mixture).cdf(y)), 1)


def sf(family: Family, mixture: Components, y: np.ndarray) -> np.ndarray:
    return np.minimum(blend(mixture.log_weight, component_marginals(family, mixture).sf(y)), 1)


def sample(family: Family, mixture: Components, count: int, rng: np.random.Generator) -> np.ndarray:
    """Joint draws of y (m, count, q)."""
    chosen = drawn_positions(np.exp(mixture.log_weight, dtype=float), count, rng)
    row = np.arange(len(chosen))[:, None]
    z, s = map_arrays(lambda a: a[chosen, :, row].mT.astype(float), mixture[1:3])
    return family.given(map_arrays(lambda a: a.T[:, :, None], mixture.known)).sample(z, s, rng).mT


def drawn_positions(probability: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Positions (m, count), drawn by each column of `probability` (C, m)."""
    uniform = rng.random((probability.shape[1], count))
    chosen = np.zeros(uniform.shape, int)
    for passed in probability.cumsum(axis=0)[:-1]:
        chosen += uniform >= passed[:, None]
    return chosen


def quantiles(family: Family, mixture: Components, levels: np.ndarray) -> np.ndarray:
    """(levels, q, m)."""
    return np.stack([quantile(family, mixture, level) for level in levels.tolist()])


def quantile(family: Family, mixture: Components, level: float) -> np.ndarray:
    """The least y with F(y) ≥ level. It lies between the components' own quantiles."""
    own = component_marginals(family, mixture).ppf(level)
    low, high = own.min(axis=0), own.max(axis=0)
    if family.discrete:
        return _bisect_counts(family, mixture, level, low, high)
    least, greatest = family.point_masses
    if least is not None:
        high = np.where(cdf(family, mixture, np.array(least)) >= level, least, high)
    if greatest is not None:
        below = cdf(family, mixture, np.nextafter(np.array(greatest), -np.inf))
        low = np.where(below < level, greatest, low)
    start = np.clip(blend(mixture.log_weight, own), low, high)
    return _solve_cdf(family, mixture, level, low, high, start)


def _bisect_counts(
    family: Family, mixture: Components, level: float, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    for _ in range(int(np.log2(1 + np.nan_to_num(high - low).max())) + 1):
        middle = np.floor((low + high) / 2)
        reached = cdf(family, mixture, middle) >= level
        low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
    return high


def _solve_cdf(
    family: Family,
    mixture: Components,
    level: float,
    low: np.ndarray,
    high: np.ndarray,
    y: np.ndarray,
) -> np.ndarray:
    """Newton's method on Φ⁻¹(F(y)), which is nearly straight, inside a shrinking bracket."""
    result, active = y.copy(), np.arange(y.shape[1])
    weight, z, s = np.exp(mixture.log_weight)[:, None], mixture.z, mixture.s
    goal, last_step = ndtri(level), high - low
    for _ in range(200):
        marginal = family.marginal(z, s)
        tail = (weight * (marginal.cdf(y) if level < 0.5 else marginal.sf(y))).sum(axis=0)
        with np.errstate(all="ignore"):
            probit = ndtri(np.minimum(tail, 1)) * (1 if level < 0.5 else -1)
            slope = (weight * marginal.pdf(y)).sum(axis=0) * np.sqrt(2 * np.pi)
            newton = y - (probit - goal) * np.exp(-0.5 * probit**2) / slope
        low, high = np.where(probit < goal, y, low), np.where(probit < goal, high, y)
        gains = (low <= newton) & (newton <= high) & (np.abs(newton - y) <= 0.75 * last_step)
        moved = np.where(gains, newton, (low + high) / 2)
        last_step, y = np.abs(moved - y), moved
        result[:, active] = y
        # Newton squares the error, so one step from 1e-5 is as far as the weights are accurate.
        is_open = ~((gains & (np.abs(probit - goal) < 1e-5)) | ~(last_step > 0)).all(axis=0)
        if not is_open.any():
            break
        active, weight, z, s, low, high, y, last_step = map_arrays(
            lambda a, keep=is_open: a.compress(keep, axis=-1),
            (active, weight, z, s, low, high, y, last_step),
        )
    return result


def mode(family: Family, mixture: Components) -> np.ndarray:
    """Climb from the likeliest of the components' medians, by steps that halve when they fail."""
    marginal = component_marginals(family, mixture)
    medians, widths = marginal.ppf(0.5), marginal.ppf(0.75) - marginal.ppf(0.25)
    heights = np.array([log_density(family, mixture, median) for median in medians])
    best, row = heights.argmax(axis=0), np.arange(medians.shape[2])
    y, height, step = medians[best, :, row].T, heights[best, row], widths[best, :, row].T / 2
    for _ in range(48):
        for j, axis in enumerate(np.eye(len(y))[:, :, None]):
            size = np.maximum(np.round(step[j]), 1) if family.discrete else step[j]
            before = height
            for candidate in (y + axis * size, y - axis * size):
                found = log_density(family, mixture, candidate)
                y, height = np.where(found > height, candidate, y), np.maximum(found, height)
            step[j] *= np.where(height > before, 1, 0.5)
    return y


def crps(family: Family, mixture: Components, y: np.ndarray) -> np.ndarray:
    """∫ (F(t) − [t ≥ y])² dt."""
    marginal = component_marginals(family, mixture)
    if closed_form := getattr(marginal, "mixture_crps", None):
        return closed_form(np.exp(mixture.log_weight)[:, None], y)
    return _integral(family, mixture, y, lambda t: (cdf(family, mixture, t) - (t >= y)) ** 2)


def tail_mean(family: Family, mixture: Components, level: float) -> np.ndarray:
    """q + E (Y − q)₊ / (1 − level) at the quantile q.

    E (Y − q)₊ is the mean, less q, plus ∫ F up to q. So a long upper tail need not be integrated.
    """
    q = quantile(family, mixture, level)
    shortfall = _integral(family, mixture, q, lambda t: cdf(family, mixture, t) * (t < q))
    return q + np.maximum(mean(family, mixture) - q + shortfall, 0) / (1 - level)


def quantile_residuals(
    family: Family, mixture: Components, y: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """`places` are uniform draws, which say where in its range of F each row falls."""
    *_, side, upper, entry = mixture.known
    before = y - 1 if family.discrete else np.nextafter(y, -np.inf)
    more, less = sf(family, mixture, before), sf(family, mixture, y)
    if side is not None:
        beyond = 0 if upper is None else sf(family, mixture, upper)
        more, less = np.where(side == BELOW, 1, more), np.where(side == ABOVE, beyond, less)
    tail = (less + places * (more - less)) / (1 if entry is None else sf(family, mixture, entry))
    return -ndtri(tail.clip(1e-300, 1 - 1e-16))


def _integral(
    family: Family, mixture: Components, y: np.ndarray, function: Callable[..., np.ndarray]
) -> np.ndarray:
    """Over all t, of a function of F(t) that may jump at y."""
    knots, nodes, node_weights = _integration_grid(family, mixture)
    knots = np.sort(np.concatenate([knots, y[None]]), axis=0)
    total = np.zeros(y.shape)
    for start, width in zip(knots[:-1], np.diff(knots, axis=0), strict=True):
        for node, node_weight in zip(nodes, node_weights, strict=True):
            total += node_weight * width / 2 * function(start + width * (node + 1) / 2)
    return total


def _integration_grid(family: Family, mixture: Components) -> tuple[np.ndarray, ...]:
    """Knots between which F is smooth or constant, and a Gauss-Legendre rule for each piece."""
    marginal = component_marginals(family, mixture)
    tails = [1e-7, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.15, 0.3]
    levels = [*tails, 0.5, *(1 - tail for tail in tails)]
    knots = np.sort(np.concatenate([marginal.ppf(level) for level in levels]), axis=0)
    if family.discrete and (span := (knots[-1] - knots[0]).max()) <= 400:
        return knots[0] + np.arange(span + 1)[:, None, None], *np.polynomial.legendre.leggauss(1)
    kept = np.linspace(0, len(knots) - 1, min(len(knots), 68)).round().astype(int)
    return knots[kept], *np.polynomial.legendre.leggauss(5)
