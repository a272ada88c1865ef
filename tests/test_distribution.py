"""The predictive distribution against SciPy and numerical integration."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import log_softmax

from expertree.core.ensemble import Components
from expertree.core.families import (
    CensoredNormal,
    Gamma,
    LogNormal,
    MultivariateNormal,
    Normal,
    Poisson,
)
from expertree.data.targets import NumericTarget
from expertree.distribution import Distribution

WEIGHT, Z, S = np.array([0.3, 0.7]), np.array([0.2, 1.8]), np.log([0.25, 0.5])


def one_row(family, center=0.0, spread=1.0, **bounds):
    s = S.reshape(2, 1, 1) if family.n_dispersion else None
    parts = Components(np.log(WEIGHT)[:, None], Z.reshape(2, 1, 1), s)
    target = NumericTarget(("y",), True, np.array([center]), np.array([spread]), **bounds)
    return Distribution(family, parts, target, [1, 1])


@pytest.mark.parametrize(
    ("ours", "experts"),
    [
        (one_row(Normal(), 10, 3), stats.norm(10 + 3 * Z, 3 * np.exp(S))),
        (one_row(LogNormal()), stats.lognorm(np.exp(S), scale=np.exp(Z))),
        (one_row(Gamma()), stats.gamma(np.exp(-2 * S), scale=np.exp(Z + 2 * S))),
    ],
    ids=["normal", "lognormal", "gamma"],
)
def test_every_summary_equals_that_of_the_same_mixture_in_scipy(ours, experts):
    def cdf(t):
        return WEIGHT @ experts.cdf(t)

    mean, y = WEIGHT @ experts.mean(), experts.mean()[1] - 1
    noise, between = WEIGHT @ experts.var(), WEIGHT @ (experts.mean() - mean) ** 2
    assert ours.mean() == pytest.approx(mean)
    assert np.ravel(ours.variance_parts()) == pytest.approx([noise, between])
    assert ours.std() == pytest.approx(np.sqrt(noise + between))
    assert ours.logpdf(y) == pytest.approx(np.log(WEIGHT @ experts.pdf(y)))
    assert ours.cdf(y) == pytest.approx(cdf(y))
    assert ours.sf(40) == pytest.approx(WEIGHT @ experts.sf(40), rel=1e-9, abs=0)
    assert [cdf(end) for end in ours.interval(0.8)] == pytest.approx([0.1, 0.9], abs=1e-9)
    crps = integrate.quad(lambda t: cdf(t) ** 2, -20, y)[0]
    crps += integrate.quad(lambda t: (1 - cdf(t)) ** 2, y, 200)[0]
    assert ours.crps(y) == pytest.approx(crps, rel=1e-5)
    grid = np.linspace(0.01, 20, 40_000)
    assert ours.mode() == pytest.approx(grid[(experts.pdf(grid[:, None]) @ WEIGHT).argmax()], 1e-3)
    draws = ours.sample(3000, random_state=0)[0]
    assert stats.kstest(draws, np.vectorize(cdf)).pvalue > 0.01


def test_counts_have_a_discrete_distribution():
    ours, k = one_row(Poisson()), np.arange(60)
    pmf = stats.poisson(np.exp(Z)).pmf(k[:, None]) @ WEIGHT
    levels = [0.01, 0.3, 0.5, 0.99]
    np.testing.assert_array_equal(ours.quantile(levels)[0], np.searchsorted(pmf.cumsum(), levels))
    assert ours.crps(4) == pytest.approx(((pmf.cumsum() - (k >= 4)) ** 2).sum())
    assert ours.mode() == pmf.argmax()
    assert [ours.pdf(y)[0] for y in (3, 2.5, -1)] == pytest.approx([pmf[3], 0, 0])


def test_a_floor_holds_a_point_mass_but_leaves_no_value_impossible():
    ours = one_row(CensoredNormal(low=(0 - 0.3) / 0.7, resolution=0.1), 0.3, 0.7, low=0.0)
    mass = WEIGHT @ stats.norm(0.3 + 0.7 * Z, 0.7 * np.exp(S)).cdf(0)
    assert ours.cdf(0) == pytest.approx(mass)
    assert ours.cdf(-1e-9) == 0
    assert ours.quantile(mass / 2) == 0
    assert ours.pdf(0) == pytest.approx(mass / 0.07)
    assert np.isfinite(ours.logpdf(-1))
    draws = ours.sample(200_000, random_state=0)
    assert (draws == 0).mean() == pytest.approx(mass, rel=0.15)
    assert (ours.mean(), ours.std()) == pytest.approx((draws.mean(), draws.std()), rel=0.01)


def test_several_targets_are_joint_in_density_and_samples_and_separate_in_quantiles():
    # The innovations are y₁ ~ N(0, 1) and y₂ − 2 y₁ ~ N(0, 1).
    parts = Components(np.zeros((1, 1)), np.zeros((1, 2, 1)), np.array([[[0.0], [0.0], [-2.0]]]))
    target = NumericTarget(("a", "b"), False, np.array([1.0, 5.0]), np.array([1.0, 10.0]))
    ours = Distribution(MultivariateNormal(2), parts, target, [1])
    joint = stats.multivariate_normal([1, 5], [[1, 20], [20, 500]])
    assert ours.logpdf([[2, 9]]) == pytest.approx(joint.logpdf([2, 9]))
    np.testing.assert_allclose(np.cov(ours.sample(50_000, 0)[0].T), joint.cov, rtol=0.03)
    expected = stats.norm([1, 5], np.sqrt([1, 500])).ppf([[0.1], [0.8]])
    np.testing.assert_allclose(ours.quantile([0.1, 0.8])[0], expected)
    np.testing.assert_allclose(ours.mode(), [[1, 5]], atol=1e-6)


@given(st.integers(0, 2**32), st.integers(1, 12), st.sampled_from([1e-9, 0.05, 0.5, 0.9, 1 - 1e-6]))
@settings(max_examples=60, deadline=None, derandomize=True)
def test_quantiles_invert_the_cdf_of_any_mixture(seed, n_components, level):
    rng = np.random.default_rng(seed)
    log_weight = log_softmax(rng.normal(0, 4, (n_components, 50)), axis=0)
    z, s = rng.normal(0, [[[[10]]], [[[3]]]], (2, n_components, 1, 50))
    target = NumericTarget(("y",), True, np.zeros(1), np.ones(1))
    ours = Distribution(Normal(), Components(log_weight, z, s), target, [n_components])
    reached = (np.exp(log_weight) * stats.norm(z, np.exp(s)).cdf(ours.quantile(level))[:, 0]).sum(0)
    np.testing.assert_allclose(reached, level, atol=2e-5 * min(level, 1 - level), rtol=0)


@pytest.mark.parametrize("call", [lambda d: d.quantile(90), lambda d: d.interval(1)])
def test_levels_outside_the_unit_interval_are_refused(call):
    with pytest.raises(ValueError, match="between 0 and 1"):
        call(one_row(Normal()))
