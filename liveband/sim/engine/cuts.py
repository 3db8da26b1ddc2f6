"""The ledger's buckets, for runs that each have their own clock."""

import numpy as np

from liveband.evidence import buckets
from liveband.evidence.arrays import Bools, Floats, Ints


class Cuts:
    """Each run's running sums at the start of each of its buckets.

    A draw is never split. Its start stands for the longest-lived of the ledger's cuts that fell
    within the draw before it, and lasts as long as that cut would.
    """

    def __init__(self, sums: Floats, horizon: int) -> None:
        fields, arms, runs = sums.shape
        room = (horizon // buckets.SMALLEST).bit_length() * buckets.DETAIL + 2 * buckets.DETAIL
        # A cut of 0 is a free slot. The first slot stays free: it is the start of all history.
        self._cut = np.zeros((runs, room), dtype=np.int64)
        self._sums = np.zeros((runs * room, fields, arms))
        self._first_slot = np.arange(runs) * room
        self._passed = np.zeros(runs, dtype=np.int64)
        self._used = 1

    def add(self, step: Ints, sums: Floats) -> None:
        """Start a draw at `step`, when the running sums are `sums`."""
        passed = step // buckets.SMALLEST
        runs = np.flatnonzero(passed > self._passed)
        if len(runs):
            # The roundest number in (self._passed, passed] ends at their highest differing bit.
            shift = np.frexp(passed[runs] ^ self._passed[runs])[1] - 1
            self._expire(step)
            slot = self._cut[runs, 1 : self._used + 1].argmin(axis=1) + 1
            self._cut[runs, slot] = (passed[runs] >> shift << shift) * buckets.SMALLEST
            self._sums[self._first_slot[runs] + slot] = sums[:, :, runs].transpose(2, 0, 1)
            self._used = max(self._used, slot.max() + 1)
        self._passed = passed

    def buckets(self, sums: Floats) -> Floats:
        """Shape (fields, arms, buckets, runs), with any empty buckets at the old end."""
        # Sorting the cuts with their slots in the low byte is faster than argsort.
        cut = self._cut[:, : self._used]
        tagged = np.sort(cut << 8 | np.arange(self._used) * (cut > 0), axis=1)
        slots = (
            tagged[:, np.count_nonzero(tagged.max(axis=0) == 0) - 1 :].T & 255
        ) + self._first_slot
        # The estimator sums along buckets and then works on (arms, runs), so lay them out so.
        edges = np.empty((len(sums), len(slots) + 1, *sums.shape[1:]))
        edges[:, :-1], edges[:, -1] = self._sums.take(slots, axis=0).transpose(2, 0, 3, 1), sums
        table = edges[:, 1:] - edges[:, :-1]
        return table.swapaxes(1, 2)

    def keep(self, rows: Bools) -> None:
        self._cut, self._passed = self._cut[rows], self._passed[rows]
        self._first_slot = self._first_slot[rows]

    def _expire(self, step: Ints) -> None:
        cut = self._cut[:, : self._used]
        cut *= buckets.kept(cut, step[:, None] + 1)
