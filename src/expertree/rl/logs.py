"""Transitions that come from the user: a table of them, or the steps of their own loop."""

from typing import Any

from expertree.limits import check_limit
from expertree.rl import checks
from expertree.rl.environments import mask_in
from expertree.rl.observations import Observations, Part
from expertree.solvers.td.memory import Transitions

type Spaces = tuple[Observations, int, int]
"""The observations, the number of actions and the first action."""


def numbers(n_inputs: int) -> Observations:
    check_limit("columns", n_inputs, " in an observation")
    return Observations((Part((), (n_inputs,)),))


def spaces_in(observations: Any, actions: Any) -> Spaces:
    """Of a log that comes without an environment."""
    shape, actions = (
        checks.finite("observation", observations).shape,
        checks.finite("action", actions),
    )
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"observations must have a row for each transition, not shape {shape}.")
    return numbers(shape[1]), max(0, int(actions.max(initial=0))) + 1, 0


def transitions(
    spaces: Spaces, before: Any, actions: Any, rewards: Any, after: Any, terminated: Any, masks: Any
) -> Transitions:
    observations, n_actions, first_action = spaces
    states, next_states = (observations.states(one)[0] for one in (before, after))
    columns = {
        "actions": checks.indices(
            "action", checks.finite("action", actions) - first_action, n_actions
        ),
        "rewards": checks.finite("reward", rewards),
        "terminated": checks.indices("flag `terminated`", terminated, 2),
        "next_observations": next_states[:, 0],
    }
    for name, column in columns.items():
        if column.size != len(states):
            raise ValueError(f"There are {len(states):,} observations, but {column.size:,} {name}.")
    actions, rewards, ends, _ = (column.flatten() for column in columns.values())
    allowed = checks.action_masks(
        mask_in(after) if masks is None else masks, len(states), n_actions
    )
    if not (allowed.any(axis=1) | (ends > 0)).all():
        raise ValueError("The action mask allows no action.")
    return Transitions(states, actions, rewards, next_states, ends > 0, allowed)
