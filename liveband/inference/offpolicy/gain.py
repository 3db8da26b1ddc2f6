"""The reward that an allocation gained over an equal split of the arms on offer.

With the logged chances π, the equal split u, and a guess Q at each arm's mean, a decision that
drew the arm A and earned R adds

    (π − u)·Q + (1 − u[A]/π[A])·(R − Q[A])

Its expectation is (π − u)·μ, whatever Q is and however μ drifts, so long as Q comes from earlier
decisions. This is the doubly robust estimate of Dudík, Langford and Li (2011), for a difference.

The interval is a large-sample one, for a single look. It is no test of which arm is best.
"""

import math

import numpy as np

from liveband.evidence.arrays import Floats, Ints

_Z = 1.959964
# The guess affects only the precision. It forgets at each call, and leans toward the overall mean.
_KEPT, _SHRINKAGE = 0.9, 10.0
_FEWEST_DECISIONS, _FEWEST_EVENTS = 50, 10


class Gain:
    def __init__(self, arms: int) -> None:
        self.decisions = 0
        self.total = 0.0
        self.earned = 0.0
        self._origin = 0.0  # rewards are measured from the first, to keep their squares precise
        self._zeros = self._ones = 0
        self._counts, self._totals = np.zeros((2, arms))
        self._noise = 0.0
        # For each arm: its decisions, their squared residuals, and what its variance adds.
        self._plays, self._residuals, self._leverage = np.zeros((3, arms))

    def add(self, chances: Floats, drawn_from: Ints, arms: Ints, rewards: Floats) -> None:
        """The next decisions. `drawn_from` gives each one's row of `chances` (allocations, arms),
        where the arms that were not on offer have 0."""
        if not len(rewards):
            return
        if not self.decisions:
            self._origin = float(rewards[0])
        self.decisions += len(rewards)
        self.earned += float(rewards.sum())
        self._zeros += int((rewards == 0).sum())
        self._ones += int((rewards == 1).sum())
        rewards = rewards - self._origin

        offered = chances > 0
        tilt = chances - offered / np.maximum(offered.sum(axis=1, keepdims=True), 1)
        tilt[np.abs(tilt) < 1e-12] = 0
        weights = tilt / np.where(offered, chances, 1.0)
        level = self._totals.sum() / self._counts.sum() if self._counts.any() else rewards.mean()
        guess = (self._totals + _SHRINKAGE * level) / (self._counts + _SHRINKAGE)
        residuals = rewards - guess[arms]
        corrections = weights[drawn_from, arms] * residuals

        self.total += float((tilt @ guess)[drawn_from].sum() + corrections.sum())
        self._noise += float(corrections @ corrections)
        plays = np.bincount(arms, minlength=len(guess))
        self._plays += plays
        self._residuals += np.bincount(arms, residuals * residuals, len(guess))
        self._leverage += np.bincount(drawn_from, minlength=len(chances)) @ (tilt * weights)
        self._counts = _KEPT * self._counts + plays
        self._totals = _KEPT * self._totals + np.bincount(arms, rewards, len(guess))

    @property
    def radius(self) -> float:
        """Half of the 95% interval.

        A neglected arm may have had none of its rare, heavily weighted rewards yet. So the
        variance is at least what the chances imply if no arm is quieter than the average.
        """
        average = self._residuals.sum() / max(self.decisions, 1)
        implied = self._leverage @ np.maximum(self._residuals / np.maximum(self._plays, 1), average)
        return _Z * math.sqrt(max(self._noise, implied))

    @property
    def informed(self) -> bool:
        """Whether there is enough for a large-sample interval."""
        events = self.decisions - max(self._zeros, self._ones)
        return self.decisions >= _FEWEST_DECISIONS and events >= _FEWEST_EVENTS

    @property
    def always_equal(self) -> bool:
        return self.decisions > 0 and not self._leverage.any()
