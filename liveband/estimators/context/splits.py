"""Find the set of visitors that most probably differs from the rest: a range, a niche or a cross.

A split of one feature is a range of its bands, or one of its values. Two splits make five sets:
the four niches in which both, one or neither holds, and the cross, in which they agree. There are
thousands of those, so they get a rough score here, and only the best becomes a term.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liveband.estimators.context import terms
from liveband.estimators.context.regression import Regression
from liveband.estimators.context.relevance import Scores
from liveband.estimators.context.rows import Rows
from liveband.estimators.context.terms import Term
from liveband.evidence.arrays import Floats, Ints
from liveband.evidence.features import Feature

# The rough score supposes an effect of this many deviations of the noise.
_SIZE = 0.2
# The share of a number's prior odds that goes to thresholds. Ranges with two ends have the rest.
_THRESHOLDS = 0.7
# In the scan of all pairs, a feature takes part with its quartiles and so many common values.
_COMMONEST = 6
# Bounds the scan's work: its splits, and their square times the arms.
_MOST_SPLITS, _MOST_WORK = 160, 100_000
# So many pairs of features are looked at closely, if their log odds are this close to the best's.
_MOST_PAIRS, _CLOSE = 3, 2.0
# The five sets, as a + b·split for either side. A cross is ±½, so that it has a niche's range.
_SIDES = np.array(
    [
        [[0, 1], [0, 1]],
        [[0, 1], [1, -1]],
        [[1, -1], [0, 1]],
        [[1, -1], [1, -1]],
        [[-1, 2], [-0.5, 1]],
    ]
)
_LOG_KINDS = np.log([0.15, 0.15, 0.15, 0.15, 0.4])


class Candidate(NamedTuple):
    """A term, with weighted sums over each arm's rows. Shapes are (arms, columns)."""

    term: Term
    spread: Floats  # of each column's squared distance from its mean
    pull: Floats  # of each column times the residual


