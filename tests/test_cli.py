"""The command as a user meets it: what it prints, what it writes and what it leaves alone."""

import io
import json
import os
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics

import expertree
from expertree.cli import cache, main, predictions
from expertree.cli.training import held_out_rows
from expertree.data.dataset import Dataset

QUICK = ["--members", "1", "--tree", "2", "--set", "max_epochs=60", "--set", "optimizer=adam"]
QUICK += ["--set", "embedding=false", "--set", "expert_layers=()", "--set", "learning_rate=0.05"]
LABELS = ["=1+1", "<script>", "\x1b[31mred"]


def sales(n=100):
    rng = np.random.default_rng(0)
    x, member = rng.normal(size=n).round(4), rng.random(n) < 0.5
    return pl.DataFrame(
        {
            "id": [f"{i:05}" for i in range(n)],
            "size [kg]": x,
            "member": np.where(member, "yes", "no"),
            "store": rng.choice(["North", "South"], n),
            "kind": np.array(LABELS)[np.digitize(x, [-0.5, 0.5])],
            "y": (3 * x + 2 * member + 0.3 * rng.normal(size=n)).round(4),
        }
    )


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    sales().write_csv(folder / "sales.csv")
    for target, other in [("y", "kind"), ("kind", "y")]:
        options = ["--target", target, "--ignore", other, "--out", folder / f"{target}.npz"]
        assert command("fit", folder / "sales.csv", *options, "--no-refit", *QUICK) == 0
    return folder


