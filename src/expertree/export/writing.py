"""A model's graph: from its raw columns by name to its prediction and its distribution."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
from onnx import NodeProto, ValueInfoProto, checker, helper

from expertree.core import summaries
from expertree.core.arrays import map_arrays
from expertree.core.ensemble import Components, Member
from expertree.core.families import LOG, Family
from expertree.core.mixture import Batch
from expertree.core.response import Response
from expertree.data.extras import EXTRAS
from expertree.data.schema import UNSEEN, Column
from expertree.data.targets import ClassTarget
from expertree.engine.prediction import in_own_precision
from expertree.export import operations  # noqa: F401
from expertree.export.tensor import ROWS, Graph, Tensor
from expertree.io.atomic import replacing
from expertree.model import Model

OPSETS = {"": 18, "ai.onnx.ml": 2}
HALVINGS = 32
"""Of the bracket of a quantile, which starts up to `WIDEST` spreads beyond the experts."""

WIDEST = 1_000.0


class Export:
    """A graph in the making, with its named inputs and outputs."""

    def __init__(self) -> None:
        self.graph, self._inputs, self._outputs = Graph(), dict[str, Tensor](), dict[str, Tensor]()

    def input(self, name: str, dtype: Any, *shape: int) -> Tensor:
        self._inputs[name] = Tensor(self.graph, name, (ROWS, *shape), np.dtype(dtype))
        return self._inputs[name]

    def cells(self, columns: Sequence[Column]) -> Tensor:
        """The values (columns, m), as `Schema.values` gives them. An empty label is a gap."""
        parts = []
        for column in columns:
            if column.kind != "category":
                parts.append(self.input(column.name, float))
                continue
            codes = {"": np.nan} | {label: float(code) for code, label in enumerate(column.levels)}
            found = self.graph.node(
                "LabelEncoder",
                [self.input(column.name, object)],
                [ROWS],
                np.float32,
                domain="ai.onnx.ml",
                keys_strings=list(codes),
                values_floats=list(codes.values()),
                default_float=float(UNSEEN),
            )
            parts.append(found.astype(float))
        return np.concatenate(parts).reshape(len(parts), ROWS)  # type: ignore[return-value]

    def with_label_table(self, tree: Member) -> Member:
        """With its labels' vectors in the graph, as a tensor cannot index a NumPy array."""
        if (embedding := tree.params.embedding) is None or embedding.table is None:
            return tree
        embedding = embedding._replace(table=self.graph.constant(embedding.table))
        return tree._replace(params=tree.params._replace(embedding=embedding))

    def output(self, name: str, tensor: Any) -> None:
        if name in self._inputs:
            raise ValueError(
                f"The column {name!r} has the name of an output. Rename it, and refit."
            )
        self._outputs[name] = tensor

    def classes(self, classes: np.ndarray, probabilities: Any) -> None:
        is_text = classes.dtype.kind in "OU"
        labels = self.graph.constant(classes.astype(str).astype(object) if is_text else classes)
        self.output("prediction", labels[probabilities.argmax(axis=1)])
        self.output("probabilities", probabilities)

    def write(self, path: str | os.PathLike[str]) -> None:
        nodes: list[NodeProto] = []
        needed = {tensor.name for tensor in self._outputs.values()}
        for node in reversed(self.graph.nodes):
            if node.output[0] in needed:
                nodes.append(node)
                needed.update(node.input)
        ends = [helper.make_node("Identity", [t.name], [n]) for n, t in self._outputs.items()]
        graph = helper.make_graph(
            nodes[::-1] + ends,
            "expertree",
            _declared(self._inputs),
            _declared(self._outputs),
            [constant for constant in self.graph.constants.values() if constant.name in needed],
        )
        model = helper.make_model_gen_version(
            graph,
            opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()],
            producer_name="expertree",
            producer_version=version("expertree"),
        )
        checker.check_model(model, full_check=True)
        with replacing(path) as file:
            file.write(model.SerializeToString())


def write_model(model: Model, path: str | os.PathLike[str], levels: Sequence[float]) -> None:
    """Trace `Model.components`, and all that follows from it."""
    export, family, target = Export(), model.predictive_family, model.target
    model = replace(model, trees=tuple(map(export.with_label_table, model.trees)))
    cells = export.cells(model.encoder.schema.columns)
    extras = {
        role: export.input(column or role, float)
        for role, column in model.extras.items()
        if EXTRAS[role].prediction
    }
    offset, trials = model.offset_of(extras), extras.get("trials")
    known = Response(None, None if trials is None else trials[None])
    batch = Batch(cells, known, None, None if offset is None else offset.T)

    def traced[T](what: str, function: Callable[[], T], advice: str = "") -> T:
        try:
            return function()
        except NotImplementedError as error:
            raise ValueError(
                f"{what} of the {model.family.name} family cannot be exported: {error}.{advice}"
            ) from error

    mean = traced("The mean", lambda: target.decode(model.mean_of(batch, in_own_precision).T))
    mixture = traced("The mixture", lambda: model.components(batch, in_own_precision))
    if isinstance(target, ClassTarget):
        export.classes(target.classes, mean)
        export.output(
            "component_probabilities",
            target.decode(summaries.component_means(family, mixture).transpose(2, 0, 1)),
        )
    else:
        export.output("prediction", mean)
        for name, values in traced(
            "The parameters", lambda: target.parameters(family, mixture)
        ).items():
            export.output(f"component_{name}", values)
    export.output("component_weight", np.exp(mixture.log_weight.T).astype(float))
    if len(levels):
        advice = " Export without quantiles, and compute them from the components' parameters."
        found = traced("Quantiles", lambda: _quantiles(family, mixture, levels), advice)
        export.output("quantiles", target.decode(found.transpose(2, 0, 1)))
    export.write(path)


def write_network(
    network: Member, names: list[str], classes: np.ndarray | None, path: str | os.PathLike[str]
) -> None:
    """The same for an MLP, which has no encoder."""
    export, (shape, params, _) = Export(), network
    batch = Batch(export.cells([Column(name, "number") for name in names]))
    outputs = summaries.mean(shape.family, in_own_precision(shape, params, batch)).T.astype(float)
    is_single = outputs.shape[1] == 1
    if classes is None:
        export.output("prediction", outputs[:, 0] if is_single else outputs)
    elif is_single or shape.family.normalized:
        export.classes(classes, ClassTarget(("y",), classes).decode(outputs))
    else:  # Several labels for each row.
        export.output("prediction", (outputs > 0.5).astype(np.int64))
        export.output("probabilities", outputs)
    export.write(path)


def _quantiles(family: Family, mixture: Components, levels: Sequence[float]) -> Any:
    """(levels, q, m). A graph takes a fixed number of steps, so it bisects on the link's scale."""
    if family.discrete or family.has_classes:
        raise NotImplementedError("its values are discrete")
    log_weight, z, s = map_arrays(lambda part: part.astype(float), mixture[:3])
    reach = family.spreads(s) * (10 if family.link is LOG else WIDEST)
    low, high = (z - reach).min(axis=0)[None], (z + reach).max(axis=0)[None]
    marginal, weight = family.marginal(z, s), np.exp(log_weight)[:, None]
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        below = (weight * marginal.cdf(family.link.inverse(middle)[:, None])).sum(axis=1)
        is_reached = below >= np.reshape(levels, (-1, 1, 1))
        low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
    return family.link.inverse(low)


def _declared(tensors: dict[str, Tensor]) -> list[ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(tensor.dtype),
            ["rows" if size == ROWS else size for size in tensor.shape],
        )
        for name, tensor in tensors.items()
    ]
