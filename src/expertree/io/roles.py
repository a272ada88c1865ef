"""What each column is good for: whether it can be a feature, and what task a target sets."""

import polars as pl

from expertree.io.kinds import sample_of
from expertree.io.spelling import words
from expertree.limits import LIMITS
from expertree.printing import counted

TASKS = ("regression", "classification")

_COUNTER_NAMES = {"#", "no", "nr", "num", "number", "index", "row", "key", "code", "serial"}
_TIME_NAMES = {"t", "x", "time", "step", "period", "hour", "day", "week", "month", "year", "age"}
_CLASS_NAMES = {"class", "label", "category", "species", "type", "digit", "cluster"}


def unusable_text(column: pl.Series) -> str | None:
    """Why a column of labels says nothing about new rows, if so."""
    # In a long, sorted column, cells far apart all differ, but neighbours do not.
    spaced = sample_of(column).drop_nulls()
    sample = min(spaced, column.drop_nulls().head(len(spaced)), key=pl.Series.n_unique)
    levels = sample.n_unique()
    if levels < 8 or levels <= len(sample) / 2:
        return None
    if column.dtype == pl.String and (sample.str.count_matches(" ") >= 4).sum() > len(sample) / 2:
        return "free text"
    if levels > 0.9 * len(sample):
        return "an identifier"
    sparse = levels > 20 and column.n_unique() > len(column) / 2
    return "most labels occur only once" if sparse else None


def unusable(column: pl.Series) -> str | None:
    """Why a typed column should not be a feature, if so."""
    if not column.count():
        return "empty"
    if column.head(100).n_unique() == 1 and column.n_unique() == 1:
        return "the same in every row"
    if column.dtype == pl.String and sample_of(column).n_unique() > 200:
        levels = column.drop_nulls().n_unique()
        return counted(levels, "different label") if levels > LIMITS["category levels"] else None
    if column.dtype.is_numeric() and column.count() >= 10 and (column.head(100) % 1 == 0).all():
        named_so = words(column.name)[-1] in _COUNTER_NAMES
        return "an identifier" if named_so and column.n_unique() == len(column) else None
    return None


def counts_rows(column: pl.Series) -> bool:
    """Whether a column runs 1, 2, 3 and so on, under a name that does not make it a time."""
    if not column.dtype.is_numeric() or len(column) < 10 or column[0] not in (0, 1):
        return False
    return (column.diff() == 1).all() and not _TIME_NAMES.intersection(words(column.name))


def task_of(targets: pl.DataFrame, stated: str | None) -> str:
    """Labels, two whole numbers, or a few under a name like "class" mean classification."""
    numbers = all(dtype.is_numeric() for dtype in targets.dtypes)
    if targets.width > 1 and not numbers:
        raise ValueError("Several targets must all be numbers. For classes, fit one at a time.")
    if stated or targets.width > 1 or not numbers:
        return stated or ("regression" if numbers else "classification")
    target = targets.to_series()
    most = 50 if words(target.name)[-1] in _CLASS_NAMES else 2
    few = sample_of(target).n_unique() <= most and 1 < target.n_unique() <= most
    return "classification" if few and (target % 1 == 0).all() else "regression"
