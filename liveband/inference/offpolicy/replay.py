"""Replay a log for a policy that learns (Li, Chu, Langford and Wang, 2011).

Keeping each row with the chance c / (its logged probability), where c is the smallest one, makes
the log look as if an equal split had produced it. Each arm's n-th kept reward then dates from
about the same time, and is what the policy earns if it picks that arm at step n.
"""

import math

import numpy as np
from scipy.special import ndtri, stdtrit

from liveband.evidence.arrays import Floats, Ints
from liveband.inference.offpolicy.weighted import Estimate, estimate

_MOST_ROWS, _MOST_CELLS, _MOST_REPLAYS = 250_000, 1_500_000, 100
# Rewards are shuffled only within each of this many periods, so that a drift survives.
_PERIODS = 20


class Thinned:
    """The kept rows of a log, in its order."""

    def __init__(self, arms: int, most_steps: int, rng: np.random.Generator) -> None:
        self.arms, self._rng = arms, rng
        self._most = min(most_steps * arms, _MOST_ROWS)
        self.smallest_chance = 1.0
        self._bound = 1.0  # c, or less if that would keep too many rows
        self._rows = np.empty((3, 0))  # lot, arm, reward

    def add(self, arms: Ints, chances: Floats, rewards: Floats, smallest_chance: float) -> None:
        self.smallest_chance = min(self.smallest_chance, smallest_chance)
        self._bound = min(self._bound, smallest_chance)
        rows = np.hstack([self._rows, [self._rng.random(len(arms)) * chances, arms, rewards]])
        if rows.shape[1] > (most := self._most):
            self._bound = min(self._bound, float(np.partition(rows[0], most)[most]))
        self._rows = rows[:, rows[0] < self._bound]

    @property
    def steps(self) -> int:
        return int(np.bincount(self._rows[1].astype(np.int64), minlength=self.arms).min())

    def tables(self) -> Floats:
        """Shape (replays, steps, arms), each in its own order: luck turns on the early rewards."""
        replays = min(_MOST_CELLS // (self.steps * self.arms), _MOST_REPLAYS)
        return np.array([self._table() for _ in range(replays)])

    def _table(self) -> Floats:
        steps, columns = self.steps, []
        periods = np.arange(steps) * _PERIODS // steps
        for arm in range(self.arms):
            rewards = self._rows[2, self._rows[1] == arm]
            rewards = rewards[np.sort(self._rng.choice(len(rewards), steps, replace=False))]
            columns.append(rewards[(periods + self._rng.random(steps)).argsort()])
        return np.column_stack(columns)

    def estimate(self, earned: Floats, shares: Floats, alpha: float, *, binary: bool) -> Estimate:
        """From each replay's mean reward, and each arm's share of the replayed steps.

        The error allows both for the noise in the log and for the policy's own luck.
        """
        variances = np.array([self._rows[2, self._rows[1] == a].var() for a in range(self.arms)])
        noise = float(shares @ variances) / self.steps
        luck = float(earned.var(ddof=1)) / len(earned)
        # There are few replays, so their spread is itself uncertain.
        luck *= float(stdtrit(len(earned) - 1, 1 - alpha / 2) / ndtri(1 - alpha / 2)) ** 2
        return estimate(float(earned.mean()), math.sqrt(noise + luck), alpha, binary=binary)
