"""`read_table`: from the file that people really have to columns that a model can use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import polars as pl

from expertree.io import roles
from expertree.io.cells import Cells, FileOptions, read_cells
from expertree.io.censored import flag_columns, with_limits
from expertree.io.layout import locate
from expertree.io.sources import Source
from expertree.io.values import Format, Interpreter
from expertree.printing import counted, level_name, listed, quoted


@dataclass(frozen=True, repr=False)
class Table:
    """A table with typed columns, and an account of how it was read."""

    frame: pl.DataFrame
    features: list[str]
    targets: list[str]
    task: str | None
    """Regression or classification, if there is a target."""
    left_out: dict[str, str]
    """Why each of the other columns is not a feature."""
    formats: dict[str, Format]
    cells: Cells
    """The same rows as they were written, with their line numbers."""
    numbers: pl.Series
    """Each row's position among the file's data rows, from 1."""
    censoring: dict[str, str] = field(default_factory=dict)
    """For `censored=True`: the columns of `frame` to give to `fit`, as `below` or `event`."""

    @property
    def X(self) -> pl.DataFrame:
        """The features. Labels are declared categorical, as some of them look like numbers."""
        return self.frame[self.features].cast({pl.String: pl.Categorical})

    @property
    def y(self) -> pl.Series | pl.DataFrame:
        """The target, or a frame of several."""
        if not self.targets:
            raise ValueError("The table was read without a target.")
        return self.frame[self.targets[0] if len(self.targets) == 1 else self.targets]

    @property
    def notes(self) -> list[str]:
        """Every row that was passed over, and every choice that was made."""
        return self.cells.notes

    def rows(self, chosen: slice) -> Table:
        return replace(
            self,
            frame=self.frame[chosen],
            cells=self.cells.rows(chosen),
            numbers=self.numbers[chosen],
        )

    def summary(self) -> list[str]:
        """What was read, in a few lines."""
        lines = [f"{counted(self.frame.height, 'row')} from {self.cells.format}."]
        lines += self.notes
        for kind in ("number", "boolean", "category", "date", "time"):
            if names := [name for name in self.features if self.formats[name].kind == kind]:
                lines.append(f"{counted(len(names), f'{kind} column')}: {listed(names, 20)}")
        if self.left_out:
            reasons = (f"{name} ({reason})" for name, reason in self.left_out.items())
            lines.append(f"Left out: {listed(reasons, 100)}")
        if self.targets:
            lines.append(f"Task: {self.task} of {listed(self.targets, 20)}")
        return lines

    def __repr__(self) -> str:
        return "\n".join(self.summary())


def read_table(
    source: Source,
    target: str | Sequence[str] = (),
    *,
    task: str | None = None,
    features: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    categories: str | Sequence[str] = (),
    aside: Mapping[str, str] | None = None,
    censored: bool = False,
    like: Any = None,
    encoding: str | None = None,
    separator: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    missing: str | Sequence[str] | None = None,
    header: int | Literal["none"] | None = None,
) -> Table:
    """Read CSV, TSV, gzip, Parquet or a workbook from a path, a binary file or "-".

    The result has polars columns in `frame`, `X` and `y`; print it to see how the file was read.
    Whatever is ambiguous raises a ValueError that names the line and column.

    Parameters
    ----------
    source : str, path-like or binary file
        "-" is standard input. The content decides the format, not the name.
    target : str or list of str, default=()
        The columns to predict. Rows without them are left out.
    task : {"regression", "classification"}, default=None
        By default it follows from the target.
    features : str or list of str, default=()
        The columns to use. By default, all but identifiers, free text and those in `ignore`.
    ignore : str or list of str, default=()
        Columns to leave out.
    categories : str or list of str, default=()
        Columns to read as labels, just as they are spelled.
    aside : dict, default=None
        The kinds of columns that are needed but are no features, as `{"w": "number"}`.
    censored : bool, default=False
        Read a target's cells such as "<1.0" as limits. The table's `censoring` then marks them.
    like : estimator, default=None
        A fitted model. Its columns are read as the kinds that they had in training.
    encoding, separator, sheet : str, default=None
        By default they are worked out from the file.
    decimal : {".", ","}, default=None
        The decimal mark.
    date_order : {"day-first", "month-first"}, default=None
        How to read 01/02/2024.
    missing : str or list of str, default=None
        Further marks for a gap. Giving any, even "", ends the search for codes such as -999.
    header : int or "none", default=None
        The line of the column names, from 1. With "none" they are "column 1", "column 2" and so on.

    Returns
    -------
    Table
    """
    gaps = None if missing is None else _names(missing)
    habits = {} if like is None else habits_of(like)
    options = FileOptions(encoding, separator, sheet, decimal, date_order, gaps, header, habits)
    targets, features, ignore, categories = map(_names, (target, features, ignore, categories))
    if task not in (None, *roles.TASKS):
        raise ValueError(f"The task must be {' or '.join(roles.TASKS)}, not {quoted(task)}.")
    if like is not None and (task or features or ignore or categories):
        raise ValueError("With `like`, the model decides the task, the features and their kinds.")
    aside = dict(aside or {})
    if like is not None and (column := getattr(like, "exposure", None)):
        aside[column] = "number"
    known = [] if like is None else list(like.feature_kinds_)
    wanted = [*targets, *features, *ignore, *categories, *aside, *known]
    if like is not None:
        wanted = [name for name in wanted if name not in _flags_of(like).values()]
        return table_like(like, next(read_cells(source, wanted, options)), options, targets, aside)
    cells, censoring = next(read_cells(source, wanted, options)), dict[str, str]()

    def columns(names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(locate(names, cells.frame.columns).values()))

    targets, features, ignore, categories = map(columns, (targets, features, ignore, categories))
    if censored and len(targets) == 1 and task != "classification":
        cells, censoring = with_limits(cells, targets[0], {})
        aside |= dict.fromkeys(censoring.values(), "number")
    reserved = [*targets, *columns(list(aside))]
    others = [name for name in cells.frame.columns if name not in {*reserved, *ignore}]
    claimed = [*reserved, *ignore, *features]
    if twice := [name for name in claimed if claimed.count(name) > 1]:
        raise ValueError(f"Column {quoted(twice[0])} is given two roles.")
    kinds = dict.fromkeys([*(features or others), *targets])
    kinds.update(zip(reserved[len(targets) :], aside.values(), strict=True))
    kinds.update((name, "category") for name in categories if name in kinds)
    if task:
        kinds.update(dict.fromkeys(targets, "number" if task == "regression" else "category"))
    formats = {name: Format(kind, exact=name in categories) for name, kind in kinds.items()}
    reader = Interpreter(cells, formats, options)
    for name in targets:
        _check_target(reader, name, inferred=kinds[name] is None)
    for name in features:
        if reader.formats[name].kind is None:
            raise ValueError(f"Column {quoted(name)} does not hold single values.")

    # Identifiers and free text go first, so that no time is spent on their spellings.
    unnamed = [] if features else others
    reasons = {n: _not_worth_reading(reader, n) for n in unnamed if kinds[n] is None}
    reasons.update({name: "a stored index" for name in unnamed if name in cells.index_columns})
    reader.formats.update({name: Format() for name, reason in reasons.items() if reason})
    frame = reader.frame()
    if len(unnamed) > 1 and roles.counts_rows(frame[unnamed[0]]):
        reasons[unnamed[0]] = "a row number"
    frame, cells, numbers = _with_targets(frame, cells, targets)
    reasons = {name: reasons.get(name) or roles.unusable(frame[name]) for name in unnamed}
    left_out = {name: reason for name, reason in reasons.items() if reason}
    features = features or [name for name in others if name not in left_out]
    left_out.update(dict.fromkeys(ignore, "as asked"))

    if targets:
        task = roles.task_of(frame[targets], task)
    if task == "classification" and frame[targets[0]].dtype.is_numeric():
        frame = frame.with_columns(frame[targets[0]].cast(pl.Int64))
    return Table(
        frame, features, targets, task, left_out, reader.formats, cells, numbers, censoring
    )


def _check_target(reader: Interpreter, name: str, inferred: bool) -> None:
    column, kind = reader.cells.frame[name], reader.formats[name].kind
    if kind == "boolean":  # Predictions should say yes and no as the file does.
        reader.formats[name] = Format("category")
    elif kind not in ("number", "category"):
        raise ValueError(
            f"The target {quoted(name)} must hold numbers or labels, but it holds values like "
            f"{quoted(column.drop_nulls().first())}."
        )
    elif inferred and kind == "category" and roles.unusable_text(column):
        raise ValueError(
            f"The target {quoted(name)} is text that seldom repeats, such as "
            f"{quoted(column.drop_nulls().first())}. For classes, give --task classification."
        )


def _not_worth_reading(reader: Interpreter, name: str) -> str | None:
    kind = reader.formats[name].kind
    if kind == "category":
        return roles.unusable_text(reader.cells.frame[name])
    return None if kind else "not single values"


def table_like(
    model: Any, cells: Cells, options: FileOptions, targets: list[str], aside: Mapping[str, str]
) -> Table:
    """Read the columns of a fitted model as they were read in training, under the model's names."""
    censoring: dict[str, str] = {}
    if targets and (flags := _flags_of(model)):
        cells, censoring = with_limits(
            cells, locate(targets, cells.frame.columns)[targets[0]], flags
        )
    formats = {name: Format(kind) for name, kind in aside.items()}
    formats |= dict.fromkeys(censoring.values(), Format("number"))
    levels = model.feature_levels_
    for name, kind in model.feature_kinds_.items():
        formats[name] = Format(kind, tuple(levels.get(name, ())))
    classes = tuple(map(level_name, getattr(model, "classes_", ())))
    formats.update(dict.fromkeys(targets, Format("category" if classes else "number", classes)))
    for name, habits in model.model_.file_format.get("columns", {}).items():
        if name in formats:
            formats[name] = replace(formats[name], **habits)
            if cells.separator != options.habits.get("separator"):  # It is another program's file.
                formats[name] = replace(formats[name], decimal=None)

    found = locate(list(formats), cells.frame.columns)
    cells = replace(cells, frame=pl.DataFrame({name: cells.frame[found[name]] for name in formats}))
    reader = Interpreter(cells, formats, options)
    frame, cells, numbers = _with_targets(reader.frame(), cells, targets)
    task = "classification" if classes else "regression"
    features = [*model.feature_kinds_, *(n for n in aside if n == getattr(model, "exposure", None))]
    return Table(frame, features, targets, task, {}, reader.formats, cells, numbers, censoring)


