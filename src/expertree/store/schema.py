"""Format 2: every field that the file of a fitted HME holds.

The keys below are the format. To change one, raise the version and add a migration.
"""

from typing import Any

from expertree.core.embedding import Embedding
from expertree.core.ensemble import Member
from expertree.core.layers import Dense
from expertree.core.linear.layout import Layout
from expertree.core.linear.prior import Baseline, Prior
from expertree.core.mixture import Architecture, Bounds, Params
from expertree.core.predictive import Calibration, Forecast, Uncertainty
from expertree.data.encoding import Encoder, Feature
from expertree.data.schema import Column, Schema
from expertree.data.targets import ClassTarget, NumericTarget, Target
from expertree.model import Model
from expertree.solvers.em.growth import Step
from expertree.solvers.em.iteration import Memory
from expertree.solvers.em.online import Stream
from expertree.solvers.em.result import Criteria, LinearFit, SolverState
from expertree.solvers.em.uncertainty import Covariance
from expertree.solvers.sgd.fit import NeuralFit
from expertree.solvers.td.network import ReturnNetwork
from expertree.store.codecs import (
    ARRAY,
    FAMILY,
    FINITE,
    FLAG,
    NUMBER,
    TEXT,
    TREE,
    VALUE,
    WHOLE,
    Codec,
    optional,
    record,
    sequence,
)

TEXTS, POSITIONS = sequence(TEXT), sequence(WHOLE)

COLUMN = record(Column, name=TEXT, kind=TEXT, levels=TEXTS)
FEATURE = record(
    Feature,
    name=TEXT,
    column=WHOLE,
    rule=TEXT,
    period=optional(NUMBER),
    level=WHOLE,
    knots=sequence(sequence(NUMBER)),
    expression=VALUE,
)
ENCODER = record(
    Encoder,
    schema=record(Schema, columns=sequence(COLUMN), labels=TEXTS),
    style=TEXT,
    features=sequence(FEATURE),
    n_continuous=WHOLE,
    fill=FINITE,
    center=FINITE,
    spread=FINITE,
    low=ARRAY,
    high=ARRAY,
)

CLASSES = record(ClassTarget, names=TEXTS, classes=VALUE)
NUMBERS = record(
    NumericTarget,
    names=TEXTS,
    is_flat=FLAG,
    center=FINITE,
    spread=FINITE,
    low=optional(NUMBER),
    high=optional(NUMBER),
)


def _write_target(target: Target) -> dict[str, Any]:
    return (CLASSES if isinstance(target, ClassTarget) else NUMBERS).write(target)


TARGET = Codec(_write_target, lambda data: (CLASSES if "classes" in data else NUMBERS).read(data))

NETWORK = sequence(record(Dense, weight=FINITE, bias=FINITE))
ARCHITECTURE = record(
    Architecture,
    tree=TREE,
    family=FAMILY,
    activation=TEXT,
    scale=TEXT,
    fixed_dispersion=sequence(NUMBER),
    expert_inputs=optional(POSITIONS),
    gate_inputs=optional(POSITIONS),
)
PARAMS = record(
    Params,
    experts=NETWORK,
    gates=NETWORK,
    dispersion=optional(FINITE),
    embedding=optional(record(Embedding, scale=FINITE, network=NETWORK, table=optional(FINITE))),
    bounds=optional(record(Bounds, floor=FINITE, cap=FINITE, ceiling=optional(FINITE))),
)
MEMBER = record(Member, architecture=ARCHITECTURE, params=PARAMS, weight=NUMBER)
RETURN_NETWORK = record(
    ReturnNetwork,
    model=ARCHITECTURE,
    params=PARAMS,
    center=FINITE,
    gain=FINITE,
    level=NUMBER,
    unit=NUMBER,
)
CALIBRATION = record(
    Calibration,
    contraction=NUMBER,
    sharpness=NUMBER,
    shift=optional(FINITE),
    log_gain=optional(FINITE),
    tilt=NUMBER,
    log_typical=optional(FINITE),
    log_floor=optional(FINITE),
    low=optional(NUMBER),
    high=optional(NUMBER),
)
UNCERTAINTY = record(
    Uncertainty,
    dof=ARRAY,
    of_gaps=FINITE,
    of_new_labels=FINITE,
    roots=optional(FINITE),
    inflation=optional(FINITE),
)
FORECAST = record(
    Forecast, column=WHOLE, last=NUMBER, holds=FLAG, level=FINITE, slope=FINITE, variance=FINITE
)
MODEL = record(
    Model,
    encoder=ENCODER,
    target=TARGET,
    family=FAMILY,
    extras=VALUE,
    trees=sequence(MEMBER),
    calibration=CALIBRATION,
    uncertainty=optional(UNCERTAINTY),
    forecast=optional(FORECAST),
    weight_unit=optional(NUMBER),
    file_format=VALUE,
    owner=TEXT,
)

NEURAL_FIT = record(
    NeuralFit,
    model=MODEL,
    n_steps=WHOLE,
    curve=ARRAY,
    fidelity=optional(NUMBER),
    notes=sequence(TEXT, list),
)

SOLVER_STATE = record(
    SolverState,
    layout=record(Layout, model=ARCHITECTURE, n_inputs=WHOLE, shared_inputs=POSITIONS),
    prior=record(
        Prior,
        alpha=NUMBER,
        baseline=record(Baseline, z=FINITE, s=FINITE, resolution=FINITE),
        floor=optional(FINITE),
        copies=NUMBER,
    ),
    theta=FINITE,
    memory=optional(record(Memory, moves=ARRAY, changes=ARRAY, length=ARRAY)),
    keeps_order=FLAG,
)
STREAM = record(Stream, curvatures=sequence(FINITE), counts=FINITE, seen=NUMBER, staleness=NUMBER)
STEP = record(Step, move=TEXT, tree=TREE, log_likelihood=NUMBER, n_parameters=WHOLE, bic=NUMBER)
CRITERIA = record(
    Criteria, log_likelihood=NUMBER, aic=NUMBER, bic=NUMBER, icl=NUMBER, total_weight=NUMBER
)
LINEAR_FIT = record(
    LinearFit,
    model=MODEL,
    state=SOLVER_STATE,
    n_parameters=WHOLE,
    stream=optional(STREAM),
    n_iter=optional(WHOLE),
    converged=optional(FLAG),
    history=optional(ARRAY),
    growth_path=sequence(STEP),
    criteria=optional(CRITERIA),
    expert_weights=optional(FINITE),
    uncertainty=optional(record(Covariance, axes=FINITE, meat=FINITE, kinds=ARRAY, slopes=FINITE)),
    has_relative_weights=FLAG,
    notes=sequence(TEXT, list),
)
