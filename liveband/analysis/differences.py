"""Each arm against the control, as a verdict shows it."""

import math

import numpy as np

from liveband.evidence.arrays import Arm, Floats
from liveband.inference.sequential.cap import FIRST_REWARDS
from liveband.results import Difference
from liveband.serving.snapshot import Snapshot
from liveband.serving.uneven_links import Moved
from liveband.serving.verdict_cache import Measured


def differences(
    measured: Measured, snapshot: Snapshot, names: tuple[Arm, ...], *by_links: Moved | None
) -> tuple[Difference, ...]:
    tracker = measured.case.tracker
    found, width = tracker.against(np.zeros(1, np.int64)), tracker.bounds.width
    ends = (found.difference + np.array([-found.radius, found.radius])).clip(-width, width)
    table = np.array([found.difference, *ends, *tracker.lifts()])[:, 0].T + 0.0
    for moved in filter(None, by_links):
        _stretch(table, moved.amounts - moved.amounts[0])
    # Until a numeric reward shows how large they are, an interval would mean nothing.
    known = (found.overlap[0] > 0) & (measured.rewards_to_cap < FIRST_REWARDS)
    table[~known] = np.nan
    return tuple(
        Difference(
            names[arm],
            None if math.isnan(middle) else middle,
            None if math.isnan(low) else (low, high),
            snapshot.config.lineup.status_of(arm),
            lift=None if math.isnan(lift) else lift,
            lift_interval=None if math.isnan(least) else (least, most),
        )
        for arm, (middle, low, high, lift, least, most) in enumerate(table.tolist())
        if arm
    )


def _stretch(table: Floats, shift: Floats) -> None:
    """Make each interval cover both ways of crediting the rewards that links moved."""
    middle, lift = table[:, 0], table[:, 3]
    relative = shift * np.divide(lift, middle, out=np.zeros_like(lift), where=middle != 0)
    for low, amount in ((1, shift), (4, relative)):
        table[:, low] += np.minimum(amount, 0)
        table[:, low + 1] += np.maximum(amount, 0)
