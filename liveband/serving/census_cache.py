"""Take the census of an experiment's contexts from a sample of its ledger.

The decisions are cut into rounds by their number alone, and the first of each round are read. So
every process finds the same segments, and ten million decisions cost a fiftieth of their reading.
"""

import copy
from dataclasses import dataclass

from liveband.evidence.census import Census
from liveband.evidence.packing import pack, unpack
from liveband.serving import kept
from liveband.serving.handle import Handle
from liveband.store import ledgers, lookup, reader
from liveband.store.database import Marks

RECIPE = "segments"
# Raise this when the census's layout or meaning changes: a stored one is then taken again.
_LAYOUT = 1
# A round is this many decisions, or this part of those before it if that is more.
_SAMPLE, _PART = 1_024, 32


class _Rounds:
    """The rounds that are over."""

    def __init__(self) -> None:
        self.marks, self.census = Marks(0, 0), Census()
        self.count = self.last_id = 0

    def to_bytes(self) -> bytes:
        return pack([self.count, self.last_id, self.census.to_json()])

    def load(self, marks: Marks, stored: bytes) -> "_Rounds":
        self.count, self.last_id, census = unpack(stored)[0]
        self.marks, self.census = marks, Census.from_json(census)
        return self


@dataclass
class _Counter:
    handle: Handle
    experiment: int
    rows_read: int = 0

    def apply(self, old: _Rounds, upto: Marks) -> _Rounds:
        rounds = copy.copy(old)
        rounds.marks = upto
        while True:
            size = max(_SAMPLE, rounds.count // _PART)
            with self.handle.database.read() as session:
                end = lookup.nth_id(session, self.experiment, rounds.last_id, upto.decision, size)
            if end is None:
                return rounds
            if rounds.census is old.census:
                rounds.census = old.census.copy()
            self._sample(rounds.census, rounds.last_id, end)
            rounds.census.close_batches()
            rounds.count, rounds.last_id = rounds.count + size, end
            self.rows_read += size

    def draft(self, kept: _Rounds, heads: Marks) -> _Rounds:
        rounds = self.apply(kept, heads)
        rounds.census = rounds.census.copy()
        self._sample(rounds.census, rounds.last_id, heads.decision)
        return rounds

    def _sample(self, census: Census, after: int, upto: int) -> None:
        source = self.handle.database, self.experiment, self.handle.settings, Marks(upto, 0)
        if page := next(reader.pages(*source, after=after, size=_SAMPLE), None):
            census.add(page.contexts)


def census(handle: Handle, decision_mark: int) -> Census:
    """It is the same for every metric."""
    counter, heads = _Counter(handle, ledgers.experiment_of(handle.id)), Marks(decision_mark, 0)
    return kept.caught_up(handle, heads, RECIPE, [_LAYOUT], _Rounds, counter).census
