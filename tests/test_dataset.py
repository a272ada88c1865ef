"""One table gives one model, wherever it is kept and however its columns are typed."""

import datetime as dt
import threading

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from expertree import HMEClassifier, HMERegressor, read_table
from expertree.data import profile, sources
from expertree.engine.threads import single_threaded_blas
from expertree.solvers.em import data

EXTRAS = {"sample_weight": "w", "exposure": "years", "offset": "o"}


def generated(rng, n):
    table = pd.DataFrame({
        "size": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
        "whole": rng.integers(-5, 5, n),
        "kind": rng.choice(np.array(["b", "a", "c", None]), n),
        "code": rng.choice(["01", "02", "10"], n),
        "sold": rng.random(n) < 0.3,
        "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 20_000, n), "h"),
        "day": rng.choice(pd.date_range("2021-03-01", periods=90).strftime("%Y-%m-%d"), n),
        "w": rng.integers(0, 3, n),
        "years": rng.uniform(0.5, 2, n),
        "o": rng.normal(0, 0.1, n),
    })  # fmt: skip
    table = table.sort_values("kind") if rng.random() < 0.5 else table
    rate = np.exp(0.4 * table["size"].fillna(1) + (table["kind"] == "a") + table["o"])
    return table.assign(y=rng.poisson(rate * table["years"])).reset_index(drop=True)


@pytest.mark.parametrize("seed", range(4))
def test_every_source_gives_the_same_encoding_and_fit(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PARTITION_CELLS", 1)
    monkeypatch.setattr(profile, "SAMPLE_ROWS", [1500, 10**6][seed % 2])
    monkeypatch.setattr(data, "KEPT_BYTES", [0, 1e9][seed // 2])
    rng = np.random.default_rng(seed)
    table = generated(rng, rng.integers(2100, 3000))

    def shuffled():
        return table[rng.permutation(table.columns)]

    def facts(model):
        encoder, order = model.model_.encoder, np.argsort(model.term_names_)
        terms = model.coef_table().sort("term")["estimate", "std_error"].to_numpy()
        scaling = np.array([encoder.fill, encoder.center, encoder.spread])[:, order]
        return sorted(model.term_names_), [scaling, terms, model.bic_, model.predict(table)]

    model = HMERegressor(1, family="poisson")
    arrays = {name: table[column] for name, column in EXTRAS.items()}
    model.fit(table.drop(columns=["y", *EXTRAS.values()]), table["y"], **arrays)
    expected_mean = model.predict(table, exposure=table["years"], offset=table["o"])
    names, expected = facts(model.fit(table, "y", **EXTRAS))
    np.testing.assert_allclose(expected[-1], expected_mean)
    assert {"day", "kind=b", "code=02", "size is missing"} <= set(names)

    shuffled().to_parquet(tmp_path / "t.parquet")
    frames = pl.from_pandas(shuffled()), pl.from_pandas(shuffled()).lazy()
    for source in (shuffled(), *frames, tmp_path / "t.parquet", dd.from_pandas(shuffled(), 5)):
        found_names, found = facts(model.fit(source, "y", **EXTRAS))
        assert found_names == names
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5, 1e-8)
        np.testing.assert_allclose(np.asarray(model.predict(source)), expected_mean, 1e-5)


@pytest.fixture
def line():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"k": rng.integers(20, size=2000), "a": rng.normal(size=2000)})
    return table.assign(y=2 * table["a"] + 0.1 * table["k"] + rng.normal(0, 0.01, 2000))


def slopes(X, y="y"):
    model = HMERegressor(1, alpha=0).fit(X, y)
    return dict(zip(model.term_names_, model.coef_[0].round(2), strict=True))


@pytest.mark.parametrize("how", ["set_index", "shuffle", "merge"])
def test_dask_pairs_each_row_with_its_own_target(line, how):
    frame = dd.from_pandas(line.assign(key=line["k"]), 6)
    if how == "merge":
        frame = frame.merge(dd.from_pandas(pd.DataFrame({"key": range(20)}), 3), broadcast=False)
    else:
        frame = getattr(frame, how)("key")
    assert slopes(frame[["a", "k"]], frame["y"]) == {"a": 2, "k": 0.1}
    for X, y in [(frame[["a"]].to_dask_array(), frame["y"].values), (frame[["a"]], line["y"])]:
        with pytest.raises(ValueError, match="column"):
            slopes(X, y)


