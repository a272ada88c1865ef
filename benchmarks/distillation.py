"""The distilled tree beside its ensemble, on the fixed split of each table."""

import argparse
from collections import defaultdict
from pathlib import Path

from boosting import GROUPS, coverage, pinball, point_loss
from tables import CLASSIFICATION, fixed_split, load_table
from timing import geometric_mean, print_header, print_row, processor_seconds

import expertree


def ensemble_for(name, X, y, folder, seed=0):
    """The default model, which is kept in `folder` for the next run."""
    path = Path(folder, f"{name}{f'-{seed}' if seed else ''}.npz")
    if not path.exists():
        kind = "NeuralHMEClassifier" if name in CLASSIFICATION else "NeuralHMERegressor"
        getattr(expertree, kind)(random_state=seed).fit(X, y).save(path)
    return expertree.load(path)


def parser_for(description, tables):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", required=True)
    parser.add_argument("--models", required=True, help="a folder in which fitted models are kept")
    parser.add_argument("--tables", nargs="+", default=tables, help="names of tables or groups")
    return parser


def judged(model, X, y):
    losses, covered = point_loss(model, X, y), ""
    if "RMSE" in losses:
        d = model.predict_distribution(X)
        losses["pinball"], covered = pinball(d, y), f"{coverage(d, y):.1%}"
    return losses, covered


def main():
    arguments, ratios = parser_for(__doc__, list(GROUPS)).parse_args(), defaultdict(list)
    print_header("table", "loss over the ensemble's", "90% covers", "ensemble's", "R²", "CPU s")
    for name in (name for given in arguments.tables for name in GROUPS.get(given, [given])):
        X, y = load_table(arguments.data, name)
        (train, test), y, made = fixed_split(len(y)), y.to_numpy(), []
        ensemble = ensemble_for(name, X.iloc[train], y[train], arguments.models)
        took = processor_seconds(lambda: made.append(ensemble.distill(X.iloc[train])))  # noqa: B023
        made[0].save(Path(arguments.models, f"{name}-distilled.npz"))
        (ours, covered), (theirs, their_cover) = (
            judged(model, X.iloc[test], y[test]) for model in (made[0], ensemble)
        )
        for metric in ours:
            ratios[metric].append(ours[metric] / theirs[metric])
        shown = " / ".join(f"{ratios[metric][-1]:.3f}" for metric in ours)
        print_row(name, shown, covered, their_cover, f"{made[0].fidelity_:.3f}", f"{took:.1f}")
    for metric, values in ratios.items():
        print(f"{metric}: geometric mean {geometric_mean(values):.3f}, worst {max(values):.3f}")


if __name__ == "__main__":
    main()
