"""From a dataset and an estimator's arguments to a model that is ready to be trained."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from expertree import arguments as check
from expertree.core.families import CensoredNormal, Family, regression_family
from expertree.core.mixture import Architecture
from expertree.core.tree import Tree
from expertree.data import support
from expertree.data.dataset import Dataset
from expertree.data.encoding import Encoder, Style
from expertree.data.profile import Profile, profile_of
from expertree.data.targets import ClassTarget, NumericTarget
from expertree.model import Model

Features = Iterable[str | int] | str | int | None


class Specification(NamedTuple):
    """What an estimator asks of the model, whatever its trees are."""

    owner: str
    has_classes: bool
    family: str | Family = "auto"
    style: Style = "standard"
    max_levels: int | None = None  # With it, a category keeps only its commonest levels.
    max_correlated: int = 100  # With more normal targets than this, they are independent.
    finds_bounds: bool = False  # Whether "auto" censors y where its values pile up.
    count_family: str = "poisson"  # What "auto" is for counts that come with an exposure.


def untrained_model(
    dataset: Dataset, wanted: Specification, classes: ArrayLike | None = None
) -> tuple[Model, Profile]:
    """The encoder, target and family for a dataset. `classes` may name some that it lacks."""
    profile = profile_of(dataset, wanted.has_classes, wanted.max_levels)
    target: ClassTarget | NumericTarget
    if wanted.has_classes:
        labels = np.array(list(profile.class_totals), profile.y.dtype)
        target = ClassTarget.fit(labels if classes is None else classes, profile.target_names)
        family, n_classes = target.family, len(target.classes)
        check.one_of(f"family, for {n_classes} classes,", wanted.family, ["auto", family.name])
    else:
        target, family = _numeric_target(profile, wanted)
    encoder = Encoder.fit(profile, wanted.style)
    return Model(encoder, target, family, dataset.extras, owner=wanted.owner), profile


def class_weights(model: Model, class_weight: object, profile: Profile | None) -> np.ndarray | None:
    """Each class's weight. There is no `profile` where a fitted model goes on learning."""
    if class_weight is None or not isinstance(target := model.target, ClassTarget):
        return None
    totals = profile and np.array([profile.class_totals[c] for c in target.classes.tolist()])
    return target.class_weights(class_weight, totals)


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
    if not family.n_dispersion:
        owner = "a classifier" if family.has_classes else f"the {type(family).__name__} family"
        raise ValueError(f"scale has no meaning for {owner}.")
    if isinstance(scale, str):
        return replace(shape, scale=check.one_of("scale", scale, ["expert", "shared", "input"]))
    scores = family.fixed_dispersion(list(check.positive("scale", scale) / model.target.spread))
    return replace(shape, scale="fixed", fixed_dispersion=scores)


def _numeric_target(profile: Profile, wanted: Specification) -> tuple[NumericTarget, Family]:
    Y = np.concatenate([profile.counted_targets, profile.extremes])
    named = _automatic_family(profile, wanted) if check.is_auto(wanted.family) else wanted.family
    family = regression_family(named, Y.shape[1], Y.shape[1] <= wanted.max_correlated)
    is_scaled = family.standardized and wanted.style != "raw"
    target = NumericTarget.fit(profile.y, profile.target_names, is_scaled, profile.weight)
    if check.is_auto(named) and wanted.finds_bounds and Y.shape[1] == 1:
        low, high = support.bounds(profile.counted_targets[:, 0], Y.min(), Y.max())
        if low is not None or high is not None:
            family = CensoredNormal(1, low, high, support.resolution(Y[:, 0]))
    low, high = family.point_masses
    return replace(target, low=low, high=high), family.rescaled(target.center, target.spread)


def _automatic_family(profile: Profile, wanted: Specification) -> str:
    """The family that the rows' extras call for, or "auto" if they call for none."""
    extras, extremes = profile.extras, profile.extremes
    are_counts = bool(((extremes >= 0) & (extremes % 1 == 0)).all())
    if "trials" in extras:
        return "binomial"
    if "exposure" in extras:
        return wanted.count_family if are_counts else "gamma"
    if "offset" in extras and are_counts and not _is_additive(profile):
        return wanted.count_family
    return "auto"


def _is_additive(profile: Profile) -> bool:
    """Whether the offset of some counts is on their own scale, rather than on that of their log."""
    y, offset = profile.y.reshape(len(profile.y), -1).mean(axis=1), profile.extras["offset"]
    factor = np.exp(offset - offset.max())
    return bool(np.var(y - offset) < min(np.var(y), np.var(y - factor * y.sum() / factor.sum())))
