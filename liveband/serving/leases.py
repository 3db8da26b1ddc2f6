"""How long an allocation may be reused. Its terms are stored with it, for other processes.

When callers write at the same moment, rewards come faster than a young experiment can allocate,
and all of them would do the same work at once. So such a crowded allocation may miss more rows
for a moment, and the process that made it makes the next one early, while the others serve on.
"""

import struct
from typing import NamedTuple

from liveband.serving.handle import View
from liveband.store.catalog import Heads
from liveband.store.database import Marks

# Keeps each refresh short, and the stored summary close to the ledger's end.
MOST_ROWS = 1000
# For so many seconds a crowded allocation may miss so many times its rows, and at least so many.
_MOMENT, _LOOSER, _FEWEST_ROWS = 0.25, 8, 128
# Its author keeps it for this share of its terms.
_AUTHORS_SHARE = 0.5
_PACKED = struct.Struct("<qqqHHdf")  # the sign of `seconds` says whether it is crowded


class Allowance(NamedTuple):
    """An allocation is stale once it has missed so many decisions or rewards, or at that time."""

    decisions: int
    rewards: int
    until: float

    def less(self, decisions: int, rewards: int) -> "Allowance":
        return Allowance(self.decisions - decisions, self.rewards - rewards, self.until)


class Terms(NamedTuple):
    audience: int
    decision_mark: int  # the ledger that the allocation has seen
    reward_mark: int
    decisions: int  # it is stale once it has missed this many
    rewards: int
    time: float
    seconds: float
    crowded: bool = False

    @property
    def marks(self) -> Marks:
        return Marks(self.decision_mark, self.reward_mark)

    def allowance(self, now: float, *, authored: bool) -> Allowance:
        rows, seconds = (self.decisions, self.rewards), self.seconds
        if not self.crowded:
            return Allowance(*rows, self.time + seconds)
        share = _AUTHORS_SHARE if authored else 1.0
        if now < self.time + share * _MOMENT and min(rows) < MOST_ROWS:
            rows, seconds = (_loosened(self.decisions), _loosened(self.rewards)), _MOMENT
        return Allowance(int(share * rows[0]), int(share * rows[1]), self.time + share * seconds)

    def packed(self) -> bytes | None:
        """None for terms that the next row ends."""
        if max(self.decisions, self.rewards) == 1 and not self.crowded:
            return None
        return _PACKED.pack(*self[:-2], -self.seconds if self.crowded else self.seconds)


def recent_terms(view: View, heads: Heads, now: float) -> Terms | None:
    """Those of the newest allocation of any process, unless it is too old or not for us."""
    if heads.lease is None:
        return None
    *fields, seconds = _PACKED.unpack(heads.lease)
    terms = Terms._make([*fields, abs(seconds), seconds < 0])
    return terms if terms.audience == view.audience and 0 <= now - terms.time < 1 else None


def _loosened(rows: int) -> int:
    return min(max(_LOOSER * rows, _FEWEST_ROWS), MOST_ROWS)
