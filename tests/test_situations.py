"""Quick cells of the grid in benchmarks/situations.py, whose tables have a known truth."""

from functools import partial

import numpy as np
import pytest
from situation_tables import SITUATIONS
from situations import COVERAGE, ERROR_RATIO, measure

from expertree import HMERegressor, NeuralHMERegressor


def check(kind, situation, n_rows, more_seeds=()):
    def measured(seed):
        return measure(kind, SITUATIONS[situation](np.random.default_rng(seed), n_rows), seed)

    covered, _, clean_error = first = measured(0)
    assert COVERAGE[0] <= covered <= COVERAGE[1]
    if not np.isnan(clean_error):
        _, error, clean_error = np.mean([first, *map(measured, more_seeds)], axis=0)
        assert np.sqrt(error / clean_error) <= ERROR_RATIO


# These three grow large trees, which takes long.
SLOW = {"little_noise", "proportions", "quiet_and_noisy"}


@pytest.mark.parametrize("situation", [name for name in SITUATIONS if name not in SLOW])
def test_linear_intervals_cover(situation):
    check(HMERegressor, situation, 2000)


@pytest.mark.parametrize(
    "situation",
    [
        "each_row_twice",
        "subjects",
        "trend_and_week_with_time",
        "wild_target",
        "mostly_zeros",
        "weights_that_sum_to_one",
        "new_gaps",
    ],
)
def test_neural_intervals_cover(situation):
    small = partial(NeuralHMERegressor, 2, expert_layers=(16,), n_members=6)
    # Two fits of one table differ by a fifth in their error, so three seeds are pooled.
    check(small, situation, 1500, more_seeds=(1, 2))
