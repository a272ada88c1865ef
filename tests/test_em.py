"""The mathematics of EM: its sums, its run_em, and the edits to trees."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from expertree.core import families as f
from expertree.core.linear.block import Block, Design
from expertree.core.linear.information import information
from expertree.core.linear.layout import Layout
from expertree.core.linear.prior import Baseline, Prior
from expertree.core.linear.statistics import log_likelihood, statistics
from expertree.core.mixture import Architecture, Batch, forward, posterior
from expertree.core.tree import Tree
from expertree.engine.blocks import LocalBlocks
from expertree.solvers.em import shapes
from expertree.solvers.em.iteration import begin, run_em
from expertree.solvers.em.problem import Problem

M = 30

TARGETS = {
    f.Normal(): lambda rng: rng.normal(size=(1, M)),
    f.MultivariateNormal(2): lambda rng: rng.normal(size=(2, M)),
    f.StudentT(): lambda rng: rng.standard_t(3, (1, M)),
    f.LogNormal(): lambda rng: rng.lognormal(size=(1, M)),
    f.Gamma(): lambda rng: rng.lognormal(size=(1, M)),
    f.Beta(): lambda rng: rng.beta(2, 3, (1, M)),
    f.Hurdle(base=f.Gamma()): lambda rng: rng.normal(size=(1, M)).clip(0),
    f.ZeroInflated(): lambda rng: 1.0 * rng.poisson(1, (1, M)),
    f.Poisson(): lambda rng: 1.0 * rng.poisson(2, (1, M)),
    f.NegativeBinomial(): lambda rng: 1.0 * rng.geometric(0.3, (1, M)),
    f.Binomial(): lambda rng: 1.0 * rng.binomial(5, 0.4, (1, M)),
    f.Bernoulli(): lambda rng: 1.0 * rng.integers(2, size=(1, M)),
    f.Categorical(3): lambda rng: np.eye(3)[:, rng.integers(3, size=M)],
}
TREES = [Tree(), Tree.of(3), Tree.of((2, 2)), Tree([2, 1, [1, 3]])]


@st.composite
def problems(draw, family):
    """A problem with any mix of options, a point of it, and its rows as the core takes them."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    has_scale = not family.n_varying or family.n_dispersion > family.n_varying
    scale = draw(st.sampled_from(["expert", "shared", "input", "fixed"][: 4 if has_scale else 1]))
    model = Architecture(
        draw(st.sampled_from(TREES)),
        family,
        scale=scale,
        fixed_dispersion=(0.2,) * (family.n_dispersion - family.n_varying) * (scale == "fixed"),
        expert_inputs=draw(st.sampled_from([None, (1,)])),
        gate_inputs=draw(st.sampled_from([None, (0,), ()])),
    )
    layout = Layout(model, 2, draw(st.sampled_from([(), (1,)])))
    batch = Batch(
        rng.normal(size=(2, M)),
        f.Response(TARGETS[family](rng), np.full((1, M), 5.0) if family == f.Binomial() else None),
        draw(st.sampled_from([None, rng.uniform(0.5, 2, M)])),
        draw(st.sampled_from([None, rng.normal(0, 0.2, (1, M))])),
    )
    bounds = draw(st.sampled_from([None, np.array([0, 1, 4, 9, 10, 12, 20, 23, M])]))
    block = Block.of(batch, model.expert_inputs, model.gate_inputs, bounds)
    prior = Prior(draw(st.sampled_from([0.0, 5.0])), Baseline.of(family, block))
    prior = prior.with_floor() if layout.has_spread and draw(st.booleans()) else prior
    parts = LocalBlocks([block.take(slice(3)), block.take(np.arange(3, block.n_units))])
    problem = Problem(layout, prior, parts, block.total_weight, block)
    return problem, rng.normal(0, 0.3, layout.size), batch


def for_random_problems(test):
    test = settings(max_examples=8, deadline=None, derandomize=True)(given(data=st.data())(test))
    return pytest.mark.parametrize("family", TARGETS, ids=repr)(test)


def differences(function, theta, step=1e-5):
    nudges = step * np.eye(len(theta))
    return (function(theta + nudges) - function(theta - nudges)) / (2 * step)


