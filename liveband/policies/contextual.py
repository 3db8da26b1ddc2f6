"""The best arm for each visitor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.errors import InvalidInput
from liveband.estimators import Auto, Estimator
from liveband.estimators.context.model import Model
from liveband.evidence.arrays import Arm, Floats, Ints
from liveband.evidence.features import Columns
from liveband.policies.base import register
from liveband.policies.thompson import Thompson

# An arm's chance goes with its odds of beating the favourite, to this power.
GREED = 2.0
# The gaps may vary in ways that no term has caught. This many times an arm's overall variance is
# added for that.
UNSEEN = 0.0
EARLY, EARLY_ROWS = 3.0, 200.0
# A model stands until the history has grown by this share, or by so many times its square root.
GROWTH, _ROOTS = 0.05, 3.0
_CHUNK = 1024


@register
@dataclass(frozen=True)
class Contextual(Thompson):
    """Learns from the contexts which arm is best for whom: see `estimators.context`.

    Until the contexts tell some visitors apart, it is Thompson.
    """

    name: ClassVar[str] = "contextual"
    reads_context: ClassVar[bool] = True

    def check(self, arms: tuple[Arm, ...], estimator: Estimator, *, binary: bool) -> None:
        if not isinstance(estimator, Auto):
            raise InvalidInput(
                f"The policy contextual follows change by itself, and cannot use {estimator}; "
                "leave the estimator out"
            )


class Chooser:
    """The chance of every arm for any visitor, in closed form; 0 for arms that are not on offer."""

    def __init__(self, model: Model, offered: Sequence[int], *, floor: float) -> None:
        """`offered` holds ascending places among the model's arms."""
        self._arms, self._offered, self._floor = model.arms, np.array(offered), floor
        self._model = model.of_arms(self._offered)
        self.keys = [feature.key for feature in model.layout.features]  # those that it reads
        doubt = self._model.doubt
        self._unseen = doubt * (UNSEEN + EARLY / (1 + 1 / (doubt * EARLY_ROWS)))

    def one(self, context: Mapping[str, object]) -> Floats:
        """Shape (arms,)."""
        return np.asarray(self._chances(np.array([self._model.layout.place(context)], np.int64))[0])

    def many(self, contexts: Columns, rows: int) -> Floats:
        """Shape (rows, arms)."""
        levels = self._model.layout.levels(contexts, rows).T
        return np.vstack(
            [self._chances(levels[i : i + _CHUNK]) for i in range(0, rows or 1, _CHUNK)]
        )

    def _chances(self, levels: Ints) -> Floats:
        model = self._model
        best, behind, variance = model.behind(model.columns(levels))
        variance += self._unseen + self._unseen[best, None]
        odds = np.exp(-GREED * behind * behind / variance)
        chances = np.zeros((len(levels), self._arms))
        shares = odds / odds.sum(axis=1, keepdims=True)
        chances[:, self._offered] = shares * (1 - self._floor) + self._floor / len(self._offered)
        return chances


def lifetime(model: Model | None, kept: int) -> int:
    """For how many more decisions a fit stands. `kept` is the size of the sample."""
    remembered = max(model.remembered if model else kept, kept / 4)
    return int(max(GROWTH * remembered, _ROOTS * remembered**0.5, 16))