def _flags_of(model: Any) -> dict[str, str]:
    """The censoring that a model took from the cells of its target."""
    return dict(flag_columns(model.target_names_[0]).items() & model.model_.extras.items())


def remembered_formats(table: Table) -> dict[str, dict[str, Any]]:
    """What a model should keep of how its columns were written, for `table_like`."""
    columns = {
        name: {
            "missing": list(f.missing or ()),
            "date_order": f.date_order,
            "unit": f.unit,
            "decimal": f.decimal,
        }
        for name, f in table.formats.items()
        if name not in table.left_out
    }
    habits = dict(table.cells.habits)
    if habits.get("header") == "none":
        targets = tuple(int(name.removeprefix("column ")) - 1 for name in table.targets)
        habits["positions"] = table.cells.frame.width, targets
    return {"columns": columns, "file": habits}


def habits_of(model: Any) -> Mapping[str, Any]:
    """How the file that a model was fitted on had to be read."""
    return model.model_.file_format.get("file", {})


def _with_targets(
    frame: pl.DataFrame, cells: Cells, targets: list[str]
) -> tuple[pl.DataFrame, Cells, pl.Series]:
    if not any(frame[name].has_nulls() for name in targets):
        return frame, cells, pl.int_range(1, len(frame) + 1, dtype=pl.UInt32, eager=True)
    lacking = pl.select(pl.any_horizontal(frame[name].is_null() for name in targets)).to_series()
    if lacking.all():
        raise ValueError(f"No row has a value for {listed(map(quoted, targets))}.")
    lines = cells.lines.filter(lacking)
    where = f"{cells.line_word} {listed(lines.head(6))}"
    cells.notes.append(f"Left out {counted(len(lines), 'row')} without a target ({where}).")
    kept = (~lacking).arg_true()
    return frame[kept], cells.rows(kept), kept + 1


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
