"""Training the members of an ensemble side by side.

Some members leave out the rows of a fold, so that their pooled prediction can be scored and
calibrated there. The others train on every row, and follow the same schedule.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from expertree.core.ensemble import Components, Ensemble, Member
from expertree.engine.pages import Pages
from expertree.engine.prediction import Compute
from expertree.engine.rows import Rows
from expertree.solvers.sgd.minibatch import Batches, Trainer, train
from expertree.solvers.sgd.recipe import Recipe
from expertree.solvers.sgd.stopping import Annealing
from expertree.solvers.sgd.validation import Fold, Validation


@dataclass(frozen=True)
class Job:
    """Training rows, validation folds and run options for one fit."""

    rows: Rows
    folds: Sequence[Fold]
    rng: np.random.Generator
    early_stopping: bool
    calibrate: bool
    deadline: float  # On the clock of time.monotonic.
    compute: Compute
    pages: Pages | None = None  # Of a table that is larger than memory. `rows` is the first.


class EnsembleRun:
    """The members of one ensemble in training, and their stopping rule."""

    def __init__(self, recipe: Recipe, job: Job, n_members: int, is_shipped: bool = True) -> None:
        self.recipe, self.job = recipe, job
        # Half of the members are validated. A small table has three folds, and so needs more.
        n_validated = max(
            min(n_members, 4), n_members - n_members // (2 if len(job.folds) == 1 else 4)
        )
        folds = job.folds[-max(1, n_validated // 2) :]
        self.validation = Validation(recipe, folds, job.calibrate, job.compute)
        self.per_fold = n_validated // len(folds) if folds else 0
        self._trained_on = [fold.train for fold in folds for _ in range(self.per_fold)]
        # Members that stop short of the latest rows only guide the others, and are not shipped.
        is_stale = is_shipped and any(fold.is_later for fold in folds)
        self._n_stale = len(self._trained_on) * is_stale
        n_members += self._n_stale
        self._trained_on += [job.rows.weighted()] * (n_members - len(self._trained_on))

        self.trainers = []
        for n, rng in enumerate(job.rng.spawn(n_members)):
            index = self._trained_on[n]
            start = recipe.start(job.rows, index, n, rng)
            self.trainers.append(
                recipe.trainer(recipe.model, start, job.rows, index, rng, job.compute.device)
            )
        self.stopping = Annealing(
            recipe.learning_rate, recipe.max_steps, anneal=recipe.is_tuned, deadline=job.deadline
        )
        if job.pages:
            self.stopping.longest_round = max(16, job.rows.n_rows // recipe.batch_size)

    def train(self, show_progress: bool | None, between_rounds: Callable[[], None]) -> None:
        def after_round() -> None:
            between_rounds()
            self._read_next_page()

        def score(_: Sequence[Trainer]) -> float:
            return self.validation.calibrated_score(self.held_out())

        self._read_next_page()  # A restored run is further on in the table.
        self.stopping.score = score if self.job.early_stopping and self.validation.folds else None
        try:
            train(self.trainers, self.stopping, self.job.compute.n_jobs, show_progress, after_round)
        finally:
            self.stopping.score = None  # The cycle would keep the rows in memory.

    def best_members(self) -> Ensemble:
        """Go back to the best step so far, and give the members there."""
        for trainer, state in zip(self.trainers, self.stopping.best_states, strict=False):
            trainer.state = state
        return self._pool(self.trainers[self._n_stale :])

    def held_out(self) -> Components:
        """The present prediction for each held-out row, by the members that have not seen it."""
        starts = range(0, len(self.validation.folds) * self.per_fold, self.per_fold)
        return self.validation.predict(
            [self._pool(self.trainers[start : start + self.per_fold]) for start in starts]
        )

    def _pool(self, trainers: Sequence[Trainer]) -> Ensemble:
        return tuple(Member(self.recipe.model, one.params, 1 / len(trainers)) for one in trainers)

    def _read_next_page(self) -> None:
        """Each round reads the next page of a long table. The first holds the held-out rows."""
        n_rounds = len(self.stopping.curve)
        if not self.job.pages or not n_rounds:
            return
        number = n_rounds % len(self.job.pages)
        page = self.job.pages[number] if number else self.job.rows
        for n, (trainer, own) in enumerate(zip(self.trainers, self._trained_on, strict=True)):
            index = page.weighted() if number else own
            rng = np.random.default_rng([n_rounds, n])
            trainer.rows, trainer.batches = page, Batches(index, trainer.batches.size, rng, True)
