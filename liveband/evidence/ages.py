"""Bins for delays and ages, each a fixed share wider than the one before."""

import numpy as np

from liveband.evidence.arrays import Floats, Ints

_SHORTEST, _BINS_PER_DOUBLING, BINS = 0.001, 4, 150
# Bin k holds the delays from EDGES[k - 1] to EDGES[k] seconds: a millisecond to five years.
EDGES: Floats = _SHORTEST * 2 ** (np.arange(BINS) / _BINS_PER_DOUBLING)


def bin_of(delay: Floats) -> Ints:
    return EDGES[:-1].searchsorted(delay)


def place_of(delay: Floats) -> Floats:
    """Like `bin_of`, but continuous: EDGES[k] lies at k."""
    return np.log2(np.maximum(delay, _SHORTEST) / _SHORTEST) * _BINS_PER_DOUBLING


def blend(at_ends: Floats, lateness: Floats) -> Floats:
    """From values at the two ends of each bucket, like `Summary.ages`, to values for its cells."""
    oldest, newest = at_ends[0, :, :, None], at_ends[1, :, :, None]
    return oldest + (newest - oldest) * lateness
