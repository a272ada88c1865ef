"""An explanation as sentences, which the page shares, and as plain text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from expertree.explain.effects import Effect
from expertree.explain.experts import Expert, TypicalRow
from expertree.explain.fitted import FittedModel
from expertree.explain.gates import Branch
from expertree.explain.words import cell, joined, number, percent
from expertree.printing import counted, plain

if TYPE_CHECKING:
    from expertree.explain.explanation import Explanation

SHOWN_COLUMNS = 15
SHOWN_EXPERTS = 16
TYPICAL_COLUMNS = 6

EFFECTS_KEY = "The mean prediction if all rows had a low, a middle or a high value in one column."
TREE_KEY = (
    "A rule says when a branch is its gate's likeliest, and the percentage is its share of all "
    'rows. "Right" is how often the gate agrees where the rule holds, and "covers" how much of '
    "the gate's choice of that branch the rule names."
)


def description(fitted: FittedModel) -> str:
    """What kind of model it is."""
    first, *others = fitted.model.trees
    n_experts = first.architecture.tree.n_leaves
    kind = "neural" if fitted.has_networks else "linear"
    family = fitted.model.family.name
    text = f"{n_experts} {kind} expert{'s' * (n_experts > 1)}"
    n_trees = 1 + sum(one.architecture == first.architecture for one in others)
    if n_trees > 1:
        text = f"an ensemble of {n_trees} trees, each of {text}"
    if linear := fitted.linear_weight:
        text += f", pooled with a linear model that has {percent(linear)} of the weight"
    return f"{fitted.model.owner}: {text} ({family} family)."


def basis(explanation: Explanation) -> str:
    """What the figures were measured on."""
    if (sample := explanation.sample) is None:
        return "From the model alone. Given rows, it can also show regimes and importance."
    among = f" drawn from {sample.n_given:,}" if len(sample) < sample.n_given else ""
    lacks_exposure = {"offset", "exposure"} & {
        *sample.fitted.model.extras
    } and sample.rows.offset is None
    unit = ", at an exposure of 1" if lacks_exposure else ""
    return f"Measured on {counted(len(sample), 'row')}{among}{unit}."


def fidelity(explanation: Explanation) -> str:
    """How far the representative tree stands for an ensemble. Empty for a single tree."""
    model = explanation.fitted.model
    if len(model.trees) == 1:
        return ""
    text = "The tree and the experts that are shown are one representative member"
    if explanation.sample is None:
        value, rows = (
            getattr(explanation.fitted.fit, "fidelity", None) or np.nan,
            "the training rows",
        )
    else:
        value, rows = explanation.fidelity, "these rows"
    if np.isnan(value):
        return f"{text}, whose fidelity to the ensemble needs more rows to measure."
    shown = np.floor(1000 * value) / 1000  # Never rounded up to a perfect match.
    text += f", whose predictions match the ensemble's with R² = {shown:.3f} on {rows}."
    return text if value >= 0.9 else f"{text} That is a loose match, so read them with care."


def headline(explanation: Explanation) -> str:
    """The segments if there are any, or else what sets the regimes."""
    if segments := explanation.segments:
        subjects = counted(sum(one.n_subjects for one in segments), "subject")
        return f"The {subjects} fall into {len(segments)} segments."
    if explanation.fitted.has_segments:
        return "Its experts are segments of subjects. Give the groups and the target to see them."
    return explanation.regimes.headline


def effect_steps(fitted: FittedModel, effect: Effect) -> tuple[str, list[str]]:
    """The target or class that the column moves most, and its prediction at each value."""
    spans = np.ptp(effect.predicted, axis=0) / fitted.model.target.spread
    output = len(spans) - 1 - int(spans[::-1].round(9).argmax())
    values = effect.predicted[:, output]
    shown = [percent(v) if fitted.has_classes else number(v, fitted.digits(output)) for v in values]
    return fitted.output_name(output), [*map("{} at {}".format, shown, effect.cells, strict=True)]


def leading_columns(explanation: Explanation) -> str:
    if len(explanation.fitted.columns) == 1:
        return ""
    largest = explanation.importance[0].change
    names = [plain(one.column) for one in explanation.importance[:4] if one.change > 0.2 * largest]
    if not names:
        return "No column changes the predictions among these rows."
    then = f", then on {joined(names[1:])}" if names[1:] else ""
    return f"Predictions depend most on {names[0]}{then}."


def change_unit(fitted: FittedModel) -> str:
    if fitted.has_classes:
        return "probability"
    return fitted.target if len(fitted.outputs) == 1 else "standard deviations of the targets"


def expert_prediction(fitted: FittedModel, expert: Expert) -> str:
    if expert.predicted is None:
        return ""
    text = f"predicts {fitted.phrase(expert.predicted)} on average"
    if expert.spread is None or len(expert.spread) > 1:
        return text
    return f"{text}, give or take {number(expert.spread[0], 3)}"


def shown_experts(explanation: Explanation) -> list[Expert]:
    """The largest experts, in order. Those of which nothing is known are left out."""
    known = [one for one in explanation.experts if one.share is not None or one.equations]
    largest = sorted(known, key=lambda one: -(one.share or 0))[:SHOWN_EXPERTS]
    return sorted(largest, key=lambda one: one.number)


def typical_columns(explanation: Explanation) -> list[str]:
    ranked = [*explanation.regimes.columns, *(one.column for one in explanation.importance)]
    return list(dict.fromkeys(ranked))[:TYPICAL_COLUMNS]


def column_ranges(fitted: FittedModel) -> list[tuple[str, str]]:
    """Each column's name, and what training saw of it."""
    encoder, ranges = fitted.model.encoder, []
    for column, low, high in zip(fitted.columns, encoder.low, encoder.high, strict=True):
        if column.kind == "category":
            seen = joined([plain(level) for level in column.levels], "or")
        else:
            word = "or" if column.kind == "boolean" else "to"
            seen = f" {word} ".join(dict.fromkeys([cell(column, low), cell(column, high)]))
        ranges.append((plain(column.name), seen))
    return ranges


