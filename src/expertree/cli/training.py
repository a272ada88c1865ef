"""The course of `expertree fit`: hold rows out, fit, score, fit again, save."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import typer
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

import expertree
from expertree.cli.dependence import subject_column, time_column
from expertree.cli.paths import unused
from expertree.cli.rows import Roles
from expertree.cli.terminal import say, warn
from expertree.data.dataset import Dataset, Partition
from expertree.data.splitting import hold_out
from expertree.explain.scores import score_lines, scores_and_losses
from expertree.io.layout import locate
from expertree.io.reading import Table
from expertree.io.spelling import matches
from expertree.printing import counted, quoted

_FEWEST_ROWS = 10  # below this, no row can be spared for a score
_MOST_HELD_OUT = 20_000  # by default; more would not sharpen the score
_WORTH_REFITTING = 0.05  # the held-out share from which a second fit gains anything


def with_dependence(
    table: Table,
    roles: Roles,
    time: str | None,
    may_find_subjects: bool,
    chosen: list[str],
    holds_out_last: bool,
) -> tuple[Table, dict[str, str]]:
    """Add the time or the subjects that new rows will not share with these, and say so.

    Without a `time`, one is looked for. Columns that were `chosen` as features stay features.
    """
    if time:
        name = locate([time], table.frame.columns)[time]
        if table.formats[name].kind not in ("date", "number"):
            raise ValueError(f"--time needs dates or numbers, and {quoted(name)} holds neither.")
        features = table.features if name in table.features else [name, *table.features]
        left_out = {other: why for other, why in table.left_out.items() if other != name}
        return replace(table, features=features, left_out=left_out), {**roles, "time": name}
    if "groups" in roles:
        return table, dict(roles)
    subject = subject_column(table) if may_find_subjects and not holds_out_last else None
    if subject and not matches(subject, chosen) and len(table.features) > 1:
        say(
            f"Column {quoted(subject)} seems to name subjects, so it is no feature, and whole "
            "subjects are held out. If new rows will be of these subjects, give --groups ''."
        )
        features = [name for name in table.features if name != subject]
        return replace(table, features=features), {**roles, "subject": subject}
    if time is None and (found := time_column(table)):
        say(
            f"Column {quoted(found)} seems to be the time, so the latest rows are held out. If new "
            "rows will not lie in the future, give --time ''."
        )
        return table, {**roles, "time": found}
    return table, dict(roles)


def in_file_order(rows: Dataset) -> Dataset:
    """With each row's position as its time."""

    def timed(some: Partition) -> Partition:
        return replace(some, extras={**some.extras, "time": some.start + np.arange(len(some))})

    return replace(rows.mapped(timed), extras={**rows.extras, "time": None})


def estimator_for(model: str, task: str | None, parameters: dict[str, Any], roles: Roles) -> Any:
    """The estimator that the options describe. An option that it lacks is an error."""
    name = "HME" if model == "linear" else "NeuralHME"
    estimator = getattr(expertree, name + ("Regressor" if task == "regression" else "Classifier"))()
    known = estimator.get_params()
    lacking = [name for name in parameters if name not in known]
    lacking += [r for r in roles if r != "subject" and not has_fit_parameter(estimator, r)]
    if model == "mlp":
        lacking += [name for name in ("tree", "gate_features") if name in parameters]
        is_normal = task == "regression" and "family" not in parameters
        one_network = {"tree": 1, "n_members": 1} | ({"scale": "shared"} if is_normal else {})
        parameters = one_network | parameters
    if lacking:
        raise ValueError(f"--model {model} has no option {lacking[0]!r} for {task}.")
    return estimator.set_params(**parameters)


def held_out_rows(
    rows: Dataset, task: str | None, share: float | None, seed: int | None
) -> np.ndarray:
    """Which rows to score on. Without a `seed`, they are the last."""
    if share is None:
        share = 0 if len(rows) < _FEWEST_ROWS else min(0.2, _MOST_HELD_OUT / len(rows))
    return hold_out(rows, task == "classification", share, seed)


def train(
    estimator: Any,
    rows: Dataset,
    held_out: np.ndarray,
    refit: bool | None,
    file_format: Mapping[str, Any],
    out: Path,
) -> tuple[Any, Any]:
    """Fit, print the score and save. Ctrl-C saves the best model so far beside `out`.

    Gives the model that did not see the `held_out` rows, and the saved one.
    """
    total, scored = counted(len(rows), "row"), held_out.any()
    training = rows.where(~held_out) if scored else rows
    if refit is None:
        refit = held_out.sum() >= _WORTH_REFITTING * len(rows)
    models = _stages(estimator) if scored and refit else [estimator]
    try:
        say(f"Fitting {type(estimator).__name__} to {counted(len(training), 'row')}.")
        # A fit's warnings are among its notes, which are printed at the end.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            models[0].fit(training, None)
        if scored:
            model = models[0].model_
            test = model.all_rows(rows.where(held_out), strict=False)
            say(f"Scores on {_held_out_in_words(rows, held_out)}, unseen by the fit:")
            say(*score_lines(scores_and_losses(model, test, estimator._compute)[0]))
        else:
            say("No rows were held out, so there is no score.")
        if len(models) > 1:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                models[1].fit(rows, None)
            say(f"Refitted on all {total}.")
        elif scored:
            say(f"Not refitted on all {total}: the saved model is the one that was scored.")
    except KeyboardInterrupt:
        # A finished fit on most of the rows beats a partial one on all of them.
        _rescue(models[0], file_format, out)
        raise typer.Exit(130) from None
    _save(models[-1], file_format, out)
    say(*models[-1].notes_, f"Saved {out}")
    return models[0], models[-1]


def _held_out_in_words(rows: Dataset, held_out: np.ndarray) -> str:
    text = counted(int(held_out.sum()), "held-out row")
    if role := next((name for name in ("groups", "subject") if name in rows.extras), None):
        labels = np.concatenate(rows.where(held_out).gather(lambda some: some.extras[role]))
        noun = "whole group" if role == "groups" else "new subject"
        return f"{text} in {counted(len(np.unique(labels)), noun)}"
    time = rows.extras.get("time")
    return f"{text}, the latest by {quoted(time)}" if time else text


def _stages(estimator: Any) -> list[Any]:
    """The model to score and the final one. They share the time, but not a checkpoint."""
    parameters = estimator.get_params()
    if parameters.get("max_time"):
        estimator.set_params(max_time=parameters["max_time"] / 2)
    trial = clone(estimator)
    if parameters.get("checkpoint"):
        trial.set_params(checkpoint=f"{parameters['checkpoint']}.holdout")
    return [trial, estimator]


def _save(model: Any, file_format: Mapping[str, Any], path: Path) -> None:
    model._keep(replace(model._fitted, model=replace(model.model_, file_format=file_format)))
    model.save(path)


def _rescue(model: Any, file_format: Mapping[str, Any], out: Path) -> None:
    if not model.__sklearn_is_fitted__():
        warn("Interrupted before there was a model to save.")
        return
    path = unused(out.with_stem(f"{out.stem}-interrupted"))
    _save(model, file_format, path)
    warn(f"Interrupted. Saved the best model so far as {path}")
