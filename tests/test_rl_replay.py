"""ReplayQ learns known returns, from environments of every form, from logs and in any loop."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from matplotlib.figure import Figure
from scipy import stats

from expertree import load
from expertree.core.arrays import flatten
from expertree.core.mixture import Batch
from expertree.core.objectives import loss_and_gradient
from expertree.core.response import Response
from expertree.core.returns import lambda_returns, return_loss
from expertree.core.tree import Tree
from expertree.rl import ReplayQ, SarsaLambda, ValueFunction
from expertree.rl.environments import Environments
from expertree.rl.observations import Observations
from expertree.rl.screening import related_inputs
from expertree.solvers.td.memory import ReplayMemory, Transitions
from expertree.solvers.td.network import ReturnNetwork

# One shape for most tests, so that it is compiled once.
SMALL = {"expert_layers": 16, "discount": 1.0, "random_state": 0}
SAFE, RISKY = 0, 1


class Gamble(gym.Env):
    """After the choice comes a step that pays: 1 if safe, and else 6 or, three times in ten, −4."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (2,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.choice = None
        return np.array([5e6, 0]), {}

    def step(self, action):
        if self.choice is None:
            self.choice = action
            return np.array([5e6 + 1, 1e-3 * action]), 0.0, False, False, {}
        reward = self.np_random.choice([6, -4], p=[0.7, 0.3]) if self.choice else 1
        return np.zeros(2), reward + 0.5 * self.np_random.normal(), True, False, {}


START = Gamble().reset()[0]


def gambles(n_episodes, policy):
    env, rows = Gamble(), []
    for episode in range(n_episodes):
        state, is_over = env.reset(seed=episode)[0], False
        while not is_over:
            after, reward, is_over, *_ = env.step(action := policy(state))
            rows.append((state, action, reward, after, is_over))
            state = after
    return map(np.array, zip(*rows, strict=True))


def test_a_return_with_two_peaks_is_learned_and_a_cautious_agent_avoids_it():
    agent = ReplayQ(**SMALL)
    agent.learn(Gamble(), 5000)
    levels = np.array([0.075, 0.15, 0.225, 0.475, 0.65, 0.825])
    truth = np.repeat([-4, 6], 3) + 0.5 * stats.norm.ppf([0.25, 0.5, 0.75] * 2)
    found = agent.return_distribution(START)
    assert found.quantile(levels)[RISKY] == pytest.approx(truth, abs=0.4)
    assert found.quantile([0.16, 0.84])[SAFE] == pytest.approx([0.5, 1.5], abs=0.3)
    assert agent.value(START) == pytest.approx([1, 3], abs=0.4)
    assert agent.act(START) == RISKY
    assert agent.act(START, [1, 0]) == SAFE
    cautious = ReplayQ(quantile=0.1, **SMALL)
    assert (abs(cautious.learn(Gamble(), 2500)[-200:] - 1) < 2).mean() > 0.7  # It still explores.
    assert cautious.act(START) == SAFE


def test_a_log_teaches_the_best_action_but_not_one_that_it_never_shows():
    rng = np.random.default_rng(0)
    agent = ReplayQ(**SMALL).fit(*gambles(800, lambda _: rng.integers(2)), steps=1000)
    assert agent.value(START) == pytest.approx([1, 3], abs=0.5)
    assert agent.act(START) == RISKY
    states, actions, rewards, after, ends = gambles(300, lambda state: int(state[0] > 5e6))
    timid = ReplayQ(**SMALL).fit(states, actions, rewards - 9, after, ends, steps=500)
    assert timid.act(START) == SAFE
    assert timid.value(START)[SAFE] == pytest.approx(-17, abs=0.3)


def test_in_the_users_loop_a_truncated_episode_still_counts_what_would_follow():
    agent = ReplayQ(**SMALL | {"discount": 0.5}).begin(2, 2)
    for _ in range(1200):
        action = agent.act([0, 0], explore=True)
        agent.observe([0, 0], action, 1e-200 * action, [0, 0], truncated=True)
    assert agent.replay(1000).value([0, 0]) * 1e200 == pytest.approx([1, 2], abs=0.05)
    assert len(agent.returns_) == 1200


