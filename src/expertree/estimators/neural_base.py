"""From a neural estimator's arguments to a recipe and a job, and on to the solver."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.model_selection import BaseCrossValidator, check_cv

from expertree import arguments as check
from expertree.arguments import Auto, Path, Seed
from expertree.core import objectives
from expertree.core.activations import ACTIVATIONS
from expertree.core.families import LOG, Family, Normal
from expertree.core.mixture import Architecture, Bounds
from expertree.core.tree import Shape, Tree
from expertree.data.dataset import Dataset
from expertree.data.splitting import Split
from expertree.data.tables import ColumnLike, TableLike
from expertree.docstrings import documented
from expertree.engine.rows import Rows
from expertree.engine.threads import thread_count
from expertree.engine.xla import check_device
from expertree.estimators.base import BaseHME
from expertree.estimators.distillation import distilled
from expertree.limits import LIMITS, check_limit
from expertree.model import Model
from expertree.solvers.bounds import no_bounds, with_ceiling
from expertree.solvers.sgd import data, recipe
from expertree.solvers.sgd import fit as sgd
from expertree.solvers.sgd.ensemble import Job
from expertree.solvers.sgd.fit import NeuralFit
from expertree.solvers.sgd.validation import Fold
from expertree.specification import (
    Features,
    Setup,
    WeightType,
    architecture,
    continued_weighting,
    set_up,
    with_family,
)
from expertree.store import schema
from expertree.store.checkpoint import Checkpoint

MAX_INDICATORS = 12
"""With more levels than this, a category's learned vectors cost less than its indicators."""

MAX_LEVELS = 256
"""With no embedding, a category keeps its commonest levels, as each is an input of every expert."""

MAX_CORRELATED = 10
"""With more targets than this, an expert's are independent: their pairs would be too many."""


