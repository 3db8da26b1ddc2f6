"""The range to which a verdict holds numeric rewards."""

from typing import NamedTuple

import numpy as np

from liveband.evidence import Floats

# Without a cap, this many rewards fix the range. Zeros and default rewards do not count.
FIRST_REWARDS = 100


class Bounds(NamedTuple):
    low: float
    high: float
    start: float  # a first guess at the rewards' level


def from_first_rewards(rewards: Floats, usual: Floats, start: float) -> Bounds:
    """A range that holds nearly all such rewards, and is not stretched by a few giant ones.

    It reaches three times as far from the median as the 5th and 95th percentiles do: five
    deviations for normal rewards. It takes in the `usual` values (zero, the default reward) that
    were set aside, and does not cross zero unless a reward did.

    >>> from_first_rewards(np.arange(101.0) + 10, np.array([0.0]), 3.0)
    Bounds(low=0.0, high=195.0, start=3.0)
    """
    lower, median, upper = np.quantile(rewards, [0.05, 0.5, 0.95])
    if lower == upper:
        lower, upper = rewards.min(), rewards.max()
    low, high = median - 3 * (median - lower), median + 3 * (upper - median)
    ends = [max(low, 0) if rewards.min() > 0 else low, min(high, 0) if rewards.max() < 0 else high]
    ends.extend(usual)
    return Bounds(float(min(ends)), float(max(ends)), start)
