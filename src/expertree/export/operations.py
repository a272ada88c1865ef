"""The NumPy and SciPy functions that a model's prediction uses, in ONNX's operators."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from expertree.core.families.stirling import HALF_LOG_2PI
from expertree.export.tensor import OPERATIONS, Graph, Tensor

ARITHMETIC = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"},
    **{"negative": "Neg", "absolute": "Abs", "sign": "Sign", "floor": "Floor", "rint": "Round"},
    **{"exp": "Exp", "log": "Log", "sqrt": "Sqrt", "tanh": "Tanh", "sin": "Sin", "cos": "Cos"},
    **{"minimum": "Min", "maximum": "Max"},
}
COMPARISONS = {
    **{"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal", "isnan": "IsNaN"},
    **{"greater": "Greater", "greater_equal": "GreaterOrEqual"},
}


def _graph_of(operands: Sequence[Any]) -> Graph:
    return next(one.graph for one in operands if isinstance(one, Tensor))


def _alike(operands: Sequence[Any], graph: Graph | None = None) -> list[Tensor]:
    """Tensors of one type of float, which ONNX insists on. Constants take the tensors' type."""
    graph = graph or _graph_of(operands)
    floats = [one.dtype for one in operands if isinstance(one, Tensor) and one.dtype.kind == "f"]
    dtype = np.result_type(*floats or [np.dtype(float)])
    return [
        one.astype(dtype) if isinstance(one, Tensor) else graph.constant(one, dtype)
        for one in operands
    ]


def _elementwise(kind: str, dtype: Any, *operands: Any) -> Tensor:
    tensors = _alike(operands)
    shape = np.broadcast_shapes(*(one.shape for one in tensors))
    return tensors[0].graph.node(kind, tensors, shape, dtype or tensors[0].dtype)


OPERATIONS.update({name: partial(_elementwise, kind, None) for name, kind in ARITHMETIC.items()})
OPERATIONS.update({name: partial(_elementwise, kind, bool) for name, kind in COMPARISONS.items()})


def _operation[T: Callable[..., Any]](function: T) -> T:
    OPERATIONS[function.__name__] = function
    return function


@_operation
def where(condition: Any, chosen: Any, otherwise: Any) -> Tensor:
    graph = _graph_of([condition, chosen, otherwise])
    condition = condition if isinstance(condition, Tensor) else graph.constant(condition)
    tensors = [condition, *_alike([chosen, otherwise], graph)]
    shape = np.broadcast_shapes(*(one.shape for one in tensors))
    return graph.node("Where", tensors, shape, tensors[1].dtype)


@_operation
def matmul(A: Any, B: Any) -> Tensor:
    A, B = _alike([A, B])
    shape = *np.broadcast_shapes(A.shape[:-2], B.shape[:-2]), A.shape[-2], B.shape[-1]
    return A.graph.node("MatMul", [A, B], shape, A.dtype)


@_operation
def concatenate(arrays: Sequence[Any], axis: int = 0) -> Tensor:
    tensors = _alike([one for one in arrays if one.shape[axis]])
    shape = list(tensors[0].shape)
    shape[axis] = sum(one.shape[axis] for one in tensors)
    return tensors[0].graph.node("Concat", tensors, shape, tensors[0].dtype, axis=axis)


@_operation
def zeros_like(like: Tensor) -> Tensor:
    graph = like.graph
    shape = graph.node("Shape", [like], [like.ndim], np.int64)
    return graph.node("Expand", [graph.constant(0, like.dtype), shape], like.shape, like.dtype)


@_operation
def clip(x: Tensor, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@_operation
def interp(x: Tensor, knots: np.ndarray, values: np.ndarray) -> Any:
    """The sum of each piece's share of the rise."""
    widths, flat = np.diff(knots), x.reshape(1, -1)
    along = clip(flat - knots[:-1, None], 0, widths[:, None])
    found = values[0] + (np.diff(values) / widths)[None] @ along
    return np.where(np.isnan(flat), flat, found).reshape(x.shape)


@_operation
def ndtr(t: Tensor) -> Any:
    scaled = (t * math.sqrt(0.5)).astype(np.float32)  # Runtimes have no Erf in double precision.
    return (0.5 + 0.5 * _elementwise("Erf", None, scaled)).astype(t.dtype)


@_operation
def stdtr(df: Any, t: Tensor) -> Any:
    """With t = √ν tan θ, Student's density is cos θ to the power ν − 1, which is smooth."""
    nodes, weights = np.polynomial.legendre.leggauss(24)
    df = df + np.zeros_like(t)

    def integral(end: Any) -> Any:
        cosines = np.cos(end[..., None] * (nodes + 1) / 2)
        return end * (weights * cosines ** (df - 1)[..., None]).sum(axis=-1)

    far = np.minimum(7 / np.sqrt(df - 1), math.pi / 2 - 1e-6)
    angle = _elementwise("Atan", None, (t / np.sqrt(df)).astype(np.float32)).astype(t.dtype)
    return 0.5 + 0.5 * integral(clip(angle, -far, far)) / integral(far)


@_operation
def gammaln(x: Tensor) -> Any:
    """Stirling's series, after eight steps of log Γ(x) = log Γ(x + 1) − log x."""
    t = x + 8
    series = (t - 0.5) * np.log(t) - t + HALF_LOG_2PI + (1 / 12 - 1 / (360 * t * t)) / t
    return series - np.log(x[..., None] + np.arange(8)).sum(axis=-1)


@_operation
def inv(T: Tensor) -> Any:
    """Of unit triangular matrices, the only ones in a prediction: a finite geometric series."""
    eye = np.eye(T.shape[-1])
    inverse = 2 * eye - T
    for _ in range(len(eye) - 2):
        inverse = eye + (eye - T) @ inverse
    return inverse


OPERATIONS.update(
    norm=lambda x, axis: np.sqrt((x * x).sum(axis=axis)),
    expit=lambda x: 1 / (1 + np.exp(-x)),
    expm1=lambda x: np.exp(x.astype(float)) - 1,
    log1p=lambda x: np.log(1 + x),
    logaddexp=lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b))),
    ones_like=lambda x: 1 + zeros_like(x),
    remainder=lambda x, period: x - period * np.floor(x / period),
)
