"""Choosing the tree: grow it a leaf at a time, prune it back, and keep the lowest BIC."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from expertree.core.tree import Tree
from expertree.solvers.em import shapes, starts
from expertree.solvers.em.evidence import design_effect, penalty
from expertree.solvers.em.iteration import begin, fit_assignment
from expertree.solvers.em.problem import Problem
from expertree.solvers.em.search import (
    Fit,
    Search,
    annealed,
    finish,
    improve,
    on_all_rows,
    successive_halving,
    with_floor,
)

PATIENCE = 2
"""Growth goes on for this many leaves past the best BIC, as a gain may need two splits."""

DEAR = 1e7
"""From this cost of one expert, or some 200 columns on a full sample, it goes on for only one."""

SPLIT_UNITS = 1500
"""The most rows on which the ways to split one leaf are tried."""

SPLITS_TRIED = 2
"""The leaves that gain most by a split are tried in the whole tree. Each costs a short search."""

REMOVALS_TRIED = 3
"""Likewise, the leaves that are missed least."""

FRESH_UP_TO_EXPERTS = 7
"""Beyond this size, a fresh start seldom beats a split of the last tree."""

ITERATIONS_ON_ALL_ROWS = 6
"""From the sample's optimum, this is close enough for BIC to compare trees."""

Candidates = dict[Tree, list[np.ndarray]]
"""For each tree, assignments (K, u) to start it from."""


class Step(NamedTuple):
    """One model on the path."""

    move: str
    tree: Tree
    log_likelihood: float
    n_parameters: int
    bic: float

    def shifted(self, amount: float) -> Step:
        """With `amount` added to the log-likelihood, as by a change of units."""
        return self._replace(log_likelihood=self.log_likelihood + amount, bic=self.bic - 2 * amount)


@dataclass
class Growth:
    """The path so far, and the best model on it by BIC, with rows counted by their evidence."""

    problem: Problem
    settings: Search
    path: list[Step] = field(default_factory=list)
    best: Fit = field(init=False)
    _best_terms: tuple[float, Problem, np.ndarray, float] = field(init=False)

    def record(self, move: str, fit: Fit) -> None:
        """Judge a fit to the sample on all rows."""
        whole = self.settings.stage(self.problem, self._on_all_rows, fit)
        tree, n_parameters = fit.problem.layout.tree, fit.problem.n_parameters
        log_likelihood = whole.log_likelihood()
        bic = -2 * log_likelihood + n_parameters * float(np.log(self.problem.total_weight))
        effect = own_effect = design_effect(fit.problem, fit.theta)
        counts = whole.run.point.sums.counts[0]
        if not self.path:
            is_best = True
        else:  # The larger tree fits better, so its residuals show the design effect more truly.
            best_likelihood, best_problem, best_counts, best_effect = self._best_terms
            if _size(fit) < _size(self.best):
                effect = best_effect
            gain = 2 * (log_likelihood - best_likelihood) / effect
            cost = penalty(whole.problem, counts, effect) - penalty(
                best_problem, best_counts, effect
            )
            is_best = gain > cost + 1e-2 and whole.is_sound
        if is_best:
            self.best, self.settings.best = fit, whole
            self._best_terms = log_likelihood, whole.problem, counts, own_effect
        self.path.append(Step(move, tree, log_likelihood, n_parameters, bic))

    def _on_all_rows(self, fit: Fit) -> Fit:
        whole = on_all_rows(self.problem, fit)
        if whole is fit:
            return fit
        return Fit(whole.problem, self.settings.short_run(*whole, ITERATIONS_ON_ALL_ROWS))


