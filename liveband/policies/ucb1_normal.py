"""UCB for normal rewards of unknown variance."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.policies.base import Situation, register
from liveband.policies.upper_bound import UpperBound


@register
@dataclass(frozen=True)
class UCB1Normal(UpperBound):
    """The highest Q + √(16·s²·ln(t − 1) / N), after any arm with fewer than ⌈8 ln t⌉ plays.

    Auer, Cesa-Bianchi and Fischer (2002), Finite-time Analysis of the Multiarmed Bandit Problem.
    """

    name: ClassVar[str] = "ucb1-normal"

    def required(self, log_step: Floats) -> Floats:
        return np.maximum(np.ceil(8 * log_step), 1.0)

    def bonus(self, situation: Situation, plays: Floats, log_step: Floats) -> Floats:
        sample_variance = situation.variance * (1 + 1 / np.maximum(situation.weight - 1, 1.0))
        log_before = np.log(np.maximum(situation.step - 1, 1.0))[:, None]
        return np.sqrt(16 * sample_variance * log_before / plays)
