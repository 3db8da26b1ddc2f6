"""The default estimator."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.estimators.auto import change_points, doubt, giants, restart
from liveband.estimators.auto.tails import Tails
from liveband.estimators.base import Estimator, in_reward_units, moments
from liveband.estimators.sample_average import SampleAverage
from liveband.evidence import buckets
from liveband.evidence.arrays import Evidence, History, Ints, Sums

# So few decisions can prove no change.
_TOO_FEW = 2 * buckets.SMALLEST


@dataclass(frozen=True)
class Auto(Estimator):
    """The sample average while the world is steady; after a change, what has happened since.

    It finds changes (`change_points`), keeps the gaps between arms where they have held through
    such changes (`restart`), watches neglected arms (`doubt`) and discounts a lone giant reward
    (`giants`). It has nothing to tune, and ignores the scale and origin of numeric rewards.
    """

    name: ClassVar[str] = "auto"
    needs_buckets: ClassVar[bool] = True

    def evidence(self, history: History) -> Evidence:
        if history.decisions[0].sum() <= _TOO_FEW:
            return SampleAverage().evidence(history)
        sums = history.sums if history.binary else giants.tamed(history.sums)
        tails = Tails.of(sums, history)
        cuts = change_points.find(tails, history)
        stretch = tails.stretch(None if cuts is None else cuts.latest)
        mean, variance = moments(*stretch.sums)
        weight, change = stretch.sums.weight.copy(), None
        if cuts is not None:
            cut = np.flatnonzero(cuts.latest)
            mean[:, cut], weight[:, cut], variance[:, cut] = restart.estimates(
                _cells_before(sums, cuts.latest[cut], cut),
                Sums(*(values[:, cut] for values in stretch.sums)),
                stretch.leader[cut],
                restart.level(tails, stretch)[cut],
                cuts.step[cut],
            )
            earlier = np.arange(len(tails.weight)) < cuts.certain[:, None]
            before = (history.decisions.sum(axis=2) * earlier).sum(axis=1)
            change = np.where(cuts.certain > 0, before, np.nan)
        doubts = None
        if history.wants_doubt:
            doubts = doubt.overtaking(tails, stretch, mean, variance, history.default).T
        return Evidence(
            mean=in_reward_units(mean.T, weight.T, history),
            weight=weight.T,
            variance=variance.T,
            memory=np.add.reduce(weight),
            change=change,
            moved=None if cuts is None else cuts.moved,
            doubt=doubts,
            restarted=None if cuts is None else cuts.latest > 0,
        )


def _cells_before(sums: Sums, start: Ints, runs: Ints) -> Sums:
    """The cells of some runs, each emptied from its `start` on; shape (buckets, arms, runs)."""
    end = start.max()
    old = (np.arange(end)[:, None, None] < start).astype(float)
    return Sums(*(cells.transpose(1, 2, 0)[:end].take(runs, axis=2) * old for cells in sums))
