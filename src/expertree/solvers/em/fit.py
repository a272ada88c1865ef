"""Fitting a linear HME to a dataset: by a search, from a given start, or online."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from expertree.core.arrays import flatten
from expertree.core.ensemble import Member
from expertree.core.linear.layout import Layout
from expertree.core.linear.prior import Baseline, Prior
from expertree.core.predictive import Calibration, Uncertainty
from expertree.core.tree import Tree
from expertree.data.dataset import Dataset
from expertree.data.repeats import row_keys
from expertree.engine.progress import progress_bar
from expertree.engine.threads import single_threaded_blas
from expertree.model import Model
from expertree.printing import listed, quoted
from expertree.solvers import Resumable
from expertree.solvers.em import online, shapes, starts
from expertree.solvers.em.data import BlockMaker, Data, sample_assignment
from expertree.solvers.em.evidence import coefficient_uncertainty, design_effect
from expertree.solvers.em.growth import Growth, Step, grow
from expertree.solvers.em.iteration import fit_assignment
from expertree.solvers.em.levels import Levels, effect_inputs
from expertree.solvers.em.problem import Problem
from expertree.solvers.em.result import Criteria, LinearFit, SolverState, log_jacobian
from expertree.solvers.em.search import Fit, Search, from_start, on_all_rows, search
from expertree.solvers.em.sparsity import fit_sparse
from expertree.solvers.em.stages import StageLog
from expertree.solvers.em.uncertainty import covariance
from expertree.specification import Weighting

MAX_INFERRED = 1000
"""With more parameters than this, standard errors take longer than the fit, and are not default."""

QUICKLY_INFERRED = 100
"""With no more than this, they are computed even when the time is up."""


@dataclass(frozen=True)
class Options:
    """The checked arguments of a linear estimator. None stands for "auto"."""

    rng: np.random.Generator
    alpha: float = 1.0
    l1: float | Literal["auto"] | None = None
    tol: float = 1e-9
    max_iter: int = 500
    n_init: int | None = None
    max_experts: int | None = None  # Given, the tree is grown up to this size.
    deadline: float = math.inf  # On the clock of time.monotonic.
    inference: bool | None = None
    forgetting: float = 0.0
    device: str = "cpu"
    verbose: bool | None = False
    checkpoint: Resumable | None = None

    def has_time(self) -> bool:
        return time.monotonic() <= self.deadline


class _OutOfTime(Exception):
    pass


def fit(
    maker: BlockMaker,
    dataset: Dataset,
    options: Options,
    earlier: LinearFit | None = None,
    assignment: ArrayLike | None = None,
    on_interrupt: Callable[[LinearFit], object] = lambda best: None,
) -> LinearFit:
    """Search for the best model, or go on from an `earlier` fit or from an `assignment`."""
    state = earlier.state if earlier else None
    maker = replace(maker, layout=state.layout) if state else maker
    keeps_order = assignment is not None or bool(state and state.keeps_order)
    steps: list[Step] = []

    def result(best: Fit) -> LinearFit:
        layout, theta = best.problem.layout, best.theta
        is_ordered = keeps_order or best.problem.held is not None
        new_state = SolverState(layout, best.problem.prior, theta, best.run.memory, is_ordered)
        if not is_ordered:
            layout, theta = shapes.by_mean_target(best.problem, theta, not options.max_experts)
        shift = log_jacobian(maker.model, problem)
        path = [step.shifted(shift) for step in steps]
        return LinearFit(
            _trained(maker.model, layout, theta),
            new_state,
            best.problem.n_parameters,
            n_iter=int(best.run.n_iter[0]),
            converged=bool(best.run.converged[0]),
            history=np.array(settings.history) + shift,
            growth_path=earlier.growth_path if earlier else tuple(path),
            has_relative_weights=maker.weighting.is_relative,
        )

    def on_iteration(done: float) -> None:
        report(done)
        before_pass()

    def before_pass() -> None:
        if is_searching and settings.best is not None and not options.has_time():
            raise _OutOfTime

    def solve(own: Problem) -> Fit:
        steps.clear()
        return _solve(Growth(own, settings, steps), options.max_experts, state, start)

    def problem_of(own: BlockMaker, **changes: Any) -> Problem:
        return replace(_problem(own, own.of_dataset(dataset), options, None), **changes)

    with single_threaded_blas(), progress_bar(options.verbose) as report:
        levels = Levels(maker, dataset, problem_of, options.has_time, options.l1)
        maker, effects = levels.start() if maker.model.encoder.codes else (maker, None)
        if assignment is None:
            data, start = maker.of_dataset(dataset), None
        else:
            rows = maker.rows(dataset)
            data, start = maker.of_rows(rows), sample_assignment(assignment, rows)
        problem = replace(_problem(maker, data, options, state), before_pass=before_pass)
        if earlier and problem.held is not None:
            problem = replace(problem, n_effects=earlier.n_parameters - problem.n_parameters)
        log = _stage_log(options.checkpoint, problem, start, state and state.theta)
        settings = Search(options.rng, options.max_iter, options.n_init, on_iteration, log)
        is_searching = True
        try:
            if options.l1:
                l1 = None if options.l1 == "auto" else options.l1
                best = fit_sparse(problem, settings, l1, effect_inputs(maker.model.encoder), solve)
            else:
                best = solve(problem)
        except _OutOfTime:
            assert settings.best is not None
            is_searching = False
            best = on_all_rows(problem, settings.best)
            best.run.converged[:] = False
        except KeyboardInterrupt:
            if settings.best is not None:
                on_interrupt(result(settings.best))
            raise
        if effects is not None and options.has_time():
            on_interrupt(found := result(best))
            levels = replace(levels, problem_of=partial(problem_of, prior=best.problem.prior))
            maker, best = levels.refined(effects, found.layout, found.theta)
        is_searching = False
        on_interrupt(found := result(best))  # Measuring may take long too.
        found = _measured(found, best.problem, options)
    if options.checkpoint:
        options.checkpoint.discard()
    return found


def fit_online(
    maker: BlockMaker, dataset: Dataset, options: Options, earlier: LinearFit | None
) -> LinearFit:
    """Learn from the rows in order. The figures of an `earlier` fit no longer hold, and go."""
    layout, rows, rng = maker.layout, maker.rows(dataset), options.rng
    with single_threaded_blas():
        problem = _problem(maker, maker.of_rows(rows), options, earlier.state if earlier else None)
        theta = earlier.theta if earlier else starts.nearly_even(problem.centre, layout, rng)
        stream = (earlier and earlier.stream) or online.Stream.primed(problem, theta, rng)
        for block in maker.in_order(rows):
            theta, stream = online.learn(problem, theta, stream, block, options.forgetting)
    model, state = (
        _trained(maker.model, layout, theta),
        SolverState(layout, problem.prior, theta, None, True),
    )
    model = replace(
        model,
        uncertainty=_updated(model.uncertainty, coefficient_uncertainty(problem, stream, 1.0)),
    )
    model = replace(model, calibration=Calibration(), forecast=None)  # Of the earlier rows.
    if earlier is None:
        return LinearFit(model, state, layout.size, stream)
    unmeasured = replace(earlier, criteria=None, expert_weights=None, uncertainty=None, notes=[])
    return replace(unmeasured, model=model, state=state, stream=stream)


def criteria(fitted: LinearFit, dataset: Dataset, n_jobs: int | None) -> Criteria:
    """The likelihood and information criteria of a fit on any rows."""
    weighting = Weighting(None, fitted.model.weight_unit)
    data = BlockMaker(fitted.model, fitted.layout, weighting, n_jobs).of_dataset(dataset)
    problem = Problem(fitted.layout, fitted.state.prior, *data)
    return Criteria.of(problem, fitted.theta, fitted.n_parameters, fitted.model)


def _updated(earlier: Uncertainty | None, now: Uncertainty | None) -> Uncertainty | None:
    """What a gap adds is not measured again."""
    if earlier is None or now is None:
        return now
    return now._replace(of_gaps=earlier.of_gaps, of_new_labels=earlier.of_new_labels)


def _trained(model: Model, layout: Layout, theta: np.ndarray) -> Model:
    return replace(model, trees=(Member(layout.model, layout.params(theta)),))


def _problem(maker: BlockMaker, data: Data, options: Options, state: SolverState | None) -> Problem:
    if state:
        prior = state.prior
    else:
        copies = 1.0
        if (
            data.clusters is not None
            and maker.weighting.repeats.by
            and maker.weighting.relative_unit is None
        ):
            cells = np.vstack([data.sample.experts.X, data.sample.Y]).T
            copies = data.sample.total_weight / len(np.unique(row_keys(cells)))
        prior = Prior(0, Baseline.of(maker.layout.model.family, data.sample), copies=copies)
    prior = replace(prior, alpha=options.alpha)
    inputs = effect_inputs(maker.model.encoder) if state else []
    held = maker.layout.slopes_of(inputs) if inputs else None
    return Problem(maker.layout, prior, *data, options.tol, maker.n_jobs, options.device, held)


def _stage_log(checkpoint: Resumable | None, problem: Problem, *start: object) -> StageLog:
    """The table is known by its weight and its sample, as reading all of it may take long."""
    if checkpoint is None or not checkpoint.is_kept:
        return StageLog()
    rows = flatten(problem.sample.without_products())
    return StageLog(checkpoint.resume(problem.total_weight, rows, *start) or {}, checkpoint.offer)


def _solve(
    growth: Growth, max_experts: int | None, state: SolverState | None, start: np.ndarray | None
) -> Fit:
    problem, settings = growth.problem, growth.settings
    if state:
        return from_start(problem, state.theta, settings, state.memory)
    if start is None:
        return grow(growth, max_experts) if max_experts else search(problem, settings)
    if max_experts:
        problem = problem.with_tree(Tree.of(len(start)))
    if len(start) != (K := problem.layout.tree.n_leaves):
        raise ValueError(f"assignment has {len(start)} experts, but the tree has {K}.")
    return from_start(problem, fit_assignment(problem, start[:, None], 10)[0], settings)


def _measured(found: LinearFit, problem: Problem, options: Options) -> LinearFit:
    """With the figures of the training rows, and all that the user should be told of the fit."""
    layout, theta, notes = found.layout, found.theta, []
    problem = replace(problem, layout=layout)
    n, sums = problem.total_weight, problem.evaluate(theta[None]).sums

    def warn(message: str, category: type[Warning] = UserWarning) -> None:
        notes.append(message)
        warnings.warn(message, category, stacklevel=6)

    infers = layout.size <= MAX_INFERRED if options.inference is None else options.inference
    if options.inference is None and not infers:
        notes.append(f"For errors of over {MAX_INFERRED:,} parameters, set inference=True.")
    if infers and not options.has_time() and layout.size > QUICKLY_INFERRED:
        infers = False
        notes.append("max_time left no time for standard errors.")
    if options.l1 == "auto":
        notes.append(
            "The terms were selected on these rows, and then fitted without the penalty. Their "
            "errors do not allow for that, and flatter any weak term."
        )
    elif options.l1:
        infers = False
        notes.append("The lasso shrinks its estimates, so they have no standard errors.")
    encoder = found.model.encoder
    if shrunk := {encoder.schema.names[encoder.features[j].column] for j in effect_inputs(encoder)}:
        notes.append(
            f"The levels of {listed(map(quoted, sorted(shrunk)))} have shrunk effects, which are "
            "in level_effects_."
        )
    if layout.tree.n_leaves == options.max_experts:
        notes.append("The tree reached max_experts. More experts may fit better still.")
    if not found.converged:
        warn(
            "EM stopped before it converged. Raise max_iter or max_time, or go on with "
            "warm_start=True.",
            ConvergenceWarning,
        )
    if problem.prior.floor is not None:
        warn(
            "An expert collapsed onto a few rows or onto tied values, so every σ is kept above "
            "a tenth of the target's, and above the rounding of its values. The rows may not "
            "support this many experts or columns."
        )
    if empty := (np.flatnonzero(sums.counts[0] < min(0.5, n / 1e3)) + 1).tolist():
        warn(f"Experts {empty} (counting from 1) hold no rows. A smaller tree would do.")
    # Plain maximum likelihood takes the rows as they are given.
    effect = design_effect(problem, theta) if options.alpha or found.has_relative_weights else 1.0
    stream = online.Stream.of(sums)
    return replace(
        found,
        model=replace(
            found.model,
            uncertainty=_updated(
                found.model.uncertainty, coefficient_uncertainty(problem, stream, effect)
            ),
        ),
        stream=stream,
        criteria=Criteria.of(problem, theta, found.n_parameters, found.model),
        expert_weights=sums.counts[0] / n,
        uncertainty=covariance(problem, theta) if infers else None,
        notes=notes,
    )
