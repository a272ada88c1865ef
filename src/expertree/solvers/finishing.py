"""What any fitted model then learns from a sample of its rows: totals, gaps and the future."""

from dataclasses import replace

import numpy as np

from expertree.core.families import LOG
from expertree.core.mixture import blend
from expertree.core.predictive import Uncertainty
from expertree.data.schema import UNSEEN
from expertree.engine.prediction import Compute, predict_components
from expertree.engine.rows import Rows
from expertree.model import Model
from expertree.solvers.bounds import no_bounds, with_ceiling
from expertree.solvers.forecasting import fit_forecast

GAP_CELLS = 3_000
"""Rows × columns that are predicted with a gap, within the limits of 32 and 400 rows a column."""

MANY_NEW_LABELS = 0.1
"""If this share of the training rows had labels too rare to keep, the trees know such rows."""


def balanced(model: Model, rows: Rows, compute: Compute) -> Model:
    """Under a log link, cap the predictions, and scale them to add up to the rows' total."""
    if model.family.link is not LOG or model.is_censored:
        return model
    trees = []
    for tree in model.trees:
        bounds = with_ceiling(tree.params.bounds or no_bounds(model.family), rows)
        trees.append(tree._replace(params=tree.params._replace(bounds=bounds)))
    model = replace(model, trees=tuple(trees))
    predicted = model.mean(rows, compute).reshape(rows.Y.shape)
    shift = np.log((rows.weights @ rows.Y + 1e-300) / (rows.weights @ predicted))[:, None]
    # Where rows are predicted closely, more than this would move intervals off them.
    most = min(1.0, 0.5 * float(np.mean(np.abs(rows.Y - predicted) / (predicted + 1e-300))))
    return replace(model, calibration=model.calibration._replace(shift=shift.clip(-most, most)))


def with_uncertainty(model: Model, rows: Rows, holds_trend: bool, compute: Compute) -> Model:
    """Measure what a gap, a new label or a later time adds to the variance of the scores."""
    if model.family.has_classes:
        return model
    rows = rows.take(rows.weighted())
    variance = _variance_by_column(model, rows, compute)
    is_category = np.array([column.kind == "category" for column in model.encoder.schema.columns])
    is_new = is_category & ((rows.X == UNSEEN).mean(axis=0) < MANY_NEW_LABELS)
    n_components = sum(tree.architecture.tree.n_leaves for tree in model.trees)
    own = model.uncertainty or Uncertainty(np.full(n_components, np.inf), variance, variance)
    own = own._replace(of_gaps=variance * ~model.encoder.had_gaps, of_new_labels=variance * is_new)
    column = None if model.is_censored else model.time_column
    forecast = None if column is None else fit_forecast(model, rows, column, holds_trend, compute)
    return replace(model, uncertainty=own, forecast=forecast)


def _variance_by_column(model: Model, rows: Rows, compute: Compute) -> np.ndarray:
    """(q, columns): the mean squared change of the score when a cell is replaced by the mean."""
    n_columns, rng = rows.X.shape[1], np.random.default_rng(0)
    size = min(rows.n_rows, int(np.clip(GAP_CELLS // n_columns, 32, 400)))
    index = rng.permutation(rows.n_rows)[:size]
    copies = rows.take(np.tile(index, n_columns + 1))
    blanks = [UNSEEN if c.kind == "category" else np.nan for c in model.encoder.schema.columns]
    for j, blank in enumerate(blanks, start=1):
        copies.X[j * size : (j + 1) * size, j - 1] = blank
    heaviest = max(model.trees, key=lambda tree: tree.weight)._replace(weight=1.0)
    copies = copies._replace(X=model.encoder.transform(copies.X))
    mixture = predict_components((heaviest,), copies, compute._replace(precision=np.float32))
    scores = blend(mixture.log_weight, mixture.z).reshape(-1, n_columns + 1, size)
    return np.average((scores[:, 1:] - scores[:, :1]) ** 2, axis=2, weights=rows.weights[index])
