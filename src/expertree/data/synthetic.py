"""Made-up rows that lie where new rows might, for a model to be imitated on."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from expertree.data.encoding import Encoder
from expertree.engine.rows import Rows

N_NEIGHBORS = 10
MAX_CANDIDATES = 10_000
"""Neighbours are looked for among this many rows, as the search is quadratic."""

REACH = -0.5, 0.7
"""How far a row moves, as a share of the way to its neighbour."""

SWAPPED_CELLS = 0.015
"""The mean share of a row's cells that come from any other row. It varies from row to row."""

FEW_VALUES = 60
"""A column with no more values than this, such as an hour or a rating, gets none in between."""


def synthetic_rows(encoder: Encoder, rows: Rows, count: int, rng: np.random.Generator) -> Rows:
    """Rows that are each moved towards or away from a neighbour, with a few cells swapped.

    X holds the values of the user's columns. Offsets and trials stay those of the row.
    """
    values, near = rows.X, _neighbors(encoder, rows.X, rng)
    made = rows.take(index := rng.choice(len(values), count, p=rows.weights / rows.weights.sum()))
    own, other = made.X, values[near[index, rng.integers(near.shape[1], size=count)]]
    reach = rng.uniform(*REACH, (count, 1))
    moved = np.clip(own + reach * (other - own), np.fmin.reduce(values), np.fmax.reduce(values))
    moved = np.where((values % 1 > 0).any(axis=0), moved, moved.round())
    is_graded = [
        column.kind != "category" and len(np.unique(cells)) > FEW_VALUES
        for column, cells in zip(encoder.schema.columns, values.T, strict=True)
    ]
    crossed = np.where(rng.random(own.shape) < np.abs(reach), other, own)
    X = np.where(is_graded & ~np.isnan(moved), moved, crossed)
    row, column = np.nonzero(rng.random(X.shape) < rng.exponential(SWAPPED_CELLS, (count, 1)))
    X[row, column] = values[rng.integers(len(values), size=len(row)), column]
    return made._replace(X=X, weight=None)


def _neighbors(encoder: Encoder, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The positions of each row's nearest rows, itself among them. A code is no distance."""
    points = encoder.transform(values)[:, : len(encoder.features) - len(encoder.codes)]
    tie_breaker = rng.normal(0, 0.01, len(points))
    points = np.column_stack([points, tie_breaker]).astype(np.float32, order="C")
    candidates = rng.permutation(len(values))[:MAX_CANDIDATES]
    search = NearestNeighbors(n_neighbors=min(N_NEIGHBORS, len(candidates)), algorithm="brute")
    return candidates[search.fit(points[candidates]).kneighbors(points, return_distance=False)]
