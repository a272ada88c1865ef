"""Stopping rules for the mini-batch driver."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from expertree.solvers.sgd.minibatch import Trainer
from expertree.solvers.sgd.steps import State

MAX_RETRIES = 4
"""A tree that diverges at a sixteenth of the rate will not be saved by a lower one."""

WARM_UP_STEPS = 32
"""A fresh optimiser's first steps are large, so the rate rises over this many."""

PATIENCE = 0.6
"""A run waits for a better score for at least this share of the steps that led to its best."""

SMALL_GAIN = 0.002
"""A score that is better by less than this earns no more patience."""

CLEAR_LOSS = 0.16
"""The score of a numeric target that is worse than the best by this much has clearly overfitted."""

LARGE_JITTER = 0.1
"""A score that rises by this much and comes back is held up by the steps' noise. That is usual
where targets have little noise of their own, and only the cool-down removes it."""

CLOSE_FIT = 4.0
"""A score that has fallen by more than this has little noise left. Such fits improve in spurts,
so patience grows with the square of the fall."""


@dataclass
class OneRound:
    """Take the given steps and stop. If a tree diverges, try again at half the rates."""

    rates: np.ndarray
    retries: int = 0
    progress: float = 0.0
    _states: list[State] = field(default_factory=list)

    def next_rates(self, trainers: Sequence[Trainer]) -> np.ndarray | None:
        if not self.progress:
            self.progress, self._states = 1.0, [trainer.state for trainer in trainers]
            return self.rates
        if not any(trainer.has_diverged() for trainer in trainers):
            return None
        if not self.retries:
            raise ValueError("Training diverged on these rows, so the model was left as it was.")
        _restore(trainers, self._states)
        self.rates, self.retries = self.rates / 2, self.retries - 1
        return self.rates


@dataclass(frozen=True)
class Patience:
    """How long to wait for a better held-out score."""

    steps: int = 200
    is_relative: bool = False  # Whether gains are shares of the score, as a log loss's are.
    to_beat: tuple[int, float] = (0, math.inf)  # The best step and score of a pilot run.

    def is_spent(self, curve: Sequence[tuple[int, float, float]], best: float) -> bool:
        """`curve` has each round's step, loss and score."""
        (step, _, latest), (pilot_step, pilot_score) = curve[-1], self.to_beat
        is_behind = best > pilot_score and step < 2.5 * pilot_step  # Stronger decay is slower.
        if is_behind or _is_within_jitter(curve):
            return False
        gain = SMALL_GAIN * (abs(best) if self.is_relative else 1)
        good_step = next(at for at, _, score in curve if not score > best + gain)
        least = float(self.steps)
        if not self.is_relative:
            least = 100 if latest > best + CLEAR_LOSS else least
            least *= max(1.0, (curve[0][2] - best) / CLOSE_FIT) ** 2
        return step - good_step >= max(least, PATIENCE * good_step)


