"""A history laid out for asking what has happened since each bucket began.

Arrays in this package are (buckets, arms, runs), or have some of those axes in that order. With
runs last, every operation is on contiguous memory.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Bools, Floats, History, Ints, Sums

TINY = 1e-100  # keeps a division by an empty cell finite
MOST = 0.75  # an arm with this share of the traffic is the leader
_LARGE = 16_000  # cells


class Cells(NamedTuple):
    """The sums of each arm in each bucket."""

    weight: Floats
    total: Floats
    squares: Floats | None  # None for binary rewards, whose squares are their totals
    unsettled: Floats | None  # see `History.unsettled`
    default: float

    @classmethod
    def of(cls, sums: Sums, history: History) -> "Cells":
        weight, total, squares = (values.transpose(1, 2, 0) for values in sums)
        unsettled = None if history.unsettled is None else history.unsettled.transpose(1, 2, 0)
        return cls(weight, total, None if history.binary else squares, unsettled, history.default)

    def of_runs(self, runs: Ints) -> "Cells":
        if len(runs) == self.weight.shape[2]:
            return self
        return self._with([None if x is None else x.take(runs, axis=2) for x in self[:4]])

    def only(self, kept: Bools) -> "Cells":
        """With the other cells emptied, and without the old buckets that no run keeps."""
        first = kept.any(axis=(1, 2)).argmax()
        factor = kept[first:].astype(float)
        return self._with([None if x is None else x[first:] * factor for x in self[:4]])

    def tails(self) -> "Cells":
        """The sums from each bucket to the newest."""
        return self._with([None if x is None else since(x) for x in self[:4]])

    def picked(self, places: Ints) -> "Cells":
        """The cells at these places of the flattened arrays, in the shape of `places`."""
        return self._with([None if x is None else x.take(places) for x in self[:4]])

    def _with(self, planes: list[Floats | None]) -> "Cells":
        weight, total, squares, unsettled = planes
        assert weight is not None and total is not None
        return Cells(weight, total, squares, unsettled, self.default)


def since(values: Floats) -> Floats:
    """Sum along the first axis, from each bucket to the newest."""
    # A matrix product is several times faster than cumsum, and on large arrays a loop beats both.
    rows = values.reshape(len(values), -1)
    if rows.size < _LARGE:
        return (_triangle(len(rows)) @ rows).reshape(values.shape)
    tails = np.empty(rows.shape)
    later = tails[-1] = rows[-1]
    for row, tail in zip(rows[-2::-1], tails[-2::-1], strict=True):
        later = np.add(later, row, tail)
    return tails.reshape(values.shape)


def over_arms(values: Floats) -> Floats:
    summed: Floats = _ones(values.shape[-2]) @ values  # faster than a sum over the middle axis
    return summed


def over_buckets(values: Floats) -> Floats:
    summed: Floats = np.add.reduce(values)
    return summed


@lru_cache(maxsize=64)
def _ones(size: int) -> Floats:
    return np.ones(size)


@lru_cache(maxsize=64)
def _triangle(size: int) -> Floats:
    return np.triu(np.ones((size, size)))
