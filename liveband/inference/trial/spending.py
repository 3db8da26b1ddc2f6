"""Thresholds that spend a one-sided error over a trial's looks.

Lan and DeMets (1983), "Discrete sequential boundaries for clinical trials", Biometrika 70:659.
The score is taken to be a Brownian motion in the share of the patients analysed.
"""

from functools import lru_cache

import numpy as np
from scipy import special

from liveband.evidence.arrays import Floats

_CELLS = 400  # of the grid that holds the score's distribution
_FARTHEST = 8.0  # standard deviations; a chance any nearer to 1 is lost in rounding
_HALVINGS = 40


def spent(shape: str, alpha: float, share: Floats) -> Floats:
    """The error that may be used up once this share of the patients is analysed."""
    if shape == "pocock":
        return alpha * np.log1p((np.e - 1) * share)
    return np.asarray(2 * special.ndtr(special.ndtri(alpha / 2) / np.sqrt(share)))


@lru_cache(maxsize=256)
def boundaries(shape: str, alpha: float, sizes: tuple[int, ...]) -> tuple[float, ...]:
    """The z above which each look stops.

    >>> [round(z, 2) for z in boundaries("obrien-fleming", 0.025, (100, 200))]
    [2.96, 1.97]
    """
    shares = np.array(sizes) / sizes[-1]
    allowed = np.diff(spent(shape, alpha, shares), prepend=0)
    steps = np.sqrt(np.diff(shares, prepend=0))
    # The scores of the trials that are still running, and the chance of each.
    scores, chances = np.zeros(1), np.ones(1)
    found = []
    for deviation, step, error in zip(np.sqrt(shares), steps, allowed, strict=True):
        low, high = -_FARTHEST, _FARTHEST
        for _ in range(_HALVINGS):
            z = (low + high) / 2
            crossing = chances @ special.ndtr((scores - z * deviation) / step)
            low, high = (z, high) if crossing > error else (low, z)
        found.append(high)
        edges = np.linspace(-_FARTHEST, high, _CELLS + 1) * deviation
        chances = np.diff(chances @ special.ndtr((edges - scores[:, None]) / step))
        scores = (edges[:-1] + edges[1:]) / 2
    return tuple(found)


def conditional_power(chance: Floats, share: float, last_threshold: float) -> Floats:
    """The chance of passing the last look's threshold, if the effect is as it now seems.

    `chance` is the one that the threshold tests, with this `share` of the patients analysed.
    Lan and Wittes (1988), "The B-value", Biometrics 44:579.
    """
    if share == 1 or last_threshold == 1:
        return np.where(np.isnan(chance), np.nan, chance > last_threshold)
    expected = special.ndtri(chance) / np.sqrt(share)
    return np.asarray(special.ndtr((expected - special.ndtri(last_threshold)) / np.sqrt(1 - share)))
