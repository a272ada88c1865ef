"""The loss of a tree that imitates another model's whole distribution."""

import numpy as np

from expertree.core import summaries
from expertree.core.arrays import Array, map_arrays, namespace
from expertree.core.ensemble import Components
from expertree.core.families import Family
from expertree.core.mixture import Forward, Signal, blend
from expertree.core.objectives import likelihood, output_signal

N_DRAWS = 3
"""The teacher's draws for each row. Each adds a density and its gradient to a step."""

MEAN_WEIGHT = 2.0
"""Of the squared error of the mean, in units of the noise. Unlike the draws, it has none."""

LEAST_PROBABILITY = 1e-6


def imitation_targets(family: Family, teacher: Components, rng: np.random.Generator) -> np.ndarray:
    """Y for `imitation`: the teacher's mean, and for numbers its error's weight and some draws."""
    mean = summaries.mean(family, teacher)
    if family.has_classes:
        return mean
    draws = summaries.sample(family, teacher, 4 * N_DRAWS, rng).transpose(1, 2, 0)
    noise = ((draws - mean) ** 2).mean(axis=0)
    usual = noise.mean(axis=1, keepdims=True) + 1e-12
    # The first term serves the RMSE, and the second the quiet rows.
    return np.concatenate([mean, 1 / usual + 1 / (noise + 0.1 * usual), *draws[:N_DRAWS]])


def imitation(family: Family, values: Forward, Y: Array, share: Array) -> tuple[Array, Signal]:
    """J = the cross-entropy against the teacher, which for numbers is mean E of its draws.

    For numbers, the squared distance between the two means is added.
    """
    xp, q, means = namespace(Y), family.n_targets, family.mean(values.z, values.s)
    output = blend(values.log_prior, means)
    if family.has_classes:
        ours, rest = output + LEAST_PROBABILITY, 1 + LEAST_PROBABILITY - output
        loss, slope = -Y * xp.log(ours), -Y / ours
        if not family.normalized:
            loss, slope = loss - (1 - Y) * xp.log(rest), slope + (1 - Y) / rest
        return (share * loss).sum(), output_signal(family, values, means, share * slope)
    error = output - Y[:q]
    slope = MEAN_WEIGHT * share * Y[q : 2 * q] * error
    loss, signal = 0.5 * (slope * error).sum(), output_signal(family, values, means, slope)
    if signal.ds is None and values.s is not None:
        signal = signal._replace(ds=0.0)
    for start in range(2 * q, len(Y), q):
        E, own = likelihood(family, values, Y[start : start + q], share / N_DRAWS)
        loss, signal = loss + E, map_arrays(xp.add, signal, own)
    return loss, signal
