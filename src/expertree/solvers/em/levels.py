"""Categories with many levels, as shrunk effects in place of an indicator for each level.

A set of effects becomes a feature, whose coefficient is held at 1 in its own score and at 0 in all
others. EM takes turns with the updates of the effects, so its cost does not grow with the levels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_triangular
from scipy.sparse import csr_array

from expertree.core.linear.layout import Layout
from expertree.core.linear.levels import LevelSums, Scope, score_positions
from expertree.core.tree import Tree
from expertree.data.dataset import Dataset
from expertree.data.encoding import Encoder, Feature
from expertree.data.schema import UNSEEN
from expertree.engine.blocks import add_up
from expertree.engine.rows import Rows
from expertree.solvers.em.data import BlockMaker, Units
from expertree.solvers.em.iteration import begin, run_em
from expertree.solvers.em.problem import Problem
from expertree.solvers.em.search import Fit

MOST_INDICATORS = 50
"""A category with more levels than this gets shrunk effects."""

EVIDENCE = 4.0
"""In standard deviations. With less, levels do not differ in a gate, or between the experts."""

ROUNDS, SETTLED = 30, 0.002
"""The turns end when the effects move by less than this on average."""

DAMPING, LONGEST_MOVE = 0.8, 1.5
"""The scores of one softmax are updated at once, and would overshoot."""


class Effects(NamedTuple):
    """Of one column's levels."""

    column: int
    scope: Scope
    values: np.ndarray  # (scores, levels)
    freedom: float = 0.0


