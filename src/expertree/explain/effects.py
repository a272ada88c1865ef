"""How far the whole model's prediction moves between a low and a high value of each column."""

from dataclasses import dataclass

import numpy as np

from expertree.explain.attribution import Importance
from expertree.explain.sample import Sample, evenly_drawn
from expertree.explain.words import cell

N_COLUMNS, N_ROWS, N_LABELS = 6, 400, 12
LEVELS = [0.1, 0.5, 0.9]


@dataclass(frozen=True)
class Effect:
    """The mean prediction if all rows had each of some values in one column."""

    column: str
    cells: list[str]
    """A low, a middle and a high value, or the labels with the least and greatest prediction."""
    predicted: np.ndarray
    """(cells, targets or classes)"""


def effects_of(sample: Sample, importance: list[Importance]) -> list[Effect]:
    """Of the columns that matter most."""
    fitted, names = sample.fitted, sample.fitted.model.encoder.schema.names
    index, effects = evenly_drawn(sample.weight, N_ROWS), []
    for one in importance[:N_COLUMNS]:
        j = names.index(one.column)
        cells = sample.values[index, j]
        distinct, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        if len(distinct) < 2 or one.change <= 0.05 * importance[0].change:
            continue
        if is_label := fitted.columns[j].kind == "category":
            values = distinct[np.argsort(-counts, kind="stable")[:N_LABELS]]
        else:
            values = np.unique(np.nanquantile(cells, LEVELS, method="nearest"))
            values = values if len(values) > 1 else distinct[[0, -1]]
        predicted = np.array(
            [fitted.predict(sample.with_cells(index, j, v)).mean(0) for v in values]
        )
        if is_label:
            ends = np.argsort(predicted[:, np.ptp(predicted, axis=0).argmax()])[[0, -1]]
            values, predicted = values[ends], predicted[ends]
        effects.append(Effect(one.column, [cell(fitted.columns[j], v) for v in values], predicted))
    return effects
