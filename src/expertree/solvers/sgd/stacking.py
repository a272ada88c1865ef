"""From trained members to the ensemble that is shipped: calibrated, stacked and put in order."""

import numpy as np

from expertree.core.ensemble import Calibration, Components, Ensemble, Member, calibrated, pool
from expertree.engine.prediction import Compute, predict_mean
from expertree.engine.rows import Rows
from expertree.solvers.sgd import ridge
from expertree.solvers.sgd.calibration import Rescaling, needs_contraction, rescaled_member
from expertree.solvers.sgd.ensemble import EnsembleRun

LINEAR_SHARES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
"""The weights that a linear member may get. Held-out rows could not tell finer steps apart."""

CONTRACTIONS = (1.0, 0.85, 0.7, 0.55, 0.4, 0.25, 0.1)


def finished(run: EnsembleRun) -> tuple[Ensemble, Calibration]:
    """The best members so far, with all that the held-out rows call for."""
    members, validation, recipe = run.best_members(), run.validation, run.recipe
    if not validation.folds:
        return members, Calibration()

    def rescaled(rescaling: Rescaling) -> Ensemble:
        return tuple(rescaled_member(member, rescaling) for member in members)

    raw = run.held_out()
    rescaling = validation.rescaling(raw)
    ensemble, mixture = rescaled(rescaling), validation.rescaled(raw, rescaling)
    if recipe.is_tuned and len(members) > 1 and ridge.suits(recipe.model, run.job.rows):
        ensemble = _with_linear(run, ensemble, mixture)
    # The linear member, if it joined, is not among the held-out components.
    is_free = validation.calibrate and recipe.bounds and len(ensemble) == len(members)
    held_out = recipe.model.family, mixture, validation.Y, validation.weight
    if not (is_free and needs_contraction(*held_out)):
        return ensemble, Calibration()
    candidates = map(Calibration, CONTRACTIONS)
    best = min(candidates, key=lambda one: validation.calibrated_score(calibrated(raw, one)))
    return rescaled(validation.rescaling(calibrated(raw, best))), best


def _with_linear(run: EnsembleRun, members: Ensemble, mixture: Components) -> Ensemble:
    """Give a linear model whatever share of the pool the held-out rows call for."""
    validation, family, rows = run.validation, run.recipe.model.family, run.job.rows

    def fitted_on(index: np.ndarray) -> Member:
        return ridge.linear_member(family, rows.take(index), run.recipe.bounds)

    linear = validation.predict([(fitted_on(fold.train),) for fold in validation.folds])
    rescaling = validation.rescaling(linear) if family.discrete else Rescaling()
    linear = validation.rescaled(linear, rescaling)
    scores = [
        validation.score(pool([mixture, linear], [1 - share, share]) if share else mixture)
        for share in LINEAR_SHARES
    ]
    if not (share := LINEAR_SHARES[int(np.argmin(scores))]):
        return members
    last = rescaled_member(fitted_on(rows.weighted()), rescaling)
    trees = [member._replace(weight=member.weight * (1 - share)) for member in members]
    return (*trees, last._replace(weight=share))


def representative_first(ensemble: Ensemble, rows: Rows) -> tuple[Ensemble, float]:
    """Put first the tree that predicts most like the pool. Also give the R² between the two."""
    if len(ensemble) == 1:
        return ensemble, 1.0
    sample = rows.take(slice(None, None, 1 + rows.n_rows // 500))
    means = np.array([predict_mean((one,), sample, Compute()) for one in ensemble])
    pooled = np.average(means, axis=0, weights=[member.weight for member in ensemble])
    errors = ((means - pooled) ** 2).mean(axis=(1, 2))
    trees = [n for n, one in enumerate(ensemble) if one.architecture == ensemble[0].architecture]
    best = min(trees, key=lambda n: errors[n])
    fidelity = 1 - errors[best] / max(pooled.var(axis=1).mean(), errors[best], 1e-30)
    return (ensemble[best], *ensemble[:best], *ensemble[best + 1 :]), float(fidelity)