@pytest.fixture
def run(fitted, tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with sales.csv, a regressor y.npz and a classifier kind.npz."""
    for file in fitted.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    monkeypatch.chdir(tmp_path)

    def run(line, *arguments, status=0):
        capsys.readouterr()
        code = command(*line.split(), *arguments)
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return run


@pytest.fixture
def fits(monkeypatch):
    """Records the rows of each call to the regressor's fit."""
    calls, fit = [], expertree.NeuralHMERegressor.fit

    def recording(self, X, y, sample_weight=None, *, groups=None):
        calls.append((X.whole().native, X.whole().extras.get("groups")))
        return fit(self, X, y)

    monkeypatch.setattr(expertree.NeuralHMERegressor, "fit", recording)
    return calls


def table(printed):
    return pl.read_csv(printed.out.encode())


def features(frame):
    return frame.with_columns(pl.col("member") == "yes")


def test_fit_says_what_it_read_and_scores_rows_that_the_fit_never_saw(run, fits):
    said = run("fit sales.csv --target y --ignore kind --no-refit", *QUICK).out
    for phrase in [
        "100 rows from utf-8 text with commas.",
        "1 number column: size [kg]",
        "Left out: id (an identifier), kind (as asked)",
        "Task: regression of y",
        "20 held-out rows",
        "Not refitted",
    ]:
        assert phrase in said
    [(seen, _)] = fits
    unseen = features(sales().join(seen, on="size [kg]", how="anti"))
    rmse = metrics.root_mean_squared_error(unseen["y"], expertree.load("model.npz").predict(unseen))
    assert float(said.split("RMSE")[1].split()[0]) == pytest.approx(rmse, rel=1e-3)
    assert (unseen.height, rmse < 0.6) == (20, True)


def test_fit_refits_on_all_rows_and_replaces_no_model_unasked(run, fits):
    Path("model.npz").write_text("precious")
    said = run("fit sales.csv --target y --ignore kind", *QUICK).out
    assert said.endswith("Refitted on all 100 rows.\nSaved model-2.npz\n")
    assert [len(X) for X, _ in fits] == [80, 100]
    assert Path("model.npz").read_text() == "precious"


def test_groups_are_held_out_whole(run, fits):
    sales().with_columns(shop=pl.int_range(100) % 10).write_csv("shops.csv")
    said = run("fit shops.csv --target y --ignore kind --groups shop --no-refit", *QUICK).out
    [(X, groups)] = fits
    assert "20 held-out rows in 2 whole groups" in said
    assert np.unique(groups, return_counts=True)[1].tolist() == [10] * 8
    assert "shop" not in X.columns


@pytest.mark.parametrize("seed", range(5))
def test_the_holdout_keeps_class_shares_and_leaves_every_class_in_training(seed):
    y = pl.Series(["a"] * 70 + ["b"] * 25 + list("cdefg"))
    held_out = held_out_rows(Dataset.of(y.to_frame(), y), "classification", None, seed)
    assert sorted(y.filter(held_out)) == ["a"] * 14 + ["b"] * 5


def test_the_holdout_can_be_the_last_rows():
    y = pl.Series(range(10))
    held_out = held_out_rows(Dataset.of(y.to_frame(), y), "regression", 0.3, None)
    assert np.flatnonzero(held_out).tolist() == [7, 8, 9]


def test_predict_gives_what_python_gives(run):
    options = "--interval 0.8 --quantile 0.25 --above 1 --expert"
    model, X = expertree.load("y.npz"), features(sales())
    distribution = model.predict_distribution(X)
    expected = {
        "prediction": distribution.mean(),
        "lower": distribution.quantile(0.1),
        "upper": distribution.quantile(0.9),
        "q0.25": distribution.quantile(0.25),
        "p_above_1": 1 - distribution.cdf(1),
        "expert": model.gate_proba(X).argmax(axis=1) + 1,
    }
    assert_frame_equal(table(run(f"predict y.npz sales.csv {options}")), pl.DataFrame(expected))


def test_predict_matches_names_and_spellings_and_keeps_cells_as_written(run, monkeypatch):
    typed = 'STORE;Member;note;Size [kg];id\nnorth ;Y;?;1,5;007\nWest;FALSE;"a;b";;008\n'
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
    printed = run("predict y.npz - --keep id --keep note")
    clean = {"size [kg]": [1.5, None], "member": [True, False], "store": ["North", "West"]}
    with pytest.warns(UserWarning, match=r"no gap in training .'size .kg.'. have one in 1 row"):
        expected = expertree.load("y.npz").predict(pl.DataFrame(clean))
    assert "Gaps where training had none" in printed.err
    assert table(printed)["prediction"].to_numpy() == pytest.approx(expected)
    assert [line.split(",")[:2] for line in printed.out.splitlines()[1:]] == [
        ["007", "?"],
        ["008", "a;b"],
    ]
    assert "Outside the training range: 1 of 2 rows" in printed.err
    assert "unknown labels, such as 'West'" in printed.err


def test_one_new_row_is_read_with_the_habits_of_the_training_file(run):
    days = [f"{1 + i % 28:02}/{1 + i % 12:02}/2024" for i in range(100)]
    level = [-999 if i % 9 == 0 else i % 7 for i in range(100)]
    sales().select("y", day=pl.Series(days), level=pl.Series(level)).write_csv("old.csv")
    run("fit old.csv --target y --holdout 0", *QUICK)
    Path("typed.csv").write_text("day,level\n01/02/2024,-999\n")
    Path("clean.csv").write_text("day,level\n2024-02-01,\n")
    assert run("predict model.npz typed.csv").out == run("predict model.npz clean.csv").out


def test_parquet_is_predicted_in_blocks_with_the_same_result(run, monkeypatch):
    expected = table(run("predict y.npz sales.csv --interval 0.9 --keep y"))
    sales().write_parquet("sales.parquet")
    monkeypatch.setattr(predictions, "BLOCK_ROWS", 32)
    for source in ("sales.parquet", "sales.csv"):
        for name, read in [("out.parquet", pl.read_parquet), ("out.csv.gz", pl.read_csv)]:
            run(f"predict y.npz {source} --interval 0.9 --keep y --out {name}")
            assert_frame_equal(read(name).cast(pl.Float64), expected)


def test_labels_stay_text_in_spreadsheets_and_the_terminal(run, monkeypatch):
    labels = set(table(run("predict kind.npz sales.csv --keep y"))["prediction"])
    assert labels == {"'=1+1", *LABELS[1:]}
    run("predict kind.npz sales.csv --out out.xlsx")
    assert "=1+1" in pl.read_excel("out.xlsx")["prediction"]  # a formula would read as its value
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown = run("predict kind.npz sales.csv").out
    assert ("\x1b" in shown, "\\x1b[31mred" in shown) == (False, True)


def test_evaluate_agrees_with_scikit_learn(run):
    frame = features(sales()).with_columns(w=pl.int_range(100) % 3)
    frame.write_csv("weighted.csv")
    weights = {"sample_weight": frame["w"].to_numpy()}
    scores = json.loads(run("evaluate y.npz weighted.csv --json --weights w").out)
    predicted = expertree.load("y.npz").predict(frame)
    assert scores["r2"] == pytest.approx(metrics.r2_score(frame["y"], predicted, **weights))
    assert scores["mae"] == pytest.approx(
        metrics.mean_absolute_error(frame["y"], predicted, **weights)
    )

    scores = json.loads(run("evaluate kind.npz weighted.csv --json --weights w").out)
    model, y = expertree.load("kind.npz"), frame["kind"].to_numpy()
    for name, expected in [
        ("log_loss", metrics.log_loss(y, model.predict_proba(frame), **weights)),
        ("accuracy", metrics.accuracy_score(y, model.predict(frame), **weights)),
        ("balanced_accuracy", metrics.balanced_accuracy_score(y, model.predict(frame), **weights)),
    ]:
        assert scores[name] == pytest.approx(expected, rel=1e-5)


def test_a_linear_model_takes_its_trials_column_again_in_prediction(run):
    Path("trial.csv").write_text("arm,n,deaths\n" + "a,10,1\na,30,7\nb,20,9\nb,20,11\n")
    options = "--model linear --tree 1 --family binomial --trials N --set alpha=0"
    assert "no score" in run(f"fit trial.csv --target deaths {options}").out
    predicted = table(run("predict model.npz trial.csv"))["prediction"]
    assert predicted.to_numpy() == pytest.approx([2, 6, 10, 10], rel=1e-4)


def test_several_targets_get_a_column_and_a_score_each(run):
    run("fit sales.csv --target y --holdout 0 --target", "size [kg]", *QUICK)
    columns = table(run("predict model.npz sales.csv --quantile 0.5")).columns
    assert columns == ["prediction_y", "prediction_size [kg]", "q0.5_y", "q0.5_size [kg]"]
    scores = json.loads(run("evaluate model.npz sales.csv --json").out)
    assert list(scores["rmse"]) == ["y", "size [kg]"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit sales.csv --target price", "No column is named 'price'"),
        ("fit infinite.csv --target y", "line 102: 'inf' is infinite"),
        ("fit empty.csv --target y", "empty"),
        ("fit absent.csv --target y", "No such file or directory: absent.csv"),
        ("fit sales.csv --target y --class-weight balanced", "no option 'class_weight'"),
        ("fit sales.csv --target y --model mlp --tree 3", "no option 'tree'"),
        ("fit sales.csv --target y --tree big", "--tree must be"),
        ("fit sales.csv --target y --ignore y", "two roles"),
        ("fit sales.csv --target y --weights size_[kg]", "is negative"),
        ("predict cut.npz sales.csv", "cut off"),
        ("predict y.npz infinite.csv", "is infinite"),
        ("predict y.npz sales.csv --interval 90", "between 0 and 1"),
        ("predict kind.npz sales.csv --interval 0.9", "predicts classes"),
    ],
)
def test_an_error_names_its_cause_and_leaves_the_output_as_it_was(run, line, cause):
    Path("infinite.csv").write_text(Path("sales.csv").read_text() + "1,inf,no,North,=1+1,1\n")
    Path("empty.csv").touch()
    Path("cut.npz").write_bytes(Path("y.npz").read_bytes()[:1000])
    Path("old").write_text("precious")
    before = set(Path().iterdir())
    printed = run(f"{line} --out old", status=1)
    assert cause in printed.err
    assert "Traceback" not in printed.err
    assert (Path("old").read_text(), set(Path().iterdir())) == ("precious", before)


