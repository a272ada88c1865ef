"""Explanations recover what was planted in the data, and their figures mean what they say."""

import datetime as dt
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from helpers import schema_of, values_of
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score

from expertree import HMEClassifier, HMERegressor, NeuralHMERegressor, load
from expertree.explain import rules
from expertree.explain.equations import few_terms
from expertree.explain.words import percent

TINY = {"optimizer": "adam", "embedding": False, "learning_rate": 0.03, "early_stopping": False}


def plants(n=400, seed=0):
    """Two regimes: y = 100 + 2 hours where heat ≤ 60, and otherwise y = 20 − 3 hours."""
    rng = np.random.default_rng(seed)
    heat, hours = rng.uniform(20, 80, n), rng.uniform(0, 10, n)
    site = rng.choice(["east", "north", "west"], n)
    y = np.where(heat <= 60, 100 + 2 * hours, 20 - 3 * hours) + rng.normal(size=n)
    return pl.DataFrame({"heat": heat, "hours": hours, "site": site}), pl.Series("output", y)


X, y = plants()


@pytest.fixture(scope="module")
def linear():
    return HMERegressor(2, n_init=2, random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def ensemble():
    model = NeuralHMERegressor(2, expert_layers=(8,), n_members=2, max_epochs=60, **TINY)
    return model.set_params(random_state=0).fit(X, y)


def rules_for(frame, chosen, n_leaves):
    """The rules that are found for the `chosen` rows, and the rows that they name."""
    schema, chosen = schema_of(frame), np.asarray(chosen)
    variables = rules.variables_of(
        schema.columns, values_of(schema, frame), list(range(frame.width))
    )
    *_, leaves = rules.partitions(variables, 1.0 * chosen[:, None], np.ones(len(frame)), n_leaves)
    found = rules.shortened([leaf for leaf in leaves if chosen[leaf.holds].mean() > 0.5])
    return sorted(map(str, found)), np.any([leaf.holds for leaf in found], axis=0)


DAYS = [dt.datetime(2024, 1, 1) + dt.timedelta(hours=5 * i) for i in range(400)]
KINDS = X.with_columns(
    gappy=pl.when(pl.col("hours") > 2).then(pl.col("heat").reverse()),
    open=pl.col("hours").reverse() > 5,
    when=pl.Series(DAYS),
    clock=pl.Series([dt.time(i * 7 % 24) for i in range(400)]),
    shop=pl.Series(list("abcdefg" * 58)[:400]),
).drop("hours")
col = pl.col


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        (col("heat") > 60, ["heat > 60"]),
        (col("heat").is_between(30, 60), ["30 < heat ≤ 60"]),
        ((col("heat") > 50) & (col("site") == "east"), ["site is east and heat > 50"]),
        ((col("heat") > 70) | col("open"), ["heat > 70", "open is yes"]),
        (col("shop").is_in(["b", "e", "f"]), ["shop in {b, e, f}"]),
        (col("shop") != "c", ["shop is not c"]),
        (col("gappy").is_null(), ["gappy is missing"]),
        (col("gappy").fill_null(0) <= 40, ["gappy ≤ 40 (or missing)"]),
        (col("gappy").fill_null(99) > 40, ["gappy > 40 (or missing)"]),
        (col("when").dt.weekday() > 5, ["weekday of when in {Saturday, Sunday}"]),
        (col("when").dt.month() == 2, ["month of when is Feb"]),
        (col("when") > dt.datetime(2024, 2, 10), ["when > 2024-02-10"]),
        (col("clock") > dt.time(17), ["clock > 17:00"]),
    ],
)
def test_a_planted_rule_is_found_in_the_users_terms(truth, expected):
    chosen = KINDS.select(truth).to_series()
    found, named = rules_for(KINDS, chosen, 3)
    assert found == expected
    assert (named == chosen.to_numpy()).all()


def test_the_roundest_threshold_lies_in_its_gap_at_any_scale():
    assert rules.roundest(29.93, 30.02) == 30
    assert rules.roundest(-0.3, 0.01) == 0
    rng = np.random.default_rng(0)
    for _ in range(300):
        low = rng.normal() * 10.0 ** rng.integers(-12, 13)
        high = low + abs(low) * 10.0 ** rng.uniform(-13, 1)
        assert low <= rules.roundest(low, high) < high