@dataclass
class Annealing:
    """Hold the rate while the held-out score improves, then go back to the best and cool down.

    The cool-down is `cool_down` times as long as the run up to it, and takes the rate to 0 in a
    straight line. The best state is kept throughout. Without `score`, the last is the best.
    Without `anneal`, the rate is constant. A round in which a tree diverges is taken again at
    half the rate. `on_best` is given the rates that led from one best step to the next.
    """

    rate: float
    max_steps: int
    score: Callable[[Sequence[Trainer]], float] | None = None
    anneal: bool = True
    deadline: float = math.inf  # On the clock of time.monotonic.
    longest_round: int = 2048
    patience: Patience = Patience()
    cool_down: float = 0.5
    on_best: Callable[[np.ndarray], None] | None = None

    rates: np.ndarray = field(default_factory=lambda: np.zeros(0))  # Of each step so far.
    step: int = 0
    best_step: int = 0
    best_score: float = math.inf
    best_states: list[State] = field(default_factory=list)
    curve: list[tuple[int, float, float]] = field(default_factory=list)  # Step, loss, score.
    cooling: tuple[int, int] | None = None  # The first and the last step of the cool-down.
    retries: int = 0
    was_hurried: bool = False  # Whether the deadline cut training short.
    last_states: list[State] = field(default_factory=list)  # From before the running round.
    round: int = 0  # Its number of steps.
    _round_began: float = field(default_factory=time.monotonic)
    _step_seconds: float = 0.0

    @property
    def progress(self) -> float:
        return self.step / (self.cooling[1] if self.cooling else self.max_steps)

    @property
    def has_overfitted(self) -> bool:
        """Whether the score was at its best well before the end of the full rate."""
        return self.cooling is not None and self.cooling[0] < self._last_warm_step

    def next_rates(self, trainers: Sequence[Trainer]) -> np.ndarray | None:
        if self.round and any(trainer.has_diverged() for trainer in trainers):
            self._retry(trainers)
        else:
            self._judge(trainers)
        affordable = self._affordable_steps()
        if self.cooling is None and affordable <= (self.step / 2 if self.anneal else 0):
            self.was_hurried = True
        if self.cooling is None and (self.was_hurried or self._has_stalled()):
            if not self.anneal:
                return None
            if self.step > 1.2 * self.best_step and not _is_within_jitter(self.curve):
                _restore(trainers, self.best_states)
                self.step = self.best_step
            length = min(
                self.cool_down * max(self.step, 64), self.max_steps - self.step, affordable
            )
            self.cooling = self.step, self.step + int(length)
        end = self.cooling[1] if self.cooling else self._last_warm_step
        if self.step >= end or affordable < 1:
            return None

        self.last_states = [trainer.state for trainer in trainers]
        length = max(16, self.step // 6) if self.score else max(256, self.step // 6)
        if self.deadline < math.inf:
            length = math.ceil(min(length, max(16, self.step), affordable / 3))
        self.round = min(length, self.longest_round, end - self.step)
        self._round_began = time.monotonic()
        steps = self.step + np.arange(self.round)
        rates = np.full(len(steps), self.rate)
        if self.anneal:
            rates *= np.minimum(1, (steps + 1) / min(WARM_UP_STEPS, 1 + self.max_steps / 10))
            rates *= (end - steps) / (end - self.cooling[0]) if self.cooling else 1
        self.rates = np.append(self.rates[: self.step], rates)
        return rates

    @property
    def _last_warm_step(self) -> int:
        return math.ceil(self.max_steps / (1 + self.cool_down)) if self.anneal else self.max_steps

    def _judge(self, trainers: Sequence[Trainer]) -> None:
        self.step += self.round
        loss = float(np.mean([one.mean_losses() for one in trainers])) if self.round else math.nan
        score = self.score(trainers) if self.score else math.nan
        self.curve.append((self.step, loss, score))
        # The best of many jittery scores is lucky, and a cooled state owes nothing to luck.
        is_cooled = self.cooling is not None and self.step == self.cooling[1]
        allowance = _jitter(self.curve) if is_cooled else 0.0
        if self.score is None or score < self.best_score + allowance or not self.best_states:
            if self.on_best and self.step > self.best_step:
                self.on_best(self.rates[self.best_step : self.step])
            self.best_step, self.best_score = self.step, score
            self.best_states = [trainer.state for trainer in trainers]

    def _has_stalled(self) -> bool:
        return self.step >= self._last_warm_step or (
            self.score is not None and self.patience.is_spent(self.curve, self.best_score)
        )

    def _affordable_steps(self) -> float:
        """How many more steps fit before the deadline, at the last round's pace."""
        now = time.monotonic()
        if len(self.curve) > 2:  # The first round is mostly compiling.
            self._step_seconds = (now - self._round_began) / self.round
        if not self.round:
            return math.inf
        return max(0.0, self.deadline - now) / max(self._step_seconds, 1e-6)

    def _retry(self, trainers: Sequence[Trainer]) -> None:
        self.retries += 1
        if self.retries > MAX_RETRIES:
            raise ValueError(
                f"Training diverged, even at a learning rate of {self.rate:.3g}. Lower "
                "learning_rate, or let the estimator scale the data (preprocess=True)."
            )
        _restore(trainers, self.last_states)
        self.rate /= 2


def _jitter(curve: Sequence[tuple[int, float, float]]) -> float:
    """The most that the score has risen and come back, or 0 if that is not large."""
    scores = np.array([score for _, _, score in curve])
    before, after = np.fmin.accumulate(scores), np.fmin.accumulate(scores[::-1])[::-1]
    jitter = np.fmax.reduce(scores - np.maximum(before, after))
    return float(jitter) if jitter > LARGE_JITTER else 0.0


def _is_within_jitter(curve: Sequence[tuple[int, float, float]]) -> bool:
    """Whether the score jumps about, and is now no further from its best than it has jumped."""
    scores = [score for _, _, score in curve]
    return bool(scores[-1] < np.fmin.reduce(scores) + 1.5 * _jitter(curve))


def _restore(trainers: Sequence[Trainer], states: Sequence[State]) -> None:
    for trainer, state in zip(trainers, states, strict=True):
        trainer.state = state
