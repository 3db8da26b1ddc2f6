"""The gates that a result must pass to become a verdict: one list, served and simulated."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.sequential.tracker import Tracker
from liveband.policies.base import Situation
from liveband.policies.posterior import mean_and_error

_NINETY_PERCENT = 1.28


class Gate(IntEnum):
    """Why there is no verdict. The first that applies is the one reported."""

    PASSED = 0
    ONE_ARM = 1
    WRONG_COUNTS = 2  # the arms' counts disagree with their logged chances
    MISSING_OUTCOMES = 3  # clearly more in one arm than in another
    NOT_PROVEN = 4
    LOST_REPORTS = 5  # they are not proven to be uneven, but could explain the result
    LEFT_OUT = 6  # it would not hold if late and capped rewards counted in full
    OUTDATED = 7  # the rewards since a change contradict the result


class Ruling(NamedTuple):
    """Each has the shape (runs,)."""

    gate: Ints
    winner: Ints  # the arm that the contrasts prove best, or -1


def rule(
    tracker: Tracker,
    margin: float | None,
    *,
    has_cap: Bools | bool,
    recent_gaps: Floats | None = None,
    wrong_counts: bool = False,
    missing_outcomes: bool = False,
    lost_reports: bool = False,
) -> Ruling:
    """`margin` is in the tracker's units. `recent_gaps` are the running arms' `clear_gaps`."""
    winner = tracker.winner()
    proven = (winner >= 0) | (margin is not None and tracker.equivalent(margin))
    proven &= has_cap
    place = np.where(winner >= 0, tracker.running.cumsum()[winner] - 1, -1)
    closed = {
        Gate.ONE_ARM: tracker.running.sum() < 2,
        Gate.WRONG_COUNTS: wrong_counts,
        Gate.MISSING_OUTCOMES: missing_outcomes,
        Gate.NOT_PROVEN: ~proven,
        Gate.LOST_REPORTS: lost_reports,
        Gate.LEFT_OUT: proven.any() and _overturned(tracker, winner, margin),
        Gate.OUTDATED: recent_gaps is not None and outdated(recent_gaps, place, margin),
    }
    gate = np.zeros(len(winner), np.int64)
    for kind, applies in reversed(closed.items()):
        gate = np.where(applies, kind.value, gate)  # NumPy drops a Ctrl-C while it probes an enum
    return Ruling(gate, winner)


def _overturned(tracker: Tracker, winner: Ints, margin: float | None) -> Bools:
    contrasts = tracker.against(tracker.leader())
    whole = tracker.sign * contrasts.whole[:, tracker.running]
    apart = np.ptp(whole, axis=1) >= (margin or np.inf)
    overturned: Bools = np.where(winner >= 0, (whole >= 0).sum(axis=1) > 1, apart)
    overturned &= (contrasts.whole != contrasts.difference).any(axis=1)
    return overturned


def clear_gaps(recent: Situation) -> Floats:
    """How far each arm is ahead of each other, with a chance of 90%: (runs, ahead, behind).

    `recent` rests on the rewards since a change. This is no valid test, so it may only withhold.
    """
    mean, error = mean_and_error(recent)
    spread = np.hypot(error[:, :, None], error[:, None])
    gaps: Floats = mean[:, :, None] - mean[:, None] - _NINETY_PERCENT * spread
    return gaps


def outdated(gaps: Floats, winner: Ints, margin: float | None) -> Bools:
    """Whether `clear_gaps` contradict each run's winner or, where that is -1, its equivalence."""
    behind = gaps.max(axis=1)
    overtaken = behind[np.arange(len(winner)), winner] > 0
    apart = behind.max(axis=1) > (margin or np.inf)
    contradicted: Bools = np.where(winner >= 0, overtaken, apart)
    return contradicted
