"""Stated probabilities against what happened."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy.special import ndtr, ndtri

from expertree.explain.plots import canvas
from expertree.explain.sample import Sample

COVERAGES = np.linspace(0, 1, 21)


def calibration(sample: Sample, output: object, ax: Axes | None) -> Axes:
    fitted = sample.fitted
    if sample.observed is None:
        raise ValueError("Calibration needs the target. Call explain(X, y).")
    position = fitted.output_position(output)
    if not fitted.has_classes:
        stated, observed, counts = _coverage(sample, sample.observed, position)
        labels = (
            f"stated coverage of an interval for {fitted.output_name(position)}",
            "rows inside it",
        )
    elif output is None and len(fitted.outputs) > 2:
        chosen = np.arange(len(sample)), sample.prediction.argmax(axis=1)
        stated, observed, counts = _reliability(
            sample, sample.prediction[chosen], sample.observed[chosen]
        )
        labels = "stated probability of the likeliest class", "rows of that class"
    else:
        pair = sample.prediction[:, position], sample.observed[:, position]
        stated, observed, counts = _reliability(sample, *pair)
        labels = f"stated {fitted.output_name(position)}", "rows of that class"

    ax, reach = canvas.axes(ax), 2 * np.sqrt(stated * (1 - stated) / counts)
    ends = np.clip([stated - reach, stated + reach], 0, 1)
    handles = [
        ax.plot(stated, observed, "o-", color=canvas.BLUE, ms=4, zorder=3, clip_on=False)[0],
        ax.plot([0, 1], [0, 1], color=canvas.GREY, lw=1, ls="--")[0],
        ax.vlines(stated, *ends, color=canvas.GREY, alpha=0.3, lw=6),
    ]
    ax.set(
        xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=canvas.label(labels[0], 64), ylabel=labels[1]
    )
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    canvas.legend_beside(ax, handles, ["model", "perfect", "within chance"])
    return canvas.finished(ax)


def residuals(sample: Sample, output: object, ax: Axes | None) -> Axes:
    fitted = sample.fitted
    if not sample.rows.has_targets or fitted.has_classes:
        raise ValueError("Residuals need a numeric target. Call explain(X, y).")
    position = fitted.output_position(output)
    found = _residuals(sample, fitted.model.observed(sample.rows), position)
    order = np.argsort(found)
    middle = sample.weight[order].cumsum() - sample.weight[order] / 2
    expected, ax = ndtri(middle.clip(1e-9, 1 - 1e-9)), canvas.axes(ax)
    ax.plot(expected, found[order], "o", color=canvas.BLUE, ms=3, rasterized=True)
    ax.axline((0, 0), slope=1, color=canvas.GREY, lw=1, ls="--")
    ax.set(
        xlabel="normal quantile",
        ylabel=canvas.label(f"quantile residual of {fitted.output_name(position)}", 64),
    )
    return canvas.finished(ax)


def _residuals(sample: Sample, y: np.ndarray, target: int) -> np.ndarray:
    distribution = sample.fitted.distribution(sample.fitted.components(sample.rows, whole=True))
    return distribution.quantile_residuals(y).reshape(len(sample), -1)[:, target]


def _coverage(sample: Sample, y: np.ndarray, target: int) -> tuple[np.ndarray, ...]:
    """How many rows each central interval holds. A count or a bound is spread over its step."""
    rank = ndtr(_residuals(sample, y, target))
    inside = np.abs(2 * rank - 1) <= COVERAGES[:, None]
    return COVERAGES, inside @ sample.weight, 1 / (sample.weight @ sample.weight)


def _reliability(
    sample: Sample, stated: np.ndarray, happened: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each bin, the mean stated probability, the share observed, and the rows' worth."""
    order, n_bins = np.argsort(stated, kind="stable"), int(np.clip(len(stated) // 15, 1, 10))
    weight = sample.weight[order]
    middle = weight.cumsum() - weight / 2
    # Rows with one probability share a bin, or the order of the table would show.
    first = np.searchsorted(stated[order], stated[order])
    # Halfway between bins of equal weight, for rare events, and of equal width, for sure ones.
    place = (middle[first] + stated[order] / (stated.max() or 1)) / 2
    bins = np.unique((place * n_bins).astype(int), return_inverse=True)[1]
    total = np.bincount(bins, weight)
    means = [np.bincount(bins, weight * values[order]) / total for values in (stated, happened)]
    return np.clip(means[0], 0, 1), means[1], total**2 / np.bincount(bins, weight**2)
