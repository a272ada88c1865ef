"""The UCI regression benchmark: the default NeuralHMERegressor on every standard split."""

import argparse
import time

import numpy as np
from tables import load_table, uci_splits
from timing import print_header, print_row

from expertree import NeuralHMERegressor

TABLES = ["yacht", "energy", "concrete", "wine", "kin8nm", "protein", "power", "naval"]


def one_split(X, y, train, test, seed):
    start = time.process_time()
    model = NeuralHMERegressor(random_state=seed).fit(X[train], y[train])
    seconds = time.process_time() - start
    d = model.predict_distribution(X[test])
    lower, upper = d.interval(0.9)
    rmse = np.sqrt(np.mean((d.mean() - y[test]) ** 2))
    covered = np.mean((lower <= y[test]) & (y[test] <= upper))
    return -d.logpdf(y[test]).mean(), rmse, covered, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--splits", type=int, default=20, help="run only the first so many")
    arguments = parser.parse_args()
    print_header("table", "NLL", "RMSE", "90% interval covers", "CPU seconds a fit")
    for name in arguments.tables:
        X, y = (part.to_numpy() for part in load_table(arguments.data, name))
        splits = uci_splits(len(y), min(arguments.splits, 5 if name == "protein" else 20))
        results = np.array([one_split(X, y, *split, seed) for seed, split in enumerate(splits)])
        nll, rmse, covered, seconds = results.mean(axis=0)
        error = results.std(axis=0, ddof=1) / np.sqrt(len(results))
        print_row(
            name,
            f"{nll:.3f} ± {error[0]:.3f}",
            f"{rmse:.3g} ± {error[1]:.2g}",
            f"{covered:.1%}",
            f"{seconds:.0f}",
        )


if __name__ == "__main__":
    main()
