"""Limits on the experts' scores. Under a log link, one far-off score would swamp every mean."""

import numpy as np

from expertree.core.families import Family
from expertree.core.mixture import Bounds
from expertree.engine.rows import Rows

HEADROOM = 5.0
"""The largest exp(z) of an expert over the largest target, which leaves room to extrapolate."""

CENSORED_HEADROOM = 1_000.0
"""Where few rows have had their event, a lifetime is far longer than any in the table."""

UNBOUNDED = 1e4


def no_bounds(family: Family) -> Bounds:
    """Bounds that change no score."""
    far = np.full((family.n_dispersion, 1), UNBOUNDED)
    return Bounds(-far, far)


def with_ceiling(bounds: Bounds, rows: Rows) -> Bounds:
    """The bounds with a ceiling that has room for these rows. An earlier one is never lowered."""
    rates = rows.Y * np.exp(0 if rows.offset is None else -rows.offset)
    room = HEADROOM if rows.response.side is None else CENSORED_HEADROOM
    ceiling = np.log(room * rates[rows.weighted()].max(axis=0, initial=1e-30))[:, None]
    if bounds.ceiling is not None:
        ceiling = np.maximum(ceiling, bounds.ceiling)
    return bounds._replace(ceiling=ceiling.astype(np.float32))
