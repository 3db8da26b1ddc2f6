"""The default policy: earn, and reach a verdict."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.estimators.auto.doubt import hedged
from liveband.evidence.arrays import Floats, Ints
from liveband.inputs import checks
from liveband.policies.base import Situation, register
from liveband.policies.posterior import chance_of_best, mean_and_error
from liveband.policies.scores import row_sums
from liveband.policies.thompson import Thompson

# Decisions that would put an arm this many standard errors behind are surely enough to beat it.
# A verdict needs three to five.
_SURELY_ENOUGH = 6.0
# After a change, an arm that has had those can stay unbeaten for long, on the strength of its past.
# If it now trails by more than this many deviations of a reward, hurrying costs too much.
_WIDE_GAP = 0.05
# An estimator that remembers less than this share of the history has seen such a change.
_REMEMBERED = 0.9
# An open guardrail may hide harm, so the control gets this many times a close rival's traffic.
_GUARDING = 2.0


@register
@dataclass(frozen=True)
class Balanced(Thompson):
    """Thompson's chances, but rivals keep enough traffic to be beaten in good time.

    That is about `patience` times the visitors that an equal split would take.

    Thompson sampling alone starves the runner-up just before the gap could be proven. Here an arm
    is let go only once the verdict's own sums have beaten it. A change of places starts those sums
    afresh, which brings the rivals back.
    """

    name: ClassVar[str] = "balanced"
    reads_verdict: ClassVar[bool] = True

    patience: float = 1.85

    def __post_init__(self) -> None:
        checks.number("patience", self.patience, 1, 1e6)

    def probabilities(self, situation: Situation) -> Floats:
        moments = mean_and_error(situation)
        chances = hedged(chance_of_best(situation, moments), situation.doubt)
        # A difference's variance goes with the sum of 1 / share over its two arms. That is twice
        # the number of arms under an equal split, and the favourite's part is about 1.
        share = 1 / (2 * chances.shape[1] * self.patience - 1)
        urgency = _urgency(situation, *moments, chances.argmax(axis=1))
        short = np.minimum(share * urgency, 1 / chances.shape[1]) - chances
        # What is added comes out of the other arms' surplus, so none falls below its own least.
        added = np.maximum(short, 0.0)
        surplus = added - short
        taken = surplus * (row_sums(added) / np.maximum(row_sums(surplus), 1e-300))
        balanced: Floats = chances + added - taken
        return balanced


def _urgency(situation: Situation, mean: Floats, error: Floats, favourite: Ints) -> Floats:
    """For each arm: 1 or so for the closest rival, and 0 once it is beaten."""
    need, uncounted, guarding = situation.needs or (1.0, situation.decisions, 0.0)
    top = np.arange(len(mean))[:, None], favourite[:, None]
    gap, noise = np.maximum(mean[top] - mean, 0.0), error * error
    spread = noise * (situation.weight + 1)
    # The squared gap, in variances of a reward.
    width = gap * gap / np.maximum(spread, spread[top])
    evidence_of_one = width / (1 + width)

    def lacking(decisions: Floats) -> Floats:
        """From 1, while these decisions may be too few to prove the gap, down to 0."""
        return np.asarray((_SURELY_ENOUGH - np.sqrt(decisions * evidence_of_one)).clip(0.0, 1.0))

    # Proof takes traffic in proportion to 1 / gap², and the verdict waits for the closest rival.
    # So the others get just enough to be beaten at the same time.
    need = need * lacking(uncounted)
    apart = np.where(need > 0, gap + np.sqrt(noise + noise[top]) / 2, np.inf)
    apart[top] = np.inf
    pace = 1 / np.maximum(gap / apart.min(axis=1, keepdims=True), 1.0) ** 2
    steady = situation.memory + situation.waiting.sum(axis=1) > _REMEMBERED * situation.step
    if not steady.all():
        thrifty = 1 / np.maximum(width / _WIDE_GAP**2, 1.0)
        thrifty[steady] = 1.0
        pace = np.minimum(pace, np.maximum(thrifty, lacking(situation.decisions)))
    # A wide gap is proven on few rewards, and the verdict's bound asks more of those.
    urgency = need * pace * (1 + np.minimum(np.sqrt(width), 1.0))
    return np.asarray(np.maximum(urgency, _GUARDING * guarding))
