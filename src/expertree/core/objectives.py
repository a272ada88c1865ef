"""Objectives J. Each turns a forward pass into a signal for the one backward pass."""

from collections.abc import Callable, Sequence

from expertree.core.arrays import Array, map_arrays, namespace
from expertree.core.families import LOG, Family
from expertree.core.layers import Dense
from expertree.core.mixture import (
    Architecture,
    Batch,
    Forward,
    Params,
    Signal,
    backward,
    blend,
    forward,
    posterior,
)

Objective = Callable[[Family, Forward, Array, Array], tuple[Array, Signal]]
"""(family, forward pass, targets, each sample's share of the batch) → (J, signal)."""

ACCURACY_WEIGHT = 2.0
"""The weight of log MSE beside the likelihood. Less loses RMSE, and more loses likelihood."""

MIN_SQUARED_ERROR = 1e-6
"""Added to the MSE of standardised targets, so that an exact fit has a finite gradient."""


def output_signal(family: Family, values: Forward, means: Array, d_output: Array) -> Signal:
    """The signal for any loss of ŷ, given ∂J/∂ŷ (q, m).

    ∂J/∂y_ℓ = π_ℓ ∂J/∂ŷ goes on through the family's link, and u_ℓ = ⟨∂J/∂y_ℓ, y_ℓ⟩.
    """
    d_means = namespace(means).exp(values.log_prior)[:, None] * d_output
    dz, ds = family.mean_backward(values.z, values.s, d_means)
    return Signal(dz, ds, (d_means * means).sum(axis=1))


def likelihood(family: Family, values: Forward, Y: Array, share: Array) -> tuple[Array, Signal]:
    """J = mean E, where E = −log p(y|x). Then ∂E/∂z_ℓ = H_ℓ ∂(−log p_ℓ)/∂z_ℓ and u = −H."""
    log_likelihood, H = posterior(values.log_prior, family.log_density(values.z, values.s, Y))
    H = H * share
    dz, ds = family.gradient(values.z, values.s, Y)
    signal = Signal(H[:, None] * dz, None if ds is None else H[:, None] * ds, -H)
    return -(share * log_likelihood).sum(), signal


def squared_error(family: Family, values: Forward, Y: Array, share: Array) -> tuple[Array, Signal]:
    """J = mean ½ ‖ŷ − y‖²."""
    means = family.mean(values.z, values.s)
    error = blend(values.log_prior, means) - Y
    return 0.5 * (share * error * error).sum(), output_signal(family, values, means, share * error)


def poisson_deviance(
    family: Family, values: Forward, Y: Array, share: Array
) -> tuple[Array, Signal]:
    """J = mean (y log(y/ŷ) − y + ŷ) for one expert with ŷ = exp(z). y need not be whole."""
    xp, z = namespace(values.z), values.z
    error = xp.exp(z) - Y
    deviance = Y * (xp.log(xp.where(Y > 0, Y, 1)) - z) + error
    return (share * deviance).sum(), Signal(share * error, None, -share[None])


def log_squared_error(
    family: Family, values: Forward, Y: Array, share: Array
) -> tuple[Array, Signal]:
    """J = Σ log MSE over the targets. As with E, halving the errors always gains the same."""
    means = family.mean(values.z, values.s)
    error = blend(values.log_prior, means) - Y
    mse = (share * error * error).sum(axis=1, keepdims=True) + MIN_SQUARED_ERROR
    signal = output_signal(family, values, means, 2 * share * error / mse)
    return namespace(mse).log(mse).sum(), signal


def relative_deviance(
    family: Family, values: Forward, Y: Array, share: Array
) -> tuple[Array, Signal]:
    """J = mean (log(ŷ + c) + (y + c) / (ŷ + c)), which is least where ŷ is the mean of y.

    It is the gamma deviance, and the small c keeps it finite at y = 0.
    """
    means = family.mean(values.z, values.s)
    c = 1.0 if family.discrete else 0.01 * (share * Y).sum(axis=1, keepdims=True) + 1e-30
    shifted = blend(values.log_prior, means) + c
    ratio = (Y + c) / shifted
    signal = output_signal(family, values, means, share * (1 - ratio) / shifted)
    return (share * (namespace(Y).log(shifted) + ratio)).sum(), signal


def mixed(family: Family, values: Forward, Y: Array, share: Array) -> tuple[Array, Signal]:
    """J = mean E + 2 log MSE, with the relative deviance in place of log MSE under a log link.

    On E alone, experts widen σ over hard rows and stop fitting them, and an expert with a tiny
    prior and a huge mean costs nothing.
    """
    E, first = likelihood(family, values, Y, share)
    accuracy = relative_deviance if family.link is LOG else log_squared_error
    error, second = accuracy(family, values, Y, share)
    sums = (a if b is None else a + ACCURACY_WEIGHT * b for a, b in zip(first, second, strict=True))
    return E + ACCURACY_WEIGHT * error, Signal(*sums)


def sample_shares(batch: Batch) -> tuple[Array, Array]:
    """Each sample's share of the batch's weight (m,), and that weight."""
    m = batch.X.shape[1]
    if batch.weight is None:
        return namespace(batch.Y).full(m, 1 / m, batch.X.dtype), m
    total = batch.weight.sum()
    total = total + (total == 0)
    return batch.weight / total, total


def loss_and_gradient(
    model: Architecture,
    objective: Objective,
    params: Params,
    batch: Batch,
    masks: Sequence[Array] = (),
    l2: Array | None = None,
    draws_back: bool = False,
) -> tuple[Array, Params]:
    """J and its gradient on one batch. `l2` adds ½ l2 ‖W‖² / (the batch's weight) for experts.

    `draws_back` is that of `backward`.
    """
    share, total = sample_shares(batch)
    values = forward(model, params, batch, masks)
    loss, signal = objective(model.family.given(batch.response), values, batch.Y, share)
    if batch.response.entry is not None:  # E gains the log probability of having entered.
        entered = batch.response.at_entry(batch.Y)
        E, own = likelihood(model.family.given(entered), values, entered.value, share)
        loss, signal = loss - E, map_arrays(lambda a, b: a - b, signal, own)
    gradient = backward(model, params, batch, values, signal, draws_back).params
    if l2 is None:
        return loss, gradient
    strength = l2 / total
    penalty = 0.5 * strength * sum((W * W).sum() for W, _ in params.experts)
    layers = zip(gradient.experts, params.experts, strict=True)
    experts = tuple(Dense(dW + strength * W, db) for (dW, db), (W, _) in layers)
    return loss + penalty, gradient._replace(experts=experts)
