"""What the whole ensemble owes to each column: over all rows, and in one row."""

from dataclasses import dataclass

import numpy as np

from expertree.core import summaries
from expertree.engine.rows import Rows
from expertree.explain.fitted import FittedModel
from expertree.explain.sample import Sample, evenly_drawn
from expertree.explain.words import cell

ROWS_TO_PREDICT = 16_000
"""Each method spreads about this many predictions over the columns, within its own limits."""

FEWEST_TO_COMPARE = 10
"""With fewer rows than this, a row is compared with the average training row."""


@dataclass(frozen=True)
class Importance:
    """What happens when one column is shuffled among the rows."""

    column: str
    change: float
    """The root mean square change of the prediction, in the target's units or as a probability.

    With several targets, it is in their standard deviations.
    """
    loss: float | None
    """The rise of the mean negative log-likelihood, which also shows effects on the spread."""


@dataclass(frozen=True)
class Contribution:
    column: str
    cell: str
    amount: float


@dataclass(frozen=True)
class Attribution:
    """baseline + Σ amounts = prediction, for one target or class. The largest amount is first."""

    output: int
    baseline: float
    prediction: float
    contributions: list[Contribution]
    against: str


def importance_of(sample: Sample) -> list[Importance]:
    """Permutation importance, largest first."""
    fitted, model = sample.fitted, sample.fitted.model
    size = int(np.clip(ROWS_TO_PREDICT // len(fitted.columns), 200, 2000))
    rows = sample.rows.take(evenly_drawn(sample.weight, size))
    shuffled = rows.X[np.random.default_rng(0).permutation(size)]
    family, owner = fitted.model.predictive_family, np.arange(len(fitted.columns))

    def judged(X: np.ndarray) -> tuple[np.ndarray, float]:
        mixture = fitted.components(rows._replace(X=X), whole=True)
        outputs = fitted.decoded(summaries.mean(family, mixture).T)
        if not rows.has_targets:
            return outputs, np.nan
        return outputs, -summaries.log_density(family, mixture, rows.Y.T).mean()

    (before, loss_before), found = judged(rows.X), []
    if fitted.has_classes:
        unit = np.sqrt(2)  # Probability that leaves one class arrives at another.
    else:
        unit = model.target.spread * np.sqrt(q) if (q := before.shape[1]) > 1 else 1.0
    for j, column in enumerate(fitted.columns):
        after, loss = judged(np.where(owner == j, shuffled, rows.X))
        change = float(np.sqrt((((after - before) / unit) ** 2).sum(axis=1).mean()))
        rise = float(loss - loss_before) if rows.has_targets else None
        found.append(Importance(column.name, change, rise))
    return sorted(found, key=lambda one: -one.change)


def attribution_of(
    fitted: FittedModel, sample: Sample | None, row: Rows, output: int
) -> Attribution:
    """Sampled Shapley values for one `row`.

    Other rows are turned into this one, a column at a time and in a random order, and each column
    is credited with the mean step of the prediction. Offsets and trials stay those of this row.
    """
    values, n_columns = row.X[0], row.X.shape[1]
    if sample is None or len(sample) < FEWEST_TO_COMPARE:
        others, against = fitted.model.encoder.average_row()[None], "for the average training row"
    else:
        # Drawn evenly by prediction, so that their mean prediction is close to that of all rows.
        by_prediction = np.argsort(sample.prediction[:, output], kind="stable")
        count = int(np.clip(ROWS_TO_PREDICT // 2 // (n_columns + 1), 8, 400))
        others = sample.rows.X[by_prediction[evenly_drawn(sample.weight[by_prediction], count)]]
        against = "on average over the rows given"
    rng = np.random.default_rng(0)
    n_walks = max(len(others), min(64, ROWS_TO_PREDICT // 2 // (n_columns + 1)))
    turns = rng.permuted(np.tile(np.arange(n_columns), (n_walks, 1)), axis=1)
    # Each order is also walked backwards, which makes interactions of two columns exact.
    turns = np.concatenate([turns, n_columns - 1 - turns])
    others = others[np.arange(len(turns)) % len(others)]

    rows = row.take(np.zeros(len(turns), int))
    stages = (np.where(turns < step, rows.X, others) for step in range(n_columns + 1))
    path = np.column_stack([fitted.predict(rows._replace(X=X))[:, output] for X in stages])
    amounts = np.take_along_axis(np.diff(path, axis=1), turns, axis=1).mean(axis=0)
    contributions = [
        Contribution(fitted.columns[j].name, cell(fitted.columns[j], values[j]), float(amounts[j]))
        for j in np.argsort(-np.abs(amounts), kind="stable")
    ]
    return Attribution(output, float(path[:, 0].mean()), float(path[0, -1]), contributions, against)