def test_a_loaded_agent_learns_on_as_the_saved_one_does(tmp_path):
    agent = ReplayQ(**SMALL)
    agent.learn(Gamble(), 1100)
    agent.save(tmp_path / "whole.npz")
    agent.save(tmp_path / "small.npz", memory=False)
    twin, small = load(tmp_path / "whole.npz"), load(tmp_path / "small.npz")
    assert small.value(START).tolist() == agent.value(START).tolist()
    assert (tmp_path / "small.npz").stat().st_size < (tmp_path / "whole.npz").stat().st_size / 2
    assert twin.learn(Gamble(), 300).tolist() == agent.learn(Gamble(), 300).tolist()
    assert twin.value(START).tolist() == agent.value(START).tolist()
    small.learn(Gamble(), 100)
    assert agent.plot_value(Figure().add_subplot()).collections
    assert agent.plot_learning_curve(Figure().add_subplot()).lines


class Counter(gym.Env):
    """Counts up to 3, where it is cut short. The mask allows the one action that is its parity."""

    action_space = spaces.Discrete(2, start=5)
    observation_space = spaces.Dict(
        count=spaces.Discrete(4, start=10),
        more=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(0, 9, (1,), float)]),
    )

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.seen()

    def seen(self):
        more = np.array([1, 2]), np.array([0.5 * self.count])
        return {"count": 10 + self.count, "more": more}, {"action_mask": np.eye(2)[self.count % 2]}

    def step(self, action):
        assert action == 5 + self.count % 2
        self.count += 1
        observation, info = self.seen()
        return observation, 1.0, False, self.count == 3, info


@pytest.mark.parametrize("mode", [None, *gym.vector.AutoresetMode])
def test_every_way_of_resetting_gives_the_same_transitions(mode):
    env = gym.vector.SyncVectorEnv([Counter] * 2, autoreset_mode=mode) if mode else Counter()
    world, seen = Environments(env, 0), set()
    for _ in range(9):
        found, _ = world.step(world.allowed.argmax(axis=1))
        assert not found.terminated.any()
        parts = found.state[:, 1], found.next_state[:, 1], found.next_allowed.argmax(axis=1)
        seen |= set(zip(*parts, strict=True))
    assert seen == {(0, 1, 1), (1, 2, 0), (2, 3, 1)}
    assert set(world.returns) == {3}


def test_an_agent_obeys_masks_in_a_vector_of_dict_environments():
    agent = ReplayQ(tree=1, expert_layers=(), discount=0.5, random_state=0)
    agent.learn(gym.vector.SyncVectorEnv([Counter] * 3), 1500)
    observation, info = Counter().reset()
    assert agent.act(observation, info["action_mask"]) == 5
    assert Observations.of(Counter.observation_space).states(observation)[0].tolist() == [
        [0, 0, 5, 8]
    ]
    with pytest.raises(ValueError, match=r"observation\['count'\] is not in its space"):
        agent.act(observation | {"count": 3})
    with pytest.raises(ValueError, match="other observations"):
        agent.learn(Gamble(), 10)


def test_a_lambda_return_is_the_geometric_mean_of_the_n_step_returns():
    reward, value = np.random.default_rng(0).normal(size=(2, 3, 1))
    n_step = [
        sum(0.9**t * reward[t] for t in range(n + 1)) + 0.9 ** (n + 1) * value[n] for n in range(3)
    ]
    found = lambda_returns(reward, np.full((3, 1), 0.9), value, np.full((3, 1), 0.6))
    assert found[0] == pytest.approx(np.dot([0.4, 0.24, 0.36], n_step))


