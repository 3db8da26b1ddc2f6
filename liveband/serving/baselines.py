"""Fit a predictor of rewards on a page of the ledger, and know when to fit it again.

Both depend on the ledger alone, so every process has the same predictions.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from liveband.evidence import contexts
from liveband.evidence.arrays import Floats
from liveband.inference.sequential.cap import Bounds
from liveband.inference.sequential.columns import COUNTED, TOTAL
from liveband.inference.sequential.predictor import Predictor, fit
from liveband.store.reader import Changes, Page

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


def fitted(pages: Sequence[Page], columns_of: Callable[..., Floats], bounds: Bounds) -> Baseline:
    """From the same decisions in one ledger, or in a ratio's two.

    `columns_of` takes the timely rewards of each, and gives the verdict's first columns.
    """
    page, times = pages[0], np.sort(np.concatenate([each.reward_times for each in pages]))
    step = 1 << max(len(times).bit_length() - _DIGITS, 0)
    used = len(times) // step * step
    cutoff = float(times[used - 1]) if used else -math.inf
    values = columns_of(*(each.timely_by(cutoff) for each in pages))
    rows = np.flatnonzero(values[COUNTED])
    known = contexts.columns([page.contexts[row] for row in rows.tolist()])
    predictor = fit(known, values[TOTAL, rows], bounds)
    return Baseline(predictor, int(page.id[0]), int(page.id[-1]), cutoff, used + step - len(times))
