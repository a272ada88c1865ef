"""The neural estimators: what they learn, and what each argument changes."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from expertree import (
    MLPRegressor,
    NeuralHMEClassifier,
    NeuralHMERegressor,
    crps_scorer,
    load,
    nll_scorer,
)
from expertree.core.families import Response
from expertree.data.dataset import Dataset
from expertree.engine.rows import Rows
from expertree.solvers.sgd.data import default_folds, given_folds
from expertree.solvers.sgd.roughness import detail_frequencies
from expertree.specification import Specification, set_up

# Each new shape is compiled, so most tests share this model and one input column.
SMALL = {"tree": 3, "expert_layers": (16,), "gate_layers": (16,), "n_members": 2, "random_state": 0}
PLAIN = SMALL | {"optimizer": "adam", "learning_rate": 0.02, "embedding": False, "max_epochs": 30}


def line(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 1))
    return X, 2 * X[:, 0] + rng.normal(0, 0.3, n)


def test_three_branches_are_found_where_a_plain_network_gives_their_average():
    rng = np.random.default_rng(0)
    y = rng.uniform(0, 1, 1500)
    X = (y + 0.3 * np.sin(2 * np.pi * y) + rng.normal(0, 0.03, len(y)))[:, None]
    grid = np.linspace(0, 1, 201)
    d = NeuralHMERegressor(**SMALL).fit(X, y).predict_distribution(np.full((len(grid), 1), 0.5))
    density = d.pdf(grid)
    is_peak = (density[1:-1] > density[:-2]) & (density[1:-1] > density[2:]) & (density[1:-1] > 1)
    # The roots of y + 0.3 sin 2πy = 0.5.
    assert grid[1:-1][is_peak] == pytest.approx([0.21, 0.5, 0.79], abs=0.04)

    plain = MLPRegressor(learning_rate_init=0.01, random_state=0).fit(X, y)
    assert plain.predict([[0.5]])[0] == pytest.approx((0.21 + 0.5 + 0.79) / 3, abs=0.06)


def test_the_spread_follows_the_noise_and_intervals_cover():
    rng = np.random.default_rng(1)
    X = rng.uniform(-1, 1, (5500, 1))
    noise = 0.3 + 0.25 * X[:, 0]
    y = np.sin(3 * X[:, 0]) + noise * rng.normal(size=len(X))
    d = NeuralHMERegressor(**SMALL).fit(X[:1500], y[:1500]).predict_distribution(X[1500:])
    assert np.median(abs(d.std() / noise[1500:] - 1)) < 0.1
    for level in np.linspace(0.05, 0.95, 19):
        truly_below = stats.norm.cdf(d.quantile(level), np.sin(3 * X[1500:, 0]), noise[1500:])
        assert truly_below.mean() == pytest.approx(level, abs=0.035)


def test_a_second_fit_on_a_table_of_similar_size_compiles_nothing(caplog):
    def compilations(n, **changes):
        caplog.clear()
        with jax.log_compiles():
            NeuralHMERegressor(**PLAIN | {"expert_layers": (7,)} | changes, n_jobs=1).fit(*line(n))
        return caplog.text.count("Compiling")

    assert compilations(600) > 0
    assert compilations(731, learning_rate=0.01, max_epochs=5, random_state=1) == 0


def test_threads_do_not_change_the_model():
    X, y = line()
    one, two = (NeuralHMERegressor(**SMALL, max_epochs=20, n_jobs=n).fit(X, y) for n in (1, 2))
    np.testing.assert_allclose(one.predict(X), two.predict(X), rtol=0, atol=1e-6)


def test_pipeline_search_clone_and_pickle():
    X, y = line()
    pipeline = make_pipeline(StandardScaler(), NeuralHMERegressor(**PLAIN))
    rates = {"neuralhmeregressor__learning_rate": [1e-7, 0.02]}
    search = GridSearchCV(pipeline, rates, scoring=nll_scorer, cv=2).fit(X, y)
    assert list(search.best_params_.values()) == [0.02]
    assert nll_scorer(search, X, y) == pytest.approx(-stats.norm(0, 0.3).entropy(), abs=0.1)
    assert crps_scorer(search, X, y) == pytest.approx(-0.3 / np.sqrt(np.pi), abs=0.02)
    best = search.best_estimator_
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(best)).predict(X), best.predict(X))
    np.testing.assert_array_equal(clone(best).fit(X, y).predict(X), best.predict(X))


def test_frames_with_text_and_gaps_are_matched_by_name():
    rng = np.random.default_rng(0)
    size, kind = rng.normal(5e9, 1e9, 600), rng.choice(["a", "b", "c"], 600)
    y = size / 1e9 + 3.0 * (kind == "b")
    frame = pd.DataFrame({"size": np.where(rng.random(600) < 0.05, np.nan, size), "kind": kind})
    model = NeuralHMERegressor(**PLAIN).fit(frame, y)
    assert model.score(frame, y) > 0.95
    swapped = pl.DataFrame({"kind": kind, "size": frame["size"].to_numpy(), "other": y})
    np.testing.assert_array_equal(model.predict(swapped), model.predict(frame))
    new = pd.DataFrame({"size": [5e9, 5e10, 5e9], "kind": ["a", "a", "z"]})
    assert model.outside_training_range(new).tolist() == [False, True, True]


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_model_does_not_depend_on_units(scale):
    X, y = line()
    plain, scaled = (NeuralHMERegressor(**PLAIN).fit(X / k, y * k) for k in (1, scale))
    np.testing.assert_allclose(scaled.predict(X / scale) / scale, plain.predict(X), atol=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_any_table_gives_a_valid_distribution(seed):
    rng = np.random.default_rng(seed)
    n, scales = rng.choice([2, 5, 30, 200]), 10.0 ** rng.integers(-12, 13, 3)
    table = (rng.standard_t(2, (n, 3)) + rng.choice([0, 5])).round(rng.choice([0, 1, 9])) * scales
    X, y = np.where(rng.random((n, 2)) < 0.2, np.nan, table[:, :2]), table[:, 2]
    d = (
        NeuralHMERegressor(**SMALL, embedding=False, max_epochs=40)
        .fit(X, y)
        .predict_distribution(X)
    )
    quantiles = d.quantile([0.05, 0.5, 0.95])
    assert np.isfinite([d.mean(), d.std(), d.logpdf(y), *quantiles.T]).all()
    assert (np.diff(quantiles) >= 0).all()
    assert (d.cdf(quantiles[:, 1]) > 0.499).all()


def test_weights_shift_the_prediction_and_survive_calibration():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, 1)), rng.random(1500) < 0.2
    by_class = NeuralHMEClassifier(**PLAIN, class_weight={True: 4}).fit(X, y)
    by_row = NeuralHMEClassifier(**PLAIN).fit(X, y, np.where(y, 4.0, 1.0))
    plain = NeuralHMEClassifier(**PLAIN).fit(X, y)
    assert plain.predict_proba(X)[:, 1].mean() == pytest.approx(0.2, abs=0.04)
    assert by_class.predict_proba(X)[:, 1].mean() == pytest.approx(0.5, abs=0.06)
    assert by_row.predict_proba(X)[:, 1].mean() == pytest.approx(0.5, abs=0.06)


def test_rows_without_weight_have_no_say():
    X, y = line()
    weight = np.arange(len(y)) % 3 > 0
    models = [
        NeuralHMERegressor(**PLAIN).fit(X, np.where(weight, y, junk), weight) for junk in (9, -1e4)
    ]
    np.testing.assert_array_equal(*(model.predict(X) for model in models))


def test_a_column_that_was_constant_in_training_has_no_say():
    X, y = line()
    model = NeuralHMERegressor(**PLAIN | {"embedding": True}).fit(np.hstack([X, X * 0 + 7]), y)
    np.testing.assert_array_equal(*(model.predict(np.hstack([X, X * 0 + v])) for v in (7, 90)))


def test_a_rounded_target_gets_no_spike():
    X, y = line()
    y = np.round(y / 2) * 2
    d = NeuralHMERegressor(**SMALL, family="normal").fit(X, y).predict_distribution(X)
    assert 0.4 < d.pdf(y).max() <= 0.5 + 1e-6


def test_a_skewed_positive_target_stays_positive():
    X, y = line()
    d = NeuralHMERegressor(**PLAIN).fit(
        X, np.exp(y) * np.random.default_rng(0).exponential(size=600)
    )
    d = d.predict_distribution(X)
    assert d.interval(0.99)[0].min() >= 0
    assert not d.cdf(-1e-9).any()


def test_a_cap_and_a_heap_of_zeros_get_their_shares():
    X, y = line(1500)
    d = NeuralHMERegressor(**SMALL).fit(X, y.clip(0, 1.5)).predict_distribution(X)
    assert abs(d.cdf(0.0) - stats.norm.cdf(0, 2 * X[:, 0], 0.3)).mean() < 0.03
    assert abs(d.sf(1.4999) - stats.norm.sf(1.5, 2 * X[:, 0], 0.3)).mean() < 0.03
    assert d.quantile(0.999).max() == 1.5


def test_experts_that_lie_too_far_apart_are_drawn_together_about_their_mean(tmp_path):
    # Training rows lie on two lines, and the rows to calibrate on between them.
    (X, y), (X_val, y_val) = line(), line(2000, seed=1)
    y += np.random.default_rng(2).choice([-1.5, 1.5], len(y))
    arguments = PLAIN | {"early_stopping": False, "family": "normal"}
    model = NeuralHMERegressor(**arguments).fit(X, y, X_val=X_val, y_val=y_val)
    model.save(tmp_path / "model.npz")
    d = load(tmp_path / "model.npz").predict_distribution(X_val)
    assert np.mean(abs(d.cdf(y_val) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.03)
    np.testing.assert_allclose(d.mean(), model.predict(X_val), atol=1e-9)


def test_a_fixed_spread_is_not_recalibrated():
    X, y = line()
    model = NeuralHMERegressor(**PLAIN | {"tree": 1, "n_members": 1}, scale=2.0).fit(X, y)
    np.testing.assert_allclose(model.predict_distribution(X).std(), 2.0, rtol=1e-6)


def test_counts_follow_their_offset():
    rng = np.random.default_rng(0)
    X, exposure = rng.uniform(-1, 1, (1500, 1)), rng.uniform(1, 20, 1500)
    y = rng.poisson(exposure * np.exp(X[:, 0]))
    model = NeuralHMERegressor(**PLAIN, family="poisson").fit(X, y, offset=np.log(exposure))
    np.testing.assert_allclose(model.predict(X, offset=0.0), np.exp(X[:, 0]), rtol=0.15)


def test_few_rows_of_many_columns_fall_back_on_the_linear_member():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, 20))
    y = X @ rng.normal(size=20) + rng.normal(0, 0.1, 1100)
    model = NeuralHMERegressor(**SMALL, embedding=False, max_epochs=100).fit(X[:100], y[:100])
    assert np.std(model.predict(X[100:]) - y[100:]) < 0.15


def test_only_an_input_with_fine_detail_gets_fast_waves():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    residuals = 0.5 * np.sin(2 * np.pi * 6 * X[:, [1]]) + rng.normal(size=(5000, 1))
    assert detail_frequencies(X, residuals) == (0, 8, 0)


@pytest.mark.parametrize("how", ["groups", "time"])
def test_held_out_rows_keep_groups_whole_and_come_later_in_time(how):
    order = np.arange(300.0)[:, None]
    rows = Rows(order, Response(order), unit=np.arange(300) // 10)
    model = set_up(Dataset.of(order, order), Specification("", False)).model
    if how == "groups":
        folds = default_folds(model, rows, np.random.default_rng(0))
    else:
        folds = given_folds(model, rows, list(TimeSeriesSplit(5).split(order)))
    assert len(folds) == 3
    for train, held_out, _ in folds:
        assert not set(train // 10) & set(held_out.X[:, 0] // 10)
        assert how == "groups" or train.max() < held_out.X.min()


def test_a_validation_set_decides_the_calibration():
    (X, y), (X_val, y_val) = line(), line(seed=1)
    noisier = y_val + np.random.default_rng(2).normal(0, 0.4, 600)
    model = NeuralHMERegressor(**PLAIN).fit(X, y, X_val=X_val, y_val=noisier)
    assert model.predict_distribution(X).std().mean() == pytest.approx(0.5, abs=0.07)


def test_max_time_ends_a_fit_that_would_take_days():
    X, y = line()
    endless = PLAIN | {"max_epochs": 10**9, "early_stopping": False}
    model = NeuralHMERegressor(**endless, max_time=1).fit(X, y)
    assert model.n_steps_ < 10**7
    assert np.isfinite(model.predict(X)).all()


def test_a_diverging_fit_is_retried_or_reported():
    X, y = line()
    wild = PLAIN | {"optimizer": "sgd", "objective": "squared_error", "early_stopping": False}
    with pytest.raises(ValueError, match="diverged"):
        NeuralHMERegressor(**wild | {"learning_rate": 1e6}).fit(X, y)
    assert np.isfinite(NeuralHMERegressor(**wild | {"learning_rate": 8}).fit(X, y).predict(X)).all()


def test_partial_fit_from_scratch_after_fit_and_after_load(tmp_path):
    X, y = line(6000)
    model = NeuralHMERegressor(**SMALL)
    for rows in np.split(np.arange(6000), 30):
        model.partial_fit(X[rows], y[rows])
    assert model.score(X, y) > 0.92

    model.fit(X[:600], y[:600]).save(tmp_path / "model.npz")
    for one in (model, load(tmp_path / "model.npz")):
        assert one.partial_fit(X[:100], y[:100]).score(X, y) > 0.92
        for _ in range(8):
            one.partial_fit(X[:1500], y[:1500] + 1)
        assert one.score(X, y + 1) > 0.9


def test_a_classifier_learns_from_a_stream_whose_first_rows_lack_a_class():
    X, y = line(3000)
    labels = np.array(["low", "mid", "high"])[np.digitize(y, [-0.7, 0.7])]
    model, first = NeuralHMEClassifier(**PLAIN), labels != "mid"
    model.partial_fit(X[first][:100], labels[first][:100], classes=["low", "mid", "high"])
    for _ in range(5):
        model.partial_fit(X, labels)
    assert model.score(X, labels) > 0.85


@pytest.mark.parametrize(
    ("arguments", "extras", "message"),
    [
        ({"optimizer": "muon"}, {}, "optimizer must be one of"),
        ({"dropout": 1}, {}, "dropout must be"),
        ({"tree": 10**9}, {}, "Too many experts"),
        ({"expert_layers": (10**6, 10**6)}, {}, "Too many weights"),
        ({"gate_features": ["age"]}, {}, "no column 'age'"),
        ({"family": "poisson"}, {}, "(?i)poisson"),
        ({}, {"trials": 3}, "binomial"),
        ({}, {"X_val": [[0.0]]}, "both X_val and y_val"),
        ({}, {"groups": [1] * 600}, "only one group"),
        ({"early_stopping": False, "calibrate": False, "cv": 3}, {}, "nothing uses"),
    ],
)
def test_bad_arguments_are_named(arguments, extras, message):
    with pytest.raises(ValueError, match=message):
        NeuralHMERegressor(**arguments).fit(*line(), **extras)
