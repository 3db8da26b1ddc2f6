"""Tell from the ledger how a service reports: only conversions or every outcome, soon or late."""

from typing import NamedTuple

import numpy as np

from liveband.evidence.ages import EDGES, bin_of
from liveband.evidence.arrays import Bools, Floats
from liveband.evidence.maturity import Maturity
from liveband.evidence.summary import Summary

# Fewer silent decisions than this may simply be in flight, and fewer reports show no habit.
ENOUGH = 20


class Habits(NamedTuple):
    """Each has the shape (runs,)."""

    defaults: Floats  # how many reports equal the default reward
    others: Floats
    median: Floats  # of the delays, in seconds
    slowest: Floats  # the 99th percentile
    late_defaults: Bools  # whether defaults are reported after the window
    patience: Floats  # the age at which a silent decision takes the default
    uneven: Bools  # whether the two kinds of report come at different speeds

    @property
    def mostly_conversions(self) -> Bools:
        return 4 * self.defaults < self.others

    def one_burst(self, oldest: Floats) -> Bools:
        """Whether the delays may be just the ages that decisions had when a backlog came in.

        In a lasting stream, the `oldest` decision has outlived them.
        """
        return (oldest < 1.5 * self.slowest) & (oldest < 3 * self.median) & ~self.late_defaults


def habits(delays: Floats, window: float, *, binary: bool) -> Habits:
    arrived = delays.cumsum(axis=2)
    defaults, others = counts = arrived[:, :, -1]
    both, reports = arrived[0] + arrived[1], defaults + others
    quantiles = np.array([0.5, 0.99])[:, None, None] * reports[:, None]
    median, slowest = EDGES[np.maximum((both < quantiles).sum(axis=2) - 1, 0)]
    # A default that is reported after the window proves that silence was not yet the default.
    late_defaults = defaults - arrived[0, :, bin_of(np.array(window))] > 2 + 0.01 * defaults
    # Numeric outcomes may never equal the default.
    slow = late_defaults | ((median > window) & (reports >= ENOUGH) & (not binary))
    patience = np.maximum(slowest * np.where(slow, 2.0, reports >= ENOUGH), window)
    # A Kolmogorov-Smirnov test, with a margin for gaps too small to matter.
    sizes = np.maximum(counts, 1.0)
    gap = np.abs(arrived[0] / sizes[0, :, None] - arrived[1] / sizes[1, :, None]).max(axis=1)
    uneven = gap > 0.1 + 2 * np.sqrt(1 / sizes[0] + 1 / sizes[1])
    return Habits(defaults, others, median, slowest, late_defaults, patience, uneven)


def mostly_silent(summary: Summary, seen: Habits, maturity: Maturity) -> Bools:
    """Whether conversions are nearly all that is reported, and the rest is not on its way.

    The first few of many slow outcomes look the same, until the delay curve levels off.
    """
    reports, window = seen.defaults + seen.others, summary.rules.window
    sparse = 2 * reports < (maturity.share * summary.sums()[0]).sum(axis=(1, 2))
    halfway = bin_of(maturity.ages.max(axis=(0, 2)) / 2)
    levelled = maturity.arrived[np.arange(len(reports)), halfway] > 0.9
    trickling = (seen.median > 3 * window) & (2 * summary.delays[1].max(axis=0) < seen.others)
    no_defaults = 50 * seen.defaults < reports
    result: Bools = seen.mostly_conversions & sparse & (levelled | (no_defaults & ~trickling))
    return result
