"""Always exploit."""

from dataclasses import dataclass
from typing import ClassVar

from liveband.evidence.arrays import Floats
from liveband.policies.base import Policy, Situation, register
from liveband.policies.scores import highest, shares


@register
@dataclass(frozen=True)
class Greedy(Policy):
    """The arm with the highest estimate. It explores only if the estimator starts optimistic.

    Sutton and Barto (2018), Reinforcement Learning, 2nd ed., sections 2.2 and 2.6.
    """

    name: ClassVar[str] = "greedy"

    def probabilities(self, situation: Situation) -> Floats:
        return shares(highest(situation.mean))
