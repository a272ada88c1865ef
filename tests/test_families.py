"""One battery for every family, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax

from expertree.core import families as f

M = 6

# Each family, with the distribution that its scores (q, m) and (r, m) stand for.
ORACLES = {
    f.Normal(): lambda z, s: stats.norm(z, np.exp(s)),
    f.StudentT(): lambda z, s: stats.t(1 + np.exp(s[1:]), z, np.exp(s[:1])),
    f.StudentT(df=3.0): lambda z, s: stats.t(3, z, np.exp(s)),
    f.LogNormal(): lambda z, s: stats.lognorm(np.exp(s), scale=np.exp(z)),
    f.Gamma(): lambda z, s: stats.gamma(np.exp(-2 * s), scale=np.exp(z) / np.exp(-2 * s)),
    f.Beta(): lambda z, s: stats.beta(expit(z) * np.exp(-2 * s), expit(-z) * np.exp(-2 * s)),
    f.Poisson(): lambda z, s: stats.poisson(np.exp(z)),
    f.NegativeBinomial(): lambda z, s: stats.nbinom(np.exp(-2 * s), expit(-z - 2 * s)),
    f.Binomial(): lambda z, s: stats.binom(s.astype(int), expit(z)),
}


def scores(family, rng, m=M):
    z = rng.normal(size=(1, family.n_targets, m))
    if isinstance(family, f.Binomial):
        return z, rng.integers(1, 30, (1, 1, m)).astype(float)
    if isinstance(family, f.Beta):  # Wider ones have quantiles that round to 0 or 1.
        return z, rng.normal(-1, 0.4, (1, 1, m))
    return z, rng.normal(-0.5, 1, (1, family.n_dispersion, m)) if family.n_dispersion else None


@pytest.mark.parametrize("family", ORACLES, ids=repr)
@pytest.mark.parametrize("seed", range(3))
def test_density_mean_and_marginal_equal_scipy(family, seed):
    rng = np.random.default_rng(seed)
    z, s = scores(family, rng)
    oracle = ORACLES[family](z[0], None if s is None else s[0])
    y = oracle.ppf(rng.uniform(0.05, 0.95, (1, M)))
    if isinstance(family, f.Binomial):
        family, s = family.given(f.Response(y, s[0])), None
    log_p = oracle.logpmf(y) if family.discrete else oracle.logpdf(y)
    marginal = family.marginal(z, s)

    np.testing.assert_allclose(family.log_density(z, s, y), log_p, rtol=1e-10, atol=1e-11)
    np.testing.assert_allclose(family.mean(z, s)[0], oracle.mean())
    np.testing.assert_allclose(marginal.cdf(y)[0], oracle.cdf(y))
    np.testing.assert_allclose(marginal.sf(y)[0], oracle.sf(y))
    np.testing.assert_allclose(marginal.ppf(0.3)[0], oracle.ppf(0.3))
    np.testing.assert_allclose(marginal.var()[0], oracle.var())
    assert family.sample(z, s, rng).shape == z.shape


@pytest.mark.parametrize("kind", [f.Hurdle, f.ZeroInflated])
def test_excess_zeros_mix_a_point_mass_with_the_base(kind):
    family, counts = kind(base=f.Poisson()), np.arange(60.0)[None]
    z, s = np.full((1, 1, 60), np.log(2.5)), np.full((1, 1, 60), np.log(0.3 / 0.7))
    base = stats.poisson(2.5).pmf(counts[0])
    if kind is f.Hurdle:
        base = np.append(0, base[1:] / base[1:].sum())
    expected = 0.3 * (counts[0] == 0) + 0.7 * base
    np.testing.assert_allclose(np.exp(family.log_density(z, s, counts))[0], expected)
    np.testing.assert_allclose(family.marginal(z, s).cdf(counts)[0, 0], expected.cumsum())
    np.testing.assert_allclose(family.mean(z, s), expected @ counts[0])


@pytest.mark.parametrize(
    "family",
    [*ORACLES, f.MultivariateNormal(3), f.Bernoulli(2), f.Categorical(3)],
    ids=repr,
)
def test_curvature_averages_to_the_variance_of_the_score(family):
    rng, n = np.random.default_rng(0), 100_000
    z, s = scores(family, rng, 1)
    z = np.repeat(z, n, axis=2)
    if isinstance(family, f.Bernoulli):
        y = 1.0 * (rng.random((2, n)) < expit(z[0]))
    elif isinstance(family, f.Categorical):
        y = 1.0 * rng.multinomial(1, softmax(z[0, :, 0]), n).T
    else:
        y = 1.0 * family.sample(z, s, rng)[0]
    pairs = list(zip(family.gradient(z, s, y), family.curvature(z, s, y), strict=True))
    # The t family steps in z by a bound on its curvature instead.
    for gradient, curvature in pairs[isinstance(family, f.StudentT) :]:
        if gradient is not None:
            variance = np.atleast_2d(np.cov(gradient[0]))
            error = np.abs(curvature[0].mean(axis=-1) - variance).max()
            assert error < 0.06 * variance.max()


def test_one_step_of_the_full_covariance_lands_on_the_residuals_own():
    rng, family = np.random.default_rng(0), f.MultivariateNormal(3)
    y, z, s = rng.normal(size=(3, 3)) @ rng.normal(size=(3, 50)), *scores(family, rng, 1)
    gradient = family.gradient(z, s, y)[1].mean(axis=2, keepdims=True)
    step = -np.linalg.solve(family.curvature(z, s, y)[1][..., 0], gradient)
    root = family.covariance_root(family.updated_dispersion(s, step))[0, 0]
    np.testing.assert_allclose(root @ root.T, (y - z[0]) @ (y - z[0]).T / 50)


@pytest.mark.parametrize(
    ("family", "s", "limit", "limit_s"),
    [
        (f.NegativeBinomial(), [-15], f.Poisson(), []),
        (f.StudentT(), [0, 30], f.Normal(), [0]),
    ],
)
def test_families_reach_their_limits_in_single_precision(family, s, limit, limit_s):
    z, y = np.ones((1, 1, 4), np.float32), np.array([[0, 1, 3, 7]], np.float32)
    s, limit_s = (np.array(values, np.float32).reshape(1, -1, 1) for values in (s, limit_s))
    actual = family.log_density(z, s, y)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, limit.log_density(z, limit_s, y), rtol=1e-5)


@pytest.mark.parametrize(
    ("family", "value"),
    [
        (f.LogNormal(), 0),
        (f.Gamma(), -1),
        (f.Poisson(), 1.5),
        (f.NegativeBinomial(), -2),
        (f.Binomial(), 0.5),
    ],
)
def test_impossible_targets_are_refused_and_have_no_density(family, value):
    y = np.array([[1.0, value]])
    with pytest.raises(ValueError, match=f"1 of 2 are not, such as {value}"):
        family.check(y)
    log_p = family.log_density(*scores(family, np.random.default_rng(0), 2), y)[0]
    assert np.isfinite(log_p[0])
    assert log_p[1] == -np.inf
