"""The sample as a regression reads it: levels, weights and rewards."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.evidence.features import Layout, Levels
from liveband.evidence.sample import RECENT, Sample

# The history is cut into this many periods, each of which may have its own level of rewards.
PERIODS = 12
_CHUNK = 2048
_CERTAIN = 0.6
# A change is sought between blocks, none of which has fewer rows than this. They span this share
# of their age, and at most this share of the whole history.
_FEWEST, _SPACING, _WIDEST = 100, 0.25, 1 / 24


@dataclass(frozen=True)
class Rows:
    """Sorted by arm, and then by time."""

    layout: Layout
    arms: int
    levels: Levels  # (features, rows)
    arm: Ints
    place: Ints  # in the sample
    open: Bools  # whether the arm that was drawn was far from certain
    weight: Floats
    reward: Floats

    @classmethod
    def of(cls, sample: Sample, arms: int, values: int) -> "Rows | None":
        """Without rewards yet, and with so many values of a key. None if no key tells any apart."""
        if not (kept := sample.telling()).all():
            sample = sample.only(kept)
        if not (found := list(sample.features(values))):
            return None
        layout = Layout(tuple(feature for feature, _ in found))
        levels = np.array([levels for _, levels in found], np.uint8)
        parts = sample.arms, np.flatnonzero(kept), sample.chances < _CERTAIN
        rows = cls(layout, arms, levels, *parts, *np.zeros((2, len(sample))))
        return rows.only(sample.arms.astype(np.int16).argsort(kind="stable"))

    def having(self, weight: Floats | Bools, reward: Floats) -> "Rows":
        """From arrays in the sample's order. Rows without weight are left out."""
        rows = replace(self, weight=weight[self.place].astype(float), reward=reward[self.place])
        return rows if rows.weight.all() else rows.only(np.flatnonzero(rows.weight))

    def only(self, rows: Ints) -> "Rows":
        known = self.levels.take(rows, axis=1), self.arm[rows], self.place[rows], self.open[rows]
        return Rows(self.layout, self.arms, *known, self.weight[rows], self.reward[rows])

    def __len__(self) -> int:
        return len(self.arm)

    @cached_property
    def decisions(self) -> int:
        """How many of the sample's they span."""
        return int(np.ptp(self.place)) + 1

    @cached_property
    def by_arm(self) -> list[slice]:
        ends = self.arm.searchsorted(np.arange(self.arms + 1)).tolist()
        return [slice(*span) for span in pairwise(ends)]

    @cached_property
    def chunks(self) -> list[tuple[int, slice]]:
        """Each arm's rows, in pieces that fit the processor's cache."""
        return [
            (arm, slice(start, min(start + _CHUNK, span.stop)))
            for arm, span in enumerate(self.by_arm)
            for start in range(span.start, span.stop, _CHUNK)
        ]

    @cached_property
    def age(self) -> Floats:
        """From nearly 0 for the newest row to 1 for the oldest."""
        newer: Ints = self.place.max() + 1 - self.place
        return np.asarray(newer / newer.max())

    @cached_property
    def period(self) -> Ints:
        return ((1 - self.age) * PERIODS).astype(np.int64)

    def newest(self) -> Ints:
        """The rows of the latest decisions. Unlike older ones, they are typical of the visitors."""
        return np.flatnonzero(self.place > self.place.max() - RECENT)

    @cached_property
    def cuts(self) -> Floats:
        """The ages at which one block ends and the next begins, the oldest first."""
        ages = [_FEWEST / self.decisions]
        while ages[-1] < 1:
            ages.append(ages[-1] + min(_SPACING * ages[-1], _WIDEST))
        return np.array([age for age in reversed(ages) if age < 1 - ages[0]])

    @cached_property
    def served(self) -> Floats:
        """Each arm's weight, which is never quite 0."""
        return np.array([self.weight[span].sum() + 1e-9 for span in self.by_arm])

    @cached_property
    def counts_by_block(self) -> list[Floats]:
        return self.totals(self.weight)

    @cached_property
    def counts(self) -> list[Floats]:
        """Each feature's weight by arm and level."""
        return [each.sum(axis=1) for each in self.counts_by_block]

    def totals(self, values: Floats) -> list[Floats]:
        """For each feature, the sums of `values`, shape (arms, blocks, levels)."""
        shape, totals = (self.arms, len(self.cuts) + 1), []
        for feature, cells in zip(self.layout.features, self._cells, strict=True):
            sums = np.bincount(cells, values, feature.size * shape[0] * shape[1])
            totals.append(sums.astype(float, copy=False).reshape(*shape, -1))
        return totals

    def by_block(self, values: Floats, side: Bools | bool = False) -> Floats:
        """Their sums, shape (arms, blocks, 2): first where `side` is false, and then true."""
        sums = np.bincount(2 * self._block + side, values, 2 * self.arms * (len(self.cuts) + 1))
        return sums.astype(float, copy=False).reshape(self.arms, -1, 2)

    def jointly(self, key: int, other: int, *values: Floats) -> Floats:
        """Sums by the levels of two features, shape (values, arms, levels, other's levels)."""
        one, two = self.layout.features[key].size, self.layout.features[other].size
        cells = (self.arm * one + self.levels[key]) * two + self.levels[other]
        sums = [np.bincount(cells, each, self.arms * one * two) for each in values]
        return np.reshape(sums, (len(values), self.arms, one, two))

    @cached_property
    def _block(self) -> Ints:
        """Numbered on through the arms."""
        ends = [span.start + (-self.age[span]).searchsorted(-self.cuts) for span in self.by_arm]
        ends = [np.append(own, span.stop) for own, span in zip(ends, self.by_arm, strict=True)]
        sizes = np.diff(np.concatenate([[0], *ends]))
        return np.arange(len(sizes)).repeat(sizes)

    @cached_property
    def _cells(self) -> list[Ints]:
        pairs = zip(self.layout.features, self.levels, strict=True)
        return [self._block * feature.size + levels for feature, levels in pairs]
