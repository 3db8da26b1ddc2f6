"""UCB that explores steady arms less."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.policies.base import Situation, register
from liveband.policies.upper_bound import UpperBound, reward_range


@register
@dataclass(frozen=True)
class UCB1Tuned(UpperBound):
    """The highest Q + √((ln t / N)·min(¼, v + √(2 ln t / N))), for the arm's variance v.

    The constants assume rewards in [0, 1], so for numeric rewards they scale.
    Auer, Cesa-Bianchi and Fischer (2002), Finite-time Analysis of the Multiarmed Bandit Problem.
    """

    name: ClassVar[str] = "ucb1-tuned"

    def bonus(self, situation: Situation, plays: Floats, log_step: Floats) -> Floats:
        uncertainty = log_step / plays
        unit = reward_range(situation) ** 2
        variance = np.minimum(unit / 4, situation.variance + unit * np.sqrt(2 * uncertainty))
        bonus: Floats = np.sqrt(uncertainty * variance)
        return bonus