@dataclass(frozen=True)
class Levels:
    """A fit whose `maker` has such categories as codes."""

    maker: BlockMaker
    dataset: Dataset
    problem_of: Callable[[BlockMaker], Problem]
    has_time: Callable[[], bool]
    l1: float | str | None

    def start(self) -> tuple[BlockMaker, list[Effects]]:
        """The effects under one expert, and a maker for the search, whose experts share them."""
        layout = self.maker.layout
        effects = [self._none(j, "shared", layout) for j in self._columns(layout.expert_inputs)]
        problem = self.problem_of(self._maker(effects, Tree()))
        effects = replace(self, l1=None)._settled(effects, problem.layout, problem.centre)[2]
        maker = self._maker(effects, layout.tree)
        shared = *maker.layout.shared_inputs, *effect_inputs(maker.model.encoder)
        return replace(maker, layout=replace(maker.layout, shared_inputs=shared)), effects

    def refined(
        self, effects: list[Effects], layout: Layout, theta: np.ndarray
    ) -> tuple[BlockMaker, Fit]:
        """Under the tree that was found, with further effects wherever the rows ask for them."""
        maker, fit, effects = self._settled(effects, layout, theta)
        if not layout.gates or not self.has_time():
            return maker, self._with_inflation(maker, fit, effects)

        def is_wanted(column: int, scope: Scope) -> bool:
            return self._sums(maker, fit.theta, column, scope).evidence > EVIDENCE

        tied, K = self._columns(self.maker.layout.shared_inputs), layout.tree.n_leaves
        effects = [
            one._replace(scope="expert", values=np.tile(one.values, (K, 1)))
            if one.column not in tied and is_wanted(one.column, "expert")
            else one
            for one in effects
        ]
        gated = self._columns(self.maker.layout.gate_inputs)
        effects += [self._none(j, "gate", layout) for j in gated if is_wanted(j, "gate")]
        maker, fit, effects = self._settled(effects, maker.layout, fit.theta)
        return maker, self._with_inflation(maker, fit, effects)

    def _with_inflation(self, maker: BlockMaker, fit: Fit, effects: list[Effects]) -> Fit:
        """Unknown effects take C (I + τ⁻²)⁻¹ Cᵀ from the curvature of θ, by Schur's complement.

        A column that is constant within levels thus has only as much evidence as there are levels.
        """
        layout, held = maker.layout, fit.problem.held
        assert held is not None
        whole = block_diag(*(one for matrices in fit.run.point.curvatures for one in matrices[0]))
        whole += 1e-9 * np.diag(whole.diagonal() + 1)
        root, gain = np.linalg.cholesky(whole), np.eye(layout.size)
        for one in effects:
            sums = self._sums(maker, fit.theta, one.column, one.scope, crossed=True)
            spread = np.sqrt(sums.shrunk(one.values, _trust(fit.problem))[1])
            for i, positions in enumerate(score_positions(layout, one.scope)):
                crossed = np.zeros((layout.size, one.values.shape[1]))
                np.add.at(crossed, positions.ravel(), sums.crossed[i] * spread[i])  # type: ignore[index]
                crossed = solve_triangular(root, crossed * ~held[:, None], lower=True)
                taken, axes = np.linalg.eigh(crossed @ crossed.T)
                gain += axes * (taken / np.maximum(1 - taken, 1e-9)) @ axes.T
        values, axes = np.linalg.eigh(gain)
        inflation = solve_triangular(root.T, axes * np.sqrt(values) @ axes.T @ root.T)
        return fit._replace(problem=replace(fit.problem, inflation=inflation))

    def _settled(
        self, effects: list[Effects], layout: Layout, theta: np.ndarray
    ) -> tuple[BlockMaker, Fit, list[Effects]]:
        maker, effects = self._maker(effects, layout.tree), [*effects]
        theta, layout = maker.layout.adopted(layout, theta), maker.layout
        inputs = effect_inputs(maker.model.encoder)
        theta[of_effects := layout.slopes_of(inputs)] = 0
        rows = iter(inputs)
        for one in effects:
            own = layout.gate_inputs if one.scope == "gate" else layout.expert_inputs
            for positions in score_positions(layout, one.scope):
                theta[positions[:, 1 + own.index(next(rows))]] = 1
        slopes, move = layout.slopes_of(None), np.inf
        unfitted = of_effects | (slopes & (theta == 0) & bool(self.l1))
        # Only the lasso may move the slopes that it has shrunk.
        held = slopes if self.l1 and self.l1 != "auto" else unfitted
        for left in reversed(range(ROUNDS)):
            freedom = sum(one.freedom for one in effects)
            problem = replace(self.problem_of(maker), held=held, n_effects=freedom)
            is_last = not (left and move > SETTLED and self.has_time())
            n_iter = 100 if is_last and self.has_time() else 3
            fit = Fit(problem, run_em(problem, begin(problem, theta[None]), n_iter))
            if is_last:
                break
            theta, move = fit.theta, 0.0
            for i, one in enumerate(effects):
                sums = self._sums(maker, theta, one.column, one.scope)
                values, _, own_freedom = sums.shrunk(one.values, _trust(problem))
                step = DAMPING * (values - one.values).clip(-LONGEST_MOVE, LONGEST_MOVE)
                effects[i] = one._replace(values=one.values + step, freedom=own_freedom)
                maker, move = self._maker(effects, layout.tree), max(move, np.abs(step).mean())
        return maker, fit._replace(problem=replace(problem, held=unfitted)), effects

    def _sums(
        self, maker: BlockMaker, theta: np.ndarray, column: int, scope: Scope, crossed: bool = False
    ) -> LevelSums:
        n = len(maker.model.encoder.schema.columns[column].levels)

        def of_rows(rows: Rows) -> LevelSums:
            units, encoded = Units.of(rows), maker.model.encoded(rows)
            known = np.flatnonzero(rows.X[:, column] > UNSEEN)
            places = known, rows.X[known, column].astype(int)
            levels = csr_array((np.ones(len(known)), places), (rows.n_rows, n))
            blocks = ((maker.block(encoded, units, s), units.rows(s)[0]) for s in units.slices())
            return add_up(
                LevelSums.of(maker.layout, theta, block, scope, levels[index], crossed)
                for block, index in blocks
            )

        if self.dataset.in_memory or "groups" in self.dataset.extras:
            return of_rows(self._rows)
        return add_up(
            self.dataset.map(lambda some: of_rows(maker.weighting.rows(maker.model, some)))
        )

    @cached_property
    def _rows(self) -> Rows:
        rows = self.maker.rows(self.dataset)
        return rows._replace(X=rows.X.values)  # type: ignore[attr-defined]

    def _columns(self, inputs: Sequence[int]) -> list[int]:
        features = self.maker.model.encoder.features
        return [features[j].column for j in inputs if features[j].rule == "code"]

    def _none(self, column: int, scope: Scope, layout: Layout) -> Effects:
        n_levels = len(self.maker.model.encoder.schema.columns[column].levels)
        return Effects(column, scope, np.zeros((len(score_positions(layout, scope)), n_levels)))

    def _maker(self, effects: list[Effects], tree: Tree) -> BlockMaker:
        """With the effects as the last features, in place of the codes."""
        encoder, layout = self.maker.model.encoder, self.maker.layout
        kept = [j for j, feature in enumerate(encoder.features) if feature.rule != "code"]
        experts, gates, shared = (
            [kept.index(j) for j in inputs if j in kept]
            for inputs in (layout.expert_inputs, layout.gate_inputs, layout.shared_inputs)
        )
        added: list[Feature] = []
        for one in effects:
            for i, values in enumerate(one.values.tolist(), start=1):
                (gates if one.scope == "gate" else experts).append(len(kept) + len(added))
                name = f"{'gate ' * (one.scope == 'gate')}effect{f' {i}' * (len(one.values) > 1)}"
                knots = tuple(np.arange(UNSEEN, len(values), 1.0).tolist()), (0.0, *values)
                name = f"{name} of {encoder.schema.names[one.column]}"
                added.append(Feature(name, one.column, "effect", knots=knots))
        # The gates' effects are yet to come, and a model needs a feature.
        if not kept and not added:
            column = encoder.features[0].column
            added.append(Feature(f"{encoder.schema.names[column]} is missing", column, "gap"))
        encoder = encoder.reordered(np.array(kept, int)).with_unscaled(added)
        shape = replace(layout.model, tree=tree, expert_inputs=(*experts,), gate_inputs=(*gates,))
        layout = Layout(shape, len(encoder.features), tuple(shared))
        return replace(self.maker, model=replace(self.maker.model, encoder=encoder), layout=layout)


def _trust(problem: Problem) -> float:
    """The effects take up some of the noise, which leaves σ² too small by this factor."""
    return max(1 - problem.layout.has_spread * problem.n_effects / problem.total_weight, 0.3)


def effect_inputs(encoder: Encoder) -> list[int]:
    return [j for j, feature in enumerate(encoder.features) if feature.rule == "effect"]
