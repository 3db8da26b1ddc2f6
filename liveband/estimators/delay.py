"""Learn how long rewards take, and weigh waiting decisions by their maturity.

Silence means one of two things, and the ledger tells which:

- The service reports only conversions. A decision of age a then counts as F(a) of a decision,
  where F is the share of eventual conversions that have arrived by that age.
- The service reports every outcome. A silent decision then says nothing, and is left out until
  its window, and the usual delay, have passed.
"""

from dataclasses import dataclass

import numpy as np

from liveband.evidence import Bools, Floats, History, Ints, Sums

_SHORTEST, _BINS_PER_DOUBLING, BINS = 0.001, 4, 150
# Bin k holds the delays from EDGES[k - 1] to EDGES[k] seconds: a millisecond to five years.
EDGES: Floats = _SHORTEST * 2 ** (np.arange(BINS) / _BINS_PER_DOUBLING)
# Fewer silent decisions than this may simply be in flight.
_ENOUGH = 20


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


def bin_of(delay: Floats) -> Ints:
    return EDGES[:-1].searchsorted(delay)


def weigh(
    tallies: Tallies, now: Floats, *, binary: bool, window: float, default: float | None
) -> tuple[History, Bools]:
    """The history at `now` (runs,), and for each run whether silence is itself an outcome."""
    age = now[:, None] - tallies.latest
    history = History(
        tallies.reported, tallies.decisions, binary, tallies.origin, tallies.faded, age
    )
    implicit = np.zeros(len(now), dtype=bool)
    silent = tallies.decisions - tallies.reported.weight
    if default is None or not silent.any():
        return history, implicit
    ages = np.stack([now[:, None] - tallies.earliest, age])
    silent_count = silent.sum(axis=(1, 2))
    if silent_count.max() < _ENOUGH and ages.max() < window:
        return history, implicit

    overdue = ages >= _patience(tallies.delays, window)[:, None]
    lapsed = _blend(overdue.astype(float), tallies.silent_lateness)
    maturity = _blend(_interpolate(curve(tallies, now), ages), tallies.lateness)
    implicit = (silent_count >= _ENOUGH) & _silence_is_outcome(
        tallies, maturity, lapsed * silent, overdue[1], binary
    )
    # A cell's weight is of_all * (its decisions) + of_reported * (those with a reward).
    of_all = np.where(implicit[:, None, None], maturity, lapsed)
    of_reported = np.where(implicit[:, None, None], 0.0, 1 - lapsed)
    value = default - tallies.origin

    def filled(decisions: Floats, reported: Sums) -> Sums:
        weight = of_all * decisions + of_reported * reported.weight
        if not value:
            return Sums(weight, reported.total, reported.squares)
        added = (weight - reported.weight) * value
        return Sums(weight, reported.total + added, reported.squares + added * value)

    history.sums = filled(tallies.decisions, tallies.reported)
    if tallies.faded is not None and tallies.faded_decisions is not None:
        history.faded = filled(tallies.faded_decisions, tallies.faded)
    return history, implicit


def curve(tallies: Tallies, now: Floats) -> Floats:
    """F at each of EDGES, shape (runs, BINS); all 0 until a conversion has arrived.

    Long delays can only have shown in old decisions, so each bin's count is divided by the
    number of decisions that have reached it.
    """
    runs = len(now)
    newer = (tallies.decisions * tallies.lateness).sum(axis=2)
    counts = np.stack([tallies.decisions.sum(axis=2) - newer, newer])
    bins = bin_of(now[:, None] - np.stack([tallies.earliest, tallies.latest]))
    slots = (bins + BINS * np.arange(runs)[:, None]).ravel()
    of_age = np.bincount(slots, counts.ravel(), runs * BINS).reshape(runs, BINS)
    reached = of_age[:, ::-1].cumsum(axis=1)[:, ::-1]
    # A clock that ran backwards can leave a delay that no decision seems to have reached.
    fewest = np.where(reached > 0, reached, np.inf).min(axis=1, keepdims=True)
    arrived: Floats = (tallies.delays[1] / np.maximum(reached, fewest)).cumsum(axis=1)
    return arrived / np.maximum(arrived[:, -1:], 1e-300)


def _interpolate(arrived: Floats, ages: Floats) -> Floats:
    """F at `ages` (2, runs, buckets)."""
    place = np.log2(np.maximum(ages, _SHORTEST) / _SHORTEST) * _BINS_PER_DOUBLING
    below = np.minimum(place.astype(np.int64), BINS - 2)
    run = np.arange(len(arrived))[:, None]
    low, high = arrived[run, below], arrived[run, below + 1]
    # The oldest decision has seen every delay that is known, even in the middle of a bin.
    end = np.minimum(place.max(axis=(0, 2))[:, None] - below, 1.0)
    part = np.minimum((place - below + 1e-9) / (end + 1e-9), 1.0) * (place > 0)
    return np.where(ages < 0, 0.0, low + (high - low) * part)


def _blend(at_ends: Floats, lateness: Floats | float) -> Floats:
    oldest, newest = at_ends[0, :, :, None], at_ends[1, :, :, None]
    return oldest + (newest - oldest) * lateness


def _patience(delays: Floats, window: float) -> Floats:
    """The age at which a silent decision takes the default: the window, unless rewards are slow."""
    arrived = delays.sum(axis=0).cumsum(axis=1)
    count = arrived[:, -1:]
    median, slowest = (
        EDGES[np.maximum((arrived < share * count).sum(axis=1) - 1, 0)] for share in (0.5, 0.99)
    )
    usual = np.where(median > window, 2 * slowest, slowest)
    return np.where(count[:, 0] >= _ENOUGH, np.maximum(usual, window), window)


def _silence_is_outcome(
    tallies: Tallies, maturity: Floats, lapsed: Floats, overdue: Bools, binary: bool
) -> Bools:
    arrived = tallies.delays.cumsum(axis=2)
    defaults, others = arrived[:, :, -1]
    reports = defaults + others
    expected = (maturity * tallies.decisions).sum(axis=(1, 2))
    only_conversions = (defaults < 0.2 * reports) & (reports < 0.5 * expected)
    if binary:
        only_conversions |= defaults == 0
    old = (tallies.decisions.sum(axis=2) * overdue).sum(axis=1)
    many_never_report = (lapsed.sum(axis=2) * overdue).sum(axis=1) > 0.1 * old + _ENOUGH
    # If failures are reported sooner or later than successes, the reports so far are no fair
    # sample. This is a Kolmogorov-Smirnov test, with a margin for gaps too small to matter.
    sizes = np.maximum(arrived[:, :, -1:], 1)
    shares = arrived / sizes
    gap = np.abs(shares[0] - shares[1]).max(axis=1)
    uneven = gap > 0.1 + 2 * np.sqrt((1 / sizes[:, :, 0]).sum(axis=0))
    result: Bools = (others > 0) & (only_conversions | many_never_report | uneven)
    return result
