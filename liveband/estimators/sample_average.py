"""The mean of all rewards."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.estimators.base import Estimator, in_reward_units, moments
from liveband.evidence.arrays import Evidence, History
from liveband.inputs import checks, limits


@dataclass(frozen=True)
class SampleAverage(Estimator):
    """Q ← Q + (R − Q)/N, and Q = `initial` until the first reward. It never forgets.

    Sutton and Barto (2018), Reinforcement Learning, 2nd ed., section 2.4.
    """

    name: ClassVar[str] = "sample-average"
    by_arm: ClassVar[bool] = True
    initial: float | None = None

    def __post_init__(self) -> None:
        if self.initial is not None:
            checks.number("initial", self.initial, -limits.REWARD, limits.REWARD)

    def evidence(self, history: History) -> Evidence:
        weight, total, squares = (
            sums[:, 0] if sums.shape[1] == 1 else sums.sum(axis=1) for sums in history.sums
        )
        mean, variance = moments(weight, total, squares)
        mean = in_reward_units(mean, weight, history)
        if self.initial:
            mean = np.where(weight > 0, mean, self.initial)
        return Evidence(mean, weight, variance, self.memory(weight), self.initial)
