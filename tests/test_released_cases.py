"""Models of format 1, of every kind that the first release saved. Never write the files again."""

import json

import numpy as np
import polars as pl
import pytest
from released_cases import CASES, FOLDER, answers, mean_after_more_rows

from expertree import load
from expertree.cli import main

EXPECTED = dict(np.load(FOLDER / "answers.npz"))


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_released_model_gives_the_answers_that_it_gave(name, is_saved_again, tmp_path):
    model = load(FOLDER / f"{name}.npz")
    if is_saved_again:
        model.save(tmp_path / "again.npz")
        model = load(tmp_path / "again.npz")
    found = answers(name, model)
    for key, expected in EXPECTED.items():
        case, question = key.split("/")
        is_neural_only = question == "contraction_" and name.startswith("linear")
        if case == name and question != "continued" and not is_neural_only:
            np.testing.assert_allclose(found[question], expected, 1e-6, 1e-9, err_msg=question)


@pytest.mark.parametrize("name", CASES)
def test_a_released_model_goes_on_learning(name):
    model = load(FOLDER / f"{name}.npz")
    before, after = EXPECTED[f"{name}/mean"], mean_after_more_rows(name, model)
    if name.startswith("linear"):
        np.testing.assert_allclose(after, EXPECTED[f"{name}/continued"], 1e-6)
    else:  # Two gentle steps.
        assert 0 < np.abs(after - before).max() < 0.2 * np.abs(before).max()


@pytest.mark.parametrize("kind", ["linear", "neural"])
def test_a_released_command_line_model_reads_its_file_as_it_did(kind, tmp_path):
    model, rows, out = FOLDER / f"command_{kind}.npz", FOLDER / "command_rows.csv", tmp_path / "o"
    with pytest.raises(SystemExit, match="0"):
        main(["predict", str(model), str(rows), "--interval", "0.9", "--out", str(out)])
    np.testing.assert_allclose(pl.read_csv(out), pl.read_csv(model.with_suffix(".csv")), 1e-6)


@pytest.mark.parametrize(
    ("name", "states"), [("agent_table", np.arange(16)), ("agent_td", np.eye(4) / 10)]
)
def test_a_released_agent_has_its_values(name, states):
    expected = json.loads((FOLDER / "agent_values.json").read_text())[name]
    np.testing.assert_allclose(load(FOLDER / f"{name}.npz").value(states), expected, 1e-9)


def test_going_on_drops_a_calibration_that_was_made_for_the_old_weights():
    model = load(FOLDER / "neural_contracted.npz")
    assert model.contraction_ < 1
    mean_after_more_rows("neural_contracted", model)
    assert model.contraction_ == 1
