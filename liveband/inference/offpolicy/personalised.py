"""What `contextual` would have earned, from a log with contexts that another policy produced.

The log is read in order. Each stretch is scored with the chances of a model that was fitted to the
rows before it, and only then is it learnt from. So no outcome bears on its own weight, and the
estimates of `Weighted` stay unbiased. This is progressive validation (Blum, Kalai and Langford,
1999). The model learns from what the log tried, and not from what it would itself have tried.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from liveband.estimators.context import fitting
from liveband.estimators.context.model import Model
from liveband.evidence.arrays import Floats, Ints
from liveband.evidence.contexts import columns
from liveband.evidence.sample import NEWEST, Sample
from liveband.inference.offpolicy.weighted import Estimate, Weighted
from liveband.policies.contextual import Chooser

# The model is fitted again once the rows have grown by this share, or by at least so many.
_GROWTH, _FEWEST = 0.1, 50


class Personalised(Weighted):
    """Until there is a model, the arms that are `offered` have equal chances."""

    def __init__(self, arms: int, offered: Ints, *, binary: bool, goal: str, floor: float) -> None:
        super().__init__(np.isin(np.arange(arms), offered) / len(offered), binary=binary)
        self._offered, self._goal, self._floor = offered, goal, floor
        self._sample, self._due = Sample(), _FEWEST
        self._chooser: Chooser | None = None
        self.has_learnt = False  # whether any model has been in use
        # Over each single arm: the sum of the differences, and of their squares.
        self._over = np.zeros((2, arms))

    def learn(
        self, arms: Ints, chances: Floats, rewards: Floats, contexts: Sequence[Mapping[str, Any]]
    ) -> None:
        """Score the next rows, and learn from them."""
        start, sample = 0, self._sample
        while start < len(arms):
            if sample.count >= self._due:
                self._refit()
            rows = slice(start, start + self._due - sample.count)
            known, ids = columns(contexts[rows]), sample.count + np.arange(len(arms[rows]))
            targets = self._chooser.many(known, len(ids)) if self._chooser else None
            self.add(arms[rows], chances[rows], rewards[rows], targets)
            sample.add(ids, arms[rows], chances[rows], known)
            sample.score(ids, rewards[rows])
            start = rows.stop

    def over_best(self, alpha: float) -> tuple[int, Estimate]:
        """The best single arm in hindsight, and the gain over it. Above 0 is better.

        The gain is the least of those over all arms. Its upper end allows for picking that arm.
        """
        mean, square = self._over[:, self._offered] / self.rows
        gains = mean if self._goal == "max" else -mean
        errors = np.sqrt(np.maximum(square - mean * mean, 0.0) / max(self.rows - 1, 1))
        low = (gains + ndtri(alpha / 2) * errors).min()
        high = (gains - ndtri(alpha / 2 / len(gains)) * errors).min()
        best = gains.argmin()
        found = Estimate(float(gains[best]), float(errors[best]), (float(low), float(high)))
        return int(self._offered[best]), found

    def _compare(self, arms: Ints, corrections: Floats, model: Floats, robust: Floats) -> None:
        differences = robust[:, None] - model
        differences[np.arange(len(arms)), arms] -= corrections
        self._over += differences.sum(axis=0), (differences**2).sum(axis=0)

    def _refit(self) -> None:
        count, arms = self._sample.count, len(self.target)
        self._due = count + min(max(int(_GROWTH * count), _FEWEST), NEWEST)
        fit = fitting.fit_settled(self._sample, arms=arms, goal=self._goal)
        offered = self._offered.tolist()
        self._chooser = Chooser(Model.of(fit), offered, floor=self._floor) if fit else None
        self.has_learnt |= fit is not None
