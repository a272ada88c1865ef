"""The return of an action as a target: its λ-return, and the loss of a tree that predicts it.

Each expert gives a mean z and a log σ for every action, so the return of one action is a mixture
of normals under the gates' priors.
"""

import numpy as np

from expertree.core.arrays import Array, namespace
from expertree.core.families import Family, Normal
from expertree.core.mixture import Forward, Signal
from expertree.core.objectives import likelihood, log_squared_error

LIKELIHOOD_WEIGHT = 0.3
"""Beside log MSE. The means decide the actions, so they count for more than the shape."""


def lambda_returns(
    reward: np.ndarray, discount: np.ndarray, bootstrap: np.ndarray, trace: np.ndarray
) -> np.ndarray:
    """G_t = r_t + γ_t ((1 − c_t) B_t + c_t G_t+1), for arrays (time, sequences).

    B_t estimates the return from the state that step t led to, and the trace c_t says how far the
    recorded sequel stands in for it. The last step has no sequel.
    """
    returns, sequel = np.empty_like(bootstrap), bootstrap[-1]
    for t in reversed(range(len(reward))):
        sequel = bootstrap[t] + trace[t] * (sequel - bootstrap[t])
        returns[t] = sequel = reward[t] + discount[t] * sequel
    return returns


def return_loss(family: Family, values: Forward, Y: Array, share: Array) -> tuple[Array, Signal]:
    """J = log MSE of the mean + a share of E. Y holds the action, the mean's target and a draw.

    The draw comes from the target's distribution, so E is in expectation a cross-entropy, and the
    gates learn from g − h.
    """
    is_taken = namespace(Y).arange(family.n_targets)[:, None] == Y[0]
    z, s = ((scores * is_taken).sum(axis=1, keepdims=True) for scores in (values.z, values.s))
    own = values._replace(z=z, s=s)
    error, of_mean = log_squared_error(Normal(), own, Y[1:2], share)
    E, of_draw = likelihood(Normal(), own, Y[2:], LIKELIHOOD_WEIGHT * share)
    dz, u = of_mean.dz + of_draw.dz, of_mean.u + of_draw.u
    return error + E, Signal(dz * is_taken, of_draw.ds * is_taken, u)


def return_loss_of_experts(
    family: Family, values: Forward, Y: Array, share: Array
) -> tuple[Array, Signal]:
    """The same under gates that do not learn."""
    loss, signal = return_loss(family, values, Y, share)
    return loss, signal._replace(u=0 * signal.u)
