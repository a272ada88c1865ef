"""Lasso experts and gates: find the tree on the most telling inputs, then select among them all."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from expertree.core.linear.block import Design
from expertree.solvers.em import shapes
from expertree.solvers.em.iteration import SHRINK, begin
from expertree.solvers.em.problem import Point, Problem
from expertree.solvers.em.search import Fit, Search, from_start

ROWS_PER_INPUT, FEWEST_INPUTS, MOST_INPUTS = 40, 8, 30
"""How many inputs the search for the tree sees."""

ROUNDS = 3
"""Of selection and refitting. A smaller σ lets the next round see weaker slopes."""

PROXIMAL_STEPS = 200
"""For one M-step. The next one goes on from there."""


def fit_sparse(
    problem: Problem,
    settings: Search,
    l1: float | None,
    unpenalised: Collection[int],
    solve: Callable[[Problem], Fit],
) -> Fit:
    """With the penalty n `l1` Σ |slope|. Without `l1`, the slopes that stand out, unshrunk."""
    chosen = set(unpenalised)
    for _ in range(2):  # The lasso may bring in inputs that the first search lacked.
        narrow = _narrowed(problem, chosen)
        try:
            settings.best = solve(narrow)
        finally:  # What is kept when the search is cut short must suit the whole problem too.
            if settings.best and settings.best.problem.sample is not problem.sample:
                settings.best = _widened(problem, settings.best)
        fit = _selected(settings.best, settings, unpenalised)
        chosen |= _inputs_in_use(fit)
        if chosen <= {*narrow.layout.expert_inputs, *narrow.layout.gate_inputs}:
            break
    if l1 is None:
        return fit
    problem, layout = replace(fit.problem, held=None), fit.problem.layout
    slopes = layout.slopes_of(None) & ~layout.slopes_of(unpenalised)
    weights = problem.total_weight * l1 * slopes
    theta, n_iter, converged = lasso(problem, fit.theta, lambda _: weights, settings)
    problem = replace(problem, held=slopes & (theta == 0), before_pass=None)
    run = begin(problem, theta[None])
    return Fit(problem, run._replace(converged=np.array([converged]), n_iter=np.array([n_iter])))


def _selected(fit: Fit, settings: Search, unpenalised: Collection[int]) -> Fit:
    problem, layout = fit.problem, fit.problem.layout
    is_penalised = layout.slopes_of(None) & ~layout.slopes_of(unpenalised)
    # The universal threshold: no score of a slope that is 0 is likely to pass it.
    threshold = math.sqrt(max(2 * math.log(is_penalised.sum() + 1), math.log(problem.total_weight)))

    def penalties(point: Point) -> np.ndarray:
        diagonals = [np.einsum("jii->ji", matrices[0]).ravel() for matrices in point.curvatures]
        return threshold * np.sqrt(np.concatenate(diagonals)) * is_penalised

    for round_number in range(ROUNDS):
        theta = lasso(problem, fit.theta, penalties, settings, 1e-5)[0]
        held = is_penalised & (theta == 0)
        if round_number and (held == is_penalised).all():
            break
        fit, is_penalised = from_start(replace(problem, held=held), theta, settings), held
    return fit


@np.errstate(all="ignore")
def lasso(
    problem: Problem,
    theta: np.ndarray,
    penalties: Callable[[Point], np.ndarray],
    settings: Search,
    tol: float | None = None,
) -> tuple[np.ndarray, int, bool]:
    """EM whose M-steps are proximal Newton steps. Gives θ, the iterations, and if it converged."""
    point, length, settings.history = problem.evaluate(theta[None]), 1.0, []
    least_gain = (problem.tol if tol is None else tol) * problem.total_weight
    for n_iter in range(1, settings.max_iter + 1):
        theta, weights = point.theta[0], penalties(point)
        if length == 1:
            goal = problem.m_step(point.theta, problem.newton_step(point))[0]
            for piece, curvature in zip(problem.layout.pieces, point.curvatures, strict=True):
                own = (v[piece.span] for v in (theta, point.gradient[0], weights))
                if piece.shape[2] > 1:
                    goal[piece.span] = _proximal(curvature[0], *own)
        trial = problem.evaluate((theta + length * (goal - theta))[None])
        before, after = (p.objective[0] - weights @ np.abs(p.theta[0]) for p in (point, trial))
        point, length = (trial, 1.0) if after >= before else (point, SHRINK * length)
        settings.history.append(float(np.fmax(before, after)))
        if abs(after - before) < least_gain or length < 1e-6:
            return np.where(goal == 0, 0, point.theta[0]), n_iter, True
        settings.on_iteration(settings.done)
    return np.where(goal == 0, 0, point.theta[0]), settings.max_iter, False


def _proximal(
    curvature: np.ndarray, theta: np.ndarray, gradient: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The least of a quadratic about θ plus Σ weight |θ|, by FISTA on unit diagonals."""
    scale = np.sqrt(np.einsum("jii->ji", curvature) + 1e-10)
    matrix = curvature / scale[:, :, None] / scale[:, None]
    step = 1 / np.maximum(np.linalg.eigvalsh(matrix)[:, -1:], 1)
    theta, gradient, weights = (v.reshape(scale.shape) for v in (theta, gradient, weights))
    start = last = ahead = theta * scale
    for i in range(PROXIMAL_STEPS):
        moved = ahead - step * (gradient / scale + np.matvec(matrix, ahead - start))
        moved = np.sign(moved) * np.maximum(np.abs(moved) - step * weights / scale, 0)
        ahead, last = moved + i / (i + 3) * (moved - last), moved
    return (last / scale).ravel()


