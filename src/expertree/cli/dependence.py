"""Finding the column that says which rows belong to one subject, or that puts them in time."""

import polars as pl

from expertree.io.reading import Table
from expertree.io.spelling import words

FEWEST_SUBJECTS = 20

MOST_VISITS = 100
"""With more rows than this for each, a label is a shop or a sensor, which new rows will share."""

ROUGH = 0.7
"""The variance of steps between neighbours' mean targets, over that of the means. It is 2 for
arbitrary identifiers, and near 0 for a quantity such as depth or dose."""

_SUBJECT_NAMES = {
    *("id", "subject", "subj", "person", "patient", "participant", "respondent", "individual"),
    *("household", "family", "customer", "client", "user", "member", "employee", "student"),
    *("child", "animal", "speaker", "player", "firm"),
}
_CALENDAR_NAMES = {
    "date",
    "timestamp",
    "datetime",
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "period",
}
_TIME_NAMES = _CALENDAR_NAMES | {"time", "t", "when"}
_VISIT_NAMES = _TIME_NAMES | {"days", "weeks", "age", "visit", "wave", "trial", "occasion"}
_NOT_OF_THE_ROW = {"birth", "born", "dob", "expiry", "due", "built", "since"}


def subject_column(table: Table) -> str | None:
    """A column with a few rows for each of many labels, named or laid out like an identifier."""
    for name in table.features:
        column, (*first, last) = table.frame[name], words(name)
        is_named = last in _SUBJECT_NAMES or (
            last in ("no", "nr", "number", "code") and _SUBJECT_NAMES & {*first}
        )
        if _holds_labels(column) and not column.has_nulls():
            n = column.n_unique()
            has_visits = n >= FEWEST_SUBJECTS and 1.5 <= len(column) / n <= MOST_VISITS
            if has_visits and (is_named or _numbers_a_panel(table, name)):
                return name
    return None


def time_column(table: Table) -> str | None:
    """Dates that order the rows or are named as a time, or else a sorted year, month or such."""
    found = []
    for name in table.features:
        column, named = table.frame[name], set(words(name))
        kind = table.formats[name].kind
        if kind not in ("date", "number") or column.has_nulls() or named & _NOT_OF_THE_ROW:
            continue
        is_sorted = column.is_sorted() or column.is_sorted(descending=True)
        if kind == "date":
            is_time = is_sorted or bool(named & _TIME_NAMES)
        else:  # A sorted "time" is the input of an experiment as often as it is a calendar.
            is_time = is_sorted and named <= _CALENDAR_NAMES
        if is_time and column.n_unique() >= 10:
            found.append((kind == "date", is_sorted, name))
    return max(found, key=lambda one: one[:2])[2] if found else None


def _numbers_a_panel(table: Table, name: str) -> bool:
    """Whether each number has one run of rows, at times of visit that the others share."""
    frame, column, y = table.frame, table.frame[name], table.frame[table.targets[0]]
    if not (column.dtype.is_numeric() and y.dtype.is_numeric()) or _VISIT_NAMES & {*words(name)}:
        return False
    visits = [other for other in table.features if _VISIT_NAMES & {*words(other)}]
    if len(column.rle()) > column.n_unique() or not any(
        3 * frame[visit].n_unique() < len(frame) and frame.select(name, visit).is_unique().all()
        for visit in visits
    ):
        return False
    means = frame.group_by(name).agg(pl.col(y.name).mean()).sort(name)[y.name]
    return bool(means.diff().var() > ROUGH * means.var())  # type: ignore[operator]


def _holds_labels(column: pl.Series) -> bool:
    return column.dtype == pl.String or (
        column.dtype.is_numeric() and bool((column % 1 == 0).all())
    )
