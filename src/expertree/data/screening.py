"""Leaving the rows with wild values out of a fit, and naming them."""

from dataclasses import replace
from functools import partial

import numpy as np

from expertree.data import outliers
from expertree.data.dataset import Dataset, Partition
from expertree.data.extras import EXTRAS
from expertree.data.profile import Profile
from expertree.data.schema import Schema
from expertree.data.targets import numeric_values
from expertree.printing import counted, listed, quoted


def without_wild_rows(dataset: Dataset, profile: Profile) -> tuple[Dataset, str | None]:
    """The dataset with no weight on such rows, and a note that names them if there are any."""
    fences = _fences(profile)
    if np.isinf(fences).all():
        return dataset, None
    names = [*profile.schema.names, *(profile.target_names or ["y"] * profile.extremes.shape[1])]
    found = [
        one
        for some in dataset.gather(partial(_named, profile.schema, fences, names))
        for one in some
    ]
    if len(found) > max(1, len(dataset) / outliers.FEWEST_ROWS):
        return dataset, None
    note = (
        f"Left out {counted(len(found), 'row')} with a value far beyond all others: "
        f"{listed(found, outliers.MOST_WILD)}. To keep such rows, set drop_outliers=False."
    )
    return dataset.mapped(partial(_without, profile.schema, fences)), note


def _fences(profile: Profile) -> np.ndarray:
    """(2, columns + targets). The sample is joined by the extremes of all rows."""
    columns, values = profile.schema.columns, profile.values[profile.weight > 0]
    found = np.tile([[-np.inf], [np.inf]], len(columns) + profile.extremes.shape[1])
    seen = len(profile.values) / profile.n_rows

    def fences(cells: np.ndarray, ends: np.ndarray, doubt: outliers.Doubt) -> tuple[float, float]:
        cells = cells if seen == 1 else np.append(cells, ends)
        return outliers.fences(cells, doubt._replace(chance=doubt.chance * seen))

    for j, column in enumerate(columns):
        if column.kind in ("number", "date"):
            ends = np.array([profile.low[j], profile.high[j]])
            found[:, j] = fences(values[:, j], ends, outliers.FEATURE_DOUBT)
    # A large count may only have a large exposure.
    if profile.class_totals or any(
        EXTRAS[name].prediction or EXTRAS[name].censors for name in EXTRAS.keys() & profile.extras
    ):
        return found
    is_category = np.array([column.kind == "category" for column in columns])
    for j, y in enumerate(profile.counted_targets.T):
        ends = profile.extremes[:, j]
        low, high = fences(y, np.array([ends.min(), ends.max()]), outliers.TARGET_DOUBT)
        if not outliers.are_explained((y < low) | (y > high), values, is_category):
            found[:, len(columns) + j] = low, high
    return found


def _wild_cells(
    schema: Schema, fences: np.ndarray, partition: Partition
) -> dict[int, tuple[int, float]]:
    """For each row that has a wild value, its column and the value."""
    wild, values = {}, partition.values(schema)
    for j in np.flatnonzero(np.isfinite(fences[0])):
        is_target = j >= values.shape[1]
        cells = numeric_values(partition.y)[:, j - values.shape[1]] if is_target else values[:, j]  # type: ignore[arg-type]
        is_wild = ((cells < fences[0, j]) | (cells > fences[1, j])) & (partition.weights > 0)
        wild.update({int(row): (int(j), cells[row]) for row in np.flatnonzero(is_wild)})
    return dict(sorted(wild.items()))


def _named(schema: Schema, fences: np.ndarray, names: list[str], partition: Partition) -> list[str]:
    def place(row: int) -> str:
        lines = partition.extras.get("line")
        return (
            f"row {partition.start + row} (from 0)" if lines is None else f"line {lines[row]:.0f}"
        )

    def shown(j: int, value: float) -> str:
        is_date = j < len(schema.columns) and schema.columns[j].kind == "date"
        return str(np.datetime64(int(value), "D")) if is_date else f"{value:g}"

    wild = _wild_cells(schema, fences, partition).items()
    return [
        f"{place(row)}, where {quoted(names[j])} is {shown(j, value)}" for row, (j, value) in wild
    ]


def _without(schema: Schema, fences: np.ndarray, partition: Partition) -> Partition:
    weight = partition.weights.copy()
    weight[list(_wild_cells(schema, fences, partition))] = 0
    return replace(partition, extras={**partition.extras, "sample_weight": weight})
