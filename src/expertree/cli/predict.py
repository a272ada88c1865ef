"""`expertree predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from expertree.cli.options import Data, Exposure, Model, Offset, Trials, option, reads_a_table
from expertree.cli.paths import check_outputs


@reads_a_table
def predict(
    model_file: Model,
    data: Data,
    *,
    interval: Annotated[
        float | None, option("Add the ends of a central interval, such as 0.9.", "SHARE")
    ] = None,
    quantile: Annotated[
        list[float] | None, option("Add a quantile, such as 0.1. Repeatable.", "LEVEL")
    ] = None,
    above: Annotated[
        list[float] | None, option("Add the probability that y > C. Repeatable.", "C")
    ] = None,
    expert: Annotated[bool, typer.Option("--expert", help="Add the likeliest expert.")] = False,
    history: Annotated[
        str | None, option("Earlier rows with targets, which show each subject's segment.", "DATA")
    ] = None,
    groups: Annotated[str | None, option("The column of subjects, for --history.", "COL")] = None,
    keep: Annotated[
        list[str] | None, option("Copy an input column to the output. Repeatable.", "COL")
    ] = None,
    keep_all: Annotated[bool, typer.Option("--keep-all", help="Copy every input column.")] = False,
    out: Annotated[
        Path | None, option("A .csv, .tsv, .gz, .parquet or .xlsx file. [default: stdout]", "FILE")
    ] = None,
    offset: Offset = None,
    exposure: Exposure = None,
    trials: Trials = None,
    reading: dict[str, Any],
) -> None:
    """Write one row of predictions for each row of a table."""
    from expertree.cli.predictions import Request, predicted_blocks
    from expertree.cli.rows import dataset_of, kinds_of, load_model, memberships_of, roles_for
    from expertree.io.reading import read_table
    from expertree.io.writing import write_table

    out = None if str(out) == "-" else out
    check_outputs([model_file, data, history], [out])
    model = load_model(model_file)
    request = Request(interval, quantile or [], above or [], expert, keep or [], keep_all)
    if hasattr(model, "classes_") and (request.needs_distribution or offset or exposure or trials):
        raise ValueError(
            "This model predicts classes. --interval, --quantile, --above, --offset, --exposure "
            "and --trials are for numbers."
        )
    roles = roles_for(model, offset=offset, exposure=exposure, trials=trials)
    if groups and not history:
        raise ValueError("--groups is for --history.")
    predictor = model
    if history:
        roles |= {"groups": name} if (name := groups or model.model_.extras.get("groups")) else {}
        past = read_table(
            history, model.target_names_, aside=kinds_of(roles), like=model, **reading
        )
        predictor = memberships_of(model, dataset_of(past, roles, model))
    write_table(predicted_blocks(model, predictor, data, request, roles, reading), out)
