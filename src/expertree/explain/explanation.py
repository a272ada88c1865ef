"""`Explanation`: all that can be said of a fitted model, each part computed on demand."""

from __future__ import annotations

from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from expertree.data.tables import ColumnLike, TableLike
from expertree.docstrings import documented
from expertree.engine.rows import Rows
from expertree.explain import text
from expertree.explain.attribution import Importance, importance_of
from expertree.explain.effects import Effect, effects_of
from expertree.explain.experts import Expert, experts_of
from expertree.explain.fitted import FittedModel
from expertree.explain.gates import Branch, branches_of
from expertree.explain.regimes import Regimes, regimes_of
from expertree.explain.sample import Sample
from expertree.explain.segments import Segment, segments_of
from expertree.explain.why import Why, why_of
from expertree.subjects import Subjects

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Feature = str | int | None


class Explanation:
    """What an estimator's `explain` gives. Print it, or show it in a notebook.

    Branches and experts describe an ensemble's representative tree. Regimes, effects, importance
    and the columns' parts in `why` describe the whole. Each plot returns its axes.

    Parameters
    ----------
    fitted : FittedModel
        The model, with the record of its fit.
    rows : Rows, default=None
        The rows to explain it on.
    row_numbers : array-like of int, default=None
        What to call them.
    """

    def __init__(
        self, fitted: FittedModel, rows: Rows | None = None, row_numbers: ArrayLike | None = None
    ) -> None:
        self.fitted = fitted
        self._rows, self.sample = rows, None
        if rows is not None:
            self._numbers = (
                np.arange(rows.n_rows) if row_numbers is None else np.asarray(row_numbers)
            )
            if self._numbers.shape != (rows.n_rows,) or self._numbers.dtype.kind not in "iu":
                raise ValueError(
                    f"row_numbers must be {rows.n_rows} whole numbers, one for each row."
                )
            self.sample = Sample.of(self.fitted, rows, self._numbers)

    @cached_property
    def regimes(self) -> Regimes:
        """A few rules under each of which the whole model has its own equation, if it does."""
        return regimes_of(self._needs_rows("Regimes"))

    @cached_property
    def effects(self) -> list[Effect]:
        """The mean prediction at a low, a middle and a high value of each leading column."""
        return effects_of(self._needs_rows("Effects"), self.importance)

    @cached_property
    def segments(self) -> list[Segment]:
        """The kinds of subject, for a linear model with groups that is given those and y."""
        rows, fitted = self._rows, self.fitted
        if rows is None or rows.group is None or not (rows.has_targets and fitted.has_segments):
            return []
        subjects = Subjects.of(fitted.model, rows, fitted.compute)
        return segments_of(self._needs_rows("Segments"), subjects)

    @cached_property
    def branches(self) -> list[Branch]:
        """The children of every gate, depth first, each with its rule and how faithful it is."""
        return branches_of(self.fitted, self.sample)

    @cached_property
    def experts(self) -> list[Expert]:
        """Each expert's share, prediction, equations and typical rows."""
        return experts_of(self.fitted, self.sample)

    @cached_property
    def importance(self) -> list[Importance]:
        """Each column's permutation importance, largest first."""
        return importance_of(self._needs_rows("Importance"))

    @property
    def fidelity(self) -> float:
        """The R² of the representative tree's predictions for the ensemble's."""
        return self._needs_rows("Fidelity").fidelity

    @documented
    def why(
        self,
        row: int | TableLike,
        output: object = None,
        *,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
    ) -> Why:
        """Why a row got its prediction.

        Parameters
        ----------
        row : int or table of one row
            The number of one of the rows given, or a new row.
        {output}
        {known}

        Returns
        -------
        Why
        """
        known = {"offset": offset, "exposure": exposure, "trials": trials}
        if not isinstance(row, Integral):
            model = self.fitted.model
            rows = model.all_rows(model.dataset(row, None, known))
            if rows.n_rows != 1:
                raise ValueError(f"why explains one row, but this table has {rows.n_rows}.")
            return why_of(self.fitted, self.sample, rows, 0, "This row", output)
        if self._rows is None or any(value is not None for value in known.values()):
            raise ValueError("A row number refers to the X, offset and trials given to explain.")
        if not len(found := np.flatnonzero(self._numbers == row)):
            low, high = self._numbers.min(), self._numbers.max()
            raise ValueError(f"There is no row {row}. The rows are numbered {low} to {high}.")
        return why_of(self.fitted, self.sample, self._rows, int(found[0]), f"Row {row}", output)

    @documented
    def plot_tree(self, *, ax: Axes | None = None) -> Axes:
        """The tree, with each branch's rule, share and faithfulness.

        Parameters
        ----------
        {ax}
        """
        from expertree.explain.plots import model

        return model.tree(self.fitted, self.branches, ax)

    @documented
    def plot_importance(self, *, ax: Axes | None = None) -> Axes:
        """How far shuffling each column moves the prediction.

        Parameters
        ----------
        {ax}
        """
        from expertree.explain.plots import model

        return model.importance(self.fitted, self.importance, ax)

    @documented
    def plot_experts(
        self, feature: Feature = None, *, output: object = None, ax: Axes | None = None
    ) -> Axes:
        """The rows, coloured by their likeliest expert, and each expert's line among its rows.

        Parameters
        ----------
        {feature}
        {output}
        {ax}
        """
        from expertree.explain.plots import rows

        return rows.experts(self._needs_rows("This plot"), self._along(feature), output, ax)

    @documented
    def plot_density(
        self, feature: Feature = None, *, output: object = None, ax: Axes | None = None
    ) -> Axes:
        """p(y | one column), with its median and 50% and 90% intervals, or the classes' shares.

        The other columns vary as they do among the rows that are nearby in this one.

        Parameters
        ----------
        {feature}
        {output}
        {ax}
        """
        from expertree.explain.plots import rows

        sample, column = self._needs_rows("This plot"), self._along(feature)
        if not self.fitted.has_classes:
            return rows.density(sample, column, self.fitted.output_position(output), ax)
        if output is not None:
            raise ValueError(
                "A classifier's plot_density shows every class, so it takes no output."
            )
        return rows.class_shares(sample, column, ax)

    @documented
    def plot_gates(self, feature: Feature = None, *, ax: Axes | None = None) -> Axes:
        """The share that the gates give each expert, along one column.

        Parameters
        ----------
        {feature}
        {ax}
        """
        from expertree.explain.plots import rows

        return rows.gate_shares(self._needs_rows("This plot"), self._along(feature), ax)

    @documented
    def plot_calibration(self, *, output: object = None, ax: Axes | None = None) -> Axes:
        """Stated probabilities against observed shares. Give `explain` held-out rows for this.

        Parameters
        ----------
        {output}
        {ax}
        """
        from expertree.explain.plots import calibration

        return calibration.calibration(self._needs_rows("This plot"), output, ax)

    @documented
    def plot_residuals(self, *, output: object = None, ax: Axes | None = None) -> Axes:
        """Quantile residuals against normal quantiles. A right model puts them on the diagonal.

        Parameters
        ----------
        {output}
        {ax}
        """
        from expertree.explain.plots import calibration

        return calibration.residuals(self._needs_rows("This plot"), output, ax)

    @documented
    def plot_training(self, *, ax: Axes | None = None) -> Axes:
        """The loss and held-out score by step, or EM's objective by iteration.

        Parameters
        ----------
        {ax}
        """
        from expertree.explain.plots import model

        return model.training(self.fitted, ax)

    @documented
    def plot_growth(self, *, ax: Axes | None = None) -> Axes:
        """BIC along the path on which a linear model's tree was grown.

        Parameters
        ----------
        {ax}
        """
        from expertree.explain.plots import model

        return model.growth(self.fitted, ax)

    @documented
    def plot_coefficients(
        self,
        part: str = "expert",
        *,
        level: float = 0.95,
        standardize: bool = True,
        output: object = None,
        ax: Axes | None = None,
    ) -> Axes:
        """A linear model's "expert" or "gate" slopes with their intervals.

        Parameters
        ----------
        part : {"expert", "gate"}, default="expert"
            Whose slopes to show.
        level : float, default=0.95
            The confidence level.
        standardize : bool, default=True
            Whether slopes are per standard deviation of their term, to share one axis.
        {output}
        {ax}
        """
        from expertree.explain.plots import model

        return model.coefficients(self.fitted, part, level, standardize, output, ax)

    def __repr__(self) -> str:
        return text.whole(self)

    def _repr_html_(self) -> str:
        from expertree.explain.report import notebook_html

        return notebook_html(self)

    def _needs_rows(self, what: str) -> Sample:
        if self.sample is None:
            raise ValueError(f"{what} cannot come from the model alone. Call explain(X, y).")
        return self.sample

    def _along(self, feature: Feature) -> int:
        """By default, the first column with many values, of the regimes or by importance."""
        schema, sample = self.fitted.model.encoder.schema, self._needs_rows("This plot")
        if feature is None:
            ranked = [*self.regimes.columns, *(one.column for one in self.importance)]
            feature = max(ranked, key=lambda name: sample.richness(schema.names.index(name)))
        [column] = schema.positions_of([feature])
        if not sample.richness(column):
            raise ValueError(f"Column {feature!r} has no values in these rows to plot along.")
        return column
