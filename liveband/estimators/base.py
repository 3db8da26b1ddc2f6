"""What every estimator provides."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.evidence.arrays import Evidence, Floats, History
from liveband.inputs.textform import Named


@dataclass(frozen=True)
class Estimator(Named):
    """A pure function from history to evidence.

    It keeps no state, so every process, a rebuild and an import all reach the same estimate.
    """

    # If False, and nothing is delayed, one bucket that holds everything gives the same evidence.
    needs_buckets: ClassVar[bool] = False
    # If True, `History.faded` is kept, using `fade`.
    fades: ClassVar[bool] = False
    # If True, a decision changes the evidence of its own arm only.
    by_arm: ClassVar[bool] = False

    def evidence(self, history: History) -> Evidence:
        raise NotImplementedError

    def memory(self, weight: Floats) -> Floats:
        """`Evidence.memory`, from `Evidence.weight`."""
        remembered: Floats = np.add.reduce(weight, axis=1)
        return remembered

    def fade(self, later: Floats | float, seconds: Floats | float) -> Floats | float:
        """The weight left to a decision after `later` more of its arm, and after `seconds`."""
        return 1.0

    @property
    def reach(self) -> int:
        """How many later decisions of its arm make a decision negligible; 0 if none do."""
        return 0


def moments(weight: Floats, total: Floats, squares: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance; both are 0 where the weight is."""
    divisor = np.where(weight > 0, weight, np.inf)
    mean = total / divisor
    return mean, np.maximum(squares / divisor - mean * mean, 0.0)


def in_reward_units(mean: Floats, weight: Floats, history: History) -> Floats:
    """Undo the origin, and keep a rate that delay has inflated between 0 and 1."""
    if history.binary:
        return np.minimum(np.maximum(mean, 0.0), 1.0)
    return mean + history.origin * (weight > 0) if history.origin else mean
