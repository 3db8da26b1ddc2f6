"""The sample as a regression reads it: levels, rewards, and weights for delay."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from liveband.estimators.auto import giants
from liveband.evidence.arrays import Bools, Floats, History, Ints, Sums
from liveband.evidence.delay import Delay
from liveband.evidence.features import Feature, Layout
from liveband.evidence.sample import NEWEST, Sample

# The history is cut into this many periods, each of which may have its own level of rewards.
PERIODS = 12
_CHUNK = 2048


@dataclass(frozen=True)
class Rows:
    """Sorted by arm, and then by time."""

    layout: Layout
    arms: int
    levels: list[Ints]  # for each feature
    arm: Ints
    place: Ints  # in the sample
    weight: Floats
    reward: Floats

    @classmethod
    def of(
        cls,
        found: list[tuple[Feature, Ints]],
        sample: Sample,
        weight: Floats,
        reward: Floats,
        arms: int,
    ) -> "Rows":
        order = sample.arms.astype(np.int16).argsort(kind="stable")
        layout, levels = Layout(tuple(f for f, _ in found)), [levels for _, levels in found]
        rows = cls(layout, arms, levels, sample.arms, np.arange(len(sample)), weight, reward)
        return rows.only(order[weight[order] > 0])

    def only(self, rows: Bools | Ints) -> "Rows":
        parts = self.arm[rows], self.place[rows], self.weight[rows], self.reward[rows]
        return Rows(self.layout, self.arms, [levels[rows] for levels in self.levels], *parts)

    def __len__(self) -> int:
        return len(self.arm)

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
        return np.flatnonzero(self.place > self.place.max() - NEWEST)

    def totals(self, values: Floats, keys: Iterable[int]) -> dict[int, Floats]:
        """For some features, the sum of `values` by arm and level."""
        return {key: self._by_level(key, values) for key in set(keys)}

    def _by_level(self, key: int, values: Floats) -> Floats:
        cells = self.levels[key] * self.arms + self.arm
        sums = np.bincount(cells, values, self.layout.features[key].size * self.arms)
        return sums.reshape(-1, self.arms).T.astype(float)


def weighed(sample: Sample, delay: Delay, history: History) -> tuple[Floats, Floats]:
    """How much each decision counts so far, and the reward that it counts as.

    `history` has weighed each arm's decisions in each bucket. That is handed down to the rows.
    """
    summary, (decisions, reported) = delay.summary, delay.summary.sums()
    weight, count, reports = history.sums.weight[0], decisions[0], reported.weight[0]
    cell = summary.bucket_of(sample.ids.astype(float)) * summary.arms + sample.arms
    silent = np.isnan(sample.scores)
    gain = np.where(silent, 0.0, sample.scores - summary.default)
    if len(gain) and not history.binary:
        each = Sums(*(values[None, :, None] for values in (np.ones(len(gain)), gain, gain * gain)))
        gain = giants.tamed(each).total.ravel()
    if delay.only_conversions[0]:
        # A decision that has had half of its time counts half, and its conversion double.
        weights = (weight / np.maximum(count, 1.0)).take(cell)
        gain /= np.where(weights > 0, weights, 1.0)
    else:
        lapsed = (weight - reports) / np.maximum(count - reports, 1.0)
        weights = np.where(silent, lapsed.take(cell), 1.0)
    # Repeat orders and refunds that are still to come.
    ahead = history.sums.total[0] - reported.total[0] - (weight - reports) * history.default
    return weights, summary.default + gain + (ahead / np.where(weight > 0, weight, 1.0)).take(cell)
