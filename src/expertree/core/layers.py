"""Feed-forward networks: each forward function has its backward function under it.

A network may be a stack of K equal networks. Its arrays then have a leading axis of length K,
and one batched product serves them all.
"""

from collections.abc import Sequence
from typing import NamedTuple

from expertree.core.activations import Activation
from expertree.core.arrays import Array, times_transpose


class Dense(NamedTuple):
    """The parameters of one layer, or their gradients."""

    weight: Array  # W (l, n)
    bias: Array  # b (l, 1)


Network = tuple[Dense, ...]


class LayerValues(NamedTuple):
    """What one layer computed on the way forward."""

    X: Array  # (n, m)
    Z: Array  # (l, m)
    A: Array  # (l, m)
    mask: Array | None  # (l, m) dropout: the next layer sees A ⊙ mask


class LayerGradients(NamedTuple):
    """What one layer computed on the way back."""

    dA: Array  # (l, m)
    dZ: Array  # (l, m)
    dense: Dense


def dense_forward(layer: Dense, X: Array) -> Array:
    """Z = W X + b."""
    W, b = layer
    if W.shape[-1] == 1:  # An outer product, which matrix routines are slow at.
        return W * X + b
    if W.ndim > X.ndim:  # The stack shares its input, so one tall product does it.
        K, units, n = W.shape
        return (W.reshape(K * units, n) @ X).reshape(K, units, X.shape[1]) + b
    return W @ X + b


def dense_backward(X: Array, dZ: Array) -> Dense:
    """∂J/∂W = ∂J/∂Z Xᵀ, and ∂J/∂b is the sum of ∂J/∂Z over samples."""
    if dZ.ndim > X.ndim:
        K, units, m = dZ.shape
        dW = (dZ.reshape(K * units, m) @ X.T).reshape(K, units, X.shape[0])
    elif X.shape[-2] == 1:  # A product with a vector, which matrix routines are slow at.
        dW = (dZ * X).sum(axis=-1, keepdims=True)
    else:
        dW = times_transpose(dZ, X)
    return Dense(dW, dZ.sum(axis=-1, keepdims=True))


def input_gradient(layer: Dense, X: Array, dZ: Array) -> Array:
    """∂J/∂X = Wᵀ ∂J/∂Z, summed over a stack that shares its input."""
    W = layer.weight
    if W.ndim > X.ndim:
        K, units, n = W.shape
        return W.reshape(K * units, n).T @ dZ.reshape(K * units, X.shape[1])
    return W.mT * dZ if W.shape[-2] == 1 else W.mT @ dZ


def network_forward(
    network: Network, activation: Activation, X: Array, masks: Sequence[Array] = ()
) -> list[LayerValues]:
    """A = g(W X + b) through the hidden layers. The last layer stays linear.

    `masks` holds one dropout mask for each hidden layer, with entries 0 or 1 / P(keep).
    """
    values = []
    for depth, layer in enumerate(network[:-1]):
        Z = dense_forward(layer, X)
        A = activation.value(Z)
        mask = masks[depth] if masks else None
        values.append(LayerValues(X, Z, A, mask))
        X = A if mask is None else A * mask
    Z = dense_forward(network[-1], X)
    values.append(LayerValues(X, Z, Z, None))
    return values


def network_backward(
    network: Network, activation: Activation, values: Sequence[LayerValues], dZ: Array
) -> list[LayerGradients]:
    """From ∂J/∂Z of the last layer back to the first, by ∂J/∂Z = ∂J/∂A ⊙ g′(Z)."""
    gradients = [LayerGradients(dZ, dZ, dense_backward(values[-1].X, dZ))]
    for depth in range(len(network) - 2, -1, -1):
        X, Z, A, mask = values[depth]
        dA = input_gradient(network[depth + 1], A, dZ)
        if mask is not None:
            dA = dA * mask
        dZ = dA * activation.slope(Z, A)
        gradients.append(LayerGradients(dA, dZ, dense_backward(X, dZ)))
    return gradients[::-1]


def parameter_gradients(gradients: Sequence[LayerGradients]) -> Network:
    """∂J/∂W and ∂J/∂b of every layer, in the shape of the network."""
    return tuple([layer.dense for layer in gradients])
