"""Figures that serving needs only now and then. One process works them out for all."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from liveband.errors import StoreUnavailable
from liveband.evidence.arrays import Floats
from liveband.evidence.packing import compressed, decompressed, pack, unpack
from liveband.inference.case import LOOK_AGAIN
from liveband.serving.handle import Handle, View
from liveband.store import summaries
from liveband.store.cache import Kind
from liveband.store.database import Marks

# In a burst of traffic, figures that can wait stand for so many seconds, or times their rows.
_BURST, _LOOSER = 1.0, 16


class Found(NamedTuple):
    """The figures, and how long they stand."""

    figures: Floats | None  # None if they could not be worked out
    marks: Marks
    rows: float
    since: float
    until: float


class Periodic:
    def __init__(self, recipe: str, *, can_wait: bool = False) -> None:
        self._recipe, self._kind, self._can_wait = recipe, Kind[int, tuple[int, Found]](), can_wait

    def known(self, handle: Handle, view: View) -> Floats | None:
        """What `recent` last gave. It reads nothing, so it suits a caller that holds a lock."""
        stamp, seen = handle.database.cache.of(self._kind).get(view.id, (None, None))
        return seen.figures if seen and stamp == view.stamp else None

    def recent(self, handle: Handle, marks: Marks, work: Callable[[], Found]) -> Floats | None:
        view, now, cache = handle.view, float(handle.clock()), handle.database.cache.of(self._kind)
        stamp, seen = cache.get(view.id, (None, None))
        if stamp != view.stamp:
            seen = None
        if seen and self._stands(handle, seen, marks, now):
            return seen.figures
        if (shared := self._load(handle, view)) and self._stands(handle, shared, marks, now):
            cache[view.id] = view.stamp, shared
            return shared.figures
        # Other threads and processes go on with the old ones meanwhile, or with none.
        old = shared or seen or Found(None, marks, LOOK_AGAIN.fewest, now, now)
        self._keep(handle, view, old._replace(marks=marks, since=now, until=now + 1))
        return self.renew(handle, work)

    def renew(self, handle: Handle, work: Callable[[], Found]) -> Floats | None:
        view, found = handle.view, work()
        if handle.view.stamp != view.stamp:
            return None
        self._keep(handle, view, found)
        return found.figures

    def _stands(self, handle: Handle, found: Found, marks: Marks, now: float) -> bool:
        rows = found.rows
        # A seed or a replay asks for results that do not depend on the machine's speed.
        by_the_clock = self._can_wait and handle.clock is time.time and handle.seed is None
        if by_the_clock and now < found.since + _BURST:
            rows *= _LOOSER
        missed = handle.database.rows_between(found.marks, marks)
        return missed < rows and found.since <= now < found.until

    def _keep(self, handle: Handle, view: View, found: Found) -> None:
        handle.database.cache.of(self._kind)[view.id] = view.stamp, found
        figures = [] if found.figures is None else [found.figures]
        state = view.stamp.to_bytes(8) + compressed(pack(found[2:], *figures))
        save(handle, view.id, self._recipe, found.marks, state)

    def _load(self, handle: Handle, view: View) -> Found | None:
        with handle.database.read() as session:
            stored = summaries.load(session, view.id, self._recipe, Marks(0, 0))
        with suppress(ValueError):
            if stored and stored[1].startswith(view.stamp.to_bytes(8)):
                limits, figures = unpack(decompressed(stored[1][8:]))
                return Found(next(iter(figures), None), stored[0], *limits)
        return None


def save(handle: Handle, ledger: int, recipe: str, marks: Marks, state: bytes) -> None:
    """A failure costs only time, so it is not the caller's error."""
    with suppress(StoreUnavailable), handle.database.write(wait=False) as session:
        summaries.replace(session, ledger, recipe, marks, state)
