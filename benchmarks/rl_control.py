"""Sarsa(λ) on three control tasks: the default tree beside frozen gates, an MLP and tile coding.

    python benchmarks/rl_control.py

The figure is the mean return over episodes 401 to 500, with its standard error over the seeds.
All settings were chosen on other seeds.
"""

import argparse
import copy

import gymnasium as gym
import numpy as np
from timing import print_header, print_row

from expertree.rl import SarsaLambda

EPISODES, JUDGED = 500, slice(400, None)

# Tile coding has the best of a grid for each task: tiles per side, step size, λ. It needs bounds.
TILINGS = {
    "MountainCar-v0": (16, 0.6, 0.8, [-1.2, -0.07], [0.6, 0.07]),
    "CartPole-v1": (6, 0.6, 0.8, [-2.4, -3, -0.21, -3.5], [2.4, 3, 0.21, 3.5]),
    "Acrobot-v1": (2, 0.1, 0.9, [-1, -1, -1, -1, -12.57, -28.27], [1, 1, 1, 1, 12.57, 28.27]),
}


# The MLP has one setting for all tasks, as the tree does, from a search by an evolution strategy.
MLP = {
    "step_size": 0.25,
    "step_halving": 1000,
    "hidden_step": 500,
    "discount": 0.996,
    "exploration": 1,
}
MLP_SHARPNESS = 10


def started(env, seed, **settings):
    agent = SarsaLambda(random_state=seed, **settings)
    agent.learn(env, 0)
    return agent


def tree(env, seed):
    """The returns, and the share of its visited states that learning gave to another expert."""
    agent = started(env, seed)
    first_weights = agent.value_function_.weights
    returns = agent.learn(env, EPISODES)
    states = [state for _ in range(3) for state in greedy_episode(agent, env)]
    last, first = agent.value_function_, copy.copy(agent.value_function_)
    first.weights = first_weights
    return returns, np.mean(first.gate_proba(states).argmax(1) != last.gate_proba(states).argmax(1))


def greedy_episode(agent, env):
    state, is_over = env.reset()[0], False
    while not is_over:
        yield state
        state, _, terminated, truncated, _ = env.step(agent.act(state))
        is_over = terminated or truncated


def frozen_gates(env, seed):
    return started(env, seed, gate_step=0).learn(env, EPISODES)


def mlp(env, seed):
    """One tanh layer with as many weights as the tree, learning by the same rule."""
    n, n_actions = env.observation_space.shape[0], env.action_space.n
    size = started(env, seed).value_function_.weights.size
    width = round((size - n_actions) / (n + 1 + n_actions))
    agent = started(env, seed, tree=1, expert_layers=width, **MLP)
    function = agent.value_function_
    function.weights = MLP_SHARPNESS * function.weights  # The output layer is still 0.
    return agent.learn(env, EPISODES)


def tile_coding(env, seed, n_tilings=16, discount=0.997, memory=40):
    """Sarsa(λ) with replacing traces, an optimistic start and the tree's exploration."""
    tiles, step_size, trace_decay, low, high = TILINGS[env.spec.id]
    low, n, n_actions = np.array(low), len(low), env.action_space.n
    rng, defaults = np.random.default_rng(seed), SarsaLambda()
    offsets = np.outer(range(n_tilings), range(1, 2 * n, 2)) % n_tilings / n_tilings
    strides, starts = (tiles + 1) ** np.arange(n), (tiles + 1) ** n * np.arange(n_tilings)
    best_value = 1 / (1 - discount) if env.spec.id == "CartPole-v1" else 0.0
    table = np.full((n_tilings * (tiles + 1) ** n, n_actions), best_value / n_tilings)
    weights = table.reshape(-1)
    steps = step_size / n_tilings * (discount * trace_decay) ** np.arange(memory)[::-1, None]
    visits = np.zeros((env.spec.max_episode_steps + 1, n_tilings), int)

    def choose(observation, exploration, t):
        place = np.minimum(np.maximum((observation - low) / (high - low), 0), 1) * tiles
        active = (place + offsets).astype(int) @ strides + starts
        values = table[active].sum(axis=0)
        is_random = rng.random() < exploration or values[0] == values[1] == values[-1]
        action = rng.integers(n_actions) if is_random else values.argmax()
        visits[t] = active * n_actions + action
        return int(action), values[action]

    returns = np.zeros(EPISODES)
    for episode in range(EPISODES):
        exploration = defaults.exploration * defaults.exploration_decay**episode
        action, _ = choose(env.reset(seed=int(rng.integers(2**31)))[0], exploration, 0)
        for t in range(1, len(visits)):
            observation, reward, terminated, _, _ = env.step(action)
            action, value = choose(observation, exploration, t)
            error = reward + discount * value * (not terminated) - weights[visits[t - 1]].sum()
            # Where a tile recurs, only its last assignment counts: that makes the trace replace.
            weights[visits[max(0, t - memory) : t]] += error * steps[-t:]
            returns[episode] += reward
            if terminated:
                break
    return returns


def with_noise(env, seed, n=8):
    """With more inputs, of uniform noise."""
    rng, size = np.random.default_rng(seed), env.observation_space.shape[0] + n
    return gym.wrappers.TransformObservation(
        env,
        lambda state: np.concatenate([state, rng.uniform(-1, 1, n)]),
        gym.spaces.Box(-np.inf, np.inf, (size,), float),
    )


def after_a_wild_state(seed):
    """The mean return of the 20 episodes after one pole angle of 10, once CartPole is mastered."""
    env, agent, errors = gym.make("CartPole-v1"), SarsaLambda(random_state=seed), [0] * 50 + [10]
    agent.learn(env, 200)

    def spoiled(state):
        return state + np.array([0, 0, errors.pop(0) if errors else 0, 0])

    return agent.learn(gym.wrappers.TransformObservation(env, spoiled, None), 21)[1:].mean()


def robustness(seeds):
    noisy = [
        SarsaLambda(random_state=seed).learn(with_noise(gym.make("CartPole-v1"), seed), EPISODES)
        for seed in seeds
    ]
    print_header("CartPole", "return")
    judge("8 inputs of noise", [noisy])
    wild = [after_a_wild_state(seed) for seed in seeds]
    print_row("after a wild state", f"{mean_and_error(wild)} (worst {min(wild):.0f})")


def mean_and_error(values):
    return f"{np.mean(values):.1f} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.1f}"


def judge(name, runs):
    """Print a row of the table from returns (tasks, seeds, episodes), and give each run's score."""
    scores = np.array(runs)[..., JUDGED].mean(axis=-1)
    print_row(name, *(f"{mean_and_error(row)} (worst {row.min():.0f})" for row in scores))
    print_row(f"{name}, all episodes", *map(mean_and_error, np.mean(runs, axis=-1)))
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--robustness", action="store_true", help="noisy and wild inputs instead")
    seeds = range((arguments := parser.parse_args()).seeds)
    if arguments.robustness:
        return robustness(seeds)

    def every_run(method):
        return [[method(gym.make(task), seed) for seed in seeds] for task in TILINGS]

    print_header("method", *TILINGS)
    runs = every_run(tree)
    own = judge("tree", [[returns for returns, _ in task] for task in runs])
    print_row("states reassigned", *(f"{np.mean([run[1] for run in task]):.0%}" for task in runs))
    for method in (frozen_gates, tile_coding, mlp):
        scores = judge(method.__name__, every_run(method))
        print_row(f"tree less {method.__name__}", *map(mean_and_error, own - scores))


if __name__ == "__main__":
    main()
