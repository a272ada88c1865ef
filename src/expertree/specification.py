"""From a dataset and an estimator's arguments to a model that is ready to be trained."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from expertree import arguments as check
from expertree.core.families import Family, Ordinal, regression_family
from expertree.core.mixture import Architecture
from expertree.core.tree import Tree
from expertree.data.dataset import Dataset, Partition
from expertree.data.encoding import Encoder, Style
from expertree.data.extras import CENSORING
from expertree.data.formulas import Formulas, Inputs
from expertree.data.profile import Profile, profile_of
from expertree.data.repeats import Repeats
from expertree.data.screening import without_wild_rows
from expertree.data.targets import ClassTarget, NumericTarget, class_codes
from expertree.engine.rows import Rows, concatenate
from expertree.model import Model

Features = Iterable[str | int] | str | int | None
WeightType = Literal["auto", "frequency", "relative"]


class Specification(NamedTuple):
    """What an estimator asks of the model, whatever its trees are."""

    owner: str
    has_classes: bool
    family: str | Family = "auto"
    style: Style = "standard"
    max_levels: int | None = None  # With it, a category keeps only its commonest levels.
    most_indicators: int | None = None  # A category with more levels is given as a code.
    max_correlated: int = 100  # With more normal targets than this, they are independent.
    count_family: str = "poisson"  # What "auto" is for counts that come with an exposure.
    class_weight: object = None
    weight_type: WeightType = "auto"
    drops_outliers: bool = False
    formulas: Formulas | None = None


@dataclass(frozen=True)
class Weighting:
    """How much each training row counts, and which rows are one piece of evidence."""

    by_class: np.ndarray | None = None
    relative_unit: float | None = None  # Relative weights are divided by this, their mean.
    repeats: Repeats = Repeats()  # noqa: RUF009

    @property
    def is_relative(self) -> bool:
        return self.by_class is not None or self.relative_unit is not None

    def rows(self, model: Model, partition: Partition) -> Rows:
        """A partition for a solver. X gives features as it is read."""
        rows = model.rows(partition)
        weight, relative = rows.weight, None
        if self.relative_unit is not None:
            weight = relative = rows.weights / self.relative_unit
        if self.by_class is not None:
            of_class = self.by_class[class_codes(rows.Y)]
            weight = of_class * (1 if weight is None else weight)
            relative = of_class * (1 if relative is None else relative)
        unit = partition.extras.get("groups", partition.extras.get("subject"))
        unit = self.repeats.units(rows.X, rows.Y) if unit is None else unit
        time = partition.extras.get("time")
        return rows._replace(weight=weight, relative=relative, unit=unit, time=time)

    def all_rows(self, model: Model, dataset: Dataset) -> Rows:
        return model.encoded(concatenate([*dataset.map(lambda some: self.rows(model, some))]))


class Setup(NamedTuple):
    """An untrained model, and the dataset as it is to be fitted."""

    model: Model
    dataset: Dataset
    weighting: Weighting
    profile: Profile
    notes: list[str]
    warnings: list[str]
    inputs: Inputs | None = None  # Where there are formulas.

    @property
    def sample(self) -> Rows:
        """The profile's rows, as `Model.rows` gives them."""
        return self.weighting.rows(self.model, self.profile.partition)


def set_up(dataset: Dataset, wanted: Specification, classes: ArrayLike | None = None) -> Setup:
    """Choose the encoder, target and weighting. `classes` may name some that the rows lack."""
    if wanted.formulas:
        dataset = wanted.formulas.on_its_columns(dataset)
    profile, wild = profile_of(dataset, wanted.has_classes, wanted.max_levels), None
    if wanted.drops_outliers:
        dataset, wild = without_wild_rows(dataset, profile)
        if wild:
            profile = profile_of(dataset, wanted.has_classes, schema=profile.schema)
    target: ClassTarget | NumericTarget
    if wanted.has_classes:
        labels = np.array(list(profile.class_totals), profile.y.dtype)
        target = ClassTarget.fit(labels if classes is None else classes, profile.target_names)
        family, n_classes = target.family, len(target.classes)
        if isinstance(asked := wanted.family, Ordinal) or asked == "ordinal":
            family = (asked if isinstance(asked, Ordinal) else Ordinal()).for_classes(
                target.classes
            )
        else:
            check.one_of(
                f"family, for {n_classes} classes,", asked, ["auto", family.name, "ordinal"]
            )
    else:
        named = (
            _family_for_extras(profile, wanted) if check.is_auto(wanted.family) else wanted.family
        )
        q = profile.extremes.shape[1]
        family = regression_family(named, q, q <= wanted.max_correlated)
        target, family = _numeric_target(profile, family, wanted.style)
    if CENSORING & dataset.extras.keys() and "time" in dataset.extras:
        raise ValueError("A forecast cannot be made from censored rows. Leave time out.")
    encoder, inputs = Encoder.fit(profile, wanted.style, wanted.most_indicators), None
    if wanted.formulas:
        encoder, inputs = wanted.formulas.encoder(profile, encoder)
    model = Model(encoder, target, family, dataset.extras, owner=wanted.owner)
    weighting = _weighting(model, profile, wanted)
    model = replace(model, weight_unit=weighting.relative_unit)
    notes = [*_notes(model, profile, weighting, wanted)]
    return Setup(model, dataset, weighting, profile, notes, [wild] if wild else [], inputs)


