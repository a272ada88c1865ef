"""The MLP estimators beside scikit-learn's, PyTorch and JAX with Optax."""

import argparse
import gzip
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn import neural_network
from timing import geometric_mean, print_header, print_row, seconds, warm_seconds

import expertree

# Rows, inputs, hidden layers, outputs, batch size, epochs.
SHAPES = [
    (20_000, 8, (100,), 1, 200, 20),
    (20_000, 16, (64, 64), 1, 32, 10),
    (50_000, 54, (256, 256), 7, 256, 3),
    (30_000, 300, (384, 128), 5, 200, 3),
    (30_000, 784, (512, 256), 10, 256, 2),
]
LIBRARIES = (expertree, neural_network)

FIRST_FIT = """
import time, warnings
from sklearn.datasets import load_iris
from {} import MLPClassifier
warnings.simplefilter("ignore")
for _ in range(3):
    data, start = load_iris(return_X_y=True), time.perf_counter()
    MLPClassifier(random_state=0).fit(*data)
    print(time.perf_counter() - start)
"""


def fit_times(n_rows, n_inputs, hidden, n_outputs, batch_size, epochs, dtype):
    import jax
    import optax
    import torch
    from autodiff_peers import jax_trainer, random_layers, torch_train

    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_inputs)).astype(dtype)
    y = np.sin(X[:, 0]) if n_outputs == 1 else X[:, :n_outputs].argmax(axis=1)
    layers = random_layers([n_inputs, *hidden, n_outputs], rng, dtype)

    def jax_loss(layers, A, y):
        for W, b in layers[:-1]:
            A = jax.nn.relu(A @ W + b)
        Z = A @ layers[-1][0] + layers[-1][1]
        if n_outputs == 1:
            return optax.l2_loss(Z[:, 0], y).mean()
        return optax.softmax_cross_entropy_with_integer_labels(Z, y).mean()

    def torch_loss(layers, A, y):
        for W, b in layers[:-1]:
            A = torch.addmm(b, A, W).relu()
        Z = torch.addmm(layers[-1][1], A, layers[-1][0])
        losses = torch.nn.functional
        return losses.mse_loss(Z[:, 0], y) if n_outputs == 1 else losses.cross_entropy(Z, y)

    name = "MLPRegressor" if n_outputs == 1 else "MLPClassifier"
    settings = {"hidden_layer_sizes": hidden, "batch_size": batch_size, "max_iter": epochs}
    ours, theirs = (getattr(lib, name)(**settings, n_iter_no_change=epochs) for lib in LIBRARIES)
    first = seconds(lambda: ours.fit(X, y))
    times = [
        min(seconds(lambda m=model: m.fit(X, y)) for _ in range(3)) for model in (ours, theirs)
    ]
    times.append(warm_seconds(lambda: torch_train(torch_loss, [layers], X, y, batch_size, epochs)))
    with jax.enable_x64(dtype == np.float64):
        train = jax_trainer(jax_loss, batch_size)
        times.append(warm_seconds(lambda: train([layers], X, y, epochs)))
    return first, *times


def fit(_):
    peers = ["over scikit-learn", "over PyTorch", "over JAX"]
    print_header("rows, inputs, hidden, outputs, batch", "input", "first s", "warm s", *peers)
    for dtype in (np.float32, np.float64):
        ratios = []
        for shape in SHAPES:
            first, warm, *others = fit_times(*shape, dtype)
            ratios.append(np.array(others) / warm)
            cells = [f"{first:.2f}", f"{warm:.2f}", *(f"{r:.2f}×" for r in ratios[-1])]
            print_row(", ".join(map(str, shape[:5])), dtype.__name__, *cells)
        means = [f"{geometric_mean(column):.2f}×" for column in np.transpose(ratios)]
        print_row("geometric mean", dtype.__name__, "", "", *means)


def calls(_):
    print_header("call", "expertree ms", "scikit-learn ms", "speed-up")

    def report(label, ours, theirs):
        print_row(label, f"{1e3 * ours:.4g}", f"{1e3 * theirs:.4g}", f"{theirs / ours:.2f}×")

    scripts = [[sys.executable, "-c", FIRST_FIT.format(lib.__name__)] for lib in LIBRARIES]
    iris = [list(map(float, subprocess.check_output(script).split())) for script in scripts]
    report("`fit`, 150 rows, first in a process", *(times[0] for times in iris))
    report("`fit`, 150 rows, later", *(min(times) for times in iris))

    X = np.random.default_rng(0).normal(size=(1_000_000, 16))
    y = X[:, :3].argmax(axis=1)
    models = [library.MLPClassifier(max_iter=1).fit(X[:2000], y[:2000]) for library in LIBRARIES]

    def each(call, n):
        return [warm_seconds(lambda m=m: [call(m, i) for i in range(n)]) / n for m in models]

    for n_rows, n_calls in [(1, 1000), (1000, 100), (1_000_000, 1)]:
        report(
            f"`predict`, {n_rows:,} rows", *each(lambda m, _, n=n_rows: m.predict(X[:n]), n_calls)
        )
    rows = np.arange(32 * 500).reshape(500, 32)
    report("`partial_fit`, 32 rows", *each(lambda m, i: m.partial_fit(X[rows[i]], y[rows[i]]), 500))


def fashion(folder):
    def read(name, offset):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=offset)

    train, test = (
        (
            read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784) / np.float32(255),
            read(f"{part}-labels-idx1-ubyte.gz", 8),
        )
        for part in ("train", "t10k")
    )
    print_header("library", "test accuracy, seeds 0 to 2", "mean", "seconds a fit")
    for library in LIBRARIES:
        models = [library.MLPClassifier(max_iter=15, random_state=seed) for seed in range(3)]
        took = np.mean([seconds(lambda m=model: m.fit(*train)) for model in models])
        scores = [model.score(*test) for model in models]
        listed = ", ".join(f"{score:.2%}" for score in scores)
        print_row(library.__name__, listed, f"{np.mean(scores):.2%}", f"{took:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["fit", "calls", "fashion"])
    parser.add_argument("--data", type=Path, help="the folder of Fashion-MNIST's four .gz files")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    {"fit": fit, "calls": calls, "fashion": fashion}[arguments.part](arguments.data)
