"""The delay curve F, and with it how much of each cell's conversions should have arrived."""

from typing import NamedTuple

import numpy as np

from liveband.evidence.ages import BINS, bin_of, blend, place_of
from liveband.evidence.arrays import Bools, Floats
from liveband.evidence.summary import Summary

# Reports have stalled if this many should have come since the last one.
_MISSED = 12.0
# The corrections that `Maturity.fitted` tries: steps across what the curve cannot resolve, and
# powers of F. Each must raise the log likelihood by its price.
_STEPS = np.array([0, -1, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1, 0, 0, 0, 0, 0])[:, None, None]
_POWERS = np.array([1] * 9 + [0.8, 0.6, 0.4, 0.2, 0])[:, None, None]
_PRICES = np.array([0] + [3] * 8 + [7] * 5)[:, None]
# Even a smooth curve is off by about this times F·(1 − F).
_CURVE_ERROR = 0.015


class Maturity(NamedTuple):
    share: Floats  # (runs, buckets, arms)
    error: Floats  # (runs, buckets), how far off the share may be
    ages: Floats  # (2, runs, buckets), less any stall
    arrived: Floats  # (runs, BINS), the curve

    def fitted(self, decisions: Floats, reports: Floats, runs: Bools) -> "Maturity":
        """Correct the shares of some runs, if the conversions in young buckets contradict them.

        A fixed delay is a step somewhere within a bin. And just after a batch of reports, young
        decisions are further on than the average curve says.
        """
        usual = (self.share * decisions).sum(axis=2) / np.maximum(decisions.sum(axis=2), 1.0)
        tried = np.minimum(np.maximum(usual + _STEPS * 2 * self.error, usual / 100), 1.0) ** _POWERS
        tried *= usual > 0
        # Poisson counts, with each arm's rate at its best value.
        exposure = np.einsum("crb,rba->cra", tried, decisions)
        fit = np.einsum("crb,rb->cr", np.log(tried + 1e-9), reports.sum(axis=2))
        fit -= np.einsum("cra,ra->cr", np.log(exposure + 1e-9), reports.sum(axis=1))
        best = (fit - _PRICES).argmax(axis=0) * runs
        if not best.any():
            return self
        chosen = np.where(best[:, None] > 0, tried[best, np.arange(len(best))], usual)
        share = np.minimum(self.share * (chosen / (usual + 1e-30))[:, :, None], 1.0)
        return self._replace(share=share, error=self.error + np.abs(chosen - usual) / 2)


def maturity(summary: Summary, lateness: Floats, now: Floats, overdue: Bools) -> Maturity:
    """`overdue` marks the ends of buckets, like `Summary.ages`, that no stall can excuse."""
    heard = _heard_until(summary, now)
    arrived = curve(summary, lateness, heard)
    ages = np.where(overdue, summary.ages(now), summary.ages(heard))
    run = np.arange(len(now))[:, None]
    place = np.minimum(place_of(ages), BINS - 1)
    above = np.ceil(place - 1e-9).astype(np.int64)
    below = np.maximum(above - 1, 0)
    low, high = arrived[run, below], arrived[run, above]
    # The oldest decision has seen every delay that is known, even in the middle of a bin.
    end = np.minimum(place.max(axis=(0, 2))[:, None] - below, 1.0)
    part = (place - below + 1e-9) / (end + 1e-9)
    # Many delays in one bin are probably one delay, which a mail-out of that age has reached.
    lumps = _lumps(summary.delays[1].T, arrived)
    part[(ages[0] == ages[1]) & (lumps[run, above] > lumps[run, below])] = 1.0
    at_ends = (low + (high - low) * part) * (ages >= 0)

    unresolved = np.maximum(
        lumps[run, above[0]] - lumps[run, below[1]], (at_ends[0] - at_ends[1]) ** 3
    )
    middle = (at_ends[0] + at_ends[1]) / 2
    error = unresolved / 2 + _CURVE_ERROR * middle * (1 - middle)
    return Maturity(blend(at_ends, lateness), error, ages, arrived)


def curve(summary: Summary, lateness: Floats, now: Floats) -> Floats:
    """F at each of EDGES, shape (runs, BINS); all 0 until a conversion has arrived.

    Long delays can only have shown in old decisions, so each bin's count is divided by the
    number of decisions that have reached it.
    """
    runs, ages, decisions = len(now), summary.ages(now), summary.sums()[0]
    newer = (decisions * lateness).sum(axis=2)
    counts = np.array([decisions.sum(axis=2) - newer, newer]) * (ages >= 0)
    slots = (bin_of(ages) + BINS * np.arange(runs)[:, None]).ravel()
    of_age = np.bincount(slots, counts.ravel(), runs * BINS).reshape(runs, BINS)
    reached = of_age[:, ::-1].cumsum(axis=1)[:, ::-1]
    # A clock that ran backwards can leave a delay that no decision seems to have reached.
    fewest = np.where(reached > 0, reached, 1e18).min(axis=1, keepdims=True)
    arrived: Floats = (summary.delays[1].T / np.maximum(reached, fewest)).cumsum(axis=1)
    return arrived / np.maximum(arrived[:, -1:], 1e-300)


def _heard_until(summary: Summary, now: Floats) -> Floats:
    """Between nightly batches, or while a pipeline is down, silence means nothing."""
    cells, reported = summary.sums()
    decisions = cells.sum(axis=2)
    since = (decisions * (summary.earliest > summary.last_event[:, None])).sum(axis=1)
    missed = since * reported.weight.sum(axis=(1, 2))
    stalled = missed > _MISSED * (decisions.sum(axis=1) - since)
    return np.where(stalled, np.minimum(now, summary.last_event), now)


def _lumps(counts: Floats, arrived: Floats) -> Floats:
    """The part of the curve that comes from bins far fuller than a neighbour; cumulative."""
    lumpy = counts[:, 1:-1] > 2 * np.minimum(counts[:, :-2], counts[:, 2:]) + 5
    lumps = np.zeros_like(arrived)
    lumps[:, 1:-1] = (arrived[:, 1:-1] - arrived[:, :-2]) * lumpy
    return lumps.cumsum(axis=1)
