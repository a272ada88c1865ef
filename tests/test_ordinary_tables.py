"""What the defaults do about few rows, copies, wild values, bounds, weights, gaps and time."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from expertree import HMEClassifier, HMERegressor, NeuralHMERegressor
from expertree.core.ensemble import Components
from expertree.core.predictive import Calibration, calibrated

SMALL = {"tree": 2, "expert_layers": (16,), "n_members": 2, "random_state": 0}


def plane(n=300, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, columns))
    return X, X[:, 0] + 0.5 * X[:, 1] + rng.normal(size=n)


def width(model, X):
    lower, upper = model.predict_distribution(X).interval(0.9)
    return upper - lower


def test_one_normal_expert_gives_the_textbook_interval():
    (X, y), new = plane(20), 2 * plane(5, seed=1)[0]
    textbook = sm.OLS(y, sm.add_constant(X)).fit().get_prediction(sm.add_constant(new))
    found = HMERegressor(1, alpha=0).fit(X, y).predict_distribution(new).interval(0.9)
    np.testing.assert_allclose(np.transpose(found), textbook.conf_int(True, 0.1), rtol=1e-5)


@pytest.mark.parametrize(("n", "columns"), [(20, 3), (50, 10), (200, 150)])
def test_few_rows_for_each_column_give_one_expert(n, columns):
    for seed in range(3):
        assert HMERegressor(random_state=0).fit(*plane(n, columns, seed)).n_experts_ == 1


def test_copies_add_no_experts_and_are_noted():
    X, y = plane()
    model = HMERegressor(random_state=0).fit(X.repeat(5, axis=0), y.repeat(5))
    assert model.n_experts_ == 1
    assert "80% of the rows repeat" in " ".join(model.notes_)


def test_a_wild_target_is_named_and_changes_nothing_else():
    X, y = plane()
    with pytest.warns(UserWarning, match=r"row 7 \(from 0\).* is 99999"):
        model = HMERegressor(1).fit(X, np.where(np.arange(300) == 7, 99999, y))
    without = HMERegressor(1).fit(np.delete(X, 7, axis=0), np.delete(y, 7))
    np.testing.assert_allclose(width(model, X), width(without, X), rtol=1e-4)


def test_a_long_tail_is_not_wild_and_its_predictions_add_up():
    X, score = plane(3000)
    y = np.exp(2 * score)
    model = HMERegressor(1).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), 0.01)
    assert model.predict_distribution([[50, 0, 0]]).quantile(0.01) < 5 * y.max()


def test_a_mass_at_zero_is_a_mass():
    X, score = plane(2000)
    y = (score > 1.3) * np.random.default_rng(1).gamma(2, 50, 2000)
    d = HMERegressor(random_state=0).fit(X, y).predict_distribution(X)
    assert d.sf(0).mean() == pytest.approx((y > 0).mean(), abs=0.02)
    assert d.interval(0.99)[0].min() == 0


def test_proportions_stay_between_zero_and_one():
    X, score = plane(500)
    model = HMERegressor(random_state=0).fit(X, 1 / (1 + np.exp(-score)))
    lower, upper = model.predict_distribution(3 * X).interval(0.999)
    assert lower.min() >= 0
    assert upper.max() <= 1


def test_the_unit_of_relative_weights_changes_nothing():
    (X, y), weight = plane(), np.random.default_rng(1).uniform(0.5, 1.5, 300)
    fits = [HMERegressor(random_state=0).fit(X, y, sample_weight=weight * u) for u in (1e-3, 1e3)]
    np.testing.assert_allclose(*(fit.coef_table()["std_error"] for fit in fits), rtol=1e-5)
    np.testing.assert_allclose(*(width(fit, X) for fit in fits), rtol=1e-5)


def test_whole_weights_count_rows_unless_said_otherwise():
    X, y = plane()

    def errors(weight, **arguments):
        model = HMERegressor(1, alpha=0, **arguments).fit(X, y, sample_weight=np.full(300, weight))
        return model.coef_table()["std_error"].to_numpy()

    np.testing.assert_allclose(errors(4), errors(1) / 2, rtol=1e-5)
    sandwich = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC0").bse
    np.testing.assert_allclose(errors(4, weight_type="relative")[:4], sandwich, rtol=1e-5)


def test_balanced_classes_add_no_experts():
    X, score = plane(3000)
    assert (
        HMEClassifier(class_weight="balanced", random_state=0).fit(X, score > 3.5).n_experts_ == 1
    )


def test_a_new_gap_adds_the_variance_that_its_column_explained():
    X, y = plane(2000)
    model = HMERegressor(1).fit(X, y)
    X[:, 0] = np.nan
    with pytest.warns(UserWarning, match="2,000"):
        assert model.predict_distribution(X).var().mean() == pytest.approx(2, rel=0.1)


def test_intervals_widen_with_the_horizon_where_the_trend_has_bent():
    X = pd.DataFrame({"t": np.arange(800)})
    y = (X["t"] / 100) ** 2 + np.random.default_rng(0).normal(size=800)
    model = NeuralHMERegressor(**SMALL).fit(X[:600], y[:600], time="t")
    lower, upper = model.predict_distribution(X[600:]).interval(0.9)
    assert (np.diff(upper - lower) > 0).all()
    assert abs(model.predict(X[600:610]).mean() - 36.5) < 1.5


@pytest.mark.parametrize("model", [HMERegressor(1), NeuralHMERegressor(**SMALL, max_epochs=2)])
@pytest.mark.parametrize("how", ["memory", "parquet", "stream"])
def test_a_label_that_names_one_row_is_never_saved(model, how, tmp_path):
    X, y = plane()
    table = pd.DataFrame({"x": X[:, 0], "mail": [f"person{i}@example.org" for i in range(300)]})
    table.assign(y=y).to_parquet(tmp_path / "people.parquet")
    rows = (tmp_path / "people.parquet", "y") if how == "parquet" else (table, y)
    model = type(model)(**model.get_params())
    (model.partial_fit if how == "stream" else model.fit)(*rows).save(tmp_path / "model.npz")
    with zipfile.ZipFile(tmp_path / "model.npz") as file:
        contents = b"".join(map(file.read, file.namelist())).replace(b"\0", b"")
    assert b"mail" in contents
    assert b"person" not in contents


def test_an_expert_far_beyond_a_bound_does_not_move_the_centre_of_contraction():
    z = np.array([5.0, -1000.0]).reshape(2, 1, 1)
    mixture = Components(np.log([[0.99], [0.01]]), z, np.zeros_like(z))
    drawn = calibrated(mixture, Calibration(contraction=0.5, low=0.0))
    assert drawn.z[0].item() == pytest.approx((5 + 0.99 * 5) / 2)
