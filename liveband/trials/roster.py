"""Every patient in order of enrolment, with their outcome as it now stands."""

from dataclasses import dataclass

import numpy as np

from liveband.evidence.arrays import Floats, Ints
from liveband.serving.handle import Handle, View
from liveband.store import reader, tail
from liveband.store.cache import Kind
from liveband.store.database import Marks, Session

_CHUNK = 50_000


@dataclass(frozen=True, slots=True)
class Roster:
    """Columns, which are never changed in place, so threads can share them."""

    marks: Marks
    ids: Ints
    arms: Ints
    times: Floats
    outcomes: Floats  # NaN while missing

    def __len__(self) -> int:
        return len(self.ids)


_EMPTY = Roster(Marks(0, 0), np.zeros(0, int), np.zeros(0, int), np.zeros(0), np.zeros(0))
_ROSTERS = Kind[int, tuple[int | None, Roster]]()  # by experiment, with its version's stamp


def read(handle: Handle, session: Session) -> tuple[View, tail.Heads, Roster]:
    """Read only the rows that are new to this process.

    Every write of a trial holds its lock, so rows commit in the order of their ids.
    """
    cache, key = handle.database.cache.of(_ROSTERS), handle.id
    stamp, roster = cache.get(key, (None, _EMPTY))
    view, heads = handle.heads(session)
    marks = heads.marks
    if stamp != view.stamp or min(np.subtract(marks, roster.marks)) < 0:
        roster = _EMPTY
    if roster.marks != marks:
        roster = _advance(roster, session, view, marks)
    cache[key] = (view.stamp, roster)
    return view, heads, roster


def _advance(roster: Roster, session: Session, view: View, upto: Marks) -> Roster:
    ids, arms, times, outcomes = roster.ids, roster.arms, roster.times, roster.outcomes
    after = roster.marks.decision
    while after < upto.decision:
        new = reader.read_decisions(session, view.id, after, upto.decision, _CHUNK)
        ids, arms = np.append(ids, new[0].astype(int)), np.append(arms, new[1].astype(int))
        times, after = np.append(times, new[2]), int(ids[-1])
    outcomes = np.append(outcomes, np.full(len(ids) - len(outcomes), np.nan))
    source = session, view.id, view.config.settings, upto
    for changes in reader.changes(*source, after=roster.marks.reward, size=_CHUNK):
        # A patient can have several rows here, and the last one stands.
        patients, last = np.unique(changes.decision[::-1].astype(int), return_index=True)
        outcomes[ids.searchsorted(patients)] = changes.after.whole[::-1][last]
    return Roster(upto, ids, arms, times, outcomes)
