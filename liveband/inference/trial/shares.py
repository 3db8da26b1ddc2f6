"""Turn wishes into shares of the patients, within limits. Arrays have the shape (runs, arms)."""

import numpy as np

from liveband.evidence.arrays import Bools, Floats


def in_proportion(amounts: Floats | float, among: Bools) -> Floats:
    """Shares of 1 among some arms, equal where their amounts are all 0."""
    kept = np.where(among, amounts, 0.0)
    kept = np.where(kept.sum(axis=1, keepdims=True) > 1e-200, kept, among)
    return np.asarray(kept / np.maximum(kept.sum(axis=1, keepdims=True), 1e-300))


def limited(wish: Floats, pinned: Floats, free: Bools, least: float, most: float) -> Floats:
    """Divide what is not `pinned` among the `free` arms, in proportion to `wish` where possible.

    When too few arms are left to keep to `most`, they share equally.
    """
    room = 1 - pinned.sum(axis=1, keepdims=True)
    ceiling = np.maximum(most, room / np.maximum(free.sum(axis=1, keepdims=True), 1))
    while True:
        shares = _at_least(wish, pinned, free, least)
        high = free & (shares > ceiling + 1e-12)
        if not high.any():
            return shares
        pinned, free = np.where(high, ceiling, pinned), free & ~high


def _at_least(wish: Floats, pinned: Floats, free: Bools, least: float) -> Floats:
    while True:
        shares: Floats = pinned + in_proportion(wish, free) * (1 - pinned.sum(1, keepdims=True))
        low = free & (shares < least)
        if not low.any():
            return shares
        pinned, free = np.where(low, least, pinned), free & ~low
