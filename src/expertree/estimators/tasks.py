"""What an HME regressor and an HME classifier each predict, whatever their experts are."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from expertree.data.dataset import Dataset, Partition
from expertree.data.extras import CENSORING
from expertree.data.tables import ColumnLike, TableLike
from expertree.data.targets import ClassTarget, require_target
from expertree.distribution import ClassDistribution, Distribution
from expertree.docstrings import documented
from expertree.engine.prediction import Compute
from expertree.engine.rows import Rows
from expertree.model import Model

RowFunction = Callable[[Model, Rows, Compute], np.ndarray]

ROUTED = dict.fromkeys(["sample_weight", "offset", "exposure", "trials", *sorted(CENSORING)], True)
"""Under metadata routing these are asked for by default, as no score is right without them."""


def for_each_row(
    model: Model, dataset: Dataset, function: RowFunction, compute: Compute
) -> np.ndarray:
    """`function` of the rows of every partition. For a Dask collection, a lazy Dask array."""

    def like() -> np.ndarray:
        return function(model, Rows(np.full((1, len(model.encoder.low)), np.nan)), compute)

    return dataset.stacked(partial(_of_partition, model, function, compute), like)


def _of_partition(
    model: Model, function: RowFunction, compute: Compute, partition: Partition
) -> np.ndarray:
    rows = model.rows(partition)
    return function(model, warned(model, rows) if function is Model.mean else rows, compute)


def warned(model: Model, rows: Rows) -> Rows:
    if message := model.new_gaps(rows):
        warnings.warn(message, stacklevel=3)
    return rows


class HMERegressorMixin(RegressorMixin):
    """The predictions and the score of a regressor."""

    __metadata_request__fit: ClassVar = ROUTED
    __metadata_request__partial_fit: ClassVar = ROUTED
    __metadata_request__score: ClassVar = ROUTED
    __metadata_request__predict: ClassVar = {"offset": True, "exposure": True, "trials": True}

    model_: Model
    _compute: Compute

    @documented
    def predict(
        self,
        X: TableLike,
        *,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
    ) -> np.ndarray:
        """The mean of y.

        A model that was fitted with an offset or an exposure needs it here too. Without `trials`,
        a binomial model gives the probability of a success.

        Parameters
        ----------
        {X}
        {known}

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
        """
        model = self.model_
        dataset = model.dataset(X, None, {"offset": offset, "exposure": exposure, "trials": trials})
        return for_each_row(model, dataset, Model.mean, self._compute)

    @documented
    def predict_distribution(
        self,
        X: TableLike,
        *,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
    ) -> Distribution:
        """The whole of p(y|x).

        Parameters
        ----------
        {X}
        {known}

        Returns
        -------
        Distribution
            It has `mean`, `interval`, `quantile`, `logpdf`, `sample` and more, for all rows.
        """
        model = self.model_
        dataset = model.dataset(X, None, {"offset": offset, "exposure": exposure, "trials": trials})
        return cast(
            Distribution, model.distribution(warned(model, model.all_rows(dataset)), self._compute)
        )

    @documented
    def score(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike = None,
        *,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
        **censoring: ColumnLike,
    ) -> float:
        """The R² of the mean, averaged over several targets. With censoring, mean log-likelihood.

        Parameters
        ----------
        {X}
        {y}
        {sample_weight}
        {known}
        {more}

        Returns
        -------
        float
        """
        extras = {
            "sample_weight": sample_weight,
            "offset": offset,
            "exposure": exposure,
            "trials": trials,
        }
        model, rows = self.model_, rows_to_score(self.model_, X, y, **extras, **censoring)
        if rows.response.side is not None:
            gains = model.distribution(rows, self._compute).logpdf(model.observed(rows))
            return float(np.average(gains, weights=rows.weight))
        predicted = model.mean(rows, self._compute)
        return float(r2_score(model.observed(rows), predicted, sample_weight=rows.weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class HMEClassifierMixin(ClassifierMixin):
    """The predictions and the score of a classifier."""

    __metadata_request__fit: ClassVar = {"sample_weight": True}
    __metadata_request__partial_fit: ClassVar = {"sample_weight": True}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    model_: Model
    class_weight: object
    _compute: Compute

    @property
    def classes_(self) -> np.ndarray:
        """The class labels, sorted."""
        return cast(ClassTarget, self.model_.target).classes

    @documented
    def predict(self, X: TableLike) -> np.ndarray:
        """The likeliest class.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return for_each_row(self.model_, Dataset.of(X), _likeliest, self._compute)

    @documented
    def predict_proba(self, X: TableLike) -> np.ndarray:
        """The probability of each class.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`.
        """
        return for_each_row(self.model_, Dataset.of(X), Model.mean, self._compute)

    @documented
    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        """The log of `predict_proba`.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @documented
    def predict_distribution(self, X: TableLike) -> ClassDistribution:
        """p(y|x) for each row.

        Parameters
        ----------
        {X}

        Returns
        -------
        ClassDistribution
            It has `mean`, `mode`, `logpdf` and `sample`.
        """
        rows = self.model_.all_rows(Dataset.of(X))
        return cast(ClassDistribution, self.model_.distribution(rows, self._compute))

    @documented
    def score(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike = None) -> float:
        """The accuracy.

        Parameters
        ----------
        {X}
        {y}
        {sample_weight}

        Returns
        -------
        float
        """
        model, dataset = self.model_, Dataset.of(X, y, sample_weight=sample_weight)
        require_target(y)

        def judged(partition: Partition) -> tuple[np.ndarray | None, ...]:
            predicted = _likeliest(model, model.rows(Partition(partition.X)), self._compute)
            return partition.y, predicted, partition.weights

        truth, predicted, weight = map(np.concatenate, zip(*dataset.map(judged), strict=True))
        return float(accuracy_score(truth, predicted, sample_weight=weight))

    def _check_stream(self, classes: ArrayLike | None) -> None:
        """Of a call to `partial_fit`."""
        if isinstance(self.class_weight, str):
            raise ValueError("partial_fit cannot count the classes: give class_weight as a dict.")
        known = getattr(self, "classes_", None)
        if known is not None and classes is not None and set(np.ravel(classes)) != set(known):
            raise ValueError(f"classes differs from the fitted {known.tolist()}.")


def rows_to_score(model: Model, X: TableLike, y: ColumnLike, **extras: ColumnLike) -> Rows:
    """A target that the model cannot produce is no error here, but a bad score."""
    dataset = model.dataset(X, y, extras)
    require_target(dataset.has_targets or None)
    return model.all_rows(dataset, strict=False)


def _likeliest(model: Model, rows: Rows, compute: Compute) -> np.ndarray:
    return cast(ClassTarget, model.target).classes[model.mean(rows, compute).argmax(axis=1)]
