"""The reward that an allocation gained over a baseline: one arm, or an equal split.

With the logged chances π, the baseline's chances u, and a guess Q at each arm's mean, a decision
that drew the arm A and earned R adds

    (π − u)·Q + (1 − u[A]/π[A])·(R − Q[A])

Its expectation is (π − u)·μ, whatever Q is and however μ drifts, so long as Q comes from earlier
decisions. This is the doubly robust estimate of Dudík, Langford and Li (2011), for a difference.
A baseline uses only arms on offer, so nothing is gained over an arm while it is not.

The interval is a large-sample one, for a single look. It is no test of which arm is best.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from liveband.evidence.arrays import Floats, Ints

EQUAL = -1  # the place of the equal split among the baselines, which start with the arms
_TAIL = 0.025
# The guess affects only the precision. It forgets at each call, and leans toward the overall mean.
_KEPT, _SHRINKAGE = 0.9, 10.0
_FEWEST_DECISIONS, _FEWEST_EVENTS = 50, 10


class Gained(NamedTuple):
    total: float
    low: float
    high: float


class GainSums:
    """Higher is better. `level` is a typical reward, from which the others are measured."""

    def __init__(self, arms: int, level: float) -> None:
        self.decisions, self._level = 0, level
        self._zeros = self._ones = 0
        self._counts, self._recent = np.zeros((2, arms))  # behind the guess
        # For each baseline: the gain, and the sum of its squared corrections.
        self._totals, self._noise = np.zeros((2, arms + 1))
        self._plays, self._squares, self._offers, self._tilts = np.zeros((4, arms))
        # How often an arm's variance counts in that of the gain over itself and over the equal
        # split, and how often the other arms' does in the former.
        self._own, self._in_equal, self._others = np.zeros((3, arms))

    def add(self, chances: Floats, drawn_from: Ints, arms: Ints, rewards: Floats) -> None:
        """The next decisions. `drawn_from` gives each one's row of `chances` (allocations, arms),
        where the arms that were not on offer have 0."""
        if not len(rewards):
            return
        self.decisions += len(rewards)
        self._zeros += int((rewards == 0).sum())
        self._ones += int((np.abs(rewards) == 1).sum())
        rewards, width = rewards - self._level, len(self._plays)
        overall = self._recent.sum() / max(self._counts.sum(), 1)
        guess = (self._recent + _SHRINKAGE * overall) / (self._counts + _SHRINKAGE)
        residuals = rewards - guess[arms]
        squares, offered = residuals * residuals, chances > 0
        divisors = np.where(offered, chances, 1.0)
        drawn, row_residuals, row_squares = (
            np.bincount(drawn_from, part, len(chances)) for part in (None, residuals, squares)
        )

        tilt = chances - offered / np.maximum(offered.sum(axis=1, keepdims=True), 1)
        tilt[np.abs(tilt) < 1e-12] = 0
        corrections = (tilt / divisors)[drawn_from, arms] * residuals
        self._totals[EQUAL] += drawn @ tilt @ guess + corrections.sum()
        self._noise[EQUAL] += corrections @ corrections
        self._in_equal += drawn @ (tilt * tilt / divisors)

        # Over one arm, a residual has the weight 1, less 1/π if it is that arm's own.
        inverse, offers = 1 / divisors[drawn_from, arms], drawn @ offered
        served = (drawn * (chances @ guess) + row_residuals) @ offered
        self._totals[:EQUAL] += served - offers * guess
        self._totals[:EQUAL] -= np.bincount(arms, residuals * inverse, width)
        self._noise[:EQUAL] += row_squares @ offered
        self._noise[:EQUAL] += np.bincount(arms, squares * inverse * (inverse - 2), width)
        self._own += drawn @ ((1 - divisors) ** 2 / divisors)
        self._others += drawn @ (1 - divisors)
        self._offers += offers
        self._tilts += drawn @ tilt

        plays = np.bincount(arms, minlength=width)
        self._plays += plays
        self._squares += np.bincount(arms, squares, width)
        self._counts = _KEPT * self._counts + plays
        self._recent = _KEPT * self._recent + np.bincount(arms, rewards, width)

    def over(self, baseline: int) -> Gained:
        """With a 95% interval."""
        if self.always_was(baseline):
            return Gained(0.0, 0.0, 0.0)
        total, reach = self._totals[baseline], -ndtri(_TAIL) * self._errors()[baseline]
        return Gained(float(total), float(total - reach), float(total + reach))

    def over_best(self) -> tuple[int, Gained]:
        """The best single arm is the one over which least was gained.

        The lowest estimate is often the noise of a neglected arm, so this takes the arm that is
        most surely good. The interval allows for each of the arms to be the best. An arm that was
        mostly not on offer is no candidate.
        """
        (arms,) = (2 * self._offers >= self._offers.max()).nonzero()
        totals, errors = self._totals[arms], self._errors()[arms]
        highs = totals - ndtri(_TAIL / len(arms)) * errors
        low, pick = (totals + ndtri(_TAIL) * errors).min(), highs.argmin()
        return int(arms[pick]), Gained(float(totals[pick]), float(low), float(highs[pick]))

    def moved_by(self, baseline: int, rises: Floats) -> float:
        """How the gain would change if each arm's mean were so much higher."""
        if baseline == EQUAL:
            return float(self._tilts @ rises)
        return float(
            self._plays @ (rises - rises[baseline]) * self._offers[baseline] / self.decisions
        )

    def always_was(self, baseline: int) -> bool:
        """Whether the allocation was that baseline all along, so that the gain is exactly 0."""
        departures = self._in_equal.sum() if baseline == EQUAL else self._others[baseline]
        return self.decisions > 0 and not departures

    @property
    def informed(self) -> bool:
        """Whether there is enough for a large-sample interval."""
        events = self.decisions - max(self._zeros, self._ones)
        return self.decisions >= _FEWEST_DECISIONS and events >= _FEWEST_EVENTS

    def _errors(self) -> Floats:
        """A neglected arm may have had none of its rare, heavily weighted rewards yet. So the
        variance is at least what the chances imply if no arm is quieter than the average."""
        average = self._squares.sum() / max(self.decisions, 1)
        each = np.maximum(self._squares / np.maximum(self._plays, 1), average)
        implied = np.append(self._own * each + self._others * average, self._in_equal @ each)
        errors: Floats = np.sqrt(np.maximum(self._noise, implied))
        return errors
