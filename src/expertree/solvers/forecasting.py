"""How a model's scores go on past its last training time, from backtests at earlier origins.

At each origin the model's trend is held as it was then. What the rows before it still show, a
level and a slope, is carried forward, and judged on the rows after it. Seasons and other columns
act as usual throughout.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from expertree.core import summaries
from expertree.core.arrays import map_arrays
from expertree.core.ensemble import Components
from expertree.core.families import LOG
from expertree.core.mixture import blend
from expertree.core.predictive import Forecast, calibrated
from expertree.engine.prediction import Compute, predict_components
from expertree.engine.rows import Rows
from expertree.model import Model

ORIGINS = np.linspace(0.4, 0.92, 8)
"""As shares of the training times. Each has enough past to learn from, and some future."""

REACH = 0.3
"""The longest horizon that is tested, as a share of the training span."""

WINDOWS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0)
"""The shares of the span from which a level and a slope may be taken."""

RULES = list(product(WINDOWS, (False, True)))
"""Each is a window, and whether a slope is taken from it too."""

SELECTIVITY = 4
"""Rules are averaged by their error to the minus this. The backtests overlap, so they are too
little evidence to trust the best rule alone."""

N_BINS = 128
"""Rows are averaged over this many stretches of time, four to the shortest window."""

MOST_ROWS = 2_000
"""Enough to fill every bin. Each origin predicts them all."""


class Origin(NamedTuple):
    """The model with its trend held at one time. Times are in spans, counted from there."""

    mixture: Components
    row_time: np.ndarray  # (m,)
    bin_time: np.ndarray  # (bins,)
    bin_weight: np.ndarray  # (bins,)
    bin_level: np.ndarray  # (q, bins): what z lacks there

    def line(self, window: float, has_slope: bool) -> tuple[np.ndarray, np.ndarray]:
        """The level and slope (q, 1) of the last bins before the origin."""
        past = np.flatnonzero(self.bin_time <= 0)
        past = past[-max(3 if has_slope else 1, int((self.bin_time[past] > -window).sum())) :]
        t, weight, level = self.bin_time[past], self.bin_weight[past], self.bin_level[:, past]
        weight = weight / weight.sum()
        centred = t - weight @ t
        slope = has_slope * level @ (weight * centred) / max(weight @ centred**2, 1e-300)
        return (level @ weight - slope * (weight @ t))[:, None], slope[:, None]

    def combined(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The average line of the `RULES`."""
        level, slope = np.average([self.line(*rule) for rule in RULES], axis=0, weights=shares)
        return level, slope

    def error(self, window: float, has_slope: bool) -> float:
        """The mean squared error of that line on the bins ahead."""
        (level, slope), ahead = self.line(window, has_slope), self.is_ahead(self.bin_time)
        errors = self.bin_level[:, ahead] - level - slope * self.bin_time[ahead]
        return float((errors**2).sum(axis=0) @ self.bin_weight[ahead])

    @staticmethod
    def is_ahead(time: np.ndarray) -> np.ndarray:
        return (time > 0) & (time <= max(REACH, time[time > 0].min(initial=np.inf)))


def fit_forecast(
    model: Model, rows: Rows, column: int, holds: bool, compute: Compute
) -> Forecast | None:
    """Unless it `holds` the trend, the model goes on by itself, and is only less sure."""
    known = np.flatnonzero(~np.isnan(rows.X[:, column]) & (rows.weights > 0))
    known = known[np.argsort(rows.X[known, column], kind="stable")]
    shuffled = np.random.default_rng(0).permutation(len(known))  # Even steps would follow a cycle.
    rows = rows.take(known[np.sort(shuffled[:MOST_ROWS])])
    times, last = np.unique(rows.X[:, column]), float(model.encoder.high[column])
    if len(times) < 4:
        return None
    span, starts = last - times[0], np.unique(np.quantile(times[:-1], ORIGINS, method="nearest"))
    *origins, end = (_origin(model, rows, column, at, span, compute) for at in (*starts, last))
    errors = np.array([sum(one.error(*rule) for one in origins) for rule in RULES]) + 1e-300
    shares = (errors.min() / errors) ** SELECTIVITY
    level, slope = end.combined(shares)
    variance = _drift_variance(model, rows, origins, shares)
    if not holds:  # How far the model's own path lies from the forecast is a doubt as well.
        later = _origin(model, rows, column, last + REACH * span, span, compute).mixture
        own = (blend(*later[:2]) - blend(*end.mixture[:2])).mean(axis=1, keepdims=True) / REACH
        variance += [level**2, 2 * level * (slope - own), (slope - own) ** 2]
        level, slope = 0 * level, 0 * slope
    per_unit = span ** -np.arange(3.0)[:, None, None]
    return Forecast(column, last, holds, level, slope / span, variance * per_unit)


