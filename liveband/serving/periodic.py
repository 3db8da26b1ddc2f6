"""Figures that serving needs only now and then. One process works them out for all."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from liveband.errors import StoreUnavailable
from liveband.evidence.arrays import Floats
from liveband.evidence.packing import compressed, decompressed, pack, unpack
from liveband.serving.handle import Handle, View
from liveband.store import summaries
from liveband.store.cache import Kind
from liveband.store.database import Database, Marks


class Found(NamedTuple):
    """The figures, and how long they stand."""

    figures: Floats | None  # None if they could not be worked out
    marks: Marks
    rows: float
    since: float
    until: float

    def stands(self, database: Database, marks: Marks, now: float) -> bool:
        missed = database.rows_between(self.marks, marks)
        return missed < self.rows and self.since <= now < self.until


class Periodic:
    def __init__(self, recipe: str) -> None:
        self._recipe, self._kind = recipe, Kind[int, tuple[int, Found]]()

    def known(self, handle: Handle, view: View) -> Floats | None:
        """What `recent` last gave. It reads nothing, so it suits a caller that holds a lock."""
        stamp, seen = handle.database.cache.of(self._kind).get(view.id, (None, None))
        return seen.figures if seen and stamp == view.stamp else None

    def recent(self, handle: Handle, marks: Marks, work: Callable[[], Found]) -> Floats | None:
        view, now, cache = handle.view, float(handle.clock()), handle.database.cache.of(self._kind)
        stamp, seen = cache.get(view.id, (None, None))
        if stamp != view.stamp:
            seen = None
        if seen and seen.stands(handle.database, marks, now):
            return seen.figures
        shared = self._load(handle, view, seen.marks if seen else Marks(0, 0))
        if shared and shared.stands(handle.database, marks, now):
            cache[view.id] = view.stamp, shared
            return shared.figures
        if seen:
            # Other threads go on with the old ones meanwhile.
            cache[view.id] = view.stamp, seen._replace(marks=marks, since=now, until=now + 1)
        return self.renew(handle, work)

    def renew(self, handle: Handle, work: Callable[[], Found]) -> Floats | None:
        view, found = handle.view, work()
        if handle.view.stamp != view.stamp:
            return None
        handle.database.cache.of(self._kind)[view.id] = view.stamp, found
        if found.figures is not None:
            state = view.stamp.to_bytes(8) + compressed(pack(found[2:], found.figures))
            save(handle, view.id, self._recipe, found.marks, state)
        return found.figures

    def _load(self, handle: Handle, view: View, beyond: Marks) -> Found | None:
        with handle.database.read() as session:
            stored = summaries.load(session, view.id, self._recipe, beyond)
        with suppress(ValueError):
            if stored and stored[1].startswith(view.stamp.to_bytes(8)):
                limits, (figures,) = unpack(decompressed(stored[1][8:]))
                return Found(figures, stored[0], *limits)
        return None


def save(handle: Handle, ledger: int, recipe: str, marks: Marks, state: bytes) -> None:
    """A failure costs only time, so it is not the caller's error."""
    with suppress(StoreUnavailable), handle.database.write(wait=False) as session:
        summaries.replace(session, ledger, recipe, marks, state)
