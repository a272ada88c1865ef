"""A table larger than memory, shuffled into pages on disk."""

import math
from pathlib import Path

import numpy as np

from expertree.core.arrays import map_arrays, named_arrays
from expertree.engine.rows import Rows

PAGE_CELLS, PAGE_ROWS = 2**25, 2**19
"""The most that one page holds: 128 MB of features, and rows for about a second of training."""


def count_pages(n_rows: int, width: int) -> int:
    return math.ceil(max(n_rows * width / PAGE_CELLS, n_rows / PAGE_ROWS))


class Pages:
    """Each row goes to a page at random, so every page stands for the table, sorted or not."""

    def __init__(self, folder: str, n_pages: int, rng: np.random.Generator) -> None:
        self._files, self._rng = [Path(folder, str(n)) for n in range(n_pages)], rng

    def add(self, rows: Rows, places: np.ndarray | None = None) -> None:
        """Add dense rows. Those with equal `places` in [0, 1) go to one page.

        X is kept in single precision, as it is trained on.
        """
        rows = rows._replace(X=rows.X.astype(np.float32))
        fields = dict(named_arrays(rows))
        self._nesting = map_arrays(lambda _: True, rows)
        self._record = np.dtype([(name, a.dtype, a.shape[1:]) for name, a in fields.items()])
        records, order = np.empty(rows.n_rows, self._record), self._rng.permutation(rows.n_rows)
        for name, array in fields.items():
            records[name] = array[order]
        shares, numbers = np.array_split(records, len(self)), self._rng.permutation(len(self))
        if places is not None:
            shares = [records[(places[order] * len(self)).astype(int) == n] for n in numbers]
        for n, share in zip(numbers, shares, strict=True):
            with self._files[n].open("ab") as file:
                file.write(share.data)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, number: int) -> Rows:
        records = np.fromfile(self._files[number], self._record)
        names = iter(self._record.names or ())
        return map_arrays(lambda _: records[next(names)].copy(), self._nesting)
