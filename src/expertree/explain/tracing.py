"""One forward and backward pass, with every matrix in view."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from expertree.core.arrays import log_softmax, map_arrays
from expertree.core.layers import Dense, LayerGradients, LayerValues, Network, input_gradient
from expertree.core.mixture import Forward, backward, blend, forward
from expertree.core.objectives import sample_shares
from expertree.core.tree import Tree
from expertree.data.tables import ColumnLike, TableLike
from expertree.docstrings import documented


class LayerTrace(NamedTuple):
    """One layer. A name that starts with d is the gradient of J, the mean loss."""

    X: np.ndarray
    W: np.ndarray
    b: np.ndarray
    Z: np.ndarray
    A: np.ndarray
    dA: np.ndarray
    dZ: np.ndarray
    dW: np.ndarray
    db: np.ndarray
    dX: np.ndarray


class ExpertTrace(NamedTuple):
    """One expert. E is a sample's own loss."""

    y: np.ndarray
    dE_dy: np.ndarray
    layers: tuple[LayerTrace, ...]


class GateTrace(NamedTuple):
    """One gate. s, g, h and ∂E/∂s have a row for each child."""

    s: np.ndarray
    g: np.ndarray
    h: np.ndarray
    output: np.ndarray
    dE_ds: np.ndarray


@dataclass(frozen=True, repr=False)
class Trace:
    """All arrays of one pass. `gates` is keyed by the path from the root, which is ()."""

    loss: float
    Y_hat: np.ndarray
    dY_hat: np.ndarray
    experts: tuple[ExpertTrace, ...]
    gates: dict[tuple[int, ...], GateTrace]
    gate_layers: tuple[LayerTrace, ...]
    embedding_layers: tuple[LayerTrace, ...]  # Stacked: one tiny network for each number.
    sample_axis: int

    @property
    def layers(self) -> tuple[LayerTrace, ...]:
        """The layers of a plain network, which is its only expert."""
        if len(self.experts) > 1:
            raise AttributeError("This model has several experts: use experts[k].layers.")
        return self.experts[0].layers

    def arrays(self) -> dict[str, np.ndarray]:
        """Every array, under the expression that reaches it."""
        named = {"Y_hat": self.Y_hat, "dY_hat": self.dY_hat}
        for place, record in self._records():
            fields = record._asdict().items()
            named |= {f"{place}.{name}": array for name, array in fields if name != "layers"}
        return named

    def __repr__(self) -> str:
        lines = [("array", "shape", "norm", "")]
        notes = {f"{place}.dZ": self._dead_units(record) for place, record in self._records()}
        for name, array in self.arrays().items():
            norm = f"{np.linalg.norm(array.ravel()):.3e}"
            lines.append((name, " × ".join(map(str, array.shape)), norm, notes.get(name, "")))
        names, shapes = (max(len(line[column]) for line in lines) for column in (0, 1))
        rows = (f"{a:{names}}  {b:{shapes}}  {c:9}  {d}".rstrip() for a, b, c, d in lines)
        return "\n".join([f"J = {self.loss:.6g}", *rows])

    def _records(self) -> Iterator[tuple[str, Any]]:
        yield from _numbered("embedding_layers", self.embedding_layers)
        for place, expert in _numbered("experts", self.experts):
            prefix = f"{place}." if len(self.experts) > 1 else ""
            yield from _numbered(f"{prefix}layers", expert.layers)
            yield place, expert
        yield from _numbered("gate_layers", self.gate_layers)
        yield from ((f"gates[{path}]", gate) for path, gate in self.gates.items())

    def _dead_units(self, record: Any) -> str:
        """How many units pass almost nothing back, for any of these samples."""
        if not isinstance(record, LayerTrace):
            return ""
        arrives, passes = (np.abs(d).max(axis=self.sample_axis) for d in (record.dA, record.dZ))
        dead = int((passes < 1e-4 * arrives).sum())
        if dead:
            return f"{dead} of {passes.size} units dead or saturated"
        return "gradient has vanished" if passes.max() < 1e-8 else ""


