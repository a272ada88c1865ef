"""When two labels are one: "Male", "MALE" and "male.", but not the vowels "i" and "I"."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from expertree.io.spelling import TRUTH, fold
from expertree.limits import LIMITS


def is_yes_or_no(labels: set[str]) -> bool:
    """Whether lower-case labels are answers. N, F and T together are three labels."""
    letters = {label for label in labels if len(label) == 1}
    return labels <= TRUTH.keys() and (letters <= {"y", "n"} or letters <= {"t", "f"})


def has_look_alikes(labels: pl.Series) -> bool:
    if len(labels) > LIMITS["category levels"]:
        return False
    return any(len(group) > 1 for group in _groups(set(labels)).values())


def merged(column: pl.Series) -> dict[str, str]:
    """The commonest spelling of each label that `column` also spells in other ways.

    In short codes case often has a meaning (AA, Aa, aa), so there only a rare slip is merged.
    """
    counts = dict(column.drop_nulls().alias("label").value_counts().iter_rows())
    respelled = {}
    for key, (usual, *others) in _groups(sorted(counts, key=lambda x: (-counts[x], x))).items():
        for label in others:
            is_slip = len(key) == 2 and 10 * counts[label] <= counts[usual] and len(others) == 1
            if len(key) > 2 or is_slip:
                respelled[label] = usual
    return respelled


def matched(labels: set[str], known: Sequence[str]) -> dict[str, str]:
    """For each label that is not known, the one known label that it looks like, if any."""
    answers = is_yes_or_no({label.lower() for label in known})
    groups = _groups(known)
    found = {label: groups.get(_likeness(label, answers), []) for label in labels - set(known)}
    return {label: group[0] for label, group in found.items() if len(group) == 1}


def _groups(labels: Sequence[str] | set[str]) -> dict[str, list[str]]:
    answers = is_yes_or_no({label.lower() for label in labels})
    groups = defaultdict(list)
    for label in labels:
        groups[_likeness(label, answers)].append(label)
    return groups


def _likeness(label: str, is_answer: bool) -> str:
    """What is left of a label after a typist or a spreadsheet has been at it."""
    key = fold(label).removesuffix(".")
    if is_answer and key in TRUTH:
        return str(TRUTH[key])
    return key.lstrip("0") if key.isdigit() else key
