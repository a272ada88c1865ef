"""Where subjects share an expert, the model speaks of subjects and learns from their past."""

import numpy as np
import polars as pl
import pytest

from expertree import HMEClassifier, NeuralHMEClassifier
from expertree.cli import main
from expertree.subjects import given_earlier_rows

RNG, BRANDS = np.random.default_rng(0), np.array(["acme", "bolt", "core"])
IS_LOYAL = np.arange(60) < 36
PRICE = RNG.normal(size=(60, 15))
SWITCHED = np.digitize(2 * PRICE + RNG.logistic(size=PRICE.shape), [-1, 1])
CHOICE = np.where(IS_LOYAL[:, None] & (RNG.random(PRICE.shape) < 0.95), 0, SWITCHED)
TABLE = pl.DataFrame({
    "home": np.repeat([f"h{n:02}" for n in range(60)], 15),
    "price": PRICE.ravel(),
    "brand": BRANDS[CHOICE.ravel()],
})  # fmt: skip


@pytest.fixture(scope="module")
def model():
    found = HMEClassifier(2, gate_features=[], n_init=3, random_state=0)
    return found.fit(TABLE, "brand", groups="home")


def test_the_explanation_counts_subjects_and_names_their_kinds(model):
    explanation = model.explain(TABLE, "brand")
    loyal, switching = explanation.segments
    assert (loyal.n_subjects, switching.n_subjects) == (36, 24)
    assert loyal.profile == "Loyal to acme"
    assert switching.profile.startswith("Switches between")
    assert "price" in switching.drivers
    assert "The 60 subjects fall into 2 segments." in str(explanation)


def test_memberships_keep_the_labels_and_follow_bayes_rule(model):
    past = TABLE[:32]
    table = model.memberships(past, "brand").table
    assert table["subject"].to_list() == ["h00", "h01", "h02"]
    assert table["rows"].to_list() == [15, 15, 2]
    experts = model.predict_experts(past[30:])[np.arange(2), :, CHOICE[2, :2]]
    joint = model.gate_proba(past[30])[0] * experts.prod(axis=0)
    assert table.select("p_1", "p_2").row(2) == pytest.approx(joint / joint.sum())


def test_a_prediction_uses_a_subjects_earlier_rows_and_a_new_subject_gets_the_prior(model):
    known = model.memberships(TABLE, "brand")
    new = pl.DataFrame({"home": ["h00", "h59", "stranger"], "price": 2.0})
    probability = known.predict_proba(new)
    assert probability[0, 0] > 0.85 > 0.15 > probability[1, 0]
    assert probability[2] == pytest.approx(model.predict_proba(new)[2])
    assert known.predict(new)[:2].tolist() == ["acme", "core"]


def test_predictions_from_earlier_rows_multiply_to_the_subjects_likelihood(model):
    shuffled = TABLE.sample(200, seed=0)
    rows = model.model_.all_rows(model._observed(shuffled, "brand"))
    mixture = given_earlier_rows(model.model_, rows, model._compute)
    total = model.model_.distribution_of(mixture, model._compute).logpdf(shuffled["brand"]).sum()
    assert total == pytest.approx(model.log_likelihood(shuffled, "brand"))


def test_the_commands_report_segments_and_use_a_history(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("m.npz")
    TABLE.write_csv("past.csv")
    (tmp_path / "new.csv").write_text("home,price\nh00,2.5\nh59,2.5\n")
    for words in (
        "explain m.npz past.csv --segments s.csv --report r.html",
        "predict m.npz new.csv --history past.csv --out p.csv",
    ):
        with pytest.raises(SystemExit) as ended:
            main(words.split())
        assert not ended.value.code, capsys.readouterr().err
    assert (pl.read_csv("s.csv")["segment"] == 1).to_list() == IS_LOYAL.tolist()
    assert pl.read_csv("p.csv")["prediction"].to_list() == ["acme", "core"]
    opening = (tmp_path / "r.html").read_text().split("<svg")[0]
    assert "Loyal to acme" in opening
    assert "beats a plain linear model" in opening


def test_a_model_without_segments_says_so():
    plain = HMEClassifier(1).fit(TABLE.drop("home"), "brand")
    with pytest.raises(ValueError, match="without groups"):
        plain.memberships(TABLE, "brand", groups="home")
    with pytest.raises(ValueError, match="segments of a linear model"):
        plain.explain(TABLE, "brand", groups="home")
    assert not hasattr(NeuralHMEClassifier(), "memberships")
