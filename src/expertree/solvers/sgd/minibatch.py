"""The mini-batch driver: trees learn side by side, in rounds, until a stopping rule is content."""

import copy
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from expertree.core.arrays import map_arrays, named_arrays
from expertree.core.mixture import Params
from expertree.engine.progress import progress_bar
from expertree.engine.rows import Rows
from expertree.engine.threads import has_cluster, map_cluster, thread_map
from expertree.engine.xla import compiled, computing_on
from expertree.solvers.sgd.optimizers import Settings
from expertree.solvers.sgd.steps import (
    MASK_SHIFTS,
    Method,
    State,
    first_state,
    mask_shapes,
    run_steps,
)

PADDING = -1
"""The index that fills up a short batch. Its row gets no weight."""


class Batches:
    """Row indices, batch after batch, in a new order for each epoch if there is an `rng`.

    An epoch ends with a short batch, or with `seamless` runs on into the next.
    """

    def __init__(self, index: np.ndarray, size: int, rng: Any, seamless: bool = False) -> None:
        self.index, self.rng, self.seamless = index, rng, seamless
        # Tables smaller than a batch share a few compiled sizes.
        self.size = size if seamless else min(size, 32 * math.ceil(len(index) / 32))
        self.per_epoch = math.ceil(len(index) / self.size)
        self.n_taken, self._waiting = 0, index[:0]

    def take(self, count: int) -> np.ndarray:
        """The next batches (count, size)."""
        parts, wanted = [self._waiting], count * self.size
        padding = np.full(0 if self.seamless else -len(self.index) % self.size, PADDING)
        for _ in range(math.ceil((wanted - len(self._waiting)) / (len(self.index) + len(padding)))):
            if self.rng is not None:
                self.index = self.rng.permutation(self.index)
            parts += [self.index, padding]
        queue = np.concatenate(parts) if len(parts) > 1 else self._waiting
        self.n_taken, self._waiting = self.n_taken + count, queue[wanted:]
        return queue[:wanted].reshape(count, self.size)


class Trainer:
    """One tree in training. It computes in the precision of the parameters it starts from.

    `steps_at_once` is the most steps in one compiled call, which interrupts have to wait for.
    """

    def __init__(
        self,
        method: Method,
        start: Params | State,
        settings: Settings,
        rows: Rows,
        batches: Batches,
        device: str = "cpu",
        noise: np.ndarray | None = None,
        steps_at_once: int = 256,
    ) -> None:
        self.method, self.rows, self.batches = method, rows, batches
        self.device, self.noise = device, noise
        params = start.params if isinstance(start, State) else start
        self.dtype = params.experts[0].weight.dtype
        self.settings = settings
        if not isinstance(start, State):
            with computing_on(device, self.dtype == np.float64):
                start = first_state(method, start)
        self.state = start
        self.losses = self.sizes = np.zeros(0)  # Of each batch of the last round.

        step_size = batches.size * max(
            rows.X.shape[1], sum(W.size for W, _ in params.experts) >> 12
        )
        self.steps_at_once = min(steps_at_once, 2 ** max(0, 21 - step_size.bit_length()))

    @property
    def params(self) -> Params:
        """The weights to predict with, in NumPy."""
        state = self.state
        return map_arrays(np.array, state.params if state.average is None else state.average)

    def paused(self) -> State:
        """The state in NumPy, to go on from later. Pickling JAX's arrays would round them."""
        import jax

        return jax.tree.map(np.asarray, self.state)

    def advance(self, rates: np.ndarray, halt: threading.Event | None = None) -> None:
        """Take one step at each learning rate."""
        run, results = compiled(run_steps, self.method), list[tuple[Any, np.ndarray]]()
        settings = np.array(self.settings, self.dtype)
        with computing_on(self.device, self.dtype == np.float64):
            for start in range(0, len(rates), self.steps_at_once):
                part = rates[start : start + self.steps_at_once]
                index = self.batches.take(len(part))
                batches, padded_rates = self._gather(index), self._padded(part.astype(self.dtype))
                if results:  # Gathering overlapped the last call; now wait for it.
                    results[-1][0].block_until_ready()
                if halt is not None and halt.is_set():
                    return
                self.state, losses = run(
                    self.state, batches, padded_rates, np.int32(len(part)), settings, self.noise
                )
                results.append((losses, (index != PADDING).sum(axis=1)))
        self.losses = np.concatenate([np.asarray(losses)[: len(n)] for losses, n in results])
        self.sizes = np.concatenate([n for _, n in results])

    def mean_losses(self, n_parts: int = 1) -> list[float]:
        """The mean loss in each of `n_parts` equal parts of the last round."""
        losses, sizes = self.losses.reshape(n_parts, -1), self.sizes.reshape(n_parts, -1)
        with np.errstate(all="ignore"):
            return ((losses * sizes).sum(axis=1) / sizes.sum(axis=1)).tolist()

    def has_diverged(self) -> bool:
        arrays = named_arrays(self.state.params)
        return not (np.isfinite(self.losses).all() and all(np.isfinite(a).all() for _, a in arrays))

    def _gather(self, index: np.ndarray) -> Rows:
        flat = index.reshape(-1)
        is_real = flat != PADDING
        rows = self.rows.take(np.where(is_real, flat, flat[0]), self.dtype)
        weight = is_real.astype(self.dtype) if rows.weight is None else rows.weight * is_real
        return map_arrays(
            lambda part: self._padded(part.reshape(*index.shape, *part.shape[1:])),
            Rows(rows.X, rows.response, weight, rows.offset),
        )

    def _padded(self, steps: np.ndarray) -> np.ndarray:
        """Always the same number of steps, so that one shape is compiled."""
        if len(steps) == self.steps_at_once:
            return steps
        padded = np.empty((self.steps_at_once, *steps.shape[1:]), steps.dtype)
        padded[: len(steps)] = steps
        return padded


