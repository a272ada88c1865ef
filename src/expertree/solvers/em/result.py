"""What a fit by EM leaves behind."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from expertree.core.linear.layout import Layout
from expertree.core.linear.prior import Prior
from expertree.core.linear.statistics import exact_weight, likelihood_and_entropy
from expertree.model import Model
from expertree.solvers.em.growth import Step
from expertree.solvers.em.iteration import Memory
from expertree.solvers.em.online import Stream
from expertree.solvers.em.problem import Problem
from expertree.solvers.em.uncertainty import Covariance


class SolverState(NamedTuple):
    """Where EM stopped, with its experts in its own order, so that it can go on exactly."""

    layout: Layout
    prior: Prior
    theta: np.ndarray  # (P,)
    memory: Memory | None
    keeps_order: bool  # Whether the caller chose the order of the experts.


class Criteria(NamedTuple):
    """How well a model fits some rows, in the user's units."""

    log_likelihood: float
    aic: float
    bic: float
    icl: float
    total_weight: float

    @staticmethod
    def of(problem: Problem, theta: np.ndarray, n_parameters: int, model: Model) -> Criteria:
        log_likelihood, entropy = problem.total(likelihood_and_entropy, theta[None])[:, 0].tolist()
        n = problem.total_weight
        log_likelihood += log_jacobian(model, problem)
        bic = -2 * log_likelihood + n_parameters * math.log(n)
        return Criteria(
            log_likelihood, 2 * (n_parameters - log_likelihood), bic, bic + 2 * entropy, n
        )


@dataclass(frozen=True)
class LinearFit:
    """A linear model, and all that is known of how it was found.

    A fit that was interrupted, or carried on by online EM, has no figures of its training rows.
    """

    model: Model
    state: SolverState
    n_parameters: int
    stream: Stream | None = None
    n_iter: int | None = None
    converged: bool | None = None
    history: np.ndarray | None = None  # The objective after each iteration of the last run.
    growth_path: tuple[Step, ...] = ()
    criteria: Criteria | None = None
    expert_weights: np.ndarray | None = None
    uncertainty: Covariance | None = None
    has_relative_weights: bool = False  # Standard errors are then always the sandwich's.
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        P = self.state.layout.size
        arrays: list[tuple[np.ndarray, tuple[int, ...]]] = [(self.state.theta, (P,))]
        if self.uncertainty is not None:
            arrays += zip(self.uncertainty, [(P, P), (P, P), (P,), (P,)], strict=True)
        if self.stream is not None:
            shapes = [piece.shape for piece in self.layout.pieces]
            triangles = [(1, J, d * (d + 1) // 2, p * (p + 1) // 2) for J, d, p in shapes]
            arrays += zip(self.stream.curvatures, triangles, strict=True)
        if any(array.shape != shape for array, shape in arrays):
            raise ValueError("its solver's state does not suit its model")

    @cached_property
    def layout(self) -> Layout:
        """Of the tree that predicts, whose experts are in their standard order."""
        return self.state.layout.with_tree(self.model.trees[0].architecture.tree)

    @property
    def theta(self) -> np.ndarray:
        return self.layout.vector(self.model.trees[0].params)


def log_jacobian(model: Model, problem: Problem) -> float:
    """What the log-likelihood gains on the way from the model's units to the user's."""
    weight = problem.total_weight
    if problem.sample.response.side is not None:
        weight = float(problem.total(exact_weight, problem.centre[None]))
    return -weight * float(np.log(model.target.spread).sum())
