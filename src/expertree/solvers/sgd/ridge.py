"""A penalised linear model as a member of the pool, for tables too small or noisy for networks."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV

from expertree.core.arrays import map_arrays
from expertree.core.embedding import Embedding
from expertree.core.ensemble import Member
from expertree.core.families import Family
from expertree.core.layers import Dense
from expertree.core.mixture import Architecture, Params
from expertree.core.tree import Tree
from expertree.engine.rows import Rows
from expertree.solvers.sgd.recipe import Recipe

MAX_ROWS = 5_000
"""With more rows than this, networks learn a linear relation as well as ridge regression."""

MAX_LABELS = 1_000
"""Each label is a column here, and the cost grows with the square of their number."""

FLAG_RANGE = 2.0
"""The distance between the two values of the encoder's own indicators."""

PENALTIES = np.logspace(-4, 5, 19)


def suits(recipe: Recipe, rows: Rows) -> bool:
    """Whether a linear member can stand beside trees of this kind."""
    model = recipe.model
    is_plain = model.expert_inputs is None and model.scale != "fixed" and rows.offset is None
    is_plain &= rows.response.side is None
    has_link = model.family.standardized or (
        model.family.has_classes and not model.family.dispersion
    )
    return is_plain and has_link and 8 <= rows.n_rows <= MAX_ROWS and recipe.n_labels <= MAX_LABELS


def linear_member(recipe: Recipe, rows: Rows, is_adaptive: bool) -> Member:
    """Ridge or logistic regression on dense rows, with a penalty chosen by leave-one-out error.

    If it `is_adaptive`, the inputs that go with the target by themselves are penalised less.
    """
    family, n = recipe.model.family, rows.X.shape[1] - recipe.n_codes
    indicators = np.zeros((rows.n_rows, recipe.n_labels), rows.X.dtype)
    np.put_along_axis(indicators, rows.X[:, n:].astype(int), FLAG_RANGE, axis=1)
    X = np.hstack([rows.X[:, :n], indicators])
    weight = rows.weights / rows.weights.mean()  # Their unit must not scale σ or the penalty.
    relevance = _relevance(X, rows.Y, weight) if is_adaptive else 1.0
    X = X * relevance
    ridge = RidgeCV(PENALTIES, alpha_per_target=family.standardized)
    ridge.fit(X, rows.Y, weight)
    dispersion = None
    if family.standardized:
        W, b = ridge.coef_, ridge.intercept_
        dispersion = family.start(rows.Y.T)[1].reshape(1, -1, 1)
        dispersion[0, : family.n_targets, 0] = 0.5 * np.log(1e-12 - ridge.best_score_)
    else:
        W, b = _logistic(family, X, rows.Y, weight, ridge.alpha_)
    q = family.n_targets
    W, embedding = W.reshape(q, -1) * relevance, None
    if recipe.n_codes:  # Each label's vector is its coefficients, which the one layer adds up.
        embedding = Embedding(np.ones((n, 1)), (), FLAG_RANGE * W[:, n:].T)
        W = np.hstack([W[:, :n], np.tile(np.eye(q), recipe.n_codes)])
    params = Params((Dense(W[None], b.reshape(1, q, 1)),), (), dispersion, embedding, recipe.bounds)
    return Member(Architecture(Tree(), family), map_arrays(lambda a: a.astype(np.float32), params))


def _relevance(X: np.ndarray, Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each input's z score for the targets, but at least noise's 1, over their root mean square."""
    X, Y = (np.sqrt(weight)[:, None] * (A - np.average(A, 0, weight)) for A in (X, Y))
    explained = ((X.T @ Y) ** 2).sum(axis=1) / ((X**2).sum(axis=0) * (Y**2).sum() + 1e-30)
    squares = np.maximum(len(X) * explained, 1)
    return np.sqrt(squares / squares.mean())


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
