"""A distilled tree has its teacher's whole distribution, and any table can be served quickly."""

import datetime as dt

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from expertree import HMERegressor, NeuralHMEClassifier, NeuralHMERegressor, load
from expertree.cli import main
from expertree.core import families
from expertree.core.arrays import flatten
from expertree.core.imitation import N_DRAWS, imitation
from expertree.core.initialize import random_params
from expertree.core.mixture import Architecture, Batch
from expertree.core.objectives import loss_and_gradient
from expertree.core.response import Response
from expertree.core.tree import Tree
from expertree.data import sources

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (800, 2))
SIDE = RNG.choice([-1, 1], 800)
TWO_BRANCHES = X[:, 0] + 2 * SIDE + 0.3 * np.exp(0.5 * X[:, 1]) * RNG.normal(size=800)
QUICK = {
    "tree": 2,
    "expert_layers": (8,),
    "n_members": 2,
    "embedding": False,
    "max_epochs": 40,
    "optimizer": "adam",
    "learning_rate": 0.03,
    "random_state": 0,
}
SMALL = {"tree": 2, "expert_layers": 8, "steps": 400}


def test_the_student_keeps_both_branches_and_is_an_ordinary_estimator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    teacher = NeuralHMERegressor(**QUICK).fit(X, TWO_BRANCHES)
    student, levels = teacher.distill(X, **SMALL), [0.05, 0.25, 0.75, 0.95]
    ours, theirs = (model.predict_distribution(X) for model in (student, teacher))
    assert np.abs(ours.quantile(levels) - theirs.quantile(levels)).mean() < 0.06
    assert ours.pdf(X[:, 0]).mean() < 0.01  # Between the branches, where the mean is.
    assert ours.parameters()["weight"].shape == (800, 2)
    assert student.fidelity_ > 0.98
    assert "50 rows that it did not learn from" in student.notes_[0]

    teacher.save("m.npz")
    pl.DataFrame(X, ["x0", "x1"]).write_csv("x.csv")
    for words in ("distill m.npz x.csv --tree 2 --width 8 --steps 400", "export m-small.npz"):
        with pytest.raises(SystemExit) as ended:
            main(words.split())
        assert not ended.value.code
    np.testing.assert_allclose(load("m-small.npz").predict(X), student.predict(X), atol=1e-4)
    assert (tmp_path / "m-small.onnx").exists()
    with pytest.raises(ValueError, match="at least 20 rows"):
        teacher.distill(X[:5])


def test_a_classifiers_probabilities_are_kept():
    labels = np.digitize(3 * X[:, 0] + RNG.logistic(size=800), [-1, 1])
    teacher = NeuralHMEClassifier(**QUICK).fit(X, labels)
    student = teacher.distill(X, **SMALL)
    assert np.abs(student.predict_proba(X) - teacher.predict_proba(X)).mean() < 0.01


@pytest.mark.parametrize(
    "family",
    [
        families.Bernoulli(),
        families.Categorical(3),
        families.Poisson(2),
        families.Hurdle(base=families.Gamma()),
    ],
)
def test_the_gradient_of_the_imitation_loss_is_that_of_autodiff(family):
    model = Architecture(Tree.of(2), family, "tanh", "input")
    params, q = random_params(model, 2, (3,), (), RNG), family.n_targets
    Y = RNG.integers(3, size=(q * (2 + N_DRAWS), 5)).astype(float)
    batch = Batch(X[:5].T, Response(Y[:q] / 7 if family.has_classes else Y))
    with jax.enable_x64(True):
        exact = jax.jit(
            jax.grad(
                lambda p: loss_and_gradient(
                    model, imitation, p, jax.tree.map(jax.numpy.asarray, batch)
                )[0]
            )
        )(params)
        ours = loss_and_gradient(model, imitation, params, batch)[1]
        np.testing.assert_allclose(flatten(ours), flatten(exact), atol=1e-10)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_a_row_gets_one_prediction_alone_as_a_dict_and_among_many(library):
    columns = {
        "size": [None, *X[1:100, 0].tolist()],
        "count": RNG.integers(9, size=100).tolist(),
        "shop": [*RNG.choice(["a", "b", "c"], 99).tolist(), None],
        "open": (X[:100, 1] > 0).tolist(),
        "day": [dt.datetime(2024, 1, 1, 5) + dt.timedelta(n / 3) for n in range(100)],
    }
    frame = library(columns)
    model = HMERegressor(1).fit(frame, TWO_BRANCHES[:100])
    rows = [{name: cells[n] for name, cells in reversed(columns.items())} for n in range(100)]
    expected = model.predict(frame)
    for n in (0, 1, 99):
        assert model.predict(frame[n : n + 1]) == pytest.approx([expected[n]])
        assert model.predict(rows[n]) == pytest.approx([expected[n]])
    assert model.predict(rows) == pytest.approx(expected)
    assert model.predict(columns) == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"lacks columns.*shop"):
        model.predict({name: rows[1][name] for name in columns if name != "shop"})


@pytest.mark.parametrize("cells", [10**6, 100])
def test_a_sparse_matrix_gives_what_its_dense_form_does(cells, monkeypatch):
    monkeypatch.setattr(sources, "PARTITION_CELLS", cells)
    table = sparse.random_array((2500, 6), density=0.2, rng=0)
    y = table @ np.arange(6) + RNG.normal(size=2500)
    model, dense = HMERegressor(1).fit(table, y), HMERegressor(1).fit(table.toarray(), y)
    np.testing.assert_allclose(model.predict(table), dense.predict(table.toarray()), atol=1e-8)
