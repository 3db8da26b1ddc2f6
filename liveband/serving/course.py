"""How an experiment got to where it is, from the verdict's stored sums. It reads no old rows."""

from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Floats, Ints
from liveband.inference.case import new_tracker
from liveband.inference.sequential.pairs import PairSums
from liveband.inference.sequential.tracker import Tracker
from liveband.serving import verdict_cache
from liveband.serving.handle import Handle
from liveband.serving.verdict_cache import Measured
from liveband.serving.verdict_sums import VerdictSums


class Stretches(NamedTuple):
    """Runs of consecutive decisions."""

    first: Floats  # the time of each one's earliest decision
    last: Floats
    counts: Floats  # decisions so far
    traffic: Floats  # (stretches, arms), the mean chances


class Course(NamedTuple):
    """Each point has the verdict's figures for the decisions so far, with today's rewards.

    The last point has those of `verdict()`. NaN stands for unknown.
    """

    times: Floats
    counts: Floats
    differences: Floats  # (points, 3, arms): from the control, and the two ends of the interval
    lifts: Floats  # the same, relative to the control
    stretches: Stretches
    min_duration: float  # 0 where it does not apply
    time_left: float  # of that
    live: bool  # whether time brings more decisions, as it does not to a list or a past test


def course(handle: Handle, alpha: float, points: int) -> Course:
    """With at most so many points."""
    measured = verdict_cache.measure(handle, handle.snapshot(), alpha)
    case, blocks = measured.case, measured.sums.blocks
    counts = measured.sums.observed.sum(axis=1).cumsum()
    ends = _ends(measured, counts, points)
    whole = case.tracker
    tracker = new_tracker(1, blocks.pairs, case.settings, whole.bounds, alpha, whole.running)
    figures, start = np.empty((len(ends), 2, 3, blocks.pairs.arms)), 0
    for point, end in enumerate(ends[:-1].tolist()):
        overlap, *columns = blocks.sums
        part = PairSums(overlap[start:end], *(column[:, start:end] for column in columns))
        tracker.add(part, blocks.times[:, start:end])
        figures[point], start = _figures(tracker), end
    figures[-1:] = _figures(whole)
    return Course(
        np.maximum.accumulate(blocks.times[1, :, 0])[ends - 1],
        counts[ends - 1],
        figures[:, 0],
        figures[:, 1],
        _stretches(measured.sums),
        case.min_duration,
        float(case.time_left[0]),
        case.more_to_come,
    )


def _ends(measured: Measured, counts: Floats, points: int) -> Ints:
    """How many blocks lie before each point. Points are about as many decisions apart."""
    (settled,) = np.isfinite(measured.sums.blocks.times[1, :, 0]).nonzero()
    if not len(settled) or measured.rewards_to_cap:
        return np.zeros(0, np.int64)
    wanted = np.linspace(0, counts[settled[-1]], points + 1)[1:]
    return np.unique(settled[counts[settled].searchsorted(wanted)]) + 1


def _figures(tracker: Tracker) -> Floats:
    found, width = tracker.against(np.zeros(1, np.int64)), tracker.bounds.width
    ends = (found.difference + np.array([-found.radius, found.radius])).clip(-width, width)
    table = np.array([[found.difference, *ends], tracker.lifts()])[:, :, 0]
    return np.where(found.overlap[0] > 0, table, np.nan)


def _stretches(sums: VerdictSums) -> Stretches:
    """Decisions that were imported without their chances are left out."""
    sizes = sums.observed.sum(axis=1)
    used = sizes > 0
    traffic = sums.expected[used] / sums.expected[used].sum(axis=1, keepdims=True)
    return Stretches(sums.earliest[used], sums.latest[used], sizes.cumsum()[used], traffic)
