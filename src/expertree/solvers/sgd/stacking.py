"""From trained members to the ensemble that is shipped: stacked, calibrated and put in order."""

import numpy as np
from scipy.special import softmax

from expertree.core.ensemble import Components, Ensemble, Member, pool
from expertree.core.families import Family
from expertree.core.predictive import Calibration, calibrated
from expertree.engine.prediction import Compute, predict_mean
from expertree.engine.rows import Rows
from expertree.solvers.sgd import ridge
from expertree.solvers.sgd.calibration import absorbed
from expertree.solvers.sgd.ensemble import EnsembleRun
from expertree.solvers.sgd.validation import Validation

LINEAR_SHARES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
"""The weights that are tried for a linear member, each as likely beforehand as the others."""

LEAST_SHARE = 0.1
"""A linear member with less would do little but widen the tails of a close fit."""

MORE_ROWS_GAIN = 0.3
"""What training on the held-out rows as well takes off the squared error, in units of the
variance between members: both come from what the rows leave open."""


def finished(run: EnsembleRun) -> tuple[Ensemble, Calibration]:
    """The best members so far, with all that the held-out rows call for."""
    members, validation, recipe = run.best_members(), run.validation, run.recipe
    if not validation.folds:
        return members, Calibration()
    held_out = run.held_out()
    mixture = as_if_all(recipe.model.family, held_out, validation, run.per_fold, len(members))
    own = validation.calibration(mixture)
    members, mixture = tuple(absorbed(one, own) for one in members), calibrated(mixture, own)
    if recipe.is_tuned and len(members) > 1 and ridge.suits(recipe, run.job.rows):
        linear, of_linear = _linear_member(run)
        # Not as if all: these rows chose the networks' best step, which flatters them enough.
        share = _linear_share(validation, calibrated(held_out, own), of_linear)
        if share > LEAST_SHARE:
            members = tuple(one._replace(weight=one.weight * (1 - share)) for one in members)
            members += (linear._replace(weight=share),)
            mixture = pool([mixture, of_linear], [1 - share, share])
    return members, validation.calibration(mixture, is_full=True)


def as_if_all(
    family: Family, mixture: Components, validation: Validation, k: int, n: int
) -> Components:
    """The held-out mixtures of k members, as those of the n that are shipped would be.

    With a variance V between members, a pool's own spread holds (1 − 1/k) V of it, and its squared
    error V / k. So the members move apart, and their centre moves towards the target. A member's
    centre is that of the experts that explain the target: another mode is not an error.
    """
    if not 1 < k < n or family.discrete or mixture.s is None or mixture.known.side is not None:
        return mixture
    (C, _, m), y = mixture.z.shape, validation.Y
    log_density = family.given(mixture.known).log_density(mixture.z, mixture.s, y)
    H = softmax((mixture.log_weight + log_density).reshape(k, C // k, 1, m), axis=1)

    def of_members(values: np.ndarray) -> np.ndarray:
        return (H * values.reshape(k, C // k, -1, m)).sum(axis=1)

    own = of_members(mixture.z)
    deviations = own - own.mean(axis=0)
    is_seen = ~np.isin(y, [bound for bound in family.point_masses if bound is not None])
    targets = np.where(is_seen, family.rough_scores(np.where(is_seen, y, 1)), own.mean(axis=0))
    errors = targets - own.mean(axis=0)
    # Rows count relative to their own spread, so that the noisiest do not decide.
    spread = (of_members(family.spreads(mixture.s) ** 2) + deviations**2).mean(axis=0)
    counts = is_seen * validation.weight / (spread + errors**2 / 9 + 1e-300)
    V = (counts * (deviations**2).sum(axis=0) / (k - 1)).sum(axis=1)
    gain = (1 / k - 1 / n + MORE_ROWS_GAIN) * V / ((counts * errors**2).sum(axis=1) + 1e-300)
    towards = (1 - np.sqrt(1 - gain.clip(0, 0.6)))[:, None] * errors
    apart = (np.sqrt((1 - 1 / n) / (1 - 1 / k)) - 1) * np.repeat(deviations, C // k, axis=0)
    # A wide, unlikely expert may be all that explains a stray row. It must not move the rest.
    prior = softmax(mixture.log_weight.reshape(k, C // k, 1, m), axis=1)
    means = (prior * mixture.z.reshape(k, C // k, -1, m)).sum(axis=1)
    reach = np.abs(means - targets).max(axis=0)
    return mixture._replace(z=mixture.z + np.clip(apart + towards, -reach, reach))


def _linear_member(run: EnsembleRun) -> tuple[Member, Components]:
    """The better of a plain and an adaptive linear model, and its held-out predictions."""
    validation, rows = run.validation, run.job.rows

    def fitted_on(index: np.ndarray, is_adaptive: bool) -> Member:
        return ridge.linear_member(run.recipe, rows.take(index), is_adaptive)

    held_out = {
        kind: validation.predict([(fitted_on(fold.train, kind),) for fold in validation.folds])
        for kind in (False, True)
    }
    best = min(held_out, key=lambda kind: validation.calibrated_score(held_out[kind]))
    own = validation.calibration(held_out[best])
    return absorbed(fitted_on(rows.weighted(), best), own), calibrated(held_out[best], own)


def _linear_share(validation: Validation, networks: Components, linear: Components) -> float:
    """Its posterior mean. On few rows, the share with the best score is largely chance."""
    pools = [pool([networks, linear], [1 - s, s]) if s else networks for s in LINEAR_SHARES]
    scores = np.array([validation.score(one) for one in pools])
    return float(softmax(-len(validation.weight) * scores) @ LINEAR_SHARES)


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
