"""The baseline that a verdict takes from each reward. It rests on earlier blocks alone.

It is the recent mean m or, where contexts give a prediction p of each reward, m + θ·(p − p̄). Here
p̄ is the recent mean of the predictions, and θ the slope of recent rewards on them, from 0 to 1. So
predictions count only as far as they have lately come true. This is CUPED (Deng, Xu, Kohavi and
Walker 2013) with a θ from the past, which keeps the verdict's sum a martingale.
"""

from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.inference.sequential import columns
from liveband.inference.sequential.columns import COUNTED, PREDICTED, PREDICTED_SQUARES, PRODUCTS

# A recent mean follows about this many decisions.
_MEMORY = 1_000
# Predictions that vary by less than this share of their squares are constant, but for rounding.
_ROUNDING = 1e-9


def recent(state: Floats, totals: Floats, counts: Floats) -> Floats:
    """The recent mean before each block and after the last. `state` carries it between calls."""
    total, count = state
    means = [total / np.maximum(count, 1)]
    for added, number in zip(totals, counts, strict=True):
        remembered = np.minimum(count, _MEMORY)
        total, count = means[-1] * remembered + added, remembered + number
        means.append(total / np.maximum(count, 1))
    state[0], state[1] = total, count
    return np.array(means)


class Adjustment(NamedTuple):
    """What a prediction adds to the baseline, q = θ·(p − p̄). Arrays are (blocks, runs)."""

    mean: Floats  # m
    slope: Floats  # θ
    centre: Floats  # p̄
    ends: Floats  # (2, blocks, runs), the least and the most that p could be
    usual: Floats  # the reward that p is measured from

    @classmethod
    def of(cls, plain: Floats, mean: Floats, state: Floats) -> "Adjustment":
        """From `PairSums.plain`. `state` is that of `recent`, shape (2, 3, runs)."""
        totals = plain.sum(axis=2)
        moments = totals[[PREDICTED, PREDICTED_SQUARES, PRODUCTS]].swapaxes(0, 1)
        centre, squares, products = recent(state, moments, totals[COUNTED])[:-1].swapaxes(0, 1)
        variance = squares - centre * centre
        variance[variance <= _ROUNDING * squares] = np.inf
        slope = ((products - centre * mean) / variance).clip(0.0, 1.0) * (totals[COUNTED] > 0)
        levels = totals[columns.LEAST_PREDICTED : columns.USUAL + 1] / np.maximum(
            totals[COUNTED], 1
        )
        return cls(mean, slope, centre, levels[:2], levels[2])

    @property
    def extremes(self) -> Floats:
        """The lowest and the highest baseline that could occur, shape (2, blocks, runs)."""
        return self.mean + self.slope * (self.ends - self.centre)

    def moments(self, sums: Floats) -> tuple[Floats, Floats, Floats]:
        """The sums of q, q² and (R − m)·q, from weighted ones by side."""
        m, slope, centre = (part[:, None, None] for part in self[:3])
        centred = sums[PREDICTED] - centre * sums[COUNTED]
        squares = sums[PREDICTED_SQUARES] - centre * (sums[PREDICTED] + centred)
        products = sums[PRODUCTS] - centre * sums[columns.TOTAL] - m * centred
        return slope * centred, slope * slope * squares, slope * products

    def cubes(self, sums: Floats) -> Floats:
        """A bound on the sum of |R − m − q|³, from weighted sums by side; infinite without p.

        The sums have the cubes of the prediction's own errors. Those differ from R − m − q by a
        line in p, and Minkowski's inequality adds the two.
        """
        rise, offset = 1 - self.slope, self.usual - self.mean + self.slope * self.centre
        largest = np.abs(offset + rise * self.ends).max(axis=0)
        unknown = np.where(self.ends[0] < self.ends[1], 0.0, np.inf)
        rise, offset, largest, unknown = (
            x[:, None, None] for x in (rise, offset, largest, unknown)
        )
        squares = rise * (rise * sums[PREDICTED_SQUARES] + 2 * offset * sums[PREDICTED])
        squares += offset * offset * sums[COUNTED]
        parts = np.maximum([sums[columns.ERROR_CUBES], largest * squares], 0.0)
        return np.asarray(np.cbrt(parts).sum(axis=0) ** 3 + unknown)
