"""`ReplayQ`: an agent that learns the distribution of each action's return from replay."""

import os
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from expertree import arguments
from expertree.arguments import Seed
from expertree.core.arrays import map_arrays
from expertree.core.ensemble import Components
from expertree.core.families import Normal
from expertree.core.tree import Shape, Tree
from expertree.data.targets import NumericTarget
from expertree.distribution import Distribution
from expertree.docstrings import documented
from expertree.engine.progress import progress_bar
from expertree.engine.threads import single_threaded_blas
from expertree.rl import checks, logs, plots
from expertree.rl.environments import Environments, mask_in, spaces_of
from expertree.rl.experience import Experience
from expertree.solvers.td.exploration import Explorer
from expertree.solvers.td.replay import ROUND_STEPS, Round
from expertree.store import archive
from expertree.store.codecs import VALUE

FIXED_AT_FIRST = ("tree", "expert_layers", "memory_size", "random_state")

LEAST_LENIENCY = 0.5
"""With less, the values of rarely taken actions drift up, and a mastered task can be lost."""

SETTLING_REGRET = 0.6
"""From memory alone, returns follow only actions that are about this near the best. Leniency would
draw the values towards those of a poor logging policy."""

OPEN_ENDED = 0.6
"""In a loop with no known end, rounds learn as they do when this share of `learn` is done."""


