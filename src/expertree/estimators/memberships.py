"""`Memberships`: which segment each subject is in, and predictions that take that in."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from expertree.core.ensemble import Components
from expertree.data.dataset import Dataset
from expertree.data.tables import ColumnLike, TableLike
from expertree.distribution import ClassDistribution, Distribution
from expertree.docstrings import documented, shared
from expertree.engine.prediction import Compute
from expertree.model import Model
from expertree.subjects import Subjects

if TYPE_CHECKING:
    import polars as pl

_DOCS = shared("""
[rows]
Parameters
----------
{X}
groups : array-like of shape (n_rows,) or column name, default=None
    Each row's subject, by default from the column that the fit had. A new subject gets the gates'
    probabilities.
**known : array-like or column name
    An `offset`, `exposure` or `trials`, as in `predict`.
""")


def _documented[T](target: T) -> T:
    return documented(target, _DOCS)


class Memberships:
    """What an estimator's `memberships` gives. It predicts as the estimator does."""

    def __init__(self, model: Model, dataset: Dataset, compute: Compute) -> None:
        self._model, self._compute = model, compute
        self._subjects = Subjects.of(model, model.all_rows(dataset), compute)
        labels = np.concatenate(dataset.gather(lambda some: some.extras["group_labels"]))
        self._labels = labels[self._subjects.first_rows]

    @property
    def table(self) -> pl.DataFrame:
        """A row for each subject: its label, rows, likeliest segment from 1, and probabilities."""
        import polars as pl

        subjects = self._subjects
        columns = {
            "subject": pl.Series(self._labels.tolist(), strict=False),
            "rows": subjects.n_rows,
            "segment": subjects.probability.argmax(axis=1) + 1,
            **{f"p_{k}": own for k, own in enumerate(subjects.probability.T, start=1)},
        }
        return pl.DataFrame(columns)[np.argsort(subjects.first_rows)]

    @_documented
    def predict(self, X: TableLike, groups: ColumnLike = None, **known: ColumnLike) -> np.ndarray:
        """The mean of y, or the likeliest class.

        {rows}
        """
        found = self.predict_distribution(X, groups, **known)
        return found.mode() if isinstance(found, ClassDistribution) else found.mean()

    @_documented
    def predict_proba(
        self, X: TableLike, groups: ColumnLike = None, **known: ColumnLike
    ) -> np.ndarray:
        """The probability of each class.

        {rows}
        """
        if not self._model.family.has_classes:
            raise ValueError("predict_proba is for classifiers. Call predict_distribution.")
        return self.predict_distribution(X, groups, **known).mean()

    @_documented
    def predict_distribution(
        self, X: TableLike, groups: ColumnLike = None, **known: ColumnLike
    ) -> Distribution | ClassDistribution:
        """The whole of p(y | x, the subject's earlier rows).

        {rows}
        """
        return self._model.distribution_of(self._mixture(X, groups, known), self._compute)

    @_documented
    def gate_proba(
        self, X: TableLike, groups: ColumnLike = None, **known: ColumnLike
    ) -> np.ndarray:
        """Each row's probability of each segment (n_rows, n_experts).

        {rows}
        """
        return np.exp(self._mixture(X, groups, known).log_weight.T)

    def _mixture(
        self, X: TableLike, groups: ColumnLike, known: dict[str, ColumnLike]
    ) -> Components:
        needs = ["groups", "offset", "exposure"]
        rows = self._model.all_rows(
            self._model.dataset(X, None, {"groups": groups, **known}, needs)
        )
        return self._subjects.informed(self._model.mixtures(rows, self._compute), rows.group)
