"""Every patient in order of enrolment, with their outcome as it now stands."""

from dataclasses import dataclass

import numpy as np

from liveband.evidence.arrays import Floats, Ints
from liveband.serving.handle import Handle, View
from liveband.store import catalog, reader
from liveband.store.cache import Kind
from liveband.store.database import Marks, Session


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


def read(handle: Handle, session: Session) -> tuple[View, catalog.Heads, Roster]:
    """Read only the rows that are new to this process.

    Every write of a trial holds its lock, so rows commit in the order of their ids.
    """
    cache = handle.database.cache.of(_ROSTERS)
    stamp, known = cache.get(handle.id, (None, _EMPTY))
    view, heads = handle.heads(session)
    if stamp != view.stamp or min(np.subtract(heads.marks, known.marks)) < 0:
        known = _EMPTY
    source = view.id, view.config.settings, heads.marks
    ids, arms, times = known.ids, known.arms, known.times
    for page in reader.pages(handle.database, *source, after=known.marks.decision):
        ids, arms = np.append(ids, page.id), np.append(arms, page.arm)
        times = np.append(times, page.time)
    outcomes = np.append(known.outcomes, np.full(len(ids) - len(known), np.nan))
    for changes in reader.changes(session, *source, after=known.marks.reward):
        # A patient can have several rows here, and the last one stands.
        patients, last = np.unique(changes.decision[::-1].astype(int), return_index=True)
        outcomes[ids.searchsorted(patients)] = changes.after.whole[::-1][last]
    roster = Roster(heads.marks, ids, arms, times, outcomes)
    cache[handle.id] = view.stamp, roster
    return view, heads, roster
