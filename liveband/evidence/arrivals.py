"""What has arrived for each arm, by the age that its decision had at the time."""

import numpy as np

from liveband.evidence import undated
from liveband.evidence.arrays import Bools, Floats, Ints

# Bin k holds the ages above EDGES[k - 1], up to EDGES[k] seconds: two bins for each doubling,
# as far as five years. The first bin, of a hundredth of a second, counts as no delay at all.
EDGES: Floats = 0.01 * 2 ** (np.arange(69) / 2)

# The planes of `Arrivals.table`. A conversion is a report other than the default reward. What it
# adds to the default is FIRST; what repeat orders and refunds add later is FURTHER.
(
    DEFAULTS,
    CONVERSIONS,
    EVENTS,  # those two, and the further rewards
    AGE,  # summed over the events, to place them within their bin
    AGE_SQUARES,
    FIRST,
    FIRST_SQUARES,
    FURTHER,
    FURTHER_SQUARES,
    MOVED,  # the absolute values of FIRST and FURTHER
) = range(PLANES := 10)


class Arrivals:
    """Only bins that are in use take room. `table` is (planes, bins, arms, runs)."""

    def __init__(self, arms: int, runs: int, bins: int = 1) -> None:
        self.bins: Floats = np.zeros(bins)
        self.table: Floats = np.zeros((PLANES, bins, arms, runs))

    def copy(self) -> "Arrivals":
        twin = object.__new__(Arrivals)
        twin.bins, twin.table = self.bins, self.table.copy()
        return twin

    def agrees(self, other: "Arrivals") -> bool:
        """Amounts are not compared: what a corrected typo leaves of them depends on the order."""
        if self.table.shape != other.table.shape or not np.isfinite(self.table).all():
            return False
        slack = 1e-6 * EDGES[other.bins.astype(np.int64), None, None]
        counts = np.array_equal(self.table[:AGE], other.table[:AGE])
        return counts and np.allclose(self.table[AGE], other.table[AGE], 1e-8, slack)

    def add(
        self, arm: Ints, run: Ints, age: Floats, gain: Floats, converted: Bools | None, sign: float
    ) -> None:
        """Add events, or take them out with a `sign` of -1. Those of unknown age are left out.

        `converted` tells the two kinds of first report apart, and is None for further rewards.
        """
        bins = EDGES[:-1].searchsorted(age)
        place = self.bins.searchsorted(bins)
        if (self.bins.take(place, mode="clip") != bins).any():
            old, self.bins = self.bins, np.union1d(self.bins, bins)
            table, self.table = (
                self.table,
                np.zeros((PLANES, len(self.bins), *self.table.shape[2:])),
            )
            self.table[:, self.bins.searchsorted(old)] = table
            place = self.bins.searchsorted(bins)
        added, value = np.zeros((PLANES, len(age))), FURTHER if converted is None else FIRST
        if converted is not None:
            added[DEFAULTS], added[CONVERSIONS] = ~converted, converted
        added[EVENTS], added[AGE], added[value] = 1.0, age * (bins > 0), gain
        added[AGE_SQUARES], added[value + 1], added[MOVED] = added[AGE] ** 2, gain * gain, abs(gain)
        added *= sign * undated.is_known(age)
        add_to_planes(self.table, (place, arm, run), added)


def add_to_planes(table: Floats, cell: tuple[Ints | int, ...], added: Floats) -> None:
    """Add each column of `added` (planes, items) to its cell of `table`. Cells may repeat."""
    starts = np.arange(0, table.size, table[0].size)[:, None]
    places = starts + np.ravel_multi_index(cell, table.shape[1:])
    np.add.at(table.reshape(-1), places.ravel(), added.ravel())
