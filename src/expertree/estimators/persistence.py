"""What saving any estimator takes: its class, its arguments, and a check of what was loaded."""

import os
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from expertree.store import archive
from expertree.store.codecs import VALUE


def save(estimator: BaseEstimator, path: str | os.PathLike[str], **contents: Any) -> None:
    """A user's subclass is saved as the nearest class that `load` knows."""
    check_is_fitted(estimator)
    kind = next(c for c in type(estimator).__mro__ if c.__module__.startswith("expertree."))
    defaults = kind().get_params(deep=False)
    parameters = {
        name: _storable(name, getattr(estimator, name), defaults[name]) for name in defaults
    }
    parameters["device"] = "cpu"  # The file must open where there is no GPU.
    archive.write(path, kind.__name__, {"parameters": VALUE.write(parameters), **contents})


def check_predicts(predict: Callable[[], np.ndarray]) -> None:
    """Whatever the schema cannot see is wrong with a file shows when its model predicts."""
    try:
        with np.errstate(all="ignore"):
            predictions = predict()
    except ValueError as error:
        raise ValueError("its parts have shapes or values that do not fit together") from error
    if not np.isfinite(predictions).all():
        raise ValueError("it does not predict finite numbers")


def _storable(name: str, value: Any, default: object) -> object:
    """An argument as the file keeps it. One that only steered the fit may become its default."""
    if name == "cv" and not isinstance(value, Integral):  # Splits name rows; a splitter is code.
        return default
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return default
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    try:
        VALUE.write(value)
    except TypeError:
        return list(value)  # Such as a pandas index of column names.
    return value