def dropout_noise(
    rate: float, params: Params, batch_size: int, rng: np.random.Generator
) -> np.ndarray | None:
    """The vector that a trainer cuts its dropout masks from."""
    sizes = [math.prod(shape) for shape in mask_shapes(params, batch_size)]
    if not rate or not sizes:
        return None
    kept = rng.random(max(sizes) + MASK_SHIFTS, np.float32) >= rate
    return (kept / (1 - rate)).astype(params.experts[0].weight.dtype)


class Stopping(Protocol):
    """A rule for how fast and how long to learn."""

    @property
    def progress(self) -> float:
        """The share of the longest possible training that is done."""

    def next_rates(self, trainers: Sequence[Trainer]) -> np.ndarray | None:
        """Look at the trainers, and give each step of the next round its rate, or None to stop."""


def train(
    trainers: Sequence[Trainer],
    stopping: Stopping,
    n_jobs: int | None = None,
    show_progress: bool | None = None,
    between_rounds: Callable[[], None] = lambda: None,
) -> None:
    """Run rounds until `stopping` ends them. After an interrupt, every trainer's state is whole."""
    halt, is_remote = threading.Event(), len(trainers) > 1 and has_cluster()
    with thread_map(n_jobs, len(trainers)) as each, progress_bar(show_progress) as report:
        try:
            while (rates := stopping.next_rates(trainers)) is not None:
                report(stopping.progress)
                if is_remote:
                    _advance_on_cluster(trainers, rates)
                else:
                    list(each(lambda trainer: trainer.advance(rates, halt), trainers))
                between_rounds()
        finally:
            halt.set()


def _advance_on_cluster(trainers: Sequence[Trainer], rates: np.ndarray) -> None:
    """The trainers travel without their rows, which are the same for all."""
    travellers = [copy.copy(trainer) for trainer in trainers]
    for traveller in travellers:
        del traveller.rows
    results = map_cluster(_advanced, travellers, rates, *trainers[0].rows)
    for trainer, result in zip(trainers, results, strict=True):
        vars(trainer).update(vars(result))


def _advanced(traveller: Trainer, rates: np.ndarray, *rows: Any) -> Trainer:
    trainer = copy.deepcopy(traveller)  # Dask runs a task again if its worker dies.
    trainer.rows = Rows(*rows)
    trainer.advance(rates)
    del trainer.rows
    return trainer
