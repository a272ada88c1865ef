"""`Tensor`: an array that computes nothing, and records each NumPy operation as an ONNX node."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

ROWS = 1_000_003
"""Stands for the number of rows in every shape. It is a prime that is no size within a model."""

OPERATIONS: dict[str, Callable[..., Any]] = {}
"""What each NumPy or SciPy function does to tensors, under its name."""


class Graph:
    """The nodes and constants so far. An operation that is asked for again is not repeated."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[object, TensorProto] = {}
        self._known: dict[object, str] = {}

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        array = np.asarray(value, dtype)
        key = (
            array.dtype,
            array.shape,
            tuple(array.flat) if array.dtype == object else array.tobytes(),
        )
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f" c{len(self.constants)}")
        return Tensor(self, self.constants[key].name, array.shape, array.dtype)

    def node(
        self, kind: str, inputs: Sequence[Tensor], shape: Sequence[int], dtype: Any, **settings: Any
    ) -> Tensor:
        names = [one.name for one in inputs]
        if (key := repr((kind, names, settings))) not in self._known:
            # The space keeps these names apart from those of the user's columns.
            self._known[key] = f" n{len(self.nodes)}"
            self.nodes.append(helper.make_node(kind, names, [self._known[key]], **settings))
        return Tensor(self, self._known[key], tuple(shape), np.dtype(dtype))


class Tensor(NDArrayOperatorsMixin):
    """A value in a graph. NumPy's dispatch hands it every function that it is given to."""

    def __init__(self, graph: Graph, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.graph, self.name, self.shape, self.dtype = graph, name, shape, dtype
        self.ndim, self.size = len(shape), math.prod(shape)

    def __array_namespace__(self) -> Any:
        return np

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        options.pop("out", None)  # After `a += b`, the name is simply bound to the result.
        return self.__array_function__(function, (), inputs, options)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        if function.__name__ not in OPERATIONS:
            raise NotImplementedError(f"ONNX has no operator for {function.__name__}")
        return OPERATIONS[function.__name__](*inputs, **options)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise NotImplementedError("it needs a function that ONNX lacks")

    def __bool__(self) -> bool:
        raise NotImplementedError("it branches on the values of its rows")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Tensor:
        parts = list(index) if isinstance(index, tuple) else [index]
        n_named = sum(part is not None and part is not ... for part in parts)
        rest = [slice(None)] * (self.ndim - n_named)
        parts = [one for part in parts for one in (rest if part is ... else [part])]
        result, axis = self, 0
        for part in parts:
            before, after = result.shape[:axis], result.shape[axis + 1 :]
            if part is None:
                result = result.reshape(*before, 1, *result.shape[axis:])
            elif not (isinstance(part, slice) and part == slice(None)):
                if not isinstance(part, Tensor):
                    positions = np.arange(result.shape[axis])[part]
                    if np.array_equal(positions, np.arange(result.shape[axis])):
                        axis += 1
                        continue
                    part = self.graph.constant(positions, np.int64)
                shape = *before, *part.shape, *after
                result = self.graph.node("Gather", [result, part], shape, self.dtype, axis=axis)
                axis += part.ndim - 1
            axis += 1
        return result

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Tensor:
        if self.dtype == dtype:
            return self
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.node("Cast", [self], self.shape, dtype, to=to)

    def reshape(self, *sizes: Any) -> Tensor:
        shape = np.broadcast_to(0, self.shape).reshape(*sizes).shape
        if shape == self.shape:
            return self
        asked = self.graph.constant([-1 if n and not n % ROWS else n for n in shape], np.int64)
        return self.graph.node("Reshape", [self, asked], shape, self.dtype, allowzero=0)

    def transpose(self, *order: int) -> Tensor:
        shape = [self.shape[axis] for axis in order]
        if [n for n in shape if n > 1] == [n for n in self.shape if n > 1] and len(
            {n for n in shape if n > 1}
        ) == sum(n > 1 for n in shape):
            return self.reshape(*shape)
        return self.graph.node("Transpose", [self], shape, self.dtype, perm=order)

    @property
    def T(self) -> Tensor:
        return self.transpose(*reversed(range(self.ndim)))

    @property
    def mT(self) -> Tensor:
        return self.transpose(*range(self.ndim - 2), self.ndim - 1, self.ndim - 2)

    def sum(self, axis: int, keepdims: bool = False) -> Tensor:
        return self._reduced("ReduceSum", axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> Tensor:
        return self._reduced("ReduceMax", axis, keepdims)

    def min(self, axis: int, keepdims: bool = False) -> Tensor:
        return self._reduced("ReduceMin", axis, keepdims)

    def argmax(self, axis: int) -> Tensor:
        shape = np.delete(self.shape, axis).tolist()
        return self.graph.node("ArgMax", [self], shape, np.int64, axis=axis, keepdims=0)

    def _reduced(self, kind: str, axis: int, keepdims: bool) -> Tensor:
        shape, axes = list(self.shape), self.graph.constant([axis], np.int64)
        shape[axis % self.ndim : axis % self.ndim + 1] = [1] * keepdims
        return self.graph.node(kind, [self, axes], shape, self.dtype, keepdims=int(keepdims))
