"""HMERegressor and HMEClassifier as a user meets them."""

import itertools
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import expertree
from expertree import HMEClassifier, HMERegressor, Tree
from expertree.core.families import Family, StudentT
from expertree.solvers.em import iteration

DATA = Path(__file__).parents[1] / "examples" / "data"

allow_unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def regimes(n=300, n_experts=2, seed=0, noise=0.3):
    """Layers 4 apart, each with its own slopes, and likelier at its own end of the first column."""
    rng = np.random.default_rng(seed)
    X, slopes = rng.normal(size=(n, 2)), np.random.default_rng(0).normal(0, 0.5, (n_experts, 2))
    expert = (
        np.outer(X[:, 0], np.linspace(-1, 1, n_experts)) + rng.gumbel(size=(n, n_experts))
    ).argmax(1)
    return X, 4 * expert + np.vecdot(X, slopes[expert]) + rng.normal(0, noise, n), expert


def assert_sound(model, X, y):
    relative, rows = model.sigma_ / np.std(y), model.expert_weights_ * len(y)
    assert (relative >= 1e-4).all()
    assert ((rows >= len(model.term_names_) + 5) | (relative >= 0.1)).all()
    assert np.isfinite([model.log_likelihood_, *model.predict(X)]).all()
    assert model.summary()


# The best of 30 runs of flexmix 2.3-18.
@pytest.mark.parametrize(
    ("name", "target", "columns", "arguments", "per_row", "flexmix"),
    [
        ("tone", "tuned", ["stretch_ratio"], {"tree": 2}, {}, 142.838),
        ("mcycle", "acceleration_g", ["time_ms"], {"tree": 4}, {}, -551.131),
        ("geyser", "duration", ["waiting"], {"tree": 2}, {}, -213.464),
        ("co2_gnp", "co2", ["gnp"], {"tree": 2}, {}, -66.339),
        (
            "biochemists",
            "articles",
            slice(-1),
            {"tree": 2, "family": "poisson", "gate_features": []},
            {},
            -1561.071,
        ),
        (
            "betablocker",
            "deaths",
            ["treatment"],
            {"tree": 3, "family": "binomial", "gate_features": []},
            {"trials": "total", "groups": "center"},
            -158.309,
        ),
    ],
)
def test_the_search_reaches_flexmixs_best(name, target, columns, arguments, per_row, flexmix):
    table = pd.read_csv(DATA / f"{name}.csv")
    X, y = table[table.columns[columns] if columns == slice(-1) else columns], table[target]
    per_row = {key: table[column] for key, column in per_row.items()}
    model = HMERegressor(alpha=0, random_state=0, **arguments).fit(X, y, **per_row)
    assert flexmix - 0.01 < model.log_likelihood_ < flexmix + 3
    if "family" not in arguments:
        assert_sound(model, X, y)
        density = norm.pdf(y.to_numpy()[:, None], model.predict_experts(X), model.sigma_)
        from_parameters = np.log((model.gate_proba(X) * density).sum(axis=1)).sum()
        assert from_parameters == pytest.approx(model.log_likelihood_)


@pytest.mark.parametrize("n_experts", [1, 2, 4])
def test_auto_finds_the_number_of_experts_and_keeps_its_path(n_experts):
    X, y, _ = regimes(600, n_experts)
    model = HMERegressor(random_state=0).fit(X, y)
    best = min(model.growth_path_, key=lambda step: step["bic"])
    assert model.n_experts_ == best["n_experts"] == n_experts
    assert model.bic_ == pytest.approx(best["bic"], abs=0.5)
    assert max(step["n_experts"] for step in model.growth_path_) > n_experts


def test_auto_learns_classes_that_no_line_separates():
    X = np.random.default_rng(0).normal(size=(400, 2))
    y = np.where(X[:, 0] * X[:, 1] > 0, "same", "opposite")
    assert HMEClassifier(random_state=0).fit(X, y).score(X, y) > 0.97


@pytest.mark.parametrize("tree", [3, Tree([1, 2])])
def test_experts_come_in_the_same_order_whatever_the_seed(tree):
    X, y, _ = regimes(400, 3)
    first, *others = (HMERegressor(tree, random_state=seed).fit(X, y) for seed in range(3))
    for other in others:
        np.testing.assert_allclose(other.intercept_, first.intercept_, atol=1e-3)
    assert first.tree_ == Tree.of(tree)
    assert first.intercept_[1] < first.intercept_[2]


