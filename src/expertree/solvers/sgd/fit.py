"""Fitting a neural HME: a whole ensemble at once, or one pass over some more rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from expertree.core.ensemble import Member
from expertree.core.mixture import Params
from expertree.core.predictive import Calibration
from expertree.engine.prediction import Compute
from expertree.engine.rows import Rows
from expertree.engine.threads import single_threaded_blas
from expertree.model import Model
from expertree.solvers import Resumable
from expertree.solvers.bounds import with_ceiling
from expertree.solvers.sgd.ensemble import EnsembleRun, Job
from expertree.solvers.sgd.minibatch import train
from expertree.solvers.sgd.pilot import planned_runs
from expertree.solvers.sgd.recipe import Recipe
from expertree.solvers.sgd.snapshot import restore, snapshot
from expertree.solvers.sgd.stacking import finished, representative_first
from expertree.solvers.sgd.steps import State
from expertree.solvers.sgd.stopping import WARM_UP_STEPS, OneRound

SETTLING_STEPS = 200
"""In a stream, the tuned recipe's rate falls as 1/√(1 + steps / this), to a tenth of its start."""


@dataclass(frozen=True)
class NeuralFit:
    """A neural model, and what is known of its training."""

    model: Model
    n_steps: int
    curve: np.ndarray  # (rounds, 3): the step, the training loss and the held-out score.
    fidelity: float | None = None
    notes: list[str] = field(default_factory=list)
    # After a pass over a stream, each member's state under the name of its optimiser.
    paused: Mapping[str, list[State]] = field(default_factory=dict)


def fit(
    model: Model,
    recipe: Recipe,
    job: Job,
    checkpoint: Resumable,
    show_progress: bool | None,
    on_interrupt: Callable[[NeuralFit], object],
) -> NeuralFit:
    """Train the pilot runs and then the ensemble. Ctrl-C hands over the best model so far."""

    def result(run: EnsembleRun) -> NeuralFit:
        trees, calibration = finished(run)
        trees, fidelity = representative_first(trees, job.rows)
        trained, stopping = replace(model, trees=trees, calibration=calibration), run.stopping
        return NeuralFit(trained, stopping.best_step, np.reshape(stopping.curve, (-1, 3)), fidelity)

    def best() -> EnsembleRun:
        """A pilot run may still be ahead of an ensemble that was cut short."""
        return min(begun, key=lambda run: run.stopping.best_score)

    def save() -> None:
        checkpoint.offer(lambda: list(map(snapshot, begun)))

    options = job.early_stopping, job.calibrate, job.rng.bit_generator.state
    saved = list(checkpoint.resume(recipe, job.rows, job.folds, options) or [])
    begun: list[EnsembleRun] = []
    with single_threaded_blas():
        try:
            for run in planned_runs(recipe, job):
                begun.append(run)
                if saved:
                    restore(run, saved.pop(0))
                if not saved:  # Else it had ended.
                    run.train(show_progress, save)
        except KeyboardInterrupt:
            if begun:
                on_interrupt(result(best()))
            raise
        found = result(best() if begun[-1].stopping.was_hurried else begun[-1])
    checkpoint.discard()
    return found


def untrained(model: Model, recipe: Recipe, rows: Rows, rng: np.random.Generator) -> NeuralFit:
    """Random members, for a stream to start from."""
    trees = tuple(
        Member(recipe.model, recipe.start(rows, rows.weighted(), n, own), 1 / recipe.n_members)
        for n, own in enumerate(rng.spawn(recipe.n_members))
    )
    return NeuralFit(replace(model, trees=trees), 0, np.zeros((0, 3)))


def fit_more(earlier: NeuralFit, recipe: Recipe, rows: Rows, compute: Compute) -> NeuralFit:
    """One pass over the rows for every member."""
    trees, done = earlier.model.trees, earlier.n_steps
    starts: Sequence[State | Params] = [tree.params for tree in trees]
    starts = [_with_room(start, rows) for start in earlier.paused.get(recipe.optimizer, starts)]
    trainers = [
        recipe.trainer(
            tree.architecture,
            start,
            rows,
            rows.weighted(),
            np.random.default_rng([done, n]),
            compute.device,
        )
        for n, (tree, start) in enumerate(zip(trees, starts, strict=True))
    ]
    steps = np.arange(trainers[0].batches.per_epoch)
    rates = np.full(len(steps), recipe.learning_rate)
    if recipe.is_tuned:
        rates *= np.minimum(1, (int(trainers[0].state.step) + steps + 1) / WARM_UP_STEPS)
        rates *= np.maximum(0.1, (1 + (done + steps) / SETTLING_STEPS) ** -0.5)
    train(trainers, OneRound(rates), compute.n_jobs, show_progress=False)
    trees = tuple(old._replace(params=new.params) for old, new in zip(trees, trainers, strict=True))
    # These were measured on other weights, and on earlier rows.
    model = replace(earlier.model, trees=trees, calibration=Calibration(), forecast=None)
    paused = {recipe.optimizer: [trainer.paused() for trainer in trainers]}
    return NeuralFit(model, done + len(steps), earlier.curve, None, earlier.notes, paused)


def _with_room(start: State | Params, rows: Rows) -> State | Params:
    """Later rows of a stream may be larger than any before."""

    def raised(params: Params) -> Params:
        if params.bounds is None or params.bounds.ceiling is None:
            return params
        return params._replace(bounds=with_ceiling(params.bounds, rows))

    if isinstance(start, Params):
        return raised(start)
    average = start.average and raised(start.average)
    return start._replace(params=raised(start.params), average=average)
