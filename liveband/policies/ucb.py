"""Optimism in the face of uncertainty."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.inputs import checks, limits
from liveband.policies.base import Situation, register
from liveband.policies.upper_bound import UpperBound, reward_range


@register
@dataclass(frozen=True)
class UCB(UpperBound):
    """The highest Q + c·√(ln t / N), untried arms first, with c in the rewards' units.

    The default is UCB1's √2 for binary rewards, and scales with numeric ones.
    Sutton and Barto (2018), Reinforcement Learning, 2nd ed., section 2.7.
    """

    name: ClassVar[str] = "ucb"
    c: float | None = None

    def __post_init__(self) -> None:
        if self.c is not None:
            checks.number("c", self.c, 0, limits.REWARD)

    def bonus(self, situation: Situation, plays: Floats, log_step: Floats) -> Floats:
        c = math.sqrt(2) * reward_range(situation) if self.c is None else self.c
        return np.sqrt(log_step / plays) * c
