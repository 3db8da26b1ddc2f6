"""Exploit, but explore at random now and then."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.inputs import checks
from liveband.policies.base import Policy, Situation, register
from liveband.policies.scores import highest, row_sums, shares


@register
@dataclass(frozen=True)
class EpsilonGreedy(Policy):
    """With chance max(epsilon·decayᵗ, minimum) a random arm, and otherwise the best one.

    `among="all"` explores every arm, and `among="others"` only those that are not the best.
    Sutton and Barto (2018), Reinforcement Learning, 2nd ed., section 2.2.
    """

    name: ClassVar[str] = "epsilon-greedy"
    epsilon: float = 0.1
    decay: float = 1.0
    minimum: float = 0.0
    among: str = "all"

    def __post_init__(self) -> None:
        checks.number("epsilon", self.epsilon, 0, 1)
        checks.number("decay", self.decay, 0, 1, above=True)
        checks.number("minimum (the lowest epsilon)", self.minimum, 0, self.epsilon)
        checks.one_of("among", self.among, ("all", "others"))

    @property
    def counts_decisions(self) -> bool:  # type: ignore[override]
        return self.decay < 1

    def probabilities(self, situation: Situation) -> Floats:
        best = highest(situation.mean)
        epsilon = self._decayed(situation)[:, None] if self.decay < 1 else self.epsilon
        explored: Floats | float = 1 / best.shape[1]
        if self.among == "others":
            explored = shares(~best | best.all(axis=1, keepdims=True))
        chances = best.astype(np.float64)
        chances *= (1 - epsilon) / row_sums(chances)
        chances += epsilon * explored
        return chances

    def memory(self, situation: Situation) -> Floats:
        if self.decay == 1:
            return situation.memory
        # A cached allocation then keeps epsilon within a thousandth of its value.
        falling = self._decayed(situation) > max(self.minimum, 1e-9)
        return np.minimum(situation.memory, np.where(falling, 0.05 / (1 - self.decay), np.inf))

    def _decayed(self, situation: Situation) -> Floats:
        return np.maximum(self.epsilon * self.decay**situation.step, self.minimum)
