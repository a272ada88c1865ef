"""Choosing a linear model's family, by small fits of the ones that its target allows."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from expertree.core import summaries
from expertree.core.families import (
    Beta,
    CensoredNormal,
    Family,
    Gamma,
    Hurdle,
    LogNormal,
    Normal,
)
from expertree.core.linear.layout import Layout
from expertree.core.tree import Tree
from expertree.data.dataset import Dataset
from expertree.data.profile import sample_positions
from expertree.data.support import Support
from expertree.engine.prediction import Compute
from expertree.model import Model
from expertree.solvers.em import fit as em
from expertree.solvers.em.data import BlockMaker
from expertree.solvers.em.result import LinearFit
from expertree.specification import Setup, with_family

TRIAL_ROWS, TRIAL_EXPERTS = 1_500, 3
"""Families differ by far more than these few rows and experts leave in doubt."""

PLAIN_MARGIN = 0.05
"""The log-likelihood for each row that another link must gain, as it changes what slopes mean."""

NEGLIGIBLE_MASS = 1e-3
"""With less than this beyond a natural bound in every training row, no interval reaches it."""


def with_best_family(
    setup: Setup, layout_of: Callable[[Model], Layout], most_experts: int, asked: em.Options
) -> Setup:
    """`setup` is for the normal family, which stays unless it would not respect the support."""
    support = setup.profile.support
    plain, others = _candidates(support)
    index = sample_positions(len(setup.profile.values), TRIAL_ROWS)
    rows = Dataset.holding(setup.profile.partition.take(index), setup.dataset.extras)

    def tried(family: Family, n_experts: int) -> LinearFit:
        model = with_family(setup, family).model
        maker = BlockMaker(model, layout_of(model).with_tree(Tree()), setup.weighting)
        options = em.Options(
            np.random.default_rng(0), tol=1e-5, max_iter=40, n_init=3, inference=False
        )
        options = replace(options, l1=asked.l1, deadline=asked.deadline)
        with warnings.catch_warnings(action="ignore"):
            return em.fit(
                maker, rows, replace(options, max_experts=n_experts if n_experts > 1 else None)
            )

    def loss(fit: LinearFit) -> float:
        assert fit.criteria
        return fit.criteria.bic / (2 * fit.criteria.total_weight)

    if others and (support.has_masses or _leaks((single := tried(plain, 1)).model, setup, support)):
        single = tried(plain, 1) if support.has_masses else single
        losses = {family: loss(tried(family, 1)) for family in others}
        other, n = min(losses, key=losses.__getitem__), min(most_experts, TRIAL_EXPERTS)
        margin = PLAIN_MARGIN * (not support.has_masses)
        if losses[other] < loss(single) - margin and (
            n == 1 or loss(tried(other, n)) < loss(tried(plain, n)) - margin
        ):
            return with_family(setup, other)
    return with_family(setup, plain)


def within_support(fit: LinearFit, setup: Setup, support: Support) -> LinearFit:
    """Normal experts that reach past a natural bound put that mass on it. Their fit is the same."""
    if fit.model.family != Normal() or not _leaks(fit.model, setup, support):
        return fit
    bounded = with_family(setup, CensoredNormal(1, support.low, support.high)).model
    return replace(fit, model=replace(fit.model, target=bounded.target, family=bounded.family))


def _candidates(support: Support) -> tuple[Family, list[Family]]:
    """The family with the identity link, and those with another."""
    if support.has_masses:
        is_amount = support.least == 0 and support.high is None
        hurdles: list[Family] = [Hurdle(base=Gamma()), Hurdle(base=LogNormal())]
        return CensoredNormal(1, support.low, support.high), hurdles if is_amount else []
    if support.low is None or support.least == 0 or support.most == support.high:
        return Normal(), []
    return Normal(), [Gamma(), LogNormal()] if support.high is None else [Beta()]


def _leaks(model: Model, setup: Setup, support: Support) -> bool:
    """Whether normal experts give some training row a fair chance of a value beyond the bounds."""
    rows = setup.sample.take(sample_positions(len(setup.profile.values), TRIAL_ROWS))
    mixture, mass = replace(model, uncertainty=None).mixtures(rows, Compute()), np.zeros(1)
    for bound, beyond in ((support.low, summaries.cdf), (support.high, summaries.sf)):
        if bound is not None:
            mass = mass + beyond(model.family, mixture, model.target.encode([bound]))
    return bool(np.max(mass) > NEGLIGIBLE_MASS)
