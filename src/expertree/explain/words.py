"""Numbers, cells and names as a reader should see them."""

import math
import re
from collections.abc import Sequence

import numpy as np

from expertree.data.schema import UNSEEN, Column
from expertree.printing import plain

DAY_SECONDS = 86_400


def number(value: float, digits: int = 4) -> str:
    """At least `digits` significant digits."""
    is_long = 10 ** (digits - 1) <= abs(value) < 1e15
    return format(value + 0.0, ",.0f" if is_long else f",.{digits}g")


def exact(value: float) -> str:
    """A value of a column. Commas start at 10,000, so that years have none."""
    return format(value + 0.0, ",.15g" if abs(value) >= 1e4 else ".15g")


def digits_for(size: float, difference: float) -> int:
    """How many digits show a `difference` between numbers of this `size` to about a percent."""
    ratio = abs(size) / difference if difference > 0 else 0
    return 4 if ratio < 10 else min(12, 3 + math.ceil(math.log10(ratio)))


def percent(share: float) -> str:
    """A whole percentage, which never claims none or all unless that is so."""
    if 1e-12 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-12 else f"{share:.0%}"


def joined(items: Sequence[str], word: str = "and", limit: int = 6) -> str:
    """Such as "a, b and c", or "a, b and 12 more"."""
    if len(items) > limit:
        items = [*items[: limit - 1], f"{len(items) - limit + 1} more"]
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if len(items) > 1 else "".join(items)


def unbroken(text: object) -> str:
    """A rule or an equation in which no line breaks beside a comparison or a product."""
    return re.sub(" ([≤<>×]) ", "\xa0\\1\xa0", str(text))


def expert_names(experts: range) -> str:
    """Consecutive experts, counted from 1."""
    first, last = experts.start + 1, experts.stop
    return f"expert {last}" if first == last else f"experts {first}-{last}"


def moment(seconds: float) -> str:
    """Seconds since 1970 as a date, with as much of the time as is not zero."""
    text = str(np.datetime64(round(seconds), "s")).replace("T", " ")
    return text.removesuffix(":00").removesuffix(" 00:00")


def clock(seconds: float) -> str:
    return str(np.datetime64(round(seconds), "s"))[11:].removesuffix(":00")


def cell(column: Column, value: float) -> str:
    """One entry of `Schema.values`, as the user wrote it."""
    if np.isnan(value):
        return "missing"
    if column.kind == "category":
        return "(another label)" if value == UNSEEN else plain(column.levels[int(value)])
    if column.kind == "boolean":
        return "yes" if value else "no"
    if column.kind == "number":
        return exact(float(f"{value:.7g}" if abs(value) < 1e4 else f"{value:.3f}"))
    return (moment if column.kind == "date" else clock)(value * DAY_SECONDS)
