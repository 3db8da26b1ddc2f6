"""How much arrives for a decision at each age: a curve for each arm, borrowed from the others.

Long delays can only have shown in old decisions. So what arrived at an age is divided by the
number of decisions that have reached it. Each arm also has some imaginary decisions that have
reached every age, and that behave like those of all arms together. They speak where the arm's own
are few. This is the Nelson-Aalen estimate, under a gamma prior.
"""

from functools import cached_property

import numpy as np

from liveband.evidence import arrivals
from liveband.evidence.arrays import Floats
from liveband.evidence.arrivals import AGE_SQUARES, CONVERSIONS, DEFAULTS, EVENTS
from liveband.evidence.summary import Summary

# An arm's imaginary decisions hold this many conversions, and more while its delays match the
# others'. So a handful of its own can show that it is slower.
BORROWED = 5.0
TINY = 1e-300
# Ages are differences of large times, and the spread within a bin is a difference of squares.
_ROUNDING = 1e-6


class Curves:
    """Shapes are (runs, bins, arms), or (runs, points, arms): see `Summary.points`."""

    def __init__(self, summary: Summary, heard: Floats) -> None:
        """Reports are complete up to the time `heard` (runs,)."""
        self.times, self.decisions, self.silent = summary.points()
        self.table = np.ascontiguousarray(summary.arrivals.table.transpose(0, 3, 1, 2))
        self.edges = arrivals.EDGES[summary.arrivals.bins.astype(np.int64)]
        # A correction can take out what was never counted, if it changes the kind of a report.
        self.defaults, self.conversions = np.maximum(self.table[DEFAULTS : CONVERSIONS + 1], 0.0)
        self.reports = self.defaults + self.conversions
        # A bin's events are taken as evenly spread, with their true mean and variance. So a
        # fixed delay is a sharp step. None came later than the oldest decision allows.
        events, total, squares = self.table[EVENTS : AGE_SQUARES + 1].sum(axis=3)
        mean = total / np.maximum(events, 1)
        half = np.sqrt(3 * np.maximum(squares / np.maximum(events, 1) - mean * mean, 0.0))
        half *= half > _ROUNDING * mean
        oldest = np.maximum(heard - self.times.min(), 0.0)
        ends = np.clip([mean - half, mean + half], 0.0, oldest[:, None])
        self._low = (ends[0] - 2 * _ROUNDING * (1 + ends[0]))[:, :, None]
        self._width = (ends[1] - ends[0] + _ROUNDING * (1 + ends[0]))[:, :, None]
        self.when_heard = self.passed(heard[:, None] - self.times)
        self.reached = self.when_heard @ self.decisions

        # All arms together. One event, at an age that few have reached, must not outweigh the rest.
        everyone = max(summary.count, 1)
        count = self.conversions.sum(axis=(1, 2))[:, None, None]
        fewest = np.maximum(everyone * BORROWED / np.maximum(count, BORROWED), 1.0)
        self._pool = np.maximum(self.reached.sum(axis=2, keepdims=True), fewest)
        pooled = self.conversions.sum(axis=2, keepdims=True) / self._pool
        self.usual_rate = pooled.sum(axis=1)  # (runs, 1), conversions for each decision
        self._expected = pooled * self.reached
        own, expected = (x.sum(axis=1, keepdims=True) for x in (self.conversions, self._expected))
        self._level = (own + 1) / (expected + 1)
        self._expected *= self._level
        self._for_one = 1 / np.maximum(self._level * self.usual_rate[:, None], 1 / everyone)

    @cached_property
    def start(self) -> float:
        """When the first tenth of the decisions had been made. Few have reached older ages."""
        order = self.times.argsort(kind="stable")
        so_far = self.decisions[0].sum(axis=1)[order].cumsum()
        return float(self.times[order[so_far.searchsorted(so_far[-1] / 10 - _ROUNDING)]])

    def passed(self, ages: Floats) -> Floats:
        """The share of each bin that lies within each of `ages` (runs, n); (runs, bins, n)."""
        share: Floats = ages[:, None] - self._low
        share /= self._width
        return share.clip(0.0, 1.0, out=share)

    def rate(self, arrived: Floats, borrowed: Floats | float = BORROWED) -> Floats:
        """From what has arrived in each bin, to what does for a decision that outlives it."""
        imaginary = borrowed * self._for_one
        usual = arrived.sum(axis=2, keepdims=True) / self._pool * self._level
        rate: Floats = (arrived + imaginary * usual) / (self.reached + imaginary)
        return rate

    def variance(self, squares: Floats) -> Floats:
        """Of `rate`, from the squares of what has arrived."""
        decisions: Floats = self.reached + BORROWED * self._for_one
        return self.rate(np.maximum(squares, 0.0)) / decisions

    @cached_property
    def shape(self) -> Floats:
        """The share of each arm's conversions that comes in each bin.

        How much to borrow is fitted by moments: with a prior worth b conversions, the chi-square
        of n of an arm's own exceeds its degrees of freedom by the factor (n + b) / (1 + b).
        """
        expected = self._expected
        others = 1 - expected / np.maximum(expected.sum(axis=2, keepdims=True), TINY)
        freedom = (others * expected / (expected + 1)).sum(axis=1, keepdims=True)
        misfit = ((self.conversions - expected) ** 2 / (expected + 1)).sum(axis=1, keepdims=True)
        own = self.conversions.sum(axis=1, keepdims=True)
        # The misfit is itself uncertain, so no arm is ever taken to be exactly like the others.
        borrowed = own * freedom / np.maximum(misfit - freedom, 1.0)
        return shares(self.rate(self.conversions, np.maximum(borrowed, BORROWED)))

    def quantile(self, counts: Floats, share: float) -> Floats:
        """The age within which this share of `counts` (runs, bins, arms) came, in every arm."""
        short = (counts.cumsum(axis=1) < share * counts.sum(axis=1, keepdims=True)).any(axis=2)
        age: Floats = self.edges[np.minimum(short.sum(axis=1), len(self.edges) - 1)]
        return np.where(age > arrivals.EDGES[0], age, 0.0)

    def within(self, rates: Floats, age: Floats) -> Floats:
        """The part of `rates` that comes by an `age` (runs,); shape (runs, arms)."""
        part: Floats = (rates * self.passed(age[:, None])).sum(axis=1)
        return part


def shares(rates: Floats) -> Floats:
    """Scaled to sum to 1 over the bins, unless all are 0."""
    scaled: Floats = rates / np.maximum(rates.sum(axis=1, keepdims=True), TINY)
    return scaled
