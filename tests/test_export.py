"""An exported graph predicts what its model does, from the raw columns."""

import datetime as dt

import numpy as np
import onnx
import polars as pl
import pytest
from onnx.reference import ReferenceEvaluator

from expertree import (
    HMEClassifier,
    HMERegressor,
    MLPClassifier,
    MLPRegressor,
    NeuralHMEClassifier,
    NeuralHMERegressor,
)

try:
    from onnxruntime import InferenceSession
except ModuleNotFoundError:  # It has no build for the newest Python.
    InferenceSession = ReferenceEvaluator

LEVELS = [0.05, 0.5, 0.99]
QUICK = {"tree": 2, "expert_layers": (4,), "n_members": 2, "max_epochs": 3, "random_state": 0}


def table(n, seed):
    rng = np.random.default_rng(seed)
    days = rng.integers(0, 900, n) + 300 * seed
    return pl.DataFrame({
        "size": rng.normal(size=n),
        "income": np.where(rng.random(n) < 0.1, np.nan, np.exp(2 * rng.normal(size=n))),
        "shop": rng.choice(["a", "b", "ç"], n),
        "town": rng.integers(20, size=n).astype(str),
        "open": rng.random(n) < 0.5,
        "day": [dt.date(2020, 1, 1) + dt.timedelta(int(day)) for day in days],
    })  # fmt: skip


X, RNG = table(300, 0), np.random.default_rng(0)
SCORE = (X["size"].abs() + (X["shop"] == "a")).to_numpy() + 0.3 * RNG.normal(size=300)
NEW = table(40, 1).with_columns(
    pl.Series("size", [None, 50.0, *RNG.normal(size=38)]),
    pl.Series("shop", ["a", "b", None, "never seen"] * 10),
    pl.Series("town", ["3", None, "99", "4", "17"] * 8),
)


def served(model, path, rows=NEW, extras=None, **options):
    model.export(path / "model.onnx", **options)
    feed = {
        column.name: column.fill_null("").to_numpy()
        if column.dtype == pl.String
        else column.to_physical().cast(float).to_numpy()
        for column in rows
    }
    names = [output.name for output in onnx.load(path / "model.onnx").graph.output]
    with np.errstate(all="ignore"):
        outputs = InferenceSession(str(path / "model.onnx")).run(None, feed | (extras or {}))
    return dict(zip(names, outputs, strict=True))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("model", "y", "levels"),
    [
        (HMERegressor(1), SCORE * 1000 + 1e6, LEVELS),
        (HMERegressor((2, 2), family="student_t", n_init=1), SCORE, LEVELS),
        (HMERegressor(2, family="lognormal", scale="input", n_init=1), np.exp(SCORE), LEVELS),
        (HMERegressor(1, family="hurdle_gamma"), np.maximum(SCORE - 0.5, 0), []),
        (HMERegressor(1, family="hurdle_poisson"), np.maximum(SCORE, 0).round(), []),
        (HMERegressor(1, family="hurdle_negative_binomial"), np.exp(SCORE).round() // 3, []),
        (HMERegressor(1, family="beta"), 1 / (1 + np.exp(-SCORE)), []),
        (HMERegressor(1), np.column_stack([SCORE, SCORE + RNG.normal(size=300)]), LEVELS),
        (NeuralHMERegressor(**QUICK), np.clip(SCORE, 0.5, 2), LEVELS),
    ],
)
def test_a_regressor_agrees_on_gaps_new_labels_and_later_dates(model, y, levels, tmp_path):
    d = model.set_params(random_state=0).fit(X, y).predict_distribution(NEW)
    found, close = served(model, tmp_path, quantiles=levels), {"atol": 1e-4 * y.std(), "rtol": 1e-7}
    np.testing.assert_allclose(found["prediction"], model.predict(NEW), **close)
    for name, values in d.parameters().items():
        np.testing.assert_allclose(found[f"component_{name}"], values, rtol=1e-4, atol=1e-4)
    if levels:
        np.testing.assert_allclose(found["quantiles"], d.quantile(levels), **close | {"rtol": 1e-4})


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (HMEClassifier(2, n_init=1, random_state=0), SCORE > 1),
        (NeuralHMEClassifier(**QUICK), np.array(["low", "mid", "top"])[np.digitize(SCORE, [1, 2])]),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_classifier_gives_its_labels_and_probabilities(model, y, tmp_path):
    found = served(model.fit(X, y), tmp_path)
    np.testing.assert_allclose(found["probabilities"], model.predict_proba(NEW), atol=1e-5)
    assert found["prediction"].tolist() == model.predict(NEW).tolist()
    blended = np.einsum("mk,mkc->mc", found["component_weight"], found["component_probabilities"])
    np.testing.assert_allclose(blended, found["probabilities"], atol=1e-5)


def test_an_exposure_is_an_input_and_counts_have_no_quantiles(tmp_path):
    rows = X.select("size", years=RNG.uniform(1, 9, 300))
    model = HMERegressor(1, family="poisson", exposure="years")
    model.fit(rows, RNG.poisson(rows["years"] * np.exp(rows["size"])))
    np.testing.assert_allclose(served(model, tmp_path, rows)["prediction"], model.predict(rows))
    before = (tmp_path / "model.onnx").read_bytes()
    with pytest.raises(ValueError, match="Quantiles of the poisson family cannot be exported"):
        model.export(tmp_path / "model.onnx", quantiles=[0.5])
    assert (tmp_path / "model.onnx").read_bytes() == before


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kind", "y"),
    [
        (MLPRegressor, SCORE),
        (MLPClassifier, SCORE > 1),
        (MLPClassifier, np.digitize(SCORE, [1, 2])),
        (MLPClassifier, np.column_stack([SCORE > 1, SCORE < 2])),
    ],
)
def test_an_mlp_agrees(kind, y, tmp_path):
    rows = X.select("size", pl.col("open").cast(float))
    model = kind(hidden_layer_sizes=5, solver="lbfgs", max_iter=20, random_state=0).fit(rows, y)
    found = served(model, tmp_path, rows)["prediction"]
    np.testing.assert_allclose(1.0 * found, 1.0 * model.predict(rows), atol=1e-6)


def test_the_graph_names_no_one_whom_the_model_file_may_not(tmp_path):
    rows = X.select("size", mail=np.array([f"person{n}@example.org" for n in range(300)]))
    HMERegressor(1).fit(rows, SCORE).export(tmp_path / "model.onnx")
    assert b"example.org" not in (tmp_path / "model.onnx").read_bytes()
