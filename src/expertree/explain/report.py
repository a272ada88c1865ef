"""The HTML report, and an explanation's display in a notebook."""

import io
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from expertree.explain import text, words
from expertree.explain.comparison import Comparison
from expertree.explain.sample import Sample
from expertree.explain.why import Why
from expertree.io.atomic import replacing
from expertree.printing import plain

if TYPE_CHECKING:
    from expertree.explain.explanation import Explanation

MAX_ALONG = 2
MAX_TARGETS = 4
STYLE = {
    "svg.fonttype": "none",  # The browser draws the text, in whatever font has its letters.
    "svg.hashsalt": "expertree",
    "font.size": 9.5,
    "axes.edgecolor": "#8a929c",
    "axes.formatter.limits": (-4, 9),
}


def write_report(
    explanation: Explanation,
    path: str | os.PathLike[str],
    comparison: Comparison | None = None,
    whys: Sequence[Why] = (),
) -> None:
    """One page that needs no other file and no network. It explains `whys`, or a row of its own."""
    from expertree.explain.plots.canvas import colour

    page = _templates().get_template("report.html").render(
        e=explanation,
        comparison=comparison,
        whys=whys or _example(explanation),
        figures=_figures(explanation, comparison),
        colour=colour,
    )  # fmt: skip
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def notebook_html(explanation: Explanation) -> str:
    return _templates().get_template("notebook.html").render(e=explanation)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("expertree.explain"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["text"] = text
    filters = words.number, words.percent, plain, words.unbroken
    templates.filters.update({function.__name__: function for function in filters})
    return templates


def _example(explanation: Explanation) -> list[Why]:
    """A row whose prediction is well away from the average, but no extreme."""
    if (sample := explanation.sample) is None:
        return []
    distance = np.abs(sample.prediction - sample.weight @ sample.prediction).sum(axis=1)
    row = int(np.argsort(distance)[int(0.9 * len(sample))])
    return [explanation.why(sample.numbers[row])]


def _figures(explanation: Explanation, comparison: Comparison | None) -> dict[str, list[Markup]]:
    """The plots that this model and these rows allow, as SVG."""
    from expertree.explain.plots import calibration, model

    e, fitted, sample = explanation, explanation.fitted, explanation.sample
    figures: dict[str, list[Markup]] = {}

    def add(name: str, draw: Callable[..., Any], height: float = 3.7) -> None:
        with suppress(model.NothingToPlot):
            figures[name] = [*figures.get(name, []), _svg(draw, height)]

    if e.branches:
        add("tree", partial(model.tree, fitted, e.branches, fit_figure=True))
    if sample is not None:
        if len(fitted.columns) > 1:
            add("importance", e.plot_importance, model.importance_height(e.importance))
        along = _leading_columns(e, sample)
        if along:
            add("experts", e.plot_experts)
        targets = [None] if fitted.has_classes else fitted.outputs[:MAX_TARGETS]
        for column, target in product(along[: MAX_ALONG if len(targets) == 1 else 1], targets):
            add("density", partial(e.plot_density, column, output=target))
        for name in e.regimes.columns[:MAX_ALONG] if e.branches else ():
            add("gates", partial(e.plot_gates, name), 3.2)
        if sample.observed is not None:
            judged = (comparison and comparison.held_out) or sample
            add("calibration", partial(calibration.calibration, judged, None), 3.4)
    # EM's last run often starts at the optimum, and then shows nothing.
    history = fitted.linear.history if fitted.linear else None
    if history is None or not len(history) or np.ptp(history) > 0.5:
        add("training", e.plot_training, 2.8)
    add("growth", e.plot_growth, 2.8)
    n_terms = min(len(fitted.model.encoder.features), model.MAX_TERMS)
    add("coefficients", e.plot_coefficients, 1.8 + 0.34 * n_terms)
    return figures


def _leading_columns(explanation: Explanation, sample: Sample) -> list[int]:
    """Important columns to plot along. The first has many values, if any does."""
    names = [column.name for column in sample.fitted.columns]
    ranked = [names.index(one.column) for one in explanation.importance[: text.TYPICAL_COLUMNS]]
    first = max(ranked, key=sample.richness)
    return [j for j in dict.fromkeys([first, *ranked]) if sample.richness(j)]


def _svg(draw: Callable[..., Any], height: float) -> Markup:
    """Drawn in the report's own style, and without pyplot, so that no window or figure is left."""
    from matplotlib import style
    from matplotlib.collections import PathCollection
    from matplotlib.figure import Figure

    from expertree.explain.plots.canvas import SIZE

    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, file = Figure((SIZE[0], height), layout="constrained"), io.StringIO()
        for dots in draw(ax=figure.add_subplot()).findobj(PathCollection):
            dots.set_rasterized(len(dots.get_offsets()) > 400)
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(file, format="svg", dpi=170, metadata=blank)
    svg = file.getvalue()
    return Markup(svg[svg.index("<svg") :])  # Matplotlib has escaped the text in it.
