"""Distillation: one small tree that is trained on an ensemble's predictions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from expertree.core import summaries
from expertree.core.arrays import map_arrays
from expertree.core.embedding import Embedding, embedding_forward, network_gates
from expertree.core.ensemble import Member
from expertree.core.imitation import imitation, imitation_targets
from expertree.core.mixture import Architecture, Bounds
from expertree.core.predictive import Calibration
from expertree.data.synthetic import synthetic_rows
from expertree.engine.prediction import Compute
from expertree.engine.rows import Rows, concatenate
from expertree.engine.threads import row_blocks
from expertree.model import Model
from expertree.solvers.sgd.fit import NeuralFit
from expertree.solvers.sgd.minibatch import train
from expertree.solvers.sgd.optimizers import muon
from expertree.solvers.sgd.recipe import Recipe
from expertree.solvers.sgd.stopping import Annealing

BATCH_SIZE = 256
EPOCHS = 10
"""Over the made-up rows. One costs as much to label as to learn from five times."""

MAX_CELLS = 2**25
"""The most features of all made-up rows together."""

WEIGHT_DECAY, MAX_WAVES = 0.02, 4


class Fidelity(NamedTuple):
    """How closely a student follows its teacher."""

    r_squared: float  # Of its means or probabilities.
    divergence: float  # KL(teacher ‖ student), in nats for each row.


def distill(
    teacher: Model,
    recipe: Recipe,
    rows: Rows,
    rng: np.random.Generator,
    compute: Compute,
    show_progress: bool | None,
) -> NeuralFit:
    """Train the recipe's tree on rows near these, whose X holds the user's columns."""
    plain, (student, embedding) = _plain(teacher), _with_fewer_waves(teacher, recipe.model, rows)
    count = min(recipe.max_steps * BATCH_SIZE // EPOCHS, MAX_CELLS // len(plain.encoder.features))
    made = synthetic_rows(plain.encoder, rows, count, rng)
    blocks = map(made.take, row_blocks(count, 2**15))
    lessons = concatenate([_labelled(plain, student, some, rng, compute) for some in blocks])
    n_waves = len(embedding.network[0].weight) if embedding and embedding.network else 0
    recipe = replace(
        recipe,
        n_embedded=n_waves if embedding else None,
        objective=imitation,
        bounds=_bounds(teacher),
        batch_size=BATCH_SIZE,
        weight_decay=WEIGHT_DECAY,
        tuned_optimizer=muon,
    )
    last = lessons.response._replace(value=lessons.Y[:, -plain.family.n_targets :])
    start = recipe.start(lessons._replace(response=last), index := np.arange(count), 0, rng)
    # The teacher's embedding has already found each column's detail, and each label's place.
    start = start._replace(embedding=embedding)
    trainer = recipe.trainer(recipe.model, start, lessons, index, rng, compute.device)
    stopping = Annealing(recipe.learning_rate, recipe.max_steps, cool_down=2.0)
    train([trainer], stopping, compute.n_jobs, show_progress)

    known = teacher.uncertainty
    student = replace(
        student,
        trees=(Member(recipe.model, trainer.params),),
        calibration=Calibration(),
        uncertainty=known and known._replace(dof=np.full(recipe.model.tree.n_leaves, np.inf)),
    )
    return NeuralFit(student, stopping.step, np.reshape(stopping.curve, (-1, 3)))


def fidelity(
    teacher: Model, student: Model, rows: Rows, rng: np.random.Generator, compute: Compute
) -> Fidelity:
    """On rows that the student has not learned from."""
    family, share = teacher.family, rows.weights / rows.weights.sum()
    theirs, ours = (_plain(model).mixtures(rows, compute) for model in (teacher, student))
    p, q = (summaries.mean(family, mixture).astype(float) for mixture in (theirs, ours))
    error, variance = ((p - q) ** 2 @ share).sum(), ((p.T - p @ share).T ** 2 @ share).sum()
    if family.has_classes:
        p, q = (teacher.target.decode(mean.T) + 1e-12 for mean in (p, q))
        ratios = (p * np.log(p / q)).sum(axis=1)
    else:
        draws = summaries.sample(family, theirs, 1 + 20_000 // rows.n_rows, rng).transpose(1, 2, 0)
        logs = [[summaries.log_density(family, one, y) for y in draws] for one in (theirs, ours)]
        ratios = np.subtract(*logs).mean(axis=0)
    return Fidelity(
        float(1 - error / max(variance, error, 1e-300)), max(0.0, float(ratios @ share))
    )


def _plain(model: Model) -> Model:
    """Without what is added for gaps and for the future, which the student takes over as it is."""
    return replace(model, uncertainty=None, forecast=None)


def _with_fewer_waves(
    teacher: Model, shape: Architecture, rows: Rows
) -> tuple[Model, Embedding | None]:
    """The teacher's embedding, with waves only for the inputs whose fine detail it uses.

    Waves take most of a small tree's time. Those inputs have to lead, so the features move.
    """
    params, encoder = teacher.trees[0].params, teacher.encoder
    is_restricted = (shape.expert_inputs, shape.gate_inputs) != (None, None)
    if params.embedding is None or not params.embedding.network or is_restricted:
        return teacher, params.embedding
    scale, network, table = params.embedding
    X = encoder.transform(rows.X[:: 1 + rows.n_rows // 2_000]).T
    waves = embedding_forward(params.embedding, X)[1][-1].Z  # (inputs, values, m)
    waves = network_gates(params.embedding) * waves
    first = params.experts[0].weight[..., len(scale) : len(scale) + waves[..., 0].size]
    detail = np.zeros(len(waves))
    for j, W in enumerate(np.split(first, len(waves), axis=-1)):
        parabolas = np.vander(X[j], 3)  # What the experts follow well enough by themselves.
        detail[j] = (
            (W @ (waves[j].T - parabolas @ np.linalg.lstsq(parabolas, waves[j].T)[0]).T) ** 2
        ).mean()
    kept = np.argsort(-detail, kind="stable")[: MAX_WAVES * teacher.family.n_targets]
    order = np.append(kept, np.delete(np.arange(len(X)), kept))
    embedding = Embedding(scale[order[: len(scale)]], map_arrays(lambda a: a[kept], network), table)
    return replace(teacher, encoder=encoder.reordered(order)), embedding


def _labelled(
    teacher: Model, student: Model, rows: Rows, rng: np.random.Generator, compute: Compute
) -> Rows:
    Y = imitation_targets(teacher.family, teacher.mixtures(rows, compute), rng).T
    rows = student.encoded(rows._replace(response=rows.response._replace(value=Y)))
    rows = rows.take(slice(None), np.float32)
    return rows._replace(X=np.ascontiguousarray(rows.X))


def _bounds(teacher: Model) -> Bounds | None:
    """The teacher's, with room for what calibration and pooling add."""
    bounds, log_floor = teacher.trees[0].params.bounds, teacher.calibration.log_floor
    if bounds is None:
        return None
    floor = bounds.floor.copy()
    if log_floor is not None:
        floor[: len(log_floor)] = log_floor
    return bounds._replace(floor=floor - 0.5, cap=bounds.cap + 1)
