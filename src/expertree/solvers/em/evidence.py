"""How much the rows can tell: the design effect, the criterion for a tree, and what that leaves."""

import numpy as np

from expertree.core.linear.statistics import expect
from expertree.core.predictive import Uncertainty
from expertree.solvers.em.online import Stream
from expertree.solvers.em.problem import Problem

FEWEST_DOF = 1.05
"""A t distribution needs more than one degree of freedom to have a mean."""


@np.errstate(all="ignore")
def design_effect(problem: Problem, theta: np.ndarray) -> float:
    """How many times more the sample's score varies than it would among independent rows.

    Five copies of each row give 5, and so do about five visits of subjects who differ. Unequal
    relative weights raise it too. Rows that repeat by design leave it at 1.
    """
    block, clusters = problem.sample, problem.clusters
    if block.bounds is not None or (clusters is None and block.relative is None):
        return 1.0
    z, s, _, _, H = expect(problem.layout, theta[None], block)
    dz = problem.layout.model.family.given(block.response).gradient(z, s, block.Y)[0]
    scores, weight = (
        np.nan_to_num((H * dz).sum(axis=0)),
        1.0 if block.weight is None else block.weight,
    )
    squares = weight * scores**2
    if not (total := squares.sum()) > 0:
        return 1.0
    if clusters is None:
        return max(1.0, float((squares * block.relative).sum() / total))
    sums = np.array([np.bincount(clusters, weight * score) for score in scores])
    # The fit has absorbed some of what clusters differ by.
    absorbed = min(problem.n_parameters / sums.shape[1], 0.5)
    return max(1.0, 1 + float((sums**2).sum() / total - 1) / (1 - absorbed))


def penalty(problem: Problem, counts: np.ndarray, effect: float) -> float:
    """BIC's P log n, with Hurvich and Tsai's correction for experts that have few rows.

    Rows count 1 / `effect` each. `counts` (K,) are those of the experts.
    """
    layout, rows = problem.layout, counts / effect
    bic = problem.n_parameters * np.log(max(rows.sum(), 2))
    sizes = np.array([piece.index.size for piece in layout.pieces])
    of_experts = sizes[[piece.role != "gate" for piece in layout.pieces]].sum() / sizes.sum()
    own = problem.n_parameters * of_experts / len(rows) / layout.model.family.n_targets
    spare = np.maximum(rows - own - 1, 0.1)
    return float(bic + (2 * own * (own + 1) / spare).sum() * layout.model.family.n_targets)


def coefficient_uncertainty(problem: Problem, stream: Stream, effect: float) -> Uncertainty | None:
    """The covariance of each expert's slopes given its rows, and the rows that are left for σ.

    With one normal expert and no prior, a new row then has the t distribution of the textbook.
    """
    layout, piece = problem.layout, problem.layout.pieces[0]
    if layout.model.family.has_classes:
        return None
    K, q, p = piece.shape
    information = piece.matrices(stream.curvatures[0])[0] / effect
    precision = piece.free_matrices((information + problem.prior.precision(layout, piece))[None])[0]
    covariance = np.linalg.pinv(
        problem.without_held(piece, precision, 0), rtol=1e-12, hermitian=True
    )
    if piece.tied:
        own = piece.index.reshape(K, -1)
        covariance = covariance[0][own[:, :, None], own[:, None]]
    used = np.einsum("kij,kij->k", covariance, information) / q  # The trace of the hat matrix.
    rows = stream.counts[0] / effect
    of_effects = problem.n_effects / q / stream.counts.sum()  # Their leverage on an average row.
    used = used + of_effects * rows
    if layout.model.scale == "shared":
        used, rows = (np.full(K, values.sum()) for values in (used, rows))
    dof = np.maximum(rows - used, FEWEST_DOF)
    if not layout.has_spread:
        rows = dof = np.full(K, np.inf)
    blocks = np.einsum("kjajb->kjab", covariance.reshape(K, q, p, q, p))
    values, vectors = np.linalg.eigh(blocks)
    roots = np.sqrt(values.clip(0))[..., None] * vectors.mT
    none = np.zeros((q, 0))
    inflation = (1 + of_effects) * np.maximum(rows, dof) / dof if layout.has_spread else None
    return Uncertainty(dof, none, none, roots, inflation)
