"""The sums behind a verdict, in blocks of consecutive decisions.

Blocks never merge or move, so the sums are the same whatever order the rewards arrive in. Each is
a fixed share of the history before it, so ten million decisions need about 200.
"""

import functools
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.sequential.columns import COLUMNS
from liveband.inference.sequential.pairs import Pairs, PairSums

_SMALLEST = 16
# A change of places is dated to a block, so blocks are as short as their memory allows.
_FINEST, _COARSEST, _PAIRS_AT_FINEST = 16, 2, 128
_FINEST_BY_SEGMENT = 4
_MOST_DECISIONS = 2**40
_ALL = slice(None)


def block_starts(pairs: Pairs, segments: int = 1) -> Ints:
    """How many decisions come before each block."""
    fineness = _FINEST * _PAIRS_AT_FINEST // (len(pairs) * segments)
    fineness = min(max(fineness, _COARSEST), _FINEST if segments == 1 else _FINEST_BY_SEGMENT)
    return _starts(max(_SMALLEST, 4 * pairs.arms), fineness)


@functools.cache
def _starts(smallest: int, fineness: int) -> Ints:
    starts = [0]
    while starts[-1] < _MOST_DECISIONS:
        starts.append(starts[-1] + max(starts[-1] // fineness, smallest))
    return np.array(starts)


def stretches(block: Ints) -> Iterator[tuple[int, slice]]:
    """Each of some ascending blocks, and its rows."""
    edges = [0, *(np.flatnonzero(np.diff(block)) + 1).tolist(), len(block)]
    return ((int(block[start]), slice(start, stop)) for start, stop in pairwise(edges))


class Blocks:
    def __init__(self, pairs: Pairs, runs: int) -> None:
        self.pairs = pairs
        by_side = (COLUMNS, 0, 2, len(pairs), runs)
        self.sums = PairSums(
            np.zeros((0, len(pairs), runs)),
            np.zeros(by_side),
            np.zeros(by_side),
            np.zeros((COLUMNS, 0, pairs.arms, runs)),
        )
        self.times: Floats = np.zeros((2, 0, runs))  # of the first and last decision in the sums

    def __len__(self) -> int:
        return len(self.sums.overlap)

    def grow(self, blocks: int) -> None:
        """Have at least so many."""
        if (old := len(self)) < blocks:
            overlap, *columns = self.sums
            self.sums = PairSums(
                padded(overlap, 0, blocks), *(padded(part, 1, blocks) for part in columns)
            )
            self.times = padded(self.times, 1, blocks)
            self.clear(slice(old, None))

    def widen(self, columns: int) -> None:
        """Have at least so many."""
        overlap, *parts = self.sums
        if len(parts[0]) < columns:
            self.sums = PairSums(overlap, *(padded(part, 0, columns) for part in parts))

    def add(self, block: int, sums: PairSums, runs: Ints | slice = _ALL) -> None:
        """`sums` may lack the last columns."""
        self.sums.overlap[block][..., runs] += sums.overlap[0]
        for whole, part in zip(self.sums[1:], sums[1:], strict=True):
            whole[: len(part), block][..., runs] += part[:, 0]

    def cover(self, block: int, first: float, last: float) -> None:
        """Note the times of decisions that were added."""
        self.times[0, block] = np.minimum(self.times[0, block], first)
        self.times[1, block] = np.maximum(self.times[1, block], last)

    def cover_runs(self, block: int, runs: Ints, times: Floats) -> None:
        """The same, from the run and the time of each decision."""
        np.minimum.at(self.times[0, block], runs, times)
        np.maximum.at(self.times[1, block], runs, times)

    def keep(self, runs: Bools) -> None:
        self.sums = PairSums(*(part.compress(runs, axis=-1) for part in self.sums))
        self.times = self.times[..., runs]

    def clear(self, blocks: slice | Ints) -> None:
        self.sums.overlap[blocks] = 0
        for part in self.sums[1:]:
            part[:, blocks] = 0
        self.times[0, blocks], self.times[1, blocks] = np.inf, -np.inf


def padded(values: Floats, axis: int, length: int) -> Floats:
    """With zeros after the end of one axis."""
    extra = list(values.shape)
    extra[axis] = length - extra[axis]
    return np.concatenate([values, np.zeros(extra)], axis)
