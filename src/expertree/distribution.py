"""The predictive distribution p(y|x) of many rows at once."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from expertree.arguments import Seed, quantile_levels
from expertree.core import summaries
from expertree.core.arrays import map_arrays
from expertree.core.ensemble import Components
from expertree.core.families import Family
from expertree.core.response import EXACT
from expertree.data.dataset import column_names
from expertree.data.targets import ClassTarget, NumericTarget, Target
from expertree.docstrings import documented, shared
from expertree.engine.threads import map_threads, row_blocks

BLOCK_CELLS = 2**16
"""Components × rows that are summarised at once, so that temporaries stay in the cache."""

_DOCS = shared("""
[at_y]
Parameters
----------
y : array-like or scalar
    A value for each row, or one for all.

Returns
-------
ndarray
[draws]
Parameters
----------
n_samples : int, default=1
    The draws for each row.
random_state : int or Generator, default=None
    The seed.

Returns
-------
ndarray of shape (n_rows, n_samples)
""")


def _documented[T](target: T) -> T:
    return documented(target, _DOCS)


class _Mixtures:
    """One mixture for each row. `members` holds the number of components from each member."""

    def __init__(
        self,
        family: Family,
        mixture: Components,
        target: Target,
        members: Sequence[int],
        n_jobs: int | None = None,
    ) -> None:
        self._target = target
        self._family, self._mixture, self._members, self._n_jobs = family, mixture, members, n_jobs

    def __len__(self) -> int:
        return self._mixture.z.shape[2]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} rows, {sum(self._members)} components each>"

    def _each_row(self, function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        """`function(family, components, *arrays)` in blocks. Rows are last in, and first out."""

        def run(block: slice) -> np.ndarray:
            mixture = map_arrays(lambda a: a[..., block].astype(float), self._mixture)
            log_total = np.log(np.exp(mixture.log_weight).sum(axis=0))
            mixture.log_weight[...] -= log_total  # Undo single-precision rounding.
            return function(self._family, mixture, *(array[..., block] for array in arrays))

        blocks = row_blocks(len(self), 1 + BLOCK_CELLS // self._mixture.z[..., 0].size)
        return np.moveaxis(np.concatenate(map_threads(run, blocks, self._n_jobs), axis=-1), -1, 0)

    def _check_rows(self, Y: np.ndarray) -> np.ndarray:
        """Y (rows or 1, q) as (q, rows)."""
        if len(Y) not in (1, len(self)):
            raise ValueError(f"y has {len(Y)} rows, but the distribution has {len(self)}.")
        return np.broadcast_to(Y, (len(self), Y.shape[1])).T


class Distribution(_Mixtures):
    """p(y|x) for numeric targets, in the user's units.

    Results have one entry for each row, and a last axis of targets if y was two-dimensional.
    `logpdf`, `mode` and `sample` are joint over the targets, and the rest are for each target.
    Where a method takes y, one value may stand for all rows.
    """

    _target: NumericTarget

    def parameters(self) -> dict[str, np.ndarray]:
        """Each component's "weight", and the family's named parameters, such as "mu" and "sigma".

        Returns
        -------
        dict of ndarray of shape (n_rows, n_components)
            In the user's units, with a last axis of targets if there are several.
        """
        found = self._target.parameters(self._family, self._mixture)
        return {"weight": np.exp(self._mixture.log_weight.T, dtype=float), **found}

    def mean(self) -> np.ndarray:
        """The expected value."""
        return self._target.decode(self._each_row(summaries.mean))

    def var(self) -> np.ndarray:
        """The variance within the experts plus that between them."""
        noise, disagreement = self.variance_parts()
        return noise + disagreement

    def std(self) -> np.ndarray:
        """The root of `var`."""
        variance = self._each_row(partial(summaries.variance_parts, members=self._members))
        return self._target.shaped(np.sqrt(variance.sum(axis=1)) * self._target.spread)

    def variance_parts(self) -> tuple[np.ndarray, np.ndarray]:
        """The variance as noise (the members' mean variance) and the members' disagreement."""
        both = self._each_row(partial(summaries.variance_parts, members=self._members))
        both = self._target.shaped(both * self._target.spread**2)
        return both[:, 0], both[:, 1]

    def mode(self) -> np.ndarray:
        """The likeliest value."""
        return self._target.decode(self._each_row(summaries.mode))

    @_documented
    def logpdf(self, y: ArrayLike) -> np.ndarray:
        """The log density, or for counts the log probability.

        {at_y}
        """
        log_density = self._each_row(summaries.log_density, self._encode(y))
        side = self._mixture.known.side  # A censored row has a probability, which has no unit.
        return log_density - np.log(self._target.spread).sum() * (side is None or side[0] == EXACT)

    @_documented
    def pdf(self, y: ArrayLike) -> np.ndarray:
        """The density, or for counts the probability.

        {at_y}
        """
        return np.exp(self.logpdf(y))

    @_documented
    def cdf(self, y: ArrayLike) -> np.ndarray:
        """P(Y ≤ y).

        {at_y}
        """
        return self._target.shaped(self._each_row(summaries.cdf, self._encode(y)))

    @_documented
    def sf(self, y: ArrayLike) -> np.ndarray:
        """P(Y > y), which stays accurate where 1 − cdf would round to 0.

        {at_y}
        """
        return self._target.shaped(self._each_row(summaries.sf, self._encode(y)))

    @_documented
    def crps(self, y: ArrayLike) -> np.ndarray:
        """The continuous ranked probability score ∫ (F(t) − [t ≥ y])² dt. Lower is better.

        {at_y}
        """
        scores = self._each_row(summaries.crps, self._encode(y))
        return self._target.shaped(scores * self._target.spread)

    def quantile(self, levels: ArrayLike) -> np.ndarray:
        """The least y at which `cdf` reaches each level.

        Parameters
        ----------
        levels : float or array-like
            Probabilities between 0 and 1.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_levels)
        """
        wanted = quantile_levels(levels)
        found = self._each_row(partial(summaries.quantiles, levels=wanted))
        return self._target.decode(found if np.ndim(levels) else found[:, 0])

    def tail_mean(self, level: float) -> np.ndarray:
        """The mean of the outcomes above a quantile: the tail value at risk, or expected shortfall.

        Parameters
        ----------
        level : float
            Between 0 and 1. With 0.99, it is the mean of the worst hundredth.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        own = partial(summaries.tail_mean, level=quantile_levels(level).item())
        return self._target.decode(self._each_row(own))

    def quantile_residuals(self, y: ArrayLike, random_state: Seed = 0) -> np.ndarray:
        """Φ⁻¹(F(y)), which is standard normal if the model is right (Dunn and Smyth, 1996).

        A count, a point mass or a censored row is placed at random within its probability.

        Parameters
        ----------
        y : array-like
            A value for each row.
        random_state : int or Generator, default=0
            The seed for that.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        Y = self._encode(y)
        places = np.random.default_rng(random_state).random(Y.shape)
        return self._target.shaped(self._each_row(summaries.quantile_residuals, Y, places))

    def interval(self, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the central interval that holds `coverage` of the probability.

        Parameters
        ----------
        coverage : float, default=0.9
            Between 0 and 1.

        Returns
        -------
        lower, upper : ndarray
        """
        if not 0 < coverage < 1:
            raise ValueError(f"An interval's coverage must lie between 0 and 1, not {coverage!r}.")
        ends = self.quantile([(1 - coverage) / 2, (1 + coverage) / 2])
        return ends[:, 0], ends[:, 1]

    @_documented
    def sample(self, n_samples: int = 1, random_state: Seed = None) -> np.ndarray:
        """Random draws of y.

        {draws}
        """
        rng = np.random.default_rng(random_state)
        return self._target.decode(summaries.sample(self._family, self._mixture, n_samples, rng))

    def _encode(self, y: ArrayLike) -> np.ndarray:
        q = len(self._target.names)
        if np.ndim(y) == 0 or (q > 1 and np.shape(y) == (q,)):
            y = np.broadcast_to(y, (1, q))
        return self._check_rows(self._target.encode(y, column_names(y)))


class ClassDistribution(_Mixtures):
    """p(y|x) for class labels."""

    _target: ClassTarget

    def mean(self) -> np.ndarray:
        """The probability of each class (rows, classes)."""
        return self._target.decode(self._each_row(summaries.mean))

    def mode(self) -> np.ndarray:
        """The likeliest class."""
        return self._target.classes[self.mean().argmax(axis=1)]

    @_documented
    def logpdf(self, y: ArrayLike) -> np.ndarray:
        """The log probability of the labels y.

        {at_y}
        """
        Y = self._check_rows(self._target.encode(np.atleast_1d(y)))
        return self._each_row(summaries.log_density, Y)

    @_documented
    def sample(self, n_samples: int = 1, random_state: Seed = None) -> np.ndarray:
        """Random draws of the label.

        {draws}
        """
        rng = np.random.default_rng(random_state)
        return self._target.classes[summaries.drawn_positions(self.mean().T, n_samples, rng)]
