"""`Model`: all that a fitted HME needs in order to predict."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from expertree.core import summaries
from expertree.core.arrays import Array, map_arrays, namespace
from expertree.core.ensemble import (
    Components,
    Ensemble,
    TreeFunction,
    components,
    pooled_components,
)
from expertree.core.families import LOG, Family, Response
from expertree.core.mixture import Batch, posterior
from expertree.core.predictive import (
    Calibration,
    Forecast,
    Uncertainty,
    calibrated,
    coefficient_variance,
    drift,
)
from expertree.data.censoring import censored_response
from expertree.data.dataset import Dataset, Partition
from expertree.data.encoding import Encoder
from expertree.data.extras import CENSORING, EXTRAS, are_rates
from expertree.data.schema import UNSEEN
from expertree.data.tables import ColumnLike, TableLike
from expertree.data.targets import ClassTarget, Target
from expertree.distribution import ClassDistribution, Distribution
from expertree.engine.prediction import Compute, in_blocks
from expertree.engine.rows import Encoded, Rows, concatenate
from expertree.printing import counted, listed, quoted

WIDEST_LOG_OFFSET = 40.0
"""Offsets that span more than this under a log link would be exposures 1e17 times apart."""


@dataclass(frozen=True)
class Model:
    """An encoder and a target, the trees between them, and their calibration.

    Before a solver has filled in `trees`, it serves to prepare that solver's rows. `extras` holds
    those that came with the training rows, each with the column it came from, or None for an
    array. `file_format` says how the training file was written, for `read_table`.
    """

    encoder: Encoder
    target: Target
    family: Family  # In the model's units, as all trees have it.
    extras: Mapping[str, str | None]
    trees: Ensemble = ()
    calibration: Calibration = field(default_factory=Calibration)
    uncertainty: Uncertainty | None = None
    forecast: Forecast | None = None
    weight_unit: float | None = None  # What relative weights were divided by.
    file_format: Mapping[str, Any] = field(default_factory=dict)
    owner: str = "the model"  # What messages call it.

    def __post_init__(self) -> None:
        weights = [tree.weight for tree in self.trees]
        if weights and (abs(sum(weights) - 1) > 1e-5 or min(weights) <= 0):
            raise ValueError("its members' weights do not sum to 1")
        if not (isinstance(self.extras, Mapping) and isinstance(self.file_format, Mapping)):
            raise ValueError("its extras or its file format are not named")
        if not 0 < self.calibration.contraction < 10:
            raise ValueError("its contraction is out of range")
        if not (self.encoder.spread > 0).all():
            raise ValueError("its scalings are not all positive")

    def components(
        self, columns: Batch, of_tree: TreeFunction = components, is_widened: bool = True
    ) -> Components:
        """p(y|x), from the values of the user's columns. Every prediction goes through here.

        If it `is_widened` by the model's uncertainty, it is of the `predictive_family`.
        """
        values, forecast, trend = columns.X, self.forecast, None
        if forecast and forecast.holds:
            trend = (
                forecast.column,
                namespace(values).minimum(values[forecast.column], forecast.last),
            )
        features = self.encoder.encode(values, trend)
        mixture = pooled_components(self.trees, columns._replace(X=features), of_tree)
        mixture, variance = calibrated(mixture, self.calibration), 0.0
        if forecast:
            shift, variance = drift(forecast, values[forecast.column])
            mixture = mixture._replace(z=mixture.z + shift)
        if not (is_widened and self.uncertainty):
            return mixture
        return self._widened(mixture, self.uncertainty, values, features, variance)

    @property
    def predictive_family(self) -> Family:
        return self.family.predictive(self.uncertainty.dof) if self.uncertainty else self.family

    def mixtures(self, rows: Rows, compute: Compute) -> Components:
        """`components` of any number of rows."""
        return in_blocks(self.components, self.trees, rows, compute)

    def mean(self, rows: Rows, compute: Compute) -> np.ndarray:
        """Each row's mean in the user's units, or its class probabilities."""
        return self.target.decode(in_blocks(self.mean_of, self.trees, rows, compute).T)

    def mean_of(self, columns: Batch, of_tree: TreeFunction) -> Array:
        """The same for one block (q, m), in the model's units."""
        is_widened = self.family.point_masses != (None, None)  # Else widening keeps the mean.
        family = self.predictive_family if is_widened else self.family
        return summaries.mean(family, self.components(columns, of_tree, is_widened))

    def distribution(self, rows: Rows, compute: Compute) -> Distribution | ClassDistribution:
        return self.distribution_of(self.mixtures(rows, compute), compute)

    def distribution_of(
        self, mixture: Components, compute: Compute
    ) -> Distribution | ClassDistribution:
        kind = ClassDistribution if isinstance(self.target, ClassTarget) else Distribution
        sizes = [tree.architecture.tree.n_leaves for tree in self.trees]
        return kind(self.predictive_family, mixture, self.target, sizes, compute.n_jobs)

    def posterior(self, rows: Rows, compute: Compute) -> np.ndarray:
        """H (K, m) of the representative tree, given each row's target or those of its group."""
        log_prior, z, s, known = self.representative.mixtures(rows, compute)
        log_density = self.family.given(known).log_density(z, s, rows.Y.T)
        if rows.group is not None:
            codes = np.unique(rows.group, return_inverse=True)[1]
            log_density = np.array([np.bincount(codes, own)[codes] for own in log_density])
        return posterior(log_prior, log_density)[1]

    @cached_property
    def representative(self) -> Model:
        """The first tree alone, whose experts stand for those of an ensemble."""
        tree = self.trees[0]._replace(weight=1.0)
        calibration = Calibration(shift=self.calibration.shift)
        return replace(self, trees=(tree,), calibration=calibration, uncertainty=None)

    @property
    def time_column(self) -> int | None:
        """The column that was named as the time, or else the dates that run latest."""
        schema = self.encoder.schema
        if (name := self.extras.get("time")) in schema.names:
            return schema.names.index(name)
        dates = [j for j, column in enumerate(schema.columns) if column.kind == "date"]
        return max(
            dates, key=lambda j: np.nan_to_num(self.encoder.high[j], nan=-np.inf), default=None
        )

    def new_gaps(self, rows: Rows) -> str | None:
        """A count of the rows with a gap that training did not prepare for, if there are any."""
        if not self.uncertainty or not np.isnan(rows.X.min()):
            return None
        is_gap = np.isnan(rows.X) & ~self.encoder.had_gaps
        if not (names := np.compress(is_gap.any(axis=0), self.encoder.schema.names).tolist()):
            return None
        return (
            f"Columns that had no gap in training ({listed(map(quoted, names))}) have one in "
            f"{counted(is_gap.any(axis=1).sum(), 'row')} of {rows.n_rows:,}. Such a row gets the "
            "column's mean, and wider intervals."
        )

    def dataset(
        self,
        X: TableLike | Dataset,
        y: ColumnLike,
        given: Mapping[str, ColumnLike],
        needs: Collection[str] | None = None,
    ) -> Dataset:
        """New rows. An extra that the fit took from a column of X is taken from there again.

        It is an error to lack one that the fit had and that `needs` names. By default those are
        the ones that change a prediction, but a prediction without trials is for one trial.
        """
        if isinstance(X, Dataset):
            return X
        extras = dict(given)
        for name, column in self.extras.items():
            changes_prediction = EXTRAS[name].prediction
            if name in CENSORING:
                is_needed = y is not None
            elif needs is None:
                is_needed = changes_prediction and (name != "trials" or y is not None)
            else:
                is_needed = name in needs
            if extras.get(name) is not None or not (is_needed or changes_prediction):
                continue
            if column is not None and (is_needed or _has_column(X, column)):
                extras[name] = column
            elif is_needed:
                raise ValueError(
                    f"The model was fitted with {name}, so pass that too, as {name}=. In a "
                    "search, turn on scikit-learn's metadata routing, or keep an exposure in X "
                    "and name its column: exposure='years'."
                )
        return Dataset.of(X, y, **extras)

    def rows(self, partition: Partition, strict: bool = True) -> Rows:
        """X as the values of its columns, and the rest in the model's units.

        If `strict`, a target that the family cannot produce is an error.
        """
        X, extras = partition.values(self.encoder.schema, self.owner), partition.extras
        self.encoder.check(X)
        if partition.y is None and not extras:
            return Rows(X)
        y = None if partition.y is None else self.target.encode(partition.y, partition.target_names)
        response = Response(y, extras["trials"][:, None] if "trials" in extras else None)
        weight = extras.get("sample_weight")
        if CENSORING & extras.keys():
            if y is None or "trials" in extras or isinstance(self.target, ClassTarget):
                raise ValueError(f"{min(CENSORING & extras.keys())} needs a continuous target y.")
            response = censored_response(y, extras, self.target, self.family)
        elif strict and y is not None and weight is not None and self.takes_as_rates(y, weight):
            # The weights are exposures, and so y times them are counts.
            exposure = np.where(weight > 0, weight, 1) * extras.get("exposure", 1)
            response, extras = (
                Response((y * weight[:, None]).round()),
                {**extras, "exposure": exposure},
            )
            weight = None if weight.all() else 1.0 * (weight > 0)
        counted = slice(None) if weight is None or weight.all() else weight > 0
        checked = response if strict else response._replace(value=None)
        self.family.check_response(map_arrays(lambda array: array[counted].T, checked))
        span = np.ptp(extras["offset"]) if "offset" in extras else 0
        if self.family.link is LOG and span > WIDEST_LOG_OFFSET:
            raise ValueError(
                f"offset runs from {extras['offset'].min():g} to {extras['offset'].max():g}, but "
                "it is added to the log of the mean. If it is an amount of time or of units, give "
                "it as exposure."
            )
        return Rows(X, response, weight, self.offset_of(extras), extras.get("groups"))

    def takes_as_rates(self, y: np.ndarray, weight: np.ndarray) -> bool:
        return self.family.discrete and self.family.link is LOG and are_rates(y, weight)

    @property
    def is_censored(self) -> bool:
        return bool(CENSORING & self.extras.keys())

    def all_rows(self, dataset: Dataset, strict: bool = True) -> Rows:
        return concatenate(list(dataset.map(partial(self.rows, strict=strict))))

    def observed(self, rows: Rows) -> np.ndarray:
        """The rows' targets as the user gave them."""
        decoded = self.target.decode(rows.Y, within_bounds=False)
        return (
            self.target.classes[decoded.argmax(1)]
            if isinstance(self.target, ClassTarget)
            else decoded
        )

    def encoded(self, rows: Rows) -> Rows:
        """The same rows, whose X gives features as it is read."""
        features = Encoded(rows.X, self.encoder.transform, len(self.encoder.features))
        return rows._replace(X=features)  # type: ignore[arg-type]

    def _widened(
        self,
        mixture: Components,
        known: Uncertainty,
        values: Array,
        features: Array,
        variance: Array,
    ) -> Components:
        xp, (z, s) = namespace(values), mixture[1:3]
        if known.of_gaps.size:
            variance = variance + known.of_gaps @ xp.isnan(values)
            variance = variance + known.of_new_labels @ (values == UNSEEN)
        if known.roots is not None:
            inputs = self.trees[0].architecture.expert_inputs
            own = features if inputs is None else features[np.array(inputs, int)]
            variance = variance + coefficient_variance(known.roots, own)
        if known.inflation is not None and s is not None:
            inflation = known.inflation[:, None, None]
            variance = inflation * variance + (inflation - 1) * self.family.spreads(s) ** 2
        z, s = self.family.predictive_scores(z, s, variance + 0 * z, known.dof)
        return mixture._replace(z=z, s=s)

    def offset_of(self, extras: Mapping[str, Array]) -> Array | None:
        """An exposure multiplies the mean, so under a log link it is an offset of its log."""
        offset = extras.get("offset")
        if "exposure" in extras:
            if self.family.link is not LOG:
                raise ValueError(
                    "exposure multiplies the mean, so it needs a family with a log link, such as "
                    f"'poisson' or 'gamma', and not the {self.family.name} family."
                )
            offset = np.log(extras["exposure"]) + (0 if offset is None else offset)
        return None if offset is None else offset[:, None] / self.target.spread


def _has_column(X: Any, name: str) -> bool:
    """Where only reading X would tell, it is taken to have it."""
    if hasattr(type(X), "collect_schema"):
        return name in X.collect_schema()
    if isinstance(X, Mapping):
        return name in X
    return name in X.columns if hasattr(type(X), "columns") else np.ndim(X) == 0