def test_the_gradient_is_that_of_autodiff_and_new_units_change_no_value():
    rng = np.random.default_rng(0)
    network = ReturnNetwork.random(Tree.of(3), (4,), 2, [3], 2, rng)
    network = network.for_inputs(np.ones(2), np.array([2.0, 0.5]))
    states = np.column_stack([rng.normal(size=(6, 2)), rng.integers(3, size=6)])
    moved = network.for_inputs(np.array([-1.0, 3]), np.array([0.3, 0.7])).for_returns(2.0, 1.5)
    np.testing.assert_allclose(moved.value(states), network.value(states), atol=1e-5)
    Y = np.vstack([rng.integers(2, size=6), rng.normal(size=(2, 6))]).astype(np.float32)
    batch = Batch(network.inputs(states).T, Response(Y))
    on_jax = jax.tree.map(jax.numpy.asarray, batch)
    exact = jax.jit(jax.grad(lambda p: loss_and_gradient(network.model, return_loss, p, on_jax)[0]))
    ours = loss_and_gradient(network.model, return_loss, network.params, batch)[1]
    np.testing.assert_allclose(flatten(ours[:4]), flatten(exact(network.params)[:4]), atol=1e-4)


def test_the_memory_keeps_the_latest_steps_and_follows_each_environment():
    memory, rng = ReplayMemory(50), np.random.default_rng(0)
    for steps in np.split(np.arange(240), [7, 90, 100, 230]):
        state = steps[:, None] * 1.0
        memory.add(
            Transitions(state, steps, 1.0 * steps, state + 3, steps < 0, state > 0), steps % 3
        )
    runs, leads_on = memory.runs(300, 4, rng)
    assert set(runs.action.ravel()) == set(range(190, 240))
    assert leads_on[:-1][runs.action[:-1] < 237].all()
    assert (np.diff(runs.action, axis=0)[leads_on[:-1]] == 3).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ReplayQ(quantile=1), "quantile must lie"),
        (lambda: ReplayQ().learn(gym.make("Pendulum-v1")), "DiscretizeAction"),
        (lambda: ReplayQ().begin(2, 2).observe([0, 1], 0, np.nan, [0, 1]), "reward is NaN"),
        (lambda: ReplayQ().begin(2, 2).act([0, 1]), "not learned anything"),
        (lambda: ReplayQ().fit(np.eye(3), [0, 1], [0, 1, 2], np.eye(3), [0] * 3), "2 actions"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_screening_keeps_what_bears_on_the_task_and_drops_noise():
    rng = np.random.default_rng(0)
    action, (cue, noise) = rng.integers(2, size=1001), rng.normal(size=(2, 1001))
    speed = np.cumsum(action - 0.5) % 7
    states = np.column_stack([np.cumsum(speed), speed, cue, noise])
    rows = np.column_stack(
        [states[:-1], states[1:], action[1:], (cue[:-1] > 0) == action[1:], np.zeros(1000)]
    )
    assert related_inputs(rows).tolist() == [True, True, True, False]


def test_sarsa_turns_its_gates_away_from_noise_and_saves_that(tmp_path):
    rng, box = np.random.default_rng(0), spaces.Box(-np.inf, np.inf, (7,), float)
    env = gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"), lambda state: np.concatenate([state, rng.random(3)]), box
    )
    agent = SarsaLambda(tree=8, random_state=0)
    while agent.returns_.sum() < 1200:
        agent.learn(env, 1)
    agent.save(tmp_path / "agent.npz")
    (agent := load(tmp_path / "agent.npz")).learn(env, 2)
    used = agent.value_function_.params.gates[0].weight.any(axis=0)
    assert used.tolist() == [True] * 4 + [False] * 3


@pytest.mark.parametrize("unit", [1, 1e-200])
def test_one_wild_state_hardly_moves_the_box_in_any_unit_of_reward(unit):
    function, rng = (
        ValueFunction(1, tree=4, trace_decay=0, random_state=0),
        np.random.default_rng(0),
    )
    for state in [*rng.uniform(-1, 1, 1500), 1e6]:
        function.update([state], unit * np.clip(state, -1, 1))
    assert function.bounds.ravel() == pytest.approx([-1, 1], abs=0.03)
    for state in rng.uniform(-1, 1, 200):
        function.update([state], unit * state)
    assert function.value([0.5]) / unit == pytest.approx(0.5, abs=0.05)
