"""Which actions a log of transitions has anything to say about.

The value of an action that was never tried in a state is a guess, and taking the best of several
guesses only raises it. So a classifier learns the logging policy, and the agent keeps to the
actions that it gives a fair chance (discrete BCQ: Fujimoto et al., 2019).
"""

from collections.abc import Sequence

import numpy as np

from expertree.core import summaries
from expertree.core.arrays import map_arrays
from expertree.core.ensemble import Member, components
from expertree.core.families import Categorical
from expertree.core.initialize import random_params
from expertree.core.mixture import Architecture, Batch
from expertree.core.objectives import likelihood
from expertree.core.response import Response
from expertree.core.tree import Tree
from expertree.engine.rows import Rows
from expertree.solvers.sgd import optimizers
from expertree.solvers.sgd.minibatch import Batches, Trainer, train
from expertree.solvers.sgd.steps import Method
from expertree.solvers.sgd.stopping import Annealing

LEAST_SHARE = 0.03
"""An action is supported if its chance is at least this share of the likeliest action's."""

MAX_STEPS, MAX_HELD_OUT = 3_000, 4_000


def fit_policy(
    like: Member, inputs: np.ndarray, actions: np.ndarray, rng: np.random.Generator
) -> Member:
    """A network for P(action | inputs), which starts from the embedding of the tree `like`."""
    n_actions = like.architecture.family.n_targets
    model = Architecture(Tree(), Categorical(n_actions), "relu")
    start = random_params(model, inputs.shape[1], (64, 64), (), rng, like.params.embedding)
    rows = Rows(inputs, Response(np.eye(n_actions, dtype=np.float32)[actions]))
    order, n_held_out = rng.permutation(len(inputs)), min(MAX_HELD_OUT, len(inputs) // 8 + 1)
    held_out = rows.take(order[:n_held_out], np.float32).batch()

    def log_loss(trainers: Sequence[Trainer]) -> float:
        mixture = components(model, trainers[0].params, held_out)
        return -summaries.log_density(model.family, mixture, held_out.Y).mean()

    trainer = Trainer(
        Method(model, likelihood, optimizers.adam),
        map_arrays(lambda array: array.astype(np.float32), start),
        optimizers.Settings(),
        rows,
        Batches(order[min(n_held_out, len(order) - 1) :], 128, rng, seamless=True),
    )
    train([trainer], stopping := Annealing(0.005, MAX_STEPS, log_loss), show_progress=False)
    [trainer.state] = stopping.best_states
    return Member(model, trainer.params)


def supported(policy: Member, inputs: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Those of the `allowed` actions (m, actions) that the logging policy often took."""
    scores = components(policy.architecture, policy.params, Batch(inputs.T)).z[0].T
    scores = np.where(allowed, scores, -np.inf)
    return allowed & (scores >= scores.max(axis=1, keepdims=True) + np.log(LEAST_SHARE))
