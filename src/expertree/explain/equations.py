"""Experts and gates as equations: exact for a linear model, and a fitted summary for a network."""

from dataclasses import dataclass

import numpy as np

from expertree.core.arrays import logsumexp
from expertree.core.families import Family, Ordinal
from expertree.data.encoding import Encoder
from expertree.explain.fitted import FittedModel
from expertree.explain.sample import Sample
from expertree.explain.words import digits_for, expert_names, number, percent
from expertree.printing import plain

SHOWN_TERMS = 10
SUMMARY_TERMS = 5
SUMMARY_CLASSES = 3


@dataclass(frozen=True)
class Equation:
    """left = intercept + Σ coefficient × term, in the user's units, the largest terms first."""

    left: str
    intercept: float
    terms: dict[str, float]
    r_squared: float | None = None
    """How much of a network's variation it reproduces on the expert's rows. None if it is exact."""
    digits: int = 4

    def __str__(self) -> str:
        sign = "=" if self.r_squared is None else "≈"
        text = f"{self.left} {sign} {number(self.intercept, self.digits)}"
        for name, slope in list(self.terms.items())[:SHOWN_TERMS]:
            term = name if name.isidentifier() else f"({plain(name)})"
            text += f" {'-' if slope < 0 else '+'} {number(abs(slope), self.digits)} × {term}"
        if (n_more := len(self.terms) - SHOWN_TERMS) > 0:
            text += f" + {n_more} smaller term{'s' * (n_more > 1)}"
        return text

    @property
    def caveat(self) -> str:
        if self.r_squared is None:
            return ""
        return f"a linear summary that captures {percent(self.r_squared)} of the variation"


def exact_equations(fitted: FittedModel, expert: int, sample: Sample | None) -> list[Equation]:
    """The equations of a model that has coefficients. Terms rank by their effect on its rows."""
    if not fitted.coefficients:
        return []
    own = fitted.coefficients.of_experts()[expert]
    slopes, intercepts = own[:, 1:], own[:, 0]
    if len(slopes) > 1 and fitted.has_classes:
        first, *others = map(plain, fitted.outputs)
        lefts = [f"log odds of {label} against {first}" for label in others]
        slopes, intercepts = slopes[1:] - slopes[0], intercepts[1:] - intercepts[0]
    else:
        lefts = _score_names(fitted)
    reach = 1.0 if sample is None else _reach(sample, expert)
    parts = zip(lefts, intercepts, slopes, strict=True)
    return [_equation(fitted.model.encoder, *one, reach=reach) for one in parts]


def gate_equations(fitted: FittedModel) -> dict[int, Equation]:
    """For a model that has coefficients, the score of each edge but a gate's first."""
    tree = fitted.architecture.tree
    if not fitted.coefficients or not tree.gates:
        return {}
    scores = fitted.coefficients.of_edges()
    slopes, intercepts = scores[:, 1:], scores[:, 0]
    equations: dict[int, Equation] = {}
    for first, *others in tree.gates:
        left = f"log odds against {expert_names(tree.nodes[first + 1][2])}"
        equations |= {
            e: _equation(fitted.model.encoder, left, intercepts[e], slopes[e]) for e in others
        }
    return equations


def summary_equations(sample: Sample, expert: int, predicted: np.ndarray) -> list[Equation]:
    """A few terms fitted to an expert's scores, on the rows that the gates send it."""
    fitted, weight = sample.fitted, sample.weight * sample.prior[:, expert]
    z = (sample.mixture.z[expert].T.astype(float) - sample.offset).T
    return _summaries(sample, z, _score_names(fitted), weight, predicted, _reach(sample, expert))


def regime_equations(sample: Sample, weight: np.ndarray, predicted: np.ndarray) -> list[Equation]:
    """The same for the whole model's prediction, on the rows that have weight."""
    fitted, z = sample.fitted, sample.linked_means(sample.whole_mixture).T
    if fitted.has_classes:
        z = np.log(z + 1e-9) - (0 if len(z) > 1 else np.log(1 - z + 1e-9))
        return _summaries(sample, z, _score_names(fitted, by_class=True), weight, predicted, 1.0)
    names = [Family.location_name(fitted.model.family, plain(name)) for name in fitted.outputs]
    return _summaries(sample, z, names, weight, predicted, 1.0)


