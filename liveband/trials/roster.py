"""Every patient in order of enrolment, with their outcome as it now stands."""

import io
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from liveband.errors import StoreUnavailable
from liveband.evidence.arrays import Bools, Floats, Ints, Sums
from liveband.serving.handle import Handle, View
from liveband.store import tail
from liveband.store.database import Session
from liveband.store.tail import Marks

_CHUNK = 50_000
_RECIPE = "roster"
_COLUMNS = ("ids", "arms", "times", "outcomes")
_ROWS_PER_SAVE = 10_000
# At 32 bytes a patient, this stays well within what a database takes as one value.
_MOST_SAVED = 10_000_000
_DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, ValueError)


@dataclass(frozen=True, slots=True)
class Roster:
    """Columns, which are never changed in place, so threads can share them."""

    marks: Marks
    ids: Ints
    arms: Ints
    times: Floats
    outcomes: Floats  # NaN while missing
    unsaved: int = 0  # ledger rows that were read since the stored copy

    def __len__(self) -> int:
        return len(self.ids)

    def sums(self, patients: slice | Bools, arms: int, *, binary: bool) -> tuple[Sums, float]:
        """Over the outcomes of some patients, shape (1, arms), and the origin of the numbers."""
        outcomes = self.outcomes[patients]
        known = ~np.isnan(outcomes)
        outcomes, arm = outcomes[known], self.arms[patients][known]
        origin = 0.0 if binary or not len(outcomes) else float(outcomes[0])
        outcomes -= origin
        powers = (None, outcomes, outcomes * outcomes)
        return Sums(*(np.bincount(arm, p, arms)[None].astype(float) for p in powers)), origin


_EMPTY = Roster(Marks(0, 0), np.zeros(0, int), np.zeros(0, int), np.zeros(0), np.zeros(0))


def read(handle: Handle, session: Session) -> tuple[View, tail.Heads, Roster]:
    """Read only the rows that are new to this process.

    Every write of a trial holds its lock, so rows commit in the order of their ids.
    """
    cache, key = handle.database.cache, (handle.id, "roster")
    stamp, roster = cache.get(key, (None, _EMPTY))
    view, heads = handle.heads(session)
    marks = heads.marks
    if stamp != view.stamp or min(np.subtract(marks, roster.marks)) < 0:
        roster = _load(session, view.id, marks)
    if roster.marks != marks:
        roster = _advance(roster, session, view.id, marks)
    cache[key] = (view.stamp, roster)
    return view, heads, roster


def save(handle: Handle) -> None:
    """Store a copy now and then, to spare new processes the ledger. A failure costs only time."""
    cache, key = handle.database.cache, (handle.id, "roster")
    stamp, roster = cache.get(key, (None, _EMPTY))
    if roster.unsaved < max(_ROWS_PER_SAVE, len(roster) // 16) or len(roster) > _MOST_SAVED:
        return
    cache[key] = (stamp, replace(roster, unsaved=0))
    packed = io.BytesIO()
    np.savez(packed, **{name: getattr(roster, name) for name in _COLUMNS})
    with suppress(StoreUnavailable), handle.database.write(wait=False) as session:
        tail.save_summary(session, handle.id, _RECIPE, roster.marks, packed.getvalue())


def _load(session: Session, experiment: int, upto: Marks) -> Roster:
    """The stored copy, unless it is ahead of `upto` or fails the archive's checksums."""
    stored = tail.load_summary(session, experiment, _RECIPE, _EMPTY.marks)
    if stored and upto.or_later(stored[0]) == upto:
        with suppress(*_DAMAGE), np.load(io.BytesIO(stored[1])) as columns:
            return Roster(stored[0], *(columns[name] for name in _COLUMNS))
    return _EMPTY


def _advance(roster: Roster, session: Session, experiment: int, upto: Marks) -> Roster:
    ids, arms, times, outcomes = roster.ids, roster.arms, roster.times, roster.outcomes
    after, unsaved = roster.marks.decision, roster.unsaved
    while after < upto.decision:
        new = tail.read_decisions(session, experiment, after, upto.decision, _CHUNK)
        ids, arms = np.append(ids, new[0].astype(int)), np.append(arms, new[1].astype(int))
        times, after = np.append(times, new[2]), int(ids[-1])
        unsaved += new.shape[1]
    outcomes = np.append(outcomes, np.full(len(ids) - len(outcomes), np.nan))
    after = roster.marks.reward
    while after < upto.reward:
        new = tail.read_rewards(session, experiment, after, upto.reward, _CHUNK)
        # A patient's later row is a correction, and the last one stands.
        patients, last = np.unique(new[4, ::-1].astype(int), return_index=True)
        outcomes[ids.searchsorted(patients)] = new[2, ::-1][last]
        after = int(new[0, -1])
        unsaved += new.shape[1]
    return Roster(upto, ids, arms, times, outcomes, unsaved)
