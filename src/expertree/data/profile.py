"""What a dataset shows of itself, to choose its encoding by. It is the same however it is kept."""

from collections import Counter
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from expertree.core.arrays import map_arrays
from expertree.data.dataset import Dataset, Partition
from expertree.data.extras import label_keys, require_weight
from expertree.data.kinds import Tally
from expertree.data.repeats import Repeats, repeats_in
from expertree.data.schema import Schema, only_count
from expertree.data.support import Support, support_of
from expertree.data.tables import cells_of, labels_of
from expertree.data.targets import class_labels, numeric_values
from expertree.limits import check_limit

SAMPLE_CELLS, SAMPLE_ROWS = 2**23, 200_000
"""The most that centres and spreads are taken from. They then err by under 1% of a spread."""


class Profile(NamedTuple):
    """Ranges and classes are those of all rows. `values`, `y` and `extras` are of a sample."""

    schema: Schema
    n_rows: int
    low: np.ndarray  # (columns,), NaN for a column of gaps
    high: np.ndarray  # (columns,)
    has_gaps: np.ndarray  # (columns,)
    values: np.ndarray  # (sample, columns)
    y: np.ndarray  # (sample,) or (sample, q)
    extras: dict[str, np.ndarray]
    target_names: tuple[str, ...]
    extremes: np.ndarray  # (·, q): targets among which are the least, the greatest and a fraction
    class_totals: Counter[Any]  # Each class's weight.

    @property
    def weight(self) -> np.ndarray:
        return self.extras.get("sample_weight", np.ones(len(self.values)))

    @property
    def partition(self) -> Partition:
        """The sample, with X already read."""
        return Partition(self.values, self.y, self.extras, (), 0, [(self.schema, self.values)])

    @property
    def repeats(self) -> Repeats:
        counted = slice(None) if self.weight.all() else self.weight > 0
        is_measured = np.array(
            [column.kind in ("number", "date") for column in self.schema.columns]
        )
        return repeats_in(
            self.values[counted], target_keys(self.y[counted]), is_measured, self.n_rows
        )

    @property
    def support(self) -> Support:
        """Of the first numeric target."""
        ends = self.extremes[:, 0]
        return support_of(self.counted_targets[:, 0], float(ends.min()), float(ends.max()))

    @property
    def counted_targets(self) -> np.ndarray:
        """The numeric targets (·, q) of the sample's rows that have weight."""
        return self.y.reshape(len(self.y), -1)[self.weight > 0]


def profile_of(
    dataset: Dataset, has_classes: bool, max_levels: int | None = None, schema: Schema | None = None
) -> Profile:
    """With `max_levels`, a category keeps that many of the levels that occur more than once."""
    schema = schema or _schema(dataset, max_levels)
    size = min(SAMPLE_ROWS, max(1000, SAMPLE_CELLS // len(schema.columns)))
    sampled = sample_positions(len(dataset), size)
    profile = reduce(_joined, dataset.gather(partial(_profile, schema, sampled, has_classes)))
    require_weight(profile.weight.sum())
    return profile


def target_keys(y: Any) -> np.ndarray:
    """(rows, ·) numbers that are equal where the targets or labels are."""
    if y.dtype.kind in "fiub":
        return y.reshape(len(y), -1)
    return label_keys(y.ravel(), "y").reshape(len(y), -1)


def sample_positions(n: int, size: int) -> np.ndarray:
    """`size` of n positions in order: the same whatever the seed, and wherever rows are kept."""
    if size >= n:
        return np.arange(n)
    return np.sort(np.random.default_rng(0).choice(n, size, replace=False))


def positions_within(partition: Partition, positions: np.ndarray) -> np.ndarray:
    """Those of a dataset's sorted positions that lie in a partition, counted from its start."""
    ends = np.searchsorted(positions, [partition.start, partition.start + len(partition)])
    return positions[slice(*ends)] - partition.start


def _schema(dataset: Dataset, max_levels: int | None) -> Schema:
    tally = partial(_tallies, dataset.partitions.index_columns)
    results = dataset.gather(tally) if dataset.is_dask else dataset.map(tally)
    total: dict[str, Tally] = {}
    for labels, tallies in results:  # noqa: B007
        total = {name: total[name].plus(one) if total else one for name, one in tallies.items()}
        if not dataset.is_dask and all(one.kind in ("number", "date") for one in total.values()):
            break  # The other partitions have the same types.
    return Schema(tuple(one.column(name, max_levels) for name, one in total.items()), labels)


def _tallies(
    left_out: frozenset[str], partition: Partition
) -> tuple[tuple[str, ...], dict[str, Tally]]:
    """A partition's column labels, and the tally of each column under its name."""
    table, labels = partition.X, labels_of(partition.X)
    check_limit("columns", table.shape[1])
    if len(set(labels)) < len(labels):
        raise ValueError(f"X has two columns named {max(labels, key=labels.count)!r}.")
    names = [f"x{j}" for j in range(table.shape[1])] if only_count(labels) else labels
    kept = [(j, name) for j, name in enumerate(names) if name not in left_out]
    if not kept:
        raise ValueError("X has no column but its index.")
    tallies = {name: Tally.of(name, cells_of(table, j)) for j, name in kept}
    return tuple(label for label in labels if label not in left_out), tallies


def _profile(schema: Schema, sampled: np.ndarray, has_classes: bool, part: Partition) -> Profile:
    values, own, totals = part.values(schema), positions_within(part, sampled), Counter[Any]()
    weight = part.weights
    assert part.y is not None
    if has_classes:
        y, extremes = class_labels(part.y, warn=not part.start), np.zeros((0, 1))
        classes, codes = np.unique(y, return_inverse=True)
        check_limit("classes", len(classes))
        totals.update(dict(zip(classes.tolist(), np.bincount(codes, weight), strict=True)))
    else:
        Y = numeric_values(part.y, part.target_names)
        y, Y = Y.reshape(part.y.shape), Y[weight > 0]
        telling = [Y.argmin(0), Y.argmax(0), (Y % 1).argmax(0)] if len(Y) else [np.zeros(0, int)]
        extremes = Y[np.concatenate(telling)]
    counted = True if weight.all() else (weight > 0)[:, None]
    low, high = (
        f.reduce(values, where=counted, initial=np.nan).astype(float) for f in (np.fmin, np.fmax)
    )
    extras = {name: extra[own] for name, extra in part.extras.items()}
    sample = np.asfortranarray(values if len(own) == len(values) else values[own], float)
    has_gaps = np.isnan(values.min(axis=0))
    return Profile(
        schema,
        len(part),
        low,
        high,
        has_gaps,
        sample,
        y[own],
        extras,
        part.target_names,
        extremes,
        totals,
    )


def _joined(a: Profile, b: Profile) -> Profile:
    stacked = map_arrays(
        lambda *arrays: np.concatenate(arrays), *((p.values, p.y, p.extremes) for p in (a, b))
    )
    totals = a.class_totals.copy()
    totals.update(b.class_totals)
    return a._replace(
        n_rows=a.n_rows + b.n_rows,
        low=np.fmin(a.low, b.low),
        high=np.fmax(a.high, b.high),
        has_gaps=a.has_gaps | b.has_gaps,
        values=stacked[0],
        y=stacked[1],
        extras={name: np.concatenate([v, b.extras[name]]) for name, v in a.extras.items()},
        extremes=stacked[2],
        class_totals=totals,
    )
