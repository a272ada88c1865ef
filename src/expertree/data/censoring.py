"""From the extras that say how rows were censored to their `Response`."""

from collections.abc import Mapping

import numpy as np

from expertree.core.families import LOG, Family
from expertree.core.response import ABOVE, BELOW, EXACT, Response
from expertree.data.targets import NumericTarget


def censored_response(
    y: np.ndarray, extras: Mapping[str, np.ndarray], target: NumericTarget, family: Family
) -> Response:
    """For targets (rows, 1) in the model's units."""
    upper, entry = (
        (extras[name][:, None] - target.center) / target.spread if name in extras else None
        for name in ("upper", "entry")
    )
    is_above = np.reshape(extras.get("event", 1) == 0, (-1, 1))
    is_below = np.reshape(extras.get("below", 0) == 1, (-1, 1))
    if upper is not None:
        _refuse(upper < y, "upper is less than y")
        upper = np.where(is_above & (upper == y), np.inf, upper)
        is_above = upper > y
    _refuse(is_above & is_below, "y is marked as lying both below and above its value")
    side = np.where(is_above, ABOVE, np.where(is_below, BELOW, EXACT)) + 0 * y
    if upper is not None:
        upper = np.where(is_above, upper, np.inf)
        if family.link is LOG:  # A lifetime between 0 and some time is below that time.
            is_from_zero = (y == 0) & (upper < np.inf)
            y, side = np.where(is_from_zero, upper, y), np.where(is_from_zero, BELOW, side)
            upper = np.where(is_from_zero, np.inf, upper)
    if entry is not None:
        entry = np.where((entry == 0) & (family.link is LOG), -np.inf, entry)
        _refuse(entry > y, "entry is later than y")
        if (is_late := (side == BELOW) & (entry > -np.inf)).any():  # It lies between the two.
            upper = np.where(is_late, y, np.inf if upper is None else upper)
            y, side = np.where(is_late, entry, y), np.where(is_late, ABOVE, side)
        if family.link is LOG:
            _refuse(np.isfinite(entry) & (entry < 0), "entry is negative")
    return Response(y, None, side, upper, entry)


def _refuse(is_wrong: np.ndarray, fault: str) -> None:
    if is_wrong.any():
        raise ValueError(f"{fault}, first in row {is_wrong.argmax()} (from 0).")
