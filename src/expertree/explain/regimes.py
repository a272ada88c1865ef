"""Regimes: a few groups of rows in each of which the whole model follows an equation of its own.

They are claimed only if they describe its predictions better than one smooth surface does, and if
parts of the ensemble, on rows drawn anew, lead to much the same groups.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from expertree.core import summaries
from expertree.core.arrays import log_softmax, map_arrays
from expertree.core.ensemble import Components
from expertree.core.mixture import blend
from expertree.data.dataset import Dataset
from expertree.data.tables import TableLike
from expertree.docstrings import documented
from expertree.explain.breakpoints import MIN_GAIN, PiecewiseLinear, least_squares
from expertree.explain.equations import Equation, regime_equations
from expertree.explain.rules import Leaf, variables_of
from expertree.explain.sample import Sample
from expertree.explain.words import joined, percent
from expertree.model import Model
from expertree.printing import plain

MAX_REGIMES = 6
"""As many as a reader takes in at a glance."""

LEAST_STABILITY, N_REPLICATES = 0.9, 6
LEAST_LINEARITY = 0.9
"""One equation in each regime must capture this share of the variance of the predictions."""

OVER_A_CURVE = 0.75
"""Regimes may leave at most this share of what a smooth surface leaves unexplained."""

EVIDENCE = 30.0
"""Their gain over a plane must be this many times the noise in one row."""

SPREAD_WEIGHT = 0.3
"""Of log σ, so that a step to about four times the σ in half the rows is just worth a split."""

MAX_SCORES, MAX_FEATURES = 6, 300

SMOOTH = "No regimes: the relation is smooth, and changes gradually with the columns."
TANGLED = "No regimes: the relation is smooth, or no short rule describes where it changes."
ALIKE = "No column sets the regimes: the mixture of experts is much alike in all rows."
UNSTABLE = "No regimes are claimed: the rules that fit best are not stable."


@dataclass(frozen=True)
class Regime:
    rule: str
    share: float
    experts: np.ndarray
    """Each expert's mean probability in these rows, in the representative tree."""
    predicted: np.ndarray
    """The whole model's mean prediction, for each target or class."""
    observed: np.ndarray | None
    equations: list[Equation]
    """Linear summaries of the whole model in these rows."""

    @property
    def main_experts(self) -> str:
        """The fewest experts that together take most of the rows."""
        order = np.argsort(-self.experts, kind="stable")
        count = 1 + int(np.searchsorted(self.experts[order].cumsum(), 0.8))
        numbers = [str(k + 1) for k in sorted(order[:count])]
        return f"expert{'s' * (count > 1)} {joined(numbers, limit=4)}"


@dataclass(frozen=True)
class Regimes:
    """The regimes of a model. `groups` is empty where none are claimed, and `headline` says why."""

    headline: str
    model: Model = field(repr=False, compare=False)
    stability: float | None = None
    """The mean adjusted Rand index between these groups and those of each replicate."""
    columns: tuple[str, ...] = ()
    groups: tuple[Regime, ...] = ()
    fidelity: float | None = None
    """The share of what one linear equation would miss that the regimes' equations capture."""
    linearity: float | None = None
    """The R² of one linear equation in each group for the model's predictions."""
    leaves: tuple[Leaf, ...] = field(default=(), repr=False, compare=False)

    @documented
    def assign(self, X: TableLike) -> np.ndarray:
        """Each row's position in `groups`, from 0. Where no regimes are claimed, all rows get 0.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of int, of shape (n_rows,)
        """
        values, columns = self.model.all_rows(Dataset.of(X)).X, self.model.encoder.schema.columns
        used = {one.variable.column for leaf in self.leaves for one in leaf.conditions}
        cells = {(v.column, v.name): v.cells for v in variables_of(columns, values, list(used))}
        found = np.zeros(len(values), int)
        for n, leaf in enumerate(self.leaves):
            met = [c.holds_for(cells[c.variable.column, c.variable.name]) for c in leaf.conditions]
            found[np.all(met, axis=0)] = n
        return found

    @property
    def caveat(self) -> str:
        if self.stability is None:
            return ""
        text = f"Stability {self.stability:.2f} (adjusted Rand index; {LEAST_STABILITY} is needed)."
        if self.linearity is None:
            return text
        share = percent(self.linearity)
        return f"{text} One linear equation in each regime captures {share} of what is predicted."


def regimes_of(sample: Sample) -> Regimes:
    """Those of the mean, or failing that, of the spread."""
    fitted, family = sample.fitted, sample.fitted.model.family
    found = _regimes_in(sample, _of_means(sample))
    if found.stability is not None:
        return found
    if family.n_dispersion > family.n_varying and not family.discrete:
        of_spread = _regimes_in(sample, _of_spreads(sample))
        if of_spread.groups:
            return replace(
                of_spread,
                headline=f"{of_spread.headline[:-1]}, which differ in their spread.",
                linearity=None,
            )
    is_mixed = len(fitted.model.trees) == 1 and not fitted.has_networks
    if is_mixed and sample.prior.shape[1] > 1 and sample.prior.std(axis=0).max() < 0.1:
        return Regimes(ALIKE, fitted.model)
    return found


class _Scores(NamedTuple):
    """What regimes are looked for in."""

    of: Callable[[Components], np.ndarray]  # (m, d), for the sample's rows
    noise: np.ndarray  # (d,) the variance with which one row shows each score
    planes: np.ndarray  # (m, ·) what a plain linear model makes of them


