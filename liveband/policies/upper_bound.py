"""What the UCB policies share."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.policies.base import Policy, Situation
from liveband.policies.scores import deviation, highest, hopeful_means, shares


@dataclass(frozen=True)
class UpperBound(Policy):
    """The arm with the highest estimate plus bonus, after any that are short of plays.

    A play counts from its decision, not from its reward, so workers spread out while they wait.
    """

    counts_decisions: ClassVar[bool] = True

    def bonus(self, situation: Situation, plays: Floats, log_step: Floats) -> Floats:
        """Shape (runs, arms), from `plays` of at least 1 and ln t of shape (runs, 1)."""
        raise NotImplementedError

    def required(self, log_step: Floats) -> Floats | float:
        """The plays that an arm gets whatever its estimate."""
        return 1.0

    def probabilities(self, situation: Situation) -> Floats:
        plays = _plays(situation)
        log_step = np.log(np.maximum(situation.step, 1.0))[:, None]
        scores = hopeful_means(situation) + self.bonus(situation, np.maximum(plays, 1.0), log_step)
        short = plays < self.required(log_step)
        if short.any():
            scores = np.where(short.any(axis=1, keepdims=True), -plays, scores)
        return shares(highest(scores))

    def memory(self, situation: Situation) -> Floats:
        # All of a cached allocation goes to one arm, which may be the least played.
        fewest: Floats = _plays(situation).min(axis=1)
        return np.minimum(situation.memory, fewest)


def reward_range(situation: Situation) -> Floats | float:
    """What stands for the width of [0, 1]: twice the deviation, as for a fair coin."""
    return 1.0 if situation.binary else 2 * deviation(situation)


def _plays(situation: Situation) -> Floats:
    if situation.restarts:
        return np.minimum(situation.weight + situation.waiting, situation.decisions)
    return situation.decisions
