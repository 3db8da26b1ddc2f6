"""How the contrasts would move if late or capped rewards counted in full."""

from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Floats, Ints
from liveband.inference.sequential import columns
from liveband.inference.sequential.pairs import PairSums
from liveband.inference.sequential.tracker import Tracker


class Shift(NamedTuple):
    """To each arm minus the leader, in the rewards' units. Shapes are (runs, arms)."""

    amount: Floats
    error: Floats  # the standard error

    def plus(self, amounts: Floats, errors: Floats, leader: Ints) -> "Shift":
        """With a further amount for each arm."""
        own = np.arange(len(leader))[:, None], leader[:, None]
        return Shift(
            self.amount + amounts - amounts[own],
            np.hypot(self.error, np.hypot(errors, errors[own])),
        )


def by_late_rewards(tracker: Tracker, period: PairSums, leader: Ints) -> Shift:
    """`period` sums the tracker's present period, as one block."""
    sums = period.weighted[:, 0]
    counted = sums[columns.COUNTED]
    # Where silence is left out, a decision whose only reward came late was not counted at all.
    whole = np.maximum(counted, sums[columns.REPORTED])
    mean = sums[columns.TOTAL] / np.maximum(counted, 1e-9)
    added = sums[columns.LATE] - mean * (whole - counted)
    return _shift(tracker, leader, added, period.weighted_twice[columns.LATE_SQUARES, 0], whole)


def by_the_cap(tracker: Tracker, period: PairSums, leader: Ints) -> Shift:
    added, counted = period.weighted[[columns.OVER_CAP, columns.COUNTED], 0]
    squares = period.weighted_twice[columns.OVER_CAP_SQUARES, 0]
    return _shift(tracker, leader, added, squares, counted)


def _shift(tracker: Tracker, leader: Ints, added: Floats, squares: Floats, size: Floats) -> Shift:
    """From weighted sums of shape (2, pairs, runs)."""
    pairs, size = tracker.pairs, np.maximum(size, 1e-9)
    means, errors = added / size, np.sqrt(np.maximum(squares, 0.0)) / size
    amount, error = pairs.of(leader, np.array([means[1] - means[0], np.hypot(*errors)]))
    signs = pairs.signs_of(leader) * tracker.bounds.width
    return Shift(amount * signs, error * np.abs(signs))
