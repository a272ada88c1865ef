"""What all HME estimators share: they hold a fitted `Model`, and answer by it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from expertree.arguments import quantile_levels
from expertree.core import summaries
from expertree.core.ensemble import Member
from expertree.core.families import Family
from expertree.core.mixture import Batch
from expertree.core.objectives import Objective, likelihood
from expertree.data.dataset import Dataset
from expertree.data.extras import EXTRAS
from expertree.data.schema import UNSEEN
from expertree.data.tables import ColumnLike, TableLike
from expertree.data.targets import require_target
from expertree.distribution import Distribution
from expertree.docstrings import documented
from expertree.engine.prediction import Compute
from expertree.engine.rows import Rows
from expertree.engine.threads import single_threaded_blas
from expertree.estimators import persistence
from expertree.estimators.tasks import for_each_row
from expertree.model import Model
from expertree.printing import counted, listed, quoted
from expertree.solvers.em.result import LinearFit
from expertree.solvers.finishing import balanced, with_uncertainty
from expertree.solvers.sgd.fit import NeuralFit
from expertree.specification import Setup, Specification, WeightType, describe_family
from expertree.store.codecs import VALUE, Codec

if TYPE_CHECKING:
    from expertree.explain.explanation import Explanation


class BaseHME[Fit: (LinearFit, NeuralFit)](BaseEstimator):
    """A subclass checks its arguments, calls a solver, and hands the result to `_keep`."""

    _STRUCTURE: ClassVar[tuple[str, ...]]  # The arguments that cannot change while a fit goes on.
    _SCHEMA: ClassVar[Codec]
    family: str | Family
    weight_type: WeightType
    device: str
    n_jobs: int | None

    @documented
    def gate_proba(self, X: TableLike) -> np.ndarray:
        """Each expert's probability before the target is seen.

        Members of an ensemble do not share regimes, so this, `posterior_proba` and
        `predict_experts` describe its representative tree.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_rows, n_experts)
        """
        return for_each_row(self.model_, Dataset.of(X), _gate_proba, self._compute)

    @documented
    def posterior_proba(
        self,
        X: TableLike,
        y: ColumnLike,
        *,
        groups: ColumnLike = None,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
        **censoring: ColumnLike,
    ) -> np.ndarray:
        """Each expert's probability once the row's target is seen, or those of its group.

        Parameters
        ----------
        {X}
        {y}
        {groups}
        {known}
        {more}

        Returns
        -------
        ndarray of shape (n_rows, n_experts)
        """
        dataset = self._observed(
            X, y, groups=groups, offset=offset, exposure=exposure, trials=trials, **censoring
        )
        return self.model_.posterior(self.model_.all_rows(dataset), self._compute).T

    @documented
    def quantile_residuals(self, X: TableLike, y: ColumnLike, **extras: ColumnLike) -> np.ndarray:
        """Residuals that are standard normal if the model is right, for any numeric family.

        Parameters
        ----------
        {X}
        {y}
        {extras}

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
        """
        model = self.model_
        rows = model.all_rows(BaseHME._observed(self, X, y, **extras))
        if not isinstance(found := model.distribution(rows, self._compute), Distribution):
            raise ValueError("Classes have no residuals. See the explanation's plot_calibration.")
        return found.quantile_residuals(model.observed(rows))

    @documented
    def predict_experts(
        self,
        X: TableLike,
        *,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
    ) -> np.ndarray:
        """Each expert's mean.

        Parameters
        ----------
        {X}
        {known}

        Returns
        -------
        ndarray of shape (n_rows, n_experts)
            With a last axis for several targets, or for classes.
        """
        dataset = self.model_.dataset(
            X, None, {"offset": offset, "exposure": exposure, "trials": trials}
        )
        return for_each_row(self.model_, dataset, _expert_means, self._compute)

    @documented
    def outside_training_range(self, X: TableLike) -> np.ndarray:
        """Whether a row has a value beyond those seen in training, or a new label.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of bool, of shape (n_rows,)
        """
        return for_each_row(self.model_, Dataset.of(X), _is_outside, self._compute)

    @documented
    def explain(
        self,
        X: TableLike | None = None,
        y: ColumnLike = None,
        sample_weight: ColumnLike = None,
        *,
        groups: ColumnLike = None,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
        row_numbers: ArrayLike | None = None,
        **censoring: ColumnLike,
    ) -> Explanation:
        """The regimes, rules, experts, importance and plots of the model, on some rows.

        Parameters
        ----------
        X : array-like or data frame, default=None
            Rows in memory. Without them, the result holds what the model alone can say.
        y : array-like or column name(s), default=None
            Their targets. Without them, an offset, exposure or trials may be left out too, and
            predictions are then for one unit.
        {sample_weight}
        groups : array-like of shape (n_rows,) or column name, default=None
            Each row's subject. With y, a linear model that had groups is explained by segments.
        {known}
        row_numbers : array-like of int, default=None
            What to call the rows. By default their positions, from 0.
        {more}

        Returns
        -------
        Explanation
            Print it, or show it in a notebook. Each part is computed when it is first used.
        """
        from expertree.explain.explanation import Explanation
        from expertree.explain.fitted import FittedModel

        fitted = FittedModel(self._fitted, self._compute)
        if groups is not None and (y is None or not fitted.has_segments):
            raise ValueError("groups show the segments of a linear model that had them, given y.")
        extras: dict[str, ColumnLike] = {
            "sample_weight": sample_weight,
            "groups": groups,
            "offset": offset,
            "exposure": exposure,
            "trials": trials,
            **censoring,
        }
        if X is None:
            if any(part is not None for part in (y, *extras.values(), row_numbers)):
                raise ValueError("Without X there are no rows for the other arguments to describe.")
            return Explanation(fitted)
        needs = [] if y is None else [name for name, one in EXTRAS.items() if one.prediction]
        if y is not None and fitted.has_segments and self.model_.extras["groups"]:
            needs.append("groups")
        dataset = self.model_.dataset(X, y, extras, needs)
        return Explanation(fitted, self.model_.rows(dataset.whole()), row_numbers)

    @documented
    def report(
        self,
        path: str | os.PathLike[str],
        X: TableLike | None = None,
        y: ColumnLike = None,
        sample_weight: ColumnLike = None,
        *,
        compare: Literal["refit", "unseen"] | None = "refit",
        groups: ColumnLike = None,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
        **censoring: ColumnLike,
    ) -> None:
        """Write the explanation on some rows as one self-contained HTML page.

        Parameters
        ----------
        {path}
        X : array-like or data frame, default=None
            Rows in memory.
        y : array-like or column name(s), default=None
            Their targets. With them, the page compares the model with a plain linear one.
        {sample_weight}
        compare : {"refit", "unseen"} or None, default="refit"
            How that comparison gets held-out rows. "refit" fits a copy of the model to most of the
            rows. Say "unseen" if the model was not fitted to any of them, or None for none.
        {groups}
        {known}
        {more}
        """
        from expertree.estimators.comparison import comparison_of
        from expertree.explain.report import write_report

        if compare not in ("refit", "unseen", None):
            raise ValueError(f"compare must be 'refit', 'unseen' or None, not {compare!r}.")
        if y is None and compare == "unseen":
            raise ValueError("compare='unseen' needs rows with their target, y.")
        extras = {
            "sample_weight": sample_weight,
            "groups": groups,
            "offset": offset,
            "exposure": exposure,
            "trials": trials,
            **censoring,
        }
        if X is None or y is None or compare is None:
            return write_report(self.explain(X, y, **extras), path)
        column = self.model_.extras.get("groups")
        if groups is None and column in getattr(X, "columns", ()):
            extras["groups"] = column
        dataset = self.model_.dataset(X, y, extras)
        write_report(self.explain(dataset), path, comparison_of(self, dataset, compare == "unseen"))

    @documented
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file, for `expertree.load`.

        Parameters
        ----------
        {path}
        """
        fit, structure = self._SCHEMA.write(self._fitted), VALUE.write(self._fitted_structure)
        persistence.save(self, path, fit=fit, structure=structure)

    @documented
    def export(self, path: str | os.PathLike[str], *, quantiles: ArrayLike = ()) -> None:
        """Write the model as an ONNX graph, whose inputs are the raw columns under their names.

        It gives "prediction", a classifier's "probabilities", and the mixture's
        "component_weight" and parameters, such as "component_mu".

        Parameters
        ----------
        {path}
        quantiles : array-like of float, default=()
            Levels for a further output, "quantiles". A family that has none in ONNX is an error.
        """
        from expertree.export.writing import write_model

        write_model(
            self.model_, path, quantile_levels(quantiles).tolist() if np.size(quantiles) else []
        )

    @property
    def model_(self) -> Model:
        """The fitted model: its encoder, target, trees and calibration."""
        return self._fitted.model

    @property
    def family_(self) -> str:
        """The family of the fitted model, in words."""
        return self.model_.family.name

    @property
    def notes_(self) -> list[str]:
        """All that the fit found worth telling, its warnings included."""
        return self._fitted.notes

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model uses."""
        return len(self.model_.encoder.schema.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if X had any."""
        if not (schema := self.model_.encoder.schema).is_named:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(schema.names, dtype=object)

    @property
    def feature_kinds_(self) -> dict[str, str]:
        """Each column's kind: number, boolean, category, date or time."""
        return {column.name: column.kind for column in self.model_.encoder.schema.columns}

    @property
    def feature_levels_(self) -> dict[str, list[str]]:
        """The levels that the model knows, for each category column."""
        columns = self.model_.encoder.schema.columns
        return {column.name: list(column.levels) for column in columns if column.kind == "category"}

    @property
    def target_names_(self) -> list[str]:
        """The names of the targets."""
        return list(self.model_.target.names)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit_result")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    @property
    def _fitted(self) -> Fit:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fit_result

    @property
    def _compute(self) -> Compute:
        return Compute(self.device, self.n_jobs)

    def _keep(self, fit: Fit) -> Self:
        self._fit_result: Fit = fit
        self._fitted_structure = self._structure()
        return self

    def _structure(self) -> dict[str, object]:
        """With each collection as a list, which can be compared and saved."""
        values: dict[str, Any] = {name: getattr(self, name, None) for name in self._STRUCTURE}
        return {
            name: list(value) if np.iterable(value) and not isinstance(value, str) else value
            for name, value in values.items()
        }

    def _require_same_structure(self) -> None:
        now = self._structure()
        if changed := [name for name in now if now[name] != self._fitted_structure.get(name)]:
            raise ValueError(
                f"{' and '.join(changed)} changed after the model was fitted, so it cannot be "
                "continued. Call fit without warm_start, or start from a clone."
            )

    def _training_set(self, X: TableLike, y: ColumnLike, **extras: ColumnLike) -> Dataset:
        if (column := getattr(self, "exposure", None)) is not None:
            if not isinstance(column, str):
                raise ValueError("exposure names a column of X. Give an array to fit instead.")
            if extras.get("exposure") is not None:
                raise ValueError(f"exposure is given twice: to fit, and as the column {column!r}.")
            extras["exposure"] = column
        dataset = Dataset.of(X, y, **extras)
        require_target(dataset.has_targets or None)
        return dataset

    def _specification(self, **own: Any) -> Specification:
        return Specification(
            type(self).__name__,
            is_classifier(self),
            self.family,
            class_weight=getattr(self, "class_weight", None),
            weight_type=self.weight_type,
            **own,
        )

    def _finish(self, fit: Fit, setup: Setup, is_free: bool, holds_trend: bool) -> Self:
        """Keep a fit with its uncertainty and its notes. `is_free`: the family was left to us."""
        self._keep(fit)  # In case of Ctrl-C.
        model, notes = fit.model, [*setup.notes]
        rows = setup._replace(model=model).sample
        with single_threaded_blas():
            model = balanced(model, rows, self._compute) if is_free else model
            model = with_uncertainty(model, rows, holds_trend, self._compute)
        if is_free and model.family.name != "normal" and not model.family.has_classes:
            notes.insert(0, describe_family(model))
        notes += [*setup.warnings, *self.notes_]
        self._keep(replace(fit, model=model, notes=notes))
        for message in setup.warnings:
            warnings.warn(message, stacklevel=4)
        return self

    def _warn_of_new_labels(self, dataset: Dataset) -> None:
        """Of more rows for a fitted model, whose encoding is fixed."""
        columns, values = self.model_.encoder.schema.columns, self.model_.all_rows(dataset).X
        counts = {
            c.name: int((cells == UNSEEN).sum())
            for c, cells in zip(columns, values.T, strict=True)
            if c.levels
        }
        found = [
            f"{quoted(name)} in {counted(n, 'row')}"
            for name, n in counts.items()
            if n > len(values) / 20
        ]
        if found:
            warnings.warn(
                f"These rows have labels that the first rows lacked ({listed(found)}), and those "
                "cannot be learned now. Shuffle the rows, or call fit on a sample of them first.",
                stacklevel=4,
            )

    def _observed(self, X: TableLike, y: ColumnLike, **extras: ColumnLike) -> Dataset:
        """Rows with their targets, and with every extra that gives those their meaning."""
        dataset = self.model_.dataset(X, y, extras)
        require_target(dataset.has_targets or None)
        return dataset

    def _training_problem(
        self, X: TableLike, y: ColumnLike, **extras: ColumnLike
    ) -> tuple[Member, Objective, Batch]:
        """The representative tree, its loss and a batch, for `trace` and `check_gradients`."""
        model = self.model_
        rows = model.encoded(model.all_rows(model.dataset(X, y, extras)))
        return model.trees[0], likelihood, rows.take(slice(None)).batch()

    @classmethod
    def _from_file(cls, contents: dict[str, Any]) -> Self:
        self = cls(**VALUE.read(contents["parameters"]))
        self._keep(cls._SCHEMA.read(contents["fit"]))
        self._fitted_structure = VALUE.read(contents["structure"]) or self._fitted_structure
        gaps = Rows(np.full((1, self.n_features_in_), np.nan))
        persistence.check_predicts(lambda: self.model_.mean(gaps, self._compute))
        return self

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """What the model alone can say, above scikit-learn's diagram. Absent where that is."""
        diagram = super()._repr_html_
        if not self.__sklearn_is_fitted__():
            return diagram
        return lambda: self.explain()._repr_html_() + diagram()

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        page = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self), **page}


def _gate_proba(model: Model, rows: Rows, compute: Compute) -> np.ndarray:
    return np.exp(model.representative.mixtures(rows, compute).log_weight.T, dtype=float)


def _expert_means(model: Model, rows: Rows, compute: Compute) -> np.ndarray:
    means = summaries.component_means(model.family, model.representative.mixtures(rows, compute))
    return model.target.decode(means.transpose(2, 0, 1))


def _is_outside(model: Model, rows: Rows, compute: Compute) -> np.ndarray:
    return np.asarray(model.encoder.outside_range(rows.X).any(axis=1))
