"""Quick cells of the grid in benchmarks/situations.py, whose tables have a known truth."""

from functools import partial

import numpy as np
import pytest
from situation_tables import SITUATIONS
from situations import COVERAGE, ERROR_RATIO, measure

from expertree import HMERegressor, NeuralHMERegressor


def check(kind, situation, n_rows):
    covered, error, clean_error = measure(
        kind, SITUATIONS[situation](np.random.default_rng(0), n_rows), seed=0
    )
    assert COVERAGE[0] <= covered <= COVERAGE[1]
    assert np.isnan(clean_error) or np.sqrt(error / clean_error) <= ERROR_RATIO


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
    check(small, situation, 1500)