@for_random_problems
def test_likelihood_gradient_and_information_agree_with_the_forward_pass(family, data):
    problem, theta, batch = data.draw(problems(family))
    layout, block = problem.layout, problem.sample
    np.testing.assert_allclose(layout.vector(layout.params(theta)), theta)

    values = forward(layout.model, layout.params(theta), batch)
    log_p, weight = (
        family.given(batch.response).log_density(values.z, values.s, batch.Y),
        batch.weight,
    )
    weight = np.ones(M) if weight is None else weight
    if block.bounds is None:
        expected = weight @ posterior(values.log_prior, log_p)[0]
    else:
        groups = np.split(np.arange(M), block.bounds[1:-1])
        joint = [values.log_prior[:, rows[0]] + log_p[:, rows] @ weight[rows] for rows in groups]
        expected = np.logaddexp.reduce(joint, axis=1).sum()
    assert problem.total(log_likelihood, theta[None])[0] == pytest.approx(expected, rel=1e-12)

    slope = differences(lambda thetas: problem.evaluate(thetas).objective, theta)
    np.testing.assert_allclose(problem.evaluate(theta[None]).gradient[0], -slope, 1e-5, 1e-5)

    def gradient(thetas):
        parts = zip(layout.pieces, statistics(layout, thetas, block).gradients, strict=True)
        return np.hstack([piece.free_gradient(sums) for piece, sums in parts])

    observed = problem.total(information, theta[None])[0]
    np.testing.assert_allclose(observed, differences(gradient, theta), 1e-5, 1e-5)


@for_random_problems
def test_the_objective_never_falls(family, data):
    problem, theta, _ = data.draw(problems(family))
    run = begin(problem, theta[None])
    history = [run.point.objective[0]]
    run_em(problem, run, 25, watch=lambda run: history.append(run.point.objective[0]))
    assert (np.diff(history) >= 0).all()
    assert history[-1] > history[0]


def test_acceleration_converges_where_plain_em_is_still_crawling():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(1, 3000)) + 1.8 * rng.integers(2, size=3000)
    block = Block.of(Batch(np.zeros((0, 3000)), f.Response(y)), None, None)
    layout = Layout(Architecture(Tree.of(2), f.Normal()), 0)
    problem = Problem(
        layout, Prior(0, Baseline.of(f.Normal(), block)), LocalBlocks([block]), 3000, block
    )
    theta = np.array([[-1.0, 1.5, 0, 0, 1]])
    run = run_em(problem, begin(problem, theta), 60)
    for _ in range(200):
        theta = problem.m_step(theta, problem.newton_step(problem.evaluate(theta)))
    assert run.converged[0]
    assert run.point.objective[0] > problem.evaluate(theta).objective[0] + 1e-3


def test_a_thinned_gram_matrix_is_close_and_keeps_a_rare_category():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=40_000), np.arange(40_000) % 7, np.arange(40_000) == 123])
    design = Design.of((X - X.mean(axis=1)[:, None]) / X.std(axis=1)[:, None], None)
    weights, thinned = rng.random((1, 40_000)), design.with_products(0.1)
    assert len(thinned.drawn) < 5000
    np.testing.assert_allclose(thinned.gram(thinned.thin(weights)), design.gram(weights), atol=1500)


def test_edits_to_a_tree():
    tree = Tree([1, 2, 1])
    assert shapes.with_gate_at(tree, 2) == Tree([1, [1, 2], 1])
    assert shapes.with_sibling_of(tree, 1) == Tree([1, 3, 1])
    assert shapes.with_sibling_of(Tree(), 0) == shapes.with_gate_at(Tree(), 0) == Tree.of(2)
    assert shapes.without(tree, 1) == Tree.of(3)
    assert shapes.without(Tree.of(2), 0) == Tree()


@pytest.mark.parametrize("keep_shape", [True, False])
def test_sorting_the_experts_only_renames_them(keep_shape):
    rng, tree = np.random.default_rng(0), Tree([2, 1, 2, [1, 3]])
    layout = Layout(Architecture(tree, f.Normal()), 2)
    theta, batch = rng.normal(size=layout.size), Batch(rng.normal(size=(2, 5)))
    ordered, moved = shapes.in_order(layout, theta, lambda leaves: -leaves.start, keep_shape)
    before, after = (
        forward(layout.model, layout.params(theta), batch),
        forward(ordered.model, ordered.params(moved), batch),
    )
    leaves = [4, 3, 2, 1, 0, 5, 8, 7, 6] if keep_shape else np.arange(9)[::-1]
    assert ordered.tree == (tree if keep_shape else Tree([[3, 1], 2, 1, 2]))
    for name in ("z", "s", "log_prior"):
        np.testing.assert_allclose(getattr(after, name), getattr(before, name)[leaves])
