"""The same fit from memory, from files and from Dask."""

import threading
import tracemalloc

import joblib
import numpy as np
import polars as pl
import pytest
from sklearn.base import clone, is_classifier
from typer.testing import CliRunner

from expertree import HMEClassifier, HMERegressor, MLPClassifier, MLPRegressor, load
from expertree.cli import app, long_parquet
from expertree.data import sources
from expertree.data.dataset import Dataset
from expertree.data.profile import profile_of
from expertree.engine.cluster import DaskBlocks
from expertree.solvers.em import data, iteration, search

N = 6000


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """Make a small table behave like one that does not fit in memory."""
    monkeypatch.setattr(data, "SAMPLE_ROWS", 1000)
    monkeypatch.setattr(data, "BLOCK_ROWS", 1000)
    monkeypatch.setattr(sources, "PARTITION_CELLS", 8000)
    monkeypatch.setattr(data, "KEPT_BYTES", 0)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, kind = rng.normal(size=N), rng.choice(["a", "b"], N).astype("U4")
    y = np.where(rng.logistic(size=N) < 2 * x, 3 + x, -x) + (kind == "b") + rng.normal(0, 0.4, N)
    other = rng.normal(size=N)
    kind[-40:], other[4000:4040] = "rare", np.nan
    weight = rng.integers(0, 3, N) * (np.arange(N) >= 1700)
    return pl.DataFrame({"x": x, "kind": kind, "other": other, "w": weight, "y": y})


def model(**arguments):
    return HMERegressor(2, gate_features=["x"], n_init=3, random_state=0, **arguments)


@pytest.fixture(scope="module")
def in_memory(table):
    return model().fit(table.drop("w", "y"), table["y"], table["w"])


def assert_same(fitted, expected):
    assert fitted.log_likelihood_ == pytest.approx(expected.log_likelihood_, rel=1e-7)
    assert fitted.term_names_ == expected.term_names_
    assert fitted.target_names_ == ["y"]
    np.testing.assert_array_equal(fitted.model_.encoder.high, expected.model_.encoder.high)
    for column in ("estimate", "std_error"):
        actual = fitted.coef_table()[column]
        np.testing.assert_allclose(actual, expected.coef_table()[column], atol=1e-3)


def test_parquet_gives_the_fit_of_the_table_in_memory(table, in_memory, tmp_path):
    table.write_parquet(path := tmp_path / "t.parquet", row_group_size=700)
    fitted = model(n_jobs=2).fit(path, "y", sample_weight="w")
    assert_same(fitted, in_memory)
    assert fitted.bic(pl.scan_parquet(path), "y", sample_weight="w") == pytest.approx(fitted.bic_)


def test_a_class_that_the_sample_misses_is_still_known(table):
    labels = np.where(table["y"] > 1, "high", "low").astype("U5")
    labels[N - 2] = "odd"
    frame = table.select("x", label=pl.Series(labels)).lazy()
    assert HMEClassifier(1).fit(frame, "label").classes_.tolist() == ["high", "low", "odd"]


def test_a_bad_row_deep_in_a_file_is_named(table):
    frame = table.select("x", y=pl.when(pl.int_range(N) == 5000).then(-1).otherwise(1)).lazy()
    with pytest.raises(ValueError, match=r"partition that starts at row 4,000.*such as -1"):
        HMERegressor(1, family="poisson").fit(frame, "y")
    with pytest.raises(ValueError, match=r"no columns named \['z'\]"):
        HMERegressor(1).fit(frame, "z")


def test_a_memory_mapped_array_is_never_copied(tmp_path, monkeypatch):
    monkeypatch.setattr("expertree.data.profile.SAMPLE_CELLS", 50_000)
    rng = np.random.default_rng(0)
    np.save(tmp_path / "X.npy", rng.normal(size=(100_000, 30)))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    y = 2 * X[:, 0] + rng.normal(size=len(X))
    HMERegressor(1).fit(X[:100], y[:100])  # What is set up once is not counted.
    tracemalloc.start()
    fitted = HMERegressor(1, alpha=0, n_jobs=1).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0]
    np.testing.assert_allclose(fitted.coef_[0], expected[:-1], atol=1e-9)


