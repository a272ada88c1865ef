"""Q-learning from replay: rounds of the mini-batch driver, each on freshly computed targets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from expertree.core import summaries
from expertree.core.arrays import map_arrays
from expertree.core.ensemble import Components, Member
from expertree.core.families import Normal
from expertree.core.response import Response
from expertree.core.returns import lambda_returns, return_loss, return_loss_of_experts
from expertree.engine.rows import Rows
from expertree.solvers.sgd import optimizers
from expertree.solvers.sgd.minibatch import Batches, Trainer, train
from expertree.solvers.sgd.steps import Method, State
from expertree.solvers.sgd.stopping import MAX_RETRIES, OneRound
from expertree.solvers.td.memory import ReplayMemory, Transitions
from expertree.solvers.td.network import ReturnNetwork, robust_moments
from expertree.solvers.td.support import fit_policy, supported

BATCH_SIZE, ROUND_STEPS = 128, 32
RUN_LENGTH = 16
"""Transitions are drawn in runs of this many, over which a return is summed."""

FOLLOWING = 0.4
"""After each round, the target network moves this share of the way to the one that learns."""

UNIT_FOLLOWING = 0.1
"""The same for the level and the unit of the returns."""

REGRET = 0.1
"""A return stops following a recorded action that is worse than the best by about this many
standard deviations of all returns. Watkins's Q(λ) would stop at any, and so learn slowly."""

SETTINGS = optimizers.Settings(beta_2=0.99, weight_decay=0.03, input_lasso=0.02)


class Round(NamedTuple):
    """How one round learns."""

    rate: float
    discount: float
    trace_decay: float  # λ
    leniency: float  # How far a return follows worse actions all the same: quicker, but biased.
    quantile: float | None
    learns_gates: bool
    regret: float = REGRET


@dataclass
class ReplayLearner:
    """A network in training, the slower copy that gives its targets, and their transitions."""

    online: ReturnNetwork
    target: ReturnNetwork
    memory: ReplayMemory
    rng: np.random.Generator
    n_scaled_on: int = 0  # The transitions that the inputs' units were last taken from.
    n_rounds: int = 0
    logging_policy: Member | None = None
    optimizer: State | None = None

    def learn(self, terms: Round) -> None:
        """One round of gradient steps."""
        if self.memory.n_added >= 1.5 * self.n_scaled_on:
            self._rescale_inputs()
        drawn, returns = self._targets(terms)
        self._rescale_returns(returns[:, 0])
        online = self.online
        Y = np.column_stack([drawn.action, (returns - online.level) / online.unit])
        loss = return_loss if terms.learns_gates else return_loss_of_experts
        trainer = Trainer(
            Method(online.model, loss, optimizers.muon),
            self.optimizer._replace(params=online.params) if self.optimizer else online.params,
            SETTINGS,
            Rows(online.inputs(drawn.state), Response(Y)),
            Batches(np.arange(len(Y)), BATCH_SIZE, self.rng, seamless=True),
            steps_at_once=ROUND_STEPS,
        )
        train([trainer], OneRound(np.full(ROUND_STEPS, terms.rate), MAX_RETRIES), 1, False)
        params = trainer.params
        if not terms.learns_gates:  # Their weights would still decay.
            params = params._replace(gates=online.params.gates)
        followed = map_arrays(lambda a, b: a + FOLLOWING * (b - a), self.target.params, params)
        self.online, self.target = replace(online, params=params), replace(online, params=followed)
        self.optimizer, self.n_rounds = trainer.state, self.n_rounds + 1

    def keep_to_memory(self) -> None:
        """From now on, consider only actions like those in the memory."""
        self._rescale_inputs()
        log, online = self.memory.transitions, self.online
        tree = Member(online.model, online.params)
        self.logging_policy = fit_policy(tree, online.inputs(log.state), log.action, self.rng)

    def merits(
        self,
        network: ReturnNetwork,
        states: np.ndarray,
        allowed: np.ndarray,
        quantile: float | None,
    ) -> np.ndarray:
        """What a network thinks of each action (actions, m), and −∞ for one it may not take."""
        if self.logging_policy:
            allowed = supported(self.logging_policy, network.inputs(states), allowed)
        return np.where(allowed.T, network.merits(states, quantile), -np.inf)

    def _targets(self, terms: Round) -> tuple[Transitions, np.ndarray]:
        """Random transitions, and for each the mean of its return and a draw from that return.

        One network chooses the next action and the other values it, as in double Q-learning.
        """
        runs, leads_on = self.memory.runs(
            BATCH_SIZE * ROUND_STEPS // RUN_LENGTH, RUN_LENGTH, self.rng
        )
        drawn = map_arrays(lambda array: array.reshape(-1, *array.shape[2:]), runs)
        allowed = drawn.next_allowed | drawn.terminated[:, None]
        merits = self.merits(self.online, drawn.next_state, allowed, terms.quantile)
        log_weight, *scores, _ = self.target.mixture(drawn.next_state)
        z, s = (np.take_along_axis(one, merits.argmax(axis=0)[None, None], 1) for one in scores)
        sequel = Components(log_weight, z, s)
        taken = np.take_along_axis(merits, np.roll(runs.action, -1, axis=0).reshape(1, -1), 0)
        closeness = np.exp((taken - merits.max(axis=0)) / terms.regret).reshape(leads_on.shape)
        trace = terms.trace_decay * leads_on * (closeness + terms.leniency * (1 - closeness))

        # No return lies beyond the extreme rewards for ever. Bootstrapping alone can drift there.
        rewards = self.memory.reward_range
        possible = np.sort([*rewards, *rewards / max(1 - terms.discount, 1e-9)])[[0, -1]]

        def returns(scaled: np.ndarray, trace: np.ndarray) -> np.ndarray:
            values = self.target.level + self.target.unit * scaled.astype(float).reshape(
                trace.shape
            )
            values = values.clip(*possible) * (self.n_rounds > 0)  # At first it has no unit.
            return lambda_returns(runs.reward, terms.discount * ~runs.terminated, values, trace)

        means = returns(summaries.mean(Normal(), sequel), trace)
        # A draw follows the recorded sequel, or does not: blending the two would narrow it.
        draws = returns(
            summaries.sample(Normal(), sequel, 1, self.rng), self.rng.random(trace.shape) < trace
        )
        # Errors in σ compound along the bootstrap, so the means must keep the draws in bounds.
        draws = draws.clip(means.min() - np.ptp(means), means.max() + np.ptp(means))
        return drawn, np.column_stack([means.ravel(), draws.ravel()])

    def _rescale_inputs(self) -> None:
        states = self.memory.transitions.state
        center, spread = robust_moments(
            states[:: 1 + len(states) // 10_000, : len(self.online.gain)]
        )
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        self._change_units(lambda network: network.for_inputs(center, gain))
        self.n_scaled_on = self.memory.n_added

    def _rescale_returns(self, returns: np.ndarray) -> None:
        level, unit = map(float, robust_moments(returns))
        unit, old = max(unit, 1e-3 * abs(level)), self.online
        if not self.n_rounds:
            self._change_units(lambda network: replace(network, level=level, unit=unit or 1.0))
        else:
            level = old.level + UNIT_FOLLOWING * (level - old.level)
            unit = old.unit + UNIT_FOLLOWING * (unit - old.unit)
            self._change_units(lambda network: network.for_returns(level, unit))

    def _change_units(self, change: Callable[[ReturnNetwork], ReturnNetwork]) -> None:
        self.online, self.target = change(self.online), change(self.target)
