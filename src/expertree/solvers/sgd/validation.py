"""Held-out rows, and how well a pool of trees predicts them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from expertree.core import summaries
from expertree.core.arrays import map_arrays
from expertree.core.ensemble import Components, Ensemble
from expertree.core.families import LOG
from expertree.core.mixture import blend
from expertree.core.objectives import ACCURACY_WEIGHT, likelihood, squared_error
from expertree.core.predictive import Calibration, calibrated
from expertree.engine.prediction import Compute, predict_components
from expertree.engine.rows import Rows
from expertree.solvers.sgd.calibration import HeldOut, fit_calibration
from expertree.solvers.sgd.recipe import Recipe

COMPILE_FROM = 3e8
"""The rows are scored after every round, so compiling pays from a tenth of the usual size."""

WRONG_LABELS = 0.02
"""Stopping allows that this share of the classes is random, or two such rows could end a run."""

EXACT_SHARE = 0.8
"""If more predictions than this round to their target, a σ at the floor would be too wide."""

FINE_STEP = 0.1
"""In standard deviations of y. A coarser target keeps its floor, or experts would spike on it."""


class Fold(NamedTuple):
    """The positions of the rows to train on, and the rows that judge the result."""

    train: np.ndarray
    held_out: Rows
    is_later: bool = False  # Whether the held-out rows all follow the others in time.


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

    @cached_property
    def _class_shares(self) -> np.ndarray:
        """(m,): how common each row's class is."""
        _, codes, counts = np.unique(self.Y, axis=1, return_inverse=True, return_counts=True)
        return counts[codes.ravel()] / len(self.weight)

    def predict(self, pools: Sequence[Ensemble]) -> Components:
        """Each pool's mixtures for its own fold's held-out rows, joined."""
        compute = self.compute._replace(compile_from=COMPILE_FROM, precision=np.float32)
        mixtures = [
            self._without_drift(predict_components(pool, fold.held_out, compute), fold)
            for pool, fold in zip(pools, self.folds, strict=True)
        ]
        return map_arrays(lambda *arrays: np.concatenate(arrays, axis=-1, dtype=float), *mixtures)

    def calibration(self, mixture: Components, is_full: bool = False) -> Calibration:
        """A spread may go under the resolution of y only if most errors do."""
        family, bounds, floor = self.recipe.model.family, self.recipe.bounds, None
        if not self.calibrate:
            return Calibration()
        if bounds is not None:
            floor = bounds.floor[: family.n_targets].astype(float)
            if family.standardized and mixture.known.side is None:
                errors = summaries.mean(family, mixture) - self.Y
                half_step = np.exp(floor) * np.sqrt(np.pi / 2)
                is_exact = (np.abs(errors) < half_step).mean(axis=1, keepdims=True) > EXACT_SHARE
                lower = np.minimum(floor, np.log(0.5 * errors.std(axis=1, keepdims=True) + 1e-12))
                floor = np.where(is_exact & (2 * half_step < FINE_STEP), lower, floor)
        rows = HeldOut(self.Y, self.weight, floor)
        found = fit_calibration(family, mixture, rows, is_full)
        if found.contraction == 1 or (found.low, found.high) == (None, None):
            return found
        # Drawing censored experts together moves their mean, which the likelihood hardly sees.
        apart = fit_calibration(family, mixture, rows, is_full, may_contract=False)
        return min(found, apart, key=lambda one: self.score(calibrated(mixture, one)))

    def calibrated_score(self, mixture: Components) -> float:
        """Scored after calibration, which mends a σ that overfits before the mean does."""
        return self.score(calibrated(mixture, self.calibration(mixture)), WRONG_LABELS)

    def _without_drift(self, mixture: Components, fold: Fold) -> Components:
        """Later rows have moved on by a level and a slope, which the forecast accounts for."""
        family, rows = self.recipe.model.family.given(mixture.known), fold.held_out
        if rows.time is None or family.has_classes or not fold.is_later:
            return mixture
        # The mean's residuals, on the scale of z.
        mean = summaries.mean(family, mixture)
        slope = blend(
            mixture.log_weight, family.mean_backward(mixture.z, mixture.s, 1 + 0 * mixture.z)[0]
        )
        residuals = (rows.Y.T - mean) / np.maximum(slope, 0.3 * slope.mean() + 1e-9)
        basis = np.vander((rows.time - rows.time.mean()) / (np.ptp(rows.time) or 1), 2)
        return mixture._replace(z=mixture.z + (basis @ np.linalg.lstsq(basis, residuals.T)[0]).T)

    def score(self, mixture: Components, wrong_labels: float = 0.0) -> float:
        """The training objective, from the NLL and the log RMSE. Lower is better."""
        family, objective = self.recipe.model.family, self.recipe.objective
        log_p = summaries.log_density(family, mixture, self.Y)
        if family.has_classes and wrong_labels:
            log_p = np.log((1 - wrong_labels) * np.exp(log_p) + wrong_labels * self._class_shares)
        nll = -np.average(log_p, weights=self.weight)
        mse = np.average((summaries.mean(family, mixture) - self.Y) ** 2, 1, self.weight)
        log_rmse = 0.5 * np.log(mse + 1e-12).sum()
        if objective is squared_error:
            return float(log_rmse)
        # Under a log link, a few large amounts would decide the RMSE.
        is_plain = objective is likelihood or family.link is LOG
        return float(nll if is_plain else nll + ACCURACY_WEIGHT * log_rmse)
