"""The parts of the default neural recipe, one at a time."""

import numpy as np
import pandas as pd
import pytest

from expertree import NeuralHMERegressor, load
from expertree.solvers.sgd.optimizers import orthogonalized
from expertree.solvers.sgd.stopping import Patience


@pytest.mark.parametrize("shape", [(48, 48), (48, 200), (200, 48)])
def test_a_muon_step_keeps_the_singular_vectors_and_evens_out_their_values(shape):
    rng, values = np.random.default_rng(0), np.geomspace(1, 0.05, 48)
    U, V = (np.linalg.qr(rng.normal(size=(n, 48)))[0] for n in shape)
    found = U.T @ orthogonalized((U * values @ V.T)[None])[0] @ V
    np.testing.assert_allclose(found, np.diag(found.diagonal()), atol=1e-8)
    assert found.diagonal().max() / found.diagonal().min() < 2.5
    assert (found**2).sum() == pytest.approx(np.prod(shape))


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
