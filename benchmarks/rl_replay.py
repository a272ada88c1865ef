"""ReplayQ with its one default setting, beside its own variants and Stable-Baselines3.

    python benchmarks/rl_replay.py default noisy frozen_gates one_network
    python benchmarks/rl_replay.py race

The figure is the greedy return over 20 new episodes, with its standard error over the seeds.
"""

import argparse
import time
import warnings

import gymnasium as gym
import numpy as np
from timing import print_header, print_row

from expertree.rl import ReplayQ

# The steps, and the return to reach.
TASKS = {
    "CartPole-v1": (25_000, 490),
    "MountainCar-v0": (60_000, -103),
    "Acrobot-v1": (50_000, -80),
    "LunarLander-v3": (100_000, 230),
}
# These played no part in choosing the setting. Pendulum has five levels of torque.
UNSEEN = {"Pendulum-v1": 30_000, "Taxi-v4": 50_000, "FrozenLake-v1": 30_000, "Blackjack-v1": 30_000}

# The settings that the RL Baselines3 Zoo publishes, after the steps and the number of environments.
DQN_NAMES = "learning_rate batch_size buffer_size learning_starts gamma target_update_interval "
DQN_NAMES += "train_freq gradient_steps exploration_fraction exploration_final_eps"
DQN = {
    "CartPole-v1": (50_000, 2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04),
    "MountainCar-v0": (120_000, 4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07),
    "Acrobot-v1": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
    "LunarLander-v3": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
}
PPO_NAMES = "n_steps batch_size gae_lambda gamma n_epochs ent_coef"
PPO = {
    "CartPole-v1": (100_000, 8, 32, 256, 0.8, 0.98, 20, 0.0),
    "MountainCar-v0": (1_000_000, 16, 16, 64, 0.98, 0.99, 4, 0.0),
    "Acrobot-v1": (1_000_000, 16, 256, 64, 0.94, 0.99, 4, 0.0),
    "LunarLander-v3": (1_000_000, 16, 1024, 64, 0.98, 0.999, 4, 0.01),
}


def make(task):
    env = gym.make(task)
    return gym.wrappers.DiscretizeAction(env, 5) if task == "Pendulum-v1" else env


def disguised(env, seed):
    """With five more inputs of noise, and each input in a unit and at an offset of its own."""
    rng, n = np.random.default_rng(seed), env.observation_space.shape[0] + 5
    unit = 10 ** rng.uniform(-3, 3, n)
    offset = unit * rng.normal(0, 100, n)
    return gym.wrappers.TransformObservation(
        env,
        lambda state: np.concatenate([state, rng.normal(size=5)]) * unit + offset,
        gym.spaces.Box(-np.inf, np.inf, (n,), float),
    )


def greedy_return(act, env, episodes=20):
    total = 0.0
    for episode in range(episodes):
        (state, info), is_over = env.reset(seed=10_000 + episode), False
        while not is_over:
            mask = {"action_mask": info["action_mask"]} if "action_mask" in info else {}
            state, reward, terminated, truncated, info = env.step(act(state, **mask))
            total, is_over = total + reward, terminated or truncated
    return total / episodes


VARIANTS = {
    "default": {},
    "noisy": {},
    "frozen_gates": {"learn_gates": False},
    "one_network": {"tree": 1, "expert_layers": (68, 68)},
}


def run(variant, task, seed, steps, episodes=20):
    """The greedy return, and the processor seconds that learning took."""
    env = disguised(make(task), seed) if variant == "noisy" else make(task)
    agent, start = ReplayQ(random_state=seed, **VARIANTS[variant]), time.process_time()
    agent.learn(env, steps)
    took = time.process_time() - start
    return greedy_return(agent.act, env, episodes), took


def peer(name, task, seed):
    """Steps and seconds until it first reaches the return, as checked 20 times, and its best."""
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    if name == "DQN":
        budget, *values = DQN[task]
        settings = dict(zip(DQN_NAMES.split(), values, strict=True))
        model = sb3.DQN(
            "MlpPolicy", task, policy_kwargs={"net_arch": [256, 256]}, seed=seed, **settings
        )
    else:
        budget, n_envs, *values = PPO[task]
        env, settings = (
            make_vec_env(task, n_envs, seed),
            dict(zip(PPO_NAMES.split(), values, strict=True)),
        )
        if task == "CartPole-v1":
            settings |= {
                "learning_rate": lambda left: 1e-3 * left,
                "clip_range": lambda left: 0.2 * left,
            }
        elif task != "LunarLander-v3":
            env = VecNormalize(env, gamma=settings["gamma"])
        model = sb3.PPO("MlpPolicy", env, seed=seed, **settings)
    scaled = getattr(model.get_vec_normalize_env(), "normalize_obs", lambda state: state)
    scores, start = [], time.process_time()

    def goes_on(*_):
        nonlocal start
        if model.num_timesteps >= (len(scores) + 1) * budget / 20:
            paused = time.process_time()
            scores.append(
                greedy_return(
                    lambda s: int(model.predict(scaled(s), deterministic=True)[0]), make(task)
                )
            )
            start += time.process_time() - paused
        return max(scores, default=-np.inf) < TASKS[task][1]

    model.learn(budget, callback=goes_on)
    return model.num_timesteps, time.process_time() - start, max(scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=[*VARIANTS, "unseen", "race"])
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--peers", nargs="+", default=["DQN", "PPO"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=200, help="lower ones were tuned on")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    warnings.simplefilter("ignore")
    print_header("agent", "task", "steps", "greedy return", "each seed", "CPU s")
    for part in arguments.parts:
        for task in arguments.tasks or (UNSEEN if part == "unseen" else TASKS):
            steps = UNSEEN.get(task) or TASKS[task][0]
            variant, episodes = (
                part if part in VARIANTS else "default",
                20 if task in TASKS else 200,
            )
            scores, seconds = np.transpose([run(variant, task, s, steps, episodes) for s in seeds])
            error = scores.std(ddof=len(scores) > 1) / np.sqrt(len(scores))
            each = " ".join(f"{score:.3g}" for score in scores)
            print_row(
                variant,
                task,
                steps,
                f"{scores.mean():.4g} ± {error:.2g}",
                each,
                f"{seconds.mean():.0f}",
            )
            for name in arguments.peers if part == "race" else ():
                steps, seconds, best = np.mean([peer(name, task, seed) for seed in seeds], axis=0)
                print_row(name, task, f"{steps:.0f}", f"{best:.4g}", "", f"{seconds:.0f}")


if __name__ == "__main__":
    main()
