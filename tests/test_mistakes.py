"""Ordinary slips in a call: each gets the right answer or an error that names it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import encoder_of, values_of

from expertree import HMEClassifier, HMERegressor, NeuralHMERegressor, load, read_table

TINY = {"tree": 1, "expert_layers": (), "embedding": False, "n_members": 1, "max_epochs": 2}
TINY |= {"optimizer": "adam", "early_stopping": False, "random_state": 0}

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(60, 2)), columns=["u", "v"])
y = X["u"] + rng.normal(0, 0.1, 60)


def test_several_targets_are_matched_by_name():
    Y = pd.DataFrame({"a": y, "b": 100 + X["v"] + rng.normal(0, 0.1, 60)})
    model, swapped = HMERegressor(1).fit(X, Y), Y[["b", "a"]]
    d = model.predict_distribution(X)
    np.testing.assert_array_equal(d.cdf(swapped), d.cdf(Y.to_numpy()))
    assert model.score(X, swapped) > 0.95
    assert model.partial_fit(X, swapped).predict(X)[:, 1].mean() == pytest.approx(100, abs=0.5)


@pytest.mark.parametrize("model", [HMERegressor(1), NeuralHMERegressor(**TINY)])
def test_a_target_is_not_judged_without_the_offset_of_the_fit(model):
    model.fit(X, y, offset=X["v"])
    for method in (model.posterior_proba, model.explain, model.partial_fit):
        with pytest.raises(ValueError, match="fitted with offset"):
            method(X, y)
    assert model.posterior_proba(X, y, offset=0).shape == (60, 1)
    assert model.fit(X, y).posterior_proba(X, y).shape == (60, 1)


@pytest.mark.parametrize(
    "change",
    [{"tree": 2}, {"expert_layers": (4,)}, {"family": "student_t"}, {"gate_features": ["u"]}],
)
def test_partial_fit_refuses_arguments_that_describe_another_model(change, tmp_path):
    NeuralHMERegressor(**TINY, expert_features=X.columns).fit(X, y).save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz").partial_fit(X, y)
    with pytest.raises(ValueError, match=f"{next(iter(change))} changed"):
        model.set_params(**change).partial_fit(X, y)


def test_partial_fit_can_go_on_with_another_optimiser():
    model = NeuralHMERegressor(**TINY).partial_fit(X, y)
    before = model.score(X, y)
    assert model.set_params(optimizer="sgd").partial_fit(X, y).score(X, y) > before


def test_balanced_classes_count_a_weight_as_repeated_rows():
    labels = np.arange(60) < 20
    model = HMEClassifier(1, expert_features=[], class_weight="balanced", alpha=0)
    model.fit(X, labels, np.where(labels, 6, 1))
    np.testing.assert_allclose(model.predict_proba(X), 0.5, atol=1e-6)


def test_new_values_are_outside_the_range_after_rare_labels_or_only_gaps():
    known = pl.DataFrame({"label": ["a", "a", "b", "b", "rare"], "empty": [np.nan] * 5})
    encoder = encoder_of(known, "robust", max_levels=10)
    new = values_of(
        encoder.schema, pl.DataFrame({"label": ["a", "new", None], "empty": [None, None, 1.0]})
    )
    assert encoder.outside_range(new).tolist() == [[False, False], [True, False], [False, True]]


def test_one_position_chooses_a_column():
    model = HMERegressor(1, expert_features=0).fit(X, y)
    assert model.coef_[0] == pytest.approx([1, 0], abs=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HMERegressor(1, expert_features=[True, False]).fit(X, y), "not by True and False"),
        (lambda: HMERegressor(1).fit(X, 3), "y must hold a value for each row"),
        (lambda: NeuralHMERegressor().fit(X, "z"), "no columns named .*z.* to take y from"),
        (lambda: HMERegressor(1).fit(X, y, ["one"] * len(y)), "sample_weight must hold a number"),
        (lambda: HMERegressor(1).fit(X, np.arange(60).astype("M8[D]")), "dates or durations"),
        (lambda: HMEClassifier(1, class_weight={0: 0, 1: 0}).fit(X, 1 * (y > 0)), "not all 0"),
    ],
)
def test_a_slip_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_some_rows_of_a_table_keep_their_numbers(tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n1,5\n2,\n3,7\n4,9\n")
    assert read_table(tmp_path / "rows.csv", "y").rows(slice(1, 3)).numbers.to_list() == [3, 4]
