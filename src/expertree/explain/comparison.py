"""A model beside a plain linear one, on rows that neither was fitted to."""

from dataclasses import dataclass

import numpy as np

from expertree.data.dataset import Dataset
from expertree.explain.fitted import FittedModel
from expertree.explain.sample import Sample
from expertree.explain.scores import WORDS, Scores, score_text, scores_and_losses
from expertree.explain.words import percent
from expertree.model import Model
from expertree.subjects import given_earlier_rows

CLEAR = 2.0
"""A difference is called clear from this many of its standard errors."""


@dataclass(frozen=True)
class Comparison:
    """Scores of both models, by the names that `expertree evaluate --json` uses."""

    verdict: str
    method: str = ""
    model: Scores | None = None
    linear: Scores | None = None
    held_out: Sample | None = None

    @property
    def table(self) -> list[tuple[str, str, str]]:
        ours, theirs = self.model or {}, self.linear or {}
        shown = [name for name in ours if name != "commonest_share"]
        return [(WORDS[name], score_text(ours[name]), score_text(theirs[name])) for name in shown]


def compare(fitted: FittedModel, linear: Model, test: Dataset, method: str) -> Comparison:
    """Score two models on `test`."""
    rows = fitted.model.all_rows(test, strict=False)
    mixture = None
    if fitted.has_segments and rows.group is not None:
        mixture = given_earlier_rows(fitted.model, rows, fitted.compute)
        method += " The model predicts each row from the earlier rows of its subject as well."
    ours, our_losses = scores_and_losses(fitted.model, rows, fitted.compute, mixture)
    theirs, their_losses = scores_and_losses(linear, linear.all_rows(test, False), fitted.compute)
    if fitted.model.family.point_masses != linear.family.point_masses:
        del ours["nll"], theirs["nll"]  # A probability at a bound is not comparable to a density.

    name = "log loss" if fitted.has_classes else "CRPS (the error of the whole distribution)"
    name = "negative log-likelihood" if fitted.model.is_censored else name
    verdict = _verdict(
        our_losses, their_losses, rows.weights / rows.weights.sum(), name, rows.group
    )
    held_out = Sample.of(fitted, rows, np.arange(rows.n_rows))
    return Comparison(verdict, method, ours, theirs, held_out)


def _verdict(
    ours: np.ndarray, theirs: np.ndarray, weight: np.ndarray, name: str, groups: np.ndarray | None
) -> str:
    """Judge the paired differences of two models' losses. A group counts as one observation."""
    units = np.arange(len(ours)) if groups is None else np.unique(groups, return_inverse=True)[1]
    difference, n = weight @ (ours - theirs), units.max() + 1
    scatter = np.bincount(units, weight * (ours - theirs - difference))
    error = np.sqrt(scatter @ scatter * n / (n - 1)) if n > 1 else np.inf
    change = abs(difference) / max(abs(weight @ theirs), 1e-300)
    if change < 0.005:
        return "On held-out rows it does as well as a plain linear model, and no better."
    figure = f"its {name} is {percent(change)} {'lower' if difference < 0 else 'higher'}"
    if abs(difference) < CLEAR * error:
        return f"Held-out rows cannot tell it from a plain linear model: {figure}, within chance."
    outcome = "beats" if difference < 0 else "loses to"
    return f"On held-out rows it {outcome} a plain linear model: {figure}."
