"""Compare each arm with its own past: its mean since each bucket began, against its mean before.

This shows that something has moved, and when. It cannot show whether the other arms moved too.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from liveband.estimators.auto.cells import MOST, TINY, Cells, over_arms
from liveband.evidence.arrays import Floats, Ints

_AT_ONE_PLACE = 4.0  # the z² that suffices where the boundary is known beforehand
_SETTLED = 200.0  # over fewer rewards, an arm's share of the traffic varies by chance


class Moves(NamedTuple):
    mean: Floats  # (arms, runs)
    variance: Floats  # (arms, runs), of one reward
    # The others are (buckets, arms, runs), and cover the time since each bucket began.
    weight: Floats
    unsettled: Floats | None
    excess: Floats  # the total, less what the arm's mean would give
    noise: Floats  # the variance of `excess`, if nothing moves
    information: Floats  # `excess` over this is the mean after less the mean before

    @classmethod
    def of(cls, tails: Cells) -> "Moves":
        """From the sums since each bucket began: see `Cells.tails`.

        A third of the noise is taken from the rewards on each side, as in Bernstein's bound. So a
        few conversions, or one large order, cannot pass for a move as they would under a normal
        law.
        """
        weight, total, squares, unsettled, default = tails
        inverse = 1 / (weight[0] + TINY)
        mean = total[0] * inverse
        mean_square = mean if squares is None else squares[0] * inverse
        variance = np.maximum(mean_square - mean * mean, 0.0)
        excess = weight * -mean
        excess += total
        before = weight * -inverse
        before += 1
        # How far the squared deviations after the boundary exceed their expectation.
        if squares is None:
            noise = excess * (2 / 3 - 4 / 3 * mean)
        else:
            noise = weight * -mean_square
            noise += squares
            noise -= 2 * mean * excess
            noise *= 2 / 3
        noise *= before - 0.5
        information = before * weight
        usual = information * variance
        noise += usual
        if unsettled is not None:
            np.maximum(noise, 2 / 3 * usual, out=noise)  # holds by itself for whole weights
            lift = np.abs(mean - default)
            earlier = np.maximum(unsettled[0] - unsettled, 0.0)
            unsure = before * before * unsettled + (1 - before) ** 2 * earlier
            # The first conversions of a young cell are rare events, however high the final rate.
            young = unsettled / (unsettled + weight + TINY)
            noise += lift * (unsure * lift + young * np.abs(excess))
        # Rewards that never vary differ by rounding alone.
        noise += 1e-13 * np.abs(mean_square) * weight[0] + TINY * TINY
        return cls(mean, variance, weight, unsettled, excess, noise, information)

    def of_runs(self, runs: Ints) -> "Moves":
        if len(runs) == self.mean.shape[1]:
            return self
        parts: list[Any] = [None if x is None else x.take(runs, axis=-1) for x in self]
        return Moves(*parts)

    def scores(self) -> Floats:
        """The z² that the arms show beyond chance at each boundary, summed; (buckets, runs)."""
        arms = len(self.mean)
        scores = self.excess * self.excess
        scores /= self.noise
        return over_arms(np.maximum(scores, by_chance(arms), out=scores)) - arms * by_chance(arms)

    def shared(self) -> Floats:
        """The z² of all arms' moves taken together; (buckets, runs)."""
        return over_arms(self.excess) ** 2 / over_arms(self.noise)

    def handover(self, ages: Floats) -> Ints:
        """The bucket in which the first leader had lost its traffic by a fall, or 0; (runs,).

        The rewards that proved the fall merge in time with those before it, and the arm has had
        few since. But the traffic still shows where to look, so those few are enough to keep its
        old mean from coming back.
        """
        runs = np.arange(ages.shape[1])
        if ages[0].max() <= _SETTLED:
            return np.zeros(len(runs), dtype=np.int64)
        first = (self.weight[0] - self.weight[min(1, len(ages) - 1)]).argmax(axis=0)
        weight = self.weight[:, first, runs]
        served = weight[:-1] - weight[1:] > (1 - MOST) * (ages[:-1] - ages[1:])
        left = served & (weight[1:] < (1 - MOST) / 2 * ages[1:])
        left &= (weight[0] - weight[1:] > (ages[0] - ages[1:]) / 3) & (ages[1:] > _SETTLED)
        if not left.any():
            return np.zeros(len(runs), dtype=np.int64)
        bucket = (left * np.arange(1, len(ages))[:, None]).max(axis=0)
        cell = bucket, first, runs
        excess, leader = self.excess[cell], self.weight[bucket, :, runs].argmax(axis=1)
        lead = self.mean[first, runs] - self.mean[leader, runs]
        crossed = lead * (lead * self.weight[cell] + excess) < 0
        fallen: Ints = bucket * (crossed & (excess * excess > _AT_ONE_PLACE * self.noise[cell]))
        return fallen


def by_chance(tests: int) -> float:
    """About the largest of so many z² when nothing moves."""
    return 2 * math.log(max(tests, 1))