@pytest.mark.parametrize(
    "line",
    [
        "fit sales.csv --target y --out ./sales.csv",
        "predict y.npz sales.csv --out link.csv",
        "predict y.npz sales.csv --out y.npz",
    ],
)
def test_an_output_never_replaces_an_input(run, line):
    Path("link.csv").symlink_to("sales.csv")
    assert "is an input" in run(line, status=1).err


def test_ctrl_c_saves_the_best_model_under_a_new_name(run, monkeypatch):
    fit = expertree.NeuralHMERegressor.fit

    def interrupted(*arguments):
        fit(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(expertree.NeuralHMERegressor, "fit", interrupted)
    Path("y-interrupted.npz").write_text("precious")
    before = Path("y.npz").read_bytes()
    printed = run("fit sales.csv --target y --ignore kind --out y.npz", *QUICK, status=130)
    assert "y-interrupted-2.npz" in printed.err
    assert (Path("y.npz").read_bytes(), Path("y-interrupted.npz").read_text()) == (
        before,
        "precious",
    )
    assert table(run("predict y-interrupted-2.npz sales.csv")).height == 100


@pytest.mark.parametrize(
    ("line", "heavy"),
    [
        ("fit --help", {"numpy", "polars", "rich"}),
        ("predict y.npz sales.csv --interval 0.9", {"jax"}),
    ],
)
def test_a_quick_command_imports_nothing_heavy(fitted, line, heavy):
    command = [sys.executable, "-X", "importtime", "-c", "from expertree.cli import main; main()"]
    done = subprocess.run(
        [*command, *line.split()], cwd=fitted, capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not heavy & imported


def test_compiled_code_is_kept_in_a_private_folder_unless_the_user_chose_one(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"JAX_COMPILATION_CACHE_DIR": "mine"})
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", lambda name: tmp_path / name)
    cache.keep_compiled_code()
    assert os.environ == {"JAX_COMPILATION_CACHE_DIR": "mine"}
    os.environ.clear()
    cache.keep_compiled_code()
    folder = Path(os.environ["JAX_COMPILATION_CACHE_DIR"])
    assert folder.is_relative_to(tmp_path)
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("column", "said"), [("patient_id", "subjects"), ("date", "latest rows")])
def test_the_printed_score_is_for_new_subjects_or_later_rows(column, said, tmp_path, capsys):
    rng, days = (
        np.random.default_rng(0),
        pl.date_range(date(2020, 1, 1), date(2021, 2, 3), eager=True),
    )
    values = days if column == "date" else np.arange(400) // 5
    x = rng.normal(size=400)
    pl.DataFrame({column: values, "x": x, "y": x + rng.normal(size=400)}).write_csv(
        tmp_path / "t.csv"
    )
    options = ["--target", "y", "--model", "linear", "--out", tmp_path / "m.npz"]
    assert command("fit", tmp_path / "t.csv", *options) == 0
    assert f"{said} are held out" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("is_subject", [True, False])
