"""Pilot runs: short runs of one tree that show what a table needs before the ensemble trains."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from expertree.engine.prediction import predict_mean
from expertree.solvers.sgd.ensemble import EnsembleRun, Job
from expertree.solvers.sgd.recipe import Recipe
from expertree.solvers.sgd.roughness import detail_frequencies
from expertree.solvers.sgd.stopping import Patience

PILOT_STEPS = 1_500
"""Enough to learn the smooth part of a table, and a small share of the ensemble's work."""

PILOT_PATIENCE = 700
"""Long, since some tables show a plateau first. One tree can afford to wait it out."""

CLASS_PATIENCE = 400
"""Longer than for numbers: a few mislabelled rows can hold up a log loss that is still falling."""

FEW_ROWS_DECAY = 0.2
"""The weight decay of a table that is too small for pilot runs."""

RESIDUAL_ROWS = 30_000


def planned_runs(recipe: Recipe, job: Job) -> Iterator[EnsembleRun]:
    """The pilot runs, and last the ensemble. The caller trains each before it asks for the next.

    The first is smooth. If its residuals show fine detail along some inputs, a second tries fast
    waves there. How soon the better of the two overfits sets the weight decay.
    """
    has_classes = recipe.model.family.has_classes
    patience = Patience(is_relative=has_classes)
    if recipe.has_few_rows:
        recipe = replace(recipe, weight_decay=FEW_ROWS_DECAY)
    elif recipe.is_tuned and job.early_stopping and job.folds:
        patience = replace(patience, steps=CLASS_PATIENCE) if has_classes else patience
        yield (best := _pilot(recipe, job, patience))
        is_exact = job.rows.response.side is None  # Else there are no residuals.
        if is_exact and any(detail := _detail(best, job)):
            yield (other := _pilot(replace(recipe, detail=detail), job, patience))
            best = min(best, other, key=lambda run: run.stopping.best_score)
        recipe = replace(recipe, detail=best.recipe.detail, weight_decay=_weight_decay(best))
        patience = replace(patience, to_beat=(best.stopping.best_step, best.stopping.best_score))
    yield EnsembleRun(recipe, job, patience)


def _pilot(recipe: Recipe, job: Job, patience: Patience) -> EnsembleRun:
    now = time.monotonic()
    return EnsembleRun(
        replace(recipe, max_steps=min(recipe.max_steps, PILOT_STEPS), n_members=1),
        replace(job, deadline=now + (job.deadline - now) / 8),
        replace(patience, steps=PILOT_PATIENCE),
        is_pilot=True,
    )


def _detail(pilot: EnsembleRun, job: Job) -> tuple[float, ...]:
    index = pilot.validation.folds[0].train
    sample = job.rows.take(index[:: 1 + len(index) // RESIDUAL_ROWS])
    residuals = sample.Y - predict_mean(pilot.best_members(), sample, job.compute).T
    residuals *= np.sqrt(sample.weights)[:, None]
    return detail_frequencies(sample.X[:, : pilot.recipe.n_embedded or 0], residuals)


def _weight_decay(pilot: EnsembleRun) -> float:
    """Stronger the sooner the pilot began to overfit. More only makes runs longer."""
    least, most, steps = 0.1, 0.5, 150
    if not pilot.stopping.has_overfitted:
        return least
    return float(np.clip(steps / max(pilot.stopping.best_step, 1), least, most))
