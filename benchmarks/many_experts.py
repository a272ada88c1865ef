"""What 64 experts cost beside 8, and a trial of skipping those whose prior is negligible."""

import argparse
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from tables import fixed_split, load_table
from timing import print_header, print_row, seconds, warm_seconds

from expertree import HMERegressor, NeuralHMERegressor
from expertree.core.activations import ACTIVATIONS
from expertree.core.embedding import embedding_forward
from expertree.core.layers import network_forward
from expertree.core.tree import gates_forward

NEGLIGIBLE, BLOCK = 1e-4, 1024


def skipping_seconds(model, X):
    """The time to predict if each expert sees only the rows on which its prior counts."""
    architecture, params, _ = model.model_.trees[0]
    activation = ACTIVATIONS[architecture.activation]
    # Compiled code needs fixed shapes. The mean load flatters it: the busiest expert has more.
    capacity = int(BLOCK * (model.gate_proba(X[:BLOCK]) > NEGLIGIBLE).mean())

    @jax.jit
    def predict(params, X):
        X = embedding_forward(params.embedding, X)[0]
        scores = network_forward(params.gates, activation, X)[-1].Z
        prior = jnp.exp(gates_forward(architecture.tree, scores)[1])
        share, rows = jax.lax.top_k(prior, capacity)
        z = network_forward(params.experts, activation, X.T[rows].mT)[-1].Z[:, 0]
        return jnp.zeros(BLOCK).at[rows].add(share * z)

    blocks = np.split(
        model.model_.encoder.transform(X).T.astype(np.float32), len(X) // BLOCK, axis=1
    )
    return warm_seconds(lambda: jax.block_until_ready([predict(params, b) for b in blocks]), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    X, y = (part.to_numpy() for part in load_table(parser.parse_args().data, "kin8nm"))
    train, test = fixed_split(len(y))
    many_rows = np.tile(X, (8, 1))
    columns = ["test RMSE", "priors over 1e-4", "fit s", "predict s", "skipping, predict s"]
    print_header("experts", "tree", *columns, "fit s on a third of each batch")
    for tree in [(8,), (8, 8)]:
        neural = NeuralHMERegressor(tree, n_members=1, early_stopping=False, batch_size=128)
        for name, model in {"neural": neural, "linear": HMERegressor(tree, n_init=1)}.items():

            def fit(model=model, **settings):
                return seconds(lambda: model.set_params(**settings).fit(X[train], y[train]))

            length = "max_epochs" if model is neural else "max_iter"
            fit(random_state=0, n_jobs=1, **{length: 1})
            took = fit(**{length: 30})
            rmse = np.sqrt(np.mean((model.predict(X[test]) - y[test]) ** 2))
            cells = [f"{rmse:.4f}", f"{(model.gate_proba(X) > NEGLIGIBLE).mean():.0%}"]
            times = [took, warm_seconds(lambda m=model: m.predict(many_rows), 1)]
            if model is neural:
                times.append(skipping_seconds(model, many_rows))
                fit(batch_size=43, max_epochs=1)
                times.append(fit(max_epochs=10))  # As many steps as before.
            print_row(name, tree, *cells, *(f"{time:.3g}" for time in times))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
