"""Plots of the model itself: its tree, its columns, its coefficients and how it was fitted."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from expertree import arguments as check
from expertree.core.families import Ordinal
from expertree.explain.attribution import Importance
from expertree.explain.fitted import FittedModel
from expertree.explain.gates import Branch
from expertree.explain.plots import canvas
from expertree.explain.plots.canvas import BLUE, GREY, INK, colour, label
from expertree.explain.text import change_unit
from expertree.explain.words import number, percent, unbroken
from expertree.solvers.em.result import LinearFit

MAX_COLUMNS = 15
MAX_TERMS = 10
MAX_NODES = 6
LINE_INCHES = 0.2


class NothingToPlot(ValueError):
    """The model does not have what the plot would show."""


def tree(
    fitted: FittedModel, branches: list[Branch], ax: Axes | None, fit_figure: bool = False
) -> Axes:
    """An outline, in which rules of any length have room. Its y unit is one line of text.

    The figure's height follows the outline, unless the caller chose it: then the text shrinks.
    """
    is_own, ax = fit_figure or ax is None, canvas.axes(ax)
    width = canvas.SIZE[0] if is_own else ax.bbox.width / ax.figure.dpi
    height = np.inf if is_own else ax.bbox.height / ax.figure.dpi
    indent = min(0.028, 0.3 / max(fitted.architecture.tree.depth, 1))
    letters, has_margin = max(13 * width, 48), width > 6
    texts: dict[tuple[int, ...], list[str]] = {(): ["all rows" + ": expert 1" * (not branches)]}
    for one in branches:
        text = f"{one.name}: {one.rule}" if one.rule else one.name
        text += f" [{one.faithfulness}]" if one.faithfulness and not has_margin else ""
        room = (0.78 if one.faithfulness and has_margin else 1) - indent * len(one.path)
        texts[one.path] = canvas.wrapped(unbroken(text), int(letters * room) - 8)
    starts = np.cumsum([0, *(len(lines) + 0.3 for lines in texts.values())])
    size = 9 * min(1, 13 * width / letters, height / (0.8 * LINE_INCHES * starts[-1]))
    if is_own:
        ax.get_figure(root=True).set_figheight(0.3 + LINE_INCHES * starts[-1])  # type: ignore[union-attr]
    spare = 0 if is_own else max(0, height / (1.5 * LINE_INCHES) - starts[-1])
    ax.set(xlim=(-0.015, 1), ylim=(starts[-1] + spare - 0.5, -0.8))
    ax.set_axis_off()

    def write(text: str, x: float, y: float, ems: float, **style: Any) -> None:
        style = {"size": size, "va": "center", "color": INK, **style}
        ax.annotate(text, (x, y), (ems * size, 0), textcoords="offset points", **style)

    line_of = dict(zip(texts, starts, strict=False))
    for (path, lines), branch in zip(texts.items(), [None, *branches], strict=True):
        x, y, share = indent * len(path), line_of[path], branch.share if branch else None
        if path:
            corner = [x - indent, x - indent, x], [line_of[path[:-1]], y, y]
            ax.plot(*corner, color="#c3c9d1", lw=0.8 + 4 * (share or 0), solid_capstyle="butt")
        fill = colour(branch.experts.start) if branch and len(branch.experts) == 1 else GREY
        ax.plot(x, y, "o", color=fill, ms=size, zorder=3)
        if share is not None:
            write(percent(share), x, y, 4.1, ha="right", weight="bold")
        for n, text in enumerate(lines):
            write(text, x, y + n, 1 if share is None else 4.6)
        if branch and has_margin:
            write(branch.faithfulness, 1, y, 0, ha="right", size=0.9 * size, color="#5b6470")
    return canvas.finished(ax)


def importance(fitted: FittedModel, found: list[Importance], ax: Axes | None) -> Axes:
    found = found[:MAX_COLUMNS]
    ax, changes = canvas.axes(ax, importance_height(found)), [one.change for one in found]
    bars = ax.barh(range(len(found)), changes, color=BLUE, height=0.66)
    ax.bar_label(bars, [number(change, 3) for change in changes], padding=3, fontsize="small")
    ax.set_yticks(range(len(found)), [label(one.column, 32) for one in found])
    ax.set(ylim=(len(found) - 0.4, -0.6), xlim=(0, 1.14 * max(changes) or 1))
    ax.set_xlabel(label(f"change in {change_unit(fitted)} when the column is shuffled", 64))
    ax.locator_params(axis="x", nbins=6)
    return canvas.finished(ax)


def importance_height(found: list[Importance]) -> float:
    return 0.9 + 0.32 * min(len(found), MAX_COLUMNS)


def training(fitted: FittedModel, ax: Axes | None) -> Axes:
    fit = fitted.fit
    if isinstance(fit, LinearFit) and (history := fit.history) is not None and len(history):
        ax = canvas.axes(ax)
        ax.plot(range(1, len(history) + 1), history, ".-", color=BLUE)
        ax.set(xlabel="iteration of EM's last run", ylabel="penalised log-likelihood")
        ax.ticklabel_format(axis="y", useOffset=False)
        if np.ptp(history) < 1:  # Rounding must not look like progress.
            ax.set_ylim(history[-1] - 1, history[-1] + 0.2)
    elif not isinstance(fit, LinearFit) and len(curve := fit.curve):
        ax, (steps, loss, score) = canvas.axes(ax), np.transpose(curve)[:3]
        # Training goes back to its best step before it cools down, and the line breaks there.
        breaks = np.flatnonzero(np.diff(steps) <= 0) + 1
        steps, loss, score = (np.insert(part, breaks, np.nan) for part in (steps, loss, score))
        lines = {"training loss": ax.plot(steps, loss, ".-", color=BLUE)[0]}
        if np.isfinite(score).any():
            lines["held-out score"] = ax.plot(steps, score, ".-", color=colour(1))[0]
        lines["kept"] = ax.axvline(fit.n_steps, color=GREY, ls="--", lw=1)
        ax.set(xlabel="step", ylabel="lower is better")
        canvas.legend_beside(ax, list(lines.values()), list(lines))
    else:
        raise NothingToPlot("This model has no training curve, as partial_fit keeps none.")
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    return canvas.finished(ax)


def growth(fitted: FittedModel, ax: Axes | None) -> Axes:
    if not (fit := fitted.linear) or not (path := fit.growth_path):
        raise NothingToPlot(
            "Only HMERegressor and HMEClassifier with tree='auto' have a growth path."
        )
    ax = canvas.axes(ax)
    sizes, scores = [step.tree.n_leaves for step in path], [step.bic for step in path]
    lines = {"tried": ax.plot(sizes, scores, "o-", color=BLUE, ms=4)[0]}
    if fit.criteria:
        chosen = fitted.architecture.tree.n_leaves, fit.criteria.bic
        lines["chosen"] = ax.plot(*chosen, "o", color=colour(3), ms=11, mfc="none", mew=1.6)[0]
    ax.set(xlabel="experts", ylabel="BIC (lower is better)")
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    canvas.legend_beside(ax, list(lines.values()), list(lines))
    return canvas.finished(ax)


def coefficients(
    fitted: FittedModel, part: str, level: float, standardize: bool, output: object, ax: Axes | None
) -> Axes:
    """The terms with the largest slopes, for the largest nodes."""
    if not fitted.coefficients:
        raise NothingToPlot("Only HMERegressor and HMEClassifier have coefficients.")
    if part not in ("expert", "gate") or (part == "gate" and output is not None):
        raise ValueError("part must be 'expert', or 'gate' without an output.")
    table = fitted.coefficients.table(check.number("level", level, below=1), sandwich=False)
    rows = [row for row in table.iter_rows(named=True) if row["part"] == part]
    what = "log odds against the gate's first branch"
    if part == "expert":
        # Classes are set against the first, which so has no coefficients of its own.
        position = fitted.output_position(output) - fitted.has_classes
        if isinstance(fitted.model.family, Ordinal):  # One score serves all classes.
            position = 0
        if position < 0:
            raise ValueError(f"Other classes are set against {output!r}, which has no slopes.")
        what = list(dict.fromkeys(row["output"] for row in rows))[position]
        rows = [row for row in rows if row["output"] == what]
    encoder = fitted.model.encoder
    spread = {one.name: s for one, s in zip(encoder.features, encoder.spread, strict=True)}
    slopes = [row for row in rows if row["term"] in spread]
    if not slopes:
        spread, standardize = {"intercept": 1.0}, False
    rows = [row for row in slopes or rows if np.isfinite(row["estimate"])]
    if not rows:
        raise NothingToPlot(f"The rows identify no {part} coefficient of this model.")

    nodes = list(dict.fromkeys(row["node"] for row in rows))
    weights = fitted.expert_weights
    shares = {} if weights is None else {f"expert {k + 1}": s for k, s in enumerate(weights)}
    nodes = sorted(
        sorted(nodes, key=lambda node: -shares.get(node, 1))[:MAX_NODES], key=nodes.index
    )
    rows = [row for row in rows if row["node"] in nodes]
    by_size = sorted(rows, key=lambda row: -abs(row["estimate"]) * spread[row["term"]])
    terms = list(dict.fromkeys(row["term"] for row in by_size))[:MAX_TERMS]

    ax, handles = canvas.axes(ax), []
    ax.axvline(0, color=GREY, lw=1)
    for n, node in enumerate(nodes):
        own = [row for row in rows if row["node"] == node and row["term"] in terms]
        scale = np.array([spread[row["term"]] if standardize else 1 for row in own])
        y = np.array([terms.index(row["term"]) for row in own]) + 0.8 * (
            (n + 0.5) / len(nodes) - 0.5
        )
        middle, low, high = (
            [row[key] for row in own] * scale for key in ("estimate", "lower", "upper")
        )
        last = node.removeprefix("expert ")
        fill = colour(int(last) - 1) if last.isdecimal() else colour(10 + n)
        ax.hlines(y, low, high, color=fill, lw=1.4)
        handles.append(ax.plot(middle, y, "o", color=fill, ms=3.5)[0])
    for line in range(1, len(terms), 2):
        ax.axhspan(line - 0.5, line + 0.5, color="#f1f3f5", zorder=0, lw=0)
    ax.set_yticks(range(len(terms)), [label(term, 28) for term in terms])
    ax.set_ylim(len(terms) - 0.5, -0.5)
    what = f"slope of {what}" if slopes else what
    unit = "per standard deviation of the term" if standardize else "per unit of the term"
    ax.set_xlabel(
        f"{label(what, 56)}\n{unit + ', ' if slopes else ''}with {100 * level:g}% intervals"
    )
    ax.locator_params(axis="x", nbins=6)
    canvas.legend_beside(ax, handles, nodes)
    return canvas.finished(ax)
