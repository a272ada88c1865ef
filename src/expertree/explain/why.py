"""Why one row got its prediction."""

from dataclasses import dataclass

import numpy as np

from expertree.engine.rows import Rows
from expertree.explain.attribution import Attribution, attribution_of
from expertree.explain.fitted import FittedModel
from expertree.explain.sample import Sample
from expertree.explain.words import joined, number, percent
from expertree.printing import plain

SHOWN_COLUMNS = 10


@dataclass(frozen=True, repr=False)
class Why:
    """One row's prediction, split by column for the whole model and by expert for its tree."""

    fitted: FittedModel
    name: str
    prediction: np.ndarray
    """For each target or class."""
    observed: np.ndarray | None
    attribution: Attribution
    gate_proba: np.ndarray
    """(experts,)"""
    expert_predictions: np.ndarray
    """(experts, targets or classes)"""
    outside: list[str]
    """The columns in which the row lies beyond the training rows."""

    @property
    def headline(self) -> str:
        text = f"{self.name}: predicted {self.fitted.phrase(self.prediction)}"
        if self.observed is not None:
            text += f"; observed {self.fitted.observation(self.observed)}"
        return f"{text}."

    @property
    def steps(self) -> list[tuple[str, str, float]]:
        """From the baseline to the prediction: each step's amount in words, cause and amount."""
        parts = self.attribution.contributions
        steps = [(f"{plain(one.column)} = {one.cell}", one.amount) for one in parts]
        if len(steps) > SHOWN_COLUMNS + 1:
            rest = sum(amount for _, amount in steps[SHOWN_COLUMNS:])
            steps[SHOWN_COLUMNS:] = [(f"{len(steps) - SHOWN_COLUMNS} other columns", rest)]
        return [
            ("+-"[amount < 0] + self.shown(abs(amount)), cause, amount) for cause, amount in steps
        ]

    @property
    def remarks(self) -> list[str]:
        remarks = []
        if len(self.gate_proba) > 1:
            first, *others = np.argsort(-self.gate_proba, kind="stable")[:4]
            shares = [
                f"{percent(self.gate_proba[k])} to expert {k + 1}, "
                f"which says {self.fitted.phrase(self.expert_predictions[k])}"
                for k in [first, *(k for k in others if self.gate_proba[k] >= 0.02)]
            ]
            whose = "The" if len(self.fitted.model.trees) == 1 else "The representative tree's"
            remarks.append(f"{whose} gates give {'; '.join(shares)}.")
        if self.outside:
            names = joined([plain(name) for name in self.outside])
            remarks.append(f"This row is beyond the training rows in {names}.")
        return remarks

    def shown(self, amount: float) -> str:
        """An amount of the output that is explained."""
        if self.fitted.has_classes:
            return f"{amount:.1%}"
        return number(amount, self.fitted.digits(self.attribution.output))

    def __repr__(self) -> str:
        parts, what = self.attribution, self.fitted.output_name(self.attribution.output)
        lines = [self.headline, f"  {self.shown(parts.baseline):>12}  {what} {parts.against}"]
        lines += [f"  {amount:>12}  {cause}" for amount, cause, _ in self.steps]
        lines += [f"  {'= ' + self.shown(parts.prediction):>12}  {what} for this row"]
        return "\n".join([*lines, *self.remarks])


def why_of(
    fitted: FittedModel, others: Sample | None, rows: Rows, position: int, name: str, output: object
) -> Why:
    """Explain one of the `rows`. By default, of a classifier's own choice."""
    row = rows.take(np.array([position]))
    prediction, parts = fitted.predict(row)[0], fitted.components(row)
    is_open = output is None and fitted.has_classes
    chosen = int(prediction.argmax()) if is_open else fitted.output_position(output)
    outside = fitted.model.encoder.outside_range(row.X[0])
    return Why(
        fitted,
        name,
        prediction,
        fitted.decoded(row.Y)[0] if row.has_targets else None,
        attribution_of(fitted, others, row, chosen),
        np.exp(parts.log_weight[:, 0], dtype=float),
        fitted.expert_outputs(parts)[0],
        [fitted.columns[j].name for j in np.flatnonzero(outside)],
    )
