"""Linear fits that are killed, run on another device, or given any table at all."""

import itertools
import warnings

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_linear import regimes

from expertree import HMEClassifier, HMERegressor
from expertree.engine import xla
from expertree.solvers.em import data, iteration
from expertree.store import checkpoint


class Killed(BaseException):
    """Unlike Ctrl-C, this gives the fit no chance to tidy up."""


@pytest.mark.parametrize("sample_rows", [200, 400])
@pytest.mark.parametrize("arguments", [{"max_experts": 3}, {"tree": 3}, {"tree": 3, "n_init": 1}])
def test_a_killed_fit_resumes_to_the_same_model(arguments, sample_rows, tmp_path, monkeypatch):
    X, y, _ = regimes(400, 3, noise=1.2)
    iterate, path, arguments = iteration.iterate, tmp_path / "fit.ckpt", {"n_init": 4, **arguments}
    monkeypatch.setattr(data, "SAMPLE_ROWS", sample_rows)

    def fit(kill_at=None, **more):
        """The model, and how many iterations it took."""
        calls = itertools.count()

        def counted(*arguments):
            if next(calls) == kill_at:
                raise Killed
            return iterate(*arguments)

        monkeypatch.setattr(iteration, "iterate", counted)
        return HMERegressor(**arguments, random_state=0, **more).fit(X, y), next(calls)

    def write_at_once(self, progress, offer=checkpoint.Checkpoint.offer):
        self._due = 0
        offer(self, progress)

    monkeypatch.setattr(checkpoint.Checkpoint, "offer", write_at_once)
    expected, n_iterations = fit()
    with pytest.raises(Killed):
        fit(n_iterations - 2, checkpoint=path)
    with pytest.raises(ValueError, match="other data or arguments"):
        fit(checkpoint=path, alpha=2)
    resumed, n_left = fit(checkpoint=path, n_jobs=2)
    assert resumed.summary() == expected.summary()
    np.testing.assert_array_equal(resumed.coef_, expected.coef_)
    np.testing.assert_array_equal(resumed.history_, expected.history_)
    assert n_left < n_iterations
    assert not path.exists()

    if arguments["n_init"] > 1:  # And in the middle of the search.
        with pytest.raises(Killed):
            fit(2 * n_iterations // 3, checkpoint=path)
        resumed, n_left = fit(checkpoint=path)
        np.testing.assert_array_equal(resumed.coef_, expected.coef_)
        assert n_left < n_iterations


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (HMERegressor((2, 2)), lambda y: y),
        (HMERegressor(2, scale="input"), lambda y: np.c_[y, np.sin(9 * y)]),
        (HMERegressor(2, family="student_t"), lambda y: y),
        (HMERegressor(2, family="gamma", gate_features=[0]), np.exp),
        (HMERegressor(2, family="negative_binomial"), lambda y: np.round(y**2)),
        (HMEClassifier(2), lambda y: np.digitize(y, [0, 4])),
    ],
)
def test_em_through_xla_takes_the_steps_of_numpy(estimator, target, monkeypatch):
    """JAX's CPU stands in for the GPU."""
    X, y, _ = regimes(100)
    estimator.set_params(n_init=1, max_iter=5, random_state=0, inference=False)
    expected, asked = estimator.fit(X, target(y)).history_, []
    monkeypatch.setattr(xla, "_find", lambda device: asked.append(device) or jax.devices("cpu")[0])
    history = estimator.set_params(device="gpu").fit(X, target(y)).history_
    np.testing.assert_allclose(history, expected, rtol=1e-9)
    assert asked.count("gpu") > 5


SCALES = st.integers(-12, 12).map(lambda power: 10.0**power)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000),
    n_rows=st.sampled_from([1, 2, 5, 20, 80]),
    scales=st.lists(SCALES, min_size=1, max_size=4),
    y_scale=SCALES,
    ties=st.booleans(),
    gaps=st.sampled_from([0, 0.2, 0.9]),
    family=st.sampled_from(["normal", "student_t", "lognormal", "gamma", "poisson", "classes"]),
    tree=st.sampled_from(["auto", 1, 2, (2, 2)]),
    alpha=st.sampled_from([0, 1]),
)
def test_any_table_gives_a_valid_model(
    seed, n_rows, scales, y_scale, ties, gaps, family, tree, alpha
):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, len(scales)))
    y = np.abs(X[:, 0]) + rng.normal(0, 0.3, n_rows)
    X, y = (np.round(X), np.round(y)) if ties else (X, y)
    X = np.where(rng.random(X.shape) < gaps, np.nan, X * scales)
    y = y_scale * (y if family in ("normal", "student_t") else np.exp(y))
    arguments = {"tree": tree, "alpha": alpha, "n_init": 2, "max_experts": 2, "max_iter": 30}
    if family == "classes":
        model, y = HMEClassifier(**arguments), np.digitize(y / y_scale, [1.5, 3])
    else:
        model = HMERegressor(**arguments, family=family)
        y = np.round(y) if family == "poisson" else y
    if family == "classes" and len(set(y)) == 1:
        with pytest.raises(ValueError, match="only one class"):
            model.fit(X, y)
        return
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model.set_params(random_state=seed).fit(X, y)
    assert np.isfinite([model.log_likelihood_, *model.predict(X), *model.coef_.ravel()]).all()
    np.testing.assert_allclose(model.gate_proba(X).sum(axis=1), 1)
    assert (np.diff(model.history_) >= 0).all()
    assert model.summary()


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(scales=st.lists(SCALES, min_size=2, max_size=2), y_scale=SCALES)
def test_no_scale_changes_the_fit(scales, y_scale):
    X, y, _ = regimes(100)
    plain, scaled = (
        HMERegressor(2, n_init=1, random_state=0).fit(*table).coef_table().filter(part="expert")
        for table in [(X, y), (X * scales, y * y_scale)]
    )
    units = np.tile(y_scale / np.array([1, *scales]), 2)
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(scaled[column] / units, plain[column], rtol=1e-5)
