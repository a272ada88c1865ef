"""The default recipe with one part taken out at a time, on samples of the tuning tables."""

import argparse
import warnings
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
from boosting import pinball, point_loss
from joblib import Parallel, delayed
from tables import CLASSIFICATION, load_table
from timing import geometric_mean, print_header, print_row

from expertree import NeuralHMEClassifier, NeuralHMERegressor
from expertree.solvers.sgd import optimizers, recipe
from expertree.solvers.sgd.ensemble import EnsembleRun
from expertree.solvers.sgd.stopping import Patience

# The table, its training rows, and the columns of noise that are added.
SHORT = [
    *[("bike_hourly", 600, 0), ("loan_rates", 400, 0), ("puma32h", 600, 0), ("abalone", 200, 0)],
    *[("insurance", 400, 0), ("saratoga_houses", 200, 40), ("california", 400, 40)],
    *[("adult", 1200, 0), ("magic", 400, 0), ("titanic", 500, 0), ("telecom_churn", 300, 40)],
    ("attrition", 500, 0),
]
LONG = [("california", 4000, 0), ("hotel_rates", 3000, 0), ("phoneme", 3000, 0), ("magic", 3000, 0)]


def without_pilots(plan, job):
    yield EnsembleRun(plan, job, Patience(is_relative=plan.model.family.has_classes))


# The tables on which a part acts, then arguments, and values in expertree.solvers.sgd.
VARIANTS = {
    "one member": (SHORT, {"n_members": 1}, {}),
    "one expert": (SHORT, {"tree": 1}, {}),
    "no embedding": (SHORT, {"embedding": False}, {}),
    "likelihood alone": (SHORT, {"objective": "likelihood"}, {}),
    "no calibration": (SHORT, {"calibrate": False}, {}),
    "no sparsity penalty": (SHORT, {}, {"recipe.MAX_SPARSITY": 0.0}),
    "no weight decay": (SHORT, {}, {"pilot.FEW_ROWS_DECAY": 0.0}),
    "no running average": (SHORT, {}, {"recipe.AVERAGE_SPAN": 0.0}),
    "no linear member": (SHORT, {}, {"ridge.MAX_ROWS": 0}),
    "Muon for Shampoo": (
        SHORT,
        {},
        {"recipe.OPTIMIZERS": recipe.OPTIMIZERS | {"auto": optimizers.muon}},
    ),
    "plain Adam": (SHORT, {"optimizer": "adam"}, {}),
    "no pilot runs": (LONG, {}, {"fit.planned_runs": without_pilots}),
}


def losses(folder, table, seed, arguments, values):
    name, n_rows, n_noise = table
    (X, y), rng = load_table(folder, name), np.random.default_rng(seed)
    X = X.assign(**{f"noise {j}": rng.normal(size=len(X)) for j in range(n_noise)})
    train, test = np.split(rng.permutation(len(y))[: n_rows + 2000], [n_rows])
    kind = NeuralHMEClassifier if name in CLASSIFICATION else NeuralHMERegressor
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for place, value in values.items():
            stack.enter_context(patch(f"expertree.solvers.sgd.{place}", value))
        model = kind(random_state=seed, **arguments).fit(X.iloc[train], y.iloc[train])
        X, y = X.iloc[test], y.to_numpy()[test]
        found = point_loss(model, X, y)
        if "RMSE" in found:
            found["pinball"] = pinball(model.predict_distribution(X[:500]), y[:500])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[7])
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS))
    options, metrics, whole = parser.parse_args(), ["RMSE", "pinball", "log loss"], {}

    def run(tables, *changes):
        cases = [(table, seed) for table in tables for seed in options.seeds]
        return Parallel(-1)(delayed(losses)(options.data, *case, *changes) for case in cases)

    print_header("loss over the whole recipe's", *metrics)
    for variant in options.variants:
        tables, *changes = VARIANTS[variant]
        if (key := tuple(tables)) not in whole:
            whole[key] = run(tables, {}, {})
        pairs = list(zip(run(tables, *changes), whole[key], strict=True))
        ratios = ([a[metric] / b[metric] for a, b in pairs if metric in a] for metric in metrics)
        print_row(variant, *(f"{geometric_mean(some):.3f}" for some in ratios))


if __name__ == "__main__":
    main()
