"""Scores of the whole distribution, for `scoring=` in scikit-learn. Both are negated losses."""

from typing import ClassVar, Literal

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from expertree.data.tables import ColumnLike, TableLike
from expertree.docstrings import documented
from expertree.estimators.tasks import ROUTED, rows_to_score


class DistributionScorer(BaseEstimator):
    """A weighted mean over rows, in which higher is better. It takes part in metadata routing.

    Parameters
    ----------
    rule : {"nll", "crps"}
        The loss to negate: the negative log-likelihood, or the continuous ranked probability score.
    """

    __metadata_request__score: ClassVar = ROUTED | {"estimator": "$UNUSED$"}

    def __init__(self, rule: Literal["nll", "crps"]) -> None:
        self.rule = rule

    @documented
    def score(
        self,
        estimator: BaseEstimator,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike = None,
        *,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
        **censoring: ColumnLike,
    ) -> float:
        """Score a fitted estimator. Calling the scorer does the same.

        Parameters
        ----------
        estimator : estimator
            An HME, or a pipeline or a finished search that ends in one.
        {X}
        {y}
        {sample_weight}
        {known}
        {more}

        Returns
        -------
        float
        """
        while not hasattr(type(estimator), "model_"):
            if isinstance(estimator, Pipeline):
                X, estimator = estimator[:-1].transform(X) if estimator[:-1] else X, estimator[-1]
            else:
                estimator = estimator.best_estimator_
        model = estimator.model_
        extras = {
            "sample_weight": sample_weight,
            "offset": offset,
            "exposure": exposure,
            "trials": trials,
        }
        rows = rows_to_score(model, X, y, **extras, **censoring)
        if self.rule == "crps" and rows.response.side is not None:
            raise ValueError("Censored rows have no CRPS. Use nll_scorer.")
        rows = rows.take(rows.weighted())
        distribution, observed = model.distribution(rows, estimator._compute), model.observed(rows)
        gains = (
            distribution.logpdf(observed) if self.rule == "nll" else -distribution.crps(observed)
        )
        return float(np.average(gains, axis=0, weights=rows.weight).mean())

    __call__ = score

    def _accept_sample_weight(self) -> bool:
        """Without routing, a search asks this of each of several scorers."""
        return True


nll_scorer = DistributionScorer("nll")
crps_scorer = DistributionScorer("crps")
