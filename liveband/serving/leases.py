"""The terms of the newest allocation, through which processes share the work of allocating.

Busy processes all notice a lease's end at once. One claims the next allocation, and the others
wait a moment for it. A claim locks nothing: if it is not kept, another takes it over.
"""

import math
import struct
import time
from typing import NamedTuple

from liveband.serving.handle import Handle, View
from liveband.store import writer
from liveband.store.cache import Kind
from liveband.store.catalog import Heads
from liveband.store.database import Marks

_PACKED = struct.Struct("<qqqHHdf")
# Seconds between looks for a claimed allocation. After the last, one waiter takes the claim over.
PAUSES = (0.002, 0.004, 0.008, 0.016, 0.032, 0.064)
# Seconds after which a waiter works out its own, or half of its timeout if that is less.
LONGEST_WAIT = 1.0
# Seconds without an allocation after which processes are unlikely to need one at the same time.
# It is well over a lease's second, which one allocation can take on an overloaded host.
_LATELY = 10.0
_COMPANY = Kind[int, float]()  # by experiment: when we last saw another process's allocation


class Terms(NamedTuple):
    audience: int
    decision_mark: int  # the ledger that the allocation has seen
    reward_mark: int
    decisions: int  # it is stale once it has missed this many
    rewards: int
    time: float
    seconds: float  # negative once its successor is claimed, and lower with each takeover

    def stood_at(self, marks: Marks) -> bool:
        """Whether the allocation had surely missed few enough rows when the ledger ended there."""
        missed = marks.decision - self.decision_mark, marks.reward - self.reward_mark
        return missed[0] < self.decisions and missed[1] < self.rewards

    def packed(self) -> bytes | None:
        """None for terms that the next row ends."""
        return _PACKED.pack(*self) if max(self.decisions, self.rewards) > 1 else None


def recent_terms(view: View, heads: Heads, now: float) -> Terms | None:
    """Those of the newest allocation of any process, unless it is too old or not for us."""
    if heads.lease is None:
        return None
    terms = Terms(*_PACKED.unpack(heads.lease))
    return terms if terms.audience == view.audience and 0 <= now - terms.time < _LATELY else None


def has_company(handle: Handle, view: View, heads: Heads, own_allocation: int | None) -> bool:
    """Whether another process has issued an allocation lately."""
    seen, now = handle.database.cache.of(_COMPANY), time.monotonic()
    if heads.allocation != own_allocation:
        seen[view.id] = now
    return now - seen.get(view.id, -math.inf) < _LATELY


def claim(handle: Handle, view: View, heads: Heads, terms: Terms) -> Terms | None:
    """Claim the successor of the newest allocation. None if another process was quicker."""
    claimed = terms._replace(seconds=min(math.floor(terms.seconds), 0) - 1)
    return claimed if rewrite(handle, view, heads, terms, claimed) else None


def rewrite(handle: Handle, view: View, heads: Heads, old: Terms, new: Terms) -> bool:
    """Whether the newest allocation still had the `old` terms."""
    row = {"number": view.id, "allocation": heads.allocation}
    with handle.database.write() as session:
        return bool(session.run(writer.lease, **row, old=old.packed(), new=new.packed()))