def with_family(setup: Setup, family: Family) -> Setup:
    """The same for another family, whose arguments are in the user's units."""
    target, family = _numeric_target(setup.profile, family, setup.model.encoder.style)
    return setup._replace(model=replace(setup.model, target=target, family=family))


def describe_family(model: Model) -> str:
    """The family that "auto" chose, for the notes."""
    text = f"The {model.family.name} family was chosen"
    if isinstance(target := model.target, NumericTarget):
        ends = {"below": target.low, "above": target.high}
        if beyond := [f"{side} {bound:g}" for side, bound in ends.items() if bound is not None]:
            text += f", so nothing is predicted {' or '.join(beyond)}"
    if (shift := model.calibration.shift) is not None and abs(shift[0, 0]) > 0.005:
        text += f". Predictions are multiplied by {np.exp(shift[0, 0]):.3f}, to add up to the total"
    return f"{text}."


def continued_weighting(model: Model, class_weight: object) -> Weighting:
    """For more rows of a fitted model, whose classes cannot be counted."""
    if class_weight is None or not isinstance(model.target, ClassTarget):
        return Weighting(None, model.weight_unit)
    return Weighting(model.target.class_weights(class_weight, None), model.weight_unit)


def architecture(
    model: Model,
    tree: Tree,
    scale: str | float | None,
    expert_features: Features = None,
    gate_features: Features = None,
) -> Architecture:
    """Trees for the model. `scale` is None where the caller left it at its default."""
    family, inputs_of = model.family, model.encoder.inputs_of
    shape = Architecture(tree, family, expert_inputs=inputs_of(expert_features))
    shape = replace(shape, gate_inputs=inputs_of(gate_features))
    if scale is None:
        return shape
    if family.n_dispersion == family.n_varying or family.has_classes:
        owner = "a classifier" if family.has_classes else f"the {type(family).__name__} family"
        raise ValueError(f"scale has no meaning for {owner}.")
    if isinstance(scale, str):
        return replace(shape, scale=check.one_of("scale", scale, ["expert", "shared", "input"]))
    scores = family.fixed_dispersion(list(check.positive("scale", scale) / model.target.spread))
    return replace(shape, scale="fixed", fixed_dispersion=scores)


def _numeric_target(profile: Profile, family: Family, style: Style) -> tuple[NumericTarget, Family]:
    is_scaled = family.standardized and style != "raw"
    target = NumericTarget.fit(profile.y, profile.target_names, is_scaled, profile.weight)
    low, high = family.point_masses
    return replace(target, low=low, high=high), family.rescaled(target.center, target.spread)


def _family_for_extras(profile: Profile, wanted: Specification) -> str:
    """The family that the rows' extras call for, or "auto" if they call for none."""
    extras, extremes = profile.extras, profile.extremes
    are_counts = bool(((extremes >= 0) & (extremes % 1 == 0)).all())
    if "trials" in extras:
        return "binomial"
    if CENSORING & extras.keys():
        is_positive = (extremes > 0).all() or ((extremes >= 0).all() and "upper" in extras)
        return "normal" if not is_positive else "lognormal" if "below" in extras else "weibull"
    if "exposure" in extras:
        return wanted.count_family if are_counts else "gamma" if extremes.all() else "hurdle_gamma"
    if "offset" in extras and are_counts and not _is_additive(profile):
        return wanted.count_family
    return "auto"


def _is_additive(profile: Profile) -> bool:
    """Whether the offset of some counts is on their own scale, rather than on that of their log."""
    y, offset = profile.y.reshape(len(profile.y), -1).mean(axis=1), profile.extras["offset"]
    factor = np.exp(offset - offset.max())
    return bool(np.var(y - offset) < min(np.var(y), np.var(y - factor * y.sum() / factor.sum())))


def _weighting(model: Model, profile: Profile, wanted: Specification) -> Weighting:
    weight_type = check.one_of("weight_type", wanted.weight_type, ["auto", "frequency", "relative"])
    is_counted = profile.weight > 0
    weight, unit, by_class = profile.weight[is_counted], None, None
    is_exposure = not wanted.has_classes and model.takes_as_rates(profile.counted_targets, weight)
    if not is_exposure and (
        weight_type == "relative" or (weight_type == "auto" and (weight % 1).any())
    ):
        unit = float(weight.mean()) if "sample_weight" in model.extras else None
    if wanted.class_weight is not None and isinstance(target := model.target, ClassTarget):
        totals = np.array([profile.class_totals[label] for label in target.classes.tolist()])
        by_class = target.class_weights(wanted.class_weight, totals)
        by_class = by_class * totals.sum() / max(by_class @ totals, 1e-300)
    return Weighting(by_class, unit, profile.repeats)


def _notes(
    model: Model, profile: Profile, weighting: Weighting, wanted: Specification
) -> Iterable[str]:
    by, share = weighting.repeats
    if share > 0.05 and not {"groups", "subject"} & profile.extras.keys():
        yield (
            f"{share:.0%} of the rows repeat the {by} of another. Such rows are held out together, "
            "and are no new evidence for the size of a tree."
        )
    if weighting.relative_unit is not None and wanted.weight_type == "auto":
        yield (
            "The weights are not whole numbers, so they are taken as relative. If they count rows, "
            "set weight_type='frequency'."
        )
    for column in model.encoder.schema.columns:
        if column.kind == "category" and not column.levels:
            yield f"Column {column.name!r} has no label that repeats, so it is not used."
