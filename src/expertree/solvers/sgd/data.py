"""A dataset, as the rows that mini-batches are drawn from and the folds that judge them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import numpy as np

from expertree.data.dataset import Dataset
from expertree.data.splitting import Split, validation_splits
from expertree.data.targets import class_codes
from expertree.engine.pages import Pages, count_pages
from expertree.engine.rows import Rows
from expertree.engine.threads import row_blocks
from expertree.model import Model
from expertree.solvers.sgd.validation import Fold

CELLS_IN_MEMORY = 2**26
"""A larger array is encoded as training reads it, and a larger memory map goes through pages."""

CELLS_AT_ONCE = 2**22
"""The features that are encoded at a time, on their way to the pages."""


@contextmanager
def training_rows(
    model: Model,
    dataset: Dataset,
    class_weights: np.ndarray | None,
    rng: np.random.Generator,
    is_needed_whole: bool,
) -> Iterator[tuple[Rows, Pages | None]]:
    """All rows, or for a table that may not fit in memory its first page and all its pages."""
    width, table = len(model.encoder.features), dataset.in_memory and dataset.in_memory.X
    n_pages, is_small = count_pages(len(dataset), width), len(dataset) * width <= CELLS_IN_MEMORY
    is_at_hand = table is not None and (is_small or not isinstance(table, np.memmap))
    if is_at_hand or is_needed_whole or n_pages == 1:
        rows = model.encoded(model.all_rows(dataset), class_weights)
        yield (
            rows._replace(X=np.ascontiguousarray(rows.X[:], np.float32)) if is_small else rows,
            None,
        )
        return
    with TemporaryDirectory(prefix="expertree-") as folder:
        pages = Pages(folder, n_pages, rng)
        for rows in dataset.map(lambda some: model.encoded(model.rows(some), class_weights)):
            counted = rows.weighted()
            for block in row_blocks(len(counted), 1 + CELLS_AT_ONCE // width):
                pages.add(rows.take(counted[block]))
        yield pages[0], pages


def default_folds(rows: Rows, has_classes: bool, rng: np.random.Generator) -> list[Fold]:
    counted = rows.weighted()
    Y, groups = rows.Y[counted], None if rows.group is None else rows.group[counted]
    splits = validation_splits(class_codes(Y) if has_classes else Y[:, 0], groups, rng)
    return [Fold(counted[train], rows.take(counted[test], np.float32)) for train, test in splits]


def given_folds(rows: Rows, splits: Sequence[Split]) -> list[Fold]:
    """The last three splits, which in time are the latest, without rows that have no weight."""
    has_weight = rows.weights > 0
    kept = [(train[has_weight[train]], test[has_weight[test]]) for train, test in splits[-3:]]
    if not kept or not all(len(side) for split in kept for side in split):
        raise ValueError("cv must give splits that have rows on both sides.")
    return [Fold(train, rows.take(test, np.float32)) for train, test in kept]
