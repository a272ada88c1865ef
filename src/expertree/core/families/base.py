"""What a family is: the rule that turns an expert's raw output into a density."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, cast

import numpy as np
from scipy.special import ndtri, stdtrit

from expertree.core.arrays import Array, namespace
from expertree.core.families import implied
from expertree.core.families.censoring import Censored
from expertree.core.families.links import LOG, Link, Parameter
from expertree.core.families.marginals import Marginal
from expertree.core.response import Response

Curvature = tuple[Array, Array]  # The second is None where there are no dispersion scores.


class Score(NamedTuple):
    """A raw score as the user reads it, which is `stretch` × the model's + `shift`."""

    label: str
    stretch: float = 1.0
    shift: float = 0.0


class Reported(NamedTuple):
    """A parameter as its field knows it, which is `shift` + exp(`power` × a dispersion score)."""

    name: str
    power: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True)
class Family(ABC):
    """A density p(y | z, s), its gradient and its mean.

    Subclass it as a frozen dataclass, and define `log_density` and `gradient`. All else has a
    default. `expertree.check_family` tests the result. The arguments are the same throughout:

    - `z` (K, q, m): the raw location scores of K experts, for q targets and m rows;
    - `s` (K, r, m): their raw dispersion scores, or None where r = 0. Axes on which they do not
      vary have length 1. The first q are logs of a spread, so that adding to them widens p;
    - `y` (q, m): the targets.

    Parameters
    ----------
    n_targets : int, default=1
        q. An estimator sets it from y.

    Attributes
    ----------
    link : Link
        How z stands for the mean. By default it is worked out from `gradient`.
    dispersion : tuple of Parameter
        What the scores s stand for, in order. Each takes q scores.
    standardized : bool
        Whether y may be shifted and scaled for the fit, as in a location-scale family. If the
        family has fields in the units of y, it also defines `rescaled`.
    discrete : bool
        Whether y takes whole values only.
    """

    n_targets: int = 1

    dispersion: ClassVar[tuple[Parameter, ...]] = ()
    reported: ClassVar[tuple[Reported, ...]] = ()  # By default, each parameter with a log link.
    standardized: ClassVar[bool] = False
    discrete: ClassVar[bool] = False
    has_classes: ClassVar[bool] = False  # Whether y indicates a class, and the mean is its chance.
    normalized: ClassVar[bool] = False  # Whether only differences of z matter, as in a softmax.
    n_varying: ClassVar[int] = 0  # The last scores s that depend on x, whatever `scale` says.
    least_squares: ClassVar[bool] = False  # Whether one step of EM solves for z and s exactly.
    n_location_scale: ClassVar[int] = 0  # 1 if z only shifts link(y), 2 if s then stretches it.

    @abstractmethod
    def log_density(self, z: Array, s: Array, y: Array) -> Array:
        """log p (K, m), with all constants."""

    @abstractmethod
    def gradient(self, z: Array, s: Array, y: Array) -> tuple[Array, Array | None]:
        """∂(−log p)/∂z (K, q, m) and ∂(−log p)/∂s (K, r, m)."""

    def given(self, response: Response) -> Family:
        """The family of some rows, which takes in what their `response` holds beside y."""
        return self if response.side is None else cast(Family, Censored(self, response))

    def log_tails(self, z: Array, s: Array, y: Array) -> tuple[Array, Array]:
        """log P(Y ≤ y) and log P(Y > y), each (K, q, m). Only censored rows need them."""
        raise NotImplementedError

    def check_response(self, response: Response) -> None:
        """Raise a ValueError if the family cannot produce the `response`, or has no use for it."""
        if response.trials is not None:
            raise ValueError("trials are for family='binomial' only.")
        can_censor = type(self).log_tails is not Family.log_tails and self.n_targets == 1
        if response.side is not None and not (can_censor and self.point_masses == (None, None)):
            raise ValueError(
                f"Rows cannot be censored under the {self.name} family. Choose a continuous one "
                "for one target, such as 'weibull', 'lognormal' or 'normal'."
            )
        if response.value is not None:
            self.check(response.value)

    def check(self, y: np.ndarray) -> None:  # noqa: B027
        """Raise a ValueError if y holds values that the family cannot produce."""

    @property
    def name(self) -> str:
        """The family in words, such as "negative binomial"."""
        return re.sub("(?<=[a-z])(?=[A-Z])", " ", type(self).__name__).lower()

    @property
    def n_dispersion(self) -> int:
        """r, the number of dispersion scores."""
        return len(self.dispersion) * self.n_targets

    @property
    def point_masses(self) -> tuple[float | None, float | None]:
        """The least and greatest y of a continuous family, where they have a probability."""
        return None, None

    def rescaled(self, center: np.ndarray, spread: np.ndarray) -> Family:
        """The same family for (y − center) / spread."""
        return self

    @property
    def link(self) -> Link:
        """How z stands for the mean. A subclass may set it; else `gradient` implies it."""
        return implied.link(self)

    def mean(self, z: Array, s: Array) -> Array:
        """The mean of y (K, q, m). Unless the link gives it, it follows from the density."""
        return implied.mean(self, z, s)

    def mean_backward(self, z: Array, s: Array, d_mean: Array) -> tuple[Array, Array | None]:
        """∂J/∂z and ∂J/∂s from ∂J/∂mean. The second is None where the mean does not use s."""
        return d_mean * self.link.slope(self.mean(z, s)), None

    def gradient_by_mean(self, z: Array, s: Array, y: Array, H: Array, dz: Array) -> Array:
        """∂E/∂mean (K, q, m), for `trace`, given the posterior H and ∂E/∂z."""
        return dz / self.mean_backward(z, s, np.ones_like(z))[0]

    def marginal(self, z: np.ndarray, s: Array) -> Marginal:
        """Each target's own distribution, with the methods of a frozen SciPy distribution."""
        raise NotImplementedError(f"{type(self).__name__} defines no marginal distribution.")

    def widened(self, z: Array, s: Array, variance: Array) -> tuple[Array, Array]:
        """Scores that take in some `variance` (K, q, m) of z itself, and keep the mean.

        A family without a spread has no way to, and stays as it is.
        """
        if not self.n_dispersion:
            return z, s
        xp, q = namespace(z), self.n_targets
        log_spread = s[:, :q] + 0.5 * xp.log1p(variance / self.spreads(s) ** 2)
        if self.n_dispersion == q:
            return z, log_spread
        return z, xp.concatenate([log_spread, s[:, q:] + 0 * log_spread[:, :1]], axis=1)

    def predictive(self, dof: np.ndarray) -> Family:
        """The family of new rows, where each expert's spread rests on `dof` degrees of freedom."""
        return self

    def predictive_scores(
        self, z: Array, s: Array, variance: Array, dof: np.ndarray
    ) -> tuple[Array, Array]:
        """Its scores. A spread that was estimated widens as a 90% interval does from z to t."""
        if self.n_dispersion > self.n_varying and not self.discrete:
            ratio = (stdtrit(dof, 0.95) / ndtri(0.95))[:, None, None] ** 2
            variance = ratio * variance + (ratio - 1) * self.spreads(s) ** 2
        return self.widened(z, s, variance)

    def sample(self, z: np.ndarray, s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One joint draw of y for each column of z."""
        return self.marginal(z, s).rvs(size=z.shape, random_state=rng)

    def parameters(self, z: Array, s: Array) -> list[tuple[Parameter, Array]]:
        """Each named parameter with its values, which broadcast to (K, q, m)."""
        location, q = Parameter("mu", self.link, "location"), self.n_targets
        named = self.dispersion or tuple(
            Parameter(f"dispersion {i}") for i in range(self.n_dispersion // q)
        )
        scores = [(location, z), *((one, s[:, i * q : i * q + q]) for i, one in enumerate(named))]
        return [(one, one.link.inverse(score)) for one, score in scores]

    def spreads(self, s: np.ndarray) -> np.ndarray:
        """Each target's σ or coefficient of variation (K, q, m)."""
        return namespace(s).exp(s[:, : self.n_targets])

    def fixed_dispersion(self, spreads: Sequence[float]) -> tuple[float, ...]:
        """The scores s that fix each target's spread."""
        if self.n_dispersion - self.n_varying > self.n_targets:
            raise ValueError(
                f"A fixed scale leaves the shape of {type(self).__name__} open. Fix that too, "
                "as in family=StudentT(df=4)."
            )
        return tuple(map(math.log, spreads))

    def location_name(self, target: str) -> str:
        """What z is, in terms of the `target`."""
        return self.link.label.format(f"mean {target}" if self.link is LOG else target)

    def dispersion_names(self) -> list[str]:
        """What each score s is."""
        labels = [one.link.label.format(one.name) for one in self.dispersion]
        repeated = [label for label in labels for _ in range(self.n_targets)]
        return repeated or [f"dispersion {i}" for i in range(self.n_dispersion)]

    def dispersion_scores(self, targets: Sequence[str], spread: np.ndarray) -> list[Score]:
        """The scores s in the user's units, for `targets` that were divided by `spread`."""
        q = self.n_targets
        return [
            Score(name + f" of {targets[j % q]}" * (q > 1), 1, math.log(spread[j]) if j < q else 0)
            for j, name in enumerate(self.dispersion_names())
        ]

    def start(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores z (q,) and s (r,) that roughly suit all of y, to start a fit from."""
        with np.errstate(all="ignore"):
            z = self.link.apply(y.mean(axis=1))
        return np.where(np.isfinite(z), z, 0), np.zeros(self.n_dispersion)

    def rough_scores(self, y: np.ndarray) -> np.ndarray:
        """Each row's targets on the scale of z, by which a search first divides the rows."""
        if self.link is not LOG:
            return y
        return np.log(y + 0.5 * (self.discrete or y.min() <= 0))

    def curvature(self, z: np.ndarray, s: Array, y: np.ndarray) -> Curvature:
        """Stand-ins for ∂²(−log p)/∂z² (K, q, q, m) and /∂s² (K, r, r, m), for EM's Newton steps.

        Any positive semi-definite matrices lead to the same optimum, and the expected information
        gets there soonest. Axes on which they do not vary may have length 1.
        """
        dz, ds = self.gradient(z, s, y)
        return dz[:, :, None] * dz[:, None], None if ds is None else ds[:, :, None] * ds[:, None]

    def updated_dispersion(self, s: np.ndarray, step: np.ndarray) -> np.ndarray:
        """s (K, r, 1) after a Newton `step`, taken in whatever coordinates suit the family."""
        return s + step


def diagonal(values: np.ndarray) -> np.ndarray:
    """Diagonal matrices (K, q, q, m) from their entries (K, q, m)."""
    q = values.shape[1]
    return values[:, None] if q == 1 else values[:, None] * np.eye(q)[:, :, None]


def require(allowed: np.ndarray, y: np.ndarray, family: str, kind: str) -> None:
    """Refuse targets that are not `allowed`, and show one."""
    if not allowed.all():
        raise ValueError(
            f"The {family} family needs targets that are {kind}, but {(~allowed).sum():,} of "
            f"{y.size:,} are not, such as {y[~allowed][0]:g}."
        )
