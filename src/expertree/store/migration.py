"""Format 1, which stored records under the names of classes, as format 2."""

from typing import Any

import numpy as np

_FAMILIES = {
    "Bernoulli": "bernoulli",
    "Binomial": "binomial",
    "Categorical": "categorical",
    "CensoredNormal": "censored_normal",
    "Gamma": "gamma",
    "LogNormal": "lognormal",
    "MultivariateNormal": "multivariate_normal",
    "NegativeBinomial": "negative_binomial",
    "Normal": "normal",
    "Poisson": "poisson",
    "StudentT": "student_t",
}
_CRITERIA = ("log_likelihood", "aic", "bic", "icl", "total_weight")


def from_format_1(kind: str, contents: Any) -> dict[str, Any]:
    """The contents of a file that holds a model of this `kind`."""
    if "HME" not in kind and "MLP" not in kind:
        return {"state": _value(contents)}
    parts = dict(contents["dict"])
    parameters, fitted = _value(parts["arguments"]), dict(parts["fitted"]["dict"])
    if "MLP" in kind:
        return {"parameters": parameters, "fit": _value(parts["fitted"])}
    fit = {name.removesuffix("_"): _bare(value) for name, value in fitted.items()}
    fit["model"] = _model(fit, fitted) | {"owner": kind}
    if "Neural" in kind:
        fit = {"fidelity": None, "notes": [], "curve": fit["training_curve"]} | fit
        return {"parameters": parameters, "fit": fit, "structure": _value(fitted["structure_"])}
    fit["criteria"] = {name: fit[name] for name in _CRITERIA} if "bic" in fit else None
    fit["has_relative_weights"], fit["state"]["prior"]["copies"] = False, 1.0
    absent = dict.fromkeys(["n_iter", "converged", "history", "expert_weights"])
    return {"parameters": parameters, "fit": absent | {"growth_path": []} | fit, "structure": None}


def _model(fit: dict[str, Any], fitted: dict[str, Any]) -> dict[str, Any]:
    encoder, target, metadata = fit["encoder"], fit["target"], fit.get("metadata", {})
    schema = encoder["schema"]
    schema["labels"] = [column["name"] for column in schema["columns"] if schema["named"]]
    if "classes" in target:
        target["classes"] = _value(fitted["target_"]["fields"]["classes"])
    extras = dict.fromkeys(fit["fitted_with"]) | metadata.get("roles", {})
    formats = dict(fitted.get("metadata_", {"dict": []})["dict"]).get("formats", {"dict": []})
    for member in fit["ensemble"]:
        _open_gates(member["architecture"], member["params"])
    calibration = {"contraction": fit.get("contraction", 1.0), "sharpness": 1.0, "tilt": 0.0}
    return {
        "encoder": encoder,
        "target": target,
        "family": fit["ensemble"][0]["architecture"]["family"],
        "extras": {"dict": [list(pair) for pair in extras.items()]},
        "trees": fit["ensemble"],
        "calibration": dict.fromkeys(
            ["shift", "log_gain", "log_typical", "log_floor", "low", "high"]
        )
        | calibration,
        **dict.fromkeys(["uncertainty", "forecast", "weight_unit"]),
        "file_format": {"dict": [["columns", formats]]},
    }


def _open_gates(architecture: dict[str, Any], params: dict[str, Any]) -> None:
    """An input's scale did not gate its waves, so it is made large enough to let them pass.

    The layers that read the input make up for that, by powers of 2, which round nothing.
    """
    if not (embedding := params["embedding"]) or not embedding["network"]:
        return
    scale, least = embedding["scale"], 3.0  # From there on, a gate rounds to 1.
    exponent = np.frexp(scale / least)[1] - 1
    embedding["scale"] = np.maximum(np.ldexp(np.abs(scale), -exponent), least)
    factor = np.ldexp(np.sign(scale), exponent)[:, 0]
    for part in ("expert", "gate"):
        inputs = architecture[f"{part}_inputs"]
        seen = factor if inputs is None else factor[sorted(inputs)]
        for layer in params[f"{part}s"][:1]:
            layer["weight"][..., : len(seen)] *= seen


def _bare(data: Any) -> Any:
    """Without the tags, as the schema's records and sequences are written."""
    match data:
        case list():
            return [_bare(item) for item in data]
        case {"tuple": items}:
            return _bare(items)
        case {"dict": pairs}:
            return {key: _bare(item) for key, item in pairs if isinstance(key, str)}
        case {"record": "Tree", "fields": fields}:
            return _bare(fields["children"])
        case {"record": name, "fields": {"n_targets": _} as fields}:
            known = {"name": _FAMILIES[name]} if name in _FAMILIES else {"own": name}
            return known | {"fields": {key: _value(item) for key, item in fields.items()}}
        case {"record": "Embedding" | "Bounds" as name, "fields": fields}:
            added = "table" if name == "Embedding" else "ceiling"
            return {key: _bare(item) for key, item in fields.items()} | {added: None}
        case {"record": "Feature", "fields": fields}:
            return _bare({"dict": list(fields.items())}) | {"expression": {"tuple": []}}
        case {"record": _, "fields": fields}:
            return {key: _bare(item) for key, item in fields.items()}
    return data


def _value(data: Any) -> Any:
    """As the schema writes a value of any kind, which keeps the tags of its collections."""
    match data:
        case list():
            return [_value(item) for item in data]
        case {"record": "Tree"}:
            return {"tree": _bare(data)}
        case {"record": "Spaces", "fields": fields}:
            return {"tuple": _value(list(fields.values()))}
        case {"record": _}:
            return {"family": _bare(data)}
        case dict():
            return {tag: _value(items) for tag, items in data.items()}
    return data
