"""The best arm for each visitor."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from typing import ClassVar

import numpy as np

from liveband.errors import InvalidInput
from liveband.estimators import Auto, Estimator
from liveband.estimators.context.model import Model
from liveband.evidence.arrays import Arm, Floats
from liveband.evidence.features import Columns
from liveband.policies.base import register
from liveband.policies.thompson import Thompson

# An arm that is z standard errors behind the favourite gets exp(−GREED·z²) of its chance. That is
# greedier than Thompson sampling, but the errors are cautious ones.
GREED = 6.0
# Features that the model has yet to find may favour an arm that seems poor. So the variance of its
# mean counts this many times more, which fades once it has about so many rewards.
EARLY, EARLY_ROWS = 4.0, 200.0
# A model stands until the history has grown by this share, or by so many times its square root.
GROWTH, _ROOTS = 0.03, 6.0
_CHUNK = 1024
# Matrices are kept ready for so many favourites, and chances for so many kinds of visitor.
_FAVOURITES, _MOST_SEEN = 16, 2048
_Row = tuple[float, ...]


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
        self.keys = [feature.key for feature in model.layout.features]  # those that it reads
        self._model, self._offered = model, np.zeros(model.arms)
        self._offered[list(offered)] = 1
        self._places, self._earned_share = list(offered), 1 - floor
        self._least = floor / len(offered)
        self._against = lru_cache(_FAVOURITES)(partial(_against, model))
        self._seen: dict[tuple[int, ...], tuple[_Row, _Row]] = {}

    def one(self, context: Mapping[str, object]) -> tuple[_Row, _Row]:
        """A row of `many`, and its running sums."""
        levels = tuple(self._model.layout.place(context))
        if (found := self._seen.get(levels)) is None:
            if len(self._seen) >= _MOST_SEEN:
                self._seen.clear()
            chances = self._one(levels)
            found = self._seen[levels] = tuple(chances), tuple(accumulate(chances))
        return found

    def _one(self, levels: tuple[int, ...]) -> list[float]:
        """Mostly in plain Python: just after a commit, each NumPy call is slow."""
        model = self._model
        columns = model.columns_of(levels)
        means = model.mean.dot(columns).tolist()
        favourite = max(self._places, key=means.__getitem__)
        spread = columns.dot(self._against(favourite)[1]).reshape(len(means), -1)
        variances, top = spread.dot(columns).tolist(), means[favourite]
        odds = [math.exp((means[arm] - top) ** 2 / variances[arm]) for arm in self._places]
        chances, earned = [0.0] * len(means), self._earned_share / sum(odds)
        for arm, own in zip(self._places, odds, strict=True):
            chances[arm] = own * earned + self._least
        return chances

    def many(self, contexts: Columns, rows: int) -> Floats:
        """Shape (rows, arms)."""
        model, chances = self._model, np.empty((rows, self._model.arms))
        levels = model.layout.levels(contexts, rows).T
        for start in range(0, rows, _CHUNK):
            columns = model.columns(levels[start : start + _CHUNK])
            favourites = np.where(self._offered, columns @ model.mean.T, -np.inf).argmax(axis=1)
            for favourite in np.unique(favourites).tolist():
                alike = np.flatnonzero(favourites == favourite)
                chances[start + alike] = self._chances(columns[alike], favourite)
        return chances

    def _chances(self, columns: Floats, favourite: int) -> Floats:
        """From a row of columns for each visitor who has this favourite."""
        gaps, spread = self._against(favourite)
        spread = columns.dot(spread).reshape(*columns.shape[:-1], len(gaps.T), -1)
        odds = np.exp(columns.dot(gaps) ** 2 / np.vecdot(spread, columns[..., None, :]))
        shares = odds / odds.dot(self._offered)[:, None]
        return np.asarray((shares * self._earned_share + self._least) * self._offered)


def _against(model: Model, favourite: int) -> tuple[Floats, Floats]:
    """Matrices for each arm's gap to the favourite, and for its variance over −greed."""
    gaps, covariance = model.gaps(favourite)
    early = model.doubt * EARLY / (1 + 1 / (model.doubt * EARLY_ROWS))
    covariance[:, 0, 0] += early + early[favourite]  # the first column is always 1
    # Hopeful priors spread the favourites over the visitors, which explores by itself.
    greed = GREED * (1 + 1.5 * model.hope) ** 2
    return gaps.T.copy(), (covariance / -greed).swapaxes(0, 1).reshape(len(gaps.T), -1)


def lifetime(model: Model | None, kept: int) -> int:
    """For how many more decisions a fit stands. `kept` is the size of the sample."""
    remembered = max(model.remembered if model else kept, kept / 4)
    return int(max(GROWTH * remembered, _ROOTS * remembered**0.5, 16))
