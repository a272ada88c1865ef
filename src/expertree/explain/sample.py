"""The rows on which a model is explained, and what its trees make of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from expertree.core import summaries
from expertree.core.arrays import map_arrays
from expertree.core.ensemble import Components
from expertree.core.families import IDENTITY, Response
from expertree.data.encoding import Encoder
from expertree.data.profile import sample_positions
from expertree.engine.rows import Rows
from expertree.explain.fitted import FittedModel

MAX_ROWS = 5_000
"""A larger table is explained on this many of its rows, which pins a share to about a percent."""

MAX_LEVELS = 100
"""The labels of one category that may be terms of an equation."""


@dataclass(frozen=True)
class Sample:
    """At most `MAX_ROWS` rows that count, and what the model makes of them."""

    fitted: FittedModel
    rows: Rows  # As from `Model.rows`.
    numbers: np.ndarray  # (m,) what each row is called
    n_given: int

    @staticmethod
    def of(fitted: FittedModel, rows: Rows, numbers: np.ndarray) -> Sample:
        index = rows.weighted()
        index, n_given = index[sample_positions(len(index), MAX_ROWS)], len(index)
        return Sample(fitted, rows.take(index), numbers[index], n_given)

    @property
    def values(self) -> np.ndarray:
        """The user's cells (m, columns), as from `Schema.values`."""
        return self.rows.X

    @cached_property
    def encoder(self) -> Encoder:
        """The model's, without codes, whose size means nothing."""
        return self.fitted.model.encoder.with_indicators(self.values, MAX_LEVELS)

    @cached_property
    def features(self) -> np.ndarray:
        """The cells as that encodes them (m, features)."""
        return self.encoder.transform(self.values)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def weight(self) -> np.ndarray:
        """(m,), which sums to 1."""
        return self.rows.weights / self.rows.weights.sum()

    @cached_property
    def mixture(self) -> Components:
        return self.fitted.components(self.rows)

    @cached_property
    def whole_mixture(self) -> Components:
        """Of all members, without what is added for the model's own uncertainty."""
        model = replace(self.fitted.model, uncertainty=None)
        return map_arrays(lambda a: a.astype(float), model.mixtures(self.rows, self.fitted.compute))

    @property
    def offset(self) -> np.ndarray | float:
        return 0.0 if self.rows.offset is None else self.rows.offset

    def linked_means(self, mixture: Components) -> np.ndarray:
        """Means (m, q) on the link's scale, for one trial and no offset. Classes keep their own."""
        family = self.fitted.model.family
        means = summaries.mean(family, mixture._replace(known=Response())).T
        if family.has_classes:
            return means
        inside = means.clip(*family.link.inverse(np.array([-30.0, 30.0])))
        return family.link.apply(means if family.link is IDENTITY else inside) - self.offset

    @cached_property
    def prior(self) -> np.ndarray:
        """π (m, experts)."""
        prior = np.exp(self.mixture.log_weight.T, dtype=float)
        return prior / prior.sum(axis=1, keepdims=True)

    @cached_property
    def responsibility(self) -> np.ndarray:
        """(m, experts): the posterior where the target is known, and otherwise the prior."""
        if not self.rows.has_targets:
            return self.prior
        return self.fitted.model.posterior(self.rows, self.fitted.compute).T

    @cached_property
    def prediction(self) -> np.ndarray:
        return self.fitted.predict(self.rows)

    @cached_property
    def observed(self) -> np.ndarray | None:
        """The targets (m, outputs), unless censored. A class is 1 for its rows, and else 0."""
        is_known = self.rows.has_targets and self.rows.response.side is None
        return self.fitted.decoded(self.rows.Y) if is_known else None

    @cached_property
    def expert_spreads(self) -> np.ndarray | None:
        """Each expert's standard deviation (m, experts, targets), in the model's units."""
        if self.fitted.has_classes:
            return None
        variance = summaries.component_marginals(self.fitted.model.family, self.mixture).var()
        return np.sqrt(np.broadcast_to(variance, self.mixture.z.shape)).transpose(2, 0, 1)

    @cached_property
    def fidelity(self) -> float:
        """The R² of the representative tree's predictions for those of the ensemble."""
        if len(self.fitted.model.trees) == 1:
            return 1.0
        means = summaries.mean(self.fitted.architecture.family, self.mixture)
        scale = self.fitted.model.target.spread
        return r_squared(self.prediction / scale, self.fitted.decoded(means.T) / scale, self.weight)

    def richness(self, column: int) -> int:
        """How well a column suits an axis: 0 if it is empty, up to 3 if it has many values."""
        cells = self.values[:, column]
        count = len(np.unique(cells[~np.isnan(cells)]))
        return 3 if count > 7 and self.fitted.columns[column].kind != "category" else min(count, 2)

    def with_cells(self, index: np.ndarray, column: int, cells: np.ndarray) -> Rows:
        """The rows at `index`, with other values in one column."""
        values = self.values[index]
        values[:, column] = cells
        return self.rows.take(index)._replace(X=values)


def r_squared(truth: np.ndarray, imitation: np.ndarray, weight: np.ndarray) -> float:
    """The share of the variance of `truth` (m, ...) that is reproduced. NaN if it has none."""
    variance = np.average((truth - np.average(truth, 0, weight)) ** 2, 0, weight).sum()
    error = np.average((truth - imitation) ** 2, 0, weight).sum()
    return float(1 - error / variance) if variance > 1e-20 else np.nan


def evenly_drawn(weight: np.ndarray, count: int) -> np.ndarray:
    """`count` positions at equal steps of the cumulative weight, so each as often as is its due."""
    return np.searchsorted(weight.cumsum(), (np.arange(count) + 0.5) / count * weight.sum())
