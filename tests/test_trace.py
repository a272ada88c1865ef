"""`trace` against the equations written out, and `check_gradients` against planted faults."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from expertree import (
    HMERegressor,
    MLPClassifier,
    NeuralHMERegressor,
    check_gradients,
    trace,
)
from expertree.core.activations import ACTIVATIONS, Activation

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
y = np.abs(X[:, 0]) + 0.3 * rng.normal(size=40)
m = len(X)


def small_mlp(labels, activation="tanh"):
    return MLPClassifier(5, activation, solver="lbfgs", max_iter=2, random_state=0).fit(X, labels)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_plain_network_follows_the_matrix_equations(n_classes):
    labels = np.arange(m) % n_classes
    model = small_mlp(labels)
    (W1, W2), (b1, b2) = (W.T for W in model.coefs_), (b[:, None] for b in model.intercepts_)
    A1 = np.tanh(W1 @ X.T + b1)
    if n_classes == 2:
        Y, Y_hat = labels[None], expit(W2 @ A1 + b2)
        dY_hat = ((1 - Y) / (1 - Y_hat) - Y / Y_hat) / m
    else:
        Y, Y_hat = np.eye(3)[:, labels], softmax(W2 @ A1 + b2, axis=0)
        dY_hat = -Y / Y_hat / m
    dZ2 = (Y_hat - Y) / m
    dZ1 = W2.T @ dZ2 * (1 - A1**2)
    expected = {
        "Y_hat": Y_hat,
        "dY_hat": dY_hat,
        "layers[1].A": Y_hat,
        "layers[1].dA": dY_hat,
        "layers[1].dZ": dZ2,
        "layers[1].dW": dZ2 @ A1.T,
        "layers[0].Z": W1 @ X.T + b1,
        "layers[0].dA": W2.T @ dZ2,
        "layers[0].dZ": dZ1,
        "layers[0].dW": dZ1 @ X,
        "layers[0].db": dZ1.sum(axis=1, keepdims=True),
        "layers[0].dX": W1.T @ dZ1,
    }
    columns, rows = (trace(model, X, labels, layout).arrays() for layout in ("columns", "rows"))
    for name, array in expected.items():
        np.testing.assert_allclose(columns[name], array, atol=1e-12, err_msg=name)
        np.testing.assert_allclose(rows[name], array.T, atol=1e-12, err_msg=name)


def test_the_classic_model_follows_its_formulas_and_takes_their_step():
    model = NeuralHMERegressor(
        tree=(2, 2),
        gate_layers=(),
        scale=1.0,
        preprocess=False,
        embedding=False,
        objective="likelihood",
        optimizer="sgd",
        early_stopping=False,
        n_members=1,
    ).set_params(expert_layers=(), learning_rate=0.5, max_epochs=20, random_state=0)
    before = model.fit(X, y).model_.trees[0].params
    (W, b), (V, c) = before.experts[0], before.gates[0]

    y_ij = (W @ X.T + b).reshape(2, 2, m)
    s = V @ X.T + c
    g_i, g_ij = softmax(s[:2], axis=0), softmax(s[2:].reshape(2, 2, m), axis=1)
    e_ij = np.exp(-0.5 * (y - y_ij) ** 2)
    branch = (g_ij * e_ij).sum(axis=1)
    h_i, h_ij = g_i * branch / (g_i * branch).sum(axis=0), g_ij * e_ij / branch[:, None]
    dE_dy = h_i[:, None] * h_ij * (y_ij - y)
    dE_ds_i, dE_ds_ij = g_i - h_i, h_i[:, None] * (g_ij - h_ij)
    y_i = (g_ij * y_ij).sum(axis=1)

    found = trace(model, X, y)
    expected = {(): (g_i, h_i, dE_ds_i, (g_i * y_i).sum(axis=0))}
    expected |= {(i,): (g_ij[i], h_ij[i], dE_ds_ij[i], y_i[i]) for i in (0, 1)}
    for path, arrays in expected.items():
        gate = found.gates[path]
        for actual, wanted in zip(
            (gate.g, gate.h, gate.dE_ds, gate.output[0]), arrays, strict=True
        ):
            np.testing.assert_allclose(actual, wanted, atol=1e-12)
    np.testing.assert_allclose([e.dE_dy[0] for e in found.experts], dE_dy.reshape(4, m), atol=1e-12)

    after = model.partial_fit(X, y).model_.trees[0].params
    dE_dy, dE_ds = dE_dy.reshape(4, 1, m), np.vstack([dE_ds_i, *dE_ds_ij])
    for (new_W, new_b), old_W, old_b, d in [
        (after.experts[0], W, b, dE_dy),
        (after.gates[0], V, c, dE_ds),
    ]:
        np.testing.assert_allclose(new_W, old_W - 0.5 * d @ X / m, atol=1e-6)
        np.testing.assert_allclose(new_b, old_b - 0.5 * d.mean(axis=-1, keepdims=True), atol=1e-6)


def test_the_table_points_out_dead_units_and_a_vanished_gradient():
    model = small_mlp(y > 1, "relu")
    model.intercepts_[0][:2] = -100
    assert "2 of 5 units dead" in repr(trace(model, X, y > 1))
    model = small_mlp(y > 1)
    model.coefs_[1] *= 1e-9
    line = next(x for x in repr(trace(model, X, y > 1)).splitlines() if "layers[0].dZ" in x)
    assert "5 × 40" in line
    assert "vanished" in line


@pytest.mark.parametrize(
    "model",
    [
        HMERegressor(2, n_init=1, max_iter=2, random_state=0),
        NeuralHMERegressor(
            2, expert_layers=4, gate_layers=3, optimizer="sgd", max_epochs=2, n_members=1
        ),
    ],
    ids=["linear", "neural"],
)
def test_any_estimator_is_traced_and_checked(model):
    model.fit(X, y)
    found = trace(model, X, y)
    np.testing.assert_allclose(found.gates[()].h.T, model.posterior_proba(X, y), atol=1e-9)
    assert "gates[()].dE_ds" in repr(found)
    assert max(check_gradients(model, X, y).values()) < 1e-5


def test_a_wrong_slope_shows_in_the_layers_under_it(monkeypatch):
    model = small_mlp(y > 1)
    monkeypatch.setitem(ACTIVATIONS, "tanh", Activation(np.tanh, lambda Z, A: 1 - A))
    errors = check_gradients(model, X, y > 1)
    assert errors["experts.0.weight"] > 0.1
    assert errors["experts.1.weight"] < 1e-5
