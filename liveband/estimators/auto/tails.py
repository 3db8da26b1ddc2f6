"""A history laid out for asking what has happened since each bucket began.

Arrays here are (buckets, arms, runs): with runs last, every operation is on contiguous memory.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Floats, History, Ints, Sums

_LONG_ROW = 1_000


class Stretch(NamedTuple):
    """The part of each run's history that is taken to be steady."""

    sums: Sums  # (arms, runs)
    leader: Ints  # (runs,), the arm with most rewards in it
    widths: Floats  # (buckets, runs), the rewards of each bucket; 0 before it


class Tails(NamedTuple):
    """Sums from the start of each bucket to the present."""

    weight: Floats
    total: Floats
    squares: Floats | None  # None for binary rewards, whose squares are their totals
    unsettled: Floats | None  # see `History.unsettled`

    @classmethod
    def of(cls, sums: Sums, history: History) -> "Tails":
        return cls(
            since(sums.weight),
            since(sums.total),
            None if history.binary else since(sums.squares),
            None if history.unsettled is None else since(history.unsettled),
        )

    def at(self, bucket: Ints | None = None) -> Sums:
        """The sums since each run's `bucket`, or else over all history; shape (arms, runs)."""
        weight, total = row(self.weight, bucket), row(self.total, bucket)
        return Sums(weight, total, total if self.squares is None else row(self.squares, bucket))

    def stretch(self, start: Ints | None) -> Stretch:
        sums = self.at(start)
        ages = np.add.reduce(self.weight, axis=1)
        if start is not None:
            ages = np.minimum(ages, ages[start, np.arange(len(start))])
        widths = ages.copy()
        widths[:-1] -= ages[1:]
        return Stretch(sums, sums.weight.argmax(axis=0), widths)

    def part(self, first: int, runs: Ints) -> "Tails":
        """The buckets from `first` on, of some runs."""
        weight, total, squares, unsettled = (
            None if values is None else values[first:].take(runs, axis=2) for values in self
        )
        assert weight is not None and total is not None
        return Tails(weight, total, squares, unsettled)


def since(cells: Floats) -> Floats:
    """Sum cells of shape (runs, buckets, arms) from each bucket on, and put the runs last."""
    runs, buckets, arms = cells.shape
    # A matrix product is several times faster than cumsum, and on long rows a loop is faster yet.
    columns = cells.transpose(1, 2, 0).reshape(buckets, -1)
    if runs * arms < _LONG_ROW:
        return (_triangle(buckets) @ columns).reshape(buckets, arms, runs)
    tails = np.empty(columns.shape)
    tails[-1] = columns[-1]
    for bucket in reversed(range(buckets - 1)):
        np.add(tails[bucket + 1], columns[bucket], out=tails[bucket])
    return tails.reshape(buckets, arms, runs)


def row(values: Floats, bucket: Ints | None) -> Floats:
    """The values at each run's `bucket`, or else at the first; shape (arms, runs)."""
    if bucket is None:
        first: Floats = values[0]
        return first
    return values[bucket, :, np.arange(len(bucket))].T


@lru_cache(maxsize=16)
def _triangle(size: int) -> Floats:
    return np.triu(np.ones((size, size)))
