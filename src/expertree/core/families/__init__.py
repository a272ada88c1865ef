"""Families: the densities that an expert can stand for."""

from dataclasses import replace

from expertree.core.families.base import Family
from expertree.core.families.beta import Beta
from expertree.core.families.classes import Bernoulli, Categorical
from expertree.core.families.counts import Binomial, NegativeBinomial, Poisson
from expertree.core.families.links import IDENTITY, LOG, LOGIT, Parameter
from expertree.core.families.normal import CensoredNormal, MultivariateNormal, Normal
from expertree.core.families.ordinal import Ordinal
from expertree.core.families.positive import Gamma, LogNormal
from expertree.core.families.student import StudentT
from expertree.core.families.tweedie import Tweedie
from expertree.core.families.weibull import Weibull
from expertree.core.families.zeros import Hurdle, ZeroInflated
from expertree.core.response import Response

REGRESSION_FAMILIES: dict[str, type[Family]] = {
    "normal": Normal,
    "student_t": StudentT,
    "lognormal": LogNormal,
    "gamma": Gamma,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "binomial": Binomial,
    "beta": Beta,
    "weibull": Weibull,
    "tweedie": Tweedie,
}
"""The families that a regressor's `family` can name."""

FAMILIES: dict[str, type[Family]] = REGRESSION_FAMILIES | {
    "multivariate_normal": MultivariateNormal,
    "censored_normal": CensoredNormal,
    "bernoulli": Bernoulli,
    "categorical": Categorical,
    "ordinal": Ordinal,
    "hurdle": Hurdle,
    "zero_inflated": ZeroInflated,
}
"""Every built-in family, under the name that it has in a model file."""


WITH_ZEROS: dict[str, Family] = {
    f"{prefix}_{name}": kind(base=REGRESSION_FAMILIES[name]())
    for prefix, kind in (("zero_inflated", ZeroInflated), ("hurdle", Hurdle))
    for name in ("poisson", "negative_binomial", "gamma", "lognormal")
}
"""The further names that a regressor's `family` can have."""


def regression_family(family: str | Family, n_targets: int, correlated: bool = True) -> Family:
    """The family that a name or an instance stands for. Several normal targets may correlate."""
    family = WITH_ZEROS.get(family, family) if isinstance(family, str) else family
    if isinstance(family, Ordinal) or family == "ordinal":
        raise ValueError("Ordered classes are for a classifier.")
    if isinstance(family, Family):
        return replace(family, n_targets=n_targets)
    if not isinstance(family, str) or family not in ("auto", *REGRESSION_FAMILIES):
        names = ["auto", *REGRESSION_FAMILIES, *WITH_ZEROS]
        raise ValueError(f"family must be a Family or one of {names}, not {family!r}.")
    kind = REGRESSION_FAMILIES.get(family, Normal)
    return (MultivariateNormal if kind is Normal and correlated and n_targets > 1 else kind)(
        n_targets
    )


__all__ = [
    "FAMILIES",
    "IDENTITY",
    "LOG",
    "LOGIT",
    "REGRESSION_FAMILIES",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "CensoredNormal",
    "Family",
    "Gamma",
    "Hurdle",
    "LogNormal",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Ordinal",
    "Parameter",
    "Poisson",
    "Response",
    "StudentT",
    "Tweedie",
    "Weibull",
    "ZeroInflated",
    "regression_family",
]
