"""A fitted model, as explanations read it and speak of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from expertree.core import summaries
from expertree.core.ensemble import Components
from expertree.core.mixture import Architecture
from expertree.data.schema import Column
from expertree.data.targets import ClassTarget, NumericTarget
from expertree.distribution import Distribution
from expertree.engine.prediction import Compute
from expertree.engine.rows import Rows
from expertree.explain.inference import Coefficients
from expertree.explain.words import digits_for, number, percent
from expertree.model import Model
from expertree.printing import plain
from expertree.solvers.em.result import LinearFit
from expertree.solvers.sgd.fit import NeuralFit


@dataclass(frozen=True)
class FittedModel:
    """A model with the record of its fit.

    Its *outputs* are the targets' means, or the classes' probabilities.
    """

    fit: LinearFit | NeuralFit
    compute: Compute

    @property
    def model(self) -> Model:
        return self.fit.model

    @property
    def linear(self) -> LinearFit | None:
        """The fit, if it was by EM."""
        return self.fit if isinstance(self.fit, LinearFit) else None

    @property
    def coefficients(self) -> Coefficients | None:
        return Coefficients(self.linear) if self.linear else None

    @property
    def expert_weights(self) -> np.ndarray | None:
        """Each expert's share of the training rows, where the fit kept it."""
        return self.linear.expert_weights if self.linear else None

    @property
    def numeric_target(self) -> NumericTarget:
        assert isinstance(self.model.target, NumericTarget)
        return self.model.target

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.model.encoder.schema.columns

    @property
    def architecture(self) -> Architecture:
        return self.model.trees[0].architecture

    @property
    def has_classes(self) -> bool:
        return isinstance(self.model.target, ClassTarget)

    @property
    def has_segments(self) -> bool:
        """Whether all rows of a subject share one of several experts."""
        is_grouped = self.linear is not None and "groups" in self.model.extras
        return is_grouped and self.architecture.tree.n_leaves > 1

    @property
    def has_networks(self) -> bool:
        params = self.model.trees[0].params
        return len(params.experts) > 1 or params.embedding is not None

    @property
    def linear_weight(self) -> float:
        """The weight of the plain linear model that an ensemble is pooled with."""
        members = self.model.trees
        return sum(one.weight for one in members if one.architecture != self.architecture)

    @property
    def target(self) -> str:
        return ", ".join(map(plain, self.model.target.names))

    @cached_property
    def outputs(self) -> list[object]:
        target = self.model.target
        return target.classes.tolist() if isinstance(target, ClassTarget) else list(target.names)

    def output_name(self, output: int) -> str:
        name = plain(self.outputs[output])
        return f"P({self.target} = {name})" if self.has_classes else name

    def output_position(self, wanted: object) -> int:
        """The position of a target or class. By default the first target, or the last class."""
        if wanted is None:
            return len(self.outputs) - 1 if self.has_classes else 0
        if wanted not in self.outputs:
            raise ValueError(f"output must be one of {self.outputs}, not {wanted!r}.")
        return self.outputs.index(wanted)

    def columns_behind(self, inputs: tuple[int, ...] | None) -> list[int]:
        """The columns that some of the encoder's features come from. None is all features."""
        features = self.model.encoder.features
        return sorted(
            {c for j, f in enumerate(features) if inputs is None or j in inputs for c in f.columns}
        )

    def decoded(self, means: np.ndarray) -> np.ndarray:
        """From the family's means (..., q) to outputs (..., outputs)."""
        return self.model.target.decode(means).reshape(*means.shape[:-1], -1)

    def predict(self, rows: Rows) -> np.ndarray:
        """The whole ensemble's outputs (rows, outputs)."""
        return self.model.mean(rows, self.compute).reshape(rows.n_rows, -1)

    def components(self, rows: Rows, whole: bool = False) -> Components:
        """The representative tree's experts, or those of the `whole` ensemble."""
        return (self.model if whole else self.model.representative).mixtures(rows, self.compute)

    def distribution(self, mixture: Components) -> Distribution:
        family, n_jobs = self.model.predictive_family, self.compute.n_jobs
        return Distribution(family, mixture, self.numeric_target, [len(mixture.z)], n_jobs)

    def expert_means(self, mixture: Components) -> np.ndarray:
        """(rows, experts, q), in the model's units."""
        return summaries.component_means(self.model.family, mixture).transpose(2, 0, 1)

    def expert_outputs(self, mixture: Components) -> np.ndarray:
        """(rows, experts, outputs)."""
        return self.decoded(self.expert_means(mixture))

    def digits(self, output: int) -> int:
        """The significant digits that tell apart predictions of a numeric target."""
        return digits_for(self.numeric_target.center[output], self.numeric_target.spread[output])

    def phrase_parts(self, outputs: np.ndarray) -> list[str]:
        """One prediction in words: the likelier classes, or each target's value."""
        names = [plain(name) for name in self.outputs]
        if self.has_classes:
            first, *others = np.argsort(-outputs, kind="stable")[:3]
            shown = [first, *(c for c in others if outputs[c] >= 0.05)]
            return [f"{names[c]} ({percent(outputs[c])})" for c in shown]
        is_rounding = np.abs(outputs) < 1e-12 * np.abs(self.numeric_target.center)  # Of a zero.
        outputs = np.where(is_rounding, 0, outputs)
        values = [number(value, self.digits(j)) for j, value in enumerate(outputs)]
        return values if len(values) == 1 else [*map("{} = {}".format, names, values, strict=False)]

    def phrase(self, outputs: np.ndarray) -> str:
        return ", ".join(self.phrase_parts(outputs))

    def observation(self, outputs: np.ndarray) -> str:
        """One row's class or targets, in words."""
        return plain(self.outputs[outputs.argmax()]) if self.has_classes else self.phrase(outputs)
