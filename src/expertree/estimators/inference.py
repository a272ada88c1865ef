"""What a fitted linear HME tells of itself: coefficients, standard errors and criteria."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from expertree import arguments as check
from expertree.core.tree import Tree
from expertree.data.dataset import Dataset
from expertree.data.extras import EXTRAS
from expertree.data.tables import ColumnLike, TableLike
from expertree.data.targets import require_target
from expertree.docstrings import documented, shared
from expertree.estimators.base import BaseHME
from expertree.estimators.bootstrap import BootstrapTest, bootstrap_test
from expertree.estimators.memberships import Memberships
from expertree.explain.inference import Coefficients, with_tests
from expertree.explain.marginal_effects import marginal_effects
from expertree.explain.summary import FORMATS, summary_table, summary_text
from expertree.solvers.em.fit import criteria
from expertree.solvers.em.levels import effect_inputs
from expertree.solvers.em.result import Criteria, LinearFit

if TYPE_CHECKING:
    import polars as pl

Errors = Literal["observed", "sandwich"]

_DOCS = shared("""
[table]
Parameters
----------
level : float, default=0.95
    The confidence level of the intervals.
errors : {"observed", "sandwich"}, default="observed"
    Standard errors from the observed information, or those that allow for a wrong family.
[criterion]
Parameters
----------
{X}
{y}
{extras}

