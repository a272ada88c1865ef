"""Generalised linear experts under linear gates, fitted by EM."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import ClassVar, Literal, Self

from numpy.typing import ArrayLike

from expertree import arguments as check
from expertree.arguments import Auto, Path, Seed
from expertree.core.families import Family, Normal
from expertree.core.linear.layout import Layout
from expertree.core.predictive import Calibration
from expertree.core.tree import Shape, Tree
from expertree.data.dataset import Dataset
from expertree.data.formulas import Formulas, Inputs
from expertree.data.tables import ColumnLike, TableLike
from expertree.docstrings import documented, shared
from expertree.engine.threads import thread_count
from expertree.engine.xla import check_device
from expertree.estimators.inference import LinearInference
from expertree.estimators.tasks import HMEClassifierMixin, HMERegressorMixin
from expertree.limits import LIMITS
from expertree.model import Model
from expertree.solvers.em import fit as em
from expertree.solvers.em.data import BlockMaker
from expertree.solvers.em.levels import MOST_INDICATORS
from expertree.solvers.em.selection import with_best_family, within_support
from expertree.specification import (
    Features,
    Setup,
    WeightType,
    architecture,
    continued_weighting,
    set_up,
)
from expertree.store import schema
from expertree.store.checkpoint import Checkpoint

_CANNOT_CHANGE_THE_FIT = ("checkpoint", "device", "inference", "max_time", "n_jobs", "verbose")

_DOCS = shared("""
[tree]
tree : "auto", int, tuple of int or Tree, default="auto"
    A number of experts under one gate, the children on each level such as (2, 3), or an uneven
    `Tree`. "auto" chooses the tree by BIC.
[fitting]
{features}
formula : str, default=None
    The experts' terms, such as "log(income) + bs(age, df=4) + sex * C(region, 'north')".
gate_formula : str, default=None
    The gates' terms. By default the gates see the plain columns that `formula` uses.
shared_features : list of str or int, default=None
    The columns whose coefficients are the same in all experts.
alpha : float, default=1
    The strength of the weak priors. 0 is the textbook's maximum likelihood: every row is then
    taken as it is given, and `family="auto"` does not look at the target's range.
l1 : float or "auto", default=None
    A lasso penalty for each row on the standardised slopes. "auto" keeps the slopes that stand out
    from chance, and fits those without the penalty.
{evidence}
n_init : int or "auto", default="auto"
    The number of starts. "auto" is 3 to 56, by their cost, and 1 is one run with no search.
max_iter : int, default=500
    The most iterations in one run of EM.
tol : float, default=1e-9
    The gain in log-likelihood for each row under which a run ends.
max_experts : int, default=16
    Where `tree="auto"` stops growing.
inference : bool or "auto", default="auto"
    Whether to compute standard errors. "auto" does so for up to 1,000 parameters.
warm_start : bool, default=False
    Go on from the last fit. n fits with `max_iter=1` equal one with `max_iter=n`.
forgetting : float, default=0
    For `partial_fit`: the share by which the past fades with each row.
{running}
[assignment]
assignment : array-like of shape (n_rows,) or (n_rows, n_experts), default=None
    One start in place of the search: each row's expert, or its probabilities. The experts keep
    that order.
