"""The value function against finite differences, the λ-return and known values."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import expertree
from expertree import Tree
from expertree.rl import ValueFunction
from expertree.store import archive
from expertree.store.codecs import VALUE


def small(**settings):
    return ValueFunction(2, 3, **{"tree": (2, 2), "bounds": (-1, 1), "random_state": 0} | settings)


def table(n_actions=None, **settings):
    return ValueFunction(4, n_actions, discrete=True, random_state=0, **settings)


def wander(function, n_steps, unit=1.0, seed=0):
    rng = np.random.default_rng(seed)
    states = np.sin(np.cumsum(rng.normal(0, 0.3, (n_steps, 2)), axis=0))
    return [function.step(unit * (x[0] - abs(x[1])), x) for x in states]


@pytest.mark.parametrize("tree", [1, (2, 3), Tree([1, [2, 3]])], ids=repr)
@pytest.mark.parametrize("layers", [(), (4, 3)])
def test_gradient_equals_finite_differences(tree, layers):
    rng = np.random.default_rng(0)
    function = small(tree=tree, expert_layers=layers, bounds=([-2, 0], [1, 9]))
    weights, direction = rng.normal(size=(2, function.weights.size))

    def value(step):
        function.weights = weights + step * direction
        return function.value([[0.3, 5.0]])[0, 1]

    slope = (value(1e-6) - value(-1e-6)) / 2e-6
    function.weights = weights
    assert function.gradient([0.3, 5.0], 1) @ direction == pytest.approx(slope, rel=1e-6)


def test_one_state_and_rows_of_states_get_the_same_values():
    rng, function = np.random.default_rng(0), small()
    function.weights = rng.normal(size=function.weights.size)
    X = rng.normal(size=(1500, 2))
    np.testing.assert_allclose(function.value(X)[-5:], [function.value(x) for x in X[-5:]])
    np.testing.assert_allclose(function.gate_proba(X).sum(axis=1), 1)
    assert function.value(X[:0]).shape == (0, 3)


def test_experts_start_with_fair_shares_of_the_states():
    function = ValueFunction(2, bounds=([0, -50], [1, 50]), initial_value=7, random_state=0)
    X = np.random.default_rng(0).uniform([0, -50], [1, 50], (5000, 2))
    shares = function.gate_proba(X).mean(axis=0)
    assert 0.3 / 64 < shares.min() < shares.max() < 2 / 64
    np.testing.assert_allclose(function.value(X), 7)


def test_a_deep_uneven_tree_starts_with_finite_gates():
    tree = Tree([1, 1])
    for _ in range(30):
        tree = Tree([1, tree])
    function = ValueFunction(1, tree=tree, bounds=(0, 1), random_state=0)
    np.testing.assert_allclose(function.gate_proba(np.linspace(0, 1, 50)).sum(axis=1), 1)


@pytest.mark.parametrize("target", [1e-9, -3.0, 1e12])
def test_an_update_moves_the_value_by_the_step_size_times_the_error(target):
    function = small(step_size=0.25)
    assert function.update([0.2, -0.9], target, action=2) == target
    np.testing.assert_allclose(function.value([0.2, -0.9]), [0, 0, 0.25 * target])


def test_the_trace_carries_an_error_back_by_gamma_lambda_a_step_until_it_is_reset():
    function = table(step_size=0.5, discount=0.8, trace_decay=0.5)
    function.update(0, 0.0)
    function.reset_trace()
    for state, target in [(1, 0.0), (2, 0.0), (3, 1.0)]:
        function.update(state, target)
    np.testing.assert_allclose(function.value(range(4)), [0, 0.5 * 0.4**2, 0.5 * 0.4, 0.5])


@pytest.mark.parametrize("seed", range(5))
def test_steps_equal_the_online_lambda_return_algorithm(seed):
    rng = np.random.default_rng(seed)
    alpha, gamma, lam = rng.uniform(0.2, 1, 3)
    states, rewards, start = rng.integers(4, size=13), rng.normal(size=12), rng.normal(size=4)
    function = table(step_size=alpha, discount=gamma, trace_decay=lam)
    function.weights = [*start, 0]
    function.begin(states[0])

    next_values, values = [], start
    for t, reward in enumerate(rewards):
        next_values.append(values[states[t + 1]])
        returns, tail = [], next_values[-1]
        for k in range(t, -1, -1):
            tail = rewards[k] + gamma * ((1 - lam) * next_values[k] + lam * tail)
            returns.insert(0, tail)
        values = start.copy()  # The forward view does all updates again from the start.
        for state, target in zip(states, returns, strict=False):
            values[state] += alpha * (target - values[state])

        function.step(reward, states[t + 1])
        np.testing.assert_allclose(function.value(range(4)), values, atol=1e-12)


@pytest.mark.parametrize(
    ("off_policy", "expected"), [(False, [2 + 0.5 * 8, 10]), (True, [5, 10])], ids=["Sarsa", "Q"]
)
def test_q_learning_takes_the_best_allowed_value_and_cuts_the_trace(off_policy, expected):
    function = table(3, step_size=1, discount=1, trace_decay=0.5)
    weights = function.weights.copy()
    weights[[1, 5, 9]] = 2, 5, 100  # The three actions of state 1.
    function.weights = weights
    function.begin(0, action=0)
    function.step(0, 1, action=0, action_mask=[1, 1, 0], off_policy=off_policy)
    function.step(10, 1, terminated=True, off_policy=off_policy)
    np.testing.assert_allclose(function.value([0, 1])[:, 0], expected)


def test_equally_good_allowed_actions_are_chosen_equally_often():
    function = table(3)
    counts = np.bincount([function.begin(0, action_mask=[1, 0, 1]) for _ in range(400)])
    assert counts[1] == 0
    assert 160 < counts[0] < 240


@pytest.mark.parametrize("layers", [(), (4,)])
def test_the_unit_of_the_rewards_changes_nothing_else(layers):
    results = []
    for unit in (1.0, 2.0**-30, 2.0**40):
        function = small(expert_layers=layers)
        function.n_updates = 10**6  # So that the gates take full steps.
        function.begin([0, 0])
        results.append([*wander(function, 200, unit), *function.value([0.5, 0.5]) / unit])
    np.testing.assert_allclose(results[1:], [results[0]] * 2)


def test_bounds_that_are_not_given_follow_the_states():
    function = small(bounds=([-np.inf, 0], [np.finfo(np.float32).max, 1]))
    for state in ([3e17, 5], [-4, -5], [1, 0]):
        function.update(state, 1.0, 0)
    np.testing.assert_array_equal(function.bounds, [[-4, 0], [3e17, 1]])


def test_the_largest_steps_and_endless_traces_stay_bounded():
    function = small(step_size=1, discount=0.9, trace_decay=1)
    function.begin([0, 0])
    wander(function, 3000)
    assert abs(function.value([[0, 0], [1, 1], [-1, 0.5]])).max() < 2 * 2 / (1 - 0.9)


def test_learning_gates_find_a_step_that_frozen_gates_miss():
    X = np.random.default_rng(0).uniform(-1, 1, (6000, 1))
    y, errors = np.where(X[:, 0] > 0.5, 1.0, -1.0), []
    for gate_step in (0, 4):
        function = ValueFunction(
            1, tree=2, bounds=(-1, 1), trace_decay=0, gate_step=gate_step, random_state=0
        )
        function.n_updates, gates = 10**6, function.params.gates[0]
        for x, target in zip(X, y, strict=True):
            function.update(x, target)
        assert np.array_equal(function.params.gates[0].bias, gates.bias) == (gate_step == 0)
        errors.append(np.mean((function.value(X) - y) ** 2))
    assert errors[1] < 0.6 * errors[0]


def test_fitted_value_iteration_finds_the_values_of_a_corridor():
    x = np.tile(np.linspace(100, 200, 101), 2)
    actions = np.repeat([0, 1], 101)
    following = np.maximum(x + np.where(actions, 20, -20), 100)
    function = ValueFunction(1, 2, tree=16, random_state=0)
    for _ in range(9):
        future = function.value(following).max(axis=1) * (following <= 200)
        function.fit(x, 1000 * (following > 200) + 0.8 * future, actions, steps=400)
    states, right = [130, 150, 170, 190], 1000 * 0.8 ** np.arange(3, -1, -1)
    np.testing.assert_allclose(function.value(states)[:, 1], right, rtol=0.06)
    np.testing.assert_allclose(function.value(states)[:, 0], 0.8**2 * right, rtol=0.06)


def test_fit_leaves_frozen_gates_alone():
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    Y, function = X @ [[1, 0, 2], [0, -1, 2]] + 50, small(gate_step=0)
    shares = function.gate_proba(X)
    np.testing.assert_allclose(function.fit(X, Y).value(X), Y, atol=0.05)
    np.testing.assert_array_equal(function.gate_proba(X), shares)


def test_a_copy_from_the_middle_of_an_episode_learns_on_identically(tmp_path):
    function = small(bounds=None, expert_layers=(4,))
    function.begin([0, 0])
    wander(function, 50)
    function.save(tmp_path / "q.npz")
    copies = expertree.load(tmp_path / "q.npz"), pickle.loads(pickle.dumps(function))
    actions = wander(function, 50, seed=1)
    for copy in copies:
        assert wander(copy, 50, seed=1) == actions
        np.testing.assert_array_equal(copy.weights, function.weights)


@pytest.mark.parametrize("damage", [lambda w: w[1:], lambda w: w * np.nan])
def test_damaged_weights_are_refused_on_loading(tmp_path, damage):
    record = small()._to_record()
    record["memory"][0] = damage(record["memory"][0])
    archive.write(tmp_path / "q.npz", "ValueFunction", {"state": VALUE.write(record)})
    with pytest.raises(ValueError, match=r"Cannot load .* weights"):
        expertree.load(tmp_path / "q.npz")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.step(np.nan, [0, 0]), "reward is NaN"),
        (lambda f: f.step(np.inf, [0, 0], terminated=True), "reward is infinite"),
        (lambda f: f.step([1, 2], [0, 0]), "reward must be one number"),
        (lambda f: f.step(1, np.array([9, np.nan])), r"observation is NaN at position \[1\]"),
        (lambda f: f.step(1, np.array([np.inf, 0])), "observation is infinite"),
        (lambda f: f.step(1, [0.5]), "must be 2 numbers"),
        (lambda f: f.step(1, ["a", "b"]), "observation must be numeric"),
        (lambda f: f.step(1, [0, 0], action=3), "action must be from 0 to 2"),
        (lambda f: f.step(1, [0, 0], action_mask=[0, 0, 0]), "allows no action"),
        (lambda f: f.step(1, [0, 0], action_mask=[1, 1]), "for each of 3 actions"),
        (lambda f: f.step(1, [0, 0], action=0, action_mask=[0, 1, 1]), "not allow action 0"),
        (lambda f: f.begin([np.nan, 0]), "observation is NaN"),
        (lambda f: f.update([0, 0], np.nan, 0), "target is NaN"),
        (lambda f: f.update([0, 0], 1.0), "action must be one whole number"),
        (lambda f: f.value([0, 0, 0]), "must be 2 numbers"),
        (lambda f: f.fit([[9, 9]], [np.nan], [0]), "target is NaN"),
        (lambda f: f.fit([[9, 9]], [1.0]), r"must have shape \(1, 3\)"),
        (lambda f: f.fit([[9, 9]], [1.0], [-1]), "action must be from 0 to 2"),
        (lambda f: setattr(f, "step_size", 2), "step_size must be a number from 0 to 1"),
    ],
)
def test_bad_input_is_refused_by_name_and_changes_nothing(call, message):
    function = small(bounds=None)
    function.begin([0, 0])
    wander(function, 5)
    before = function._to_record()
    with pytest.raises(ValueError, match=message):
        call(function)
    for part in ("memory", "progress"):
        np.testing.assert_equal(function._to_record()[part], before[part])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": (1, -1)}, "low must be below"),
        ({"bounds": ([0, 0, 0], 1)}, "bounds must be"),
        ({"discrete": True}, "no meaning for discrete"),
        ({"discount": 1.1}, "discount"),
        ({"gate_step": -1}, "gate_step"),
        ({"expert_layers": (10**5, 10**5)}, "Too many weights"),
    ],
)
def test_bad_arguments_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        small(**settings)


@pytest.mark.parametrize("call", [lambda f: f.step(1e308, 0), lambda f: f.update(0, 1e308)])
def test_a_step_that_would_overflow_is_not_taken(call):
    function = table(step_size=1, initial_value=-1e308, discount=0)
    function.begin(0)
    with pytest.raises(ValueError, match="overflowed"):
        call(function)
    assert function.value(0) == -1e308


def test_a_step_needs_an_episode():
    with pytest.raises(ValueError, match="call begin"):
        table().step(1.0, 0)


def test_it_works_without_gymnasium_and_leaves_jax_in_single_precision():
    program = (
        "import sys; sys.modules['gymnasium'] = None\n"
        "from expertree.rl import ValueFunction\n"
        "import jax\n"
        "print(ValueFunction(1, tree=1).update([0], 2.0), jax.numpy.ones(1).dtype)"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"2.0", b"float32"]
