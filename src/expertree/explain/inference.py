"""A linear model's coefficients in the user's units, with their standard errors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from expertree.core.families.base import Score
from expertree.core.linear.layout import Layout, Piece
from expertree.data.encoding import Encoder
from expertree.data.targets import ClassTarget, Target
from expertree.explain.words import expert_names
from expertree.printing import counted, plain
from expertree.solvers.em.result import LinearFit
from expertree.solvers.em.uncertainty import COLLINEAR, SOUND, UNBOUNDED

if TYPE_CHECKING:
    import polars as pl

NOT_COMPUTED = "no standard error was computed"
CONSTANT = "not identified: the column is constant"
REPEATED = "not identified: it repeats other terms, or no row bears on it"
SEPARATING = "not identified: the gate separates its rows (almost) perfectly"
ENDLESS = "not identified: the likelihood does not bound it"

SATURATED = 20.0
"""With a standardised logit this large, information that is nil has melted away by separation."""


class _Map(NamedTuple):
    """One score's coefficients, as a linear function of θ."""

    labels: tuple[str, str, str]  # part, node, output
    positions: np.ndarray  # (p,) in θ
    inputs: tuple[int, ...]
    stretch: float = 1.0  # The user's score is stretch × the model's + shift.
    shift: float = 0.0


@dataclass(frozen=True)
class Coefficients:
    """A fitted linear tree, with what it takes to speak of it in the user's terms."""

    fit: LinearFit

    @property
    def layout(self) -> Layout:
        return self.fit.layout

    @cached_property
    def theta(self) -> np.ndarray:
        return self.fit.theta

    @property
    def encoder(self) -> Encoder:
        return self.fit.model.encoder

    @property
    def target(self) -> Target:
        return self.fit.model.target

    def of_experts(self) -> np.ndarray:
        """(K, q, 1 + features): the intercept, then a slope for every feature."""
        B = self._for_all_features(self.layout.locations(self.theta[None])[:, 0], False)
        if isinstance(self.target, ClassTarget):
            return B
        B *= self.target.spread[:, None]
        B[..., 0] += self.target.center
        return B

    def of_edges(self) -> np.ndarray:
        """(E, 1 + features). Each gate's first edge has zeros."""
        return self._for_all_features(self.layout.edge_coefficients(self.theta[None])[:, 0], True)

    def table(self, level: float, sandwich: bool) -> pl.DataFrame:
        """One row for each free coefficient."""
        import polars as pl

        rows: list[dict[str, Any]] = []
        is_constant, uncertainty = self._is_constant(), self.fit.uncertainty
        sandwich = sandwich or self.fit.has_relative_weights
        for (part, node, output), index, inputs, stretch, shift in self._maps():
            units = stretch * self._to_units(inputs)
            estimates = units @ self.theta[index] + shift * (np.arange(len(index)) == 0)
            errors, notes = np.full(len(index), np.nan), [NOT_COMPUTED] * len(index)
            if uncertainty is not None:
                errors, kinds, shortfalls = uncertainty.errors(units, index, sandwich)
                is_logit = part in ("gate", "zero") or self.layout.model.family.discrete
                if is_logit and np.abs(self.theta[index]).max() > SATURATED:
                    kinds[kinds == COLLINEAR] = UNBOUNDED
                notes = [
                    _note(*pair, part == "gate" and bool(inputs))
                    for pair in zip(kinds, shortfalls, strict=True)
                ]
            for j, feature in enumerate([None, *inputs]):
                is_shared = part in ("expert", "zero") and feature in self.layout.shared_inputs
                if is_shared and node != expert_names(range(1)):
                    continue
                note = CONSTANT if feature is not None and is_constant[feature] else notes[j]
                is_known = not note.startswith("not identified")
                rows.append({
                    "part": part,
                    "node": "all experts" if is_shared else node,
                    "output": output,
                    "term": "intercept" if feature is None else self.encoder.features[feature].name,
                    "estimate": estimates[j] if is_known else np.nan,
                    "std_error": errors[j] if is_known else np.nan,
                    "note": note,
                })  # fmt: skip
        table = pl.DataFrame(rows)
        estimate, error = table["estimate"].to_numpy(), table["std_error"].to_numpy()
        with np.errstate(divide="ignore", invalid="ignore"):
            z, reach = estimate / error, ndtri(0.5 + level / 2) * error
        tests = {
            "z": z,
            "p_value": 2 * ndtr(-abs(z)),
            "lower": estimate - reach,
            "upper": estimate + reach,
        }
        return table.drop("note").with_columns(**tests, note=table["note"])

    def _maps(self) -> Iterator[_Map]:
        for piece in self.layout.pieces:
            if piece.role != "gate":
                yield from self._expert_maps(piece)
        nodes, inputs = self.layout.tree.nodes, self.layout.gate_inputs
        by_edge = {
            int(edge): (int(edges[0]), index)
            for piece in self.layout.gates
            for edges, indices in zip(piece.edges, piece.index, strict=True)
            for edge, index in zip(edges[1:], indices, strict=True)
        }
        for edge, (first, index) in sorted(by_edge.items()):
            versus = f"log odds against {expert_names(nodes[first + 1][2])}"
            yield _Map(("gate", expert_names(nodes[edge + 1][2]), versus), index, inputs)

    def _expert_maps(self, piece: Piece) -> Iterator[_Map]:
        is_location = piece.role == "location"
        part, outputs = "expert", self._locations()
        if not is_location:
            part, d = "zero" if piece.role == "varying" else piece.role, piece.shape[1]
            outputs = self._spreads()[-d:] if piece.role == "varying" else self._spreads()[:d]
        inputs = self.layout.expert_inputs[: piece.shape[2] - 1]
        is_shared = piece.role == "dispersion" and bool(piece.tied)
        for k, indices in enumerate(piece.index[:1] if is_shared else piece.index):
            node = "all experts" if is_shared else expert_names(range(k, k + 1))
            for index, (output, stretch, shift) in zip(indices, outputs, strict=True):
                yield _Map((part, node, output), index, inputs, stretch, shift)

    def _locations(self) -> list[Score]:
        target = self.target
        if isinstance(target, ClassTarget):
            first, *others = target.classes.tolist()
            return [Score(f"log odds of {label} against {first}") for label in others]
        return list(map(Score, target.names, target.spread, target.center, strict=False))

    def _spreads(self) -> list[Score]:
        return self.layout.model.family.dispersion_scores(self.target.names, self.target.spread)

    def _to_units(self, inputs: Sequence[int]) -> np.ndarray:
        """The matrix from coefficients of standardised inputs to those of the raw ones."""
        rows = list(inputs)
        units = np.diag([1, *1 / self.encoder.spread[rows]])
        units[0, 1:] = -(self.encoder.center / self.encoder.spread * ~self._is_constant())[rows]
        return units

    def _for_all_features(self, coefficients: np.ndarray, of_gates: bool) -> np.ndarray:
        inputs = self.layout.gate_inputs if of_gates else self.layout.expert_inputs
        full = np.zeros((*coefficients.shape[:-1], 1 + self.layout.n_inputs))
        full[..., [0, *(1 + row for row in inputs)]] = coefficients @ self._to_units(inputs).T
        return full

    def _is_constant(self) -> np.ndarray:
        varies = self.encoder.low < self.encoder.high
        return np.array([f.rule == "value" and not varies[f.column] for f in self.encoder.features])


