"""The variance of a difference between two rates, if that difference were some given one.

With few events the variance that is seen is far too small: no events in 42 patients look certain,
though a rate of 5% gives that one time in nine. A score test takes the variance at the likeliest
rates that differ by the margin. Farrington and Manning (1990), Statistics in Medicine 9:1447.
"""

from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Floats


class Rates(NamedTuple):
    """Shape (runs, arms, arms): the first arm's figures, in the cells it shares with the second."""

    rate: Floats  # weighted as the pair's difference is
    patients: Floats  # how many would give a plain rate the same precision
    robust: Floats  # the variance that is seen in the difference, within cells

    def variance_at(self, difference: Floats | float) -> Floats:
        """What is seen, plus what the supposed difference adds; so adjusting keeps its gain."""
        rival, rivals = self.rate.swapaxes(1, 2), self.patients.swapaxes(1, 2)

        def variance(first: Floats, second: Floats) -> Floats:
            return first * (1 - first) / self.patients + second * (1 - second) / rivals

        likeliest = _likeliest(self.rate, rival, rivals / self.patients, difference)
        supposed = variance(likeliest, likeliest - difference)
        return self.robust + supposed - variance(self.rate, rival)


def _likeliest(first: Floats, second: Floats, ratio: Floats, gap: Floats | float) -> Floats:
    """The first rate, given that it is `gap` above the second, of `ratio` times the patients."""
    # The likelihood peaks at the middle root of x³ + 3bx² + 3cx + 2d.
    b = -(1 + ratio + first + ratio * second + gap * (ratio + 2)) / (3 + 3 * ratio)
    c = (gap * gap + gap * (2 * first + ratio + 1) + first + ratio * second) / (3 + 3 * ratio)
    d = -first * gap * (1 + gap) / (2 + 2 * ratio)
    reach = np.sqrt(np.maximum(b * b - c, 1e-30))
    angle = np.arccos(np.clip((b * b * b - 1.5 * b * c + d) / reach**3, -1, 1))
    return np.asarray(2 * reach * np.cos((np.pi + angle) / 3) - b)