def test_regimes_rules_and_equations_are_the_planted_ones(linear):
    e = linear.explain(X, y)
    assert e.regimes.columns == ("heat",)
    assert [group.rule for group in e.regimes.groups] == ["heat ≤ 60", "heat > 60"]
    hot = (X["heat"] > 60).to_numpy()
    assert e.regimes.groups[1].share == pytest.approx(hot.mean())
    assert e.regimes.groups[1].observed == pytest.approx(y.filter(hot).mean())
    threshold = e.branches[0].rule.removeprefix("heat > ")  # The gate's own, which is fitted.
    assert float(threshold) == pytest.approx(60, abs=1.5)
    assert e.branches[1].rule == f"heat ≤ {threshold}"
    for expert, rows, slope in zip(e.experts, [hot, ~hot], [-3, 2], strict=True):
        assert expert.share == pytest.approx(rows.mean(), abs=0.01)
        assert expert.equations[0].terms["hours"] == pytest.approx(slope, abs=0.1)
        assert expert.spread == pytest.approx([1], abs=0.2)
        assert len(expert.typical_rows) == 3
        assert all(rows[row.number] for row in expert.typical_rows)


def test_a_printed_equation_gives_the_experts_prediction_even_far_from_zero():
    years = X.select(year=2000 + col("hours"), heat="heat")
    model = HMERegressor(1).fit(years, y)
    right_side = str(model.explain().experts[0].equations[0]).split(" = ")[1]
    formula = right_side.replace("×", "*").replace(",", "")
    printed = eval(formula, {name: years[name].to_numpy() for name in years.columns})
    np.testing.assert_allclose(printed, model.predict(years), atol=0.01 * y.std())


def test_faithfulness_is_that_of_the_rule_as_printed():
    rng = np.random.default_rng(1)
    table = rng.normal(size=(500, 4))
    side = table.sum(axis=1) > 0  # No short rule on single columns can follow this gate.
    model = HMERegressor(2, n_init=2, random_state=0).fit(table, 9 * side + rng.normal(size=500))
    branch = next(one for one in model.explain(table).branches if one.rule != "all other rows")
    rule = branch.rule.replace("≤", "<=")
    named = np.array([eval(rule, {f"x{j}": v for j, v in enumerate(row)}) for row in table])
    chosen = model.gate_proba(table).argmax(axis=1) == branch.experts.start
    assert branch.precision == pytest.approx(chosen[named].mean())
    assert branch.recall == pytest.approx(named[chosen].mean())
    assert min(branch.precision, branch.recall) < 0.95


def test_experts_that_predict_alike_are_one_regime():
    rng = np.random.default_rng(0)
    table = rng.uniform(-1, 1, (600, 2))
    part = np.where(table[:, 0] > 0, 2, table[:, 1] > 0)
    target = np.array([0, 0.5, 30])[part] + 0.05 * rng.normal(size=600)
    e = HMERegressor(3, expert_features=[]).fit(table, target, assignment=part).explain(table)
    assert e.regimes.columns == ("x0",)
    assert "x1" in e.branches[0].rule


@pytest.mark.parametrize(("jump", "expected"), [(30, ["heat ≤ 60", "heat > 60"]), (0, [])])
def test_a_step_that_an_expert_learns_by_itself_makes_regimes_but_a_slope_does_not(jump, expected):
    target = jump * (X["heat"] > 60).cast(float) + 3 * X["hours"] + 0.2 * X["heat"]
    model = NeuralHMERegressor(1, expert_layers=(8,), n_members=1, max_epochs=150, **TINY)
    regimes = model.set_params(random_state=0).fit(X, target).explain(X).regimes
    assert [group.rule for group in regimes.groups] == expected


@pytest.mark.parametrize(
    ("turns", "expected"), [(1, ["site is north", "site in {east, west}"]), (0, [])]
)
def test_a_label_with_its_own_bend_makes_regimes_but_one_with_its_own_level_does_not(
    turns, expected
):
    is_north = (X["site"] == "north").to_numpy()
    target = 40 * is_north + np.where(turns * is_north, -X["heat"], X["heat"] + 6 * X["hours"])
    model = HMERegressor(2, gate_features=["site"]).fit(X, target + y % 1, assignment=is_north)
    assert [group.rule for group in model.explain(X).regimes.groups] == expected


@pytest.mark.parametrize("surface", [lambda a, b: a * b, lambda a, b: a * a + b])
def test_the_pieces_that_experts_make_of_a_smooth_surface_are_no_regimes(surface):
    rng = np.random.default_rng(0)
    table = rng.uniform(-1, 1, (600, 2))
    target = surface(*table.T) + 0.05 * rng.normal(size=600)
    e = HMERegressor(4, n_init=2, random_state=0).fit(table, target).explain(table)
    assert e.regimes.groups == ()
    assert not e.regimes.assign(table).any()
    assert "smooth" in e.regimes.headline
    assert "\nEffects\n" in str(e)


