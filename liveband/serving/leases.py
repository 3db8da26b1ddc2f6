"""The terms of the newest allocation, through which processes share the work of allocating.

Busy processes all notice a lease's end at once. One claims the next allocation, and the others
wait a moment for it. A claim locks nothing: if it is not kept, they work out their own.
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
# Seconds between looks for a claimed allocation. After the last, its process may have died.
PAUSES = (0.002, 0.004, 0.008, 0.016, 0.032, 0.064)
_COMPANY = Kind[int, float]()  # by experiment: when we last saw another process's allocation


class Terms(NamedTuple):
    audience: int
    decision_mark: int  # the ledger that the allocation has seen
    reward_mark: int
    decisions: int  # it is stale once it has missed this many
    rewards: int
    time: float
    seconds: float  # negative once its successor is claimed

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
    return terms if terms.audience == view.audience and 0 <= now - terms.time < 1 else None


def has_company(handle: Handle, view: View, heads: Heads, own_allocation: int | None) -> bool:
    """Whether another process has issued an allocation within about a second."""
    seen, now = handle.database.cache.of(_COMPANY), time.monotonic()
    if heads.allocation != own_allocation:
        seen[view.id] = now
    return now - seen.get(view.id, -math.inf) < 1


def claim(handle: Handle, view: View, heads: Heads, terms: Terms) -> bool:
    """Whether this process is to work out the successor of the newest allocation."""
    return terms.seconds > 0 and _rewrite(handle, view, heads, terms, _claimed(terms))


def extend(handle: Handle, view: View, heads: Heads, old: Terms, new: Terms) -> None:
    """Keep a claim, where the chances have come out the same as before."""
    _rewrite(handle, view, heads, _claimed(old), new)


def _claimed(terms: Terms) -> Terms:
    return terms._replace(seconds=-abs(terms.seconds))


def _rewrite(handle: Handle, view: View, heads: Heads, old: Terms, new: Terms) -> bool:
    row = {"number": view.id, "allocation": heads.allocation}
    with handle.database.write() as session:
        return bool(session.run(writer.lease, **row, old=old.packed(), new=new.packed()))
