"""The HTML report, the notebook display and `expertree explain`."""

import re
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.linear_model import LinearRegression

from expertree import HMEClassifier, HMERegressor, load
from expertree.cli import main
from expertree.data.dataset import Dataset
from expertree.estimators.comparison import comparison_of, comparison_on

NAMES = ["<script>alert(1)</script>", "size [kg]", "$x$"]
LABELS = ["=1+1", "</svg><img src=x>", "\x1b[31mred"]


def table(n=160):
    rng = np.random.default_rng(0)
    a, b, kind = rng.uniform(-2, 2, n).round(3), rng.normal(size=n).round(3), rng.choice(LABELS, n)
    y = np.where(a > 0, 10 + 3 * b, -3 * b) + 2 * (kind == "=1+1") + 0.3 * rng.normal(size=n)
    return pl.DataFrame(dict(zip(NAMES, [a, b, kind], strict=True))), pl.Series("{{y}}", y.round(3))


X, y = table()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.pieces = set(), [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.pieces).split())
        self.figures = {value for tag, key, value in self.attributes if tag == "figure"}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += [(tag, *pair) for pair in attributes]

    def handle_data(self, data):
        self.pieces.append(data)


def read(path):
    return Page(path.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def model():
    return HMERegressor(max_experts=2, random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def page(model, tmp_path_factory):
    model.report(path := tmp_path_factory.mktemp("report") / "page.html", X, y)
    return read(path)


def test_the_report_has_the_findings_and_the_plots(page):
    assert f"{NAMES[0]} sets the regimes" in page.text
    assert "beats a plain linear model" in page.text
    assert "32 held-out rows, after a copy of the model" in page.text
    plots = {"experts", "importance", "density", "calibration", "tree", "gates", "coefficients"}
    assert page.figures >= {*plots, "growth"}


def test_the_report_needs_no_other_file(page):
    links = [value for _, key, value in page.attributes if key in ("src", "href", "xlink:href")]
    assert links
    assert all(link.startswith(("#", "data:")) for link in links)
    assert not page.tags & {"script", "link", "iframe", "img"}


def test_names_and_labels_stay_text_in_the_report_and_in_a_notebook(model, page):
    for shown in (
        page,
        Page(model.explain(X, y)._repr_html_()),
        Page(model.explain()._repr_html_()),
    ):
        assert not shown.tags & {"script", "img"}
        assert all(name in shown.text for name in [*NAMES, "{{y}}"])
        assert "\x1b" not in shown.text
    assert LABELS[1] in page.text


def test_a_report_plots_the_density_of_each_target(tmp_path):
    both = pl.DataFrame({"first": y, "second": y.reverse()})
    HMERegressor(1).fit(X, both).report(tmp_path / "page.html", X, both, compare=None)
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    plots = re.search(r'<figure id="density">.*?</figure>', html, re.S)[0]
    assert re.findall("first|second", Page(plots).text) == ["first", "second"]


def test_a_classifiers_report(tmp_path):
    labels = np.array(LABELS)[np.digitize(y, [0, 8])]
    model = HMEClassifier(2, n_init=1, random_state=0).fit(X, labels)
    model.report(tmp_path / "page.html", X, labels)
    page = read(tmp_path / "page.html")
    assert page.figures >= {"experts", "density", "calibration", "tree"}
    assert "log loss" in page.text
    assert "img" not in page.tags


def test_the_comparison_is_of_fits_that_never_saw_the_held_out_rows():
    numbers, held_out = X.select(NAMES[:2]), np.arange(len(X)) >= 120
    shifted = y + 1000 * held_out  # A fit that saw these rows would come closer to them.
    model = HMERegressor(2, n_init=1, random_state=0).fit(numbers, shifted)
    found = comparison_on(model, Dataset.of(numbers, shifted), held_out, refit=True)
    plain = LinearRegression().fit(numbers[:120], y[:120]).predict(numbers[120:])
    expected = np.sqrt(np.mean((shifted[120:].to_numpy() - plain) ** 2))
    assert found.linear["rmse"] == pytest.approx(expected, rel=1e-4)
    assert found.model["rmse"] == pytest.approx(1000, rel=0.005)


def test_the_verdict_owns_up_to_a_tie_and_to_a_loss():
    rows = Dataset.of(X, y)
    assert "no better" in comparison_of(HMERegressor(1).fit(X, y), rows, False).verdict
    blind = HMERegressor(1, expert_features=[]).fit(X, y)
    assert "loses to" in comparison_of(blind, rows, True).verdict


def test_a_large_table_is_scored_on_five_thousand_of_its_rows():
    many, target = table(12_000)
    found = comparison_of(HMERegressor(1).fit(X, y), Dataset.of(many, target), True)
    assert re.findall(r"[\d,]{5}", found.method) == ["5,000", "7,000"]


def test_a_report_on_counts_passes_the_offset_to_both_models():
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=(200, 1)), rng.uniform(0, 5, 200)
    counts = rng.poisson(np.exp(offset + 0.3 * x[:, 0]))
    model = HMERegressor(1, family="poisson").fit(x, counts, offset=offset)
    found = comparison_of(model, Dataset.of(x, counts, offset=offset), False)
    assert found.linear["r2"] > 0.9
    assert found.model["nll"] == pytest.approx(found.linear["nll"])


def test_a_fitted_estimator_shows_its_tree_in_a_notebook(model):
    html = model._repr_mimebundle_()["text/html"]
    assert "expert 2" in Page(html).text
    assert NAMES[0] not in html
    assert "expert 2" not in HMERegressor()._repr_html_()
    with sklearn.config_context(display="text"):
        assert set(model._repr_mimebundle_()) == {"text/plain"}


@pytest.fixture
def run(model, tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with rows.parquet, whose second row lacks y, and model.npz."""
    X.with_columns(y.clone().scatter(1, None)).write_parquet(tmp_path / "rows.parquet")
    X.write_parquet(tmp_path / "blind.parquet")
    model.save(tmp_path / "model.npz")
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_explain_prints_with_the_target_without_it_and_without_rows(run):
    full, blind = (
        run("explain", "model.npz", "rows.parquet"),
        run("explain", "model.npz", "blind.parquet"),
    )
    assert all(f"{NAMES[0]} > 0" in text and "\x1b" not in text for text in (full, blind))
    assert "observed" in full
    assert "observed" not in blind
    assert "× (size [kg])" in run("explain", "model.npz")


def test_rows_are_counted_as_in_the_file_even_after_one_without_a_target(run, model):
    printed = run("explain", "model.npz", "rows.parquet", "--row", "2", "--row", "3")
    found = [float(value) for value in re.findall(r"predicted (-?[\d.]*\d)", printed)]
    assert found == pytest.approx(model.predict(X[1:3]), rel=1e-3)
    assert printed.count("observed") == 1


def test_explain_writes_a_report_from_the_model_alone(run, tmp_path):
    run("explain", "model.npz", "--report", "page.html")
    assert read(tmp_path / "page.html").figures >= {"tree", "coefficients"}


def test_fit_reports_the_scores_that_it_printed(run, tmp_path):
    options = ["--model", "linear", "--tree", "2", "--out", "new.npz", "--report", "page.html"]
    printed = run("fit", "rows.parquet", "--target", "{{y}}", *options)
    assert f"RMSE {re.search(r'RMSE +([0-9.]+)', printed)[1]} " in read(tmp_path / "page.html").text
    assert load("new.npz").n_experts_ == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--row", "1"], "Without DATA"),
        (["rows.parquet", "--row", "161"], "no row 161"),
        (["rows.parquet", "--compare", "none"], "--compare is for --report"),
        (["blind.parquet", "--report", "page.html", "--compare", "unseen"], "needs the target"),
        (["rows.parquet", "--report", "rows.parquet"], "would be overwritten"),
        (["--report", "model.npz"], "would be overwritten"),
    ],
)
def test_explain_refuses_what_it_cannot_do(run, arguments, message):
    assert message in run("explain", "model.npz", *arguments, status=1)