@pytest.mark.parametrize("kind", ["parquet", "dask"])
def test_every_kind_of_table_gives_its_rows_in_order(kind):
    X = np.arange(3.0 * N).reshape(N, 3)
    given = pl.LazyFrame(X)
    if kind == "dask":
        given = pytest.importorskip("dask.array").from_array(X, chunks=((2500, 0, 3500), 1))
    table = Dataset.of(given, -X[:, 0])
    chunks = list(table.map(lambda chunk: np.c_[np.asarray(chunk.X), chunk.y]))
    assert len(chunks) > 1
    np.testing.assert_array_equal(np.concatenate(chunks), np.c_[X, -X[:, 0]])
    assert np.nanmax(profile_of(table, False).high) == X.max()


def test_the_model_does_not_depend_on_n_jobs(table):
    one, two = (model(n_jobs=n).fit(table.drop("y"), table["y"]) for n in (1, 2))
    np.testing.assert_array_equal(one.coef_, two.coef_)


def test_dask_arrays_without_a_cluster():
    da = pytest.importorskip("dask.array")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    y = rng.poisson(np.exp(X[:, 0]))
    lazy = da.from_array(X, chunks=(700, 1)), da.from_array(y, chunks=1000)
    fitted, expected = (HMERegressor(1, family="poisson", alpha=0).fit(*t) for t in (lazy, (X, y)))
    assert fitted.log_likelihood_ == pytest.approx(expected.log_likelihood_, rel=1e-10)


@pytest.fixture
def cluster():
    distributed = pytest.importorskip("distributed")
    settings = {"threads_per_worker": 1, "processes": False, "protocol": "tcp://"}
    settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, host="127.0.0.1", **settings) as cluster,
        distributed.Client(cluster),
    ):
        yield cluster


