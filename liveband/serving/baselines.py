"""Which predictor of rewards serves each block of the verdict's sums, and what it was fitted on.

A new one takes over whenever the decisions with a context have doubled. It is fitted on decisions
just before its first block, so no reward has a part in its own prediction. All of that depends on
the ledger alone, and is the same in every process.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from liveband.evidence.arrays import Floats, Ints
from liveband.inference.sequential.cap import Bounds
from liveband.inference.sequential.columns import COUNTED, TOTAL
from liveband.inference.sequential.predictor import Predictor, fit
from liveband.store.reader import Changes, Page

# Fewer contexts than this teach nothing, and more than that little more.
_FEWEST, MOST_ROWS = 48, 16_384
# A new fit means reading its blocks again, so a straggling reward must not cause one. The number of
# rewards that a fit uses is rounded down to this many binary digits: the latest 1% or so wait.
_DIGITS = 7


class Baseline(NamedTuple):
    predictor: Predictor
    first_id: int  # of the decisions that it was fitted on
    last_id: int
    cutoff: float  # the time of the latest reward that it used
    room: int  # with this many further rewards it would use more

    def after(self, new: Changes) -> "Baseline | None":
        """None if it must be fitted again."""
        times = new.at[(new.decision >= self.first_id) & (new.decision <= self.last_id)]
        if len(times) >= self.room or (times <= self.cutoff).any():
            return None
        return self._replace(room=self.room - len(times))

    def plain(self) -> list[Any]:
        """For JSON."""
        return [self.predictor.to_json(), *self[1:]]

    @classmethod
    def from_plain(cls, values: list[Any]) -> "Baseline":
        return cls(Predictor.from_json(values[0]), *values[1:])


def first_blocks(with_context: Floats) -> Ints:
    """For each block, the first that shares its predictor; 0 where it has none.

    >>> first_blocks(np.full(8, 30.0)).tolist()
    [0, 0, 2, 2, 4, 4, 4, 4]
    """
    before = with_context.cumsum() - with_context
    first, wanted = np.zeros(len(before), np.int64), float(_FEWEST)
    while (block := before.searchsorted(wanted)) < len(before):
        first[block:], wanted = block, 2 * before[block]
    return first


def first_to_learn_from(starts: Ints, block: int) -> int:
    """The block with which the rows for the predictor that begins at `block` start."""
    return min(int(starts.searchsorted(starts[block] - MOST_ROWS)), block - 1)


def fitted(page: Page, columns_of: Callable[[Floats], Floats], bounds: Bounds) -> Baseline:
    """`columns_of` gives the verdict's columns from the page's timely rewards."""
    times = np.sort(page.reward_times)
    step = 1 << max(len(times).bit_length() - _DIGITS, 0)
    used = len(times) // step * step
    cutoff = float(times[used - 1]) if used else -math.inf
    values = columns_of(page.timely_by(cutoff))
    rows = np.flatnonzero(values[COUNTED])
    low, high = bounds.scaled(np.array(bounds[:2]))
    predictor = fit([page.contexts[row] for row in rows.tolist()], values[TOTAL, rows], low, high)
    return Baseline(predictor, int(page.id[0]), int(page.id[-1]), cutoff, used + step - len(times))