def _regimes_in(sample: Sample, scores: _Scores) -> Regimes:
    model = sample.fitted.model
    lines = PiecewiseLinear.of(sample, scores.of(sample.whole_mixture), scores.planes)
    plane, leaves = [Leaf.of((), len(sample))], lines.partition(MAX_REGIMES)
    inner = lines.without_margins(leaves)
    of_curve = inner.unexplained_by_a_curve(leaves)
    in_noise = replace(lines, scores=lines.scores / np.sqrt(scores.noise))
    evidence = len(sample) * (in_noise.unexplained(plane) - in_noise.unexplained(leaves))
    variance = float((lines.weight @ lines.scores**2).sum())
    most = min(OVER_A_CURVE * of_curve, (1 - LEAST_LINEARITY) * variance)
    if evidence < EVIDENCE or inner.unexplained(leaves) > most:
        return Regimes(SMOOTH if of_curve < MIN_GAIN else TANGLED, model)

    rng = np.random.default_rng(0)
    replicates = [
        lines.resampled(scores.of(part), rng).partition(MAX_REGIMES)
        for part in _parts_of_ensemble(sample, rng)
    ]
    stability = float(np.mean([adjusted_rand_score(*map(_codes, (leaves, r))) for r in replicates]))
    if stability < LEAST_STABILITY:
        return Regimes(UNSTABLE, model, stability)
    by_depth = sorted(
        (pair for leaf in leaves for pair in enumerate(leaf.conditions)), key=lambda pair: pair[0]
    )
    columns = tuple({sample.fitted.columns[one.variable.column].name: 0 for _, one in by_depth})
    return Regimes(
        f"{joined([*map(plain, columns)])} set{'s' * (len(columns) == 1)} the regimes.",
        model,
        stability,
        columns,
        tuple(_regime(sample, leaf) for leaf in leaves),
        1 - lines.unexplained(leaves) / lines.unexplained(plane),
        1 - lines.unexplained(leaves) / variance,
        tuple(leaves),
    )


def _of_means(sample: Sample) -> _Scores:
    """The targets or classes that vary most, on the link's scale, in their standard deviations."""
    family, mixture, weight = sample.fitted.model.family, sample.whole_mixture, sample.weight
    means = sample.linked_means(mixture)
    signal = weight @ (means - weight @ means) ** 2
    outputs = np.argsort(-signal, kind="stable")[:MAX_SCORES]
    if family.has_classes:
        noise = weight @ (means * (1 - means))
        variance = (signal + noise)[outputs].sum()
        # A logistic model's plane, from the rows in doubt: elsewhere the log odds are arbitrary.
        probability = sample.prediction.clip(1e-6, 1)
        doubt = weight * (1.001 - probability.max(axis=1))
        log_odds = _planes(sample, np.log(probability), doubt / doubt.sum())
        planes = np.exp(log_softmax(log_odds, axis=1))[:, -means.shape[1] :]
    else:  # The noise of draws, since a variance may be infinite.
        draws = summaries.sample(family, mixture, 1, np.random.default_rng(0))[:, 0]
        errors = np.abs(family.given(mixture.known).rough_scores(draws.T).T - sample.offset - means)
        noise = weight @ np.minimum(errors, np.quantile(errors, 0.99, axis=0)) ** 2
        variance, planes = (signal + noise)[outputs] * len(outputs), _planes(sample, means, weight)
    variance = variance + 1e-300
    return _Scores(
        lambda part: sample.linked_means(part)[:, outputs] / np.sqrt(variance),
        noise[outputs] / variance + 1e-9,
        planes[:, outputs],
    )


def _of_spreads(sample: Sample) -> _Scores:
    def log_spreads(part: Components) -> np.ndarray:
        assert part.s is not None
        own = part.s[:, : sample.fitted.model.family.n_targets]
        return SPREAD_WEIGHT * blend(part.log_weight, own).mean(axis=0)[:, None]

    planes = _planes(sample, log_spreads(sample.whole_mixture), sample.weight)
    return _Scores(log_spreads, np.array([SPREAD_WEIGHT**2 / 2]), planes)


def _planes(sample: Sample, Y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return least_squares(sample.features[:, : min(MAX_FEATURES, len(sample) // 4 + 1)], Y, weight)


def _parts_of_ensemble(sample: Sample, rng: np.random.Generator) -> Iterator[Components]:
    """The mixtures of random halves of the members, which differ more than two seeds' fits do."""
    trees, mixture = sample.fitted.model.trees, sample.whole_mixture
    sizes = [tree.architecture.tree.n_leaves for tree in trees]
    is_alike = np.array([tree.architecture == trees[0].architecture for tree in trees])
    for _ in range(N_REPLICATES):
        is_left_out = np.zeros(len(trees), bool)
        is_left_out[rng.permutation(np.flatnonzero(is_alike))[: is_alike.sum() // 2]] = True
        gain = np.log(is_alike.sum() / (is_alike & ~is_left_out).sum()) * is_alike
        kept = np.repeat(~is_left_out, sizes)
        log_weight, z, s = map_arrays(lambda array, kept=kept: array[kept], mixture[:3])
        log_weight = log_weight + np.repeat(gain, sizes)[kept, None]
        yield Components(log_softmax(log_weight, axis=0), z, s, mixture.known)


def _codes(leaves: list[Leaf]) -> np.ndarray:
    return np.argmax([leaf.holds for leaf in leaves], axis=0)


def _regime(sample: Sample, leaf: Leaf) -> Regime:
    share = float(sample.weight @ leaf.holds)
    weight = sample.weight * leaf.holds / share
    observed = None if sample.observed is None else weight @ sample.observed
    predicted = weight @ sample.prediction
    equations = regime_equations(sample, weight, predicted)
    return Regime(str(leaf), share, weight @ sample.prior, predicted, observed, equations)
