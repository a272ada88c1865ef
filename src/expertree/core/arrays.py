"""What lets one function serve NumPy and JAX."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np

type Array = Any
"""A NumPy or JAX array. The two share no base class, and naming JAX's would import it."""


def namespace(array: Array) -> Any:
    """The module that computes on `array`: `numpy` or `jax.numpy`."""
    return np if type(array) is np.ndarray else array.__array_namespace__()


def special(array: Array) -> Any:
    """The special functions that compute on `array`: SciPy's or JAX's."""
    return import_module("scipy.special" if namespace(array) is np else "jax.scipy.special")


def times_transpose(A: Array, B: Array) -> Array:
    """A Bᵀ. Given a transposed stack, XLA would copy it before multiplying."""
    return A @ B.mT if type(B) is np.ndarray else namespace(B).einsum("...ik,...jk->...ij", A, B)


def joined_rows(A: Array, B: Array) -> Array:
    """The rows of the stack A, and then those of B.

    XLA does not vectorise what leads up to a concatenation, so products join a few rows.
    """
    n, total = A.shape[1], A.shape[1] + B.shape[1]
    if type(A) is np.ndarray or total > 8:
        return namespace(A).concatenate([A, B], axis=1)
    eye = np.eye(total, dtype=A.dtype)
    return eye[:, :n] @ A + eye[:, n:] @ B


def sums_by_index(index: Array, values: Array, like: Array) -> Array:
    """The gradient of `like[index]`: each row is the sum of the `values` that have its index."""
    sums = namespace(values).zeros_like(like)
    if type(sums) is not np.ndarray:
        return sums.at[index].add(values)
    np.add.at(sums, index, values)
    return sums


def logsumexp(values: Array, axis: int) -> Array:
    """log Σ exp(values), without overflow. The summed axis stays, with length 1."""
    xp = namespace(values)
    peak = values.max(axis=axis, keepdims=True)
    return peak + xp.log(xp.exp(values - peak).sum(axis=axis, keepdims=True))


def log_softmax(scores: Array, axis: int) -> Array:
    return scores - logsumexp(scores, axis)


def sigmoid(scores: Array) -> Array:
    # Unlike 1 / (1 + exp(-z)), this form cannot overflow.
    return 0.5 + 0.5 * namespace(scores).tanh(0.5 * scores)


def softplus(scores: Array) -> Array:
    if isinstance(scores, np.ndarray):  # NumPy's logaddexp takes one element at a time.
        return np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
    return namespace(scores).logaddexp(scores, 0.0)


def map_arrays(function: Callable[..., Array], first: Any, *others: Any) -> Any:
    """Apply `function` to the matching arrays of nested tuples, keeping the nesting and Nones."""
    if first is None:
        return None
    if not isinstance(first, tuple):
        return function(first, *others)
    parts = [map_arrays(function, *group) for group in zip(first, *others, strict=True)]
    return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)


def named_arrays(nest: Any, path: str = "") -> Iterator[tuple[str, Array]]:
    """The arrays of nested tuples, each with a name such as "experts.0.weight"."""
    if isinstance(nest, tuple):
        for name, part in zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True):
            yield from named_arrays(part, f"{path}.{name}" if path else str(name))
    elif nest is not None:
        yield path, nest


def flatten(nest: Any) -> Array:
    """All arrays of nested tuples as one vector."""
    arrays = [array.reshape(-1) for _, array in named_arrays(nest)]
    return namespace(arrays[0]).concatenate(arrays)


def unflatten(vector: Array, like: Any) -> Any:
    """Undo `flatten`. With NumPy the arrays are views of `vector`."""
    end = 0

    def take(array: Array) -> Array:
        nonlocal end
        end += array.size
        return vector[end - array.size : end].reshape(array.shape)

    return map_arrays(take, like)
