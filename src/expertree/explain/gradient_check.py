"""The backward pass against finite differences."""

import numpy as np
from sklearn.base import BaseEstimator

from expertree.core.arrays import map_arrays, named_arrays
from expertree.core.mixture import forward
from expertree.core.objectives import loss_and_gradient, sample_shares
from expertree.data.tables import ColumnLike, TableLike
from expertree.docstrings import documented

STEP = 1e-6
"""In float64, this balances the errors of rounding and of truncation."""

SMALL_GRADIENT = 1e-3
"""Below this size, as at an optimum, errors are judged in absolute terms."""


@documented
def check_gradients(
    model: BaseEstimator, X: TableLike, y: ColumnLike, max_entries: int = 25, **extras: ColumnLike
) -> dict[str, float]:
    """Compare the backward pass with central differences, in float64.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this library.
    {X}
    {y}
    max_entries : int, default=25
        The most entries to check in each array.
    {extras}

    Returns
    -------
    dict of float
        For each parameter array, the worst error relative to its largest entry. A right gradient
        gives under about 1e-5, and a wrong one errors near 1.
    """
    (architecture, params, _), objective, batch = model._training_problem(X, y, **extras)
    params = map_arrays(lambda array: np.array(array, float), params)
    share, rng = sample_shares(batch)[0], np.random.default_rng(0)
    gradient = dict(named_arrays(loss_and_gradient(architecture, objective, params, batch)[1]))

    def slope(array: np.ndarray, entry: int) -> float:
        value, losses = array.flat[entry], []
        for moved in (value + STEP, value - STEP):
            array.flat[entry] = moved
            values = forward(architecture, params, batch)
            losses.append(
                objective(architecture.family.given(batch.response), values, batch.Y, share)[0]
            )
        array.flat[entry] = value
        return (losses[0] - losses[1]) / (2 * STEP)

    errors = {}
    for name, array in named_arrays(params._replace(bounds=None)):
        if array.size:
            entries = rng.permutation(array.size)[:max_entries]
            numeric = np.array([slope(array, entry) for entry in entries])
            size = max(np.abs(gradient[name]).max(), np.abs(numeric).max(), SMALL_GRADIENT)
            errors[name] = float(np.abs(gradient[name].flat[entries] - numeric).max() / size)
    return errors
