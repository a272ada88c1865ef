"""Hierarchical mixtures of experts: the distribution of y given x, and the regimes behind it."""

from importlib import import_module
from typing import Any

# Names load on first use: scikit-learn and JAX each take most of a second to import.
_EXPORTS = {
    "HMEClassifier": "estimators.linear",
    "HMERegressor": "estimators.linear",
    "MLPClassifier": "estimators.mlp",
    "MLPRegressor": "estimators.mlp",
    "NeuralHMEClassifier": "estimators.neural",
    "NeuralHMERegressor": "estimators.neural",
    "Tree": "core.tree",
    "check_family": "explain.family_check",
    "check_gradients": "explain.gradient_check",
    "crps_scorer": "estimators.scorers",
    "load": "loading",
    "nll_scorer": "estimators.scorers",
    "read_table": "io.reading",
    "trace": "explain.tracing",
}

__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
