"""scikit-learn's stopping rule: epochs at a set rate, until the loss or a score stops improving."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from expertree.core.mixture import Params
from expertree.solvers.sgd.minibatch import Trainer

MIN_RATE = 1e-6


@dataclass
class Plateau:
    """Stop after more than `patience` epochs in a row that gain less than `tolerance`.

    The "adaptive" schedule divides the rate by 5 instead, and "invscaling" lowers it after every
    epoch, to first_rate / (rows_seen + 1) ** power.
    """

    rate: float
    first_rate: float
    schedule: str
    power: float
    max_epochs: int
    tolerance: float
    patience: float
    n_rows: int
    score: Callable[[Params], float] | None = None  # Higher is better. Without it, −loss counts.
    say: Callable[[str], None] | None = None

    best: float = -math.inf
    best_params: Params | None = None
    stalled: int = 0
    rows_seen: int = 0
    has_converged: bool = False
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    _round: int = 0

    @property
    def progress(self) -> float:
        return len(self.losses) / self.max_epochs

    def next_rates(self, trainers: Sequence[Trainer]) -> np.ndarray | None:
        (trainer,) = trainers
        if self._round:
            for loss in trainer.mean_losses(self._round):
                self._end_epoch(trainer, loss)
        if self.has_converged or len(self.losses) >= self.max_epochs:
            return None
        # Short epochs run together, as many as cannot change what happens next.
        certain = (
            1 if self.score or self.schedule == "invscaling" else self.patience - self.stalled + 1
        )
        at_once = trainer.steps_at_once // trainer.batches.per_epoch
        self._round = int(max(1, min(certain, at_once, self.max_epochs - len(self.losses))))
        return np.full(self._round * trainer.batches.per_epoch, self.rate)

    def _end_epoch(self, trainer: Trainer, loss: float) -> None:
        self.losses.append(loss)
        self.rows_seen += self.n_rows
        merit = -loss
        if self.say:
            self.say(f"Iteration {len(self.losses)}, loss = {loss:.8f}")
        if self.score:
            params = trainer.params
            self.scores.append(merit := self.score(params))
            if merit > self.best:
                self.best_params = params
            if self.say:
                self.say(f"Validation score: {merit:f}")
        self.stalled = self.stalled + 1 if merit < self.best + self.tolerance else 0
        self.best = max(self.best, merit)

        if self.schedule == "invscaling":
            self.rate = self.first_rate / (self.rows_seen + 1) ** self.power
        if self.stalled > self.patience:
            self.has_converged = self.schedule != "adaptive" or self.rate <= MIN_RATE
            if not self.has_converged:
                self.rate, self.stalled = self.rate / 5, 0
            if self.say:
                outcome = "Stopping." if self.has_converged else f"The rate is now {self.rate:g}."
                self.say(f"No gain above tol for {self.patience} epochs. {outcome}")
