"""Whether the regimes of the default neural model agree from one seed to another."""

from itertools import combinations

import numpy as np
from boosting import GROUPS
from distillation import ensemble_for, parser_for
from sklearn.metrics import adjusted_rand_score
from tables import fixed_split, load_table
from timing import print_header, print_row

SIMULATED = {
    "switch": lambda X: np.where(X[:, 0] > 0.3, 2 + X[:, 1], -X[:, 2]),
    "three_steps": lambda X: X[:, 1] + 2 * (X[:, 0] > -0.5) - 4 * (X[:, 0] > 0.6),
    "plane": lambda X: X @ [1, -2, 0.5, 0, 0],
    "saddle": lambda X: X[:, 0] * X[:, 1] + 0.5 * X[:, 2] ** 2,
}


def table(folder, name):
    rng = np.random.default_rng(0)
    if name in SIMULATED:
        X = rng.normal(size=(1500, 5))
        return X, SIMULATED[name](X) + rng.normal(0, 0.4, 1500)
    X, y = load_table(folder, name.removesuffix("_shuffled"))
    train = fixed_split(len(y))[0]
    return X.iloc[train], y.to_numpy()[rng.permutation(train) if "_shuffled" in name else train]


def main():
    parser = parser_for(__doc__, [*SIMULATED, "insurance_shuffled", *GROUPS])
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print_header("table", "regimes, by seed", "least agreement", "stability", "first seed")
    for name in (name for given in arguments.tables for name in GROUPS.get(given, [given])):
        X, y = table(arguments.data, name)
        found = [
            ensemble_for(name, X, y, arguments.models, seed).explain(X).regimes
            for seed in range(arguments.seeds)
        ]
        pairs = combinations([regimes.assign(X) for regimes in found], 2)
        print_row(
            name,
            " ".join(str(len(regimes.groups)) for regimes in found),
            f"{min((adjusted_rand_score(*pair) for pair in pairs), default=1):.2f}",
            " ".join(f"{one.stability:.2f}" for one in found if one.stability is not None),
            "; ".join(group.rule for group in found[0].groups) or found[0].headline,
        )


if __name__ == "__main__":
    main()