def _origin(
    model: Model, rows: Rows, column: int, at: float, span: float, compute: Compute
) -> Origin:
    features = model.encoder.transform(rows.X, (column, np.full(rows.n_rows, at)))
    mixture = predict_components(model.trees, rows._replace(X=features), compute)
    mixture = map_arrays(lambda a: a.astype(float), calibrated(mixture, model.calibration))
    family, time, weight = (
        model.family.given(mixture.known),
        (rows.X[:, column] - at) / span,
        rows.weights,
    )
    bins = np.unique(np.ceil(time * N_BINS), return_inverse=True)[1]

    def sums(values: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(bins, weight * row) for row in np.atleast_2d(values)])

    observed, expected = sums(rows.Y.T), sums(summaries.mean(family, mixture))
    if family.link is LOG:
        level = np.log(
            (observed + 0.5 * family.discrete).clip(0.05 * expected)
            / (expected + 0.5 * family.discrete)
        )
    else:  # One Newton step on the link's scale.
        slopes = family.mean_backward(mixture.z, mixture.s, np.ones_like(mixture.z))[0]
        level = (observed - expected) / sums(blend(mixture.log_weight, slopes).clip(0.02))
    total = np.bincount(bins, weight)
    return Origin(mixture, time, sums(time)[0] / total, total, level)


def _drift_variance(
    model: Model, rows: Rows, origins: list[Origin], shares: np.ndarray
) -> np.ndarray:
    """The variance of z by 1, h and h² (3, q, 1) under which the backtests are likeliest."""
    tests, slope_errors = [], []
    for origin in origins:
        ahead, (level, slope) = origin.is_ahead(origin.row_time), origin.combined(shares)
        ahead &= np.arange(len(ahead)) % (1 + ahead.sum() // 200) == 0
        mixture, h = (
            map_arrays(lambda a, kept=ahead: a[..., kept], origin.mixture),
            origin.row_time[ahead],
        )
        tests.append(
            (
                mixture._replace(z=mixture.z + level + slope * h),
                rows.Y.T[:, ahead],
                h,
                rows.weights[ahead],
            )
        )
        slope_errors.append(origin.line(1.0, True)[1] - origin.line(0.5, True)[1])
    mixture, Y, h, weight = map_arrays(lambda *a: np.concatenate(a, axis=-1), *tests)
    dof, powers = np.full(len(mixture.z), np.inf), (h / REACH) ** np.arange(3)[:, None]
    family = model.family.predictive(dof)
    unit = (
        np.var(np.concatenate([o.bin_level for o in origins], axis=1), axis=1, keepdims=True)
        + 1e-12
    )

    def loss(log_variances: np.ndarray) -> float:
        variance = unit * (np.exp(log_variances) @ powers)
        z, s = model.family.predictive_scores(mixture.z, mixture.s, variance, dof)
        log_p = summaries.log_density(family, mixture._replace(z=z, s=s), Y)
        return -float(np.average(log_p.clip(-1e3), weights=weight))

    start = min((np.full(3, size) for size in (-9.0, -6, -3, 0)), key=loss)
    found = np.exp(minimize(loss, start, method="L-BFGS-B", bounds=[(-14, 5)] * 3, tol=1e-4).x)
    variance = (found / REACH ** np.arange(3))[:, None, None] * unit
    # No trend is known better than two stretches of its own past agree on it.
    variance[2] = np.maximum(variance[2], 0.1 * np.mean(np.square(slope_errors), axis=0))
    return variance