@dataclass(repr=False, eq=False)
class BaseNeuralHME(BaseHME[NeuralFit]):
    """The arguments and the fit that `NeuralHMERegressor` and `NeuralHMEClassifier` share."""

    tree: Shape = 4
    _: KW_ONLY
    family: str | Family = "auto"
    expert_layers: int | Iterable[int] = (48, 48)
    gate_layers: int | Iterable[int] = (16,)
    activation: str = "silu"
    expert_features: Features = None
    gate_features: Features = None
    preprocess: bool = True
    embedding: bool = True
    weight_type: WeightType = "auto"
    drop_outliers: bool | Auto = "auto"
    objective: Literal["auto", "likelihood", "squared_error"] = "auto"
    optimizer: Literal["auto", "adam", "sgd"] = "auto"
    learning_rate: float | Auto = "auto"
    batch_size: int | Auto = "auto"
    dropout: float = 0.0
    max_epochs: int | Auto = "auto"
    max_time: float | None = None
    early_stopping: bool = True
    calibrate: bool | Auto = "auto"
    cv: int | BaseCrossValidator | Iterable[Split] | None = None
    n_members: int = 8
    checkpoint: Path | None = None
    random_state: Seed = None
    n_jobs: int | None = None
    device: Literal["cpu", "gpu"] = "cpu"
    verbose: bool | None = None

    _STRUCTURE: ClassVar = (
        *("tree", "family", "scale", "expert_layers", "gate_layers", "activation"),
        *("expert_features", "gate_features", "preprocess", "embedding", "n_members"),
    )
    _SCHEMA: ClassVar = schema.NEURAL_FIT

    @documented
    def distill(
        self,
        X: TableLike,
        sample_weight: ColumnLike = None,
        *,
        tree: Shape | None = None,
        expert_layers: int | Iterable[int] | None = None,
        steps: int | None = None,
        offset: ColumnLike = None,
        exposure: ColumnLike = None,
        trials: ColumnLike = None,
    ) -> Self:
        """One small tree that imitates this model's whole distribution, and predicts much faster.

        It learns on made-up rows near those of X, so give it the training rows. It needs no y.

        Parameters
        ----------
        {X}
        {sample_weight}
        tree : int, tuple of int or Tree, default=None
            Its shape. None is 3 experts, or 2 for eight classes or more.
        expert_layers : int or tuple of int, default=None
            The widths of each expert's hidden layers. None is (48, 32), or (128, 96).
        steps : int, default=None
            The gradient steps. None is 1,000 to 8,000, by how long this model trained.
        {known}

        Returns
        -------
        estimator
            A new one of this class. Its `fidelity_` and `notes_` say how closely it follows this
            one, on rows of X that it did not learn from.
        """
        known = {"offset": offset, "exposure": exposure, "trials": trials}
        dataset = self.model_.dataset(X, None, {"sample_weight": sample_weight, **known})
        options = {"tree": tree, "expert_layers": expert_layers, "steps": steps}
        return distilled(self, dataset, {k: v for k, v in options.items() if v is not None})

    @property
    def n_steps_(self) -> int:
        """The gradient steps that led to each member's weights."""
        return self._fitted.n_steps

    @property
    def training_curve_(self) -> np.ndarray:
        """(rounds, 3): the step, the training loss and the held-out score."""
        return self._fitted.curve

    @property
    def fidelity_(self) -> float:
        """The R² of the representative or distilled tree's predictions for the ensemble's."""
        if self._fitted.fidelity is None:
            raise AttributeError("fidelity_ is measured by fit, and not by partial_fit.")
        return self._fitted.fidelity

    @property
    def contraction_(self) -> float:
        """The factor by which calibration draws the components towards their mean."""
        return self.model_.calibration.contraction

    def _fit(
        self,
        X: TableLike,
        y: ColumnLike,
        validation: tuple[TableLike | None, ColumnLike, ColumnLike],
        **extras: ColumnLike,
    ) -> Self:
        deadline, checkpoint = check.deadline(self.max_time), Checkpoint(self.checkpoint)
        # A resumed fit must draw what the killed one drew.
        is_unseeded = self.random_state is None and checkpoint.is_kept
        rng = check.generator(0 if is_unseeded else self.random_state)
        dataset = self._training_set(X, y, **extras)
        if self.cv is not None and "time" in dataset.extras:
            raise ValueError("Give either cv or time: each chooses the held-out rows.")
        setup, shape, bounds = self._design(dataset, is_whole=True)
        model, dataset, weighting = setup[:3]
        is_needed_whole = self.cv is not None or "time" in dataset.extras
        with data.training_rows(model, dataset, weighting, rng, is_needed_whole) as (rows, pages):
            n_rows = len(dataset) if pages else len(rows.weighted())
            plan = self._recipe(model, shape, bounds, n_rows, is_whole=True)
            folds = self._folds(setup, rows, validation, rng)
            if "entry" in model.extras and self.calibrate is True:
                raise ValueError("Rows with an entry time cannot be calibrated on.")
            calibrates = bool(self.calibrate) and "entry" not in model.extras
            options = self.early_stopping, calibrates, deadline, self._compute
            job = Job(rows, folds, rng, *options, pages)
            found = sgd.fit(model, plan, job, checkpoint, self.verbose, self._keep)
        return self._finish(found, setup, check.is_auto(self.family), holds_trend=self.preprocess)

    def _partial_fit(
        self, X: TableLike, y: ColumnLike, classes: ArrayLike | None, **extras: ColumnLike
    ) -> Self:
        if is_continued := self.__sklearn_is_fitted__():
            self._require_same_structure()
            check_device(self.device)
            model, (shape, params, _) = self.model_, self.model_.trees[0]
            dataset, bounds = self._observed(X, y, **extras), params.bounds
            self._warn_of_new_labels(dataset)
            weighting = continued_weighting(model, getattr(self, "class_weight", None))
        else:
            setup, shape, bounds = self._design(self._training_set(X, y, **extras), False, classes)
            model, dataset, weighting = setup[:3]
        rows = weighting.all_rows(model, dataset)
        plan = self._recipe(model, shape, bounds, rows.n_rows, is_whole=False)
        if is_continued:
            earlier = self._fitted
        else:
            earlier = sgd.untrained(model, plan, rows, check.generator(self.random_state))
        return self._keep(sgd.fit_more(earlier, plan, rows, self._compute))

    def _design(
        self, dataset: Dataset, is_whole: bool, classes: ArrayLike | None = None
    ) -> tuple[Setup, Architecture, Bounds | None]:
        """`is_whole` is False where the rows are only the start of a stream."""
        check_limit("members", check.whole("n_members", self.n_members))
        check_device(self.device)
        thread_count(self.n_jobs)
        tree, scale = Tree.of(self.tree), getattr(self, "scale", "input")
        is_scaled = check.flag("preprocess", self.preprocess)
        drops = check.one_of("drop_outliers", self.drop_outliers, ["auto", True, False])
        has_codes = is_scaled and check.flag("embedding", self.embedding)
        wanted = self._specification(
            style="robust" if is_scaled else "raw",
            max_levels=LIMITS["category levels"] if has_codes else MAX_LEVELS,
            most_indicators=MAX_INDICATORS if has_codes else None,
            max_correlated=MAX_CORRELATED,
            count_family="negative_binomial",
            drops_outliers=is_whole and bool(drops),
        )
        setup = set_up(dataset, wanted, classes)
        is_open = check.is_auto(self.family) and setup.model.family == Normal()
        is_open &= not setup.model.is_censored
        if is_open and is_scaled and is_whole and isinstance(scale, str):
            has_offset = "offset" in dataset.extras
            setup = with_family(setup, recipe.default_family(setup.profile, not has_offset))
        model, family = setup.model, setup.model.family
        has_spread = family.n_dispersion > family.n_varying and not family.has_classes
        scale = None if scale == "input" and not has_spread else scale
        shape = architecture(model, tree, scale, self.expert_features, self.gate_features)
        shape = replace(shape, activation=check.one_of("activation", self.activation, ACTIVATIONS))
        bounds = None
        if has_spread and shape.scale != "fixed":
            sample = setup.sample
            bounds = recipe.dispersion_bounds(family, sample.Y[sample.weighted()], is_whole)
        if family.link is LOG and (bounds or not family.n_dispersion):
            bounds = with_ceiling(bounds or no_bounds(family), setup.sample)
        return setup, shape, bounds

    def _recipe(
        self, model: Model, shape: Architecture, bounds: Bounds | None, n_rows: int, is_whole: bool
    ) -> recipe.Recipe:
        """With each "auto" settled for the table, or for some rows of a stream."""
        optimizer = check.one_of("optimizer", self.optimizer, recipe.OPTIMIZERS)
        is_mixed = model.family.standardized or model.family.link is LOG
        if model.is_censored and self.objective == "squared_error":
            raise ValueError("Censored rows have no squared error. Leave objective at 'auto'.")
        objective = {
            "auto": objectives.mixed
            if is_mixed and not model.is_censored
            else objectives.likelihood,
            "likelihood": objectives.likelihood,
            "squared_error": objectives.squared_error,
        }
        batch_size = check.unless_auto("batch_size", self.batch_size, check.whole)
        batch_size = batch_size or recipe.default_batch_size(n_rows)
        batch_size = min(batch_size, max(64, 2 ** (n_rows - 1).bit_length()))
        max_steps = recipe.default_steps(n_rows, batch_size)
        if epochs := check.unless_auto("max_epochs", self.max_epochs, check.whole):
            max_steps = epochs * math.ceil(n_rows / batch_size)
        n_embedded = model.encoder.n_continuous if self.preprocess else len(model.encoder.features)
        n_embedded = n_embedded if n_embedded <= recipe.MAX_EMBEDDED else 0
        rate = check.unless_auto("learning_rate", self.learning_rate, check.positive)
        has_few_rows, n_inputs = n_rows < recipe.FEW_ROWS, len(model.encoder.features)
        rate = rate or recipe.default_rate(optimizer, model.family, is_whole and has_few_rows)
        sparsity = recipe.default_sparsity(model.family, n_rows, n_inputs)
        return recipe.Recipe(
            model=shape,
            objective=objective[check.one_of("objective", self.objective, objective)],
            expert_layers=check.widths("expert_layers", self.expert_layers),
            gate_layers=check.widths("gate_layers", self.gate_layers),
            n_embedded=n_embedded if check.flag("embedding", self.embedding) else None,
            n_codes=len(model.encoder.codes),
            n_labels=model.encoder.n_labels,
            bounds=bounds,
            optimizer=optimizer,
            learning_rate=rate,
            batch_size=batch_size,
            dropout=check.number("dropout", self.dropout, below=1),
            max_steps=max_steps,
            has_few_rows=has_few_rows,
            n_members=self.n_members,
            input_sparsity=sparsity if is_whole else 0.0,
        )

    def _folds(
        self,
        setup: Setup,
        rows: Rows,
        validation: tuple[TableLike | None, ColumnLike, ColumnLike],
        rng: np.random.Generator,
    ) -> list[Fold]:
        model, dataset, weighting = setup[:3]
        calibrate = check.one_of("calibrate", self.calibrate, ["auto", True, False])
        early_stopping = check.flag("early_stopping", self.early_stopping)
        has_splits = self.cv is not None or rows.group is not None
        has_validation = any(part is not None for part in validation)
        if not (early_stopping or calibrate is True or has_splits or has_validation):
            return []
        if not (early_stopping or calibrate):
            raise ValueError(
                "cv, groups and X_val choose held-out rows, which nothing uses when "
                "early_stopping and calibrate are both False."
            )
        if has_validation:
            X_val, y_val, weight_val = validation
            if X_val is None or y_val is None:
                raise ValueError("A validation set needs both X_val and y_val.")
            if has_splits:
                raise ValueError("Give either X_val, or cv and groups: each chooses held-out rows.")
            try:
                held_out = model.dataset(X_val, y_val, {"sample_weight": weight_val})
            except ValueError as error:
                raise ValueError(
                    f"X_val cannot be used, so choose rows with cv: {error}"
                ) from error
            return [
                Fold(
                    rows.weighted(),
                    weighting.all_rows(model, held_out).take(slice(None)),
                )
            ]
        if self.cv is None:
            return data.default_folds(model, rows, rng)
        y, X = model.observed(rows), dataset.in_memory.native if dataset.in_memory else rows.Y
        splits = check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y, rows.group)
        return data.given_folds(model, rows, list(splits))
