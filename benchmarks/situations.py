"""Coverage and error of the default estimators in troublesome situations, with the truth known."""

import argparse
import warnings

import numpy as np
from situation_tables import SITUATIONS
from timing import print_header, print_row

from expertree import HMERegressor, NeuralHMERegressor

ESTIMATORS = {"linear": HMERegressor, "neural": NeuralHMERegressor}
SIZES = {"small": 500, "large": 5000}
COVERAGE, ERROR_RATIO = (0.86, 0.94), 1.15


def coverage(d, y):
    """The share of rows in the central 90%, by the randomised probability integral transform.

    That is fair to counts, rounded values and masses at a bound.
    """
    half_step = 0.5 if (y % 1 == 0).all() else 1e-9 * (1 + np.abs(y))
    low, high = d.cdf(y - half_step), d.cdf(y + half_step)
    pit = low + (high - low) * np.random.default_rng(0).random(len(y))
    return np.mean(np.abs(pit - 0.5) < 0.45)


def measure(kind, case, seed):
    """The coverage, the squared error of the mean, and that of a fit to the clean table."""

    def fitted(X, y, extras):
        model = kind(random_state=seed).fit(X, y, **extras or {})
        d = model.predict_distribution(case.new_X, **case.new_extras or {})
        return d, np.mean((d.mean() - case.new_mean) ** 2)

    with warnings.catch_warnings(action="ignore"):
        d, error = fitted(case.X, case.y, case.extras)
        return coverage(d, case.new_y), error, fitted(*case.clean, {})[1] if case.clean else np.nan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--situations", nargs="+", default=list(SITUATIONS))
    parser.add_argument("--estimators", nargs="+", default=list(ESTIMATORS))
    parser.add_argument("--sizes", nargs="+", default=list(SIZES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument(
        "--errors", action="store_true", help="also print the RMS error of the mean"
    )
    arguments = parser.parse_args()
    columns = [(name, size) for name in arguments.estimators for size in arguments.sizes]
    print("The share that 90% intervals cover (the error over that of a fit to the clean table).\n")
    print_header("situation", *(f"{name}, {SIZES[size]:,} rows" for name, size in columns))
    single_runs, n_missed = [], 0
    for situation in arguments.situations:
        cells = []
        for name, size in columns:
            cases = {
                s: SITUATIONS[situation](np.random.default_rng(s), SIZES[size])
                for s in arguments.seeds
            }
            runs = np.array([measure(ESTIMATORS[name], case, seed) for seed, case in cases.items()])
            covered, error, clean_error = runs.mean(axis=0)
            ratio = np.sqrt(error / clean_error)
            text = f"{covered:.1%}" + f" ({ratio:.2f})" * bool(np.isfinite(ratio))
            is_missed = not COVERAGE[0] <= covered <= COVERAGE[1] or ratio > ERROR_RATIO
            cells.append(
                (f"**{text}**" if is_missed else text) + f" {error**0.5:.3g}" * arguments.errors
            )
            single_runs, n_missed = [*single_runs, *runs[:, 0]], n_missed + is_missed
        print_row(situation.replace("_", " "), *cells)
    within = np.mean([COVERAGE[0] <= one <= COVERAGE[1] for one in single_runs])
    print(f"\n{n_missed} cells miss, and are bold. {within:.0%} of single runs cover 86 to 94%.")


if __name__ == "__main__":
    main()
