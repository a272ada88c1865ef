"""Hierarchical mixtures of neural experts, trained by backpropagation."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal, Self

from numpy.typing import ArrayLike

from expertree.data.tables import ColumnLike, TableLike
from expertree.docstrings import documented, shared
from expertree.estimators.neural_base import BaseNeuralHME
from expertree.estimators.tasks import HMEClassifierMixin, HMERegressorMixin

_DOCS = shared("""
[tree]
tree : int, tuple of int or Tree, default=4
    A number of experts under one gate, the children on each level such as (2, 3), or an uneven
    `Tree([1, [2, 3]])`.
[training]
expert_layers : int or tuple of int, default=(48, 48)
    The widths of each expert's hidden layers. () is linear.
gate_layers : int or tuple of int, default=(16,)
    The same for the gates.
activation : {"silu", "identity", "sigmoid", "tanh", "relu"}, default="silu"
    Or a name that was added to `expertree.core.activations.ACTIVATIONS`.
{features}
preprocess : bool, default=True
    Whether to scale X and y.
embedding : bool, default=True
    Whether each number gets a small periodic network of its own, and each label of a category
    with over 12 levels a learned vector.
{evidence}
objective : {"auto", "likelihood", "squared_error"}, default="auto"
    "auto" is the likelihood, with a term for the accuracy of the mean added for numeric targets.
optimizer : {"auto", "adam", "sgd"}, default="auto"
    "auto" is the tuned recipe. The others are plain, at a constant rate.
learning_rate : float or "auto", default="auto"
    "auto" is 0.01, or 0.015 for a numeric target of under 2,000 rows, and 0.001 for Adam.
batch_size : int or "auto", default="auto"
    "auto" is 64 to 256, by the table's size.
dropout : float, default=0
    The share of the experts' hidden units that each step drops.
max_epochs : int or "auto", default="auto"
    The most passes over the rows. "auto" depends on the table's size.
early_stopping : bool, default=True
    Whether to stop by the score on held-out rows.
calibrate : bool or "auto", default="auto"
    "auto" calibrates whenever rows are held out. A fixed σ is never recalibrated.
cv : int, splitter or iterable of splits, default=None
    Chooses the held-out rows, as `TimeSeriesSplit()` does. Its last three splits are used.
n_members : int, default=8
    The number of trees in the ensemble.
{running}
[validation]
X_val : array-like or data frame, default=None
    Rows to hold out, in place of some of X.
y_val : array-like, default=None
    Their targets.
sample_weight_val : array-like, default=None
    Their weights.
""")
_documented = partial(documented, own=_DOCS)


@_documented
@dataclass(repr=False, eq=False)
class NeuralHMERegressor(HMERegressorMixin, BaseNeuralHME):
    """An ensemble of trees of gates over neural experts, which predicts all of p(y|x) untuned.

    Parameters
    ----------
    {tree}
    {family}
    scale : {"input", "expert", "shared"} or float, default="input"
        The spread depends on x, is a constant for each expert or one for all, or is fixed, as σ in
        the target's units.
    {exposure_column}
    {training}

    Examples
    --------
    >>> model = NeuralHMERegressor(random_state=0).fit(X, y)  # doctest: +SKIP
    >>> lower, upper = model.predict_distribution(X).interval(0.9)  # doctest: +SKIP
    """

    scale: str | float = field(default="input", kw_only=True)
    exposure: str | None = field(default=None, kw_only=True)

    @_documented
    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike = None,
        *,
        groups: ColumnLike = None,
        time: ColumnLike = None,
        X_val: TableLike | None = None,
        y_val: ColumnLike = None,
        sample_weight_val: ColumnLike = None,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
        event: ColumnLike = None,
        below: ColumnLike = None,
        upper: ColumnLike = None,
        entry: ColumnLike = None,
    ) -> Self:
        """Train and calibrate the ensemble.

        Parameters
        ----------
        {X}
        {y}
        {sample_weight}
        {groups}
        {time}
        {validation}
        {known}
        {censoring}

        Returns
        -------
        self
        """
        validation = X_val, y_val, sample_weight_val
        known = {"offset": offset, "exposure": exposure, "trials": trials}
        known |= {"event": event, "below": below, "upper": upper, "entry": entry}
        return self._fit(
            X, y, validation, sample_weight=sample_weight, groups=groups, time=time, **known
        )

    @documented
    def partial_fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike = None,
        *,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
        **censoring: ColumnLike,
    ) -> Self:
        """Take one pass of gradient steps over these rows. A first call also fixes the encoding.

        Parameters
        ----------
        {X}
        {y}
        {sample_weight}
        {known}
        {more}

        Returns
        -------
        self
        """
        known = {"offset": offset, "exposure": exposure, "trials": trials}
        return self._partial_fit(X, y, None, sample_weight=sample_weight, **known, **censoring)


@_documented
@dataclass(repr=False, eq=False)
class NeuralHMEClassifier(HMEClassifierMixin, BaseNeuralHME):
    """An ensemble of trees of gates over neural experts, with calibrated probabilities untuned.

    Parameters
    ----------
    {tree}
    {class_family}
    {training}

    Examples
    --------
    >>> model = NeuralHMEClassifier(random_state=0).fit(X, y)  # doctest: +SKIP
    >>> model.predict_proba(X)  # doctest: +SKIP
    """

    class_weight: dict[object, float] | Literal["balanced"] | None = field(
        default=None, kw_only=True
    )

    @_documented
    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike = None,
        *,
        groups: ColumnLike = None,
        time: ColumnLike = None,
        X_val: TableLike | None = None,
        y_val: ColumnLike = None,
        sample_weight_val: ColumnLike = None,
    ) -> Self:
        """Train and calibrate the ensemble.

        Parameters
        ----------
        {X}
        {y}
        {sample_weight}
        {groups}
        {time}
        {validation}

        Returns
        -------
        self
        """
        validation = X_val, y_val, sample_weight_val
        return self._fit(X, y, validation, sample_weight=sample_weight, groups=groups, time=time)

    @documented
    def partial_fit(
        self,
        X: TableLike,
        y: ColumnLike,
        classes: ArrayLike | None = None,
        sample_weight: ColumnLike = None,
    ) -> Self:
        """Take one pass of gradient steps over these rows. A first call needs all the `classes`.

        Parameters
        ----------
        {X}
        {y}
        {classes}
        {sample_weight}

        Returns
        -------
        self
        """
        if not self.__sklearn_is_fitted__() and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        self._check_stream(classes)
        return self._partial_fit(X, y, classes, sample_weight=sample_weight)
