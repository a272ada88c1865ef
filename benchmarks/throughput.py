"""Training speed of a neural HME through `fit`, beside the same model in JAX and in PyTorch."""

from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import torch
from autodiff_peers import jax_trainer, random_layers, torch_train
from timing import geometric_mean, print_header, print_row, warm_seconds

from expertree import NeuralHMERegressor

N_ROWS, N_MEMBERS, GATE_WIDTH = 25_600, 4, 32
SHAPES = [(8, 4, 32, 64, 10), (16, 8, 64, 256, 5), (32, 16, 128, 256, 2)]


def jax_loss(activation, params, X, y):
    (W1, b1), (W2, b2), (W3, b3) = params["experts"]
    (V1, c1), (V2, c2) = params["gate"]
    f = getattr(jax.nn, activation)
    out = f(f(jnp.einsum("bi,kio->kbo", X, W1) + b1) @ W2 + b2) @ W3 + b3
    log_prior = jax.nn.log_softmax(f(X @ V1 + c1) @ V2 + c2)
    log_density = -0.5 * ((y - out[..., 0]) * jnp.exp(-out[..., 1])) ** 2 - out[..., 1]
    return -jax.nn.logsumexp(log_prior + log_density.T, axis=1).mean()


def torch_loss(activation, params, X, y):
    """The experts of all members given are one stack, and so are their gates."""
    f = getattr(torch.nn.functional, activation)

    def network(layers):
        A = X.expand(len(layers[0][0]), -1, -1)
        for W, b in layers[:-1]:
            A = f(torch.baddbmm(b, A, W))
        return torch.baddbmm(layers[-1][1], A, layers[-1][0])

    log_prior = network(params["gate"]).mT.log_softmax(1)
    mean, log_sigma = network(params["experts"]).view(*log_prior.shape, 2).unbind(-1)
    log_density = -0.5 * ((y - mean) * torch.exp(-log_sigma)) ** 2 - log_sigma
    return -(log_prior + log_density).logsumexp(1).mean(1).sum()


def stacked(members):
    def stack(*arrays):
        return np.concatenate(
            [array.reshape(-1, *np.atleast_2d(array).shape[-2:]) for array in arrays]
        )

    return jax.tree.map(stack, *members)


def measure(activation, n_inputs, n_experts, width, batch_size, epochs):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, n_inputs)).astype(np.float32)
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.3, N_ROWS).astype(np.float32)
    ours = NeuralHMERegressor(
        n_experts,
        expert_layers=(width, width),
        gate_layers=(GATE_WIDTH,),
        activation=activation,
        preprocess=False,
        embedding=False,
        objective="likelihood",
        optimizer="adam",
        batch_size=batch_size,
        max_epochs=epochs,
        early_stopping=False,
        n_members=N_MEMBERS,
        random_state=0,
    )
    members = [
        {
            "experts": random_layers([n_inputs, width, width, 2], rng, np.float32, (n_experts,)),
            "gate": random_layers([n_inputs, GATE_WIDTH, n_experts], rng, np.float32),
        }
        for _ in range(N_MEMBERS)
    ]
    for_jax, for_torch = partial(jax_loss, activation), partial(torch_loss, activation)
    in_turn, vmapped = (jax_trainer(for_jax, batch_size, mode) for mode in (False, True))
    runs = [
        lambda: ours.fit(X, y),
        lambda: in_turn(members, X, y, epochs),
        lambda: vmapped(members, X, y, epochs),
        lambda: torch_train(
            for_torch, [stacked([one]) for one in members], X, y, batch_size, epochs
        ),
        lambda: torch_train(for_torch, [stacked(members)], X, y, batch_size, epochs),
    ]
    return [N_ROWS * N_MEMBERS * epochs / warm_seconds(run, repeats=2) for run in runs]


def main():
    print("Thousands of rows a second, warm.\n")
    peers = ["JAX, in turn", "JAX, vmapped", "PyTorch, in turn", "PyTorch, batched"]
    print_header(
        "inputs, experts, width, batch", "activation", "expertree", *peers, "over the fastest"
    )
    ratios = []
    for activation, shape in product(["silu", "relu"], SHAPES):
        speeds = measure(activation, *shape)
        ratios.append(speeds[0] / max(speeds[1:]))
        cells = [f"{speed / 1000:,.0f}" for speed in speeds]
        print_row(", ".join(map(str, shape[:4])), activation, *cells, f"{ratios[-1]:.2f}×")
    print(f"\nGeometric mean: {geometric_mean(ratios):.2f}×")


if __name__ == "__main__":
    main()
