"""All that a row says about its outcome."""

from typing import NamedTuple

from expertree.core.arrays import Array


class Response(NamedTuple):
    """The outcomes of m samples. A field that does not apply, or is not known yet, is None."""

    value: Array | None = None  # (q, m) the targets y
    trials: Array | None = None  # (1, m) the attempts of which y counts the successes