@allow_unconverged
def test_single_iterations_continue_exactly_even_through_a_file(tmp_path):
    X, y, _ = regimes(400, 3, noise=1.5)
    whole = HMERegressor((2, 2), n_init=1, max_iter=20, random_state=0).fit(X, y)
    model = HMERegressor((2, 2), n_init=1, max_iter=1, warm_start=True, random_state=0)
    for i in range(20):
        model.fit(X, y)
        if i == 12:
            model.save(tmp_path / "model.npz")
            model = expertree.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(model.coef_, whole.coef_)
    assert model.summary() == whole.summary()
    with pytest.raises(ValueError, match="tree changed"):
        model.set_params(tree=3).fit(X, y)


def test_stopping_early_is_announced():
    X, y, _ = regimes(noise=1.5)
    for limit in ({"max_iter": 1}, {"max_time": 1e-9}):
        with pytest.warns(ConvergenceWarning):
            assert not HMERegressor(2, random_state=0, **limit).fit(X, y).converged_


@pytest.mark.parametrize("groups", [None, np.arange(300) // 3])
def test_a_weight_of_two_is_a_repeated_row(groups):
    X, y, _ = regimes()
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), weight)
    model = HMERegressor(2, gate_features=None if groups is None else [], random_state=0)
    weighted = model.fit(X, y, weight, groups=groups).coef_table(errors="sandwich"), model.icl_
    model.fit(X[rows], y[rows], groups=None if groups is None else groups[rows])
    assert model.icl_ == pytest.approx(weighted[1], rel=1e-6)
    for column in ("estimate", "std_error"):
        actual = model.coef_table(errors="sandwich")[column]
        np.testing.assert_allclose(actual, weighted[0][column], atol=1e-3)


def test_a_callers_assignment_sets_the_start_and_the_order():
    X, y, expert = regimes(400, 3)
    model = HMERegressor().fit(X, y, assignment=np.array(["c", "a", "b"])[expert])
    np.testing.assert_allclose(model.intercept_, [4, 8, 0], atol=0.2)


def test_each_scale_option():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 1))
    y = 100 * rng.normal(x[:, 0], np.exp(x[:, 0]))
    spread = HMERegressor(1, scale="input").fit(x, y).coef_table().filter(part="dispersion")
    np.testing.assert_allclose(spread["estimate"], [np.log(100), 1], atol=0.06)
    X, y, _ = regimes()
    assert np.ptp(HMERegressor(2, scale="shared", random_state=0).fit(X, y).sigma_) == 0
    for family in ("normal", StudentT(df=4)):
        fixed = HMERegressor(2, scale=0.7, family=family, random_state=0).fit(X, y)
        np.testing.assert_allclose(fixed.sigma_, 0.7)


def test_a_family_needs_only_its_density_and_gradient():
    @dataclass(frozen=True)
    class Logistic(Family):
        def log_density(self, z, s, y):
            return -(y - z + 2 * np.logaddexp(0, z - y)).sum(axis=1)

        def gradient(self, z, s, y):
            return np.tanh((z - y) / 2), None

    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 1))
    table = HMERegressor(1, family=Logistic()).fit(x, rng.logistic(2 * x[:, 0])).coef_table()
    np.testing.assert_allclose(table["estimate"], [0, 2], atol=0.12)
    np.testing.assert_allclose(table["std_error"], np.sqrt(3 / 2000), rtol=0.06)


@pytest.mark.parametrize("alpha", [0, 1])
def test_units_make_no_difference(alpha):
    X, y, _ = regimes()
    plain = HMERegressor(2, alpha=alpha, random_state=0).fit(X, y)
    scaled = HMERegressor(2, alpha=alpha, random_state=0).fit(X * [1e7, 1], 1e9 * y)
    np.testing.assert_allclose(scaled.coef_, plain.coef_ * [1e2, 1e9], rtol=1e-4)
    assert scaled.log_likelihood_ == pytest.approx(plain.log_likelihood_ - len(y) * np.log(1e9))


