"""EM iterations that never lower the objective, with quasi-Newton acceleration.

An iteration proposes a step and makes one pass over the rows to judge it. A step that lost is taken
back, and the next is shorter. Near an optimum EM crawls, as the complete-data curvature is larger
than the objective's own. L-BFGS, started from that curvature, learns the difference.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from expertree.core.arrays import map_arrays
from expertree.engine.threads import keep_heap, map_cluster
from expertree.solvers.em.problem import Point, Problem, join, pick

MEMORY = 8
"""The number of past steps that acceleration learns from."""

FAR = 0.02
"""A step that gains this much for each row is too far from the optimum to learn from."""

MAX_GROWTH = 3.0
"""How many times longer than the last a step may be made, along a flat or rising path."""

SHRINK = 0.3
"""A step that lost is tried again at this share of its length."""

FIT_ASSIGNMENT_STEPS = 3
"""Newton steps from the baseline, which bring a start near enough for EM to take over."""


class Memory(NamedTuple):
    """All that an iteration needs beside θ, so that a run can stop and go on exactly."""

    moves: np.ndarray  # (S, MEMORY, P): the latest steps, newest first, or zeros
    changes: np.ndarray  # (S, MEMORY, P): what they did to the gradient
    length: np.ndarray  # (S,): the share of the next step to take

    @staticmethod
    def empty(theta: np.ndarray) -> Memory:
        S, P = theta.shape
        return Memory(np.zeros((S, MEMORY, P)), np.zeros((S, MEMORY, P)), np.ones(S))


class Run(NamedTuple):
    """S runs in step with each other."""

    point: Point
    memory: Memory
    converged: np.ndarray  # (S,)
    n_iter: np.ndarray  # (S,)


def begin(problem: Problem, theta: np.ndarray, memory: Memory | None = None) -> Run:
    point = problem.evaluate(theta)
    if not _is_finite(point).any():
        raise ValueError(
            "The likelihood is not finite at the start of the fit. Look for extreme values in the "
            "target, the offset or a fixed scale."
        )
    run = Run(
        point, memory or Memory.empty(theta), np.zeros(len(theta), bool), np.zeros(len(theta), int)
    )
    return pick(run, _is_finite(point))


@np.errstate(all="ignore")
def fit_assignment(
    problem: Problem, assignment: np.ndarray, n_steps: int = FIT_ASSIGNMENT_STEPS
) -> np.ndarray:
    """θ (S, P) from an M-step on the sample, with `assignment` (K, S, u) in place of H."""
    problem = problem.on(problem.sample)
    point = problem.evaluate(np.tile(problem.centre, (assignment.shape[1], 1)), assignment)
    length = np.ones((len(point.theta), 1))
    for _ in range(n_steps if _is_finite(point).all() else 0):
        theta = problem.m_step(point.theta, length * problem.newton_step(point))
        trial = problem.evaluate(theta, assignment)
        gained = _is_finite(trial) & (trial.objective >= point.objective)
        point, length = _where(gained, trial, point), np.where(gained[:, None], 1, SHRINK * length)
    return point.theta


def run_em(
    problem: Problem,
    run: Run,
    max_iter: int,
    tol: float | None = None,
    watch: Callable[[Run], None] | None = None,
) -> Run:
    """Iterate until each start has converged, or `max_iter` times. Their order may change."""
    least_gain = (problem.tol if tol is None else tol) * problem.total_weight
    finished = []
    for _ in range(max_iter):
        run = iterate(problem, run, least_gain)
        if watch is not None:
            watch(run)
        if run.converged.all():
            break
        if run.converged.any():
            finished.append(pick(run, run.converged))
            run = pick(run, ~run.converged)
    return join([*finished, run])


def run_on_cluster(problem: Problem, run: Run, max_iter: int, tol: float) -> Run:
    """`run_em` on the sample, with each start as one task of joblib's."""
    starts = [pick(run, slice(i, i + 1)) for i in range(len(run.n_iter))]
    light = replace(problem.on(problem.sample.without_products()), n_jobs=1, before_pass=None)
    return join(map_cluster(_run_alone, starts, light, max_iter, tol))


