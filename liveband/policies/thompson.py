"""Probability matching."""

from dataclasses import dataclass
from typing import ClassVar

from liveband.estimators.auto.doubt import hedged, watchful
from liveband.evidence.arrays import Floats
from liveband.policies.base import Policy, Situation, register
from liveband.policies.posterior import chance_of_best


@register
@dataclass(frozen=True)
class Thompson(Policy):
    """Each arm is chosen with its posterior chance of being the best.

    That is what sampling from the posteriors does, but integrating gives the exact chance to log.
    With the Auto estimator the chances are hedged against change: see `estimators.auto.doubt`.
    It earns well and starves the runner-up: to reach a verdict, use Balanced.
    """

    name: ClassVar[str] = "thompson"
    default_floor: ClassVar[float] = 0.01
    spreads_traffic: ClassVar[bool] = True
    reads_doubt: ClassVar[bool] = True

    def memory(self, situation: Situation) -> Floats:
        if situation.doubt is None:
            return situation.memory
        return watchful(situation.memory, situation.doubt)

    def probabilities(self, situation: Situation) -> Floats:
        return hedged(chance_of_best(situation), situation.doubt)
