"""Checks of what a learner is given. Each error names the thing at fault."""

from numbers import Real
from typing import Any

import numpy as np

from expertree import arguments

UNBOUNDED = 1e30
"""Environments write the largest float32 where they mean infinity."""


def own_generator(random_state: Any) -> np.random.Generator:
    """A generator that nothing else draws from, and of the one kind that `load` restores."""
    return np.random.default_rng(arguments.generator(random_state).integers(2**63))


def share(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return float(value)


def index(name: str, value: Any, count: int) -> int:
    if type(value) is not int:
        array = np.asarray(value)
        if array.ndim or array.dtype.kind not in "iuf" or not float(array).is_integer():
            raise ValueError(f"The {name} must be one whole number, not {value!r}.")
        value = int(array)
    if not 0 <= value < count:
        raise ValueError(f"The {name} must be from 0 to {count - 1}, not {value}.")
    return value


def indices(name: str, values: Any, count: int) -> np.ndarray:
    array = finite(name, values)
    is_valid = (array >= 0) & (array < count) & (array == array.round())
    if not is_valid.all():
        index(name, array[~is_valid].item(0), count)
    return array.astype(int)


def finite(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values, float)
    except TypeError, ValueError:
        raise ValueError(f"The {name} must be numeric, not {values!r:.80}.") from None
    if not np.isfinite(array).all():
        fault = "NaN" if np.isnan(array).any() else "infinite"
        where = f" at position {np.argwhere(~np.isfinite(array))[0].tolist()}" if array.ndim else ""
        raise ValueError(f"The {name} is {fault}{where}. The weights are as they were.")
    return array


def action_mask(mask: Any, n_actions: int) -> np.ndarray:
    """Which actions are allowed, as booleans."""
    [array] = action_masks(mask, 1, n_actions)
    if not array.any():
        raise ValueError("The action mask allows no action.")
    return array


def action_masks(masks: Any, n_rows: int, n_actions: int) -> np.ndarray:
    """The same for rows (n_rows, n_actions), of which some may allow nothing. None allows all."""
    if masks is None:
        return np.ones((n_rows, n_actions), bool)
    array = np.asarray(masks)
    if (
        array.size != n_rows * n_actions
        or array.shape[-1:] != (n_actions,)
        or ((array != 0) & (array != 1)).any()
    ):
        raise ValueError(
            f"The action mask must hold a 0 or 1 for each of {n_actions} actions, "
            f"not {masks!r:.80}."
        )
    return array.reshape(n_rows, n_actions) != 0


def target_rows(targets: Any, actions: Any, n_rows: int, n_actions: int | None) -> np.ndarray:
    """Targets (rows, outputs), with NaN for the actions that were not taken."""
    targets = finite("target", targets)
    shape = (n_rows, n_actions) if n_actions and actions is None else (n_rows,)
    if targets.shape != shape:
        raise ValueError(f"The targets must have shape {shape}, not {targets.shape}.")
    if actions is None:
        return targets.reshape(n_rows, -1)
    if not n_actions or np.shape(actions) != shape:
        raise ValueError("actions needs n_actions, and must hold one action for each row.")
    taken = indices("action", actions, n_actions)[:, None]
    return np.where(taken == np.arange(n_actions), targets[:, None], np.nan)


def box(bounds: Any, n_inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """The lows and highs (2, n), and which were given. The others start as an empty range."""
    try:
        low, high = (-np.inf, np.inf) if bounds is None else bounds
        limits = np.array(
            [np.broadcast_to(np.ravel(side), n_inputs) for side in (low, high)], float
        )
    except TypeError, ValueError:
        raise ValueError(
            f"bounds must be (low, high), each one number or {n_inputs}, not {bounds!r:.80}."
        ) from None
    if not (limits[0] < limits[1]).all():
        raise ValueError(f"In bounds, each low must be below its high, unlike {bounds!r:.80}.")
    is_given = abs(limits) < UNBOUNDED
    return np.where(is_given, limits, [[np.inf], [-np.inf]]), is_given