def test_dask_frames_from_parquet_and_their_categories(line, tmp_path):
    dd.from_pandas(line, 6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    model = HMERegressor(1).fit(frame.drop(columns="y"), frame["y"])
    np.testing.assert_allclose(model.predict(frame[["a", "k"]].fillna(0)), line["y"], atol=0.05)
    found = slopes(frame.astype({"k": "category"}))
    assert found == {"a": 2} | {f"k={k}": round(0.1 * k, 2) for k in range(1, 20)}
    assert slopes(tmp_path) == {"a": 2, "k": 0.1}


def test_a_query_is_run_once_so_each_row_is_predicted_once(line, monkeypatch):
    monkeypatch.setattr(sources, "PARTITION_CELLS", 1)
    model = HMERegressor(1).fit(line, "y")
    many = pl.DataFrame({"a": np.arange(20_000.0), "k": 0})
    found = model.predict(pl.concat([many, many]).lazy().unique("a"))
    np.testing.assert_allclose(np.sort(found), model.predict(many))


def test_a_stored_index_is_no_feature(line, tmp_path):
    table = line[["a"]].assign(y=line.index > 1000).sample(frac=1, random_state=0)
    table.to_parquet(path := tmp_path / "t.parquet")
    assert HMEClassifier(1).fit(path, "y").term_names_ == read_table(path, "y").features == ["a"]


@pytest.mark.parametrize("pattern", ["", "/**/*.parquet", "/*/*"])
def test_a_folder_of_hive_partitions_gives_the_table_in_memory(line, tmp_path, pattern):
    line["a"] = np.where(line["k"] == 3, line["a"].round(), line["a"])
    for k, rows in line.groupby("k"):
        (folder := tmp_path / "run=1" / "t" / f"k={k}").mkdir(parents=True)
        rows = rows.drop(columns="k").astype({"a": int if k == 3 else float})
        rows.to_parquet(folder / "0.parquet", index=False)
        for litter in (".0.parquet.crc", "_SUCCESS"):
            (folder / litter).write_text("crc")
    assert slopes(f"{tmp_path}/run=1/t{pattern}") == slopes(line)


@pytest.mark.parametrize("labels", [["a", 0], [0, 1], [7, 3]])
def test_columns_are_matched_by_labels_of_any_type(line, labels):
    X = line[["a", "k"]].set_axis(labels, axis=1)
    model = HMERegressor(1).fit(X, line["y"])
    np.testing.assert_array_equal(model.predict(X[labels[::-1]]), model.predict(X))


DAYS = pd.date_range("2020-01-01", periods=100)


@pytest.mark.parametrize(
    "column",
    [
        DAYS.strftime("%Y-%m-%d"),
        DAYS.strftime("%Y-%m-%dT%H:%M:%S"),
        DAYS.to_period("D"),
        DAYS.date,
        DAYS - DAYS[0],
        pd.Series([dt.timedelta(days=n) for n in range(100)], dtype=object),
    ],
    ids=["iso", "iso_time", "period", "dates", "durations", "timedeltas"],
)
def test_dates_and_durations_are_numbers_however_they_are_typed(column):
    X, y = pd.DataFrame({"when": column}), np.arange(100.0) + np.tile([0.1, -0.1], 50)
    for given in (X, X.to_numpy()):
        model = HMERegressor(1).fit(given[:80], y[:80])
        np.testing.assert_allclose(model.predict(given[80:]), y[80:], atol=0.3)


def test_text_in_a_date_column_is_read_as_a_file_would_be():
    model = HMERegressor(1).fit(pd.DataFrame({"when": DAYS}), np.arange(100.0))
    for text in ("20200131", "2020-01-31", "31 Jan 2020", "31/01/2020"):
        assert model.predict(pd.DataFrame({"when": [text]})) == pytest.approx(30, abs=0.01)
    for cell, cause in [("01/02/2020", "two ways"), ("soon", "not one"), (20200131, "a number")]:
        with pytest.raises(ValueError, match=f"'when' held a date.*{cause}"):
            model.predict(pd.DataFrame({"when": [cell]}))


def test_codes_are_known_without_their_leading_zeros():
    codes, y = ["01", "02", "007", "07"] * 10, np.tile([1.0, 2, 3, 4], 10)
    model = HMERegressor(1, scale=1.0, alpha=0).fit(pd.DataFrame({"code": codes}), y)
    np.testing.assert_allclose(model.predict(pd.DataFrame({"code": [2, 1]})), [2, 1], 1e-6)
    with pytest.raises(ValueError, match="7 may be any of"):
        model.predict(pd.DataFrame({"code": [7]}))


def test_a_masked_cell_is_a_gap(line):
    X, is_masked = line[["a"]].to_numpy(), (line["k"] == 0).to_numpy()[:, None]
    masked = np.ma.masked_array(np.where(is_masked, 1e9, X), is_masked)
    assert slopes(masked, line["y"]) == slopes(np.where(is_masked, np.nan, X), line["y"])
    with pytest.raises(ValueError, match="target y is missing"):
        slopes(X, masked[:, 0])


def test_the_first_level_of_a_categorical_is_the_reference(line):
    levels = ["low", "mid", "high"]
    grade = pd.Categorical(np.take(levels, line["k"] % 3), levels)
    table = pd.DataFrame({"grade": grade, "y": line["k"] % 3 + 0.001 * line["a"]})
    as_enum = pl.from_pandas(table).cast({"grade": pl.Enum(levels)})
    for X in (table, as_enum, as_enum.lazy(), dd.from_pandas(table, 3)):
        assert slopes(X) == {"grade=mid": 1, "grade=high": 2}


def test_fits_that_overlap_leave_blas_as_it_was():
    def threads():
        return [one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"]

    def second():
        with single_threaded_blas():
            has_begun.set()
            may_end.wait()

    has_begun, may_end, other = (
        threading.Event(),
        threading.Event(),
        threading.Thread(target=second),
    )
    with threadpool_limits(2, "blas"):
        before = threads()
        with single_threaded_blas():
            other.start()
            has_begun.wait()
            during = threads()
        may_end.set()
        other.join()
        assert (min(during), threads()) == (1, before)
