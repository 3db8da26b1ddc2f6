"""When a result is proven, and when it is held back: one rule for live and simulated verdicts."""

from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.sequential.tracker import Tracker
from liveband.policies.base import Situation
from liveband.policies.posterior import mean_and_error

_NINETY_PERCENT = 1.28


class Ruling(NamedTuple):
    """What the contrasts prove. Each has the shape (runs,)."""

    winner: Ints  # or -1
    equivalent: Bools  # only where there is no winner
    overturned: Bools  # whether it would not hold if late and capped rewards counted in full


def rule(tracker: Tracker, margin: float | None) -> Ruling:
    """`margin` is in the tracker's units."""
    winner = tracker.winner()
    equivalent = np.zeros(len(winner), dtype=bool)
    if margin is not None:
        equivalent = tracker.equivalent(margin) & (winner < 0)
    if not (equivalent | (winner >= 0)).any():
        return Ruling(winner, equivalent, equivalent)
    contrasts = tracker.against(tracker.leader())
    whole = tracker.sign * contrasts.whole[:, tracker.running]
    overturned = (winner >= 0) & ((whole >= 0).sum(axis=1) > 1)
    if margin is not None:
        overturned |= equivalent & (np.ptp(whole, axis=1) >= margin)
    any_left_out = (contrasts.whole != contrasts.difference).any(axis=1)
    return Ruling(winner, equivalent, overturned & any_left_out)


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