@documented
def trace(
    model: BaseEstimator,
    X: TableLike,
    y: ColumnLike,
    samples: str = "columns",
    **extras: ColumnLike,
) -> Trace:
    """Run the training code once on X and y, in float64, and keep all that it computes.

    J is the mean of E = −log p(y|x) for an HME, and an MLP's own loss without its penalty. An
    ensemble is traced through its representative tree. Inputs and targets are in the model's
    units, after encoding.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this library.
    {X}
    {y}
    samples : {"columns", "rows"}, default="columns"
        With "rows", every matrix is transposed.
    {extras}

    Returns
    -------
    Trace
        Printed, it lists each array's shape and norm.
    """
    if samples not in ("columns", "rows"):
        raise ValueError(f"samples must be 'columns' or 'rows', not {samples!r}.")
    (architecture, params, _), objective, batch = model._training_problem(X, y, **extras)
    params, family = map_arrays(np.float64, params), architecture.family.given(batch.response)
    values = forward(architecture, params, batch)
    loss, signal = objective(family, values, batch.Y, sample_shares(batch)[0])
    gradients = backward(architecture, params, batch, values, signal)

    m, q = batch.X.shape[1], family.n_targets
    means, H = family.mean(values.z, values.s), np.ones((1, m))
    if architecture.tree.children:
        H = -m * signal.u
    with np.errstate(all="ignore"):  # Training skips ∂E/∂y, which can overflow.
        dE_dy = family.gradient_by_mean(values.z, values.s, batch.Y, H, m * signal.dz)
    experts = []
    for k in range(len(means)):
        *hidden, last = _layers(params.experts, values.experts, gradients.experts, k)
        A, dA = np.vstack([means[k], last.A[q:]]), np.vstack([dE_dy[k] / m, last.dA[q:]])
        experts.append(ExpertTrace(means[k], dE_dy[k], (*hidden, last._replace(A=A, dA=dA))))
    gates = {}
    if params.gates:
        gates = dict(_gates(architecture.tree, values, means, H, m * gradients.gates[-1].dZ))
    embedding = params.embedding.network if params.embedding else ()

    def laid_out(nest: Any) -> Any:
        return map_arrays(lambda array: array.mT, nest) if samples == "rows" else nest

    return Trace(
        float(loss),
        laid_out(blend(values.log_prior, means)),
        laid_out(dE_dy.sum(axis=0) / m),
        laid_out(tuple(experts)),
        {path: laid_out(gate) for path, gate in gates.items()},
        laid_out(_layers(params.gates, values.gates, gradients.gates)),
        laid_out(_layers(embedding, values.embedding, gradients.embedding)),
        -1 if samples == "columns" else -2,
    )


def _layers(
    network: Network,
    values: Sequence[LayerValues],
    gradients: Sequence[LayerGradients],
    k: int | None = None,
) -> tuple[LayerTrace, ...]:
    """The layers of a network, or of the k-th in a stack."""
    layers = []
    for dense, (X, Z, A, _), (dA, dZ, d_dense) in zip(network, values, gradients, strict=True):
        arrays = [X, *dense, Z, A, dA, dZ, *d_dense]
        X, W, b, *rest = [a[k] if k is not None and a.ndim == 3 else a for a in arrays]
        Z, A, dA, dZ, dW, db = rest
        layers.append(LayerTrace(X, W, b, Z, A, dA, dZ, dW, db, input_gradient(Dense(W, b), X, dZ)))
    return tuple(layers)


def _gates(
    tree: Tree, values: Forward, means: np.ndarray, H: np.ndarray, dE_ds: np.ndarray
) -> Iterator[tuple[tuple[int, ...], GateTrace]]:
    H_child, H_parent = tree.below_edge @ H, tree.below_parent @ H
    g = np.exp(values.log_share)
    # Where a node's posterior underflows, the target says nothing about its children.
    h = np.divide(H_child, H_parent, out=g.copy(), where=H_parent > 0)
    inner = [(path, leaves) for path, node, leaves in tree.nodes if node.children]
    for (path, leaves), edges in zip(inner, tree.gates, strict=True):
        output = blend(log_softmax(values.log_prior[leaves], axis=0), means[leaves])
        yield path, GateTrace(values.gates[-1].Z[edges], g[edges], h[edges], output, dE_ds[edges])


def _numbered(name: str, records: Sequence[Any]) -> list[tuple[str, Any]]:
    return [(f"{name}[{n}]", record) for n, record in enumerate(records)]
