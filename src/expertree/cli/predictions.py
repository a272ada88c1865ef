"""The columns that `expertree predict` writes, a block of rows at a time."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from expertree.cli.rows import Roles, dataset_of, kinds_of
from expertree.cli.terminal import warn
from expertree.data.dataset import Dataset, Partition
from expertree.io.cells import FileOptions, read_cells
from expertree.io.layout import locate
from expertree.io.reading import habits_of, table_like
from expertree.printing import counted, level_name, listed, quoted

BLOCK_ROWS = 2**17


@dataclass(frozen=True)
class Request:
    """What the user asked for beside the prediction."""

    interval: float | None
    quantiles: list[float]
    thresholds: list[float]
    expert: bool
    keep: list[str]
    keep_all: bool

    @property
    def needs_distribution(self) -> bool:
        return bool(self.interval is not None or self.quantiles or self.thresholds)


def predicted_blocks(
    model: Any,
    predictor: Any,
    data: str,
    request: Request,
    roles: Roles,
    reading: Mapping[str, Any],
) -> Iterator[pl.DataFrame]:
    """The output, in the order of the input. Remarks on the input go to standard error.

    The `predictor` is the model, or its subjects' memberships.
    """
    options = FileOptions(**reading, habits=habits_of(model))
    wanted = [*model.feature_kinds_, *roles.values(), *request.keep]
    verbatim = request.keep_all or bool(request.keep)
    notes: dict[str, None] = {}
    novelty = _Novelty(model)
    for cells in read_cells(data, wanted, options, verbatim=verbatim, block_rows=BLOCK_ROWS):
        kept = list(dict.fromkeys(locate(request.keep, cells.frame.columns).values()))
        kept = cells.frame.columns if request.keep_all else kept
        table = table_like(model, cells, options, [], kinds_of(roles))
        notes.update(dict.fromkeys(table.notes))
        for start in range(0, table.frame.height, BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            rows = dataset_of(table.rows(block), roles)
            novelty.count(rows.whole())
            with warnings.catch_warnings():  # `novelty` counts those of all blocks.
                warnings.filterwarnings("ignore", ".* had no gap in training")
                columns = _columns(model, predictor, rows, request)
            copies = {f"input {n}" if n in columns else n: cells.frame[n][block] for n in kept}
            yield pl.DataFrame(copies | columns)
    warn(*notes, *novelty.remarks())


def _columns(model: Any, predictor: Any, rows: Dataset, request: Request) -> dict[str, Any]:
    if hasattr(model, "classes_"):
        probability = predictor.predict_proba(rows)
        labels = pl.Series(model.classes_.tolist())
        columns: dict[str, Any] = {"prediction": labels.gather(probability.argmax(axis=1))}
        for label, column in zip(model.classes_, probability.T, strict=True):
            columns[f"p_{level_name(label)}"] = column
    else:
        targets = model.target_names_
        columns = {
            name if len(targets) == 1 else f"{name}_{target}": column
            for name, values in _summaries(predictor, rows, request)
            for target, column in zip(targets, values.reshape(len(rows), -1).T, strict=True)
        }
    if request.expert:
        columns["expert"] = predictor.gate_proba(rows).argmax(axis=1) + 1
    return columns


def _summaries(model: Any, rows: Dataset, request: Request) -> Iterator[tuple[str, np.ndarray]]:
    if not request.needs_distribution:
        yield "prediction", model.predict(rows)
        return
    distribution = model.predict_distribution(rows)
    yield "prediction", distribution.mean()
    if request.interval is not None:
        yield from zip(("lower", "upper"), distribution.interval(request.interval), strict=True)
    for level in request.quantiles:
        yield f"q{level}", distribution.quantile(level)
    for threshold in request.thresholds:
        yield f"p_above_{level_name(threshold)}", distribution.sf(threshold)


class _Novelty:
    """Counts what training did not cover, where predictions deserve less trust."""

    def __init__(self, model: Any) -> None:
        self.encoder = model.model_.encoder
        self.rows = self.rows_outside = 0
        self.outside: Counter[str] = Counter()
        self.unseen: dict[str, str] = {}
        self.gaps: Counter[str] = Counter()
        self.empty = set(self.encoder.schema.names)

    def count(self, partition: Partition) -> None:
        X: Any = partition.native
        outside = self.encoder.outside_range(partition.values(self.encoder.schema))
        self.rows += X.height
        expected = zip(self.encoder.schema.names, self.encoder.had_gaps, strict=True)
        self.gaps += {name: X[name].null_count() for name, had_gaps in expected if not had_gaps}
        self.rows_outside += int(outside.any(axis=1).sum())
        self.empty -= {column.name for column in X if column.count()}
        for column, flags in zip(self.encoder.schema.columns, outside.T, strict=True):
            if flags.any():
                self.outside[column.name] += int(flags.sum())
                if column.kind == "category":
                    self.unseen.setdefault(column.name, X[column.name][int(flags.argmax())])

    def remarks(self) -> Iterator[str]:
        if self.empty:
            yield f"No row has a value for {listed(map(quoted, sorted(self.empty)))}."
        if self.gaps:
            where = listed(
                f"{quoted(name)} in {counted(n, 'row')}" for name, n in self.gaps.most_common()
            )
            yield f"Gaps where training had none, which get the column's mean: {where}."
        if self.rows_outside:
            where = listed(f"{quoted(name)} in {n:,}" for name, n in self.outside.most_common())
            total = counted(self.rows, "row")
            yield f"Outside the training range: {self.rows_outside:,} of {total} ({where})."
        for name, label in self.unseen.items():
            yield f"Column {quoted(name)} has unknown labels, such as {quoted(label)}."
