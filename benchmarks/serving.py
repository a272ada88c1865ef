"""Prediction beside CatBoost, on frames with text: the ensemble, its distilled tree and ONNX.

Run distillation.py first, with the same folder of models.
"""

from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from catboost import CatBoostClassifier, CatBoostRegressor
from distillation import parser_for
from tables import CLASSIFICATION, fixed_split, load_table
from timing import print_header, print_row, warm_seconds

import expertree

SIZES = {1: 200, 1_000: 20, 200_000: 1}  # Rows, and the calls of which the quickest counts.


def interval(model, X):
    return model.predict_distribution(X).interval(0.9)


def onnx_feed(X, text):
    return {
        name: X[name].fillna("").astype(str).to_numpy(object)
        if name in text
        else X[name].to_numpy(float)
        for name in X
    }


def main():
    arguments = parser_for(__doc__, ["california", "adult", "magic", "check_times"]).parse_args()
    print_header("ms", "rows", "CatBoost", "ensemble", "distilled", "its interval", "its ONNX")
    for name in arguments.tables:
        X, y = load_table(arguments.data, name)
        text, (train, _) = list(X.select_dtypes(exclude="number")), fixed_split(len(y))
        filled, has_classes = X.fillna(dict.fromkeys(text, "missing")), name in CLASSIFICATION
        peer = (CatBoostClassifier if has_classes else CatBoostRegressor)(
            cat_features=text, verbose=False, allow_writing_files=False
        )
        if (kept := Path(arguments.models, f"{name}.cbm")).exists():
            peer.load_model(kept)
        else:
            peer.fit(filled.iloc[train], y.iloc[train]).save_model(kept)
        models = [expertree.load(kept.with_name(f"{name}{end}.npz")) for end in ("", "-distilled")]
        models[1].export(graph := kept.with_suffix(".onnx"))
        session = onnxruntime.InferenceSession(graph)
        for size, repeats in SIZES.items():
            rows = np.random.default_rng(0).integers(len(X), size=size)
            own = X.iloc[rows]
            calls = [
                partial(peer.predict, filled.iloc[rows]),
                *(partial(model.predict, own) for model in models),
                None if has_classes else partial(interval, models[1], own),
                partial(session.run, ["prediction"], onnx_feed(own, text)),
            ]
            times = [f"{1e3 * warm_seconds(call, repeats):.3g}" if call else "" for call in calls]
            print_row(name, size, *times)
        print_row(name, f"{graph.stat().st_size / 1000:.0f} kB of ONNX", *[""] * 5)


if __name__ == "__main__":
    main()
