"""Plots of the rows along one column."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.ticker import PercentFormatter
from scipy.special import softmax

from expertree.core.arrays import map_arrays
from expertree.core.ensemble import Components
from expertree.engine.rows import Rows
from expertree.explain.plots import canvas
from expertree.explain.plots.canvas import BLUE, INK, LEGEND_ENTRIES, colour, label
from expertree.explain.sample import Sample, evenly_drawn
from expertree.explain.words import cell, percent

MAX_POINTS = 2_000
MAX_LABELS = 12
NEIGHBOURS = 128
MAX_COMPONENTS = 512
GOLDEN_RATIO = (1 + 5**0.5) / 2  # Its multiples spread evenly, modulo 1.


class Axis(NamedTuple):
    """One column as the x axis. Labels stand at 0, 1 and so on, and only the commonest do."""

    sample: Sample
    column: int
    labels: np.ndarray | None

    @staticmethod
    def of(sample: Sample, column: int) -> Axis:
        if sample.fitted.columns[column].kind not in ("category", "boolean"):
            return Axis(sample, column, None)
        cells = sample.values[:, column]
        labels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        return Axis(sample, column, np.sort(labels[np.argsort(-counts)[:MAX_LABELS]]))

    @property
    def kind(self) -> str:
        return self.sample.fitted.columns[self.column].kind

    @property
    def cells(self) -> np.ndarray:
        return self.sample.values[:, self.column]

    @property
    def rows(self) -> np.ndarray:
        """The rows that have a place on the axis, in a random order."""
        is_on = ~np.isnan(self.cells) if self.labels is None else np.isin(self.cells, self.labels)
        return np.random.default_rng(0).permutation(np.flatnonzero(is_on))

    def grid(self, cells: np.ndarray, size: int) -> np.ndarray:
        """The values of `cells` if they are few, and otherwise even steps through their range."""
        distinct = np.unique(cells)
        if self.labels is not None or len(distinct) <= min(size, 31):
            return distinct
        grid = np.linspace(distinct[0], distinct[-1], size)
        # No half days or children.
        return grid if (distinct % 1).any() else np.unique(grid.round())

    def moved(self, index: np.ndarray, grid: np.ndarray) -> Rows:
        """The rows at `index` (grid, count), each with its value of the grid in this column.

        Dates fill the step around theirs, or the weekday and hour that it falls on would show.
        """
        cells = grid[:, None] + np.zeros(index.shape)
        known = np.unique(self.cells[self.rows])
        if self.kind == "date" and len(known) > len(grid) > 1:
            shifts = np.arange(index.shape[1]) * GOLDEN_RATIO % 1 - 0.5
            cells = np.clip(cells + shifts * np.gradient(grid)[:, None], known[0], known[-1])
            cells = known[np.searchsorted(known, cells)]
        return self.sample.with_cells(index.ravel(), self.column, cells.ravel())

    def places(self, cells: np.ndarray, jitter: bool = False) -> np.ndarray:
        if self.labels is not None:
            noise = np.random.default_rng(0).uniform(-0.3, 0.3, len(cells))
            return np.searchsorted(self.labels, cells) + jitter * noise
        if self.kind == "date":
            return cells + date2num(np.datetime64(0, "D"))
        return cells * 24 if self.kind == "time" else cells

    def sweep(self, size: int) -> tuple[np.ndarray, Rows, int]:
        """A grid; for each of its values, nearby rows that are moved onto it; and how many."""
        sample, index = self.sample, self.rows
        is_plain = (
            self.kind != "date"
            and sample.rows.offset is None
            and sample.rows.response.trials is None
        )
        is_alone = is_plain and len(sample.fitted.columns) == 1
        grid = self.grid(self.cells[index], 5 * size if is_alone else size)
        count, chosen = 1 if is_alone else NEIGHBOURS, []
        # Rows are drawn evenly by prediction, which keeps the mixture steady from value to value.
        index = index[np.argsort(sample.prediction[index, 0], kind="stable")]
        has_every_value = len(grid) == len(np.unique(self.cells[index]))
        for value in grid:
            distance = np.abs(self.cells[index] - value)
            if has_every_value and (self.labels is not None or (distance == 0).sum() >= 10):
                nearness = 1.0 * (distance == 0)
            else:
                reach = max(np.quantile(distance, 0.15), distance[distance > 0].min(initial=1e300))
                nearness = np.exp(-((np.minimum(distance / reach, 30)) ** 2))
            chosen.append(index[evenly_drawn(sample.weight[index] * nearness, count)])
        return grid, self.moved(np.array(chosen), grid), count

    def finish(self, ax: Axes, y_label: str) -> Axes:
        column = self.sample.fitted.columns[self.column]
        ax.set(xlabel=label(column.name, 64), ylabel=label(y_label, 40))
        if self.labels is not None:
            names = [cell(column, value) for value in self.labels]
            if max(map(canvas.width_of, names)) * len(names) < 56:
                ax.set_xticks(range(len(names)), names)
            else:
                names = [label(name, 20, 1) for name in names]
                ax.set_xticks(range(len(names)), names, rotation=40, ha="right")
        elif column.kind == "date":
            canvas.date_axis(ax)
        elif column.kind == "time":
            canvas.clock_axis(ax)
        else:
            ax.locator_params(axis="x", nbins=7)
        return canvas.finished(ax)


def experts(sample: Sample, column: int, wanted: object, ax: Axes | None) -> Axes:
    ax, axis, fitted = canvas.axes(ax), Axis.of(sample, column), sample.fitted
    index, owner = axis.rows, sample.responsibility.argmax(axis=1)
    shown, output = index[:MAX_POINTS], fitted.output_position(wanted)
    if wanted is None and fitted.has_classes and len(fitted.outputs) > 2:
        # The class whose probability varies most along the column.
        bands = np.array_split(index[np.argsort(axis.cells[index])], min(8, len(index)))
        output = int(np.var([sample.prediction[band].mean(axis=0) for band in bands], 0).argmax())
    heights = (sample.prediction if sample.observed is None else sample.observed)[shown, output]
    if fitted.has_classes and sample.observed is not None:
        heights = heights + np.random.default_rng(1).uniform(-0.04, 0.04, len(shown))
    places = axis.places(axis.cells[shown], jitter=True)
    ax.scatter(places, heights, _dot(shown), [*map(colour, owner[shown])], alpha=0.55, lw=0)
    limits = ax.get_ylim()

    shares = sample.weight @ sample.prior
    largest = sorted(k for k in np.argsort(-shares)[:LEGEND_ENTRIES] if shares[k] >= 0.002)
    for k in largest:
        weight = (sample.weight * sample.responsibility[:, k])[index]
        own = index[evenly_drawn(weight, 32)]
        cells = axis.cells[index[evenly_drawn(weight, 200)]]
        ends = np.quantile(cells, [0.02, 0.98], method="nearest")
        grid = axis.grid(cells[(ends[0] <= cells) & (cells <= ends[1])], 40)
        mixture = fitted.components(axis.moved(np.tile(own, (len(grid), 1)), grid))
        means, say = (
            values.reshape(len(grid), -1).mean(axis=1)
            for values in (
                fitted.expert_outputs(mixture)[:, k, output],
                np.exp(mixture.log_weight[k]),
            )
        )
        style = "_" if axis.labels is not None or len(grid) == 1 else "-"
        ax.plot(
            axis.places(grid),
            np.where(say >= 0.15 * say.max(), means, np.nan),  # Only where the gates call on it.
            style,
            color=colour(k),
            lw=2,
            ms=26,
            mew=2.5,
            path_effects=[withStroke(linewidth=3.6, foreground="white")],
        )
    if not fitted.has_classes:
        ax.set_ylim(limits)
    handles = [Line2D([], [], color=colour(k), marker="o", ms=4) for k in largest]
    canvas.legend_beside(ax, handles, [f"expert {k + 1} ({percent(shares[k])})" for k in largest])
    name = fitted.output_name(output)
    return axis.finish(ax, f"predicted {name}" if sample.observed is None else name)


def density(sample: Sample, column: int, output: int, ax: Axes | None) -> Axes:
    ax, axis, fitted = canvas.axes(ax), Axis.of(sample, column), sample.fitted
    grid, rows, count = axis.sweep(30)
    pooled = _pooled(fitted.components(rows, whole=True), count)
    distribution = fitted.distribution(_thinned(pooled, output))
    quantiles = distribution.quantile([0.05, 0.25, 0.5, 0.75, 0.95])
    bands = quantiles.reshape(len(grid), 5, -1)[..., output]

    shown = axis.rows[:MAX_POINTS]
    seen = np.empty(0) if sample.observed is None else sample.observed[shown, output]
    low, high = np.quantile(np.append(bands, seen), [0, 1])
    margin = 0.05 * (high - low) or 0.5
    edges = np.linspace(low - margin, high + margin, 81)
    if fitted.architecture.family.discrete:
        edges = np.arange(low - 0.5, high + 1 + (step := np.ceil((high - low + 1) / 80)), step)
    below = [distribution.cdf(edge).reshape(len(grid), -1)[:, output] for edge in edges]
    mass = np.maximum(np.diff(below, axis=0), 0)
    places = axis.places(grid)
    sides = _sides(places)
    shade = (mass / np.maximum(mass.max(axis=0), 1e-300)) ** 0.7
    ax.pcolormesh(sides, edges, shade, cmap="Blues", vmin=0, vmax=1.5, rasterized=True)

    if axis.labels is not None or len(grid) == 1:
        places, bands = np.column_stack([sides[:-1], sides[1:]]).ravel(), bands.repeat(2, axis=0)
    handles: list[Any] = [
        ax.plot(places, bands[:, 2], color=INK, lw=1.6)[0],
        ax.plot(places, bands[:, [1, 3]], color=BLUE, lw=1.1)[0],
        ax.plot(places, bands[:, [0, 4]], color=BLUE, lw=1.1, ls="--")[0],
    ]
    if len(seen):
        at = axis.places(axis.cells[shown], jitter=True)
        handles.append(ax.scatter(at, seen, _dot(shown) / 3, INK, alpha=0.45, lw=0))
    canvas.legend_beside(
        ax, handles, ["median", "50% interval", "90% interval", "rows"][: len(handles)]
    )
    return axis.finish(ax, fitted.output_name(output))


def class_shares(sample: Sample, column: int, ax: Axes | None) -> Axes:
    axis, fitted = Axis.of(sample, column), sample.fitted
    grid, rows, count = axis.sweep(30)
    shares = fitted.predict(rows).reshape(len(grid), count, -1).mean(axis=1)
    names = [label(name, 22, 1) for name in fitted.outputs]
    ax = _stacked(canvas.axes(ax), axis, grid, shares, names, shift=4)
    return axis.finish(ax, f"probability of {fitted.target}")


def gate_shares(sample: Sample, column: int, ax: Axes | None) -> Axes:
    axis = Axis.of(sample, column)
    grid, rows, count = axis.sweep(60)
    prior = softmax(sample.fitted.components(rows).log_weight.T, axis=1)
    shares = prior.reshape(len(grid), count, -1).mean(axis=1)
    names = [f"expert {k + 1}" for k in range(shares.shape[1])]
    return axis.finish(_stacked(canvas.axes(ax), axis, grid, shares, names), "share from the gates")


def _stacked(
    ax: Axes, axis: Axis, grid: np.ndarray, shares: np.ndarray, names: Sequence[str], shift: int = 0
) -> Axes:
    """Shares (grid, parts) on top of each other. Past the legend's length, the smallest are one."""
    room = LEGEND_ENTRIES - (len(names) > LEGEND_ENTRIES)
    kept = np.sort(np.argsort(-shares.mean(axis=0))[:room])
    tones = kept if len(names) <= len(canvas.COLOURS) else range(len(kept))  # None comes twice.
    layers = [(shares[:, k], colour(n + shift), names[k]) for k, n in zip(kept, tones, strict=True)]
    if len(kept) < len(names):
        layers.append(
            (1 - shares[:, kept].sum(axis=1), "#e3e6ea", f"{len(names) - len(kept)} others")
        )
    places, floor, handles = axis.places(grid), np.zeros(len(grid)), []
    for share, fill, _ in layers:
        if axis.labels is None and len(grid) > 1:
            handles.append(
                ax.fill_between(places, floor, floor + share, color=fill, lw=0, alpha=0.85)
            )
        else:
            handles.append(ax.bar(places, share, bottom=floor, color=fill, alpha=0.85))  # type: ignore[arg-type]
        floor = floor + share
    ax.margins(x=0 if axis.labels is None else 0.05)
    ax.set_ylim(0, 1)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    canvas.legend_beside(ax, handles[::-1], [name for _, _, name in layers[::-1]])
    return ax