def test_dask_workers_give_the_same_fit_though_one_is_lost(table, in_memory, cluster, monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    client, passes, total = cluster.get_client(), [], DaskBlocks.total

    def lose_a_worker(self, function):
        passes.append(len(client.nthreads()))
        if len(passes) == 3:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            client.sync(next(w for w in cluster.workers.values() if w.address == holder).close)
        return total(self, function)

    monkeypatch.setattr(DaskBlocks, "total", lose_a_worker)
    fitted = model().fit(dd.from_pandas(table.to_pandas(), npartitions=4), "y", "w")
    assert (passes[0], passes[-1]) == (2, 1)
    assert_same(fitted, in_memory)


def test_restarts_run_on_the_workers_under_joblibs_dask_backend(table, cluster, monkeypatch):
    X, y = table.drop("y")[:800], table["y"][:800]
    expected, threads, alone = model().fit(X, y), set(), iteration.iterate

    def iterate(*arguments):
        threads.add(threading.current_thread())
        return alone(*arguments)

    monkeypatch.setattr(iteration, "iterate", iterate)
    monkeypatch.setattr(search, "CLUSTER_FROM_COST", 0)
    with joblib.parallel_config(backend="dask"):
        assert_same(model().fit(X, y), expected)
    assert threads - {threading.main_thread()}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        HMERegressor(2, n_init=1),
        HMEClassifier(1),
        MLPRegressor(4, max_iter=2),
        MLPClassifier(4, max_iter=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_predictions_by_parts_equal_those_in_memory(estimator, table, tmp_path):
    da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
    X = table.select("x", "y").to_pandas()
    y = np.array(["a", "bb", "c"])[table["w"]] if is_classifier(estimator) else X["y"] ** 2
    fitted, on_array = (clone(estimator).fit(x[-200:], y[-200:]) for x in (X, X.to_numpy()))
    X.to_parquet(path := tmp_path / "[1].parquet")
    # The filter empties the first partition.
    frame, kept = dd.from_pandas(X, npartitions=3).query("index >= 2100"), X[2100:]
    for name in ("predict", "predict_proba", "predict_experts", "gate_proba"):
        if method := getattr(fitted, name, None):
            assert_equal_or_close(method(path), method(X))
            assert_equal_or_close(method(frame).compute(), method(kept))
            lazy = getattr(on_array, name)(da.from_array(X.to_numpy(), chunks=(2500, 1)))
            assert lazy.chunks[0] == (2500, 2500, 1000)
            assert_equal_or_close(lazy.compute(), getattr(on_array, name)(X.to_numpy()))


def assert_equal_or_close(actual, expected):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
    else:
        np.testing.assert_array_equal(actual, expected)


def test_a_dask_prediction_reads_nothing_until_asked_and_takes_an_offset(table):
    dd, reads = pytest.importorskip("dask.dataframe"), []
    rows = table.select("x", "y").to_pandas()
    fitted = HMERegressor(1, family="poisson").fit(rows[["x"]], table["w"], offset=rows["y"] / 9)
    expected = fitted.predict(rows, offset=rows["y"])
    frame = dd.from_map(lambda i: reads.append(i) or rows[i : i + 3000], [0, 3000], meta=rows[:0])
    lazy = fitted.predict(frame, offset="y")
    fitted.fit(rows[["x"]], 2 * table["w"])
    assert not reads
    np.testing.assert_allclose(lazy.compute(), expected)
    with pytest.raises(ValueError, match="give offset as a column"):
        fitted.predict(frame, offset=rows["y"])


@pytest.mark.parametrize("target", ["y", "label"])
def test_the_command_streams_a_long_parquet_file(target, table, tmp_path, monkeypatch):
    rows = table.with_columns(label=(pl.col("y") > 1).cast(int), kind=pl.col("kind") + " ")
    rows = rows.with_columns(pl.when(pl.int_range(N) % 100 > 0).then(target))
    rows.select("x", "kind", "other", "w", target).write_parquet(path := tmp_path / "t.parquet")
    monkeypatch.setattr(long_parquet, "SAMPLE_CELLS", 2000)
    fits, options = [], f"--target {target} --weights w --model linear --tree 1 --holdout-last"
    for least_cells in (0, 10**9):
        monkeypatch.setattr(long_parquet, "LONG_FROM_CELLS", least_cells)
        arguments = ["fit", str(path), "--out", str(tmp_path / "m.npz"), *options.split()]
        printed = CliRunner().invoke(app, arguments, catch_exceptions=False).output
        assert ("judged by a sample" in printed) == (least_cells == 0)
        assert "Left out 60 rows" in printed
        assert "Refitted on all 5,940 rows" in printed
        fits.append(load(tmp_path / "m.npz"))
    assert fits[0].term_names_ == fits[1].term_names_
    assert fits[0].log_likelihood_ == pytest.approx(fits[1].log_likelihood_, rel=1e-4)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.npz", "t.parquet"]


def test_the_command_streams_into_a_neural_model_too(table, tmp_path, monkeypatch):
    table.select("x", "kind", "w", "y").write_parquet(path := tmp_path / "t.parquet")
    monkeypatch.setattr(long_parquet, "LONG_FROM_CELLS", 0)
    options = "--target y --weights w --members 1 --set max_epochs=10 --set early_stopping=false"
    arguments = ["fit", str(path), "--out", str(tmp_path / "m.npz"), *options.split()]
    assert "judged by a sample" in CliRunner().invoke(app, arguments, catch_exceptions=False).output
    linear = HMERegressor(2, random_state=0).fit(X := table.select("x", "kind"), table["y"])
    assert load(tmp_path / "m.npz").score(X, table["y"]) > linear.score(X, table["y"]) - 0.05
