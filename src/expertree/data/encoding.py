"""From a table's columns to the features that a model sees."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from expertree.core.arrays import Array
from expertree.data.expressions import Expression, columns_in, evaluate
from expertree.data.profile import Profile
from expertree.data.schema import UNSEEN, Column, Schema
from expertree.data.support import weighted_moments
from expertree.engine.threads import row_blocks
from expertree.limits import check_limit

Style = Literal["raw", "standard", "robust"]
"""How numbers are scaled: not at all, to mean 0 and variance 1, or that with their tails tamed.

"standard" is for linear models, and leaves out each category's first level as the reference.
"""

STRAIGHT_RANGE = 3.0
"""In the robust style, a feature grows only as a logarithm past this many standard deviations."""

BLOCK_CELLS = 2**16
"""The features that are computed at once, so that temporaries stay in the cache."""

YEAR, WEEK, DAY = 365.2425, 7.0, 1.0
WEEKDAYS = ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"]


@dataclass(frozen=True)
class Feature:
    """One input of the model: a rule that is applied to one column, modulo `period` if given."""

    name: str
    column: int
    rule: Literal[
        "value", "rank", "sine", "cosine", "level", "code", "gap", "effect", "formula"
    ] = "value"
    period: float | None = None
    level: int = 0  # For "code": where its column's rows begin in the table of vectors.
    knots: tuple[tuple[float, ...], ...] = ()  # For "rank": values, and the share of rows below.
    expression: Expression = ()  # For "formula", which may read other columns as well.

    def __post_init__(self) -> None:
        if self.period not in (None, DAY, WEEK, YEAR) or not np.isfinite(self.knots).all():
            raise ValueError(f"The feature {self.name!r} has an impossible rule.")

    @property
    def columns(self) -> list[int]:
        return columns_in(self.expression) if self.rule == "formula" else [self.column]

    def in_table(self, cells: Array) -> Array:
        """The same as `of`, from the cells of all columns (columns, m)."""
        if self.rule != "formula":
            return self.of(cells[self.column])
        with np.errstate(all="ignore"):
            return evaluate(self.expression, cells)

    @property
    def is_trend(self) -> bool:
        """Whether it rises with its column."""
        return self.rule in ("value", "rank") and self.period is None

    def of(self, cells: Array, level: np.ndarray | None = None) -> Array:
        """The feature before scaling. It is NaN where the cell says nothing about it.

        With a `level` for each row of the cells, it is as many features with this rule.
        """
        own = self.level if level is None else level
        if self.period is not None:
            cells = cells % self.period
            if self.rule in ("sine", "cosine"):
                wave = np.sin if self.rule == "sine" else np.cos
                return wave(2 * np.pi / self.period * cells)
        if self.rule == "level":
            return np.where(cells > UNSEEN, np.floor(cells) == own, np.nan)
        if self.rule == "code":
            return own + np.where(cells > UNSEEN, cells + 1, 0)
        if self.rule in ("rank", "effect"):
            return np.interp(cells, *self._knots)
        return np.isnan(cells) if self.rule == "gap" else cells

    @cached_property
    def _knots(self) -> np.ndarray:
        return np.array(self.knots)


@dataclass(frozen=True)
class Encoder:
    """Each feature is (its rule's value − center) / spread. Gaps get the training mean, `fill`."""

    schema: Schema
    style: Style
    features: tuple[Feature, ...]
    n_continuous: int  # The leading features, which take more than two values.
    fill: np.ndarray  # (features,)
    center: np.ndarray  # (features,)
    spread: np.ndarray  # (features,)
    low: np.ndarray  # (columns,) the training range
    high: np.ndarray  # (columns,)

    def __post_init__(self) -> None:
        if not self.low.shape == self.high.shape == (len(self.schema.columns),):
            raise ValueError("the training range does not match the columns")

    @staticmethod
    def fit(profile: Profile, style: Style, most_indicators: int | None = None) -> Encoder:
        """Choose and scale the features. A category with more levels than that becomes a code."""
        features: list[Feature] = []
        codes: list[Feature] = []
        for j, column in enumerate(profile.schema.columns):
            if most_indicators is not None and len(column.levels) > most_indicators:
                codes.append(
                    Feature(column.name, j, "code", level=_n_labels(profile.schema, codes))
                )
            else:
                features += _features_of(column, j, profile.values[:, j], style)
            if profile.has_gaps[j] and not np.isnan(profile.low[j]):
                features.append(Feature(f"{column.name} is missing", j, "gap"))
        return Encoder.scaling(profile, style, features, codes)

    @staticmethod
    def scaling(
        profile: Profile, style: Style, features: Sequence[Feature], codes: Sequence[Feature] = ()
    ) -> Encoder:
        """Scale the given features."""
        schema, sample, weight = profile.schema, profile.values, profile.weight
        low, high = profile.low, profile.high
        check_limit("columns", len(features), " after encoding the categories")

        continuous: list[tuple[Feature, float, float, float]] = []
        others: list[tuple[Feature, float, float, float]] = []
        for feature in features:
            raw = _checked(feature, sample)
            mean, deviation = weighted_moments(raw, weight)
            is_continuous = style == "robust" and _takes_three_values(raw)
            if style == "robust" and not is_continuous and deviation > 0:
                deviation = float(np.nanmax(raw) - np.nanmin(raw)) / 2  # Rare flags stay small.
            scaling = (0.0, 1.0) if style == "raw" else (mean, deviation or abs(mean) or 1.0)
            (continuous if is_continuous else others).append((feature, mean, *scaling))
        chosen = continuous + others + [(code, code.level, 0.0, 1.0) for code in codes]
        if not chosen:
            raise ValueError("No column of X has a value that occurs twice, so none can be used.")
        fill, center, spread = np.array([row[1:] for row in chosen]).T
        ordered = tuple(row[0] for row in chosen)
        return Encoder(schema, style, ordered, len(continuous), fill, center, spread, low, high)

    def transform(
        self, values: np.ndarray, trend: tuple[int, np.ndarray] | None = None
    ) -> np.ndarray:
        """`encode` for any number of rows: from (rows, columns) to (rows, features)."""
        features = np.empty((len(self.features), len(values)))
        for block in row_blocks(len(values), max(256, BLOCK_CELLS // len(features))):
            own = trend and (trend[0], trend[1][block])
            features[:, block] = self.encode(values[block].T.astype(float, copy=False), own)
        return features.T

    def encode(self, cells: Array, trend: tuple[int, Array] | None = None) -> Array:
        """The features (features, m) of the columns' cells (columns, m).

        `trend` names a column, and other cells for those of its features that are no cycles.
        """
        parts = []
        for first, columns, level, center, gain, fill in self._groups:
            own = cells[columns]
            if trend and first.is_trend:
                own = np.where(columns[:, None] == trend[0], trend[1], own)
            own = first.in_table(cells)[None] if first.expression else first.of(own, level)
            own = (own - center) * gain
            if first.rule not in ("code", "gap"):
                own = np.where(np.isnan(own), fill, own)
            is_open_ended = first.rule == "value" and self.style == "robust"
            parts.append(_tamed(own) if is_open_ended else own)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)[self._places]

    def check(self, values: np.ndarray) -> None:
        """Refuse rows for which a term of a formula is no number, as the log of 0 is not."""
        for feature in self._formulas:
            _checked(feature, values)

    def inputs_of(self, columns: Iterable[str | int] | str | int | None) -> tuple[int, ...] | None:
        """The positions of the features that come from the given columns. None stays None."""
        if columns is None:
            return None
        is_several = isinstance(columns, Iterable) and not isinstance(columns, str)
        wanted = self.schema.positions_of(list(columns) if is_several else [columns])  # type: ignore[arg-type, list-item]
        return tuple(
            j for j, feature in enumerate(self.features) if set(feature.columns) & set(wanted)
        )

    def outside_range(self, values: np.ndarray) -> np.ndarray:
        """(rows, columns): whether a cell is beyond the training range, or an unknown level."""
        is_category = np.array([column.kind == "category" for column in self.schema.columns])
        # A column that held only gaps has NaN for its range, so no value lies within it.
        is_within = (self.low <= values) & (values <= self.high)
        return ~(is_within | np.isnan(values)) | (is_category & (values == UNSEEN))

    def average_row(self) -> np.ndarray:
        """Each column's training mean. An unknown label stands for the mean of all labels."""
        row = np.array(
            [UNSEEN if c.kind == "category" else np.nan for c in self.schema.columns], float
        )
        for feature, fill in zip(self.features, self.fill, strict=True):
            if feature.rule == "value" and feature.period is None:
                row[feature.column] = fill
        return row

    def reordered(self, order: np.ndarray) -> Encoder:
        """With the features at these positions."""
        fill, center, spread = self.fill[order], self.center[order], self.spread[order]
        features = tuple(self.features[j] for j in order)
        return replace(self, features=features, fill=fill, center=center, spread=spread)

    def with_unscaled(self, features: Sequence[Feature]) -> Encoder:
        """With further features, which are taken as they are, and are 0 for a gap."""
        zeros = np.zeros(len(features))
        fill, center = np.append(self.fill, zeros), np.append(self.center, zeros)
        features, spread = (*self.features, *features), np.append(self.spread, zeros + 1)
        return replace(self, features=features, fill=fill, center=center, spread=spread)

    def with_indicators(self, values: np.ndarray, n_levels: int) -> Encoder:
        """With each code replaced by indicators of its commonest levels in `values`."""
        n, added, shares = len(self.features) - len(self.codes), list[Feature](), list[float]()
        for code in self.codes:
            cells, column = values[:, code.column], self.schema.columns[code.column]
            counts = np.bincount(cells[cells > UNSEEN].astype(int))
            levels = list(_features_of(column, code.column, cells, self.style))
            for level in np.argsort(-counts, kind="stable")[:n_levels]:
                added.append(levels[level])
                shares.append(counts[level] / counts.sum())
        return replace(
            self,
            features=(*self.features[:n], *added),
            fill=np.append(self.fill[:n], shares),
            center=np.append(self.center[:n], shares),
            spread=np.append(self.spread[:n], [0.5] * len(added)),
        )

    @cached_property
    def codes(self) -> list[Feature]:
        """The last features, which are positions in one table of `n_labels` rows."""
        return [feature for feature in self.features if feature.rule == "code"]

    @property
    def n_labels(self) -> int:
        """The rows of that table."""
        return _n_labels(self.schema, self.codes)

    @cached_property
    def had_gaps(self) -> np.ndarray:
        """(columns,): whether the training rows had any."""
        flagged = [feature.column for feature in self.features if feature.rule == "gap"]
        return np.isin(np.arange(len(self.low)), flagged) | np.isnan(self.low)

    @cached_property
    def _formulas(self) -> list[Feature]:
        return [feature for feature in self.features if feature.rule == "formula"]

    @cached_property
    def _groups(self) -> list[_Group]:
        gain = 1 / self.spread
        level = np.array([feature.level for feature in self.features], float)
        numbers = np.stack([level, self.center, gain, (self.fill - self.center) * gain])[:, :, None]
        columns = np.array([feature.column for feature in self.features])
        return [_Group(self.features[j[0]], columns[j], *numbers[:, j]) for j in self._alike]

    @cached_property
    def _places(self) -> np.ndarray:
        """Where each feature is among those of the groups."""
        return np.argsort(np.concatenate(self._alike))

    @cached_property
    def _alike(self) -> list[list[int]]:
        positions: dict[object, list[int]] = {}
        for j, feature in enumerate(self.features):
            positions.setdefault(
                (feature.rule, feature.period, feature.knots, feature.expression), []
            ).append(j)
        return list(positions.values())


class _Group(NamedTuple):
    """Features that share the rule of the `first`, and so are computed together."""

    first: Feature
    columns: np.ndarray
    level: np.ndarray  # This and the rest are (features, 1).
    center: np.ndarray
    gain: np.ndarray
    fill: np.ndarray  # Already scaled.


def _checked(feature: Feature, values: np.ndarray) -> np.ndarray:
    found = feature.in_table(values.T).astype(float)
    if feature.expression and not np.isfinite(found).all():
        cells = values[:, feature.columns]
        is_wrong = np.isinf(found) | (
            np.isnan(found) & ~np.isnan(cells).any(axis=1) & ("'if'" not in str(feature.expression))
        )
        if is_wrong.any():
            raise ValueError(
                f"The term {feature.name!r} is no number in row {is_wrong.argmax()} (from 0)."
            )
    return found


def _tamed(features: Array) -> Array:
    straight = np.minimum(np.maximum(features, -STRAIGHT_RANGE), STRAIGHT_RANGE)
    excess = features - straight
    return straight + np.sign(excess) * np.log(1 + np.minimum(np.abs(excess), 1e3))


def _n_labels(schema: Schema, codes: list[Feature]) -> int:
    """Each column has a first row for the labels that it does not know."""
    return sum(1 + len(schema.columns[code.column].levels) for code in codes)


def _takes_three_values(raw: np.ndarray) -> bool:
    return bool(((raw > np.fmin.reduce(raw)) & (raw < np.fmax.reduce(raw))).any())


def _features_of(column: Column, j: int, cells: np.ndarray, style: Style) -> Iterator[Feature]:
    name, cells = column.name, cells[~np.isnan(cells)]
    if column.kind == "category":
        first = style == "standard" or (len(column.levels) == 2 and UNSEEN not in cells)
        for code, level in list(enumerate(column.levels))[first:]:
            yield Feature(f"{name}={level}", j, "level", level=code)
        return
    yield Feature(name, j)
    if column.kind == "number" and style == "robust" and (knots := _rank_knots(cells)):
        yield Feature(f"rank of {name}", j, "rank", knots=knots)
    if column.kind == "time":
        yield from _waves(name, j, "day", DAY)
    if column.kind == "date" and len(cells):
        yield from _calendar_features(name, j, cells, style)


def _calendar_features(name: str, j: int, days: np.ndarray, style: Style) -> Iterator[Feature]:
    """The cycles that the dates go through more than once."""
    span = np.ptp(days)
    if span > 1.5 * YEAR:
        yield from _waves(name, j, "year", YEAR)
    weekdays = np.unique(days % WEEK // DAY).astype(int).tolist()
    if span > 1.5 * WEEK and len(weekdays) > 1 and np.diff(np.unique(days)).min() < WEEK:
        for day in weekdays[style == "standard" :]:
            yield Feature(f"{name} is a {WEEKDAYS[day]}", j, "level", WEEK, day)
    if span > 1.5 * DAY and np.ptp(days % DAY) > 0:
        yield from _waves(name, j, "day", DAY)
        if style == "robust":
            yield Feature(f"{name}: time of day", j, period=DAY)


def _waves(name: str, j: int, cycle: str, period: float) -> Iterator[Feature]:
    yield Feature(f"{name}: sine of the time of {cycle}", j, "sine", period)
    yield Feature(f"{name}: cosine of the time of {cycle}", j, "cosine", period)


def _rank_knots(cells: np.ndarray, n_knots: int = 33) -> tuple[tuple[float, ...], ...]:
    """Knots of the rank transform, for a column whose long tail squeezes most values together."""
    values, counts = np.unique(cells, return_counts=True)
    if len(values) < 8:
        return ()
    room = np.sqrt(counts)  # A value that most rows share must leave room for the others.
    ranks = (room.cumsum() - room / 2) / room.sum()
    unit = (values - values[0]) / (values[-1] - values[0])
    covariance = np.cov(unit, ranks, aweights=room)
    if covariance[0, 1] > 0.85 * np.sqrt(covariance[0, 0] * covariance[1, 1]):
        return ()
    kept = np.unique(np.searchsorted(ranks, np.linspace(0, ranks[-1], n_knots)))
    return tuple(values[kept].tolist()), tuple(ranks[kept].tolist())
