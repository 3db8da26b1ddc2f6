"""The chance that a neglected arm has overtaken the leader without anyone noticing.

A posterior that assumes a steady world never returns to a clear loser. Doubt brings traffic
back after a few lucky rewards, long before a change could be proved, and leaves the estimates
alone.
"""

import numpy as np

from liveband.estimators.auto.tails import Stretch, Tails
from liveband.evidence.arrays import Floats

# The prior odds that some arm overtakes the leader during a steady stretch,
_HAZARD = 0.04
# once that stretch is much longer than this. In a shorter one Thompson still explores by itself.
_SETTLING = 2000.0
# Odds below this are damped, and those above it amplified.
_PIVOT = 0.01
# Doubts within this share of an equal split are left to the floor.
_NEGLIGIBLE = 0.02
_SHARPNESS = 1.7
_TINY = 1e-300


def overtaking(
    tails: Tails, stretch: Stretch, mean: Floats, variance: Floats, default: float
) -> Floats:
    """Each arm's doubt, shape (arms, runs).

    It is the Shiryaev-Roberts statistic for "this arm now lies as far beyond the leader as it
    seemed to lie short of it": a sum of likelihood ratios over the moments when that could have
    happened. The leader is the arm with most rewards, so the goal need not be known.
    """
    arms, runs = mean.shape
    leader = stretch.leader, np.arange(runs)
    level = mean[leader]
    gap = level - mean
    noise = (variance + variance[leader]) / 2 + gap * gap / 4 + _TINY
    ratios = tails.total - level * tails.weight
    if tails.unsettled is None:
        ratios *= 2 * gap / noise
    else:
        # Young rewards are noisier than their weight says.
        spread = noise * tails.weight + (level - default) ** 2 * tails.unsettled
        ratios *= 2 * gap * tails.weight / (spread + _TINY)
    np.exp(ratios.clip(-30.0, 30.0, out=ratios), out=ratios)

    odds = np.einsum("bar,br->ar", ratios, stretch.widths)
    odds *= _HAZARD / max(arms - 1, 1) / (np.add.reduce(stretch.widths) + _SETTLING)
    odds *= odds / _PIVOT
    doubt: Floats = np.maximum(odds / (1 + odds) - _NEGLIGIBLE / arms, 0.0)
    doubt[leader] = 0.0
    return doubt


def hedged(chances: Floats, doubt: Floats) -> Floats:
    """Thompson's chances, made bolder and then raised to each arm's doubt. Rows sum to 1.

    Thompson sampling explores more than it needs to. With doubt to catch a mistake, it need not.
    """
    bold = chances**_SHARPNESS
    bold = np.maximum(bold, doubt * np.add.reduce(bold, axis=1, keepdims=True))
    shares: Floats = bold / np.add.reduce(bold, axis=1, keepdims=True)
    return shares
