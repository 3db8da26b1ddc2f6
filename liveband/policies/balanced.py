"""The default policy: earn, and reach a verdict."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.evidence.arrays import Floats, Ints
from liveband.inputs import checks
from liveband.policies.base import Situation, register
from liveband.policies.posterior import mean_and_error
from liveband.policies.scores import row_sums
from liveband.policies.thompson import Thompson

# Decisions that await their outcome will surely beat an arm that trails by this many standard
# errors of theirs. A verdict needs three to four.
_SURELY_ENOUGH = 6.0
# A gap of this many deviations of a reward is proven within some two thousand visitors. Serving
# an arm that is further behind costs more, and is not worth hurrying for.
_WIDE_GAP = 0.15


@register
@dataclass(frozen=True)
class Balanced(Thompson):
    """Thompson's chances, but the closest rival keeps `keep` of an equal split until it is beaten.

    Thompson sampling alone starves the runner-up just before the gap could be proven. Here an arm
    is let go only once the verdict's own sums have beaten it. A change of places starts those sums
    afresh, which brings the rivals back.
    """

    name: ClassVar[str] = "balanced"
    reads_verdict: ClassVar[bool] = True

    keep: float = 0.38

    def __post_init__(self) -> None:
        checks.number("keep", self.keep, 0, 1)

    def probabilities(self, situation: Situation) -> Floats:
        chances = super().probabilities(situation)
        least = self.keep / chances.shape[1] * _urgency(situation, chances.argmax(axis=1))
        # What is added comes out of the other arms' surplus, so none falls below its own least.
        added, surplus = np.maximum(least - chances, 0.0), np.maximum(chances - least, 0.0)
        taken = surplus * (row_sums(added) / np.maximum(row_sums(surplus), 1e-300))
        balanced: Floats = chances + added - taken
        return balanced


def _urgency(situation: Situation, favourite: Ints) -> Floats:
    """From 0 to 1 for each arm."""
    need, uncounted = situation.needs or (np.ones_like(situation.mean), situation.decisions)
    mean, error = mean_and_error(situation)
    top = np.arange(len(mean))[:, None], favourite[:, None]
    gap = np.maximum(mean[top] - mean, 0.0)
    if uncounted.any():
        variance = error * error * np.maximum(situation.weight / np.maximum(uncounted, 1e-9), 1.0)
        need = need * (_SURELY_ENOUGH - gap / np.sqrt(variance[top] + variance)).clip(0.0, 1.0)

    # Proof takes traffic in proportion to 1 / gap², and the verdict waits for the closest rival.
    # So the others get just enough to be beaten at the same time.
    rivals = need > 0
    rivals[top] = False
    closest = (gap + np.hypot(error, error[top])).min(axis=1, where=rivals, initial=np.inf)
    deviation = error[top] * np.sqrt(situation.weight[top] + 1)
    pace = np.minimum(closest[:, None], _WIDE_GAP * deviation)
    urgency: Floats = need * (pace / np.maximum(gap, pace)) ** 2
    return urgency
