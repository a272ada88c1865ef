"""The whole tree at a glance: a few groups of rows that it treats differently.

Experts that predict almost alike are one regime to a reader, however the tree divides the work
between them. So each expert is placed by what it predicts, each row at its gates' mixture of those
places, and the rows are grouped by rules that keep distant ones apart. In regression, those groups
are then joined and split until each ends where the relation itself changes.
"""

from dataclasses import dataclass

import numpy as np

from expertree.explain.breakpoints import PiecewiseLinear
from expertree.explain.gates import gate_variables
from expertree.explain.rules import Leaf, partitions
from expertree.explain.sample import Sample, evenly_drawn, r_squared
from expertree.explain.words import joined, percent
from expertree.printing import plain

MAX_REGIMES = 6
"""As many as a reader takes in at a glance."""

MIN_GAIN = 0.03
"""A further regime must account for this much of the differences that the gates make."""

NEGLIGIBLE = 0.01
"""Gates that vary less than this share of the target's variance do not make regimes."""

ONE_EXPERT = "One expert serves all rows, so there are no regimes."
ALIKE = "No column sets the regimes: the mixture of experts is much alike in all rows."
TANGLED = "The gates depend on many columns at once, and no short rule describes them."


@dataclass(frozen=True)
class Regime:
    rule: str
    share: float
    experts: np.ndarray
    """Each expert's mean probability in these rows."""
    predicted: np.ndarray
    """The whole model's mean prediction, for each target or class."""
    observed: np.ndarray | None

    @property
    def main_experts(self) -> str:
        """The fewest experts that together take most of the rows."""
        order = np.argsort(-self.experts, kind="stable")
        count = 1 + int(np.searchsorted(self.experts[order].cumsum(), 0.8))
        numbers = [str(k + 1) for k in sorted(order[:count])]
        return f"expert{'s' * (count > 1)} {joined(numbers, limit=4)}"


@dataclass(frozen=True)
class Regimes:
    headline: str
    columns: tuple[str, ...] = ()
    groups: tuple[Regime, ...] = ()
    fidelity: float | None = None
    """The share of the differences between the rows' experts that the groups capture."""
    linearity: float | None = None
    """For regressors, the R² of one linear equation in each group for the tree's scores."""

    @property
    def caveat(self) -> str:
        claims = []
        if self.fidelity is not None:
            claims.append(f"the rules capture {percent(self.fidelity)} of the gates' differences")
        if self.linearity is not None:
            claims.append(
                f"one linear equation in each regime would capture {percent(self.linearity)} of "
                "the variation in the tree's predictions"
            )
        return f"{', and '.join(claims).capitalize()}." if claims else ""


def regimes_of(sample: Sample) -> Regimes:
    fitted, weight = sample.fitted, sample.weight
    places, variance = _places(sample)
    Y = sample.prior @ places
    gates_matter = (weight @ (Y - weight @ Y) ** 2).sum() > NEGLIGIBLE * variance

    def fidelity(leaves: list[Leaf]) -> float:
        means = np.zeros_like(Y)
        for leaf in leaves:
            means[leaf.holds] = np.average(Y, 0, weight * leaf.holds)
        return r_squared(Y, means, weight)

    leaves, linearity = [Leaf.of((), len(sample))], None
    if gates_matter:
        grown = partitions(gate_variables(sample), Y, weight, MAX_REGIMES)
        leaves = max(grown, key=lambda leaves: fidelity(leaves) - MIN_GAIN * len(leaves))
    is_partial = gates_matter and fidelity(leaves) < 0.7
    if not fitted.has_classes:
        lines = PiecewiseLinear.of(sample)
        leaves = lines.joined(leaves)
        leaves = lines.split(leaves, MAX_REGIMES) if fitted.has_networks else leaves
        linearity = lines.r_squared(leaves)
    if len(leaves) == 1:
        return Regimes(ONE_EXPERT if len(places) == 1 else TANGLED if gates_matter else ALIKE)

    by_depth = sorted(
        (pair for leaf in leaves for pair in enumerate(leaf.conditions)), key=lambda pair: pair[0]
    )
    columns = tuple({fitted.columns[one.variable.column].name: 0 for _, one in by_depth})
    verb = f"set{'s' * (len(columns) == 1)} the regimes{' in part' * bool(is_partial)}"
    return Regimes(
        f"{joined([*map(plain, columns)])} {verb}.",
        columns,
        tuple(_regime(sample, leaf) for leaf in leaves),
        fidelity(leaves) if gates_matter else None,
        linearity,
    )


def _regime(sample: Sample, leaf: Leaf) -> Regime:
    share = float(sample.weight @ leaf.holds)
    weight = sample.weight * leaf.holds / share
    observed = None if sample.observed is None else weight @ sample.observed
    return Regime(str(leaf), share, weight @ sample.prior, weight @ sample.prediction, observed)


def _places(sample: Sample) -> tuple[np.ndarray, float]:
    """Points (experts, d) as far apart as the experts' means and spreads, and y's variance."""
    index = evenly_drawn(sample.weight, 500)
    means, spreads = sample.fitted.expert_means(sample.mixture), sample.expert_spreads
    profiles = (means if spreads is None else np.concatenate([means, spreads], axis=2))[index]
    # Where an expert has no say it may predict anything, so it is held to what is in use.
    prior = sample.prior[index]
    in_use = profiles[prior >= 0.2 * prior.max(axis=1, keepdims=True)]
    in_use = np.where(np.isfinite(in_use), in_use, 0)
    profiles = np.clip(np.nan_to_num(profiles), in_use.min(axis=0), in_use.max(axis=0))

    centre = np.einsum("mk,mkd->d", prior, profiles) / len(index)
    centre[means.shape[2] :] = 0  # Spreads add to the variance as they are.
    variance = np.einsum("mk,mkd->", prior, (profiles - centre) ** 2) / len(index)
    points = profiles.transpose(1, 0, 2).reshape(prior.shape[1], -1) / np.sqrt(len(index))
    directions, lengths, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return (directions * lengths)[:, :8], float(variance)
