"""Held-out rows, and how well a pool of trees predicts them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from expertree.core import summaries
from expertree.core.arrays import map_arrays
from expertree.core.ensemble import Components, Ensemble
from expertree.core.objectives import ACCURACY_WEIGHT, likelihood, squared_error
from expertree.engine.prediction import Compute, predict_components
from expertree.engine.rows import Rows
from expertree.solvers.sgd.calibration import Rescaling, fit_rescaling, rescaled_components
from expertree.solvers.sgd.recipe import Recipe

COMPILE_FROM = 3e7
"""The rows are scored after every round, so compiling pays from a hundredth of the usual size."""


class Fold(NamedTuple):
    """The positions of the rows to train on, and the rows that judge the result."""

    train: np.ndarray
    held_out: Rows


@dataclass(frozen=True)
class Validation:
    """Scores predictions for the held-out rows of some folds, taken together."""

    recipe: Recipe
    folds: Sequence[Fold]
    calibrate: bool
    compute: Compute

    @cached_property
    def Y(self) -> np.ndarray:
        """(q, m)."""
        return np.concatenate([fold.held_out.Y for fold in self.folds]).T

    @cached_property
    def weight(self) -> np.ndarray:
        return np.concatenate([fold.held_out.weights for fold in self.folds])

    def predict(self, pools: Sequence[Ensemble]) -> Components:
        """Each pool's mixtures for its own fold's held-out rows, joined."""
        compute = self.compute._replace(compile_from=COMPILE_FROM)
        mixtures = [
            predict_components(pool, fold.held_out, compute)
            for pool, fold in zip(pools, self.folds, strict=True)
        ]
        return map_arrays(lambda *arrays: np.concatenate(arrays, axis=-1, dtype=float), *mixtures)

    def rescaling(self, mixture: Components) -> Rescaling:
        if not self.calibrate:
            return Rescaling()
        family, bounds = self.recipe.model.family, self.recipe.bounds
        return fit_rescaling(family, mixture, self.Y, self.weight, bounds)

    def rescaled(self, mixture: Components, rescaling: Rescaling) -> Components:
        return rescaled_components(mixture, rescaling, self.recipe.bounds)

    def calibrated_score(self, mixture: Components) -> float:
        """Scored after calibration, which mends a σ that overfits before the mean does."""
        return self.score(self.rescaled(mixture, self.rescaling(mixture)))

    def score(self, mixture: Components) -> float:
        """The training objective, from the NLL and the log RMSE. Lower is better."""
        family, objective = self.recipe.model.family, self.recipe.objective
        nll = -np.average(summaries.log_density(family, mixture, self.Y), weights=self.weight)
        mse = np.average((summaries.mean(family, mixture) - self.Y) ** 2, 1, self.weight)
        log_rmse = 0.5 * np.log(mse + 1e-12).sum()
        if objective is squared_error:
            return float(log_rmse)
        return float(nll if objective is likelihood else nll + ACCURACY_WEIGHT * log_rmse)
