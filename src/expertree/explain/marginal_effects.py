"""Average marginal effects of a linear model, with standard errors by the delta method."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from expertree.core.arrays import flatten
from expertree.core.mixture import backward, forward
from expertree.core.objectives import output_signal
from expertree.data.targets import ClassTarget
from expertree.engine.prediction import Compute
from expertree.engine.rows import Rows
from expertree.engine.threads import row_blocks
from expertree.explain.inference import NOT_COMPUTED
from expertree.solvers.em.levels import MOST_INDICATORS
from expertree.solvers.em.result import LinearFit
from expertree.solvers.em.uncertainty import SOUND

STEP = 1e-5
"""Of a central difference, as a share of the column's range."""


def marginal_effects(fit: LinearFit, rows: Rows, sandwich: bool) -> Iterator[dict[str, Any]]:
    """The mean slope of the prediction along each number, and its change with each level."""
    model, layout, target = fit.model, fit.layout, fit.model.target
    outputs = target.classes.tolist() if isinstance(target, ClassTarget) else target.names
    # θ gives the model's arrays by a linear map, whose transpose takes their gradient back.
    to_theta = np.array([flatten(layout.params(unit)) for unit in np.eye(layout.size)])

    def average(column: int, cells: np.ndarray | float) -> np.ndarray:
        """(outputs, 1 + P): the mean prediction with these cells, and its gradient."""
        moved = rows._replace(X=rows.X.copy())
        moved.X[:, column] = cells
        mean = np.average(model.mean(moved, Compute()), axis=0, weights=rows.weights)
        return np.column_stack([np.ravel(mean), _gradient(fit, moved) @ to_theta.T])

    for j, term, before, after, distance in _contrasts(fit, rows):
        change = (average(j, after) - average(j, before)) / distance
        errors, notes = np.full(len(outputs), np.nan), [NOT_COMPUTED] * len(outputs)
        if fit.uncertainty is not None:
            errors, kinds, _ = fit.uncertainty.errors(
                change[:, 1:], np.arange(layout.size), sandwich
            )
            errors = np.where(kinds == SOUND, errors, np.nan)
            notes = ["" if kind == SOUND else "its error is not identified" for kind in kinds]
        for output, estimate, error, note in zip(outputs, change[:, 0], errors, notes, strict=True):
            yield {
                "output": str(output),
                "term": term,
                "estimate": estimate,
                "std_error": error,
                "note": note,
            }


def _contrasts(fit: LinearFit, rows: Rows) -> Iterator[tuple[int, str, Any, Any, float]]:
    """Each column with a name, two sets of cells, and the distance between them."""
    encoder = fit.model.encoder
    for j, column in enumerate(encoder.schema.columns):
        features = [one for one in encoder.features if j in one.columns and one.rule != "gap"]
        cells, span = rows.X[:, j], encoder.high[j] - encoder.low[j]
        if column.kind == "category" and 0 < len(column.levels) <= MOST_INDICATORS:
            labels: dict[Any, str] = dict(enumerate(column.levels))
        elif column.kind == "category" or not span > 0:
            continue
        elif levels := sorted({value for one in features for value in _levels(one.expression, j)}):
            labels = {value: f"{value:g}" for value in sorted({*levels, encoder.low[j]})}
        elif column.kind == "boolean":
            labels = {0: "false", 1: "true"}
        else:
            yield j, column.name, cells - STEP * span, cells + STEP * span, 2 * STEP * span
            continue
        first, *others = labels
        for cell in others:
            yield j, f"{column.name}={labels[cell]} against {labels[first]}", first, cell, 1.0


def _levels(expression: Any, column: int) -> Iterator[float]:
    """The numbers that a formula compares the column with for equality, as C(column) does."""
    if isinstance(expression, tuple):
        if expression[:2] == ("==", ("column", column)) and isinstance(expression[2], float):
            yield expression[2]
        for part in expression:
            yield from _levels(part, column)


def _gradient(fit: LinearFit, rows: Rows) -> np.ndarray:
    """Of each output's mean prediction by the model's arrays, through the backward pass."""
    model, (shape, params, _) = fit.model, fit.model.trees[0]
    params, total = params._replace(bounds=None), np.zeros(())
    encoded, shares = model.encoded(rows), rows.weights / rows.weights.sum()
    for block in row_blocks(rows.n_rows, 8192):
        batch = encoded.take(block).batch()
        values = forward(shape, params, batch)
        family = shape.family.given(batch.response)
        means = family.mean(values.z, values.s)
        signals = (
            output_signal(family, values, means, np.outer(unit, shares[block]))
            for unit in np.eye(means.shape[1])
        )
        gradients = [flatten(backward(shape, params, batch, values, one).params) for one in signals]
        total = total + np.array(gradients)
    if isinstance(model.target, ClassTarget):
        return np.vstack([-total, total]) if len(total) == 1 else total  # One score, two classes.
    factor = 1 if model.calibration.shift is None else np.exp(model.calibration.shift[:1])
    return np.asarray(total * model.target.spread[:, None] * factor)
