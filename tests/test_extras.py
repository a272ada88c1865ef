"""Offsets, exposures, trials and weights reach every score, and none is dropped on the way."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import statsmodels.api as sm
from scipy import stats
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from expertree import HMERegressor, NeuralHMERegressor, crps_scorer, load, nll_scorer, read_table
from expertree.cli import main

rng = np.random.default_rng(0)
N = 300
X = pd.DataFrame({"x": rng.normal(size=N), "noise": rng.normal(size=N)})
YEARS, WEIGHT, TRIALS = np.exp(rng.uniform(0, 6, N)), rng.integers(1, 4, N), rng.integers(1, 40, N)
CLAIMS = rng.poisson(0.1 * YEARS * np.exp(0.5 * X["x"]))
WINS = rng.binomial(TRIALS, 1 / (1 + np.exp(-X["x"])))
CASES = {
    "offset": ("poisson", CLAIMS, np.log(YEARS)),
    "exposure": ("poisson", CLAIMS, YEARS),
    "trials": ("binomial", WINS, TRIALS),
}
SMALL = {"tree": 1, "expert_layers": (), "n_members": 1, "random_state": 0, "embedding": False}


def oracle(extra, train, test):
    """The distribution of the test rows under statsmodels' weighted fit."""
    design, weight = sm.add_constant(X.to_numpy()), WEIGHT[train]
    if extra == "trials":
        both = np.c_[WINS, TRIALS - WINS][train]
        fit = sm.GLM(both, design[train], sm.families.Binomial(), freq_weights=weight).fit()
        return stats.binom(TRIALS[test], fit.predict(design[test]))
    known = {"exposure": YEARS[train], "freq_weights": weight}
    fit = sm.GLM(CLAIMS[train], design[train], sm.families.Poisson(), **known).fit()
    # A Poisson count whose log rate has the variance of the coefficients, taken as a gamma's.
    mean = fit.predict(design[test], exposure=YEARS[test])
    shape = 1 / ((design[test] @ fit.cov_params()) * design[test]).sum(axis=1)
    return stats.nbinom(shape, shape / (shape + mean))


@pytest.mark.parametrize("extra", CASES)
@pytest.mark.parametrize("scoring", [None, nll_scorer], ids=["r2", "nll"])
def test_cross_validation_under_routing_gives_the_true_score(extra, scoring):
    family, y, values = CASES[extra]
    expected = []
    for train, test in KFold(3).split(X):
        truth, weight = oracle(extra, train, test), WEIGHT[test]
        nll = np.average(truth.logpmf(y[test]), weights=weight)
        expected.append(nll if scoring else r2_score(y[test], truth.mean(), sample_weight=weight))
    model, params = (
        HMERegressor(1, family=family, alpha=0),
        {extra: values, "sample_weight": WEIGHT},
    )
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_val_score(model, X, y, cv=3, scoring=scoring, params=params)
        piped = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
        through = cross_val_score(piped, X, y, cv=3, scoring=scoring, params=params)
    np.testing.assert_allclose([found, through], [expected, expected], 1e-5)


@pytest.mark.parametrize("extra", CASES)
@pytest.mark.parametrize("kind", [HMERegressor(1), NeuralHMERegressor(**SMALL, max_epochs=2)])
def test_a_model_that_lacks_what_it_was_fitted_with_says_how_to_pass_it(kind, extra):
    family, y, values = CASES[extra]
    model = kind.set_params(family=family).fit(X, y, **{extra: values})
    calls = [model.score, model.posterior_proba, model.explain, model.partial_fit]
    calls += [lambda X, y, s=s: s(model, X, y) for s in (nll_scorer, crps_scorer)]
    if extra != "trials":
        calls += [lambda X, y, f=f: f(X) for f in (model.predict, model.predict_distribution)]
    for call in calls:
        with pytest.raises(ValueError, match=f"fitted with {extra}.* as {extra}="):
            call(X, y)
    assert model.gate_proba(X).shape == (N, 1)


def test_an_exposure_column_follows_x_through_a_search_and_a_file(tmp_path):
    table = X.assign(years=YEARS)
    grid = {"expert_features": [["noise"], ["x"]]}
    model = HMERegressor(1, family="poisson", exposure="years", alpha=0)
    search = GridSearchCV(model, grid, scoring=nll_scorer).fit(table, CLAIMS, sample_weight=WEIGHT)
    assert search.best_params_ == {"expert_features": ["x"]}

    model.fit(table, CLAIMS, WEIGHT).save(tmp_path / "m.npz")
    expected = oracle("exposure", slice(None), slice(None)).mean()
    assert model.term_names_ == ["x", "noise"]
    np.testing.assert_allclose(load(tmp_path / "m.npz").predict(table), expected, 1e-5)
    np.testing.assert_allclose(model.predict(X, exposure=1) * YEARS, expected, 1e-5)
    table.to_csv(tmp_path / "t.csv", index=False)
    np.testing.assert_allclose(
        model.predict(read_table(tmp_path / "t.csv", like=model).X), expected, 1e-5
    )
    with pytest.raises(ValueError, match=r"no columns named \['years'\], to take exposure"):
        model.predict(X)


def test_the_neural_model_learns_rates_from_an_exposure():
    model = NeuralHMERegressor(**SMALL).fit(X, CLAIMS, exposure=YEARS)
    rate = model.predict(X, exposure=1)
    assert np.median(np.abs(rate / (0.1 * np.exp(0.5 * X["x"])) - 1)) < 0.1


def test_by_default_the_family_suits_the_extras():
    def family(y, **extras):
        return HMERegressor(1).fit(X, y, **extras).model_.family.name

    assert family(CLAIMS, exposure=YEARS) == family(CLAIMS, offset=np.log(YEARS)) == "poisson"
    assert family(WINS, trials=TRIALS) == "binomial"
    assert family(WINS + 50 * WEIGHT, offset=50 * WEIGHT) == "normal"


@pytest.mark.parametrize(
    ("arguments", "extras", "message"),
    [
        ({"family": "poisson"}, {"offset": YEARS}, "give it as exposure"),
        ({"family": "normal"}, {"exposure": YEARS}, "needs a family with a log link"),
        ({}, {"exposure": YEARS * (np.arange(N) != 7)}, "not above 0, first in row 7"),
        ({"exposure": "x"}, {"exposure": YEARS}, "given twice"),
    ],
)
def test_a_slip_with_an_exposure_is_named(arguments, extras, message):
    with pytest.raises(ValueError, match=message):
        HMERegressor(1, **arguments).fit(X, CLAIMS, **extras)


@pytest.mark.parametrize("option", ["--exposure years", "--offset log_years"])
def test_the_command_fits_rates_without_being_told_the_family(option, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(years=YEARS, log_years=np.log(YEARS), w=WEIGHT, y=CLAIMS).to_csv("t.csv", index=False)
    model = "--model linear --tree 1 --set alpha=0 --feature x --feature noise --weights w"
    for command in (
        f"fit t.csv --target y {model} {option}",
        "predict model.npz t.csv --out p.csv",
    ):
        with pytest.raises(SystemExit, match="0"):
            main(command.split())
    expected = oracle("exposure", slice(None), slice(None)).mean()
    np.testing.assert_allclose(pd.read_csv("p.csv")["prediction"], expected, 1e-5)
