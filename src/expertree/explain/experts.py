"""Each expert in brief: its share, what it predicts, its equation and its typical rows."""

from dataclasses import dataclass, field

import numpy as np

from expertree.explain.equations import Equation, exact_equations, summary_equations
from expertree.explain.fitted import FittedModel
from expertree.explain.sample import Sample
from expertree.explain.words import cell

TYPICAL_ROWS = 3
IDLE = 1e-4
"""An expert with a smaller share than this has no rows to be described by."""


@dataclass(frozen=True)
class TypicalRow:
    number: int
    cells: dict[str, str]
    observed: np.ndarray | None


@dataclass(frozen=True)
class Expert:
    """An expert of the representative tree. Means weigh each row by the gates' probability."""

    number: int
    """Counted from 1."""
    share: float | None
    equations: list[Equation]
    predicted: np.ndarray | None = None
    """Its mean prediction, for each target or class."""
    spread: np.ndarray | None = None
    """Its mean standard deviation, for each target."""
    typical_rows: list[TypicalRow] = field(default_factory=list)


def experts_of(fitted: FittedModel, sample: Sample | None) -> list[Expert]:
    n_experts = fitted.architecture.tree.n_leaves
    if sample is None:
        known = fitted.expert_weights
        shares = [None] * n_experts if known is None else known.tolist()
        return [Expert(k + 1, s, exact_equations(fitted, k, None)) for k, s in enumerate(shares)]
    outputs = fitted.expert_outputs(sample.mixture)
    return [_expert(sample, k, outputs[:, k]) for k in range(n_experts)]


def _expert(sample: Sample, k: int, outputs: np.ndarray) -> Expert:
    weight = sample.weight * sample.prior[:, k]
    equations = exact_equations(sample.fitted, k, sample)
    if (share := float(weight.sum())) < IDLE:
        return Expert(k + 1, share, equations)
    used = weight > 1e-9 * weight.max()  # Elsewhere a log link may have overflowed.
    predicted, spread = np.average(outputs[used], 0, weight[used]), None
    if sample.expert_spreads is not None:
        spread = np.average(sample.expert_spreads[used, k], 0, weight[used])
        spread = spread * sample.fitted.model.target.spread
    equations = equations or summary_equations(sample, k, predicted)
    return Expert(k + 1, share, equations, predicted, spread, _typical_rows(sample, k))


def _typical_rows(sample: Sample, k: int) -> list[TypicalRow]:
    """Among the rows that are most the expert's own, those nearest to its centre."""
    own = sample.responsibility[:, k]
    if not own.any():
        return []
    points = sample.features
    if sample.fitted.model.encoder.style == "raw":
        points = points / np.where(points.std(axis=0) > 0, points.std(axis=0), 1)
    distance = ((points - np.average(points, 0, sample.weight * own)) ** 2).mean(axis=1)
    if sample.rows.has_targets:
        Y = sample.rows.Y
        errors = ((Y - np.average(Y, 0, sample.weight * own)) ** 2).sum(axis=1)
        distance += errors / (Y.var(axis=0).sum() or 1)
    candidates = np.flatnonzero(own >= 0.7 * own.max())
    return [
        TypicalRow(
            int(sample.numbers[i]),
            {
                c.name: cell(c, v)
                for c, v in zip(sample.fitted.columns, sample.values[i], strict=True)
            },
            None if sample.observed is None else sample.observed[i],
        )
        for i in candidates[np.argsort(distance[candidates], kind="stable")[:TYPICAL_ROWS]]
    ]
