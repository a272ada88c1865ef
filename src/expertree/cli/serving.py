"""`expertree distill` and `expertree export`."""

from pathlib import Path
from typing import Annotated, Any

from expertree.cli.options import (
    Data,
    Exposure,
    Model,
    Offset,
    Trials,
    Weights,
    option,
    reads_a_table,
    tree_shape,
)
from expertree.cli.paths import check_outputs, unused
from expertree.cli.terminal import say, warn


@reads_a_table
def distill(
    model_file: Model,
    data: Data,
    *,
    out: Annotated[Path | None, option("[default: a new MODEL-small.npz]", "FILE")] = None,
    tree: Annotated[str | None, option("Children per level, as 4 or 2x3.", "SHAPE")] = None,
    width: Annotated[
        list[int] | None, option("The units of a hidden layer. Repeatable.", "N", min=1)
    ] = None,
    steps: Annotated[int | None, option("The gradient steps.", "N", min=1)] = None,
    weights: Weights = None,
    offset: Offset = None,
    exposure: Exposure = None,
    trials: Trials = None,
    reading: dict[str, Any],
) -> None:
    """Train one small, fast tree to imitate a neural model. DATA is best its training rows."""
    from expertree.cli.cache import keep_compiled_code
    from expertree.cli.rows import dataset_of, kinds_of, load_model, roles_for
    from expertree.io.reading import read_table

    out = out or unused(model_file.with_name(f"{model_file.stem}-small.npz"))
    check_outputs([model_file, data], [out])
    if not hasattr(model := load_model(model_file), "distill"):
        raise ValueError(f"{model_file} holds a linear model, which is one small tree already.")
    roles = roles_for(model, sample_weight=weights, offset=offset, exposure=exposure, trials=trials)
    table = read_table(data, aside=kinds_of(roles), like=model, **reading)
    warn(*table.notes)
    keep_compiled_code()
    shape = tree and tree_shape(tree)
    small = model.distill(dataset_of(table, roles), tree=shape, expert_layers=width, steps=steps)
    small.save(out)
    say(*small.notes_, f"Saved {out}")


def export(
    model_file: Model,
    *,
    out: Annotated[Path | None, option("[default: a new MODEL.onnx]", "FILE")] = None,
    quantile: Annotated[
        list[float] | None, option("Add a quantile, such as 0.1. Repeatable.", "LEVEL")
    ] = None,
) -> None:
    """Write a model as an ONNX graph, which predicts without Python."""
    from expertree.loading import load

    out = out or unused(model_file.with_suffix(".onnx"))
    check_outputs([model_file], [out])
    model = load(model_file)
    if not hasattr(model, "export") or (quantile and not hasattr(model, "predict_distribution")):
        what = "has no quantiles" if hasattr(model, "export") else "cannot be exported"
        raise ValueError(f"{model_file} holds a {type(model).__name__}, which {what}.")
    model.export(out, **({"quantiles": quantile} if quantile else {}))
    say(f"Wrote {out} ({out.stat().st_size / 1000:,.0f} kB)")
