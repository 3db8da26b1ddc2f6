"""Count each arm's decisions that have no reward yet, and whose window is still open.

The summary knows that for every bucket but those that the window's edge cuts through. Old buckets
are wide, so for them it is kept in narrow strips, of which only one has to be read again.
"""

import copy
import math
from dataclasses import dataclass

import numpy as np

from liveband.config.settings import Settings
from liveband.evidence.arrays import Floats
from liveband.evidence.packing import pack, unpack
from liveband.serving import kept
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.store import reader
from liveband.store.database import Database, Marks

# Reading a strip takes about a millisecond. With many arms it is wider, to keep the table small.
_STRIP, _STRIP_FOR_EACH_ARM = 2_000, 20


def count_pending(handle: Handle, snapshot: Snapshot) -> Floats:
    summary, settings = snapshot.summary, snapshot.config.settings
    decisions, reported = summary.sums()
    since, silent = snapshot.known_through - settings.window, (decisions - reported.weight)[0]
    whole = summary.earliest > since
    cut = np.flatnonzero(~whole & (summary.latest > since) & silent.any(axis=1))
    if not len(cut):
        return np.asarray(silent[whole].sum(axis=0))
    whole[cut[0] : cut[-1] + 1] = False
    count: Floats = silent[whole].sum(axis=0)
    after, upto = (summary.span(cut[end], snapshot.marks.decision)[end] for end in (0, -1))
    spans = [(after, upto)]
    if decisions[0, cut[0] : cut[-1] + 1].sum() > 2 * _STRIP:
        counter = _Counter(handle.database, handle.id, settings, after, upto)
        rules = [after, upto, len(count)]
        strips = kept.caught_up(handle, snapshot.marks, "pending", rules, _Strips, counter)
        count += strips.silent[strips.earliest > since].sum(axis=0)
        edges = np.append(after, strips.last_ids).astype(np.int64).tolist()
        across = np.flatnonzero((strips.earliest <= since) & (strips.latest > since))
        spans = [(edges[strip], edges[strip + 1]) for strip in across]
    for after, upto in spans:
        source = handle.database, handle.id, settings, Marks(upto, snapshot.marks.reward)
        for page in reader.pages(*source, after=after, between=(since, math.inf)):
            count += np.bincount(page.arm[~page.reported], minlength=len(count))
    return count


class _Strips:
    def __init__(self) -> None:
        self.marks = Marks(0, 0)
        self.last_ids, self.earliest, self.latest, self.silent = np.zeros((4, 0))

    def to_bytes(self) -> bytes:
        return pack([], self.last_ids, self.earliest, self.latest, self.silent)

    def load(self, marks: Marks, stored: bytes) -> "_Strips":
        self.marks = marks
        self.last_ids, self.earliest, self.latest, self.silent = unpack(stored)[1]
        return self


@dataclass
class _Counter:
    database: Database
    experiment: int
    settings: Settings
    after: int
    upto: int
    rows_read: int = 0

    def draft(self, kept: _Strips, heads: Marks) -> _Strips:
        return kept if kept.marks == heads else self.apply(kept, heads)

    def apply(self, old: _Strips, upto: Marks) -> _Strips:
        strips = copy.copy(old)
        strips.marks, source = upto, (self.experiment, self.settings)
        incomplete = old.marks.decision < self.upto
        if incomplete or upto.reward - old.marks.reward > _STRIP * len(old.last_ids):
            size = max(_STRIP, _STRIP_FOR_EACH_ARM * len(self.settings.arms))
            marks = Marks(self.upto, upto.reward)
            pages = reader.pages(self.database, *source, marks, after=self.after, size=size)
            # There are no pages if the experiment has been deleted meanwhile.
            rows = [self._of(page) for page in pages] or [
                (0, 0, 0, np.zeros(len(self.settings.arms)))
            ]
            strips.last_ids, strips.earliest, strips.latest, strips.silent = (
                np.array(column, dtype=float) for column in zip(*rows, strict=True)
            )
            return strips
        strips.silent = old.silent.copy()
        with self.database.read() as session:
            for new in reader.changes(session, *source, upto, after=old.marks.reward):
                self.rows_read += len(new.id)
                first = (new.decision > self.after) & (new.decision <= self.upto)
                first[new.revised] = False
                cells = (
                    strips.last_ids.searchsorted(new.decision[first]),
                    new.arm[first].astype(int),
                )
                np.subtract.at(strips.silent, cells, 1)
        return strips

    def _of(self, page: reader.Page) -> tuple[int, float, float, Floats]:
        self.rows_read += len(page.id)
        silent = np.bincount(page.arm[~page.reported], minlength=len(self.settings.arms))
        return int(page.id[-1]), page.earliest, page.latest, silent.astype(float)
