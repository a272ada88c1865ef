"""A table's rows as the arguments of an estimator, and a saved model's way of reading them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from expertree.data.dataset import Dataset, Partition
from expertree.data.extras import EXTRAS
from expertree.io.layout import locate
from expertree.io.reading import Table
from expertree.loading import load
from expertree.printing import counted, level_name

Roles = Mapping[str, str]
"""The column for each of a row's extras that is in use."""


def dataset_of(table: Table, roles: Roles, model: Any = None) -> Dataset:
    """The rows of a table. Classes become those of `model`, if it has any."""
    extra, roles = {}, {**roles, **table.censoring}
    for role, wanted in roles.items():
        name = locate([wanted], table.frame.columns)[wanted]
        column = table.frame[name]
        if column.has_nulls() and not EXTRAS[role].is_open:
            raise table.cells.refusal(name, column.is_null(), "is a gap, where none may be.")
        extra[role], rule = column.to_numpy(), EXTRAS[role]
        if rule.is_valid and not (is_valid := rule.is_valid(extra[role])).all():
            raise table.cells.refusal(name, pl.Series(~is_valid), f"is {rule.fault}.")
    y: Any = table.y if table.targets else None
    if y is not None and hasattr(model, "classes_"):
        codes = {level_name(label): code for code, label in enumerate(model.classes_)}
        found = y.replace_strict(codes, default=None, return_dtype=pl.Int64)
        if found.has_nulls():
            raise table.cells.refusal(y.name, found.is_null(), "is no class of the model.")
        y = model.classes_[found.to_numpy()]
    extra["line"] = table.cells.lines.to_numpy()
    return Dataset.holding(Partition.of(table.X, y, extra), roles)


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def kinds_of(roles: Roles) -> dict[str, str]:
    kinds = {role: "category" for role, extra in EXTRAS.items() if extra.is_label}
    kinds |= {"event": "boolean", "below": "boolean"}
    return {name: kinds.get(role, "number") for role, name in roles.items()}


def load_model(path: Path) -> Any:
    """A saved model that takes tables."""
    model = load(path)
    if not hasattr(model, "feature_kinds_"):
        raise ValueError(f"{path} holds an {type(model).__name__}, which takes arrays in Python.")
    return model


def roles_for(model: Any, has_target: bool = False, **columns: str | None) -> dict[str, str]:
    """The columns that the model's predictions depend on beside X, updated by `columns`."""
    trained = {
        role: name
        for role, name in model.model_.extras.items()
        if EXTRAS[role].prediction or (has_target and EXTRAS[role].censors)
    }
    roles = trained | given(**columns)
    for role in [role for role, name in roles.items() if name is None and role != "trials"]:
        raise ValueError(f"The model was fitted with {role}. Name its column with --{role}.")
    return given(**roles)


def check_targets(model: Any, targets: list[str] | None) -> None:
    if targets and len(targets) != len(model.target_names_):
        raise ValueError(f"The model has {counted(len(model.target_names_), 'target')}.")


def memberships_of(model: Any, rows: Dataset | None) -> Any:
    if not hasattr(model, "memberships") or "groups" not in model.model_.extras:
        raise ValueError("Only a linear model that was fitted with --groups has segments.")
    if rows is None or not rows.has_targets or "groups" not in rows.extras:
        raise ValueError("Segments follow from rows with their target and their --groups column.")
    return model.memberships(rows, None)