def _narrowed(problem: Problem, chosen: set[int]) -> Problem:
    """On the sample, with the `chosen` inputs and those that tell most about the target."""
    layout, block = problem.layout, problem.sample
    n = int(np.clip(block.Y.shape[1] // ROWS_PER_INPUT, FEWEST_INPUTS, MOST_INPUTS))
    y = layout.model.family.rough_scores(block.Y)

    def part(design: Design, inputs: tuple[int, ...]) -> tuple[Design, tuple[int, ...]]:
        order = np.arange(len(inputs))
        if len(inputs) > n and design.X.shape[1] == y.shape[1]:
            order = np.argsort(-np.max([_association(design.X[1:], one) for one in y], axis=0))[:n]
        kept = np.union1d(order, np.flatnonzero(np.isin(inputs, [*chosen, *layout.shared_inputs])))
        return Design(design.X[[0, *(kept + 1)]]), tuple(inputs[j] for j in kept)

    experts, expert_inputs = part(block.experts, layout.expert_inputs)
    gates, gate_inputs = part(block.gates, layout.gate_inputs)
    block = block._replace(
        experts=experts, gates=experts if block.gates is block.experts else gates
    )
    shape = replace(layout.model, expert_inputs=expert_inputs, gate_inputs=gate_inputs)
    narrow = problem.on(block.with_products())
    return replace(narrow, layout=replace(layout, model=shape), clusters=problem.clusters)


def _association(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each input's best z-value, less what chance gives: with y's mean, its spread, or in a pair.

    Slopes that differ between regimes may cancel in the mean, but not in all three.
    """
    X, y = X - X.mean(axis=1, keepdims=True), y - y.mean()
    squares, chance = X * X, math.sqrt(2 * math.log(len(X)))
    spread = np.abs(y) - np.abs(y).mean()

    def z(sums: np.ndarray, variances: np.ndarray) -> np.ndarray:
        return np.abs(sums) / np.sqrt(variances + 1e-300)

    centred = squares - squares.mean(axis=1, keepdims=True)
    singles = [z(a @ b, a**2 @ b**2) for a, b in ((X, y), (X, spread), (centred, spread))]
    pairs = z((X * y) @ X.T, (squares * y * y) @ squares.T).max(axis=1)
    return np.maximum(np.max(singles, axis=0) - chance, pairs - math.sqrt(2) * chance)


def _widened(problem: Problem, fit: Fit) -> Fit:
    """With all inputs and rows. The experts take their order now, as it decides which are 0."""
    layout, theta = shapes.by_mean_target(fit.problem, fit.theta, True)
    wide = replace(problem.with_tree(layout.tree), prior=fit.problem.prior)
    return Fit(
        wide, begin(replace(wide, before_pass=None), wide.layout.adopted(layout, theta)[None])
    )


def _inputs_in_use(fit: Fit) -> set[int]:
    layout = fit.problem.layout
    return {
        layout.inputs_of(piece)[j]
        for piece in layout.pieces
        for j in np.flatnonzero(fit.theta[piece.index[..., 1:]].any(axis=(0, 1)))
    }