""")
_documented = partial(documented, own=_DOCS)


@dataclass(repr=False, eq=False)
class BaseLinearHME(LinearInference):
    """The arguments and the fit that `HMERegressor` and `HMEClassifier` share."""

    tree: Shape | Auto = "auto"
    _: KW_ONLY
    family: str | Family = "auto"
    scale: str | float = "expert"
    expert_features: Features = None
    gate_features: Features = None
    formula: str | None = None
    gate_formula: str | None = None
    shared_features: Features = None
    alpha: float = 1.0
    l1: float | Auto | None = None
    weight_type: WeightType = "auto"
    drop_outliers: bool | Auto = "auto"
    n_init: int | Auto = "auto"
    max_iter: int = 500
    tol: float = 1e-9
    max_experts: int = 16
    max_time: float | None = None
    inference: bool | Auto = "auto"
    warm_start: bool = False
    checkpoint: Path | None = None
    forgetting: float = 0.0
    random_state: Seed = None
    n_jobs: int | None = None
    device: Literal["cpu", "gpu"] = "cpu"
    verbose: bool | None = None

    _STRUCTURE: ClassVar = (
        "family",
        "scale",
        "expert_features",
        "gate_features",
        "formula",
        "gate_formula",
        "shared_features",
        "l1",
    )
    _SCHEMA: ClassVar = schema.LINEAR_FIT

    def _fit(
        self, X: TableLike, y: ColumnLike, assignment: ArrayLike | None, **extras: ColumnLike
    ) -> Self:
        options = self._options()
        if options.forgetting:
            raise ValueError("forgetting is for partial_fit: set it after fit, with set_params.")
        is_continued = check.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        if assignment is not None and (is_continued or options.n_init not in (None, 1)):
            raise ValueError("assignment is the one start, so it excludes warm_start and n_init.")
        if options.l1 and (is_continued or assignment is not None):
            raise ValueError(
                "l1 selects terms by a search, so it excludes warm_start and assignment."
            )
        dataset = (
            self._more_rows(X, y, extras) if is_continued else self._training_set(X, y, **extras)
        )
        if "groups" in dataset.extras and self.device != "cpu":
            raise ValueError("EM with groups runs on the CPU only. Set device after the fit.")
        setup = self._set_up(dataset, is_whole=True)
        if is_continued:
            model = replace(self.model_, calibration=Calibration(), forecast=None)
            maker = BlockMaker(model, self._fitted.layout, setup.weighting, self.n_jobs)
            found = em.fit(maker, setup.dataset, options, self._fitted, None, self._keep)
            return self._finish(found, setup, self._is_free, "time" in dataset.extras)
        return self._fit_anew(setup, options, assignment)

    def _fit_anew(self, setup: Setup, options: em.Options, assignment: ArrayLike | None) -> Self:
        """Where the family is left open, it follows from the values that the target takes."""
        is_open = self._is_free and setup.model.family == Normal() and not setup.model.is_censored
        layout_of = partial(self._layout, setup.inputs)
        is_plain = isinstance(self.scale, str) and "offset" not in setup.dataset.extras
        if is_open and is_plain:
            most = options.max_experts or Tree.of(self.tree).n_leaves
            setup = with_best_family(setup, layout_of, most, options)
        maker = BlockMaker(setup.model, layout_of(setup.model), setup.weighting, self.n_jobs)
        found = em.fit(maker, setup.dataset, options, None, assignment, self._keep)
        found = within_support(found, setup, setup.profile.support) if is_open else found
        return self._finish(found, setup, self._is_free, "time" in setup.dataset.extras)

    def _partial_fit(
        self, X: TableLike, y: ColumnLike, classes: ArrayLike | None, **extras: ColumnLike
    ) -> Self:
        options = self._options()
        if options.l1:
            raise ValueError("l1 selects terms on all rows at once, so it is for fit only.")
        if self.__sklearn_is_fitted__():
            self._warn_of_new_labels(dataset := self._more_rows(X, y, extras))
            weighting = continued_weighting(self.model_, getattr(self, "class_weight", None))
            maker = BlockMaker(self.model_, self._fitted.layout, weighting, self.n_jobs)
            return self._keep(em.fit_online(maker, dataset, options, self._fitted))
        if self.checkpoint is not None:
            raise ValueError("checkpoint is for fit. Between calls of partial_fit, use save.")
        setup = self._set_up(self._training_set(X, y, **extras), False, classes)
        layout = self._layout(setup.inputs, setup.model)
        maker = BlockMaker(setup.model, layout, setup.weighting, self.n_jobs)
        if options.max_experts:  # The first rows choose the tree.
            return self._keep(em.fit(maker, setup.dataset, options, on_interrupt=self._keep))
        return self._keep(em.fit_online(maker, setup.dataset, options, None))

    @property
    def _is_free(self) -> bool:
        """Whether to choose the family. `alpha=0` asks for the textbook's fit, and no more."""
        return check.is_auto(self.family) and self.alpha > 0

    def _options(self) -> em.Options:
        thread_count(self.n_jobs)
        check_device(self.device)
        max_experts = check.whole("max_experts", self.max_experts)
        inference = check.one_of("inference", self.inference, ["auto", True, False])
        identity = self.get_params(deep=False) | dict.fromkeys(_CANNOT_CHANGE_THE_FIT)
        return em.Options(
            rng=check.generator(self.random_state),
            alpha=check.number("alpha", self.alpha),
            l1=self.l1
            if self.l1 is None or check.is_auto(self.l1)
            else check.number("l1", self.l1),
            tol=check.number("tol", self.tol),
            max_iter=check.whole("max_iter", self.max_iter),
            n_init=check.unless_auto("n_init", self.n_init, check.whole),
            max_experts=max_experts if check.is_auto(self.tree) else None,
            deadline=check.deadline(self.max_time),
            inference=check.unless_auto("inference", inference, check.flag),
            forgetting=check.number("forgetting", self.forgetting, below=1),
            device=self.device,
            verbose=None if self.verbose is None else bool(self.verbose),
            checkpoint=Checkpoint(self.checkpoint, identity),
        )

    def _more_rows(self, X: TableLike, y: ColumnLike, extras: dict[str, ColumnLike]) -> Dataset:
        """For the fitted model, whose arguments must still stand."""
        self._require_same_structure()
        shapes = self.tree_, self._fitted.state.layout.tree
        if not check.is_auto(self.tree) and Tree.of(self.tree) not in shapes:
            raise ValueError("tree changed after the model was fitted, so it cannot be continued.")
        return self._observed(X, y, **extras)

    def _set_up(self, dataset: Dataset, is_whole: bool, classes: ArrayLike | None = None) -> Setup:
        drops = check.one_of("drop_outliers", self.drop_outliers, ["auto", True, False])
        formulas = self.formula, self.gate_formula
        columns = self.expert_features, self.gate_features
        wanted = self._specification(
            formulas=None if formulas == (None, None) else Formulas(formulas, columns),
            most_indicators=MOST_INDICATORS if is_whole and self.alpha > 0 else None,
            max_correlated=LIMITS["targets"] if isinstance(self.scale, str) else 1,
            drops_outliers=is_whole and (self.alpha > 0 if drops == "auto" else drops),
        )
        return set_up(dataset, wanted, classes)

    def _layout(self, inputs: Inputs | None, model: Model) -> Layout:
        is_grown = check.is_auto(self.tree)
        tree, scale = (
            Tree.of(1 if is_grown else self.tree),
            None if self.scale == "expert" else self.scale,
        )
        shape = architecture(model, tree, scale, self.expert_features, self.gate_features)
        shared = model.encoder.inputs_of(self.shared_features) or ()
        if inputs:  # From the formulas.
            shape = replace(shape, expert_inputs=inputs[0], gate_inputs=inputs[1])
            shared = tuple(j for j in shared if j in inputs[0] or self.formula is None)
        if shape.expert_inputs is not None:
            shape = replace(shape, expert_inputs=tuple(sorted({*shape.expert_inputs, *shared})))
        if not (tree.children or is_grown):  # With no gate, its columns may vary within groups.
            shape = replace(shape, gate_inputs=())
        return Layout(shape, len(model.encoder.features), shared)


