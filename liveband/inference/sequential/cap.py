"""The range to which a verdict holds numeric rewards when no cap is given."""

from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Floats

# This many rewards fix the range. Zeros and default rewards do not count.
FIRST_REWARDS = 100


class Bounds(NamedTuple):
    low: float
    high: float
    start: float  # a first guess at the rewards' level

    @property
    def width(self) -> float:
        return self.high - self.low

    def scaled(self, rewards: Floats) -> Floats:
        """Measured from `start` in units of `width`, so squares neither overflow nor cancel."""
        return (rewards - self.start) / self.width


BINARY = Bounds(0.0, 1.0, 0.0)


def from_first_rewards(rewards: Floats, usual: dict[float, int]) -> Bounds:
    """A range that holds nearly all such rewards, and is not stretched by a giant one.

    It reaches three times as far from the median as the 5th and 95th percentiles do: five
    deviations for normal rewards. It does not cross zero unless a reward did. `usual` counts the
    zeros and default rewards that came in between, and the range takes in those that occurred.

    >>> from_first_rewards(np.arange(10.0, 111.0), {0.0: 202})
    Bounds(low=0.0, high=195.0, start=20.0)
    """
    least, second, lower, median, upper, next_most, most = np.quantile(
        rewards, [0, 0.01, 0.05, 0.5, 0.95, 0.99, 1], method="nearest"
    )
    low = min(median - 3 * (median - lower), second)
    high = max(median + 3 * (upper - median), next_most)
    if low == high:
        low, high = min(least, 0), max(most, 0)
    occurred = [value for value, count in usual.items() if count]
    low = min([max(low, 0) if least > 0 else low, *occurred])
    high = max([min(high, 0) if most < 0 else high, *occurred])
    total = rewards.clip(low, high).sum() + sum(value * count for value, count in usual.items())
    return Bounds(float(low), float(high), float(total / (len(rewards) + sum(usual.values()))))