class Splits:
    """Searches the residuals of a fit."""

    def __init__(self, fit: Regression) -> None:
        self._fit, self._rows = fit, fit.rows
        self._total = fit.rows.served[:, None]

    def of_each(self, keys: list[int]) -> Iterator[Candidate]:
        """Each of these features' likeliest split."""
        if not keys:
            return
        rows, end = self._rows, 0
        splits = {key: _every_split(rows.layout.features[key]) for key in keys}
        count, pull = (
            np.hstack([sums[key] @ tables for key, (tables, _) in splits.items()])
            for sums in (rows.counts, self._fit.pulls)
        )
        logs = self._evidence(count, pull)
        for key, (tables, log_prior) in splits.items():
            start, end = end, end + len(log_prior)
            best, weight = _likeliest(logs[start:end], log_prior)
            odds, at = weight * terms.RANGES / (len(rows.levels) + 1), start + best
            yield self._candidate((key,), (tables[:, best],), odds, count[:, at], pull[:, at])

    def of_two(self, key: int, split: Floats, other: int) -> Candidate:
        """From a split of `key`, fit the other feature's to it, and then that one to the other."""
        rows, features = self._rows, self._rows.layout.features
        sums, weight = rows.jointly(key, other, rows.weight, self._fit.weighted_residual), 1.0
        for side in (other, key):
            tables, log_prior = _every_split(features[side])
            held, inside = split, split @ sums
            sets = _five(
                inside @ tables,
                inside.sum(axis=-1, keepdims=True),
                sums.sum(axis=2) @ tables,
                sums.sum(axis=(2, 3))[..., None],
            )
            count, pull = sets.reshape(2, rows.arms, -1)
            prior = (_LOG_KINDS[:, None] + log_prior).ravel()
            best, share = _likeliest(self._evidence(count, pull), prior)
            kind, place = divmod(best, len(log_prior))
            split, sums, weight = tables[:, place], sums.swapaxes(2, 3), weight * share
        odds = weight / np.exp(_LOG_KINDS[kind]) * terms.pair_odds(rows.layout)
        sides = tuple(
            a + b * each for (a, b), each in zip(_SIDES[kind], (held, split), strict=True)
        )
        return self._candidate((other, key), sides, odds, count[:, best], pull[:, best])

    def of_any_two(self, scan: "Scan", least: float) -> Iterator[Candidate]:
        """The likeliest few pairs of features, if their rough log odds reach `least`."""
        if not len(scan.features):
            return
        pull = scan.sums(self._fit.weighted_residual)
        logs = self._evidence(scan.count, pull).reshape(len(_SIDES), -1) + _LOG_KINDS[:, None]
        logs = logs.max(axis=0) + scan.log_prior
        least = max(least - np.log(terms.pair_odds(self._rows.layout)), logs.max() - _CLOSE)
        for _ in range(_MOST_PAIRS):
            if logs[best := int(logs.argmax())] > least:
                yield self.of_two(*scan.pair(best))
                logs[scan.features == scan.features[best]] = -np.inf

    def _evidence(self, count: Floats, pull: Floats) -> Floats:
        """The log evidence for each set, from its sums by arm."""
        fit, kind = self._fit, count.dtype
        noise, variance = fit.noise[:, None].astype(kind), _SIZE**2 * float(fit.noise.min())
        precision = np.maximum(count - count * count / self._total.astype(kind), 1e-6) / noise
        precision, pull = Scores(precision, pull / noise).tempered(fit.skew)

        def evidence(precision: Floats, pull: Floats) -> Floats:
            left = 1 / (1 + variance * precision)
            return np.asarray((variance * pull * pull * left + np.log(left)) / 2)

        # What is left after an effect on all arms may be spread over them, or belong to one.
        all_precision, all_pull = precision.sum(axis=0), pull.sum(axis=0)
        rest = 1 - precision / (all_precision + 1 / variance)
        own = pull - precision * (all_pull / (all_precision + 1 / variance))
        logs = evidence(precision * rest, own)
        found = np.maximum((logs * rest).sum(axis=0), logs.max(axis=0) - float(np.log(len(logs))))
        return np.asarray(found + np.maximum(evidence(all_precision, all_pull), 0.0))

    def _candidate(
        self,
        keys: tuple[int, ...],
        sides: tuple[Floats, ...],
        odds: float,
        count: Floats,
        pull: Floats,
    ) -> Candidate:
        tables = tuple(side[:, None] for side in sides)
        if len(keys) == 1:
            tables = (tables[0] - self._rows.layout.features[keys[0]].shares @ tables[0],)
        term = Term(keys, tables, np.ones(1), odds, odds, odds / self._rows.arms, is_split=True)
        return Candidate(term, count[:, None] * (1 - count[:, None] / self._total), pull[:, None])


