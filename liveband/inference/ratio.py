"""Test whether the arms got the decisions that their logged chances promise."""

import numpy as np

from liveband.evidence import Floats
from liveband.inference.boundary import boundary

# The chance that a sound experiment ever raises the alarm, however often it is checked.
FALSE_ALARMS = 0.001


class RatioTest:
    """Each arm's count minus its summed chances is a martingale with the variance Σπ(1 − π).

    Its steps are at most 1, so by Bennett's inequality `boundary` holds for that variance too.
    """

    def __init__(self, arms: int) -> None:
        self.observed, self.expected, self._variance = np.zeros((3, arms))
        self._level = FALSE_ALARMS / (2 * arms)
        # The worst disagreement so far: a share of the boundary, the arm, and its two counts then.
        self.worst = (0.0, 0, 0.0, 0.0)

    def add(self, chances: Floats, counts: Floats) -> None:
        """Take in the next decisions. Shapes are (allocations, arms)."""
        sizes = np.einsum("ta->t", counts)
        self.observed += np.einsum("ta->a", counts)
        self.expected += sizes @ chances
        self._variance += sizes @ (chances * np.maximum(1 - chances, 0.0))
        shares = np.abs(self.observed - self.expected) / boundary(self._variance, self._level)
        arm = int(shares.argmax())
        self.worst = max(self.worst, (shares[arm], arm, self.observed[arm], self.expected[arm]))

    @property
    def failed(self) -> bool:
        return bool(self.worst[0] > 1)
