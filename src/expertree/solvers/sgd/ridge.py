"""A penalised linear model as a member of the pool, for tables too small or noisy for networks."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV

from expertree.core.arrays import map_arrays
from expertree.core.ensemble import Member
from expertree.core.families import Family
from expertree.core.layers import Dense
from expertree.core.mixture import Architecture, Bounds, Params
from expertree.core.tree import Tree
from expertree.engine.rows import Rows

MAX_ROWS = 5_000
"""With more rows than this, networks learn a linear relation as well as ridge regression."""

PENALTIES = np.logspace(-4, 5, 19)


def suits(model: Architecture, rows: Rows) -> bool:
    """Whether a linear member can stand beside trees of this kind."""
    is_plain = model.expert_inputs is None and model.scale != "fixed" and rows.offset is None
    has_link = model.family.standardized or model.family.has_classes
    return is_plain and has_link and 8 <= rows.n_rows <= MAX_ROWS


def linear_member(family: Family, rows: Rows, bounds: Bounds | None) -> Member:
    """Ridge or logistic regression on dense rows, with a penalty chosen by leave-one-out error."""
    weight = rows.weights / rows.weights.mean()  # Their unit must not scale σ or the penalty.
    ridge = RidgeCV(PENALTIES, alpha_per_target=family.standardized)
    ridge.fit(rows.X, rows.Y, weight)
    dispersion = None
    if family.standardized:
        W, b = ridge.coef_, ridge.intercept_
        dispersion = family.start(rows.Y.T)[1].reshape(1, -1, 1)
        dispersion[0, : family.n_targets, 0] = 0.5 * np.log(1e-12 - ridge.best_score_)
    else:
        W, b = _logistic(family, rows.X, rows.Y, weight, ridge.alpha_)
    q = family.n_targets
    params = Params((Dense(W.reshape(1, q, -1), b.reshape(1, q, 1)),), (), dispersion)
    params = params._replace(bounds=bounds)
    return Member(Architecture(Tree(), family), map_arrays(lambda a: a.astype(np.float32), params))


def _logistic(
    family: Family, X: np.ndarray, Y: np.ndarray, weight: np.ndarray, ridge_penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regression, with the penalty that shrinks its Newton steps as ridge's does."""
    labels = Y[:, 0] if Y.shape[1] == 1 else Y.argmax(axis=1)
    every = np.arange(max(2, family.n_targets))
    # A faint row of each class, so that one that a fold lacks still has its score.
    X, labels = np.vstack([X, np.tile(X.mean(axis=0), (len(every), 1))]), np.append(labels, every)
    weight = np.append(weight, np.full(len(every), 0.1))
    curvature = 0.5 * Y.var(axis=0).mean()
    with warnings.catch_warnings(action="ignore"):  # Held-out rows will judge it, converged or not.
        fit = LogisticRegression(C=1 / (ridge_penalty * curvature), max_iter=200)
        fit.fit(X, labels, weight)
    return fit.coef_, fit.intercept_