def summary_text(fit: LinearFit, table: pl.DataFrame, level: float, errors: str) -> str:
    """Some figures, then a block of the table for each score, then the notes."""
    heading = _heading(fit, level, errors)
    width = max(map(len, heading))
    lines = [f"{name:<{width}}  {plain(value)}" for name, value in heading.items()]
    width = max(len(plain(term)) for term in table["term"])
    columns = ["estimate", "std_error", "z", "p_value", "lower", "upper"]
    for (part, node, output), rows in table.group_by("part", "node", "output", maintain_order=True):
        title = f"Gate to {node}" if part == "gate" else str(node).capitalize()
        lines += ["", plain(f"{title}: {output}")]
        lines.append(" " * (width + 2) + "".join(f"{name:>12}" for name in columns))
        for row in rows.iter_rows(named=True):
            numbers = "".join(_cell(name, row[name]) for name in columns if not np.isnan(row[name]))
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


def _note(kind: int, shortfall: float, can_separate: bool) -> str:
    if kind == SOUND:
        return f"{shortfall:.1f} errors from maximum likelihood" if shortfall > 0.5 else ""
    if kind == COLLINEAR:
        return REPEATED
    return SEPARATING if can_separate else ENDLESS


def _cell(column: str, value: float) -> str:
    return format(value, {"z": "12.4g", "p_value": "12.2g"}.get(column, "12.5g"))
