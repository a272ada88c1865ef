"""The rows behind tests/format_1_cases, and the questions that each saved model was asked."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from expertree.core.families import Family

FOLDER = Path(__file__).with_name("format_1_cases")
FEATURES = ["size", "kind", "when", "amount"]
FIGURES = [
    *("coef_", "intercept_", "sigma_", "gate_coef_", "gate_intercept_", "expert_weights_"),
    *("log_likelihood_", "aic_", "bic_", "icl_", "n_parameters_", "n_iter_", "history_"),
    *("converged_", "fidelity_", "contraction_", "n_steps_", "training_curve_"),
]

# Each case's target, and the columns that it takes beside X.
CASES = {
    "linear_text_and_dates": ("y", {}),
    "linear_offset": ("count", {"offset": "log_years"}),
    "linear_binomial": ("wins", {"trials": "games"}),
    "linear_groups": ("y", {"groups": "person"}),
    "linear_several_targets": (["y", "capped"], {}),
    "linear_mid_stream": ("y", {}),
    "linear_classes": ("grade", {}),
    "linear_student_t": ("y", {}),
    "linear_own_family": ("y", {}),
    "neural_text_and_dates": ("y", {}),
    "neural_censored": ("capped", {}),
    "neural_contracted": ("exact", {}),
    "neural_offset": ("count", {"offset": "log_years"}),
    "neural_binomial": ("wins", {"trials": "games"}),
    "neural_several_targets": (["y", "exact"], {}),
    "neural_mid_stream": ("y", {}),
    "neural_classes": ("grade", {}),
    "neural_with_linear_member": ("y", {}),
}


@dataclass(frozen=True)
class SavedLogistic(Family):
    def log_density(self, z, s, y):
        return -(y - z + 2 * np.logaddexp(0, z - y)).sum(axis=1)

    def gradient(self, z, s, y):
        return np.tanh((z - y) / 2), None


def arguments(name, rows):
    target, extras = CASES[name]
    return rows[FEATURES], rows[target], {key: rows[column] for key, column in extras.items()}


def new_rows():
    return pl.read_parquet(FOLDER / "new_rows.parquet")


def answers(name, model):
    X, y, extras = arguments(name, new_rows()[:6])
    known = {key: value for key, value in extras.items() if key != "groups"}
    found = {figure: getattr(model, figure) for figure in FIGURES if hasattr(model, figure)}
    found["mean"] = getattr(model, "predict_proba", model.predict)(X, **known)
    found["gates"] = model.gate_proba(X)
    found["posterior"] = model.posterior_proba(X, y, **extras)
    found["outside"] = model.outside_training_range(X)
    distribution = model.predict_distribution(X, **known)
    found["logpdf"] = distribution.logpdf(y)
    if name not in ("linear_classes", "neural_classes", "linear_own_family"):
        found["quantiles"] = distribution.quantile([0.05, 0.5, 0.95])
        found["crps"] = distribution.crps(y)
    if hasattr(model, "coef_table"):
        for errors in ("observed", "sandwich"):
            found[errors] = model.coef_table(errors=errors)["estimate", "std_error"].to_numpy()
    return {key: np.asarray(value, float) for key, value in found.items()}


def mean_after_more_rows(name, model):
    X, y, extras = arguments(name, new_rows())
    model.partial_fit(X, y, **extras)
    extras.pop("groups", None)
    return getattr(model, "predict_proba", model.predict)(X, **extras)[:6]
