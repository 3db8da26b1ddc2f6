"""A mean that forgets by the count of rewards."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.estimators.base import Estimator, in_reward_units, moments
from liveband.evidence.arrays import Evidence, Floats, History
from liveband.inputs import checks, limits


@dataclass(frozen=True)
class ConstantAlpha(Estimator):
    """Q ← Q + α(R − Q), applied in the order of each arm's decisions.

    Without `initial` the weights are scaled to sum to 1, so Q is not dragged toward zero.
    Sutton and Barto (2018), Reinforcement Learning, 2nd ed., section 2.5 and exercise 2.7.
    """

    name: ClassVar[str] = "constant-alpha"
    fades: ClassVar[bool] = True
    by_arm: ClassVar[bool] = True
    alpha: float = 0.1
    initial: float | None = None

    def __post_init__(self) -> None:
        checks.number("alpha", self.alpha, 1e-9, 1)
        if self.initial is not None:
            checks.number("initial", self.initial, -limits.REWARD, limits.REWARD)

    @property
    def _rate(self) -> float:
        return math.log1p(-self.alpha) if self.alpha < 1 else -700.0

    @property
    def reach(self) -> int:
        return math.ceil(-37 / self._rate)  # e**-37 is below the precision of a float

    def memory(self, weight: Floats) -> Floats:
        # Any one arm's estimate turns over in 1/α rewards, however many arms there are.
        remembered: Floats = np.maximum.reduce(weight, axis=1)
        return remembered

    def fade(self, later: Floats | float, seconds: Floats | float) -> Floats:
        return np.exp(np.multiply(later, self._rate))

    def evidence(self, history: History) -> Evidence:
        assert history.faded is not None
        seen = history.sums.weight
        weight, total, squares = history.faded
        # Only rewards age the past: waiting decisions would wipe it and put nothing in its place.
        share = -np.expm1(seen * self._rate)
        # Where the end of a bucket still waits, its faded sums say little. Use its plain ones.
        waiting = weight * (2 * self.alpha) < share
        if waiting.any():
            weight, total, squares = np.where(waiting, history.sums, history.faded)
        if seen.shape[1] == 1:
            covered = share[:, 0]
            mean, variance = moments(weight[:, 0], total[:, 0], squares[:, 0])
        else:
            so_far = seen.cumsum(axis=1)
            share *= np.exp((so_far[:, -1:] - so_far) * self._rate)
            covered = share.sum(axis=1)
            share /= np.where(weight > 0, weight, np.inf)
            mean, variance = moments(covered, (share * total).sum(1), (share * squares).sum(1))
        mean = in_reward_units(mean, covered, history)
        if self.initial is not None:
            mean = covered * mean + (1 - covered) * self.initial
        remembered = covered / self.alpha
        return Evidence(mean, remembered, variance, self.memory(remembered), self.initial)
