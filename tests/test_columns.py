"""From arrays and frames to features."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import encoder_of, schema_of, values_of
from hypothesis import given, settings
from hypothesis import strategies as st

from expertree.data import support

TABLE = {
    "size": [1.5, None, 3.0, 7.5],
    "colour": ["red", "blue", None, "red"],
    "sold": [True, None, False, True],
    "day": [dt.date(1970, 1, 2), dt.date(1970, 1, 5), None, dt.date(1970, 1, 3)],
}
VALUES = [[1.5, 1, 1, 1], [np.nan, 0, np.nan, 4], [3, np.nan, 0, np.nan], [7.5, 1, 1, 2]]


def features(encoder, table):
    encoded = encoder.transform(values_of(encoder.schema, table))
    return {
        feature.name: column for feature, column in zip(encoder.features, encoded.T, strict=True)
    }


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame(TABLE),
        pd.DataFrame(TABLE),
        pd.DataFrame(TABLE).convert_dtypes(),
        pd.DataFrame(TABLE).astype({"colour": "category", "day": "datetime64[ns]"}),
        pd.DataFrame(TABLE).to_numpy(),
        [list(row) for row in zip(*TABLE.values(), strict=True)],
    ],
    ids=["polars", "pandas", "nullable", "typed", "objects", "lists"],
)
def test_every_kind_of_table_gives_the_same_values(table):
    schema = schema_of(table)
    assert [column.kind for column in schema.columns] == ["number", "category", "boolean", "date"]
    np.testing.assert_array_equal(values_of(schema, table), VALUES)


def test_columns_are_matched_by_name():
    schema = schema_of(pl.DataFrame(TABLE))
    shuffled = pd.DataFrame({"extra": range(4), **dict(reversed(TABLE.items()))})
    np.testing.assert_array_equal(values_of(schema, shuffled), VALUES)
    with pytest.raises(ValueError, match=r"lacks columns.*'sold'"):
        values_of(schema, shuffled.drop(columns="sold"))


def test_gaps_and_unseen_levels_count_as_the_training_average():
    encoder = encoder_of(pl.DataFrame(TABLE).select("size", "colour"), "raw")
    found = features(encoder, pl.DataFrame({"size": [None], "colour": ["green"]}))
    expected = {"size": 4, "size is missing": 1, "colour=red": 2 / 3, "colour is missing": 0}
    assert {name: column[0] for name, column in found.items()} == pytest.approx(expected)


def test_dates_give_their_weekday_and_time_of_day():
    moments = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=60, freq="6h")})
    found = features(encoder_of(moments, "raw"), moments)
    np.testing.assert_array_equal(found["t is a Monday"], moments.t.dt.day_of_week == 0)
    wave = np.sin(2 * np.pi * moments.t.dt.hour / 24)
    np.testing.assert_allclose(found["t: sine of the time of day"], wave, atol=1e-9)


@given(st.integers(0, 2**32), st.integers(-12, 12), st.sampled_from(["standard", "robust"]))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_features_do_not_depend_on_units(seed, exponent, style):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=30), rng.lognormal(0, 3, 30), rng.integers(2, size=30)])
    X[rng.random(X.shape) < 0.1] = np.nan
    rescaled = (X + 5) * 10.0**exponent
    ours, theirs = (features(encoder_of(table, style), table) for table in (X, rescaled))
    assert ours.keys() == theirs.keys()
    np.testing.assert_allclose(list(ours.values()), list(theirs.values()), atol=1e-6)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"a": [1, 2], "b": [0, -np.inf]}), "'b' holds an infinite value in row 1"),
        (pd.DataFrame({"a": []}), "X is empty"),
        (pd.DataFrame({"a": [*map(str, range(40)), "n.a."]}), r"numbers, but also \['n.a.'\]"),
        (pl.DataFrame({"id": [f"id{n}" for n in range(6000)] * 2}), "Too many category levels"),
        (np.zeros((1, 30_000)), "Too many columns"),
    ],
)
def test_bad_tables_are_refused_by_cause(table, message):
    with pytest.raises(ValueError, match=message):
        schema_of(table)


def test_resolution_and_bounds_are_read_from_the_target():
    normal = np.random.default_rng(0).normal(size=2000)

    def bounds(y):
        return support.support_of(y, y.min(), y.max())[2:4]

    assert support.resolution(np.round(normal * 4) / 4) == 0.25
    assert bounds(normal) == (None, None)
    assert bounds(np.round(normal + 20)) == (None, None)
    assert bounds(np.minimum(normal, 1.5)) == (None, 1.5)
    assert bounds(np.maximum(normal, 0)) == (0, None)
    assert bounds(np.exp(normal)) == (0, None)
