"""The public tables of the benchmarks. docs/accuracy.md says where each is published."""

from pathlib import Path

import numpy as np
import pandas as pd

NOT_FEATURES = {
    "bike_hourly": ["date"],
    "sarcos": [f"torque{n}" for n in range(1, 7)],
    "titanic": ["name", "ticket"],
    "vowel_pb": ["speaker", "repetition"],
}
CLASSIFICATION = {
    "adult",
    "letter",
    "magic",
    "phoneme",
    "spambase",
    "titanic",
    "penguins",
    "vowel_pb",
    *("attrition", "lending_club", "telecom_churn", "taxi_tips", "leaves"),
    *("email", "caravan", "mortgages", "alzheimer", "british_vote"),
}


def load_table(folder, name):
    """The features and the target, which is the last column of NAME.csv or NAME.csv.gz."""
    path = next(Path(folder).rglob(f"{name}.csv*"))
    table = pd.read_csv(path).drop(columns=NOT_FEATURES.get(name, []))
    return table.iloc[:, :-1], table.iloc[:, -1]


def fixed_split(n_rows):
    """The first 80% of one fixed permutation trains."""
    return np.split(np.random.RandomState(0).permutation(n_rows), [int(0.8 * n_rows)])


def uci_splits(n_rows, n_splits):
    """The standard splits of the UCI regression benchmark."""
    random = np.random.RandomState(1)
    return [np.split(random.permutation(n_rows), [round(0.9 * n_rows)]) for _ in range(n_splits)]
