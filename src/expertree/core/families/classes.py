"""Experts for class labels. Both give the fused gradient ∂(−log p)/∂z = ŷ − y."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from expertree.core.arrays import Array, log_softmax, namespace, sigmoid, softplus
from expertree.core.families.base import Curvature, Family, diagonal
from expertree.core.families.links import LOGIT


@dataclass(frozen=True)
class Bernoulli(Family):
    """Independent labels in {0, 1}, with P(y = 1) = sigmoid(z)."""

    link = LOGIT
    discrete: ClassVar[bool] = True
    has_classes: ClassVar[bool] = True

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        return (y * z - softplus(z)).sum(axis=1)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, None]:
        return sigmoid(z) - y, None

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        p = sigmoid(z)
        return diagonal(p * (1 - p)), None

    def mean(self, z: Array, s: Array) -> Array:
        return LOGIT.inverse(z)

    def gradient_by_mean(self, z: Array, s: Array, y: Array, H: Array, dz: Array) -> Array:
        p = self.mean(z, s)
        return H[:, None] * np.where(y > 0, -1 / p, 1 / (1 - p))

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ones = y.sum(axis=1)
        return np.log((ones + 0.5) / (y.shape[1] - ones + 0.5)), np.zeros(0)


@dataclass(frozen=True)
class Categorical(Family):
    """One of `n_targets` classes, given one-hot, with probabilities softmax(z)."""

    link = LOGIT  # Of each class against another.
    discrete: ClassVar[bool] = True
    has_classes: ClassVar[bool] = True
    normalized: ClassVar[bool] = True

    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        return (y * log_softmax(z, axis=1)).sum(axis=1)

    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, None]:
        return self.mean(z, s) - y, None

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        p = self.mean(z, s)
        return p[:, None] * (np.eye(self.n_targets)[:, :, None] - p[:, :, None]), None

    def mean(self, z: Array, s: Array) -> Array:
        return namespace(z).exp(log_softmax(z, axis=1))

    def mean_backward(self, z: Array, s: Array, d_mean: Array) -> tuple[Array, None]:
        p = self.mean(z, s)
        return p * (d_mean - (p * d_mean).sum(axis=1, keepdims=True)), None

    def gradient_by_mean(self, z: Array, s: Array, y: Array, H: Array, dz: Array) -> Array:
        return H[:, None] * np.where(y > 0, -1 / self.mean(z, s), 0)

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_count = np.log(y.sum(axis=1) + 0.5)
        return log_count - log_count.mean(), np.zeros(0)
