"""The remainder of Stirling's formula: log Γ(x) = (x − ½) log x − x + ½ log 2π + remainder(x).

The t, gamma and negative binomial densities hold differences of log Γ, which lose all their digits
as the shape grows. Written with the remainder, the large terms cancel on paper instead.
"""

import math

from expertree.core.arrays import Array, namespace, special

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_SERIES_FROM = 15.0


def remainder(x: Array) -> Array:
    xp = namespace(x)
    near, u = xp.minimum(x, _SERIES_FROM), 1 / xp.maximum(x, _SERIES_FROM)
    exact = special(x).gammaln(near) - (near - 0.5) * xp.log(near) + near - HALF_LOG_2PI
    v = u * u
    series = u * (1 / 12 - v * (1 / 360 - v * (1 / 1260 - v / 1680)))
    return xp.where(x < _SERIES_FROM, exact, series)


def remainder_slope(x: Array) -> Array:
    xp = namespace(x)
    near, v = xp.minimum(x, _SERIES_FROM), xp.maximum(x, _SERIES_FROM) ** -2
    exact = special(x).digamma(near) - xp.log(near) + 0.5 / near
    series = -v * (1 / 12 - v * (1 / 120 - v * (1 / 252 - v / 240)))
    return xp.where(x < _SERIES_FROM, exact, series)