def test_a_panel_is_told_from_a_grid_of_measurements(is_subject, tmp_path, capsys):
    rng, number, week = np.random.default_rng(0), *np.divmod(np.arange(240), 6)
    effect = rng.normal(size=40) if is_subject else np.linspace(-2, 2, 40)
    y = effect[number] + 0.2 * week + 0.3 * rng.normal(size=240)
    pl.DataFrame({"plot": number, "week": week, "y": y}).write_csv(tmp_path / "t.csv")
    options = ["--target", "y", "--model", "linear", "--tree", 1, "--out", tmp_path / "m.npz"]
    assert command("fit", tmp_path / "t.csv", *options) == 0
    assert ("seems to name subjects" in capsys.readouterr().out) == is_subject


def test_cells_below_a_limit_are_censored_in_every_command(run):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400).round(2)
    lead = np.exp(x + 0.5 * rng.normal(size=400))
    cells = ["<1.0" if value < 1 else f"{value:.2f}" for value in lead]
    pl.DataFrame({"x": x, "lead": cells}).write_csv("lead.csv")
    assert "censored" in run("fit lead.csv --target lead --model linear --out m.npz").out
    model = expertree.load("m.npz")
    assert model.coef_[0, 0] == pytest.approx(1, abs=0.07)
    scores = json.loads(run("evaluate m.npz lead.csv --json").out)
    assert scores["nll"] == pytest.approx(-model.log_likelihood_ / 400, abs=0.01)
    run("explain m.npz lead.csv")
    run("predict m.npz lead.csv")


def test_survival_formulas_and_ordered_classes_at_the_command_line(run):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 9, 500)
    life = x * rng.weibull(2, 500)
    grade = np.array(["low", "mid", "high"])[np.digitize(x + rng.logistic(size=500), [4, 6])]
    table = {
        "x": x,
        "life": np.minimum(life, 5),
        "died": np.where(life < 5, "yes", "no"),
        "grade": grade,
    }
    pl.DataFrame(table).write_csv("t.csv")
    run(
        "fit t.csv --target life --event died --model linear --formula log(x) "
        "--out m.npz --report r.html"
    )
    assert expertree.load("m.npz").coef_[0, 0] == pytest.approx(1, abs=0.1)
    run("evaluate m.npz t.csv")
    run("predict m.npz t.csv --above 3")
    orders = "--order low --order mid --order high"
    run(
        f"fit t.csv --target grade --feature x --model linear {orders} --l1 auto "
        "--out g.npz --report g.html"
    )
    assert expertree.load("g.npz").coef_[0, 0] == pytest.approx(1, abs=0.15)