def outline(branches: list[Branch]) -> list[str]:
    """The tree, one branch a line."""
    paths, lines = {branch.path for branch in branches}, ["all rows"]
    for branch in branches:
        path = branch.path
        goes_on = [(*path[:level], child + 1) in paths for level, child in enumerate(path)]
        *bars, own = ("│  " if more else "   " for more in goes_on)
        line = f"{''.join(bars)}{'├' if goes_on[-1] else '└'}─ {branch}"
        lines.append(f"{line}  [{branch.faithfulness}]" if branch.faithfulness else line)
        if branch.equation is not None and branch.rule is None:
            lines.append(
                f"{''.join(bars)}{own}{'│' if len(branch.experts) > 1 else ' '}  {branch.equation}"
            )
    return lines


def whole(explanation: Explanation) -> str:
    fitted = explanation.fitted
    opening = [description(fitted), basis(explanation), fidelity(explanation)]
    sections = {f"A model of {fitted.target}": [*opening, *fitted.fit.notes]}
    if explanation.sample is not None:
        if explanation.segments:
            sections["Segments"] = list(_segments(explanation))
        else:
            sections["Regimes"] = list(_regimes(explanation))
        if not (explanation.segments or explanation.regimes.groups) and explanation.effects:
            sections["Effects"] = list(_effects(explanation))
    if explanation.branches:
        key = TREE_KEY * (explanation.sample is not None)
        sections["Tree"] = [*outline(explanation.branches), key]
    if experts := list(_experts(explanation)):
        sections["Experts"] = experts
    if explanation.sample is not None:
        sections["Importance"] = list(_importance(explanation))
    else:
        ranges = [f"{name}: {seen}" for name, seen in column_ranges(fitted)]
        sections["Columns in training"] = _first(ranges, 2 * SHOWN_COLUMNS, "columns")
    blocks = (
        [title, *(f"  {line}" for line in lines if line)] for title, lines in sections.items()
    )
    return "\n\n".join(map("\n".join, blocks))


def _regimes(explanation: Explanation) -> Iterator[str]:
    regimes, phrase = explanation.regimes, explanation.fitted.phrase
    yield headline(explanation)
    for one in regimes.groups:
        observed = "" if one.observed is None else f"; observed {phrase(one.observed)}"
        yield f"{percent(one.share):>5}  {one.rule}"
        yield f"       predicted {phrase(one.predicted)}{observed}"
        yield from (f"       {equation}" for equation in one.equations[:3])
    yield regimes.caveat


def _segments(explanation: Explanation) -> Iterator[str]:
    yield headline(explanation)
    for one in explanation.segments:
        yield f"Segment {one.number}, {counted(one.n_subjects, 'subject')}: {one.profile}"
        facts = [explanation.fitted.phrase(one.predicted), one.drivers]
        yield f"  {'; '.join(filter(None, facts))}; members are {percent(one.certainty)} sure"


def _effects(explanation: Explanation) -> Iterator[str]:
    yield EFFECTS_KEY
    for one in explanation.effects:
        output, steps = effect_steps(explanation.fitted, one)
        yield f"{plain(one.column)}: {output} is {', '.join(steps)}"


def _experts(explanation: Explanation) -> Iterator[str]:
    fitted, shown = explanation.fitted, shown_experts(explanation)
    for expert in shown:
        share = "" if expert.share is None else f"{percent(expert.share)} of rows"
        facts = "; ".join(filter(None, [share, expert_prediction(fitted, expert)]))
        yield f"Expert {expert.number}" + f": {facts}" * bool(facts)
        equations = [
            f"  {one}" + f"  [{one.caveat}]" * bool(one.caveat) for one in expert.equations
        ]
        yield from _first(equations, 5, "equations")
        yield from (_typical(explanation, row) for row in expert.typical_rows[:2])
    if shown and (n_more := len(explanation.experts) - len(shown)):
        yield f"and {n_more} smaller experts"


def _typical(explanation: Explanation, row: TypicalRow) -> str:
    cells = [f"{plain(name)} = {row.cells[name]}" for name in typical_columns(explanation)]
    seen = (
        "" if row.observed is None else f"; observed {explanation.fitted.observation(row.observed)}"
    )
    return f"  typical: row {row.number}, with {', '.join(cells)}{seen}"


def _importance(explanation: Explanation) -> Iterator[str]:
    found = explanation.importance
    has_loss = found[0].loss is not None
    yield (
        f"How far shuffling a column moves the prediction, in {change_unit(explanation.fitted)}"
        + ", and how much log-likelihood a row loses by it" * has_loss
        + "."
    )
    yield f"{'change':>10}" + f"{'loss':>8}" * has_loss
    lines = []
    for one in found:
        loss = "" if one.loss is None else f"{one.loss:z8.3f}"
        lines.append(f"{number(one.change, 3):>10}{loss}  {plain(one.column)}")
    yield from _first(lines, SHOWN_COLUMNS, "columns")


def _first(lines: list[str], count: int, noun: str) -> list[str]:
    if len(lines) <= count + 1:
        return lines
    return [*lines[:count], f"  and {len(lines) - count} more {noun}"]
