"""Simulated tables with a known truth, each with one of the troubles that real tables have.

A situation takes a generator and a number of rows, and gives a `Case`.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

N_NEW = 4000
SITUATIONS = {}


class Case(NamedTuple):
    X: object
    y: np.ndarray
    new_X: object
    new_y: np.ndarray
    new_mean: np.ndarray
    extras: dict | None = None  # For `fit`.
    clean: tuple | None = None  # X and y without the trouble, if that has a meaning.
    new_extras: dict | None = None


def situation(function):
    SITUATIONS[function.__name__] = function
    return function


def drawn(n, draw):
    """Training rows and new rows from one process. `draw(n)` gives X, y and the true mean."""
    return Case(*draw(n)[:2], *draw(N_NEW))


def plane(rng, n, noise=None, columns=3):
    def draw(n):
        X = rng.normal(size=(n, columns))
        mean = X[:, 0] + 0.5 * X[:, 1]
        return X, mean + (rng.normal(size=n) if noise is None else noise(X)), mean

    return drawn(n, draw)


def kinked(rng, n):
    def draw(n):
        X = rng.normal(size=(n, 3))
        mean = 50 + 4 * np.abs(X[:, 0]) + X[:, 1]
        return X, mean + rng.normal(size=n), mean

    return drawn(n, draw)


def spoiled(case, X=None, y=None, **extras):
    X, y = case.X if X is None else X, case.y if y is None else y
    return case._replace(X=X, y=y, extras=extras, clean=(case.X, case.y))


def series(rng, n, level, noise, step="D", **extras):
    """The new rows are the fifth that follows. `level(t)` is the mean at row t."""
    t = np.arange(n + n // 5)
    X = pd.DataFrame({"when": pd.date_range("2010-01-04", periods=len(t), freq=step)})
    X["x"] = rng.normal(size=len(t))
    mean = level(t) + X["x"].to_numpy()
    y = mean + noise(t)
    # Several draws of each future row, where its noise is its own.
    again = np.tile(t[n:], 1 + 2000 // len(t[n:]))
    return Case(X[:n], y[:n], X.iloc[again], mean[again] + noise(again), mean[again], extras)


@situation
def plain(rng, n):
    return plane(rng, n)


@situation
def each_row_twice(rng, n):
    case = plane(rng, n)
    return spoiled(case, case.X.repeat(2, axis=0), case.y.repeat(2))


@situation
def each_row_five_times(rng, n):
    case = kinked(rng, n)
    return spoiled(case, np.tile(case.X, (5, 1)), np.tile(case.y, 5))


@situation
def some_rows_copied(rng, n):
    case = kinked(rng, n)
    index = np.r_[:n, rng.integers(n, size=n // 3)]
    return spoiled(case, case.X[index], case.y[index])


@situation
def subjects(rng, n):
    case = plane(rng, max(100, n // 10))
    X, y = case.X.repeat(10, axis=0), case.y.repeat(10)
    noisy = [values + 0.5 * rng.normal(size=len(values)) for values in (y, case.new_y)]
    return case._replace(X=X, y=noisy[0], new_y=noisy[1])


@situation
def factorial_design(rng, n):
    def draw(n):
        a, b, dose = rng.integers([[2], [3], [4]], size=(3, n))
        mean = a * dose + (b == 1)
        X = pd.DataFrame({"a": a, "b": np.take(["u", "v", "w"], b), "dose": dose})
        return X, mean + 0.5 * rng.normal(size=n), mean

    return drawn(n, draw)


@situation
def trend_and_week(rng, n):
    return series(rng, n, lambda t: 8 * t / n + 2 * (t % 7 > 4), lambda t: rng.normal(size=len(t)))


@situation
def trend_and_week_with_time(rng, n):
    return trend_and_week(rng, n)._replace(extras={"time": "when"})


@situation
def trend_and_year_with_time(rng, n):
    period = 52.1775 if n < 1000 else 365.2425

    def level(t):
        return 6 * t / n + 3 * np.sin(2 * np.pi * t / period)

    step = "7D" if n < 1000 else "D"
    return series(rng, n, level, lambda t: rng.normal(size=len(t)), step, time="when")


@situation
def dates_without_effect(rng, n):
    return series(rng, n, lambda t: 0 * t, lambda t: rng.normal(size=len(t)))


@situation
def many_columns(rng, n):
    return plane(rng, n, columns=min(n // 4, 150))


@situation
def wild_target(rng, n):
    case = kinked(rng, n)
    return spoiled(case, y=np.where(np.arange(n) == 7, 99999, case.y))


@situation
def slipped_decimals(rng, n):
    case = kinked(rng, n)
    return spoiled(case, y=case.y * np.where(np.arange(n) < 3, 10, 1))


@situation
def wild_features(rng, n):
    case = kinked(rng, n)
    return spoiled(case, X=case.X + 1e6 * (np.arange(n) == 7)[:, None])


@situation
def long_tail(rng, n):
    def draw(n):
        X = rng.normal(size=(n, 3))
        score = X[:, 0] + 0.5 * X[:, 1]
        return X, np.exp(score + 2 * rng.normal(size=n)), np.exp(score + 2)

    return drawn(n, draw)


@situation
def mostly_zeros(rng, n):
    def draw(n):
        X = rng.normal(size=(n, 3))
        chance, size = expit(X[:, 0] - 1.7), 100 * np.exp(0.5 * X[:, 1])
        return X, (rng.random(n) < chance) * rng.gamma(2, size / 2), chance * size

    return drawn(n, draw)


@situation
def proportions(rng, n):
    def draw(n):
        X = rng.normal(size=(n, 3))
        mean = expit(1.5 * X[:, 0] + 0.5)
        return X, rng.beta(8 * mean + 0.3, 8.3 - 8 * mean), (8 * mean + 0.3) / 8.6

    return drawn(n, draw)


@situation
def quiet_and_noisy(rng, n):
    def draw(n):
        X = rng.uniform(-1, 1, (n, 1))
        return X, X[:, 0] + np.exp(5 * X[:, 0]) * rng.normal(size=n), X[:, 0]

    return drawn(n, draw)


@situation
def little_noise(rng, n):
    def draw(n):
        X = rng.uniform(-1, 1, (n, 3))
        mean = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
        return X, mean + 0.005 * rng.normal(size=n), mean

    return drawn(n, draw)


@situation
def large_weights(rng, n):
    weight = rng.uniform(500, 1500, n)
    return spoiled(kinked(rng, n), sample_weight=weight)._replace(clean=None)


@situation
def weights_that_sum_to_one(rng, n):
    return spoiled(kinked(rng, n), sample_weight=np.full(n, 1 / n))


@situation
def new_gaps(rng, n):
    case = plane(rng, n, lambda X: 0.3 * rng.normal(size=len(X)))
    case.new_X[:, 0] = np.nan
    return case._replace(new_mean=0.5 * case.new_X[:, 1])


@situation
def gaps_at_random(rng, n):
    case = kinked(rng, n)
    for X in (case.X, case.new_X):
        X[rng.random(X.shape) < 0.1] = np.nan
    return case


@situation
def identifier_column(rng, n):
    case = plane(rng, n)

    def named(X, prefix):
        return (
            pd.DataFrame(X).add_prefix("x").assign(mail=[f"{prefix}{i}@x" for i in range(len(X))])
        )

    return spoiled(case, named(case.X, "a"))._replace(new_X=named(case.new_X, "b"), clean=None)


@situation
def new_labels(rng, n):
    def draw(n, n_levels, first):
        level, x = rng.integers(n_levels, size=n), rng.normal(size=n)
        effect = rng.normal(size=n_levels)
        X = pd.DataFrame({"shop": [f"s{first + k}" for k in level], "x": x})
        return X, x + ((effect - effect.mean()) / effect.std())[level] + 0.5 * rng.normal(size=n), x

    return Case(*draw(n, 20, 0)[:2], *draw(N_NEW, 1000, 20))


@situation
def heavy_tails(rng, n):
    return plane(rng, n, lambda X: rng.standard_t(2.5, len(X)))


@situation
def skewed_noise(rng, n):
    return plane(rng, n, lambda X: rng.exponential(size=len(X)) - 1)


@situation
def two_branches(rng, n):
    return plane(rng, n, lambda X: rng.choice([-2, 2], len(X)) + 0.3 * rng.normal(size=len(X)))


@situation
def rounded_target(rng, n):
    case = kinked(rng, n)
    return spoiled(case, y=case.y.round())._replace(new_y=case.new_y.round())


@situation
def capped_target(rng, n):
    case = plane(rng, n)
    mean = np.minimum(case.new_mean[:, None] + rng.normal(size=200), 1.5).mean(axis=1)
    return case._replace(y=case.y.clip(max=1.5), new_y=case.new_y.clip(max=1.5), new_mean=mean)


@situation
def counts_with_exposure(rng, n):
    years = {size: rng.uniform(0.5, 30, size) for size in (n, N_NEW)}

    def draw(n):
        X = rng.normal(size=(n, 3))
        mean = years[n] * np.exp(0.5 * X[:, 0])
        return X, rng.poisson(mean * rng.gamma(5, 0.2, n)), mean

    known = {"extras": {"exposure": years[n]}, "new_extras": {"exposure": years[N_NEW]}}
    return drawn(n, draw)._replace(**known)


@situation
def collinear_columns(rng, n):
    case = plane(rng, n)

    def doubled(X):
        return np.c_[X, X[:, :2] + 1e-3 * rng.normal(size=(len(X), 2)), X.sum(axis=1)]

    return case._replace(X=doubled(case.X), new_X=doubled(case.new_X))


@situation
def odd_units(rng, n):
    case, scale, shift = kinked(rng, n), [1e-6, 1e6, 1], [0, 1e9, -1e7]
    return case._replace(X=case.X * scale + shift, new_X=case.new_X * scale + shift)


@situation
def sorted_by_target(rng, n):
    case = kinked(rng, n)
    return spoiled(case, case.X[np.argsort(case.y)], np.sort(case.y))


@situation
def pure_noise(rng, n):
    return drawn(n, lambda n: (rng.normal(size=(n, 10)), rng.normal(size=n), np.zeros(n)))
