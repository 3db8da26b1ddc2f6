"""Predict a decision's reward from its context, so that a verdict can take that noise out.

The model is additive: a slope for each number, and a term for each key's levels. The terms are
fitted in turn, each to what the others leave (backfitting; Hastie and Tibshirani 1990). Each is
shrunk by the share of it that chance would explain, so a useless key mostly drops out.

A new predictor takes over whenever the decisions with a context have doubled. It is fitted on those
just before its first block, so no reward has a part in its own prediction. A poor one therefore
costs precision, and never validity.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Floats, Ints
from liveband.evidence.features import Column, Columns, Feature, Layout, split
from liveband.inference.sequential.cap import Bounds
from liveband.inference.sequential.columns import COUNTED, TOTAL

# Fewer contexts than this teach nothing, and more than that little more.
_FEWEST, MOST_ROWS = 48, 8_192
_PASSES = 4
# A slope levels off beyond this share of the numbers at either end, so no outlier decides it.
_EXTREME = 0.005
# The difference between two arms, in deviations of the reward, for which the range of the
# predictions is tuned. A verdict on it takes some ten thousand visitors.
_TYPICAL_EFFECT = 0.07


class Slope(NamedTuple):
    """A number, measured from its mean in units of its range. It is 0 where there is none."""

    low: float = 0.0
    mean: float = 0.0
    high: float = 0.0

    @classmethod
    def of(cls, column: Column) -> "Slope":
        numbers = split(column)[0]
        if not len(numbers := numbers[~np.isnan(numbers)]):
            return cls()
        low, high = np.quantile(numbers, [_EXTREME, 1 - _EXTREME], method="nearest").tolist()
        return cls(low, float(numbers.clip(low, high).mean()), high)

    def at(self, column: Column) -> Floats:
        held = split(column)[0].clip(self.low, self.high)
        return np.asarray(np.nan_to_num(held - self.mean) / (self.high - self.low or 1.0))


class Term(NamedTuple):
    """What one key adds to a prediction."""

    slope: Slope
    steepness: float
    by_level: list[float]


@dataclass(frozen=True)
class Predictor:
    """It gives how far a reward lies above the usual one, in the units of `Bounds.scaled`."""

    layout: Layout = field(default_factory=Layout)  # empty if the contexts predict nothing
    terms: tuple[Term, ...] = ()  # for each of its features
    least: float = 0.0
    most: float = 0.0
    usual: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __deepcopy__(self, memo: object) -> "Predictor":
        return self  # it never changes

    @property
    def keys(self) -> list[str]:
        return [feature.key for feature in self.layout.features]

    def predict(self, columns: Columns, rows: int) -> Floats:
        total, features = np.zeros(rows), self.layout.features
        for feature, (slope, steepness, by_level) in zip(features, self.terms, strict=True):
            column = columns[feature.key]
            total += np.take(by_level, feature.levels(column))
            if steepness:
                total += steepness * slope.at(column)
        return total.clip(self.least, self.most)

    def extended(self, values: Floats, predicted: Floats) -> Floats:
        """The verdict's columns for some decisions, followed by those of their predictions."""
        counted, rewards = values[COUNTED], values[TOTAL]
        own, errors = predicted * counted, np.abs(rewards - self.usual - predicted) * counted
        levels = np.outer([self.least, self.most, self.usual], counted)
        return np.vstack([values, own, own * own, own * rewards, levels, errors * errors * errors])

    def to_json(self) -> str:
        return json.dumps([self.layout.to_json(), self.terms, self.least, self.most, self.usual])

    @classmethod
    def from_json(cls, text: str) -> "Predictor":
        layout, terms, *levels = json.loads(text)
        terms = tuple(Term(Slope(*slope), *rest) for slope, *rest in terms)
        return cls(Layout.from_json(layout), terms, *levels)


def first_blocks(with_context: Floats) -> Ints:
    """For each block, the first that shares its predictor; 0 where it has none.

    >>> first_blocks(np.full(8, 30.0)).tolist()
    [0, 0, 2, 2, 4, 4, 4, 4]
    """
    before = with_context.cumsum() - with_context
    first, wanted = np.zeros(len(before), np.int64), float(_FEWEST)
    while (block := before.searchsorted(wanted)) < len(before):
        first[block:], wanted = block, 2 * before[block]
    return first


