"""Users' names and values in messages. They must not steer a terminal or reorder a page."""

import re
from collections.abc import Iterable
from itertools import islice
from numbers import Integral, Real

# Control characters, lone surrogates, and the marks that reverse the direction of text.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(name: object) -> str:
    """A user's name or label on one line, with its control characters spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(name))


def printable(text: str) -> str:
    """The same for several lines."""
    return "\n".join(map(plain, text.split("\n")))


def quoted(text: object) -> str:
    """`text` in quotes, cut to a readable length, with control characters spelled out."""
    whole = str(text)
    return repr(whole if len(whole) <= 50 else whole[:49] + "…")


def listed(items: Iterable[object], limit: int = 5) -> str:
    """The first few of `items`, with commas between them."""
    shown = [str(item) for item in islice(items, limit + 1)]
    return ", ".join(shown[:limit]) + (", …" if len(shown) > limit else "")


def counted(count: int, noun: str) -> str:
    """A count with its noun: 1 row, 1,200 rows."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def level_name(value: object) -> str:
    """A label as text. 3 and 3.0 are one label, as gaps turn whole numbers into floats."""
    if isinstance(value, Real) and not isinstance(value, Integral) and float(value).is_integer():
        return str(int(float(value)))
    return str(value)