def _run_alone(run: Run, problem: Problem, max_iter: int, tol: float) -> Run:
    keep_heap()
    return run_em(problem.on(problem.sample.with_products()), run, max_iter, tol)


@np.errstate(all="ignore")
def iterate(problem: Problem, run: Run, least_gain: float) -> Run:
    point, memory, _, n_iter = run
    full_step = _propose(problem, point, memory)
    move = memory.length[:, None] * full_step
    trial = problem.evaluate(point.theta + move)
    gain = trial.objective - point.objective
    accepted = _is_finite(trial) & (gain >= 0)

    promised = -np.vecdot(point.gradient, full_step)
    stalled = (np.abs(promised) < least_gain) | (memory.length < 1e-6)
    converged = stalled & ~(accepted & (gain >= least_gain))
    is_far = gain > FAR * problem.total_weight
    memory = _remember(memory, move, point.gradient, trial.gradient, accepted, is_far)
    return Run(_where(accepted, trial, point), memory, converged, n_iter + 1)


def _propose(problem: Problem, point: Point, memory: Memory) -> np.ndarray:
    """The EM step, plus what the two loops of L-BFGS add to a step by the same curvature."""
    moves, changes, _ = memory
    slopes = np.vecdot(moves, changes)
    known = range(int((slopes > 0).sum(axis=1).max()))
    scaled = moves * np.where(slopes > 0, 1 / slopes, 0)[:, :, None]
    descent = remainder = -point.gradient
    amounts = []
    for i in known:
        amounts.append(np.vecdot(scaled[:, i], remainder)[:, None])
        remainder = remainder - amounts[i] * changes[:, i]
    newton, faster = problem.solve(point, np.stack([descent, remainder], axis=2)).transpose(2, 0, 1)
    for i in reversed(known):
        back = np.vecdot(changes[:, i], faster)[:, None]
        faster = faster + amounts[i] * moves[:, i] - back * scaled[:, i]
    return problem.m_step(point.theta, newton) - point.theta + (faster - newton)


def _remember(
    memory: Memory,
    move: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    accepted: np.ndarray,
    is_far: np.ndarray,
) -> Memory:
    # Powell's damping: where the objective hardly bends, lean on the change that was expected.
    change, expected = after - before, -memory.length[:, None] * before
    curving, expected_curving = np.vecdot(move, change), np.vecdot(move, expected)
    trust = (1 - 1 / MAX_GROWTH) * expected_curving / (expected_curving - curving)
    trust = np.where(curving < expected_curving / MAX_GROWTH, trust, 1)[:, None]
    change = trust * change + (1 - trust) * expected

    old = memory[:2]
    pushed = tuple(
        np.concatenate([new[:, None], past[:, :-1]], axis=1)
        for new, past in zip((move, change), old, strict=True)
    )
    moves, changes = _where(accepted & (expected_curving > 0), pushed, old)
    # After two losses running, the memory misleads: start again from a plain EM step.
    misled = ~accepted & (memory.length < 1) & moves[:, 0].any(axis=1)
    keep = ~(misled | (accepted & is_far))[:, None, None]
    length = np.where(accepted, np.minimum(1, memory.length / SHRINK), SHRINK * memory.length)
    return Memory(moves * keep, changes * keep, np.where(misled, 1, length))


def _is_finite(point: Point) -> np.ndarray:
    return np.isfinite(point.objective + point.gradient.sum(axis=1))


def _where[T](condition: np.ndarray, chosen: T, otherwise: T) -> T:
    if condition.all():
        return chosen
    if not condition.any():
        return otherwise
    return map_arrays(lambda a, b: np.where(condition, a.T, b.T).T, chosen, otherwise)
