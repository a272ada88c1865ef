"""What a row may have beside X and y, and how each such extra is checked."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from expertree.data.kinds import moments_of
from expertree.data.tables import is_missing, unmasked
from expertree.printing import level_name


class Extra(NamedTuple):
    """One kind of extra. Those that a `prediction` depends on must come with new rows too."""

    prediction: bool = False
    is_label: bool = False
    censors: bool = False  # Whether it says what y means, and so must come wherever y does.
    is_open: bool = False  # Whether a gap or ∞ stands for no limit.
    is_feature: bool = False  # Whether a column that holds it stays among the features.
    is_valid: Callable[[np.ndarray], np.ndarray] | None = None
    fault: str = ""  # What a value that is not valid is.


EXTRAS = {
    "sample_weight": Extra(is_valid=lambda w: w >= 0, fault="negative"),
    "groups": Extra(is_label=True),
    "subject": Extra(is_label=True),  # Like groups, but only for holding rows out.
    "time": Extra(is_feature=True),
    "line": Extra(),  # Where a row stood in its file, for messages.
    "event": Extra(censors=True, is_valid=lambda e: (e == 0) | (e == 1), fault="neither 0 nor 1"),
    "below": Extra(censors=True, is_valid=lambda b: (b == 0) | (b == 1), fault="neither 0 nor 1"),
    "upper": Extra(censors=True, is_open=True),
    "entry": Extra(censors=True),
    "offset": Extra(prediction=True),
    "exposure": Extra(prediction=True, is_valid=lambda e: e > 0, fault="not above 0"),
    "trials": Extra(
        prediction=True,
        is_valid=lambda n: (n >= 0) & (n % 1 == 0),
        fault="not among the whole numbers from 0 up",
    ),
}

CENSORING = frozenset(name for name, extra in EXTRAS.items() if extra.censors)


def checked(name: str, given: ArrayLike, n_rows: int) -> np.ndarray:
    """One value for each row, from as many or from one for all. Labels become whole numbers."""
    extra = EXTRAS[name]
    if name == "time":
        given = moments_of(given)
    try:
        values = np.asarray(unmasked(given), None if extra.is_label else float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold a number for each row of X: {error}") from error
    if values.shape != (n_rows,) and (values.ndim or extra.is_label):
        raise ValueError(f"{name} has shape {values.shape}, but X has {n_rows} rows.")
    if extra.is_label:
        return label_keys(values, name)
    if extra.is_open:
        return np.broadcast_to(np.where(np.isnan(values), np.inf, values), n_rows)
    _refuse(name, ~np.isfinite(values), "missing or infinite")
    if extra.is_valid:
        _refuse(name, ~extra.is_valid(values), extra.fault)
    return np.broadcast_to(values, n_rows)


def row_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """The checked weights of a whole table."""
    if sample_weight is None:
        return None
    weight = checked("sample_weight", sample_weight, n_rows)
    require_weight(weight.sum())
    return weight


def are_rates(y: np.ndarray, weight: np.ndarray) -> bool:
    """Whether targets (rows, q) are no counts, but would be if multiplied by their weights."""
    counts = y * weight[:, None]
    return bool((y % 1).any() and (np.abs(counts - counts.round()) < 0.02).all())


def require_weight(total: float) -> None:
    if not total:
        raise ValueError("sample_weight must hold at least one non-zero weight.")


def label_keys(labels: np.ndarray, name: str) -> np.ndarray:
    """A whole number for each label, which is the same in every partition and process."""
    if labels.dtype.kind in "iub":
        return labels.astype(np.int64)
    cells = labels.tolist()
    keys = dict.fromkeys(cells, 0)
    for label in keys:
        if is_missing(label):
            raise ValueError(f"{name} holds a missing value.")
        digest = hashlib.blake2b(level_name(label).encode(errors="replace"), digest_size=7).digest()
        is_whole = isinstance(label, int | float) and label % 1 == 0 and abs(label) < 2**63
        keys[label] = int(label) if is_whole else int.from_bytes(digest)
    return np.fromiter(map(keys.__getitem__, cells), np.int64, len(cells))


def _refuse(name: str, is_wrong: np.ndarray, fault: str) -> None:
    if is_wrong.any():
        raise ValueError(
            f"{name} holds a value that is {fault}, first in row {is_wrong.argmax()} (from 0)."
        )