def grow(growth: Growth, max_experts: int) -> Fit:
    """The model with the lowest BIC, run to convergence on all rows."""
    # Only what BIC has judged may be kept for Ctrl-C, so the steps work on a copy.
    settings = replace(growth.settings)
    problem = growth.problem.on(growth.problem.sample)
    fit = _best_of(problem, {Tree(): [np.ones((1, problem.sample.n_units))]}, settings)
    growth.record("start", fit)

    layout, sample = problem.layout, problem.sample
    room = growth.problem.total_weight / problem.prior.copies // (layout.pieces[0].shape[2] + 4)
    most = min(max_experts, room, sample.n_units // 2)
    patience = PATIENCE if problem.cost() < DEAR else 1
    while _size(fit) < min(most, _size(growth.best) + patience):
        fit = settings.stage(problem, _with_one_more, problem, fit, settings)
        growth.record("grow", fit)
        settings.done = growth.settings.done = 0.7 * _size(fit) / most

    if _size(growth.best) > 1:
        refined = improve(settings.stage(problem, annealed, growth.best, settings, 1), settings)
        if refined.beats(growth.best):
            growth.record("refine", refined)
    # On the way back, a tree may turn up that is better than the one of its size on the way out.
    while _size(fit) > max(2, _size(growth.best) - 1):
        fit = growth.best if _size(fit) == _size(growth.best) else fit
        fit = settings.stage(problem, _with_one_fewer, problem, fit, settings)
        growth.record("prune", fit)
    assert growth.settings.best is not None
    return finish(growth.problem, growth.settings.best, growth.settings)


def _size(fit: Fit) -> int:
    return fit.problem.layout.tree.n_leaves


def _best_of(problem: Problem, candidates: Candidates, settings: Search) -> Fit:
    """The best fit among trees of one size. At a tie the first wins, so flat trees come first."""
    fits = []
    for tree, assignments in candidates.items():
        part = problem.with_tree(tree)
        theta = fit_assignment(part, starts.leaky(np.stack(assignments, axis=1)))
        fits.append(successive_halving(part, theta, settings, final_iterations=10))
    best = fits[0]
    for fit in fits[1:]:
        best = fit if fit.beats(best) else best
    best = Fit(best.problem, settings.short_run(*best, 50))
    if best.is_sound or problem.prior.floor is not None:
        return best
    return _best_of(with_floor(problem), candidates, settings)


def _with_one_more(problem: Problem, fit: Fit, settings: Search) -> Fit:
    """Split the leaves that gain most by it. While the tree is small, also start afresh."""
    tree, H = fit.problem.layout.tree, fit.problem.posterior(fit.theta)
    flat, points = Tree.of(len(H) + 1), starts.Points.of(problem.layout, problem.sample)
    candidates: Candidates = defaultdict(list)
    if flat.n_leaves <= FRESH_UP_TO_EXPERTS:
        n_starts = settings.n_starts(problem.with_tree(flat))
        fresh = starts.varied(
            flat, points, n_starts if settings.n_init else max(3, n_starts // 2), settings.rng
        )
        candidates[flat] += list(fresh.swapaxes(0, 1))
    if len(H) == 1:
        return _best_of(problem, candidates, settings)
    splits = [_split(problem, points, share, settings) for share in H]
    for leaf in np.argsort([-gain for gain, _ in splits])[:SPLITS_TRIED].tolist():
        assignment = np.concatenate([H[:leaf], H[leaf] * splits[leaf][1], H[leaf + 1 :]])
        edited = (shapes.with_sibling_of(tree, leaf), shapes.with_gate_at(tree, leaf))
        for bigger in _worth_trying(problem, edited):
            candidates[bigger].append(assignment)
    return _best_of(problem, candidates, settings)


def _with_one_fewer(problem: Problem, fit: Fit, settings: Search) -> Fit:
    """Remove the leaves that are missed least: their rows go to the next likeliest experts."""
    candidates: Candidates = defaultdict(list)
    H = fit.problem.posterior(fit.theta) + 1e-300
    loss = -np.log(np.maximum(1 - H, 1e-12)).sum(axis=1)
    for leaf in np.argsort(loss)[:REMOVALS_TRIED]:
        others = np.delete(H, leaf, axis=0)
        for smaller in _worth_trying(problem, [shapes.without(fit.problem.layout.tree, leaf)]):
            candidates[smaller].append(others / others.sum(axis=0))
    return _best_of(problem, candidates, settings)


def _worth_trying(problem: Problem, edited: Iterable[Tree]) -> list[Tree]:
    """The edited trees and a flat one. Gates without inputs gain nothing from being nested."""
    trees = list(edited)
    flat = Tree.of(trees[0].n_leaves)
    if not problem.layout.gate_inputs:
        return [flat]
    return list(dict.fromkeys([flat] * (flat.n_leaves <= FRESH_UP_TO_EXPERTS) + trees))


def _split(
    problem: Problem, points: starts.Points, share: np.ndarray, settings: Search
) -> tuple[float, np.ndarray]:
    """What two experts gain over one on a leaf's rows, and their posterior (2, u) on all rows."""
    drawn = np.flatnonzero(settings.rng.random(len(share)) < share)
    units = settings.rng.permutation(drawn)[:SPLIT_UNITS]
    if len(units) < 4:
        return -np.inf, settings.rng.dirichlet([1, 1], len(share)).T
    one = problem.with_tree(Tree()).on(problem.sample.take(units))
    single = settings.short_run(one, begin(one, one.centre[None]), 8).point.objective[0]
    two = one.with_tree(Tree.of(2))
    assignments = starts.varied(
        two.layout.tree, points.take(units), min(7, settings.n_starts(two)), settings.rng
    )
    fit = successive_halving(two, fit_assignment(two, assignments), settings, final_iterations=0)
    gain = (fit.objective - single) * len(drawn) / len(units) if fit.is_sound else -np.inf
    return gain, problem.with_tree(Tree.of(2)).posterior(fit.theta)
