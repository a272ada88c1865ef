"""`expertree explain`, and the report that `fit` can write too."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from expertree.cli.options import (
    DATA_HELP,
    Exposure,
    Model,
    Offset,
    Report,
    Target,
    Trials,
    Weights,
    option,
    reads_a_table,
)
from expertree.cli.paths import check_outputs
from expertree.cli.terminal import say, warn

if TYPE_CHECKING:
    import numpy as np

    from expertree.data.dataset import Dataset
    from expertree.explain.explanation import Explanation
    from expertree.io.reading import Table

Compare = Literal["refit", "unseen", "none"]
COMPARE_HELP = (
    "How the report gets held-out rows: refit a copy of the model to most of DATA, take DATA as "
    "unseen by the model, or make no comparison. [default: refit]"
)


@reads_a_table
def explain(
    model_file: Model,
    data: Annotated[str | None, typer.Argument(metavar="[DATA]", help=DATA_HELP)] = None,
    *,
    report: Report = None,
    row: Annotated[
        list[int] | None, option("Explain this row, counted from 1. Repeatable.", "N", min=1)
    ] = None,
    segments: Annotated[
        Path | None, option("Write each subject's segment, for a model with groups.", "FILE")
    ] = None,
    compare: Annotated[Compare | None, option(COMPARE_HELP)] = None,
    target: Target = None,
    weights: Weights = None,
    groups: Annotated[
        str | None, option("The column of subjects, if it has another name here.", "COL")
    ] = None,
    offset: Offset = None,
    exposure: Exposure = None,
    trials: Trials = None,
    reading: dict[str, Any],
) -> None:
    """Describe a model's regimes, rules and experts, or why a row got its prediction."""
    from expertree.cli.rows import given, load_model, memberships_of
    from expertree.estimators.comparison import comparison_of

    check_outputs([model_file, data], [report, segments])
    if unused := ([] if report else given(compare=compare)):
        raise ValueError(f"--{next(iter(unused))} is for --report.")
    roles = given(
        sample_weight=weights, groups=groups, offset=offset, exposure=exposure, trials=trials
    )
    if data is None and (
        roles or given(row=row, segments=segments, compare=compare, target=target, **reading)
    ):
        raise ValueError("Without DATA there are no rows, and only --report can be given.")
    model = load_model(model_file)
    whys: list[Any]
    if data is None:
        explanation, whys, rows = model.explain(), [], None
    else:
        explanation, whys, rows = _on_file(model, data, target, roles, row or [], reading)
    if compare in ("refit", "unseen") and rows is not None and not rows.has_targets:
        raise ValueError(f"--compare needs the target, {', '.join(model.target_names_)}.")
    if groups and not (report or explanation.segments):
        raise ValueError("--groups is for --report, or for the segments of a linear model.")
    if segments:
        from expertree.io.writing import write_table

        write_table([memberships_of(model, rows).table], segments)
    say("\n\n".join(map(str, whys or [explanation])))
    if report:
        comparison = None
        if rows is not None and rows.has_targets and compare != "none":
            if compare != "unseen":
                warn("Fitting a copy to most of the rows, to score it on the rest (see --compare).")
            comparison = comparison_of(model, rows, unseen=compare == "unseen")
        _write(explanation, report, comparison, whys)


def report_on_fit(
    saved: Any, scored: Any, table: Table, rows: Dataset, held_out: np.ndarray, path: Path
) -> None:
    """Explain the `saved` model, and compare the `scored` one on the rows that it did not see."""
    from expertree.estimators.comparison import comparison_on

    comparison = comparison_on(scored, rows, held_out) if held_out.any() else None
    _write(_explanation(saved, rows, table), path, comparison, [])


def _on_file(
    model: Any,
    data: str,
    targets: list[str] | None,
    roles: dict[str, str],
    wanted: list[int],
    reading: dict[str, Any],
) -> tuple[Explanation, list[Any], Dataset]:
    """The explanation on a file, with or without the target, and that of each wanted row."""
    from expertree.cli.rows import check_targets, dataset_of, kinds_of, roles_for
    from expertree.data.extras import EXTRAS
    from expertree.io.cells import FileOptions, read_cells
    from expertree.io.reading import habits_of, table_like
    from expertree.io.spelling import matches
    from expertree.printing import counted

    check_targets(model, targets)
    options, roles = FileOptions(**reading, habits=habits_of(model)), roles_for(model) | roles
    cells = next(read_cells(data, [*model.feature_kinds_, *roles.values()], options))
    columns, trained = cells.frame.columns, model.model_.extras
    roles = {
        role: name
        for role, name in trained.items()
        if name and matches(name, columns) and not EXTRAS[role].is_feature
    } | roles
    if not targets and all(matches(name, columns) for name in model.target_names_):
        targets = model.target_names_
    if max(wanted, default=0) > cells.frame.height:
        raise ValueError(
            f"There is no row {max(wanted)}: DATA has {counted(cells.frame.height, 'row')}."
        )

    table = table_like(model, cells, options, targets or [], kinds_of(roles))
    warn(*table.notes)
    rows = dataset_of(table, roles, model)
    explanation, numbers = _explanation(model, rows, table), table.numbers
    if all(number in numbers for number in wanted):
        return explanation, [explanation.why(number) for number in wanted], rows
    # A row without a target is missing from the table, but has a prediction all the same.
    every = table_like(model, cells, options, [], kinds_of(roles))
    blind = _explanation(model, dataset_of(every, roles, model), every)
    return explanation, [(explanation if n in numbers else blind).why(n) for n in wanted], rows


def _explanation(model: Any, rows: Dataset, table: Table) -> Explanation:
    return model.explain(rows, row_numbers=table.numbers.to_numpy())


def _write(explanation: Explanation, path: Path, comparison: Any, whys: list[Any]) -> None:
    from expertree.explain.report import write_report

    write_report(explanation, path, comparison, whys)
    say(f"Wrote {path}")