@_documented
@dataclass(repr=False, eq=False)
class HMERegressor(HMERegressorMixin, BaseLinearHME):
    """A tree of linear gates over generalised linear experts, with standard errors for all.

    Parameters
    ----------
    {tree}
    {family}
    scale : {"expert", "shared", "input"} or float, default="expert"
        The spread is a constant for each expert, one for all, log-linear in the experts' columns,
        or fixed, as σ in the target's units.
    {exposure_column}
    {fitting}

    Examples
    --------
    >>> model = HMERegressor(random_state=0).fit(X, y)  # doctest: +SKIP
    >>> print(model.summary())  # doctest: +SKIP
    """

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
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
        event: ColumnLike = None,
        below: ColumnLike = None,
        upper: ColumnLike = None,
        entry: ColumnLike = None,
        assignment: ArrayLike | None = None,
    ) -> Self:
        """Search for the best model.

        Parameters
        ----------
        {X}
        {y}
        {sample_weight}
        {groups}
        {time}
        {known}
        {censoring}
        {assignment}

        Returns
        -------
        self
        """
        known = {"offset": offset, "exposure": exposure, "trials": trials}
        known |= {"event": event, "below": below, "upper": upper, "entry": entry}
        return self._fit(
            X, y, assignment, sample_weight=sample_weight, groups=groups, time=time, **known
        )

    @documented
    def partial_fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike = None,
        *,
        groups: ColumnLike = None,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
        **censoring: ColumnLike,
    ) -> Self:
        """Learn from more rows by online EM. A first call fixes the tree and the encoding.

        Parameters
        ----------
        {X}
        {y}
        {sample_weight}
        {groups}
        {known}
        {more}

        Returns
        -------
        self
        """
        known = {"offset": offset, "exposure": exposure, "trials": trials}
        return self._partial_fit(
            X, y, None, sample_weight=sample_weight, groups=groups, **known, **censoring
        )


@_documented
@dataclass(repr=False, eq=False)
class HMEClassifier(HMEClassifierMixin, BaseLinearHME):
    """A tree of linear gates over logistic experts, with standard errors for all of them.

    Parameters
    ----------
    {tree}
    {class_family}
    scale : "expert", default="expert"
        Classes have no spread, so any other value is an error.
    {fitting}

    Examples
    --------
    >>> model = HMEClassifier(random_state=0).fit(X, y)  # doctest: +SKIP
    >>> model.coef_table()  # doctest: +SKIP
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
        assignment: ArrayLike | None = None,
    ) -> Self:
        """Search for the best model.

        Parameters
        ----------
        {X}
        {y}
        {sample_weight}
        {groups}
        {time}
        {assignment}

        Returns
        -------
        self
        """
        return self._fit(X, y, assignment, sample_weight=sample_weight, groups=groups, time=time)

    @documented
    def partial_fit(
        self,
        X: TableLike,
        y: ColumnLike,
        classes: ArrayLike | None = None,
        sample_weight: ColumnLike = None,
        *,
        groups: ColumnLike = None,
    ) -> Self:
        """Learn from more rows by online EM. A first call needs `classes` unless y has them all.

        Parameters
        ----------
        {X}
        {y}
        {classes}
        {sample_weight}
        {groups}

        Returns
        -------
        self
        """
        self._check_stream(classes)
        return self._partial_fit(X, y, classes, sample_weight=sample_weight, groups=groups)
