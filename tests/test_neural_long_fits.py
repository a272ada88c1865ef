"""Neural fits that are interrupted, killed, larger than memory or spread over a cluster."""

import gc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import polars as pl
import pytest
from test_neural import PLAIN, SMALL, line

from expertree import NeuralHMEClassifier, NeuralHMERegressor
from expertree.core.families import Response
from expertree.engine import pages
from expertree.engine.rows import Rows
from expertree.solvers.sgd import data
from expertree.solvers.sgd.ensemble import Job
from expertree.solvers.sgd.minibatch import Trainer
from expertree.store import checkpoint


class Killed(BaseException):
    pass


def fit_until(model, X, y, n_calls, error, monkeypatch):
    """Fit, and raise `error` in place of one trainer's round."""
    advance, calls = Trainer.advance, iter(range(n_calls))

    def advance_or_fail(*arguments):
        if next(calls, None) is None:
            raise error
        advance(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "advance", advance_or_fail)
        with pytest.raises(error):
            model.fit(X, y)


def test_an_interrupt_keeps_the_best_model_so_far(monkeypatch):
    X, y = line()
    model = NeuralHMERegressor(**SMALL)
    fit_until(model, X, y, 12, KeyboardInterrupt, monkeypatch)
    assert model.score(X, y) > 0.9


# In the pilot run, twice in the ensemble, and with members that follow the validated ones.
@pytest.mark.parametrize(("n_calls", "n_members"), [(3, 2), (21, 2), (30, 2), (50, 7)])
def test_a_killed_fit_resumes_to_the_same_model(n_calls, n_members, tmp_path, monkeypatch):
    X, y = line(2000)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(checkpoint, "MOST_OF_THE_TIME", 1e9)
    path, arguments = tmp_path / "progress.npz", SMALL | {"max_epochs": 12, "n_members": n_members}
    fit_until(NeuralHMERegressor(**arguments, checkpoint=path), X, y, n_calls, Killed, monkeypatch)

    with pytest.raises(ValueError, match="other data or arguments"):
        NeuralHMERegressor(**arguments, checkpoint=path).fit(X, y + X[:, 0])
    advance, calls = Trainer.advance, []
    monkeypatch.setattr(Trainer, "advance", lambda *a: calls.append(advance(*a)))
    resumed = NeuralHMERegressor(**arguments, checkpoint=path).fit(X, y)
    n_resumed = len(calls)
    whole = NeuralHMERegressor(**arguments).fit(X, y)
    np.testing.assert_array_equal(resumed.predict(X), whole.predict(X))
    assert n_resumed <= len(calls) - n_resumed - n_calls + max(1, n_members - 1)
    assert not path.exists()


def test_a_fit_from_pages_resumes_on_the_right_page(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ROWS", 1500)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(checkpoint, "MOST_OF_THE_TIME", 1e9)
    X, y = line(6000)
    table, arguments = pl.LazyFrame({"x": X[:, 0], "y": y}), PLAIN | {"max_epochs": 2}
    model = NeuralHMERegressor(**arguments, checkpoint=tmp_path / "progress.npz")
    fit_until(model, table, "y", 4, Killed, monkeypatch)
    whole = NeuralHMERegressor(**arguments).fit(table, "y")
    np.testing.assert_array_equal(model.fit(table, "y").predict(table), whole.predict(table))


def test_a_checkpoint_never_replaces_another_file(tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        NeuralHMERegressor(**PLAIN, checkpoint=path).fit(*line())
    assert path.read_text() == "mine"


def test_a_fit_lets_go_of_its_rows_without_the_cycle_collector():
    def n_jobs_alive():
        return sum(type(one) is Job for one in gc.get_objects())

    gc.disable()
    try:
        before = n_jobs_alive()
        NeuralHMERegressor(**SMALL, max_epochs=5).fit(*line())
        assert n_jobs_alive() == before
    finally:
        gc.enable()


def test_pages_hold_every_row_once_and_each_spans_a_sorted_table(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ROWS", 1000)
    book = pages.Pages(str(tmp_path), pages.count_pages(5000, 1), np.random.default_rng(0))
    for part in np.array_split(np.arange(5000.0)[:, None], 7):
        book.add(Rows(part, Response(-part)))
    read = [book[n] for n in range(len(book))]
    assert sorted(np.concatenate([page.X[:, 0] for page in read])) == list(range(5000))
    assert [page.X.mean() for page in read] == pytest.approx([2500] * 5, abs=50)
    assert all((page.Y == -page.X).all() for page in read)


@pytest.mark.parametrize("source", ["parquet", "memory map"])
def test_a_sorted_table_is_learned_from_its_pages(source, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ROWS", 1500)
    monkeypatch.setattr(data, "CELLS_IN_MEMORY", 100)
    read, get = set(), pages.Pages.__getitem__
    monkeypatch.setattr(pages.Pages, "__getitem__", lambda self, n: read.add(n) or get(self, n))
    X, y = line(6000)
    X, y = X[np.argsort(y)], np.sort(y)
    if source == "parquet":
        pl.DataFrame({"x": X[:, 0], "y": y}).write_parquet(table := tmp_path / "table.parquet")
    else:
        np.save(tmp_path / "X.npy", X)
        table = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = NeuralHMERegressor(**PLAIN | {"max_epochs": 5, "batch_size": 64})
    model.fit(table, "y" if source == "parquet" else y)
    assert np.std(model.predict(table) - y) == pytest.approx(0.3, abs=0.02)
    assert read == {0, 1, 2, 3}


def test_a_small_table_in_partitions_gives_the_model_that_it_gives_in_memory():
    X, y = line()
    table = pl.DataFrame(X).with_columns(y=y > 1)
    model = NeuralHMEClassifier(**PLAIN | {"max_epochs": 3}, cv=2, class_weight="balanced")
    expected = model.fit(table, "y").predict_proba(table)
    np.testing.assert_array_equal(model.fit(table.lazy(), "y").predict_proba(table), expected)


def test_members_on_a_dask_cluster_give_the_local_model():
    from distributed import Client, LocalCluster, get_task_stream

    X, y = line()
    model = NeuralHMERegressor(**PLAIN | {"max_epochs": 5})
    local = model.fit(X, y).predict(X)
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": None,
        "processes": False,
    }
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster),
        joblib.parallel_config("dask"),
        get_task_stream() as tasks,
    ):
        model.fit(X, y)
    assert tasks.data
    np.testing.assert_array_equal(model.predict(X), local)


def test_predicting_from_several_threads_at_once():
    X, y = line()
    model = NeuralHMERegressor(**PLAIN).fit(X, y)
    parts = np.split(X, 20)
    with ThreadPoolExecutor(8) as pool:
        together = list(
            pool.map(lambda part: model.predict_distribution(part).quantile(0.9), parts)
        )
    np.testing.assert_allclose(
        np.concatenate(together), model.predict_distribution(X).quantile(0.9)
    )
