"""All that a row says about its outcome."""

from typing import NamedTuple

import numpy as np

from expertree.core.arrays import Array, namespace

BELOW, EXACT, ABOVE, UNKNOWN = -1, 0, 1, 2
"""Where a row's true outcome lies, from its recorded value."""


class Response(NamedTuple):
    """The outcomes of m samples. A field that does not apply, or is not known yet, is None."""

    value: Array | None = None  # (q, m) the targets y
    trials: Array | None = None  # (1, m) the attempts of which y counts the successes
    side: Array | None = None  # (1, m), where rows may be censored
    upper: Array | None = None  # (1, m) what an outcome above its value is at most, or ∞
    entry: Array | None = None  # (1, m) what it had to exceed to be in the table at all, or −∞

    def at_entry(self, y: Array) -> Response:
        """What was known of each row on entering. The likelihood is divided by its probability."""
        xp, has_entry = namespace(y), self.entry > -np.inf  # type: ignore[operator]
        return Response(
            xp.where(has_entry, self.entry, y), None, xp.where(has_entry, ABOVE, UNKNOWN) + 0 * y
        )
