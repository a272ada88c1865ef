"""Two ways to even out the directions of a step for a stack of weight matrices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from expertree.core.arrays import Array, namespace, times_transpose

NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
"""The odd polynomial of Muon (Jordan et al., 2024), which lifts small singular values fastest."""

GRAM_STEPS, GRAM_MEMORY = 4, 0.95
"""Every fourth gradient enters the Gram matrices, which so remember about 80 steps."""

ROOT_STEPS = 64
"""Their roots cost about ten steps, and are taken this often once the first steps are over."""

DAMPING = 0.01
"""Added to each eigenvalue, as a share of their mean. Less would blow up directions of noise."""


def orthogonalized(M: Array) -> Array:
    """Muon: the matrices with their singular values drawn together, and a mean square of 1.

    Newton–Schulz steps usually number five. Three do, from a start that is scaled by the
    Schatten 4-norm, which is closer to the largest singular value than the Frobenius norm is.
    """
    is_tall, (a, b, c) = M.shape[1] > M.shape[2], NEWTON_SCHULZ
    X = M.mT if is_tall else M
    A = times_transpose(X, X)
    norm = ((A * A).sum(axis=(1, 2), keepdims=True) + 1e-30) ** 0.5
    A, X = A / norm, X * norm**-0.5
    for step in range(3):
        A = times_transpose(X, X) if step else A
        X = a * X + (b * A + c * (A @ A)) @ X
    return _of_unit_size(X.mT if is_tall else X)


class Whitening(NamedTuple):
    """Shampoo (Gupta et al., 2018) turns the step M of each matrix into L^(−½) M R^(−½).

    L and R are running sums of G Gᵀ and Gᵀ G, for the gradients G. All are padded to one size and
    stacked, as each array of its own would take a tenth of a second to compile.
    """

    grams: Array  # (sides, K, n, n)
    roots: Array

    @staticmethod
    def like(matrices: Sequence[Array]) -> Whitening:
        sizes = [n for _, _, n in _sides(matrices)]
        K, n = (len(matrices[0]), max(sizes)) if matrices else (0, 0)
        return Whitening(*np.zeros((2, len(sizes), K, n, n), np.float32))

    def updated(self, gradients: Sequence[Array], step: Array) -> Whitening:
        """After the gradients of this step, which counts from 1."""
        from jax import lax
        from jax import numpy as xp

        def gram(position: int, axis: int, n: int) -> Array:
            G, padding = gradients[position], (0, self.grams.shape[-1] - n)
            S = times_transpose(G, G) if axis == 1 else xp.einsum("kin,kim->knm", G, G)
            return xp.pad(S, [(0, 0), padding, padding])

        def added() -> Array:
            return GRAM_MEMORY * self.grams + xp.stack([gram(*side) for side in sides])

        if not (sides := _sides(gradients)):
            return self
        grams = lax.cond((step % GRAM_STEPS == 0) | (step < GRAM_STEPS), added, lambda: self.grams)
        is_due = (step % ROOT_STEPS == 0) | (step == 1) | (step == 4) | (step == 16) | (step == 32)
        sizes = np.array([n for _, _, n in sides], np.float32)[:, None, None]
        return Whitening(
            grams, lax.cond(is_due, lambda: _inverse_root(grams, sizes), lambda: self.roots)
        )

    def applied(self, steps: Sequence[Array]) -> list[Array]:
        """The whitened steps, each with a mean square of 1."""
        steps = list(steps)
        for root, (position, axis, n) in zip(self.roots, _sides(steps), strict=True):
            M, P = steps[position], root[:, :n, :n]
            steps[position] = P @ M if axis == 1 else M @ P
        return list(map(_of_unit_size, steps))


def _sides(matrices: Sequence[Array]) -> list[tuple[int, int, int]]:
    """The position, axis and length of each side but those whose root would cost the most."""
    return [
        (position, axis, M.shape[axis])
        for position, M in enumerate(matrices)
        for axis in (1, 2)
        if M.shape[axis] <= max(64, 2 * min(M.shape[1:]))
    ]


def _inverse_root(S: Array, sizes: Array) -> Array:
    """S^(−½), damped, and up to a factor."""
    xp = namespace(S)
    values, V = xp.linalg.eigh(S, symmetrize_input=False)
    values = xp.maximum(values, 0) * sizes / (values.sum(axis=-1, keepdims=True) + 1e-30)
    return times_transpose(V * (values[..., None, :] + DAMPING) ** -0.5, V)


def _of_unit_size(M: Array) -> Array:
    return M * ((M * M).mean(axis=(1, 2), keepdims=True) + 1e-20) ** -0.5