def test_effects_are_the_mean_predictions_at_a_columns_deciles():
    model = HMERegressor(1).fit(
        X, 4 * X["hours"] + 9 * (X["site"] == "west").cast(float) + y % 0.01
    )
    hours, site = model.explain(X).effects
    assert np.diff(hours.predicted[:, 0]) == pytest.approx(
        4 * np.diff(np.quantile(X["hours"], [0.1, 0.5, 0.9])), abs=0.2
    )
    assert site.cells[1] == "west"
    assert np.diff(site.predicted[:, 0]) == pytest.approx([9], abs=0.01)


def test_regimes_are_assigned_to_new_rows_by_their_rules_gaps_included(linear):
    regimes, (new, _) = linear.explain(X).regimes, plants(50, seed=1)
    assert regimes.stability > 0.95
    assert regimes.assign(new).tolist() == (new["heat"] > 60).cast(int).to_list()
    assert regimes.assign({"heat": None, "hours": 1, "site": "unheard of"}).tolist() == [0]
    slopes = [group.equations[0].terms["hours"] for group in regimes.groups]
    assert slopes == pytest.approx([2, -3], abs=0.5)


def test_regimes_on_which_the_members_disagree_are_not_claimed():
    def stepping_at(threshold):
        is_hot = (X["heat"] > threshold).to_numpy()
        return HMERegressor(2).fit(X, 50 * is_hot + y % 1, assignment=is_hot)

    model, other = stepping_at(40), stepping_at(60)
    trees = tuple(one.model_.trees[0]._replace(weight=0.5) for one in (model, other))
    model._keep(replace(model._fitted, model=replace(model.model_, trees=trees, uncertainty=None)))
    regimes = model.explain(X).regimes
    assert regimes.groups == ()
    assert regimes.stability < 0.8


def test_conditions_on_one_column_are_joined_wherever_they_were_found():
    schema = schema_of(X)
    first, second = (rules.variables_of(schema.columns, values_of(schema, X), [0])[0] for _ in "ab")
    sides = first.sides_of_threshold(30)[1], second.sides_of_threshold(60)[0]
    assert str(rules.Leaf.of(sides, len(X))) == "30 < heat ≤ 60"


def test_a_difference_in_spread_alone_makes_regimes():
    hot = (X["heat"] > 60).to_numpy()
    noise = np.random.default_rng(0).normal(size=len(X)) * np.where(hot, 20, 1)
    e = HMERegressor(2, expert_features=[]).fit(X, noise, assignment=hot).explain(X, noise)
    assert e.regimes.columns == ("heat",)
    assert max(e.importance, key=lambda one: one.loss).column == "heat"


def test_no_regimes_are_claimed_where_no_column_sets_them():
    coin = np.random.default_rng(3).random(len(X)) < 0.5
    target = 10 * coin + np.random.default_rng(4).normal(size=len(X))
    e = HMERegressor(2).fit(X, target, assignment=coin).explain(X, target)
    assert e.regimes.groups == ()
    assert "No column" in e.regimes.headline


def test_importance_of_a_linear_term_is_root_two_slopes_times_its_spread():
    target = 4 * X["hours"] + 0.1 * X["heat"] + np.random.default_rng(0).normal(0, 0.01, len(X))
    found = HMERegressor(1).fit(X, target).explain(X).importance
    assert [one.column for one in found] == ["hours", "heat", "site"]
    expected = np.sqrt(2) * np.array([4 * X["hours"].std(), 0.1 * X["heat"].std(), 0])
    assert [one.change for one in found] == pytest.approx(expected, rel=0.05, abs=0.01)


def test_why_gives_a_linear_models_own_terms():
    model = HMERegressor(1).fit(X.drop("site"), y)
    row = X.drop("site")[7]
    expected = model.coef_[0] * (row.to_numpy()[0] - X.drop("site").mean().to_numpy()[0])
    for why in (model.explain(X, y).why(7), model.explain().why(row)):
        amounts = {one.column: one.amount for one in why.attribution.contributions}
        assert [amounts["heat"], amounts["hours"]] == pytest.approx(expected)


def test_why_adds_up_to_the_whole_ensembles_prediction(ensemble):
    why = ensemble.explain(X, y).why(3)
    parts, predictions = why.attribution, ensemble.predict(X)
    total = parts.baseline + sum(one.amount for one in parts.contributions)
    assert total == pytest.approx(predictions[3])
    assert parts.baseline == pytest.approx(predictions.mean(), rel=0.01)
    np.testing.assert_allclose(why.gate_proba, ensemble.gate_proba(X)[3], atol=1e-6)
    assert parts.contributions[0].column == "heat"
    assert ensemble.explain(X).why(X[3].with_columns(heat=500.0)).outside == ["heat"]


