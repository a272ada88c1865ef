"""The search for a good optimum of one tree: many short runs, then moves from the best."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from expertree.core.linear.statistics import log_likelihood
from expertree.engine.threads import has_cluster
from expertree.solvers.em import moves, starts
from expertree.solvers.em.iteration import (
    Memory,
    Run,
    begin,
    fit_assignment,
    run_em,
    run_on_cluster,
)
from expertree.solvers.em.online import anneal
from expertree.solvers.em.problem import Problem, join, pick
from expertree.solvers.em.stages import Stage, StageLog

HALVING_ROUNDS = ((8, 0.5), (12, 0.3))
"""Iterations of each round of a successive_halving, and the share of starts that go on from it."""

FINAL_ITERATIONS = 60
"""By then the starts that are left seldom change places."""

ROUGH_TOL = 1e-6
"""The gain for each row at which a short run ends. Optima differ by far more than this."""

MAX_STARTS = 56
"""Eight of each of the seven kinds of start."""

MAX_ROUNDS = 8
"""Of moves. It only bounds the time, as two rounds without a gain usually end them."""

WARM_UP_UNITS_PER_PARAMETER = 30
"""Enough rows to find the right basin, before passes over all of them."""

STARTS_COST = 1.2e7
"""What one iteration of all starts may cost, in the units of `Problem.cost`."""

CLUSTER_FROM_COST = 2e8
"""A cheaper round is over before a cluster would have answered."""

ANNEALING_COST = 1e9
"""About a second, in the units of `Problem.cost`."""

ANNEAL_FROM_EXPERTS = 8
"""In a smaller tree, moves of two or three experts already leave poor optima."""

FRESH_TO_ANNEAL = 5
"""New starts that are annealed beside the best one, at little more cost than it alone."""


class Fit(NamedTuple):
    """One run_em, with the problem that it belongs to."""

    problem: Problem
    run: Run

    @property
    def theta(self) -> np.ndarray:
        return self.run.point.theta[0]

    @property
    def objective(self) -> float:
        return float(self.run.point.objective[0])

    @property
    def is_sound(self) -> bool:
        return not self.problem.collapsed(self.run.point)[0]

    def log_likelihood(self) -> float:
        return float(self.problem.total(log_likelihood, self.run.point.theta)[0])

    def beats(self, other: Fit) -> bool:
        """Whether this is another and better optimum for the same rows."""
        if self.is_sound != other.is_sound:
            return self.is_sound
        return self.objective > other.objective + 1e-3 + 10 * ROUGH_TOL * self.problem.total_weight


@dataclass
class Search:
    """The settings of a search, and the best that it has found: Ctrl-C must not lose that."""

    rng: np.random.Generator
    max_iter: int = 500
    n_init: int | None = None  # None leaves the number of starts to their cost.
    on_iteration: Callable[[float], None] = lambda done: None  # May raise, to end the search.
    log: StageLog = field(default_factory=StageLog)
    done: float = 0.0  # A guess at the share of the work that is behind.
    best: Fit | None = None
    history: list[float] = field(default_factory=list)

    def n_starts(self, problem: Problem) -> int:
        if self.n_init is not None:
            return self.n_init
        affordable = STARTS_COST / problem.cost()
        return int(np.clip(affordable, 7 if affordable > 0.5 else 3, MAX_STARTS))

    def short_run(self, problem: Problem, run: Run, n_iter: int) -> Run:
        """A rough run_em, of no more than `max_iter` iterations."""
        n_iter, n_starts = min(n_iter, self.max_iter), len(run.n_iter)
        if (
            n_starts > 1
            and n_starts * n_iter * problem.cost() > CLUSTER_FROM_COST
            and has_cluster()
        ):
            self.on_iteration(self.done)
            return run_on_cluster(problem, run, n_iter, ROUGH_TOL)
        return run_em(problem, run, n_iter, ROUGH_TOL, lambda _: self.on_iteration(self.done))

    def stage(self, problem: Problem, step: Callable[..., Fit], *arguments: Any) -> Fit:
        """`step(*arguments)`, a fit to the rows of `problem`, unless the log has it already."""
        number = next(self.log.numbers)
        if (saved := self.log.read(number)) is not None:
            self.rng.bit_generator.state = saved.random_state
            return Fit(saved.problem(problem), saved.run)
        fit = step(*arguments)
        self.note(number, fit)
        return fit

    def note(self, stage: int, fit: Fit) -> None:
        tree, floor = fit.problem.layout.tree, fit.problem.prior.floor
        state = self.rng.bit_generator.state
        self.log.write(stage, Stage(tree, floor, fit.run, list(self.history), state))

    def keep(self, fit: Fit) -> Fit:
        if fit.is_sound:
            self.best = fit
        return fit


def search(problem: Problem, settings: Search) -> Fit:
    """The best sound optimum that the search finds, run to convergence on all rows."""
    layout = problem.layout
    if layout.tree.n_leaves == 1:
        if not problem.is_sampled:
            return from_start(problem, problem.centre, settings)
        part = problem.on(problem.sample)  # Its optimum is a few steps from that of all rows.
        run = settings.short_run(part, begin(part, problem.centre[None]), FINAL_ITERATIONS)
        return finish(problem, Fit(part, run), settings)
    if settings.n_init == 1:
        return _from_one_start(problem, settings)
    fit = _on_sample(problem, settings)
    if not fit.is_sound:
        fit = _on_sample(with_floor(problem), settings)
    return finish(problem, fit, settings)


def from_start(
    problem: Problem, theta: np.ndarray, settings: Search, memory: Memory | None = None
) -> Fit:
    """One run on all rows from θ (P,)."""
    return _to_convergence(Fit(problem, begin(problem, theta[None], memory)), settings)


def finish(problem: Problem, fit: Fit, settings: Search) -> Fit:
    """Carry a fit that was found on the sample of `problem` to convergence."""
    return _to_convergence(on_all_rows(problem, fit), settings)


def on_all_rows(problem: Problem, fit: Fit) -> Fit:
    if fit.problem.total_weight == problem.total_weight or not problem.is_sampled:
        return fit
    whole = replace(problem, layout=fit.problem.layout, prior=fit.problem.prior)
    memory, growth = fit.run.memory, whole.total_weight / fit.problem.total_weight
    memory = Memory(memory.moves, growth * memory.changes, np.ones(1))
    return Fit(whole, begin(whole, fit.run.point.theta, memory))


def with_floor(problem: Problem) -> Problem:
    return replace(problem, prior=problem.prior.with_floor())


def successive_halving(
    problem: Problem, theta: np.ndarray, settings: Search, final_iterations: int = FINAL_ITERATIONS
) -> Fit:
    """Run EM from all starts (S, P), dropping the worst after each round."""
    run, behind = begin(problem, theta), list[Run]()
    for n_iter, share in HALVING_ROUNDS:
        run = _ranked(problem, settings.short_run(problem, run, n_iter))
        n = math.ceil(share * len(run.n_iter))
        behind.insert(0, pick(run, slice(n, None)))
        run = pick(run, slice(n))
    # Starts that are about to collapse look best of all, so those behind may yet be needed.
    for rest in [run, *behind]:
        rest = pick(rest, ~problem.collapsed(rest.point))
        if len(rest.n_iter):
            run = _ranked(problem, settings.short_run(problem, rest, final_iterations))
            if not problem.collapsed(run.point)[0]:
                break
    return Fit(problem, pick(run, slice(1)))


def improve(fit: Fit, settings: Search) -> Fit:
    """Try moves from the best optimum so far, until two rounds running find no better."""
    problem, tree = fit.problem, fit.problem.layout.tree
    if tree.n_leaves == 1:
        return fit
    points, idle = starts.Points.of(problem.layout, problem.sample), 0
    n_moves = max(4, settings.n_starts(problem) // 2)

    def best_move(theta: np.ndarray) -> Fit:
        proposals = moves.propose(tree, points, problem.posterior(theta), n_moves, settings.rng)
        return successive_halving(problem, fit_assignment(problem, proposals), settings)

    for _ in range(MAX_ROUNDS):
        found = settings.stage(problem, best_move, fit.theta)
        fit, idle = (found, 0) if found.beats(fit) else (fit, idle + 1)
        settings.keep(fit)
        if idle == 2:
            break
    return fit


def annealed(fit: Fit, settings: Search, n_fresh: int) -> Fit:
    """The best of `fit` and what annealing makes of it and of fresh starts, in a big tree."""
    problem, layout = fit.problem, fit.problem.layout
    n_steps = min(3000, int(ANNEALING_COST / problem.cost(layout.size / 2)))
    has_rows = problem.sample.n_units > 5 * layout.size
    if layout.tree.n_leaves < ANNEAL_FROM_EXPERTS or not has_rows or n_steps < 200:
        return fit
    fresh = starts.nearly_even(np.tile(problem.centre, (n_fresh, 1)), layout, settings.rng)
    theta = np.vstack([fit.theta, fresh])
    for latest in anneal(problem, theta, min(n_steps, 6 * settings.max_iter), settings.rng):
        theta = latest
        settings.on_iteration(settings.done)
    found = successive_halving(problem, np.vstack([fit.theta, theta]), settings)
    return found if found.beats(fit) else fit


def _from_one_start(problem: Problem, settings: Search) -> Fit:
    """One run. On a long table the start is first brought uphill on a small part of it."""
    theta, sample = starts.nearly_even(problem.centre, problem.layout, settings.rng), problem.sample
    if problem.is_sampled:
        step = max(1, sample.n_units // (WARM_UP_UNITS_PER_PARAMETER * problem.layout.size))
        part = problem.on(sample.take(settings.rng.permutation(sample.n_units)[::step]))
        warmed = Fit(part, run_em(part, begin(part, theta[None]), FINAL_ITERATIONS, 10 * ROUGH_TOL))
        if warmed.is_sound:
            return finish(problem, warmed, settings)
    return from_start(problem, theta, settings)


def _on_sample(problem: Problem, settings: Search) -> Fit:
    problem = problem.on(problem.sample)
    fit = settings.keep(settings.stage(problem, _best_varied_start, problem, settings))
    settings.done = 0.2
    fit = settings.keep(settings.stage(problem, annealed, fit, settings, FRESH_TO_ANNEAL))
    settings.done = 0.5
    return improve(fit, settings)


def _best_varied_start(problem: Problem, settings: Search) -> Fit:
    points, tree = starts.Points.of(problem.layout, problem.sample), problem.layout.tree
    n = settings.n_starts(problem)
    # Assignments are as long as the sample, so only some are held at once.
    batches = (min(MAX_STARTS, n - at) for at in range(0, n, MAX_STARTS))
    theta = [
        fit_assignment(problem, starts.varied(tree, points, size, settings.rng)) for size in batches
    ]
    settings.keep(Fit(problem, begin(problem, theta[0][:1])))
    return successive_halving(problem, join(theta), settings)


def _to_convergence(fit: Fit, settings: Search) -> Fit:
    (problem, run), stage, settings.history = fit, next(settings.log.numbers), []
    if (entry := settings.log.read(stage)) is not None:
        run, settings.history = entry.run, list(entry.history)

    def watch(run: Run) -> None:
        settings.history.append(settings.keep(Fit(problem, run)).objective)
        settings.note(stage, Fit(problem, run))
        settings.on_iteration(1 - (1 - settings.done) * 0.98 ** len(settings.history))

    top = settings.keep(Fit(problem, run))
    if entry is None or not run.converged[0]:
        top = Fit(
            problem, run_em(problem, run, settings.max_iter - len(settings.history), watch=watch)
        )
    if top.is_sound or problem.prior.floor is not None:
        return top
    return from_start(with_floor(problem), fit.theta, settings)


def _ranked(problem: Problem, run: Run) -> Run:
    """Sound starts first, and among them the highest."""
    return pick(run, np.lexsort([-run.point.objective, problem.collapsed(run.point)]))
