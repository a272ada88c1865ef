"""Fitting a value function to a batch of targets, as each round of fitted value iteration does."""

import numpy as np

from expertree.core.arrays import Array, namespace
from expertree.core.families import Family, Response
from expertree.core.layers import Dense
from expertree.core.mixture import Architecture, Forward, Params, Signal, blend
from expertree.core.objectives import squared_error
from expertree.engine.rows import Rows
from expertree.solvers.sgd import optimizers
from expertree.solvers.sgd.minibatch import Batches, Trainer, train
from expertree.solvers.sgd.steps import Method
from expertree.solvers.sgd.stopping import Annealing

RATE = 0.1
"""Targets and states are standardised, and the rate cools to 0, so it can be this high."""

BATCH_SIZE = 128


def fit_values(
    model: Architecture,
    params: Params,
    rows: Rows,
    n_steps: int,
    moves_gates: bool,
    rng: np.random.Generator,
) -> Params:
    """Lower the squared error of the output, from `params` on. A NaN in Y is an unknown target."""
    level, spread = np.nanmean(rows.Y), np.nanstd(rows.Y)
    spread = spread if spread > 1e-9 * abs(level) else abs(level) or 1.0
    W, b = params.experts[-1]
    # While all slopes are 0 nothing was learned, and the targets' mean is a better start.
    start = Dense(W / spread, (b - level) / spread * W.any())
    trainer = Trainer(
        Method(model, _known_error if moves_gates else _known_error_of_experts, optimizers.adam),
        params._replace(experts=(*params.experts[:-1], start)),
        optimizers.Settings(epsilon=1e-5),  # Or experts far from all rows would move as fast.
        rows._replace(response=Response((rows.Y - level) / spread)),
        Batches(np.arange(rows.n_rows), BATCH_SIZE, rng, seamless=True),
    )
    train([trainer], Annealing(RATE, n_steps), show_progress=False)
    *hidden, (W, b) = trainer.params.experts
    return trainer.params._replace(experts=(*hidden, Dense(W * spread, b * spread + level)))


def _known_error(family: Family, values: Forward, Y: Array, share: Array) -> tuple[Array, Signal]:
    xp = namespace(Y)
    targets = xp.where(xp.isnan(Y), blend(values.log_prior, values.z), Y)
    return squared_error(family, values, targets, share)


def _known_error_of_experts(
    family: Family, values: Forward, Y: Array, share: Array
) -> tuple[Array, Signal]:
    loss, signal = _known_error(family, values, Y, share)
    return loss, signal._replace(u=0 * signal.u)
