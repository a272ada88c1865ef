"""From a fitted neural estimator to an estimator of one small tree that imitates it."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from expertree import arguments as check
from expertree.core.tree import Tree
from expertree.data.dataset import Dataset, Partition
from expertree.data.profile import positions_within, sample_positions
from expertree.data.repeats import row_keys
from expertree.engine.rows import Rows, concatenate
from expertree.engine.threads import single_threaded_blas
from expertree.printing import counted
from expertree.solvers.sgd import distillation

SMALL = {"tree": 3, "expert_layers": (48, 32)}
FOR_MANY_OUTPUTS = {"tree": 2, "expert_layers": (128, 96)}
MANY_OUTPUTS = 8
"""From this many classes or targets, a narrow last layer is what limits the imitation."""

TRAINING = {
    **{"gate_layers": (16,), "activation": "relu", "n_members": 1, "optimizer": "auto"},
    **{"learning_rate": "auto", "dropout": 0.0, "cv": None, "checkpoint": None},
}

STEPS_FOR_EACH, STEP_RANGE = 5, (1_000, 8_000)
"""A relation that took the ensemble many steps to learn also takes many to imitate."""

MAX_ROWS, MAX_HELD_OUT, FEWEST_ROWS = 50_000, 2_000, 20


def distilled(estimator: Any, dataset: Dataset, options: dict[str, Any]) -> Any:
    """`options` are those arguments of `distill` that were given."""
    teacher, steps = estimator.model_, options.pop("steps", None)
    size = SMALL if teacher.family.n_targets < MANY_OUTPUTS else FOR_MANY_OUTPUTS
    student = clone(estimator).set_params(**(size | TRAINING | options))
    rng, compute = check.generator(student.random_state), student._compute
    rows, held_out = _split(_some_rows(estimator, dataset), rng)
    shape = replace(teacher.trees[0].architecture, tree=Tree.of(student.tree), activation="relu")
    if steps is None:
        steps = int(np.clip(STEPS_FOR_EACH * estimator.n_steps_, *STEP_RANGE))
    recipe = student._recipe(teacher, shape, None, rows.n_rows, is_whole=False)
    recipe = replace(recipe, max_steps=check.whole("steps", steps))
    with single_threaded_blas():
        fit = distillation.distill(teacher, recipe, rows, rng, compute, student.verbose)
        found = distillation.fidelity(teacher, fit.model, held_out, rng, compute)
    note = (
        f"Distilled from {counted(len(teacher.trees), 'tree')}. On "
        f"{counted(held_out.n_rows, 'row')} that it did not learn from, its predictions match "
        f"theirs with R² = {np.floor(1e3 * found.r_squared) / 1e3:.3f}, and its distribution with "
        f"a divergence of {found.divergence:.2g} nats."
    )
    return student._keep(replace(fit, fidelity=found.r_squared, notes=[note]))


def _some_rows(estimator: Any, dataset: Dataset) -> Rows:
    """All rows, or an even sample of a long table."""
    lengths = dataset.partitions.lengths
    if lengths is None:
        lengths = dataset.gather(len)
        dataset = replace(dataset, partitions=dataset.partitions._replace(lengths=lengths))
    positions = sample_positions(sum(lengths), MAX_ROWS)

    def sampled(partition: Partition) -> Rows:
        return estimator.model_.rows(partition).take(positions_within(partition, positions))

    rows = concatenate(dataset.gather(sampled))
    return rows.take(rows.weighted())


def _split(rows: Rows, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Rows to learn from, and a few others to measure the fidelity on. Copies stay together."""
    kinds = np.unique(row_keys(rows.X), return_inverse=True)[1]
    if rows.n_rows < FEWEST_ROWS or not kinds.any():
        raise ValueError(
            f"distill needs at least {FEWEST_ROWS} rows that are not all alike, and is best given "
            f"all the training rows. X has {rows.n_rows}."
        )
    n_kinds = kinds.max() + 1
    is_held_out = rng.permutation(n_kinds)[kinds] < np.clip(n_kinds // 16, 1, MAX_HELD_OUT)
    return rows.take(np.flatnonzero(~is_held_out)), rows.take(np.flatnonzero(is_held_out))
