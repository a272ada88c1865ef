"""Segments: where all rows of a subject share an expert, each expert is a kind of subject."""

from dataclasses import dataclass

import numpy as np

from expertree.data.support import weighted_moments
from expertree.explain.fitted import FittedModel
from expertree.explain.sample import Sample
from expertree.explain.words import cell, joined, percent
from expertree.printing import plain
from expertree.subjects import Subjects

LOYAL = 0.7
"""A segment keeps to one class if that has at least this probability."""

STRONG = 0.3
"""A column is named if shifting it by a standard deviation moves the prediction this many times as
far as the leading column does in any segment."""


@dataclass(frozen=True)
class Segment:
    number: int
    """That of its expert, counted from 1."""
    n_subjects: int
    """Those for whom it is the likeliest."""
    share: float
    """Its mean probability among the subjects."""
    certainty: float
    """Its mean probability among those for whom it is the likeliest."""
    predicted: np.ndarray
    """For each target or class, on its subjects' rows."""
    profile: str
    drivers: str


def segments_of(sample: Sample, subjects: Subjects) -> list[Segment]:
    """`subjects` are those of all rows, of which the sample may be a part."""
    fitted, H = sample.fitted, subjects.probability
    weight = sample.weight[:, None] * H[subjects.positions(sample.rows.group)] + 1e-300
    weight /= weight.sum(axis=0)
    predicted = np.einsum("mk,mko->ko", weight, fitted.expert_outputs(sample.mixture))
    changes = np.array([_changes(sample, j, weight) for j in _graded_columns(sample)])
    likeliest = H.argmax(axis=1)
    return [
        Segment(
            k + 1,
            int((likeliest == k).sum()),
            float(H[:, k].mean()),
            float(H[likeliest == k, k].mean()) if k in likeliest else 0.0,
            predicted[k],
            _profile(fitted, predicted, k) + _members(sample, weight[:, k]),
            _drivers(sample, changes, k),
        )
        for k in range(H.shape[1])
    ]


def _profile(fitted: FittedModel, predicted: np.ndarray, k: int) -> str:
    own = predicted[k]
    if not fitted.has_classes:
        rank = (predicted[:, 0] < own[0]).sum()
        word = "Lowest" if rank == 0 else "Highest" if rank == len(predicted) - 1 else "Middling"
        return f"{word} {plain(fitted.outputs[0])}"
    order = np.argsort(-own, kind="stable")
    names = [plain(fitted.outputs[c]) for c in order]
    if own[order[0]] >= LOYAL:
        return f"Loyal to {names[0]}" if len(own) > 2 else f"Mostly {fitted.target} = {names[0]}"
    count = 1 + int(np.searchsorted(own[order].cumsum(), 0.85))
    return f"Switches between {joined(names[:count])}"


def _members(sample: Sample, weight: np.ndarray) -> str:
    """What sets its subjects apart in the columns that the gates see, if anything clearly does."""
    fitted, best, text = sample.fitted, 0.4, ""
    inputs = fitted.architecture.gate_inputs
    for j in range(sample.features.shape[1]) if inputs is None else inputs:
        feature, own = sample.encoder.features[j], sample.features[:, j]
        shift = (weight - sample.weight) @ own / (own.std() or 1)
        if abs(shift) > best and feature.period is None and feature.rule != "gap":
            best, cells = abs(shift), sample.values[:, feature.column]
            column = fitted.columns[feature.column]
            if feature.rule == "level":
                share = percent(weight @ (cells == feature.level))
                text = f"; {share} have {plain(column.name)} = {cell(column, feature.level)}"
            else:
                text = f"; {'higher' if shift > 0 else 'lower'} {plain(column.name)} than others"
    return text


def _graded_columns(sample: Sample) -> list[int]:
    fitted = sample.fitted
    seen = fitted.columns_behind(fitted.architecture.expert_inputs)
    return [j for j in seen if fitted.columns[j].kind in ("number", "boolean")][:50]


def _changes(sample: Sample, column: int, weight: np.ndarray) -> np.ndarray:
    """(experts, outputs): what a standard deviation more of a column does in each segment."""
    fitted, cells, index = sample.fitted, sample.values[:, column], np.arange(len(sample))
    step = weighted_moments(cells, sample.weight)[1]
    low, high = (
        fitted.expert_outputs(fitted.components(sample.with_cells(index, column, cells + shift)))
        for shift in (-step / 2, step / 2)
    )
    return np.einsum("mk,mko->ko", weight, high - low) / fitted.model.target.spread


def _drivers(sample: Sample, changes: np.ndarray, k: int) -> str:
    if not changes.size:
        return ""
    fitted, sizes = sample.fitted, np.abs(changes[:, k]).max(axis=1)
    order = [n for n in np.argsort(-sizes)[:2] if sizes[n] > STRONG * np.abs(changes).max()]
    found = []
    for n in order:
        name, output = (
            fitted.columns[_graded_columns(sample)[n]].name,
            np.abs(changes[n, k]).argmax(),
        )
        word = "more" if changes[n, k, output] > 0 else "less"
        found.append(f"{word} {plain(fitted.outputs[output])} at a higher {plain(name)}")
    return "; ".join(found) or "responds little to any column"
