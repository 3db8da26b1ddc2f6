"""What has been reported so far, and how long it took."""

from dataclasses import dataclass

import numpy as np

from liveband.evidence.arrays import Floats, Ints, Sums

_SHORTEST, _BINS_PER_DOUBLING, BINS = 0.001, 4, 150
# Bin k holds the delays from EDGES[k - 1] to EDGES[k] seconds: a millisecond to five years.
EDGES: Floats = _SHORTEST * 2 ** (np.arange(BINS) / _BINS_PER_DOUBLING)


@dataclass(slots=True)
class Tallies:
    """Reports so far, before any allowance for delay. Cells are (runs, buckets, arms)."""

    decisions: Floats
    reported: Sums  # over the decisions that have a reward
    earliest: Floats  # (runs, buckets), the time of each bucket's first decision
    latest: Floats
    delays: Floats  # (2, runs, BINS), counts of rewards that equal the default, and of the others
    # Where the mean time of a cell's decisions, and of its silent ones, lies from 0 (earliest)
    # to 1 (latest). Splitting a cell between its two ends is exact for two mail-outs.
    lateness: Floats | float = 0.5
    silent_lateness: Floats | float = 0.5
    # The same sums weighted by `Estimator.fade`, for estimators that fade.
    faded_decisions: Floats | None = None
    faded: Sums | None = None
    origin: float = 0.0
    last_report: float | None = None  # the time of the latest reward, if reports can stall
    # Whether the service reports the default first, and a conversion later in its place.
    provisional: bool = False

    def ages(self, now: Floats) -> Floats:
        """Shape (2, runs, buckets): of each bucket's first decision, and of its last."""
        ages: Floats = now[:, None] - np.array([self.earliest, self.latest])
        return ages


def bin_of(delay: Floats) -> Ints:
    return EDGES[:-1].searchsorted(delay)


def place_of(delay: Floats) -> Floats:
    """Like `bin_of`, but continuous: EDGES[k] lies at k."""
    return np.log2(np.maximum(delay, _SHORTEST) / _SHORTEST) * _BINS_PER_DOUBLING


def blend(at_ends: Floats, lateness: Floats | float) -> Floats:
    """From values at the two ends of each bucket, like `Tallies.ages`, to values for its cells."""
    oldest, newest = at_ends[0, :, :, None], at_ends[1, :, :, None]
    return oldest + (newest - oldest) * lateness
