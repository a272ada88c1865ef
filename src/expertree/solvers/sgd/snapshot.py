"""An ensemble between two rounds, as plain values and arrays, for a checkpoint."""

from typing import Any

import numpy as np

from expertree.solvers.sgd.ensemble import EnsembleRun

_NUMBERS = (
    "rate",
    "rates",
    "step",
    "best_step",
    "best_score",
    "curve",
    "cooling",
    "retries",
    "round",
)


def snapshot(run: EnsembleRun) -> dict[str, Any]:
    import jax

    stopping, trainers = run.stopping, run.trainers
    groups = [one.state for one in trainers], stopping.best_states, stopping.last_states
    return {
        "stopping": {name: getattr(stopping, name) for name in _NUMBERS},
        "states": [[list(map(np.asarray, jax.tree.leaves(s))) for s in group] for group in groups],
        "rounds": [(one.losses, one.sizes, one.batches.n_taken) for one in trainers],
    }


def restore(run: EnsembleRun, saved: dict[str, Any]) -> None:
    """Bring a new run, made from the same recipe, rows and seed, to where `saved` was."""
    import jax

    stopping, trainers = run.stopping, run.trainers
    vars(stopping).update(saved["stopping"])
    nesting = jax.tree.structure(trainers[0].state)
    states, stopping.best_states, stopping.last_states = (
        [jax.tree.unflatten(nesting, leaves) for leaves in group] for group in saved["states"]
    )
    for trainer, state, (losses, sizes, n_taken) in zip(
        trainers, states, saved["rounds"], strict=True
    ):
        trainer.state, trainer.losses, trainer.sizes = state, losses, sizes
        trainer.batches.take(n_taken)  # Draws the same shuffles again.