def _pooled(mixture: Components, count: int) -> Components:
    """One mixture for each `count` consecutive rows."""

    def regrouped(array: np.ndarray) -> np.ndarray:
        split = np.moveaxis(array.reshape(*array.shape[:-1], -1, count), -1, 0)
        return split.reshape(-1, *split.shape[2:])

    known = map_arrays(lambda a: np.broadcast_to(a, (len(mixture.z), *a.shape)), mixture.known)
    return map_arrays(regrouped, mixture._replace(known=known))


def _thinned(mixture: Components, target: int) -> Components:
    """Much the same mixtures with fewer components, drawn evenly in the order of their scores."""
    if len(mixture.z) <= MAX_COMPONENTS:
        return mixture
    orders = np.argsort(mixture.z[:, target].T)
    weights = np.take_along_axis(softmax(mixture.log_weight.T, axis=1), orders, axis=1)
    kept = np.column_stack(
        [order[evenly_drawn(w, MAX_COMPONENTS)] for order, w in zip(orders, weights, strict=True)]
    )
    rest = map_arrays(lambda array: np.take_along_axis(array, kept[:, None], 0), mixture[1:])
    return Components(np.full(kept.shape, -np.log(MAX_COMPONENTS)), *rest)


def _sides(places: np.ndarray) -> np.ndarray:
    """The edges of the cells around these places."""
    half = np.diff(places) / 2 if len(places) > 1 else np.array([0.5])
    return np.append(places[0] - half[0], places + np.append(half, half[-1])[: len(places)])


def _dot(shown: np.ndarray) -> float:
    """The area of a dot, which shrinks as there are more."""
    return float(np.clip(400 / np.sqrt(len(shown)), 8, 26))
