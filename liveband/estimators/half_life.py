"""A mean that forgets by the clock."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.estimators.base import Estimator, in_reward_units, moments
from liveband.evidence.arrays import Evidence, Floats, History
from liveband.inputs import durations

# Beyond this many half-lives a weight would underflow, and an idle arm would lose its estimate.
_DEEPEST = 900.0


@dataclass(frozen=True)
class HalfLife(Estimator):
    """Q = Σ w·R / Σ w, where a decision of age t has the weight w = 2^(−t / duration)."""

    name: ClassVar[str] = "half-life"
    fades: ClassVar[bool] = True
    duration: durations.Duration

    def __post_init__(self) -> None:
        spelled = durations.spell(durations.seconds("duration", self.duration))
        object.__setattr__(self, "duration", spelled)
        object.__setattr__(self, "_seconds", durations.seconds("duration", spelled))

    def fade(self, later: Floats | float, seconds: Floats | float) -> Floats:
        half_lives = np.divide(seconds, self.__dict__["_seconds"])
        left: Floats = np.exp2(-np.minimum(np.maximum(half_lives, 0.0), _DEEPEST))
        return left

    def evidence(self, history: History) -> Evidence:
        assert history.faded is not None and history.age is not None
        # Ages count from each arm's newest evidence, so that a long silence loses no precision.
        ages = np.where(history.faded.weight > 0, history.age[:, :, None], 1e300)
        newest = ages.min(axis=1)
        left = self.fade(0.0, np.minimum(ages - newest[:, None], 1e18))
        weight, total, squares = ((sums * left).sum(axis=1) for sums in history.faded)
        mean, variance = moments(weight, total, squares)
        remembered = weight * self.fade(0.0, np.minimum(newest, 1e18))
        mean = in_reward_units(mean, weight, history)
        return Evidence(mean, remembered, variance, remembered.sum(axis=1))
