"""Targets: from the user's y to the model's and back."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from expertree.core.ensemble import Components
from expertree.core.families import Bernoulli, Categorical, Family
from expertree.data.schema import refuse_infinity
from expertree.data.support import weighted_moments
from expertree.data.tables import is_missing, unmasked
from expertree.limits import check_limit


@dataclass(frozen=True)
class NumericTarget:
    """The model sees (y − center) / spread. Predictions stay within `low` and `high`, if given."""

    names: tuple[str, ...]
    is_flat: bool  # Whether y came as one dimension, as predictions then do.
    center: np.ndarray  # (q,)
    spread: np.ndarray  # (q,)
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        if not np.shape(self.center) == np.shape(self.spread) == (len(self.names),):
            raise ValueError("Each target needs one centre and one spread.")

    @staticmethod
    def fit(
        y: np.ndarray, names: tuple[str, ...], standardize: bool, weight: np.ndarray
    ) -> NumericTarget:
        Y = y.reshape(len(y), -1)
        check_limit("targets", Y.shape[1])
        moments = [weighted_moments(column, weight) if standardize else (0, 1) for column in Y.T]
        center, spread = np.array([(mean, sd or abs(mean) or 1) for mean, sd in moments], float).T
        return NumericTarget(_names(names, Y.shape[1]), y.ndim == 1, center, spread)

    def values(self, y: ArrayLike, names: tuple[str, ...] = ()) -> np.ndarray:
        """(rows, q), in the user's units. Columns with `names` may come in any order."""
        Y, q = numeric_values(y, names), len(self.names)
        if Y.shape[1] != q:
            raise ValueError(f"y has {Y.shape[1]} columns, but the model has {q}.")
        if names != self.names and set(names) == set(self.names):
            return Y[:, [names.index(name) for name in self.names]]
        return Y

    def encode(self, y: ArrayLike, names: tuple[str, ...] = ()) -> np.ndarray:
        """(rows, q), in the model's units."""
        return (self.values(y, names) - self.center) / self.spread

    def decode(self, values: np.ndarray, within_bounds: bool = True) -> np.ndarray:
        """From (..., q) in the model's units to the user's units and shape."""
        decoded = values.astype(float, copy=False) * self.spread + self.center
        # Compared before decoding, so that a value at a bound comes back as exactly that bound.
        for bound, is_beyond in ((self.low, np.less_equal), (self.high, np.greater_equal)):
            if bound is not None:
                is_at = is_beyond if within_bounds else np.equal
                decoded = np.where(
                    is_at(values, (bound - self.center) / self.spread), bound, decoded
                )
        return self.shaped(decoded)

    def parameters(self, family: Family, mixture: Components) -> dict[str, np.ndarray]:
        """Each component's named parameters (rows, components, ...), in the user's units."""
        found = {}
        for (name, _, unit), values in family.parameters(mixture.z, mixture.s):
            values = (values + np.zeros_like(mixture.z)).transpose(2, 0, 1).astype(float)
            values = values * self.spread if unit else values
            found[name] = self.shaped(values + self.center if unit == "location" else values)
        return found

    def shaped(self, values: np.ndarray) -> np.ndarray:
        """Drop the last axis, of targets, if y had none."""
        return values[..., 0] if self.is_flat else values


