"""Families that users write or give arguments to, and `check_family`."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, special, stats

from expertree import HMERegressor, NeuralHMERegressor, check_family
from expertree.core import families as f

rng = np.random.default_rng(0)
X = rng.normal(size=(1500, 1))
SCORE = 1 + 0.5 * X[:, 0]
SMALL = {"tree": 2, "expert_layers": 4, "gate_layers": (), "n_members": 2, "random_state": 0}


@dataclass(frozen=True)
class Exponential(f.Family):
    def log_density(self, z, s, y):
        return -(z + y * np.exp(-z)).sum(axis=1)

    def gradient(self, z, s, y):
        return 1 - y * np.exp(-z), None


@dataclass(frozen=True)
class ByRate(f.Family):
    def log_density(self, z, s, y):
        return (z - y * np.exp(z)).sum(axis=1)

    def gradient(self, z, s, y):
        return y * np.exp(z) - 1, None


@dataclass(frozen=True)
class Rayleigh(f.Family):
    def log_density(self, z, s, y):
        return (np.log(2 * y) - 2 * z - (y * np.exp(-z)) ** 2).sum(axis=1)

    def gradient(self, z, s, y):
        return 2 - 2 * (y * np.exp(-z)) ** 2, None


@dataclass(frozen=True)
class Gumbel(f.Family):
    def log_density(self, z, s, y):
        return (z - y - np.exp(z - y)).sum(axis=1)

    def gradient(self, z, s, y):
        return np.exp(z - y) - 1, None


@pytest.mark.parametrize(
    ("family", "truth"),
    [
        (Exponential(), stats.expon(scale=np.exp(SCORE))),
        (ByRate(), stats.expon(scale=np.exp(-SCORE))),
        (Rayleigh(), stats.weibull_min(2, scale=np.exp(SCORE))),
        (Gumbel(), stats.gumbel_r(SCORE + 3)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_two_methods_are_enough_to_predict_the_mean_under_any_link(family, truth):
    levels = (X[:, 0].argsort().argsort() + 1) * 0.5 * (5**0.5 - 1) % 1  # Evenly spread along x.
    model = HMERegressor(1, family=family).fit(X, truth.ppf(levels))
    ratio = pickle.loads(pickle.dumps(model)).predict(X) / truth.mean()
    assert np.abs(ratio - 1).mean() < 0.01


@pytest.mark.parametrize("kind", [HMERegressor(1, alpha=0), NeuralHMERegressor(**SMALL)])
def test_a_familys_bounds_are_in_the_users_units(kind):
    y = np.maximum(12 + 4 * X[:, 0] + 2 * np.random.default_rng(1).normal(size=len(X)), 8)
    model = kind.set_params(family=f.CensoredNormal(low=8)).fit(X, y)
    d = model.predict_distribution([[-1.0], [-1.7], [1.0]])
    np.testing.assert_allclose(d.cdf(8)[::2], [0.5, 0], atol=0.07)
    assert d.quantile(0.1)[:2].tolist() == [8, 8]
    assert d.mean()[2] == pytest.approx(16, abs=0.3)
    if isinstance(model, HMERegressor):

        def tobit(theta):
            latent = stats.norm(theta[0] + theta[1] * X[:, 0], np.exp(theta[2]))
            return -np.where(y == 8, latent.logcdf(8), latent.logpdf(y)).sum()

        best = optimize.minimize(tobit, [12, 4, 1])
        assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-3)


def test_named_parameters_are_in_the_users_units():
    y = 1000 + 30 * X[:, 0] + 5 * stats.t(4).rvs(len(X), random_state=0)
    model = HMERegressor(1, family="student_t").fit(X, y)
    found = {k: v.item() for k, v in model.predict_distribution([[1.0]]).parameters().items()}
    assert found == pytest.approx({"weight": 1, "mu": 1030, "sigma": 5, "df": 4}, rel=0.15)
    assert found["mu"] == pytest.approx(1030, abs=0.6)


@pytest.mark.parametrize(
    "family",
    [*(kind() for kind in f.REGRESSION_FAMILIES.values()), f.MultivariateNormal(3), f.Bernoulli(),
     f.Categorical(3), f.CensoredNormal(1, -0.5, 1.0), Exponential(), Rayleigh(), Gumbel()],
    ids=repr,
)  # fmt: skip
def test_right_families_pass_their_check(family):
    assert max(check_family(family).values()) < 1e-4


@pytest.mark.parametrize(
    ("method", "slip", "message"),
    [
        ("gradient", lambda self, z, s, y: (np.exp(z) - 2 * y, None), "gradient in z"),
        ("log_density", lambda self, z, s, y: (y * z - np.exp(z))[:, 0], "total probability"),
        ("log_density", lambda self, z, s, y: y * z - special.gammaln(y + 1), "shape"),
        ("mean", lambda self, z, s: z, "mean by"),
        ("marginal", lambda self, z, s: stats.poisson(2 * np.exp(z)), "marginal"),
    ],
)
def test_the_check_names_a_slip(method, slip, message):
    with pytest.raises(ValueError, match=message):
        check_family(type("Slipped", (f.Poisson,), {method: slip})())


@pytest.mark.parametrize("family", ["normal", "student_t"])
def test_the_linear_member_does_not_depend_on_the_unit_of_the_weights(family):
    y = SCORE[:300] + np.random.default_rng(1).normal(size=300)
    model = NeuralHMERegressor(**SMALL, family=family, max_epochs=1)
    spreads = [model.fit(X[:300], y, unit).predict_distribution(X).std() for unit in (100, 1, 0.01)]
    assert len(model.model_.trees) == 3
    np.testing.assert_allclose(spreads, np.broadcast_to(spreads[1], (3, len(X))), 1e-3)
    assert 0.8 < np.median(spreads) < 1.4