AWKWARD = {
    "repeated and constant columns": lambda X, y: (np.c_[X, X[:, 0], np.ones(len(y))], y, 2),
    "an outlier": lambda X, y: (X, np.r_[y[0] + 50 * y.std(), y[1:]], 2),
    "gaps": lambda X, y: (np.where(X > 1, np.nan, X), y, 2),
    "a heap of ties": lambda X, y: (X, np.where(y > 3, 4, y), 2),
    "a rating": lambda X, y: (X, np.round(y / 2), 5),
    "10 experts on 40 rows": lambda X, y: (X[:40], y[:40], 10),
    "5 rows": lambda X, y: (X[:5], y[:5], 2),
    "more columns than rows": lambda X, y: (X.reshape(12, -1), y[:12], 1),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize(("alpha", "is_auto"), [(0, False), (1, False), (1, True)])
def test_awkward_tables_get_a_sound_fit(name, alpha, is_auto):
    X, y, n_experts = AWKWARD[name](*regimes(150)[:2])
    model = HMERegressor("auto" if is_auto else n_experts, alpha=alpha, n_init=7, random_state=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        model.fit(X, y)
    assert_sound(model, X, y)
    troubles = [note for note in model.notes_ if "family was chosen" not in note]
    assert [str(warning.message) for warning in caught] == troubles
    assert is_auto or model.n_experts_ == n_experts
    if name == "a rating":
        assert model.log_likelihood_ < 0  # Whole numbers have probabilities under 1.


def test_exact_pieces_are_fitted_exactly():
    x = np.linspace(-1, 1.5, 100)[:, None]
    model = HMERegressor(random_state=0).fit(x, np.abs(x[:, 0]))
    np.testing.assert_allclose(np.sort(model.coef_[:, 0]), [-1, 1], atol=1e-4)


@pytest.mark.parametrize("tree", ["auto", 3])
def test_ctrl_c_leaves_the_best_model_so_far(tree, monkeypatch):
    X, y, _ = regimes(400, 3)
    calls, iterate = itertools.count(45, -1), iteration.iterate

    def interrupted(*arguments):
        if not next(calls):
            raise KeyboardInterrupt
        return iterate(*arguments)

    monkeypatch.setattr(iteration, "iterate", interrupted)
    model = HMERegressor(tree, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.n_experts_ > 1
    assert model.log_likelihood(X, y) > -800
    assert "no standard error" in model.summary()
    before = model.log_likelihood(X, y)
    assert model.set_params(warm_start=True).fit(X, y).log_likelihood_ > before - 0.01


@pytest.mark.parametrize(
    ("arguments", "per_row", "message"),
    [
        ({"family": "gauss"}, {}, "family must be"),
        ({"family": "poisson"}, {}, "whole numbers"),
        ({"family": "gamma"}, {}, "positive"),
        ({"family": "poisson", "scale": "shared"}, {}, "scale has no meaning"),
        ({"family": "student_t", "scale": 1.0}, {}, r"StudentT\(df=4\)"),
        ({"gate_features": ["age"]}, {}, "no column 'age'"),
        ({"alpha": -1}, {}, "alpha"),
        ({"forgetting": 0.01}, {}, "forgetting is for partial_fit"),
        ({"device": "gpu"}, {}, "device|CPU"),
        ({}, {"trials": 5}, "binomial"),
        ({}, {"groups": np.arange(300) // 2}, "vary within a group"),
        ({"gate_features": []}, {"groups": [None] + [1] * 299}, "groups holds a missing"),
        ({"tree": 3}, {"assignment": np.arange(300) % 2}, "2 experts, but the tree has 3"),
        ({"n_init": 5}, {"assignment": np.arange(300) % 2}, "n_init"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, per_row, message):
    X, y, _ = regimes()
    model = HMERegressor(**arguments)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, **per_row)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_binomial_predicts_probabilities_or_successes():
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=(200, 1)), rng.integers(1, 50, 200)
    y = rng.binomial(trials, expit(x[:, 0]))
    with pytest.raises(ValueError, match="more successes than trials"):
        HMERegressor(family="binomial").fit(x, y)
    model = HMERegressor(1, family="binomial").fit(x, y, trials=trials)
    np.testing.assert_allclose(model.predict(x), expit(x[:, 0]), atol=0.03)
    np.testing.assert_allclose(model.predict(x, trials=trials), trials * model.predict(x))
    with pytest.raises(ValueError, match="fitted with trials"):
        model.bic(x, y)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [HMERegressor(n_init=2, max_experts=2), HMEClassifier(n_init=2, max_experts=2)]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_target_that_is_an_exact_function_of_another_is_fitted():
    rng = np.random.default_rng(19)
    X = rng.normal(size=(150, 2))
    y = X[:, 0] + rng.normal(size=len(X))
    predicted = HMERegressor(random_state=19).fit(X, np.c_[y, y + X[:, 1]]).predict(X)
    np.testing.assert_allclose(predicted[:, 1] - predicted[:, 0], X[:, 1], atol=1e-3)


def test_the_rows_of_a_group_share_one_posterior():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(200) // 5)
    X, y = np.zeros((200, 1)), 2.0 * (groups % 2) + rng.normal(size=200)
    model = HMERegressor(2, random_state=0).fit(X, y, groups=groups)
    rows = groups == 7
    densities = norm.pdf(y[rows, None], model.intercept_, model.sigma_)
    joint = model.gate_proba(X)[0] * densities.prod(axis=0)
    found = model.posterior_proba(X, y, groups=groups)[rows]
    np.testing.assert_allclose(found, np.tile(joint / joint.sum(), (5, 1)))
    with pytest.raises(ValueError, match="fitted with groups"):
        model.posterior_proba(X, y)
