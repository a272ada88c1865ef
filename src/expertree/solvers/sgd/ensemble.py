"""Training the members of an ensemble side by side.

Some members leave out the rows of a fold, so that their pooled prediction can be scored and
calibrated there. The others train on every row. They follow as far as the best step so far, and
so never take the steps that are spent on waiting for a better one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from expertree.core.ensemble import Components, Ensemble, Member
from expertree.engine.pages import Pages
from expertree.engine.prediction import Compute
from expertree.engine.rows import Rows
from expertree.solvers.sgd.minibatch import Batches, Trainer, train
from expertree.solvers.sgd.recipe import Recipe
from expertree.solvers.sgd.stopping import MAX_RETRIES, Annealing, OneRound, Patience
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

    def __init__(
        self, recipe: Recipe, job: Job, patience: Patience, is_pilot: bool = False
    ) -> None:
        self.recipe, self.job, n_members = recipe, job, recipe.n_members
        # A pair on each fold shows how far members disagree.
        n_validated = min(n_members, 2 * len(job.folds))
        folds = job.folds[-max(1, n_validated // 2) :]
        self.validation = Validation(recipe, folds, job.calibrate, job.compute)
        self.per_fold = n_validated // len(folds) if folds else 0
        self._trained_on = [fold.train for fold in folds for _ in range(self.per_fold)]
        # Members that stop short of the latest rows only guide the others, and are not shipped.
        is_stale = not is_pilot and any(fold.is_later for fold in folds)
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
        self.stopping.patience = patience
        if is_pilot:
            self.stopping.cool_down = 0
        if job.pages:
            self.stopping.longest_round = max(16, job.rows.n_rows // recipe.batch_size)

    def train(self, show_progress: bool | None, between_rounds: Callable[[], None]) -> None:
        def after_round() -> None:
            between_rounds()
            self._read_next_page()

        def score(_: Sequence[Trainer]) -> float:
            return self.validation.calibrated_score(self.held_out())

        def follow(rates: np.ndarray) -> None:
            train(followers, OneRound(rates, MAX_RETRIES), job.compute.n_jobs, show_progress=False)

        job, stopping = self.job, self.stopping
        self._read_next_page()  # A restored run is further on in the table.
        stopping.score = score if job.early_stopping and self.validation.folds else None
        # A page is read once for all members, and a deadline leaves no time to catch up.
        may_lag = stopping.score and not job.pages and job.deadline == math.inf
        n_leaders = self.per_fold * len(self.validation.folds) if may_lag else len(self.trainers)
        leaders, followers = self.trainers[:n_leaders], self.trainers[n_leaders:]
        stopping.on_best = follow if followers else None
        try:
            train(leaders, stopping, job.compute.n_jobs, show_progress, after_round)
        finally:
            stopping.score = stopping.on_best = None  # The cycles would keep the rows in memory.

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
