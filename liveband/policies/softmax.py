"""Explore in proportion to promise."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.inputs import checks, limits
from liveband.policies.base import Policy, Situation, register
from liveband.policies.scores import deviation, hopeful_means, softmax


@register
@dataclass(frozen=True)
class Softmax(Policy):
    """Chance ∝ exp(Q / temperature), with the temperature in the rewards' units.

    The default is s·(0.02 + 1/√(1 + n)), for the rewards' deviation s and the n rewards of the
    least tried arm: it cools as the estimates firm up, so one unlucky reward buries no arm.
    """

    name: ClassVar[str] = "softmax"
    temperature: float | None = None

    def __post_init__(self) -> None:
        if self.temperature is not None:
            checks.number("temperature", self.temperature, 0, limits.REWARD, above=True)

    def probabilities(self, situation: Situation) -> Floats:
        if self.temperature is None:
            fewest = situation.weight.min(axis=1, keepdims=True)
            temperature = deviation(situation) * (0.02 + 1 / np.sqrt(1 + fewest))
            return softmax(hopeful_means(situation), temperature)
        means = situation.mean if situation.binary else hopeful_means(situation)
        return softmax(means, self.temperature)