def first_to_learn_from(starts: Ints, block: int) -> int:
    """The block with which the rows for the predictor that begins at `block` start."""
    return min(int(starts.searchsorted(starts[block] - MOST_ROWS)), block - 1)


def fit(columns: Columns, rewards: Floats, bounds: Bounds) -> Predictor:
    """From rewards that are held to the bounds, and scaled.

    >>> plans, rewards = {"plan": np.array(["free", "paid"] * 50)}, np.array([0.0, 1.0] * 50)
    >>> fit(plans, rewards, Bounds(0, 1, 0)).predict(plans, 100)[:2].round(1).tolist()
    [-0.5, 0.5]
    """
    features = Layout.of(columns).features
    if not features or not np.ptp(rewards):
        return Predictor()
    slopes = [Slope.of(columns[feature.key]) for feature in features]
    # Slopes go first: where a line will do, it costs one parameter.
    parts = [_line(s.at(columns[f.key])) for f, s in zip(features, slopes, strict=True)]
    parts += [_table(feature, feature.levels(columns[feature.key])) for feature in features]
    found, left = _backfit(parts, rewards - rewards.mean())
    lines, tables = found[: len(features)], found[len(features) :]
    terms = {
        feature: Term(slope, float(line[0]), table.tolist())
        for feature, slope, line, table in zip(features, slopes, lines, tables, strict=True)
        if line.any() or table.any()
    }
    ends = _best_range(
        rewards, rewards - rewards.mean() - left, *bounds.scaled(np.array(bounds[:2]))
    )
    return Predictor(Layout(tuple(terms)), tuple(terms.values()), *ends, float(rewards.mean()))


class _Part(NamedTuple):
    """A linear fit. For its design matrix X, it has Xᵀy, Xβ, and the matrix from Xᵀy to β."""

    summed: Callable[[Floats], Floats]
    fitted: Callable[[Floats], Floats]
    solver: Floats
    parameters: int


def _line(x: Floats) -> _Part:
    solver = np.array([[1 / (x @ x) if x.any() else 0.0]])
    return _Part(lambda y: np.array([x @ y]), lambda slope: x * slope, solver, 1)


def _table(feature: Feature, levels: Ints) -> _Part:
    basis = feature.basis
    solver = basis @ np.linalg.pinv((basis.T * feature.counts) @ basis, 1e-10) @ basis.T
    return _Part(
        lambda y: np.bincount(levels, y, feature.size).astype(float),
        lambda table: table[levels],
        solver,
        basis.shape[1],
    )


def _backfit(parts: list[_Part], left: Floats) -> tuple[list[Floats], Floats]:
    """Each part's coefficients, and what they leave of the rewards."""
    found = [np.zeros(len(part.solver)) for part in parts]
    for _ in range(_PASSES):
        for index, part in enumerate(parts):
            noise = left @ left / len(left)
            if found[index].any():
                left = left + part.fitted(found[index])
            sums = part.summed(left)
            explained = sums @ (best := part.solver @ sums)
            # What a useless part explains, on average and by one deviation more.
            by_chance = noise * (part.parameters + np.sqrt(2 * part.parameters))
            found[index] = best * (1 - by_chance / explained if explained > by_chance else 0.0)
            if found[index].any():
                left = left - part.fitted(found[index])
    return found, left


def _best_range(rewards: Floats, predicted: Floats, low: float, high: float) -> tuple[float, float]:
    """Extreme predictions are held back, because they lengthen the longest step that could come.

    With steps of variance V, of mean μ and no longer than c, a test needs decisions in proportion
    to at most about V + 2μc/3.
    """
    mean, drift = float(rewards.mean()), _TYPICAL_EFFECT * rewards.std() / 2
    shortest = max(high - mean, mean - low)
    longest = max(high - mean - predicted.min(), mean + predicted.max() - low)
    ranges = {c: (high - mean - c, low - mean + c) for c in np.linspace(shortest, longest, 17)}
    best = min(ranges, key=lambda c: np.var(rewards - predicted.clip(*ranges[c])) + drift * c / 1.5)
    held = predicted.clip(*ranges[best])
    return float(held.min()), float(held.max())