@dataclass(eq=False, kw_only=True)
class ReplayQ(plots.Plotted):
    """Q-learning from replay, by a tree whose experts give a mean and a σ for every action.

    It needs no bounds or scales, and the defaults are meant for any task with Discrete actions.

    Parameters
    ----------
    tree : int, tuple of int or Tree, default=4
        As for the estimators. The gates are linear.
    expert_layers : int or tuple of int, default=(32, 32)
        The widths of each expert's hidden layers.
    quantile : float, default=None
        Choose actions by this quantile of their return, such as 0.1, and not by its mean.
    discount : float, default=0.993
        γ.
    trace_decay : float, default=0.85
        λ.
    learning_rate : float, default=0.004
        It holds for the first half of each call of `learn`, `fit` or `replay`, and then falls.
    replay_ratio : float, default=0.5
        The gradient steps, each on 128 transitions, for every action that is taken.
    exploration : float, default=0.01
        The least chance of starting a run of one random action. It is higher at first.
    learn_gates : bool, default=True
        Whether the gates learn, or stay as they start.
    memory_size : int, default=1000000
        The most transitions that are remembered.
    verbose : bool, default=None
        Whether to show a progress bar. None shows one for a long run at a terminal.
    random_state : int or Generator, default=None
        The seed, also of the environment.

    Examples
    --------
    >>> agent = ReplayQ(random_state=0)
    >>> returns = agent.learn(env, steps=100_000)  # doctest: +SKIP
    >>> agent.return_distribution(observation).quantile(0.1)  # doctest: +SKIP
    """

    tree: Shape = 4
    expert_layers: int | tuple[int, ...] = (32, 32)
    quantile: float | None = None
    discount: float = 0.993
    trace_decay: float = 0.85
    learning_rate: float = 0.004
    replay_ratio: float = 0.5
    exploration: float = 0.01
    learn_gates: bool = True
    memory_size: int = 1_000_000
    verbose: bool | None = None
    random_state: Seed = None

    def __post_init__(self) -> None:
        self._kept: Experience | None = None
        self._explorer = Explorer(1)
        self._check_arguments()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FIXED_AT_FIRST and vars(self).get("_kept") is not None:
            raise AttributeError(f"{name} cannot change once learning has begun: make a new agent.")
        object.__setattr__(self, name, value)

    @property
    def returns_(self) -> np.ndarray:
        """The undiscounted return of every episode learned from so far, exploration included."""
        return np.array(self._experience.returns)

    @property
    def n_steps_(self) -> int:
        """The transitions that it has been given."""
        return self._experience.n_steps

    def learn(self, env: Any, steps: int = 100_000) -> np.ndarray:
        """Act for some more steps and learn, and return each finished episode's return.

        Learning settles towards the end of a call, so one long call is better than many short ones.

        Parameters
        ----------
        env : gymnasium.Env or gymnasium.vector.VectorEnv
            With Discrete actions. An "action_mask" in the info or in a Dict observation is obeyed.
        steps : int, default=100000
            The transitions to take, in all environments together. 0 only reads the spaces, which
            prepares the agent for `observe` or `fit`.

        Returns
        -------
        ndarray
        """
        steps = arguments.whole("steps", steps, least=0)
        own = self._prepare(*spaces_of(env))
        if not steps:
            return np.zeros(0)
        world = Environments(env, int(own.learner.rng.integers(2**31)))
        explorer, first = Explorer(world.count), own.n_steps
        own.flush()
        own.learner.optimizer = None  # As after loading.
        own.learner.memory.forget_environments()
        with single_threaded_blas(), progress_bar(self.verbose, "Learning") as report:
            try:
                while (done := (own.n_steps - first) / steps) < 1:
                    actions = self._actions(explorer, world.states, world.allowed)
                    found, source = world.step(actions)
                    explorer.end(source[found.terminated])
                    own.add(found, source)
                    if own.is_due(self.replay_ratio):
                        own.catch_up(self._round(done), self.replay_ratio)
                        report(done)
                own.catch_up(self._round(done), self.replay_ratio)
            finally:
                own.returns += world.returns
        return np.array(world.returns)

    def fit(
        self,
        observations: Any,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_observations: Any,
        terminated: ArrayLike,
        *,
        next_action_masks: ArrayLike | None = None,
        steps: int = 20_000,
    ) -> Self:
        """Learn from a table of logged transitions, which are best given in the order of time.

        Until it learns in an environment, the agent then keeps to actions that the log supports.

        Parameters
        ----------
        observations : array-like or data frame of shape (n_rows, n_inputs)
            Numbers. After `learn(env, steps=0)`, a batch of that environment's observations.
        actions : array-like of int, of shape (n_rows,)
            Counted from 0, or as the environment counts them.
        rewards : array-like of shape (n_rows,)
            The reward for each action.
        next_observations : array-like or data frame of shape (n_rows, n_inputs)
            What each action led to.
        terminated : array-like of bool, of shape (n_rows,)
            Whether that ended the task. An episode that was only cut short is not terminated.
        next_action_masks : array-like of bool, of shape (n_rows, n_actions), default=None
            Which actions were allowed there.
        steps : int, default=20000
            The gradient steps.

        Returns
        -------
        self
        """
        arguments.whole("steps", steps)
        spaces = self._kept.spaces if self._kept else logs.spaces_in(observations, actions)
        found = logs.transitions(
            spaces, observations, actions, rewards, next_observations, terminated, next_action_masks
        )
        if len(found.action) > self.memory_size:
            raise ValueError(f"The log has {len(found.action):,} rows: raise memory_size to that.")
        own = self._prepare(*spaces)
        own.add_log(found)
        return self.replay(steps)

    def observe(
        self,
        observation: Any,
        action: int,
        reward: float,
        next_observation: Any,
        terminated: bool = False,
        *,
        truncated: bool = False,
        next_action_mask: ArrayLike | None = None,
    ) -> None:
        """Remember one step of your own loop, and learn when a round is due. `begin` comes first.

        Parameters
        ----------
        observation : array-like, int, tuple or dict
            Where the action was taken.
        action : int
            The action.
        reward : float
            Its reward.
        next_observation : array-like, int, tuple or dict
            What it led to.
        terminated : bool, default=False
            Whether that ended the task, so that no more reward can come.
        truncated : bool, default=False
            Whether the episode was cut short there.
        next_action_mask : array-like of bool, default=None
            Which actions are allowed there.
        """
        own = self._experience
        found = logs.transitions(
            own.spaces, observation, action, reward, next_observation, terminated, next_action_mask
        )
        if len(found.action) > 1:
            raise ValueError("observe takes one step. Give a table of them to fit.")
        own.add(found, np.zeros(1, int))
        own.count_reward(float(found.reward[0]), terminated or truncated)
        if terminated or truncated:
            self._explorer = Explorer(1)
        if own.is_due(self.replay_ratio):
            own.catch_up(self._round(OPEN_ENDED), self.replay_ratio)

    def begin(self, n_inputs: int, n_actions: int) -> Self:
        """Prepare for your own loop, with no Gymnasium. `learn(env, steps=0)` does so with it.

        Parameters
        ----------
        n_inputs : int
            The numbers in an observation.
        n_actions : int
            The actions, which are counted from 0.

        Returns
        -------
        self
        """
        n_inputs = arguments.whole("n_inputs", n_inputs)
        self._prepare(logs.numbers(n_inputs), arguments.whole("n_actions", n_actions), 0)
        return self

    def replay(self, steps: int = 2_000) -> Self:
        """Learn from the memory alone, at a falling rate. It settles the values after `observe`.

        Parameters
        ----------
        steps : int, default=2000
            The gradient steps.

        Returns
        -------
        self
        """
        own, n_rounds = self._experience, -(-arguments.whole("steps", steps) // ROUND_STEPS)
        own.flush()
        if not len(own.learner.memory):
            raise ValueError("The memory is empty: call learn, fit or observe first.")
        own.learner.optimizer = None
        with single_threaded_blas(), progress_bar(self.verbose, "Learning") as report:
            for n in range(n_rounds):
                terms = self._round(n / n_rounds)._replace(leniency=0, regret=SETTLING_REGRET)
                own.learner.learn(terms)
                report(n / n_rounds)
        return self

    def act(self, observation: Any, action_mask: Any = None, *, explore: bool = False) -> int:
        """The best allowed action for one observation.

        Parameters
        ----------
        observation : array-like, int, tuple or dict
            One observation.
        action_mask : array-like of bool, default=None
            Which actions are allowed. By default, those of a Dict observation's "action_mask".
        explore : bool, default=False
            Whether to act at random now and then, as your own loop must while it learns.

        Returns
        -------
        int
        """
        own, states = self._experience, self._one_state(observation)
        mask = mask_in(observation) if action_mask is None else action_mask
        allowed = checks.action_masks(mask, 1, own.spaces[1])
        if not allowed.any():
            raise ValueError("The action mask allows no action.")
        if explore:
            [action] = self._actions(self._explorer, states, allowed)
        else:
            action = own.learner.merits(own.network, states, allowed, self._quantile).argmax()
        return int(action) + own.spaces[2]

    def value(self, observation: Any) -> np.ndarray:
        """The mean discounted return of each action (actions,), or for a batch (rows, actions).

        Parameters
        ----------
        observation : array-like, int, tuple or dict
            One observation, or a batch as a vector environment gives it.

        Returns
        -------
        ndarray
        """
        states, is_one = self._experience.spaces[0].states(observation)
        values = self._experience.network.value(states)
        return values[0] if is_one else values

    def return_distribution(self, observation: Any) -> Distribution:
        """The discounted return of each action, if the agent goes on as it thinks best.

        Parameters
        ----------
        observation : array-like, int, tuple or dict
            One observation.

        Returns
        -------
        Distribution
            With one row for each action.
        """
        network = self._experience.network
        log_weight, *scores, _ = network.mixture(self._one_state(observation))
        z, s = map_arrays(lambda array: array.mT.astype(float), tuple(scores))
        target = NumericTarget(("return",), True, *np.array([[network.level], [network.unit]]))
        return Distribution(Normal(), Components(log_weight + 0 * z[:, 0], z, s), target, [len(z)])

    @documented
    def save(self, path: str | os.PathLike[str], *, memory: bool = True) -> None:
        """Write the agent to `path`. After `expertree.load`, `learn` goes on as it would have.

        Parameters
        ----------
        {path}
        memory : bool, default=True
            Whether to keep the remembered transitions. Without them the file is small and holds
            none of your data, and further learning starts from an empty memory.
        """
        settings = {field.name: getattr(self, field.name) for field in fields(ReplayQ)}
        contents = self._experience.to_record(arguments.flag("memory", memory))
        contents["arguments"] = VALUE.write(settings | {"random_state": None})
        archive.write(path, "ReplayQ", contents)

    @classmethod
    def _from_file(cls, contents: dict[str, Any]) -> Self:
        self = cls(**VALUE.read(contents["arguments"]))
        self._kept = Experience.from_record(contents, self.memory_size)
        return self

    @property
    def _experience(self) -> Experience:
        if self._kept is None:
            raise AttributeError("This ReplayQ has not begun: call learn, fit or begin.")
        return self._kept

    @property
    def _surface(self) -> plots.Surface:
        return self._experience

    @property
    def _quantile(self) -> float | None:
        if self.quantile is not None and not 0 < checks.share("quantile", self.quantile) < 1:
            raise ValueError(f"quantile must lie between 0 and 1, not {self.quantile!r}.")
        return self.quantile

    def _check_arguments(self) -> None:
        self._round(0.0)
        checks.share("exploration", self.exploration)
        arguments.positive("replay_ratio", self.replay_ratio)
        arguments.one_of("verbose", self.verbose, [None, True, False])

    def _round(self, done: float) -> Round:
        """Late in a run the rate falls, and returns follow worse actions less far."""
        rate = arguments.positive("learning_rate", self.learning_rate)
        return Round(
            rate * min(1, max(0.01, 2 * (1 - done))),
            checks.share("discount", self.discount),
            checks.share("trace_decay", self.trace_decay),
            min(1, max(LEAST_LENIENCY, (0.85 - done) / 0.35)),
            self._quantile,
            arguments.flag("learn_gates", self.learn_gates),
        )

    def _prepare(self, *spaces: Any) -> Experience:
        self._check_arguments()
        if self._kept is None:
            self._kept = Experience.start(
                spaces,
                Tree.of(self.tree),
                arguments.widths("expert_layers", self.expert_layers),
                arguments.whole("memory_size", self.memory_size),
                checks.own_generator(self.random_state),
            )
        elif spaces != self._kept.spaces:
            raise ValueError("The agent has learned with other observations or actions than these.")
        return self._kept

    def _one_state(self, observation: Any) -> np.ndarray:
        states, is_one = self._experience.spaces[0].states(observation)
        if not is_one:
            raise ValueError(f"This takes one observation, not {len(states)}.")
        return states

    def _actions(self, explorer: Explorer, states: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        own = self._experience
        actions = explorer.actions(allowed, own.exploring_chance(self.exploration), own.learner.rng)
        if actions.min() >= 0:
            return actions
        best = own.learner.merits(own.learner.online, states, allowed, self.quantile).argmax(axis=0)
        return np.where(actions < 0, best, actions)
