"""The chance that a neglected arm has overtaken the leader without anyone noticing.

A posterior that assumes a steady world never returns to a clear loser. Doubt brings traffic
back after a few lucky rewards, long before a change could be proved, and leaves the estimates
alone.
"""

import numpy as np

from liveband.estimators.auto.moves import Moves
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
_HASTE = 10.0  # in full doubt, an allocation stands for about this many times fewer decisions
_TINY = 1e-300


def overtaking(moves: Moves, counts: Floats, ages: Floats, default: float) -> Floats:
    """Each arm's doubt, shape (arms, runs). `ages` counts the rewards since each bucket began.

    It is the Shiryaev-Roberts statistic for "this arm now lies as far beyond the leader as it
    seemed to lie short of it": a sum of likelihood ratios over the moments when that could have
    happened. The leader is the arm with most rewards, so the goal need not be known.
    """
    arms, runs = moves.mean.shape
    leader = counts.argmax(axis=0), np.arange(runs)
    gap = moves.mean[leader] - moves.mean
    noise = (moves.variance + moves.variance[leader]) / 2 + gap * gap / 4 + _TINY
    ratios = moves.excess - gap * moves.weight
    if moves.unsettled is None:
        ratios *= 2 * gap / noise
    else:
        # Young rewards are noisier than their weight says.
        spread = noise * moves.weight + (moves.mean[leader] - default) ** 2 * moves.unsettled
        ratios *= 2 * gap * moves.weight / (spread + _TINY)
    # Single precision is ample for odds, and its exp is several times faster.
    ratios = ratios.clip(-30.0, 30.0, out=ratios).astype(np.float32)
    np.exp(ratios, out=ratios)

    widths = ages.copy()
    widths[:-1] -= ages[1:]
    odds = np.einsum("bar,br->ar", ratios, widths.astype(np.float32)).astype(np.float64)
    odds *= _HAZARD / max(arms - 1, 1) / (ages[0] + _SETTLING)
    odds *= odds / _PIVOT
    doubt: Floats = np.maximum(odds / (1 + odds) - _NEGLIGIBLE / arms, 0.0)
    doubt[leader] = 0.0
    return doubt


def watchful(memory: Floats, doubt: Floats) -> Floats:
    """A shorter memory for the caching rule: an arm in doubt is settled by few rewards."""
    most = np.minimum(np.maximum.reduce(doubt, axis=1), 1.0)
    shorter: Floats = memory / (1 + _HASTE * most)
    return shorter


def hedged(chances: Floats, doubt: Floats | None) -> Floats:
    """Thompson's chances, made bolder and then raised to each arm's doubt. Rows sum to 1.

    Thompson sampling explores more than it needs to. With doubt to catch a mistake, it need not.
    """
    if doubt is None:
        return chances
    bold = chances**_SHARPNESS
    bold = np.maximum(bold, doubt * np.add.reduce(bold, axis=1, keepdims=True))
    shares: Floats = bold / np.add.reduce(bold, axis=1, keepdims=True)
    return shares
