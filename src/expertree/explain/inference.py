"""A linear model's coefficients in the user's units, with their standard errors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from expertree.core.families import LOG, LOGIT, Ordinal
from expertree.core.families.base import Reported, Score
from expertree.core.families.links import finite_exp
from expertree.core.linear.layout import Layout, Piece
from expertree.data.encoding import Encoder
from expertree.data.targets import ClassTarget, Target
from expertree.explain.words import expert_names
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
        rows: list[dict[str, Any]] = []
        is_constant, uncertainty = self._is_constant, self.fit.uncertainty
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
                if feature is not None and not self._is_estimated(feature, self.theta[index[j]]):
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
        return with_tests(rows, level)

    def natural_table(self, level: float, sandwich: bool) -> pl.DataFrame:
        """`table`, with each constant dispersion as its field knows it: σ, and not its log."""
        import polars as pl

        family, rows = self.layout.model.family, self.table(level, sandwich).to_dicts()
        known = family.reported or [
            Reported(one.name) for one in family.dispersion if one.link is LOG
        ]
        labels = [score.label for score in self._spreads()] if family.n_targets == 1 else []
        natural = dict(zip(labels, known, strict=False))
        for row in rows if self.layout.model.scale != "input" else []:
            if row["part"] == "dispersion" and (one := natural.get(row["output"])):
                scores = [row[name] for name in ("estimate", "lower", "upper")]
                value, *ends = finite_exp(one.power * np.array(scores))
                error = abs(one.power) * value * row["std_error"]
                lower, upper = np.sort(ends) + one.shift
                row |= {"output": "dispersion", "term": one.name, "z": np.nan, "p_value": np.nan}
                row |= {
                    "estimate": value + one.shift,
                    "std_error": error,
                    "lower": lower,
                    "upper": upper,
                }
        return pl.DataFrame(rows)

    def ratios(self, level: float, sandwich: bool) -> pl.DataFrame:
        """The exponentials of the slopes of logs and of log odds."""
        import polars as pl

        family, table = self.layout.model.family, self.table(level, sandwich)
        is_log = family.has_classes or family.link in (LOG, LOGIT)
        table = table.filter(
            pl.col("part").is_in(["gate", "zero", *["expert"] * is_log]),
            pl.col("term") != "intercept",
        )
        if table.is_empty():
            raise ValueError("This model has no slope of a log or of log odds, and so no ratios.")
        ratios = pl.col("estimate").exp().alias("ratio"), pl.col("lower", "upper").exp()
        return table.select("part", "node", "output", "term", *ratios, "p_value", "note")

    def equality_tests(self, sandwich: bool) -> pl.DataFrame:
        """For each coefficient, Wald's test that all experts have the same."""
        import polars as pl

        K, uncertainty = self.layout.tree.n_leaves, self.fit.uncertainty
        if K == 1 or uncertainty is None:
            raise ValueError("This test needs two or more experts, with their standard errors.")
        maps, rows = [one for one in self._maps() if one.labels[0] != "gate"], []
        for output in dict.fromkeys(one.labels[2] for one in maps):
            first, *others = (one for one in maps if one.labels[2] == output)
            for unit, feature in zip(
                self._to_units(first.inputs), [None, *first.inputs], strict=True
            ):
                contrasts = np.zeros((len(others), self.layout.size))
                for row, other in zip(contrasts, others, strict=True):
                    row[other.positions] += unit
                    row[first.positions] -= unit
                name = "intercept" if feature is None else self.encoder.features[feature].name
                statistic, df = uncertainty.wald(contrasts, self.theta, sandwich)
                if df:
                    p_value = chdtrc(df, statistic)
                    rows.append(
                        {
                            "output": output,
                            "term": name,
                            "chi2": statistic,
                            "df": df,
                            "p_value": p_value,
                        }
                    )
        return pl.DataFrame(rows)

    def _is_estimated(self, feature: int, value: float) -> bool:
        """The lasso's zeros are not, and nor are the ones that carry a category's effects."""
        is_dropped = value == 0 and not self._is_constant[feature]
        return not is_dropped and self.encoder.features[feature].rule != "effect"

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
        inputs = self.layout.inputs_of(piece)
        is_shared = piece.role == "dispersion" and bool(piece.tied)
        for k, indices in enumerate(piece.index[:1] if is_shared else piece.index):
            node = "all experts" if is_shared else expert_names(range(k, k + 1))
            for index, (output, stretch, shift) in zip(indices, outputs, strict=True):
                yield _Map((part, node, output), index, inputs, stretch, shift)

    def _locations(self) -> list[Score]:
        target = self.target
        if isinstance(family := self.layout.model.family, Ordinal):
            return [Score(family.location_name(target.names[0]))]
        if isinstance(target, ClassTarget):
            first, *others = target.classes.tolist()
            return [Score(f"log odds of {label} against {first}") for label in others]
        return list(map(Score, target.names, target.spread, target.center, strict=False))

    def _spreads(self) -> list[Score]:
        if isinstance(self.target, ClassTarget):
            return [*map(Score, self.layout.model.family.dispersion_names())]
        return self.layout.model.family.dispersion_scores(self.target.names, self.target.spread)

    def _to_units(self, inputs: Sequence[int]) -> np.ndarray:
        """The matrix from coefficients of standardised inputs to those of the raw ones."""
        rows = list(inputs)
        units = np.diag([1, *1 / self.encoder.spread[rows]])
        units[0, 1:] = -(self.encoder.center / self.encoder.spread * ~self._is_constant)[rows]
        return units

    def _for_all_features(self, coefficients: np.ndarray, of_gates: bool) -> np.ndarray:
        inputs = self.layout.gate_inputs if of_gates else self.layout.expert_inputs
        full = np.zeros((*coefficients.shape[:-1], 1 + self.layout.n_inputs))
        full[..., [0, *(1 + row for row in inputs)]] = coefficients @ self._to_units(inputs).T
        return full

    @cached_property
    def _is_constant(self) -> np.ndarray:
        varies = self.encoder.low < self.encoder.high
        return np.array([f.rule == "value" and not varies[f.column] for f in self.encoder.features])


def with_tests(rows: list[dict[str, Any]], level: float) -> pl.DataFrame:
    """Rows with an estimate, its error and a note, as a table that adds z, p and the interval."""
    import polars as pl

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


def _note(kind: int, shortfall: float, can_separate: bool) -> str:
    if kind == SOUND:
        return f"{shortfall:.1f} errors from maximum likelihood" if shortfall > 0.5 else ""
    if kind == COLLINEAR:
        return REPEATED
    return SEPARATING if can_separate else ENDLESS
