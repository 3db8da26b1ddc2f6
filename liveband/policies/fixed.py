"""An ordinary A/B split."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from liveband.errors import InvalidInput
from liveband.estimators import Estimator
from liveband.evidence.arrays import Arm, Floats
from liveband.inputs import checks, limits
from liveband.policies.base import Policy, Situation, register


@register
@dataclass(frozen=True)
class Fixed(Policy):
    """Chances in proportion to `weights`: a list in the arms' order, or a mapping by name.

    Without weights, or when only arms of weight 0 are on offer, the split is equal.
    """

    name: ClassVar[str] = "fixed"
    weights: Sequence[float] | Mapping[Any, float] | None = None

    def __post_init__(self) -> None:
        given = self.weights
        if given is None:
            return
        if not isinstance(given, Iterable) or isinstance(given, str | bytes | set):
            raise InvalidInput(
                "weights must be a list such as 9/1, or a mapping such as blue:9/green:1; "
                f"got {checks.brief(given)}"
            )
        listed = given.values() if isinstance(given, Mapping) else given
        values = tuple(checks.number("A weight", value, 0, limits.REWARD) for value in listed)
        if not any(values):
            raise InvalidInput("At least one weight must be above 0")
        if isinstance(given, Mapping):
            by_name = dict(sorted(zip(map(str, given), values, strict=True)))
            object.__setattr__(self, "weights", by_name)
        else:
            object.__setattr__(self, "weights", values)

    def __hash__(self) -> int:
        return hash(str(self))

    def check(self, arms: tuple[Arm, ...], estimator: Estimator, *, binary: bool) -> None:
        if isinstance(self.weights, Mapping):
            checks.known_keys(self.weights, dict.fromkeys(map(str, arms)), "the weights of fixed")
        if self.weights is not None and len(self.weights) != len(arms):
            raise InvalidInput(
                f"{self} has {len(self.weights)} weights for {len(arms)} arms; give one for each"
            )

    def in_order(self, arms: Sequence[Arm]) -> Sequence[float]:
        """The weight of each arm."""
        if isinstance(self.weights, Mapping):
            return [self.weights[str(arm)] for arm in arms]
        return self.weights or [1.0] * len(arms)

    def probabilities(self, situation: Situation) -> Floats:
        offered = np.array(self.in_order(situation.arms))[situation.offered]
        if not offered.any():
            return np.full(situation.mean.shape, 1 / len(situation.offered))
        return np.full(situation.mean.shape, offered / offered.sum())

    def memory(self, situation: Situation) -> Floats:
        return np.full(len(situation.step), np.inf)