class Scan:
    """Sums over the five sets of every two coarse splits."""

    def __init__(self, rows: Rows, keys: list[int]) -> None:
        """If not all features fit, those that come first in `keys` take part."""
        self._rows, splits = rows, list[tuple[int, int, int]]()
        room = min(_MOST_SPLITS, int((_MOST_WORK / rows.arms) ** 0.5))
        for key in keys:
            own = [(key, *ends) for ends in _coarse_splits(rows.layout.features[key])]
            if len(splits) + len(own) <= room:
                splits += own
        self._key, self._first, self._last = np.array(splits, np.int64).reshape(-1, 3).T
        self._one, self._other = np.nonzero(self._key[:, None] < self._key)
        self.features = (
            self._key[self._one] * len(rows.levels) + self._key[self._other]
        )  # as a code
        each = -np.log(np.bincount(self._key)[self._key])
        self.log_prior = each[self._one] + each[self._other]

    @cached_property
    def count(self) -> Floats:
        return self.sums(self._rows.weight)

    def sums(self, values: Floats) -> Floats:
        """Shape (arms, five sets × pairs)."""
        rows, single, width = self._rows, values.astype(np.float32), len(self._key)
        sums: NDArray[Any] = np.zeros((rows.arms, width, width), np.float32)
        for arm, span in rows.chunks:
            flags = self._flags[:, span].astype(np.float32)
            sums[arm] += (flags * single[span]) @ flags.T
        both = sums.reshape(rows.arms, -1).take(self._one * width + self._other, axis=1)
        alone = sums.diagonal(axis1=1, axis2=2)
        total = np.array([[single[span].sum()] for span in rows.by_arm])
        sets = _five(both, alone.take(self._one, axis=1), alone.take(self._other, axis=1), total)
        return sets.reshape(rows.arms, -1)

    def pair(self, place: int) -> tuple[int, Floats, int]:
        """A feature, its split, and the other feature."""
        one = self._one[place]
        levels = np.arange(self._rows.layout.features[self._key[one]].size)
        split = (levels >= self._first[one]) & (levels <= self._last[one])
        return int(self._key[one]), split.astype(float), int(self._key[self._other[place]])

    @cached_property
    def _flags(self) -> Floats:
        """Shape (splits, rows). Levels below a range wrap round to above it."""
        first, last = (ends.astype(np.uint8)[:, None] for ends in (self._first, self._last))
        levels = self._rows.levels.take(self._key, axis=0)
        levels -= first
        return np.less_equal(levels, last - first, out=levels.view(bool))  # type: ignore[no-any-return]


def _five(both: Floats, one: Floats, other: Floats, total: Floats) -> Floats:
    """The sums over each of `_SIDES`, on a new axis before the last."""
    neither = total - one - other + both
    return np.stack([both, one - both, other - both, neither, both + neither], axis=-2)


def _likeliest(logs: Floats, log_prior: Floats) -> tuple[int, float]:
    """The best, and the prior weight that lets it stand for all that explain the rows as well."""
    weighed = logs + log_prior
    best = int(weighed.argmax())
    return best, min(float(np.exp(weighed - logs[best]).sum()), 1.0)


def _every_split(feature: Feature) -> tuple[Floats, Floats]:
    """Whether each level is in each split, shape (levels, splits); and their log priors."""
    return _splits_of(len(feature.starts), tuple(map(bool, feature.counts)))


@lru_cache(256)
def _splits_of(bands: int, seen: tuple[bool, ...]) -> tuple[Floats, Floats]:
    first, last = (ends + 1 for ends in np.triu_indices(max(bands - 1, 0)))
    is_threshold = last == bands - 1
    weights = np.where(
        is_threshold,
        _THRESHOLDS / max(is_threshold.sum(), 1),
        (1 - _THRESHOLDS) / max((~is_threshold).sum(), 1),
    )
    values: Ints = np.flatnonzero(seen[bands:]) + bands
    first, last = np.append(first, values), np.append(last, values)
    weights = np.append(weights, np.full(len(values), 1 / (len(values) + bool(bands))))
    levels = np.arange(len(seen))[:, None]
    return ((levels >= first) & (levels <= last)).astype(float), np.log(weights / weights.sum())


def _coarse_splits(feature: Feature) -> list[tuple[int, int]]:
    """The first and the last level of each."""
    bands, counts = len(feature.starts), feature.counts
    values = sorted((v for v in range(bands, feature.size) if counts[v]), key=lambda v: -counts[v])
    # Of two values, each says all that the other does.
    splits = [(value, value) for value in values[: 1 if len(values) == 2 else _COMMONEST]]
    cuts = sorted({max(bands * quarter // 4, 1) for quarter in (1, 2, 3)}) if bands > 1 else []
    splits += [(cut, bands - 1) for cut in cuts]
    return [*splits, (cuts[0], cuts[2] - 1)] if len(cuts) == 3 else splits
