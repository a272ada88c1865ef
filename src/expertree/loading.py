"""Opening a saved model of any kind."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

from expertree.store import archive

_MODULE_OF = {
    "HMEClassifier": "expertree",
    "HMERegressor": "expertree",
    "MLPClassifier": "expertree",
    "MLPRegressor": "expertree",
    "NeuralHMEClassifier": "expertree",
    "NeuralHMERegressor": "expertree",
    "QLambda": "expertree.rl",
    "ReplayQ": "expertree.rl",
    "SarsaLambda": "expertree.rl",
    "TDLambda": "expertree.rl",
    "ValueFunction": "expertree.rl",
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that its `save` method wrote, in this release or an earlier one.

    Parameters
    ----------
    path : str or path-like
        The model file. No code in it is run.

    Returns
    -------
    object
        The estimator, value function or agent, with the predictions that it had.
    """
    return archive.read(path, _builder_for)


def _builder_for(kind: str) -> Callable[[Any], Any]:
    if kind not in _MODULE_OF:
        raise ValueError(f"it holds an unknown kind of model, {kind!r}")
    return getattr(import_module(_MODULE_OF[kind]), kind)._from_file
