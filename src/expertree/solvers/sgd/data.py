"""A dataset, as the rows that mini-batches are drawn from and the folds that judge them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import numpy as np

from expertree.data.dataset import Dataset
from expertree.data.repeats import row_keys
from expertree.data.splitting import Split, later_splits, unit_positions, validation_splits
from expertree.data.targets import class_codes
from expertree.engine.pages import Pages, count_pages
from expertree.engine.rows import Rows
from expertree.engine.threads import row_blocks
from expertree.model import Model
from expertree.solvers.sgd.validation import Fold
from expertree.specification import Weighting

CELLS_IN_MEMORY = 2**26
"""A larger array is encoded as training reads it, and a larger memory map goes through pages."""

CELLS_AT_ONCE = 2**22
"""The features that are encoded at a time, on their way to the pages."""


@contextmanager
def training_rows(
    model: Model,
    dataset: Dataset,
    weighting: Weighting,
    rng: np.random.Generator,
    is_needed_whole: bool,
) -> Iterator[tuple[Rows, Pages | None]]:
    """All rows, or for a table that may not fit in memory its first page and all its pages."""
    width, table = len(model.encoder.features), dataset.in_memory and dataset.in_memory.X
    n_pages, is_small = count_pages(len(dataset), width), len(dataset) * width <= CELLS_IN_MEMORY
    is_at_hand = table is not None and (is_small or not isinstance(table, np.memmap))
    if is_at_hand or is_needed_whole or n_pages == 1:
        rows = weighting.all_rows(model, dataset)
        if is_small:
            rows = rows._replace(X=np.ascontiguousarray(rows.X[:], np.float32))
            rows = _merged_copies(rows) if weighting.repeats.share and not is_needed_whole else rows
        yield rows, None
        return
    with TemporaryDirectory(prefix="expertree-") as folder:
        pages = Pages(folder, n_pages, rng)
        for rows in dataset.map(lambda some: model.encoded(weighting.rows(model, some))):
            counted = rows.weighted()
            for block in row_blocks(len(counted), 1 + CELLS_AT_ONCE // width):
                some = rows.take(counted[block])
                pages.add(some, None if some.unit is None else unit_positions(some.unit))
        yield pages[0], pages


def _merged_copies(rows: Rows) -> Rows:
    """One row for all its copies, with their weight. The recipe then sees the table's true size."""
    parts = [rows.X, *rows.response, rows.offset]
    keys = row_keys(np.hstack([part for part in parts if part is not None]))
    if rows.unit is not None:
        keys = keys + rows.unit.astype(np.int64)
    _, first, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    weight, order = np.bincount(copy_of, rows.weights), np.argsort(first)
    return rows.take(first[order], np.float32)._replace(weight=weight[order])


def default_folds(model: Model, rows: Rows, rng: np.random.Generator) -> list[Fold]:
    """The latest rows if they are in time, and otherwise random ones with their repeats."""
    counted = rows.weighted()
    Y, units = rows.Y[counted], None if rows.unit is None else rows.unit[counted]
    if rows.time is not None and "groups" not in model.extras:
        splits = later_splits(rows.time[counted])
    else:
        splits = validation_splits(
            class_codes(Y) if model.family.has_classes else Y[:, 0], units, rng
        )
    return [_fold(model, rows, counted[train], counted[test]) for train, test in splits]


def given_folds(model: Model, rows: Rows, splits: Sequence[Split]) -> list[Fold]:
    """The last three splits, which in time are the latest, without rows that have no weight."""
    has_weight = rows.weights > 0
    kept = [(train[has_weight[train]], test[has_weight[test]]) for train, test in splits[-3:]]
    if not kept or not all(len(side) for split in kept for side in split):
        raise ValueError("cv must give splits that have rows on both sides.")
    return [_fold(model, rows, train, test) for train, test in kept]


def _fold(model: Model, rows: Rows, train: np.ndarray, test: np.ndarray) -> Fold:
    """Later rows are predicted as the future will be, with the trend held where training ended."""
    held_out, column = rows.take(test, np.float32), model.time_column
    order = np.arange(rows.n_rows) if rows.time is None else rows.time
    if order[train].max() >= order[test].min():
        return Fold(train, held_out)
    trends = [
        j for j, one in enumerate(model.encoder.features) if one.column == column and one.is_trend
    ]
    latest = rows.take(train[np.argsort(order[train])[-100:]]).X[:, trends].max(axis=0)
    if not trends or (held_out.X[:, trends] < latest).mean() > 0.5:
        return Fold(train, held_out._replace(time=None), is_later=True)
    time = held_out.X[:, trends[0]].astype(float)
    held_out.X[:, trends] = np.minimum(held_out.X[:, trends], latest)
    return Fold(train, held_out._replace(time=time), is_later=True)
