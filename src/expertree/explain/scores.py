"""How well a model does on some rows, as numbers and as lines to print."""

import numpy as np

from expertree.core.ensemble import Components
from expertree.distribution import ClassDistribution, Distribution
from expertree.engine.prediction import Compute
from expertree.engine.rows import Rows
from expertree.model import Model

WORDS = {
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "r2": "R squared",
    "crps": "CRPS",
    "coverage_90": "share inside the 90% interval",
    "nll": "negative log-likelihood",
    "accuracy": "accuracy",
    "commonest_share": "share of the commonest class",
    "balanced_accuracy": "balanced accuracy",
    "log_loss": "log loss",
}


Scores = dict[str, float | dict[str, float]]


def scores_and_losses(
    model: Model, rows: Rows, compute: Compute, mixture: Components | None = None
) -> tuple[Scores, np.ndarray]:
    """Weighted means, and each row's log loss, or its CRPS in standard deviations of the targets.

    With several targets, all scores but the joint NLL have a value for each. `mixture` stands
    in for the model's own.
    """
    if not rows.weights.any():
        raise ValueError("Every row that was to be scored has weight 0.")
    distribution = model.distribution_of(mixture or model.mixtures(rows, compute), compute)
    y, weight = model.observed(rows), rows.weights
    if isinstance(distribution, ClassDistribution):
        losses = -distribution.logpdf(y)
        return _class_scores(distribution, y, losses, weight), losses
    if rows.response.side is not None:  # No error can be measured against a limit.
        losses = -distribution.logpdf(y)
        return {"nll": float(np.average(losses, weights=weight))}, losses
    names, crps = model.target.names, distribution.crps(y)
    scores: Scores = {
        name: value.item() if value.size == 1 else dict(zip(names, value.tolist(), strict=True))
        for name, value in _number_scores(distribution, y, crps, weight).items()
    }
    return scores, (crps.reshape(len(y), -1) / model.target.spread).mean(axis=1)


def _number_scores(
    distribution: Distribution, y: np.ndarray, crps: np.ndarray, weight: np.ndarray
) -> dict[str, np.ndarray]:
    def mean(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.average(values, axis=0, weights=weight))

    errors, (lower, upper) = y - distribution.mean(), distribution.interval(0.9)
    squared_error, variance = mean(errors**2), mean((y - mean(y)) ** 2)
    return {
        "rmse": np.sqrt(squared_error),
        "mae": mean(np.abs(errors)),
        "r2": 1 - squared_error / np.where(np.ptp(y, axis=0) > 0, variance, np.nan),
        "crps": mean(crps),
        "coverage_90": mean((lower <= y) & (y <= upper)),
        "nll": mean(-distribution.logpdf(y)),
    }


def _class_scores(
    distribution: ClassDistribution, y: np.ndarray, losses: np.ndarray, weight: np.ndarray
) -> Scores:
    codes = np.unique(y, return_inverse=True)[1]
    totals = np.bincount(codes, weight)
    right = np.bincount(codes, weight * (distribution.mode() == y))
    return {
        "accuracy": float(right.sum() / totals.sum()),
        "commonest_share": float(totals.max() / totals.sum()),
        "balanced_accuracy": float(np.mean(right[totals > 0] / totals[totals > 0])),
        "log_loss": float(np.average(losses, weights=weight)),
    }


def score_text(value: float | dict[str, float]) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {score_text(each)}" for name, each in value.items())
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def score_lines(scores: Scores) -> list[str]:
    return [f"  {WORDS[name]:<31}{score_text(value)}" for name, value in scores.items()]
