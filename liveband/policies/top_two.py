"""Spend traffic on telling the leader from its closest rival."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from liveband.evidence.arrays import Floats
from liveband.inputs import checks
from liveband.policies.base import Policy, Situation, register
from liveband.policies.posterior import chance_of_best, mean_and_error
from liveband.policies.scores import row_sums, softmax


@register
@dataclass(frozen=True)
class TopTwo(Policy):
    """Thompson's choice with the chance `beta`, and otherwise a second draw that differs from it.

    The leader ends up with that share of the traffic. Against an even split with its rival, 0.6
    needs 4% more decisions for a verdict, and gives the worse arm a sixth fewer.

    Russo (2016), Simple Bayesian Algorithms for Best Arm Identification.
    """

    name: ClassVar[str] = "top-two"
    default_floor: ClassVar[float] = 0.01
    beta: float = 0.6

    def __post_init__(self) -> None:
        checks.number("beta", self.beta, 0.5, 1)

    def probabilities(self, situation: Situation) -> Floats:
        mean, error = mean_and_error(situation)
        best = chance_of_best(situation, (mean, error))
        if best.shape[1] == 1:
            return best
        leader = np.arange(best.shape[1]) == best.argmax(axis=1, keepdims=True)
        rest = np.where(leader, 0.0, best)
        rivals_best = row_sums(rest)
        # Tiny chances are below the quadrature's precision; a duel with the leader ranks them.
        lead = (mean[leader][:, None] - mean) / np.hypot(error[leader][:, None], error)
        duels = softmax(np.where(leader, -np.inf, special.log_ndtr(-lead)))
        rival = np.where(rivals_best > 1e-3, rest / np.maximum(rivals_best, 1e-3), duels)
        odds = rest / (1 - rest)
        challenger = (1 - rivals_best) * rival + best * (row_sums(odds) - odds)
        chances: Floats = self.beta * best + (1 - self.beta) * challenger
        return chances
