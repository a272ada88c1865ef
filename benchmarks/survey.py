"""Every public method and command at 1, 1,000 and 1,000,000 rows, beside its nearest peer."""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from timing import print_header, print_row, seconds

import expertree

SIZES = (1, 1_000, 1_000_000)
N_TRAINING = 3_000


def table(n_rows, seed):
    """Eight columns and two regimes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 8))
    y = np.where(X[:, 0] + rng.normal(0, 0.3, n_rows) > 0, X[:, 1] + 2, -X[:, 2])
    return X, y + rng.normal(0, 0.3, n_rows)


def first_and_warm(call, *arguments):
    """Milliseconds for a first call and for a later one."""
    first = seconds(lambda: call(*arguments))
    warm = min(seconds(lambda: call(*arguments)) for _ in range(int(min(200, 1 + 0.2 / first))))
    return " / ".join(f"{float(f'{1e3 * time:.3g}'):,g}" for time in (first, warm))


def on_rows(label, call, sizes=SIZES):
    cells = [first_and_warm(call, *table(n, 1)) if n in sizes else "" for n in SIZES]
    print_row(label, *cells)


def predictions():
    from catboost import CatBoostRegressor
    from ngboost import NGBRegressor
    from sklearn.linear_model import LinearRegression

    X, y = table(N_TRAINING, 0)
    neural, linear = expertree.NeuralHMERegressor(random_state=0), expertree.HMERegressor(2)
    catboost = CatBoostRegressor(verbose=False, allow_writing_files=False)
    ngboost, least_squares = NGBRegressor(verbose=False), LinearRegression()
    for model in (neural, linear, catboost, ngboost, least_squares):
        model.fit(X, y)

    print_header("ms, first / warm", *(f"{n:,} rows" for n in SIZES))
    for name, m in {"neural": neural, "linear": linear}.items():
        on_rows(f"{name} `predict`", lambda X, y, m=m: m.predict(X))
        on_rows(f"{name} 90% interval", lambda X, y, m=m: m.predict_distribution(X).interval(0.9))
        on_rows(f"{name} `gate_proba`", lambda X, y, m=m: m.gate_proba(X))
        on_rows(f"{name} `posterior_proba`", m.posterior_proba)
        on_rows(f"{name} `predict_experts`", lambda X, y, m=m: m.predict_experts(X))
    on_rows("`outside_training_range`", lambda X, y: neural.outside_training_range(X))
    on_rows("CatBoost `predict`", lambda X, y: catboost.predict(X))
    on_rows("NGBoost 90% interval", lambda X, y: ngboost.pred_dist(X).dist.interval(0.9))
    on_rows("LinearRegression `predict`", lambda X, y: least_squares.predict(X))

    held = {n: neural.predict_distribution(table(n, 1)[0]) for n in SIZES}
    for name in ("mean", "std", "mode", "sample"):
        on_rows(f"neural distribution: `{name}`", lambda X, y, f=name: getattr(held[len(y)], f)())
    for name in ("logpdf", "cdf", "crps"):
        on_rows(f"neural distribution: `{name}`", lambda X, y, f=name: getattr(held[len(y)], f)(y))
    on_rows("neural `explain`", lambda X, y: str(neural.explain(X, y)), SIZES[1:])
    on_rows("neural `trace`", lambda X, y: expertree.trace(neural, X, y), SIZES[:2])
    on_rows("neural `partial_fit`", neural.partial_fit, SIZES[:2])
    on_rows("linear `partial_fit`", linear.partial_fit)


def fits():
    from catboost import CatBoostRegressor

    models = {
        "`NeuralHMERegressor()`": expertree.NeuralHMERegressor(random_state=0),
        "`HMERegressor()`": expertree.HMERegressor(random_state=0),
        "`CatBoostRegressor()`": CatBoostRegressor(verbose=False, allow_writing_files=False),
    }
    print_header("seconds to `fit`", "1,000 rows, first", "1,000 rows, warm", "1,000,000 rows")
    for name, model in models.items():
        tables = (table(n, 0) for n in (1_000, 1_000, 1_000_000))
        print_row(name, *(f"{seconds(lambda m=model, t=t: m.fit(*t)):.3g}" for t in tables))


def commands():
    command = Path(sys.executable).with_name("expertree")
    with tempfile.TemporaryDirectory() as folder:

        def run(words):
            return seconds(lambda: subprocess.run([command, *words.split()], **quietly))

        quietly = {"cwd": folder, "check": True, "capture_output": True}
        os.environ["XDG_CACHE_HOME"] = folder  # No code has been compiled yet.
        for n in SIZES:
            X, y = table(n, n)
            pl.DataFrame(X).with_columns(y=y).write_csv(f"{folder}/{n}.csv", float_precision=5)
        print_header("seconds, as a new process", *(f"{n:,} rows" for n in SIZES))
        print_row("`--help`", f"{min(run('--help') for _ in range(3)):.2f}", "", "")
        for model in ("neural", "linear"):
            times = [run(f"fit 1000.csv --target y --model {model} --out m.npz") for _ in range(2)]
            print_row(f"`fit`, {model}, first / again", "", "{:.1f} / {:.1f}".format(*times), "")
            for verb, options in [("predict", "--interval 0.9"), ("evaluate", ""), ("explain", "")]:
                times = [f"{run(f'{verb} m.npz {n}.csv {options}'):.1f}" for n in SIZES]
                print_row(f"`{f'{verb} {options}'.strip()}`, {model}", *times)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (predictions, fits, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    warnings.simplefilter("ignore")
    parts[parser.parse_args().part]()