def test_why_explains_the_predicted_class_or_the_one_asked_for():
    labels = np.array(["low", "mid", "high"])[np.digitize(X["hours"], [3, 7])]
    model = HMEClassifier(1).fit(X, labels)
    e, probability = model.explain(X, labels), model.predict_proba(X)[0]
    assert e.why(0).attribution.prediction == pytest.approx(probability.max())
    assert e.why(0, "high").attribution.prediction == pytest.approx(probability[0])
    assert [one.left for one in e.experts[0].equations] == [
        "log odds of low against high",
        "log odds of mid against high",
    ]


def test_fidelity_is_measured_on_the_rows_given(ensemble):
    for rows in (X, X.filter(col("heat") < 40)):
        tree = (ensemble.gate_proba(rows) * ensemble.predict_experts(rows)).sum(axis=1)
        e = ensemble.explain(rows)
        assert e.fidelity == pytest.approx(r2_score(ensemble.predict(rows), tree), abs=1e-5)
        assert float(re.search(r"R² = (\S+)", str(e))[1]) == pytest.approx(e.fidelity, abs=1e-3)


def test_a_networks_equation_is_marked_as_a_summary(ensemble):
    equation = max(ensemble.explain(X).experts, key=lambda one: one.share).equations[0]
    assert "≈" in str(equation)
    assert 0 <= equation.r_squared < 1


def test_few_terms_finds_a_sparse_weighted_fit():
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.normal(size=(200, 6)) * 10 + 100, np.ones(200)])
    target, weight = 5 + 2 * table[:, 1] - table[:, 4], np.r_[np.zeros(50), np.full(150, 1 / 150)]
    target[:50] = 0
    intercept, slopes, r2 = few_terms(table, target, weight)
    assert [intercept, *slopes, r2] == pytest.approx([5, 0, 2, 0, 0, -1, 0, 0, 1])


def test_weights_count_as_repeated_rows(linear):
    counts = np.arange(len(X)) % 3
    index = np.repeat(np.arange(len(X)), counts)
    weighted, repeated = linear.explain(X, y, counts), linear.explain(X[index], y[index])
    for a, b in zip(weighted.branches, repeated.branches, strict=True):
        assert a.rule == b.rule
        assert (a.share, a.precision, a.recall) == pytest.approx((b.share, b.precision, b.recall))


def test_a_large_table_is_sampled_and_says_so_but_any_row_can_be_asked_about(linear):
    many, _ = plants(6000)
    e = linear.explain(many)
    assert "5,000 rows drawn from 6,000" in str(e)
    assert e.why(5999).prediction == pytest.approx(linear.predict(many[5999]))


def test_the_model_alone_gives_equations_and_the_rules_of_a_one_column_gate():
    model = HMERegressor(2, gate_features=["heat"], n_init=2, random_state=0).fit(X, y)
    e = model.explain()
    boundary = -model.gate_intercept_[1] / model.gate_coef_[1, 0]
    assert float(e.branches[0].rule.removeprefix("heat > ")) == pytest.approx(boundary, abs=0.2)
    assert e.branches[0].precision is None
    assert "× hours" in str(e)
    with pytest.raises(ValueError, match="model alone"):
        _ = e.importance


def test_explaining_leaves_nothing_in_the_model_and_outlives_a_refit(linear, tmp_path):
    linear.save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    before, e = set(vars(model)), model.explain(X, y)
    model.report(tmp_path / "page.html", X[:60], y[:60], compare=None)
    assert set(vars(model)) == before
    model.fit(X, -y)
    assert str(e) == str(linear.explain(X, y))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.explain(None, y), "Without X"),
        (lambda m: m.explain(X.lazy()), "in memory"),
        (lambda m: m.explain(X).why(400), "numbered 0 to 399"),
        (lambda m: m.explain(X).why(X[:2]), "one row"),
        (lambda m: m.explain(X).why(0, "other"), "output must be"),
        (lambda m: m.explain(X, row_numbers=[1]), "400 whole numbers"),
        (lambda m: m.explain(X.drop("heat")), "heat"),
    ],
)
def test_bad_requests_name_their_cause(linear, call, message):
    with pytest.raises(ValueError, match=message):
        call(linear)


def test_an_unfitted_model_has_no_explanation():
    with pytest.raises(NotFittedError):
        HMERegressor().explain(X)


def test_a_percentage_never_rounds_to_none_or_all():
    assert [percent(x) for x in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
