"""The hand-derived backward pass against automatic differentiation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from expertree.core import objectives
from expertree.core.activations import ACTIVATIONS
from expertree.core.arrays import flatten, map_arrays
from expertree.core.families import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    CensoredNormal,
    Gamma,
    Hurdle,
    LogNormal,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    Response,
    StudentT,
    ZeroInflated,
)
from expertree.core.initialize import random_embedding, random_params
from expertree.core.mixture import Architecture, Batch, Bounds, forward
from expertree.core.tree import Tree

N_INPUTS, N_SAMPLES = 3, 7

TARGETS = {
    Normal(): lambda rng: rng.normal(size=(1, N_SAMPLES)),
    Normal(2): lambda rng: rng.normal(size=(2, N_SAMPLES)),
    MultivariateNormal(3): lambda rng: rng.normal(size=(3, N_SAMPLES)),
    CensoredNormal(1, -0.5, 0.5, 0.1): lambda rng: rng.normal(size=(1, N_SAMPLES)).clip(-0.5, 0.5),
    StudentT(2): lambda rng: rng.standard_t(2, (2, N_SAMPLES)),
    StudentT(df=4.0): lambda rng: rng.standard_t(2, (1, N_SAMPLES)),
    LogNormal(2): lambda rng: rng.lognormal(size=(2, N_SAMPLES)),
    Gamma(2): lambda rng: rng.lognormal(size=(2, N_SAMPLES)),
    Poisson(2): lambda rng: rng.poisson(3, (2, N_SAMPLES)).astype(float),
    NegativeBinomial(2): lambda rng: rng.poisson(12, (2, N_SAMPLES)).astype(float),
    Beta(): lambda rng: rng.beta(2, 3, (1, N_SAMPLES)),
    Hurdle(base=Gamma()): lambda rng: rng.normal(size=(1, N_SAMPLES)).clip(0),
    Hurdle(base=LogNormal()): lambda rng: rng.normal(size=(1, N_SAMPLES)).clip(0),
    Hurdle(base=NegativeBinomial()): lambda rng: rng.poisson(1, (1, N_SAMPLES)).astype(float),
    ZeroInflated(base=Poisson()): lambda rng: rng.poisson(1, (1, N_SAMPLES)).astype(float),
    Binomial(): lambda rng: rng.binomial(5, 0.5, (1, N_SAMPLES)).astype(float),
    Bernoulli(2): lambda rng: rng.integers(2, size=(2, N_SAMPLES)).astype(float),
    Categorical(4): lambda rng: np.eye(4)[:, rng.integers(4, size=N_SAMPLES)],
}
OBJECTIVES = [objectives.likelihood, objectives.squared_error, objectives.mixed]

trees = st.recursive(
    st.just(Tree()), lambda below: st.lists(below, min_size=2, max_size=3).map(Tree), max_leaves=7
)
layers = st.lists(st.integers(1, 4), max_size=2)
inputs = st.none() | st.sets(st.integers(0, N_INPUTS - 1)).map(sorted).map(tuple)


@st.composite
def problems(draw):
    family = draw(st.sampled_from([MultivariateNormal(3), LogNormal(2), Categorical(4)]))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    model = Architecture(
        tree=draw(trees),
        family=family,
        activation=draw(st.sampled_from(sorted(ACTIVATIONS))),
        scale=draw(st.sampled_from(["input", "expert", "shared", "fixed"])),
        fixed_dispersion=(0.3,) * family.n_dispersion,
        expert_inputs=draw(inputs),
        gate_inputs=draw(inputs),
    )
    n_embedded = draw(st.none() | st.integers(0, N_INPUTS))
    embedding = None if n_embedded is None else random_embedding(N_INPUTS, n_embedded, 1, rng, 3, 2)
    hidden = draw(layers)
    params = random_params(model, N_INPUTS, hidden, draw(layers), rng, embedding)
    params = map_arrays(lambda array: rng.normal(0, 0.3, array.shape), params)
    if draw(st.booleans()) and family.n_dispersion:
        floor, cap = np.full((2, family.n_dispersion, 1), [[[-1.0]], [[0.4]]])
        params = params._replace(bounds=Bounds(floor, cap, np.full((family.n_targets, 1), 0.2)))
    masks = [2.0 * rng.integers(2, size=(model.tree.n_leaves, n, N_SAMPLES)) for n in hidden]
    X, weight = rng.normal(size=(N_INPUTS, N_SAMPLES)), rng.uniform(0, 2, N_SAMPLES)
    batch = Batch(X, Response(TARGETS[family](rng)), draw(st.sampled_from([weight, None])))
    return model, params, batch, draw(st.sampled_from([masks, []]))


@pytest.mark.parametrize("family", TARGETS, ids=repr)
def test_each_familys_gradients_equal_autodiff_on_numpy_and_jax(family):
    rng = np.random.default_rng(0)
    y = TARGETS[family](rng)
    z, d_mean = rng.normal(size=(2, 5, *y.shape))
    s = rng.normal(-0.7, 0.8, (5, family.n_dispersion, N_SAMPLES))
    family = family.given(Response(y, rng.integers(5, 9, (1, N_SAMPLES)) * 1.0))

    def by_hand(z, s, y):
        s = s if family.n_dispersion else None
        pairs = family.gradient(z, s, y), family.mean_backward(z, s, d_mean)
        values = -family.log_density(z, s, y).sum(), (d_mean * family.mean(z, s)).sum()
        return values, pairs

    def both(z, s, y):
        return jax.jacrev(by_hand, (0, 1), has_aux=True)(z, s, y)

    with jax.enable_x64():
        automatic, on_jax = jax.device_get(jax.jit(both)(z, s, y))
    for pairs in (by_hand(z, s, y)[1], on_jax):
        for (dz, ds), expected in zip(pairs, automatic, strict=True):
            np.testing.assert_allclose(dz, expected[0], rtol=1e-8, atol=1e-9)
            np.testing.assert_allclose(0 * s if ds is None else ds, expected[1], 1e-8, 1e-9)


@pytest.mark.parametrize("family", TARGETS, ids=repr)
def test_an_expert_that_has_drifted_far_away_has_finite_gradients_in_single_precision(family):
    y = TARGETS[family](np.random.default_rng(0)).astype(np.float32)
    z = np.float32([-1000, -100, 100, 1000] * 2)[:, None, None] + 0 * y
    s = np.float32([-6] * 4 + [2] * 4)[:, None, None] + np.zeros((1, family.n_dispersion, 1), "f")
    s = s + 0 * y[:1] if family.n_dispersion else None
    family = family.given(Response(y, np.full((1, N_SAMPLES), 5, np.float32)))
    assert not np.isnan(family.log_density(z, s, y)).any()
    assert np.isfinite(family.mean(z, s)).all()
    for gradient in (*family.gradient(z, s, y), *family.mean_backward(z, s, 1 + 0 * z)):
        assert gradient is None or np.isfinite(gradient).all()


@settings(max_examples=18, deadline=None, derandomize=True)
@given(problems(), st.sampled_from(OBJECTIVES), st.sampled_from([None, 0.3]))
def test_gradients_equal_autodiff_on_numpy_and_jax(problem, objective, l2):
    model, params, batch, masks = problem

    def by_hand(params, batch):
        return objectives.loss_and_gradient(model, objective, params, batch, masks, l2)

    with jax.enable_x64():
        (jax_loss, jax_gradient), automatic = jax.jit(jax.value_and_grad(by_hand, has_aux=True))(
            params, batch
        )
        automatic = automatic._replace(bounds=jax_gradient.bounds)  # They are not learned.
        jax_gradient, automatic = np.asarray(flatten(jax_gradient)), np.asarray(flatten(automatic))
    loss, gradient = by_hand(params, batch)

    np.testing.assert_allclose(flatten(gradient), automatic, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(flatten(gradient), jax_gradient, rtol=1e-9, atol=1e-9)
    assert loss == pytest.approx(float(jax_loss), rel=1e-12)


def test_the_gradient_of_label_vectors_equals_autodiff():
    rng, model = np.random.default_rng(0), Architecture(Tree.of(2), Normal())
    embedding = random_embedding(1, 1, 1, rng, 3, 2, n_labels=6)
    params = random_params(model, 3, [4], [2], rng, embedding)
    params = map_arrays(lambda array: rng.normal(0, 0.3, array.shape), params)
    X = np.array([rng.normal(size=7), [0, 1, 1, 2, 0, 1, 1], [3, 4, 4, 3, 3, 4, 3]])
    batch = Batch(X, Response(rng.normal(size=(1, 7))))

    def by_hand(params, batch):
        return objectives.loss_and_gradient(model, objectives.likelihood, params, batch)

    with jax.enable_x64():
        automatic, on_jax = jax.device_get(jax.jit(jax.grad(by_hand, has_aux=True))(params, batch))
    for gradient in (by_hand(params, batch)[1], on_jax):
        np.testing.assert_allclose(flatten(gradient), flatten(automatic), rtol=1e-9, atol=1e-12)
    assert automatic.embedding.table.any(axis=1).tolist() == [True] * 5 + [False]


@given(trees, st.integers(0, 2**32))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_priors_are_products_of_softmax_shares_along_each_path(tree, seed):
    rng = np.random.default_rng(seed)
    model = Architecture(tree, Normal())
    params = map_arrays(
        lambda array: rng.normal(size=array.shape), random_params(model, 2, (), (), rng)
    )
    x = rng.normal(size=(2, 1))

    priors, queue, edge = {}, [((), tree, 1.0)], 0
    for path, node, prior in queue:
        if not node.children:
            priors[path] = prior
            continue
        W, b = params.gates[0]
        weights = np.exp((W @ x + b)[edge : edge + len(node.children), 0])
        edge += len(node.children)
        for position, child in enumerate(node.children):
            queue.append(((*path, position), child, prior * weights[position] / weights.sum()))

    actual = np.exp(forward(model, params, Batch(x)).log_prior[:, 0])
    np.testing.assert_allclose(actual, [priors[path] for path in sorted(priors)])


def test_censored_gradient_stays_accurate_far_in_the_tail_in_single_precision():
    z, s, y = jnp.full((1, 1, 1), 5e3), jnp.zeros((1, 1, 1)), jnp.zeros((1, 1))
    dz, _ = CensoredNormal(low=0.0).gradient(z, s, y)
    assert float(dz[0, 0, 0]) == pytest.approx(5e3, rel=1e-5)
