"""A linear model's summary: as text, Markdown or LaTeX."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from expertree.printing import counted, plain
from expertree.solvers.em.result import LinearFit

if TYPE_CHECKING:
    import polars as pl

FORMATS = ("text", "markdown", "latex")
_COLUMNS = ["estimate", "std_error", "z", "p_value", "lower", "upper"]


def summary_table(
    fit: LinearFit, table: pl.DataFrame, level: float, errors: str, style: str
) -> str:
    """The figures, the coefficients and the notes, as three tables for a document."""
    from tabulate import tabulate

    def written(rows: list[list[str]], headers: list[str]) -> str:
        if style == "markdown":  # tabulate escapes only LaTeX.
            rows = [[re.sub(r"([\\`*_\[\]<>|&$])", r"\\\1", cell) for cell in row] for row in rows]
        kind = "pipe" if style == "markdown" else "latex_booktabs"
        return str(tabulate(rows, headers, kind, disable_numparse=True))

    rows = [
        [plain(_title(row["part"], row["node"], row["output"])), plain(row["term"])]
        + [_cell(name, row[name]).strip() for name in _COLUMNS]
        for row in table.iter_rows(named=True)
    ]
    figures = [[name, plain(value)] for name, value in _heading(fit, level, errors).items()]
    remarks = table.filter(table["note"] != "").select("node", "term", "note").rows()
    notes = [[plain(note)] for note in [*fit.notes, *(": ".join(one) for one in remarks)]]
    tables = [written(figures, ["", ""]), written(rows, ["", "term", *_COLUMNS])]
    return "\n\n".join(tables + [written(notes, ["Notes"])] * bool(notes))


def _title(part: object, node: object, output: object) -> str:
    return f"{f'Gate to {node}' if part == 'gate' else str(node).capitalize()}: {output}"


def summary_text(fit: LinearFit, table: pl.DataFrame, level: float, errors: str) -> str:
    """Some figures, then a block of the table for each score, then the notes."""
    heading = _heading(fit, level, errors)
    width = max(map(len, heading))
    lines = [f"{name:<{width}}  {plain(value)}" for name, value in heading.items()]
    width = max(len(plain(term)) for term in table["term"])
    for (part, node, output), rows in table.group_by("part", "node", "output", maintain_order=True):
        lines += ["", plain(_title(part, node, output))]
        lines.append(" " * (width + 2) + "".join(f"{name:>12}" for name in _COLUMNS))
        for row in rows.iter_rows(named=True):
            numbers = "".join(_cell(name, row[name]) for name in _COLUMNS).rstrip()
            note = f"  {row['note']}" if row["note"] else ""
            lines.append(f"  {plain(row['term']):<{width}}{numbers}{note}")
    return "\n".join([*lines, *(f"\n{note}" for note in fit.notes)])


def _heading(fit: LinearFit, level: float, errors: str) -> dict[str, str]:
    tree, family = fit.layout.tree, fit.model.family
    heading = {
        "Model": counted(tree.n_leaves, f"{family.name} expert"),
        "Target": ", ".join(fit.model.target.names),
    }
    if tree.depth > 1:
        heading["Tree"] = repr(tree)
    if fit.criteria and fit.expert_weights is not None:
        log_likelihood, aic, bic, icl, total_weight = fit.criteria
        heading["Rows"] = f"{total_weight:,.10g}"
        heading["Shares"] = ", ".join(f"{share:.1%}" for share in fit.expert_weights)
        heading["Log-likelihood"] = f"{log_likelihood:.3f} ({fit.n_parameters} parameters)"
        heading["AIC, BIC, ICL"] = f"{aic:.2f}, {bic:.2f}, {icl:.2f}"
    if fit.uncertainty is not None:
        kind = (
            "sandwich"
            if errors == "sandwich" or fit.has_relative_weights
            else "observed information"
        )
        heading["Errors"] = f"{kind}, given this tree; {100 * level:g}% intervals"
    return heading


def _cell(column: str, value: float) -> str:
    if np.isnan(value):
        return " " * 12
    return format(value, {"z": "12.4g", "p_value": "12.2g"}.get(column, "12.5g"))
