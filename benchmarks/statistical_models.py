"""The statistical models: speed beside their peers, scaling, and simulations of their errors."""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

from expertree import HMERegressor


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def speed(n=100_000, p=10):
    import lifelines
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x")
    score = X @ rng.normal(0, 0.2, p)
    life, end = np.exp(score) * rng.weibull(1.5, n), rng.exponential(2, n)
    table = X.assign(y=np.minimum(life, end), event=life < end)
    counts = rng.poisson(np.exp(score + 1)) * (rng.logistic(size=n) > X["x0"] - 1)
    design = sm.add_constant(X).to_numpy()

    def ours(family, y, **extras):
        return HMERegressor(1, family=family, alpha=0).fit(X, y, **extras).log_likelihood_

    def zero_inflated(method):
        peer = sm.ZeroInflatedPoisson(counts.to_numpy(), design, design)
        return peer.fit(method=method, maxiter=500, disp=False).llf

    def weibull():
        return lifelines.WeibullAFTFitter().fit(table, "y", "event").log_likelihood_

    races = {
        "Weibull": (lambda: ours("weibull", table["y"], event=table["event"]), [weibull]),
        "zero-inflated Poisson": (
            lambda: ours("zero_inflated_poisson", counts),
            [lambda method=method: zero_inflated(method) for method in ("bfgs", "lbfgs", "newton")],
        ),
    }
    for name, (own, peers) in races.items():
        (found, first), warm = timed(own), timed(own)[1]
        runs = [timed(peer) for peer in peers * 2]
        best = min(took for value, took in runs if value > found - 0.01)
        gap = found - max(value for value, _ in runs)
        print(f"{name}: first {first:.2f} s, warm {warm:.2f} s, peer {best:.2f} s, gap {gap:.4f}")


def two_regimes(rng, n, p):
    X = rng.normal(size=(n, p))
    is_second = 3 * X[:, 0] + rng.logistic(size=n) > 0
    return X, np.where(is_second, 1 + 2 * X[:, 1], -2 * X[:, 1]) + X[:, 2] + rng.normal(0, 0.5, n)


def scaling(n=10_000):
    rng = np.random.default_rng(0)
    for n_levels in (250, 3000):
        (X, y), codes = two_regimes(rng, n, 3), rng.integers(n_levels, size=n)
        X = pd.DataFrame(X).add_prefix("x").assign(town=pd.Categorical(codes))
        y += rng.normal(size=n_levels)[codes]
        model, took = timed(lambda X=X, y=y: HMERegressor(random_state=0).fit(X, y))
        print(f"{n_levels} levels: {took:.1f} s, {model.n_experts_} experts")
    cases = [(30, {}), (300, {}), (300, {"l1": "auto"}), (300, {"max_time": 5})]
    for p, options in [*cases, (1000, {"max_time": 5})]:
        X, y = two_regimes(rng, n, p)
        model = HMERegressor(random_state=0, **options)
        took = timed(lambda model=model, X=X, y=y: model.fit(X, y))[1]
        print(f"{p} columns, {options}: {took:.1f} s, {model.n_experts_} experts")


def selection(draws=40):
    kept = []
    for seed in range(draws):
        model = HMERegressor(l1="auto", random_state=0)
        model.fit(*two_regimes(np.random.default_rng(seed), 500, 150))
        kept.append(model.coef_.any(axis=0) | model.gate_coef_.any(axis=0))
    true, others = np.array(kept)[:, :3].all(axis=1), np.array(kept)[:, 3:].sum(axis=1)
    print(f"all 3 kept in {true.sum()} of {draws}; others {others.mean():.2f}, most {others.max()}")


def coverage(draws=150, n=1500):
    def weibull(z, rng):
        life, end = np.exp(z) * rng.weibull(3, n), rng.exponential(30, n)
        return np.minimum(life, end), {"event": life < end}

    def tweedie(z, rng):  # φ = 0.2 and power 1.5.
        return rng.gamma(rng.poisson(np.exp(z / 2) / 0.1), 0.1 * np.exp(z / 2)), {}

    def beta(z, rng):
        return rng.beta(60 / (1 + np.exp(-z)), 60 / (1 + np.exp(z))), {}

    def zero_inflated_poisson(z, rng):
        return rng.poisson(np.exp(z)) * (rng.random(n) > 0.25), {}

    def hurdle_gamma(z, rng):
        return rng.gamma(8, np.exp(z) / 8) * (rng.random(n) > 0.25), {}

    truth = np.array([0.5, -0.3, 2, 0.3, 0, 2])
    for draw in (weibull, tweedie, beta, zero_inflated_poisson, hurdle_gamma):
        covered = []
        for seed in range(draws):
            X = (rng := np.random.default_rng(seed)).normal(size=(n, 2))
            is_second = 2 * X[:, 0] + rng.logistic(size=n) > 0
            y, extras = draw(np.where(is_second, 2 + 0.3 * X[:, 1], 0.5 - 0.3 * X[:, 1]), rng)
            model = HMERegressor(2, family=draw.__name__, expert_features=[1], gate_features=[0])
            table = model.set_params(n_init=3, random_state=0).fit(X, y, **extras).coef_table()
            table = table.filter(table["part"].is_in(["expert", "gate"]))
            covered.append(
                (table["lower"].to_numpy() < truth) & (truth < table["upper"].to_numpy())
            )
        print(f"{draw.__name__}: 95% intervals cover {np.mean(covered):.1%}", flush=True)


def bootstrap(draws=200, n=100):
    rejected = 0
    for seed in range(draws):
        X = (rng := np.random.default_rng(seed)).normal(size=(n, 1))
        y = X[:, 0] + rng.normal(size=n)
        model = HMERegressor(1, n_init=1, max_iter=30, random_state=seed).fit(X, y)
        rejected += model.test_n_experts(X, y, n_draws=19).p_value <= 0.05
    print(f"a true null was rejected {rejected} times in {draws}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, scaling, selection, coverage, bootstrap)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    warnings.simplefilter("ignore")
    for name in parser.parse_args().parts:
        parts[name]()
