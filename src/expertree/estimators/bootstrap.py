"""The parametric bootstrap test for the number of experts."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from expertree.core import summaries
from expertree.core.predictive import Calibration
from expertree.data.dataset import Dataset
from expertree.engine.prediction import Compute
from expertree.engine.rows import Rows
from expertree.model import Model


class BootstrapTest(NamedTuple):
    """Twice the log-likelihood that one more expert gains, and the same for each drawn target."""

    statistic: float
    p_value: float
    draws: np.ndarray


def bootstrap_test(
    estimator: Any, dataset: Dataset, n_draws: int, rng: np.random.Generator
) -> BootstrapTest:
    """The real target and the drawn ones get the very same fits, which keeps the test's size."""
    model = estimator.model_
    if model.is_censored or estimator.l1:
        raise ValueError("The bootstrap test is not for censored rows, nor for a fit with l1.")
    family = estimator.family if model.family.has_classes else _family_of(model)
    plain = clone(estimator).set_params(
        family=family, inference=False, warm_start=False, checkpoint=None, verbose=False
    )
    partition = dataset.whole()

    def gain(y: np.ndarray | None) -> tuple[float, Model]:
        rows = Dataset.holding(replace(partition, y=y), dataset.extras)
        trees = estimator.tree_, estimator.n_experts_ + 1
        with warnings.catch_warnings(action="ignore"):
            small, large = (
                clone(plain)
                .set_params(tree=tree, random_state=int(rng.integers(2**31)))
                .fit(rows, None)
                for tree in trees
            )
        return max(0.0, 2 * (large.log_likelihood_ - small.log_likelihood_)), small.model_

    statistic, null = gain(partition.y)
    null = replace(null, uncertainty=None, calibration=Calibration(), forecast=None)
    rows = null.rows(partition)
    draws = np.array([gain(_drawn(null, rows, rng))[0] for _ in range(n_draws)])
    return BootstrapTest(statistic, float(1 + (draws >= statistic).sum()) / (1 + n_draws), draws)


def _family_of(model: Model) -> Any:
    """In the user's units."""
    center, spread = model.target.center, model.target.spread  # type: ignore[union-attr]
    return model.family.rescaled(-center / spread, 1 / spread)


def _drawn(model: Model, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """One target for each row. The rows of a group share an expert."""
    mixture = model.mixtures(rows, Compute())
    expert = summaries.drawn_positions(np.exp(mixture.log_weight), 1, rng).ravel()
    if rows.group is not None:
        _, first, codes = np.unique(rows.group, return_index=True, return_inverse=True)
        expert = expert[first][codes]
    chosen = np.where(np.arange(len(mixture.z))[:, None] == expert, 0.0, -np.inf)
    distribution = model.distribution_of(mixture._replace(log_weight=chosen), Compute())
    return distribution.sample(1, rng)[:, 0]
