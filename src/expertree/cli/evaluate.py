"""`expertree evaluate`."""

import json
from typing import Annotated, Any

import typer

from expertree.cli.options import (
    Below,
    Data,
    Entry,
    Event,
    Exposure,
    Model,
    Offset,
    Target,
    Trials,
    Upper,
    Weights,
    reads_a_table,
)
from expertree.cli.terminal import say, warn


@reads_a_table
def evaluate(
    model_file: Model,
    data: Data,
    *,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    target: Target = None,
    weights: Weights = None,
    offset: Offset = None,
    exposure: Exposure = None,
    trials: Trials = None,
    event: Event = None,
    below: Below = None,
    upper: Upper = None,
    entry: Entry = None,
    reading: dict[str, Any],
) -> None:
    """Score a model on rows whose target is known."""
    from expertree.cli.rows import check_targets, dataset_of, kinds_of, load_model, roles_for
    from expertree.explain.scores import score_lines, scores_and_losses
    from expertree.io.reading import read_table
    from expertree.printing import counted

    model = load_model(model_file)
    check_targets(model, target)
    known = {"sample_weight": weights, "offset": offset, "exposure": exposure, "trials": trials}
    roles = roles_for(model, True, **known, event=event, below=below, upper=upper, entry=entry)
    targets = target or model.target_names_
    table = read_table(data, targets, aside=kinds_of(roles), like=model, **reading)
    rows = model.model_.all_rows(dataset_of(table, roles, model), strict=False)
    warn(*table.notes)
    scores = scores_and_losses(model.model_, rows, model._compute)[0]
    if as_json:
        # JSON has no NaN, which R² is when the target does not vary.
        text = json.dumps({"rows": rows.n_rows, **scores})
        say(json.dumps(json.loads(text, parse_constant=lambda _: None)))
    else:
        say(f"Scores on {counted(rows.n_rows, 'row')}:", *score_lines(scores))
