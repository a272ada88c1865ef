"""`expertree fit`: its options, and what they mean for the reader and the estimator."""

import ast
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from expertree.cli.explain import report_on_fit
from expertree.cli.options import (
    Below,
    Data,
    Entry,
    Event,
    Exposure,
    Offset,
    Report,
    Trials,
    Upper,
    Weights,
    option,
    reads_a_table,
    tree_shape,
)
from expertree.cli.paths import check_outputs, unused
from expertree.cli.terminal import say

Names = list[str] | None


@reads_a_table
def fit(
    data: Data,
    *,
    target: Annotated[list[str], option("The column to predict. Repeatable.", "COL")],
    model: Annotated[
        Literal["neural", "linear", "mlp"],
        typer.Option(help="Neural experts, linear experts with standard errors, or one network."),
    ] = "neural",
    out: Annotated[
        Path | None, option("The model file. [default: a new model.npz]", "FILE")
    ] = None,
    report: Report = None,
    task: Annotated[
        Literal["regression", "classification"] | None, option("[default: from the target]")
    ] = None,
    ignore: Annotated[Names, option("Leave a column out. Repeatable.", "COL")] = None,
    feature: Annotated[Names, option("Use only the columns named so. Repeatable.", "COL")] = None,
    category: Annotated[Names, option("Read a column as labels. Repeatable.", "COL")] = None,
    weights: Weights = None,
    groups: Annotated[
        str | None, option("A column whose rows belong together. '' for none.", "COL")
    ] = None,
    time: Annotated[
        str | None, option("The column of times, to forecast. '' for none.", "COL")
    ] = None,
    offset: Offset = None,
    exposure: Exposure = None,
    trials: Trials = None,
    event: Event = None,
    below: Below = None,
    upper: Upper = None,
    entry: Entry = None,
    tree: Annotated[
        str | None, option("Children per level, as 4 or 2x3, or auto.", "SHAPE")
    ] = None,
    family: Annotated[str | None, option("The experts' density, such as poisson.", "NAME")] = None,
    scale: Annotated[str | None, option("expert, shared, input or a fixed sigma.", "HOW")] = None,
    expert_feature: Annotated[Names, option("A column for the experts. Repeatable.", "COL")] = None,
    gate_feature: Annotated[Names, option("A column for the gates. Repeatable.", "COL")] = None,
    formula: Annotated[
        str | None, option("The linear experts' terms, as 'a * b'.", "TERMS")
    ] = None,
    gate_formula: Annotated[str | None, option("The linear gates' terms.", "TERMS")] = None,
    l1: Annotated[
        str | None, option("A lasso penalty for linear models, or auto.", "N|auto")
    ] = None,
    order: Annotated[
        Names, option("An ordered class, from the lowest. Repeatable.", "LABEL")
    ] = None,
    members: Annotated[int | None, option("Trees in the ensemble.", "N", min=1)] = None,
    class_weight: Annotated[Literal["balanced"] | None, option("Count classes equally.")] = None,
    settings: Annotated[
        Names, typer.Option("--set", metavar="NAME=VALUE", help="Any other estimator parameter.")
    ] = None,
    holdout: Annotated[
        float | None,
        option("The share of rows to score on. [default: 0.2]", "SHARE", min=0, max=0.9),
    ] = None,
    holdout_last: Annotated[
        bool, typer.Option("--holdout-last", help="Score on the last rows, for a time series.")
    ] = False,
    refit: Annotated[bool | None, option("Whether to fit again on all rows after scoring.")] = None,
    max_time: Annotated[float | None, option("A limit on all fitting.", "SECONDS")] = None,
    checkpoint: Annotated[Path | None, option("Where a killed fit resumes from.", "FILE")] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The random seed.")] = 0,
    jobs: Annotated[int | None, option("Threads. [default: all cores]", "N")] = None,
    device: Annotated[Literal["cpu", "gpu"] | None, option("Where to compute.")] = None,
    reading: dict[str, Any],
) -> None:
    """Fit a model to a table, score it on held-out rows and save it."""
    from expertree.cli import training
    from expertree.cli.cache import keep_compiled_code
    from expertree.cli.long_parquet import LongParquet
    from expertree.cli.rows import dataset_of, given, kinds_of
    from expertree.core.families import Ordinal
    from expertree.data.sources import Scratch
    from expertree.io.layout import locate
    from expertree.io.reading import read_table, remembered_formats

    out = out or unused(Path("model.npz"))
    check_outputs([data], [out, checkpoint, report])
    roles = given(
        sample_weight=weights,
        groups=groups or None,
        offset=offset,
        exposure=exposure,
        trials=trials,
        event=event,
        below=below,
        upper=upper,
        entry=entry,
    )
    if order and family not in (None, "ordinal"):
        raise ValueError(f"--order is for ordered classes, and not for --family {family}.")
    if order or family == "ordinal":
        task = task or "classification"
    elif task is None and (
        roles.keys() - {"sample_weight", "groups"}
        or family not in (None, "bernoulli", "categorical")
    ):
        task = "regression"
    # These need all rows at hand.
    long = None if report or class_weight else LongParquet.at(data)
    table = (long.sample if long else partial(read_table, data, censored=True))(
        target,
        task=task,
        features=feature or (),
        ignore=ignore or (),
        categories=category or (),
        aside=kinds_of(roles),
        **reading,
    )
    say(*table.summary())
    if twice := roles.keys() & table.censoring.keys():
        raise ValueError(f"The target's cells say which are censored, so leave out --{min(twice)}.")
    roles |= table.censoring
    if not table.features:
        raise ValueError("No column is left to predict from. Name some with --feature.")

    table, roles = training.with_dependence(
        table, roles, time, groups is None, [*(feature or ()), *(category or ())], holdout_last
    )

    def columns(names: Names) -> Names:
        return (
            None
            if names is None
            else list(locate([n for n in names if n], table.features).values())
        )

    parameters = given(
        tree=tree and tree_shape(tree),
        family=Ordinal(order=order) if order else family,
        formula=formula,
        gate_formula=gate_formula,
        l1=l1 and _value(l1),
        scale=scale and _value(scale),
        expert_features=columns(expert_feature),
        gate_features=columns(gate_feature),
        n_members=members,
        class_weight=class_weight,
        max_time=max_time,
        checkpoint=checkpoint and str(checkpoint),
        random_state=seed,
        n_jobs=jobs,
        device=device,
    ) | dict(map(_setting, settings or []))
    estimator = training.estimator_for(model, table.task, parameters, roles)
    if model != "linear":
        keep_compiled_code()
    with ExitStack() as stack:
        if long:  # Beside the model, as the system's folder for scratch files is often in memory.
            rows = long.dataset(table, roles, reading, stack.enter_context(Scratch(out.parent)))
        else:
            rows = dataset_of(table, roles)
        if holdout_last and not roles.keys() & {"time", "groups"}:
            rows = training.in_file_order(rows)
        held_out = training.held_out_rows(rows, table.task, holdout, None if holdout_last else seed)
        formats = remembered_formats(table)
        scored, saved = training.train(estimator, rows, held_out, refit, formats, out)
    if report:
        report_on_fit(saved, scored, table, rows, held_out, report)


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--set takes NAME=VALUE, such as alpha=0, not {text!r}.")
    return name.strip().replace("-", "_"), _value(value)


def _value(text: str) -> Any:
    """A Python literal, or else the text itself."""
    try:
        return ast.literal_eval(text.title() if text in ("true", "false", "none") else text)
    except ValueError, SyntaxError:
        return text