@dataclass(frozen=True)
class ClassTarget:
    """Two classes are one Bernoulli target, and more are one-hot."""

    names: tuple[str, ...]
    classes: np.ndarray

    spread: ClassVar[np.ndarray] = np.ones(1)  # Indicators are not scaled.

    @staticmethod
    def fit(labels: ArrayLike, names: tuple[str, ...]) -> ClassTarget:
        check_limit("classes", len(found := np.unique(class_labels(labels))))
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            check_classification_targets(found)
        if len(found) < 2:
            raise ValueError(f"y holds only one class, {found.tolist()[0]!r}, and needs two.")
        return ClassTarget(_names(names, 1), found)

    @property
    def family(self) -> Family:
        return Bernoulli() if len(self.classes) == 2 else Categorical(len(self.classes))

    def codes(self, y: ArrayLike) -> np.ndarray:
        """Each label's position among the classes."""
        labels, inverse = np.unique(class_labels(y, warn=False), return_inverse=True)
        position = {label: code for code, label in enumerate(self.classes.tolist())}
        if unknown := [label for label in labels.tolist() if label not in position]:
            raise ValueError(f"y holds classes that the model does not know: {unknown[:5]}.")
        return np.array([position[label] for label in labels.tolist()])[inverse]

    def encode(self, y: ArrayLike, names: tuple[str, ...] = ()) -> np.ndarray:
        """(rows, q)."""
        return self.indicators(y).astype(float)

    def indicators(self, y: ArrayLike) -> np.ndarray:
        n = len(self.classes)
        return self.codes(y)[:, None] == (np.arange(n) if n > 2 else 1)

    def class_weights(self, class_weight: object, totals: np.ndarray | None) -> np.ndarray:
        """Each class's weight, from a dict or from "balanced" and the classes' `totals`."""
        if isinstance(class_weight, str) and class_weight == "balanced":
            if totals is None:
                raise ValueError(
                    "The classes cannot be counted when a fit goes on: give class_weight as a dict."
                )
            return totals.mean() / np.where(totals > 0, totals, totals[totals > 0].min())
        if not isinstance(class_weight, Mapping):
            raise ValueError(f"class_weight must be a dict or 'balanced', not {class_weight!r}.")
        labels = self.classes.tolist()
        if unknown := [label for label in class_weight if label not in labels]:
            raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
        weights = np.array([class_weight.get(label, 1.0) for label in labels], float)
        if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
            raise ValueError(
                "class_weight must hold finite numbers that are not negative, and not all 0."
            )
        return weights

    def decode(self, means: np.ndarray, within_bounds: bool = True) -> np.ndarray:
        """From the model's means (..., q) to probabilities (..., classes)."""
        means = np.clip(means.astype(float), 0, 1)
        if len(self.classes) == 2:
            return np.concatenate([1 - means, means], axis=-1)
        return means / means.sum(axis=-1, keepdims=True)


Target = NumericTarget | ClassTarget


def class_codes(Y: np.ndarray) -> np.ndarray:
    """Undo `ClassTarget.encode`: each row's position among the classes."""
    return Y.argmax(axis=1) if Y.shape[1] > 1 else Y[:, 0].astype(int)


def numeric_values(y: ArrayLike, names: tuple[str, ...] = ()) -> np.ndarray:
    """y as a finite float matrix (rows, q)."""
    if (
        y := _plain(y)
    ).dtype.kind in "Mm":  # Their numbers would be in whatever unit they are kept.
        raise ValueError("The target holds dates or durations. Convert it to a number, as of days.")
    if y.dtype.kind == "O":
        y = np.where(np.frompyfunc(is_missing, 1, 1)(y).astype(bool), np.nan, y)
    try:
        Y = check_array(y, dtype=float, ensure_2d=False, ensure_all_finite=False, input_name="y")
    except ValueError as error:
        raise ValueError(f"The target of a regressor must be numbers: {error}") from error
    Y = Y.reshape(len(Y), -1)
    refuse_infinity(Y, _names(names, Y.shape[1]))
    _refuse_gaps(np.isnan(Y).any(axis=1))
    return Y


def class_labels(y: ArrayLike, warn: bool = True) -> np.ndarray:
    """y as one dimension of labels, without gaps."""
    labels = _plain(y)
    labels = labels if labels.ndim == 1 else column_or_1d(labels, warn=warn)
    if labels.dtype.kind == "O":
        if any(is_missing(label) for label in set(labels)):
            _refuse_gaps(np.array([is_missing(label) for label in labels]))
        plain = np.array(labels.tolist())
        if plain.dtype.kind != "U" or not all(isinstance(label, str) for label in set(labels)):
            labels = plain
    if labels.dtype.kind == "f":
        refuse_infinity(labels[:, None], ["y"])
        _refuse_gaps(np.isnan(labels))
    return labels


def require_target(y: object) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def _refuse_gaps(missing: np.ndarray) -> None:
    if missing.any():
        raise ValueError(
            f"The target y is missing (NaN) in {missing.sum()} of {len(missing)} rows, first in "
            f"row {missing.argmax()} (counting from 0). Leave those rows out."
        )


def _names(given: tuple[str, ...], q: int) -> tuple[str, ...]:
    return given if len(given) == q else ("y",) if q == 1 else tuple(f"y{j}" for j in range(q))


def _plain(y: ArrayLike) -> np.ndarray:
    require_target(y)
    return np.asarray(unmasked(y))
