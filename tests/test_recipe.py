"""The parts of the default neural recipe, one at a time."""

from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import fractional_matrix_power

from expertree import NeuralHMERegressor, load
from expertree.core.arrays import map_arrays
from expertree.core.embedding import Embedding
from expertree.core.ensemble import Components
from expertree.core.families import Normal
from expertree.core.layers import Dense
from expertree.core.mixture import Architecture, Batch, Bounds, Params, blend
from expertree.core.objectives import likelihood, loss_and_gradient
from expertree.core.response import Response
from expertree.core.tree import Tree
from expertree.solvers.sgd.optimizers import SCALE_RATE, Settings, shampoo
from expertree.solvers.sgd.preconditioners import DAMPING, Whitening, orthogonalized
from expertree.solvers.sgd.stacking import as_if_all
from expertree.solvers.sgd.stopping import Patience


@pytest.mark.parametrize("shape", [(48, 48), (48, 200), (200, 48)])
def test_a_muon_step_keeps_the_singular_vectors_and_evens_out_their_values(shape):
    rng, values = np.random.default_rng(0), np.geomspace(1, 0.05, 48)
    U, V = (np.linalg.qr(rng.normal(size=(n, 48)))[0] for n in shape)
    found = U.T @ orthogonalized((U * values @ V.T)[None])[0] @ V
    np.testing.assert_allclose(found, np.diag(found.diagonal()), atol=1e-8)
    assert found.diagonal().max() / found.diagonal().min() < 2.5
    assert (found**2).sum() == pytest.approx(np.prod(shape))


def test_a_shampoo_step_is_whitened_on_each_side_but_a_very_long_one():
    def root(S):
        return fractional_matrix_power(S / np.trace(S) * len(S) + DAMPING * np.eye(len(S)), -0.5)

    rng, shapes = np.random.default_rng(0), [(2, 6, 100), (2, 4, 6)]
    G, M = ([rng.normal(size=shape).astype(np.float32) for shape in shapes] for _ in range(2))
    found = jax.jit(lambda G, M: Whitening.like(G).updated(G, 1).applied(M))(G, M)
    for k in range(2):
        wide, small = G[0][k].astype(float), G[1][k].astype(float)
        wanted = [
            root(wide @ wide.T) @ M[0][k],
            root(small @ small.T) @ M[1][k] @ root(small.T @ small),
        ]
        for step, own in zip(found, wanted, strict=True):
            np.testing.assert_allclose(step[k], own / np.sqrt((own**2).mean()), atol=1e-3)


@pytest.mark.parametrize(("y", "slope"), [(0.5, 1 - 0.5**2), (3.0, 0.0)])
def test_training_draws_back_a_spread_that_is_past_its_cap_and_never_pushes_it_on(y, slope):
    model, batch = (
        Architecture(Tree(), Normal()),
        Batch(np.zeros((1, 1)), Response(np.array([[y]]))),
    )
    experts, bounds = (
        (Dense(*np.zeros((2, 1, 1, 1))),),
        Bounds(np.array([[-40.0]]), np.zeros((1, 1))),
    )
    params = Params(experts, (), np.full((1, 1, 1), 2.0), None, bounds)
    exact, drawn = (
        loss_and_gradient(model, likelihood, params, batch, draws_back=flag)[1].dispersion.item()
        for flag in (False, True)
    )
    assert (exact, drawn) == pytest.approx((0, slope))


def test_a_stray_row_does_not_spoil_the_held_out_mean():
    rng, prior = np.random.default_rng(0), np.array([1, 1e-6, 1, 1e-6])[:, None] / 2
    y = np.append(0.5, rng.normal(0, 0.01, 99))[None]
    # Each of two members has a close expert, and a shut one that has run wild.
    z = np.array([0, 20, 0, -5])[:, None, None] + rng.normal(0, 0.005, (4, 1, 100))
    s = np.log([0.01, 10, 0.01, 10])[:, None, None] + 0 * z
    mixture = Components(np.log(prior) + 0 * y, z, s)
    moved = as_if_all(Normal(), mixture, SimpleNamespace(Y=y, weight=np.ones(100)), 2, 8)
    assert abs(blend(moved.log_weight, moved.z) - y).max() < 0.55
    assert abs(moved.z[0] - z[0]).max() < 0.55


def test_the_sparsity_penalty_descends_the_ratio_of_the_scales_two_norms():
    scale = np.array([[2.0], [-0.3], [0.1], [0.0]], np.float32)
    params = Params((Dense(scale.T[None], scale[None, :1]),), embedding=Embedding(scale, ()))
    optimizer = shampoo(1.0, 1, Settings(input_sparsity=0.2))
    steps, _ = optimizer.update(map_arrays(np.zeros_like, params), optimizer.init(params), params)
    slope = jax.grad(lambda s: abs(s).sum() / (s**2).sum() ** 0.5)(scale[:3])
    wanted = -0.2 * SCALE_RATE * np.linalg.norm(scale) * slope
    np.testing.assert_allclose(steps.embedding.scale, [*wanted, [0]], atol=1e-6)
    assert (np.sign(wanted * scale[:3]).ravel() == [1, -1, -1]).all()


@pytest.mark.parametrize(("first", "is_spent"), [(1.0, True), (9.0, False)])
def test_patience_is_longer_with_a_close_fit(first, is_spent):
    curve = [(100 * n, 0.0, score) for n, score in enumerate([first, 0, 0.01, 0.01, 0.01])]
    assert Patience().is_spent(curve, 0.0) == is_spent


@pytest.mark.parametrize(
    ("scores", "is_spent"),
    [([2, 1, 1.05, 1.1, 1.15, 1.2], True), ([2, 1, 1.4, 1.1, 1.3, 1.2], False)],
    ids=["overfitting", "jitter"],
)
def test_patience_tells_overfitting_from_the_noise_of_steps(scores, is_spent):
    curve = [(100 * n, 0.0, score) for n, score in enumerate(scores)]
    assert Patience().is_spent(curve, min(scores)) == is_spent


def test_hundreds_of_labels_are_learned_saved_and_explained(tmp_path):
    rng = np.random.default_rng(0)
    shop, effect = rng.integers(400, size=6000), rng.normal(size=400)
    X = pd.DataFrame({"shop": [f"s{k}" for k in shop], "x": rng.normal(size=6000)})
    y = effect[shop] + 0.3 * X["x"] + 0.2 * rng.normal(size=6000)
    model = NeuralHMERegressor(2, expert_layers=(16,), n_members=2, random_state=0)
    model.fit(X[:4800], y[:4800]).save(tmp_path / "shops.npz")
    assert np.std(model.predict(X[4800:]) - y[4800:]) < 0.25
    np.testing.assert_array_equal(load(tmp_path / "shops.npz").predict(X), model.predict(X))
    assert model.explain(X, y).importance[0].column == "shop"


def test_no_expert_of_an_amount_runs_off_and_a_stream_may_still_grow():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = np.exp(1.5 * X[:, 0]) * rng.gamma(20, 0.05, 1000)
    model = NeuralHMERegressor(family="gamma", expert_layers=(16,), n_members=1, random_state=0)
    assert model.fit(X, y).predict_experts(50 * X).max() < 6 * y.max()
    for _ in range(40):
        model.partial_fit(X, 1000 * y)
    assert np.median(model.predict(X) / y) == pytest.approx(1000, rel=0.25)