Returns
-------
float
""")


def _documented[T](target: T) -> T:
    return documented(target, _DOCS)


class LinearInference(BaseHME[LinearFit]):
    """The part of `HMERegressor` and `HMEClassifier` that follows the fit."""

    @_documented
    def coef_table(self, level: float = 0.95, errors: Errors = "observed") -> pl.DataFrame:
        """Every coefficient in the user's units, with its standard error, z, p and interval.

        {table}

        Returns
        -------
        polars.DataFrame
            Where the data do not identify a coefficient, its numbers are NaN and `note` says why.
        """
        return Coefficients(self._fitted).table(_level(level), self._is_sandwich(errors))

    @_documented
    def summary(
        self, level: float = 0.95, errors: Errors = "observed", format: str = "text"
    ) -> str:
        """The fit and its `coef_table`, with σ, α or the shape in place of their logs.

        {table}
        format : {"text", "markdown", "latex"}, default="text"
            Text to print, or tables for a document. LaTeX needs the booktabs package.

        Returns
        -------
        str
        """
        table = Coefficients(self._fitted).natural_table(_level(level), self._is_sandwich(errors))
        if check.one_of("format", format, FORMATS) == "text":
            return summary_text(self._fitted, table, level, errors)
        return summary_table(self._fitted, table, level, errors, format)

    @_documented
    def ratios(self, level: float = 0.95, errors: Errors = "observed") -> pl.DataFrame:
        """Rate, time and odds ratios: exp(slope) for each score that is a log or log odds.

        {table}

        Returns
        -------
        polars.DataFrame
        """
        return Coefficients(self._fitted).ratios(_level(level), self._is_sandwich(errors))

    @_documented
    def marginal_effects(
        self, X: TableLike, level: float = 0.95, errors: Errors = "observed", **extras: ColumnLike
    ) -> pl.DataFrame:
        """How the prediction moves with each column, averaged over rows, through gates and experts.

        A number has its mean slope, and each level its mean difference from the first.

        {table}
        {X}
        {extras}

        Returns
        -------
        polars.DataFrame
            With standard errors by the delta method.
        """
        rows = self.model_.all_rows(self.model_.dataset(X, None, extras))
        found = marginal_effects(self._fitted, rows, self._is_sandwich(errors))
        return with_tests(list(found), _level(level))

    def test_equal_coefficients(self, errors: Errors = "observed") -> pl.DataFrame:
        """For each coefficient, Wald's test that it is the same in all experts.

        Parameters
        ----------
        errors : {"observed", "sandwich"}, default="observed"
            As for `coef_table`.

        Returns
        -------
        polars.DataFrame
        """
        return Coefficients(self._fitted).equality_tests(self._is_sandwich(errors))

    @documented
    def test_n_experts(
        self, X: TableLike, y: ColumnLike, n_draws: int = 99, **extras: ColumnLike
    ) -> BootstrapTest:
        """A parametric bootstrap test of this tree against one more expert, by `random_state`.

        Parameters
        ----------
        {X}
        {y}
        n_draws : int, default=99
            How many targets to draw from this tree. Each is fitted twice.
        {extras}

        Returns
        -------
        BootstrapTest
            Its `p_value` is small if the rows call for a further expert.
        """
        rng = check.generator(self.get_params()["random_state"])
        return bootstrap_test(
            self, self._observed(X, y, **extras), check.whole("n_draws", n_draws), rng
        )

    @_documented
    def log_likelihood(self, X: TableLike, y: ColumnLike, **extras: ColumnLike) -> float:
        """The log-likelihood of some rows, with all constants and no penalty.

        {criterion}
        """
        return self._criteria(X, y, extras).log_likelihood

    @_documented
    def aic(self, X: TableLike, y: ColumnLike, **extras: ColumnLike) -> float:
        """−2 log-likelihood + 2 P, for P parameters.

        {criterion}
        """
        return self._criteria(X, y, extras).aic

    @_documented
    def bic(self, X: TableLike, y: ColumnLike, **extras: ColumnLike) -> float:
        """−2 log-likelihood + P log n, for P parameters and n rows.

        {criterion}
        """
        return self._criteria(X, y, extras).bic

    @_documented
    def icl(self, X: TableLike, y: ColumnLike, **extras: ColumnLike) -> float:
        """BIC plus twice the entropy of the posterior, which favours experts that keep apart.

        {criterion}
        """
        return self._criteria(X, y, extras).icl

    @documented
    def memberships(self, X: TableLike, y: ColumnLike, **extras: ColumnLike) -> Memberships:
        """For a model that was fitted with `groups`: each subject's segment, given these rows.

        Parameters
        ----------
        {X}
        {y}
        {extras}

        Returns
        -------
        Memberships
            It has a `table` of the subjects, and predicts their later rows.
        """
        if "groups" not in self.model_.extras:
            raise ValueError("The model was fitted without groups, so it has no segments.")
        return Memberships(self.model_, self._observed(X, y, **extras), self._compute)

    @property
    def tree_(self) -> Tree:
        """The shape of the fitted tree."""
        return self.model_.trees[0].architecture.tree

    @property
    def n_experts_(self) -> int:
        """The number of its leaves."""
        return self.tree_.n_leaves

    @property
    def term_names_(self) -> list[str]:
        """The columns after encoding, which the last axis of `coef_` and `gate_coef_` follows."""
        return [feature.name for feature in self.model_.encoder.features]

    @property
    def coef_(self) -> np.ndarray:
        """The slopes (experts, terms), or (experts, outputs, terms) for several outputs."""
        return _without_lone_output(Coefficients(self._fitted).of_experts())[..., 1:]

    @property
    def intercept_(self) -> np.ndarray:
        """The intercepts (experts,), or (experts, outputs)."""
        return _without_lone_output(Coefficients(self._fitted).of_experts())[..., 0]

    @property
    def gate_coef_(self) -> np.ndarray:
        """The gates' slopes (edges, terms), breadth first. Each gate's first edge has zeros."""
        return Coefficients(self._fitted).of_edges()[:, 1:]

    @property
    def gate_intercept_(self) -> np.ndarray:
        """The gates' intercepts (edges,)."""
        return Coefficients(self._fitted).of_edges()[:, 0]

    @property
    def level_effects_(self) -> dict[str, dict[str, float]]:
        """For each term that holds a category's shrunk effects: what each level adds to a score."""
        encoder, found = self.model_.encoder, {}
        slopes = np.abs(np.vstack([*Coefficients(self._fitted).of_experts()])).max(axis=0)[1:]
        for j in effect_inputs(encoder):
            feature = encoder.features[j]
            effects = np.multiply(feature.knots[1][1:], slopes[j] or 1).tolist()
            levels = encoder.schema.columns[feature.column].levels
            found[feature.name] = dict(zip(levels, effects, strict=True))
        return found

    @property
    def sigma_(self) -> np.ndarray:
        """Each expert's σ, or its coefficient of variation: (experts,) or (experts, targets)."""
        (shape, params, _), spread = self.model_.trees[0], self.model_.target.spread
        if not shape.family.n_dispersion or shape.family.has_classes or shape.scale == "input":
            raise AttributeError("The experts of this model have no constant σ.")
        fixed = np.reshape(shape.fixed_dispersion, (1, -1, 1))
        sigma = shape.family.spreads(fixed if params.dispersion is None else params.dispersion)
        return _without_lone_output(sigma[:, :, 0] * spread * np.ones((self.n_experts_, 1)))

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters, less those of columns that only repeat others."""
        return self._fitted.n_parameters

    @property
    def log_likelihood_(self) -> float:
        """`log_likelihood` of the training rows."""
        return _known(self._fitted.criteria).log_likelihood

    @property
    def aic_(self) -> float:
        """`aic` of the training rows."""
        return _known(self._fitted.criteria).aic

    @property
    def bic_(self) -> float:
        """`bic` of the training rows."""
        return _known(self._fitted.criteria).bic

    @property
    def icl_(self) -> float:
        """`icl` of the training rows."""
        return _known(self._fitted.criteria).icl

    @property
    def total_weight_(self) -> float:
        """The number of training rows, counted by their weights."""
        return _known(self._fitted.criteria).total_weight

    @property
    def expert_weights_(self) -> np.ndarray:
        """Each expert's share of the training rows."""
        return _known(self._fitted.expert_weights)

    @property
    def n_iter_(self) -> int:
        """The iterations of EM's last run."""
        return _known(self._fitted.n_iter)

    @property
    def converged_(self) -> bool:
        """Whether that run converged."""
        return _known(self._fitted.converged)

    @property
    def history_(self) -> np.ndarray:
        """The penalised log-likelihood after each of its iterations. It never falls."""
        return _known(self._fitted.history)

    @property
    def growth_path_(self) -> list[dict[str, Any]]:
        """Each model that `tree="auto"` judged, with its move, tree, likelihood and BIC."""
        path = self._fitted.growth_path
        return [{"n_experts": step.tree.n_leaves, **step._asdict()} for step in path]

    def _observed(self, X: TableLike, y: ColumnLike, **extras: ColumnLike) -> Dataset:
        """The rows of a group share an expert, so groups are needed too."""
        needs = ["groups", *(name for name, extra in EXTRAS.items() if extra.prediction)]
        dataset = self.model_.dataset(X, y, extras, needs)
        require_target(dataset.has_targets or None)
        return dataset

    def _is_sandwich(self, errors: Errors) -> bool:
        asked = check.one_of("errors", errors, ["observed", "sandwich"]) == "sandwich"
        return asked or self._fitted.has_relative_weights

    def _criteria(self, X: TableLike, y: ColumnLike, extras: dict[str, ColumnLike]) -> Criteria:
        return criteria(self._fitted, self._observed(X, y, **extras), self.n_jobs)


def _level(level: float) -> float:
    return check.number("level", level, below=1)


def _known[T](figure: T | None) -> T:
    if figure is None:
        raise AttributeError("A fit that was interrupted or carried on online lacks this figure.")
    return figure


def _without_lone_output(values: np.ndarray) -> np.ndarray:
    return values[:, 0] if values.shape[1] == 1 else values
