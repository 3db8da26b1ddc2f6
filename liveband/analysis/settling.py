"""Decide which decisions have an outcome that a verdict may use.

Taking whichever have been reported would favour the arm that reports sooner. But the test holds at
every length, so it may run on into open windows, provided that a first report is also the last, and
that it assumes the worst of each decision that it passes over on the way.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from liveband.analysis.blocks import Block, in_blocks
from liveband.evidence.arrays import Bools, Ints
from liveband.serving.service import Service
from liveband.serving.snapshot import Snapshot
from liveband.store import lookup, reader
from liveband.store.reader import Page

# So many decisions may be passed over, and this share of the reports besides.
STRAYS, STRAY_SHARE = 5, 0.02

Cause = Literal["silence", "placeholders", "parts", "keys", "unloaded"]


class Settled(NamedTuple):
    page: Page
    blocks: list[Block]
    settled: Bools  # which decisions have an allocation and a final outcome
    passed_over: int  # unsettled decisions, here or in earlier pages, before the last of those


class _Habit(NamedTuple):
    doubt: Cause | None  # why a first report may not be the last
    exceptions: Ints  # without such a doubt, the few decisions whose rewards come in parts


class Settling:
    """Iterates over the ledger's pages."""

    def __init__(self, service: Service, snapshot: Snapshot, stray_share: float) -> None:
        self._service, self._snapshot, self._stray_share = service, snapshot, stray_share

    @property
    def cause(self) -> Cause:
        """Why decisions wait for their windows, if any do."""
        snapshot = self._snapshot
        if snapshot.known_through <= snapshot.now - snapshot.config.settings.window:
            return "unloaded"
        return self._habit.doubt or "silence"

    def __iter__(self) -> Iterator[Settled]:
        service, snapshot = self._service, self._snapshot
        settings, database = snapshot.config.settings, service.database
        since = snapshot.known_through - settings.window
        # Where only conversions are reported, silence is no accident.
        strays, share = (
            (0, 0.0) if snapshot.reports_only_conversions else (STRAYS, self._stray_share)
        )
        taken = skipped = passed_over = 0
        ledger = reader.pages(database, service.id, settings, snapshot.marks)
        for page, blocks in in_blocks(ledger):
            young = page.later_than(since) & page.allocated
            settled = page.allocated & ~young
            hopeful = skipped <= strays + share * snapshot.rewarded
            if young.any() and hopeful and not self._habit.doubt:
                final = young & page.reported
                final &= ~np.isin(page.id, self._habit.exceptions)
                gaps = skipped + (young & ~final).cumsum()
                ends = np.flatnonzero(final & (gaps <= strays + share * (taken + final.cumsum())))
                if len(ends):
                    settled |= final & (page.id <= page.id[ends[-1]])
                    passed_over = int(gaps[ends[-1]])
                taken += int((young & settled).sum())
                skipped += int((young & ~settled).sum())
            yield Settled(page, blocks, settled, passed_over)

    @cached_property
    def _habit(self) -> _Habit:
        database, source = self._service.database, (self._service.id, self._snapshot.marks.reward)
        with database.read() as session:
            seen, none = lookup.reports(session, *source), np.empty(0, dtype=np.int64)
        # Few enough that those still to come would be lost in the noise.
        few = min(seen.nonzero / 10, STRAYS + math.sqrt(seen.nonzero) / 4)
        # A key on every report only makes retries safe. Keys on some mark orders, which add up.
        keyed = seen.keyed if seen.first - seen.keyed > min(few, seen.keyed) else 0
        if seen.further > few:
            return _Habit("parts", none)
        if seen.first and not seen.nonzero:
            return _Habit("placeholders", none)
        if seen.further + keyed > few:
            return _Habit("keys", none)
        if seen.further + keyed:
            with database.read() as session:
                return _Habit(None, np.array(lookup.in_parts(session, *source, keyed=keyed > 0)))
        return _Habit(None, none)