def _summaries(
    sample: Sample,
    z: np.ndarray,
    names: list[str],
    weight: np.ndarray,
    predicted: np.ndarray,
    reach: np.ndarray | float,
) -> list[Equation]:
    fitted, encoder = sample.fitted, sample.encoder
    columns = fitted.columns_behind(fitted.architecture.expert_inputs)
    terms = np.zeros((len(sample), len(encoder.features)))
    for j, feature in enumerate(encoder.features):
        if feature.rule != "rank" and feature.column in columns:
            raw = feature.in_table(sample.values.T)
            terms[:, j] = np.where(np.isnan(raw), encoder.fill[j], raw)

    if not fitted.has_classes:
        z = z * fitted.model.target.spread[:, None] + fitted.numeric_target.center[:, None]
    scores = dict(zip(names, z, strict=True))
    if fitted.has_classes and len(z) > 1:
        first = predicted.argmax()
        common = [c for c in np.argsort(-predicted) if c == first or predicted[c] >= 0.1]
        scores = {
            names[c]: z[c] - logsumexp(np.delete(z, c, axis=0), axis=0)[0]
            for c in common[:SUMMARY_CLASSES]
        }
    weight = weight / weight.sum()
    return [
        _equation(encoder, left, *few_terms(terms, y, weight), reach) for left, y in scores.items()
    ]


def few_terms(X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> tuple[float, np.ndarray, float]:
    """Weighted least squares by forward selection: the intercept, all the slopes, and R²."""
    root, means, mean = np.sqrt(weight), weight @ X, weight @ y
    A, b = (X - means) * root[:, None], (y - mean) * root
    lengths, total = np.linalg.norm(A, axis=0), b @ b
    A /= np.where(lengths > 1e-9 * np.abs(means), lengths, np.inf) + 1e-300
    slopes, chosen, rest, residual = np.zeros(len(means)), [], A.copy(), b
    if total <= 1e-12 * mean**2:
        return mean, slopes, 1.0
    for _ in range(SUMMARY_TERMS):
        squares = (rest**2).sum(axis=0)
        gains = (residual @ rest) ** 2 / np.where(squares > 1e-6, squares, np.inf)
        if gains[best := int(gains.argmax())] < 0.005 * total:
            break
        chosen.append(best)
        unit = rest[:, best] / np.sqrt(squares[best])
        residual = residual - unit * (unit @ residual)
        rest -= np.outer(unit, unit @ rest)
    slopes[chosen] = np.linalg.lstsq(A[:, chosen], b)[0] / lengths[chosen]
    return mean - means @ slopes, slopes, max(0.0, 1 - residual @ residual / total)


def _reach(sample: Sample, expert: int) -> np.ndarray:
    """The standard deviation of each encoded feature among the rows that are the expert's own."""
    X, weight = sample.features, sample.weight * sample.responsibility[:, expert] + 1e-300
    return np.sqrt(np.average((X - np.average(X, 0, weight)) ** 2, 0, weight))


def _equation(
    encoder: Encoder,
    left: str,
    intercept: float,
    slopes: np.ndarray,
    r2: float | None = None,
    reach: np.ndarray | float = 1.0,
) -> Equation:
    sizes = np.abs(slopes * encoder.spread)
    order = [j for j in np.argsort(-sizes * reach, kind="stable") if slopes[j]]
    terms = {encoder.features[j].name: float(slopes[j]) for j in order}
    # Terms far from zero, such as years, cancel against the intercept and so need more digits.
    digits = digits_for(abs(intercept) + np.abs(slopes * encoder.fill).sum(), sizes.sum())
    return Equation(left, float(intercept), terms, r2, digits)


def _score_names(fitted: FittedModel, by_class: bool = False) -> list[str]:
    """What each of an expert's scores is, in terms of the target."""
    family, names = fitted.architecture.family, [plain(name) for name in fitted.outputs]
    if isinstance(family, Ordinal) and not by_class:
        return [family.location_name(fitted.target)]
    if fitted.has_classes:
        return [f"log odds of ({fitted.target} = {name})" for name in names[len(names) == 2 :]]
    return [family.location_name(name) for name in names]
