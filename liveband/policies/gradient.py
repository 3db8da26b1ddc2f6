"""Learn preferences rather than values."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Floats
from liveband.inputs import checks, limits
from liveband.policies.base import Feedback, Policy, Situation, register
from liveband.policies.scores import deviation, highest, softmax

# The state's rows. The first three sum x·(1[a was chosen] − π(a)), for x = R − R̄, R and 1.
_CENTRED, _PLAIN, _SURPRISE, _COUNT, _TOTAL = range(5)
_DEFAULT_ALPHA = 0.1


@register
@dataclass(frozen=True)
class Gradient(Policy):
    """Chance π = softmax(H). A reward moves each H(a) by α(R − R̄)(1[a was chosen] − π(a)).

    R̄ is the average reward so far, or 0 without `baseline`. Where only conversions are reported,
    their average would cancel them, so the default reward is the baseline. The default α is 0.1,
    divided for numeric rewards by their deviation.
    Sutton and Barto (2018), Reinforcement Learning, 2nd ed., section 2.8.
    """

    name: ClassVar[str] = "gradient"
    state_size: ClassVar[int] = 5
    alpha: float | None = None
    baseline: bool = True

    def __post_init__(self) -> None:
        if self.alpha is not None:
            checks.number("alpha", self.alpha, 1 / limits.REWARD, limits.REWARD)
        if not isinstance(self.baseline, bool):
            raise InvalidInput(f"baseline must be true or false, got {checks.brief(self.baseline)}")

    def probabilities(self, situation: Situation) -> Floats:
        state = situation.state
        assert state is not None
        sums = state[:, _CENTRED if self.baseline else _PLAIN]
        if situation.implicit is not None and situation.implicit.any():
            above_silence = state[:, _PLAIN] - situation.silence * state[:, _SURPRISE]
            sums = np.where(situation.implicit[:, None], above_silence, sums)
        if situation.has_initial and not situation.decisions.all():
            # Preferences ignore estimates, so an optimistic start means trying each arm once.
            due = (situation.decisions == 0) & highest(situation.mean)
            sums = np.where(due.any(axis=1, keepdims=True), np.where(due, 0.0, -np.inf), sums)
        if self.alpha is None and not situation.binary:
            return softmax(sums, deviation(situation) / _DEFAULT_ALPHA)
        return softmax(sums, 1 / (self.alpha or _DEFAULT_ALPHA))

    def memory(self, situation: Situation) -> Floats:
        # Preferences turn over in about 1/step rewards, where a step is α times a typical reward.
        if self.alpha is None:
            return np.minimum(situation.memory, 1 / _DEFAULT_ALPHA)
        if situation.binary:
            return np.minimum(situation.memory, 1 / self.alpha)
        size = (
            deviation(situation) if self.baseline else np.abs(situation.mean) + deviation(situation)
        )
        turnover: Floats = 1 / (self.alpha * size.max(axis=1))
        return np.minimum(situation.memory, turnover)

    def learn(self, state: Floats, feedback: Feedback) -> Floats:
        count, total = np.einsum("rea->re", feedback.count), np.einsum("rea->re", feedback.total)
        seen, earned = np.einsum("rsa->sr", state[:, _COUNT:])[:, :, None]
        average = (earned + total.cumsum(axis=1)) / np.maximum(seen + count.cumsum(axis=1), 1.0)
        plain = feedback.total - total[:, :, None] * feedback.chances
        surprise = feedback.count - count[:, :, None] * feedback.chances
        steps = (plain - average[:, :, None] * surprise, plain, surprise)
        learnt = state.copy(order="K")
        for row, step in enumerate((*steps, feedback.count, feedback.total)):
            learnt[:, row] += step[:, 0] if step.shape[1] == 1 else step.sum(axis=1)
        return learnt
