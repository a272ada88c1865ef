"""The default neural model beside boosting, on one fixed split of each table."""

import argparse
from collections import defaultdict

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.metrics import log_loss, mean_pinball_loss, root_mean_squared_error
from tables import CLASSIFICATION, fixed_split, load_table
from timing import geometric_mean, print_header, print_row, processor_seconds

from expertree import NeuralHMEClassifier, NeuralHMERegressor

LEVELS = np.arange(1, 20) / 20

# The least loss on this split of CatBoost 1.2, LightGBM 4.7 (for pinball loss, 19 quantile models),
# NGBoost 0.7 with early stopping and scikit-learn's MLP on scaled inputs, from an earlier run.
# From deliveries on, also of cross-validated ridge or logistic regression, and of RealMLP
# (pytabkit 1.8, at its defaults).
BEST_PEER = {
    "california": {"RMSE": 44856.0, "pinball": 11912.0},
    "insurance": {"RMSE": 5279.1, "pinball": 983.41},
    "airfoil": {"RMSE": 1.6174, "pinball": 0.50058},
    "abalone": {"RMSE": 2.234, "pinball": 0.58511},
    "bike_hourly": {"RMSE": 40.783, "pinball": 10.058},
    "puma32h": {"RMSE": 0.0069322, "pinball": 0.0022896},
    "adult": {"log loss": 0.27088},
    "letter": {"log loss": 0.12418},
    "magic": {"log loss": 0.26974},
    "phoneme": {"log loss": 0.23286},
    "spambase": {"log loss": 0.086027},
    "titanic": {"log loss": 0.43571},
    "deliveries": {"RMSE": 1.875, "pinball": 0.5581},
    "hotel_rates": {"RMSE": 13.757, "pinball": 3.7751},
    "check_times": {"RMSE": 76.613, "pinball": 15.007},
    "saratoga_houses": {"RMSE": 60930.0, "pinball": 15626.0},
    "loan_rates": {"RMSE": 3.6573, "pinball": 1.0521},
    "medical_expenses": {"RMSE": 734.05, "pinball": 62.015},
    "net_assets": {"RMSE": 56.789, "pinball": 7.2552},
    "chemical_yield": {"RMSE": 0.88027, "pinball": 0.30474},
    "colleges": {"RMSE": 13.432, "pinball": 3.8782},
    "sacramento": {"RMSE": 78222.0, "pinball": 22793.0},
    "attrition": {"log loss": 0.37661},
    "lending_club": {"log loss": 0.20413},
    "telecom_churn": {"log loss": 0.40281},
    "taxi_tips": {"log loss": 0.2573},
    "leaves": {"log loss": 0.15155},
    "email": {"log loss": 0.14214},
    "caravan": {"log loss": 0.19412},
    "mortgages": {"log loss": 0.29873},
    "alzheimer": {"log loss": 0.47494},
    "british_vote": {"log loss": 0.7606},
}
GROUPS = {
    "twelve": list(BEST_PEER)[:12],
    "tuning": [*list(BEST_PEER)[12:17], *list(BEST_PEER)[22:27]],
    "untuned": [*list(BEST_PEER)[17:22], *list(BEST_PEER)[27:]],
}


def point_loss(model, X, y):
    if hasattr(model, "predict_proba"):
        return {"log loss": log_loss(y, model.predict_proba(X), labels=model.classes_)}
    return {"RMSE": root_mean_squared_error(y, model.predict(X))}


def pinball(d, y):
    quantiles = zip(LEVELS, d.quantile(LEVELS).T, strict=True)
    return np.mean([mean_pinball_loss(y, found, alpha=level) for level, found in quantiles])


def coverage(d, y):
    """The share of rows in the central 90%, by the randomised probability integral transform."""
    half_step = np.diff(np.unique(y)).min() / 2
    pit = np.random.default_rng(0).uniform(d.cdf(y - half_step), d.cdf(y + half_step))
    return np.mean(abs(pit - 0.5) < 0.45)


def ours(name, X, y, train, test, tree):
    model = (NeuralHMEClassifier if name in CLASSIFICATION else NeuralHMERegressor)(tree)
    took = processor_seconds(lambda: model.set_params(random_state=0).fit(X.iloc[train], y[train]))
    losses, covered = point_loss(model, X.iloc[test], y[test]), ""
    if name not in CLASSIFICATION:
        d = model.predict_distribution(X.iloc[test])
        losses["pinball"], covered = pinball(d, y[test]), f"{coverage(d, y[test]):.1%}"
    return losses, covered, took


def catboost(name, X, y, train, test):
    text = list(X.select_dtypes(exclude="number"))
    X = X.fillna(dict.fromkeys(text, "missing"))
    kind = CatBoostClassifier if name in CLASSIFICATION else CatBoostRegressor
    model = kind(cat_features=text, verbose=False, allow_writing_files=False)
    took = processor_seconds(lambda: model.fit(X.iloc[train], y[train]))
    return point_loss(model, X.iloc[test], y[test]), took


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument(
        "--tables", nargs="+", default=list(GROUPS), help="names of tables or groups"
    )
    parser.add_argument("--tree", type=int, default=4, help="the number of experts")
    parser.add_argument("--alone", action="store_true", help="do not run CatBoost")
    arguments = parser.parse_args()
    columns = ["ours", "CatBoost", "over the best peer", "90% covers", "our CPU s", "CatBoost's"]
    print_header("table", "loss", *columns)
    ratios, times = defaultdict(list), []
    for name in (name for given in arguments.tables for name in GROUPS.get(given, [given])):
        X, y = load_table(arguments.data, name)
        problem = name, X, y.to_numpy(), *fixed_split(len(y))
        losses, covered, took = ours(*problem, arguments.tree)
        theirs, their_time = ({}, np.nan) if arguments.alone else catboost(*problem)
        times.append((took, their_time))
        rest = [covered, f"{took:.1f}", f"{their_time:.1f}"]
        for metric, loss in losses.items():
            peers = [one[metric] for one in (theirs, BEST_PEER.get(name, {})) if metric in one]
            if peers:
                ratios[metric].append(loss / min(peers))
                their_loss = f"{theirs[metric]:.5g}" if metric in theirs else ""
                print_row(
                    name, metric, f"{loss:.5g}", their_loss, f"{ratios[metric][-1]:.3f}", *rest
                )
                rest = [""] * 3
    print()
    for metric, values in ratios.items():
        print(f"{metric}, geometric mean: {geometric_mean(values):.3f}")
    print(f"Processor time over CatBoost's: {geometric_mean([a / b for a, b in times]):.2f}")


if __name__ == "__main__":
    main()
