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
    cells: Ints  # each period and stratum has a number
    outcomes: Floats  # NaN while missing
    dated: Floats  # when each outcome happened
    numbers: dict[tuple[int, str | None], int]  # of the cells, by allocation and stratum
    in_period: int  # the patients of the latest period, which is one row of allocations

    def __len__(self) -> int:
        return len(self.ids)


_WHOLE, _REAL = np.zeros(0, np.int64), np.zeros(0)
_EMPTY = Roster(Marks(0, 0), _WHOLE, _WHOLE, _REAL, _WHOLE, _REAL, _REAL, {}, 0)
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
    roster = known if known.marks == heads.marks else _advance(known, handle, session, view, heads)
    cache[handle.id] = view.stamp, roster
    return view, heads, roster


def _advance(
    known: Roster, handle: Handle, session: Session, view: View, heads: catalog.Heads
) -> Roster:
    source = view.id, view.config.settings, heads.marks
    numbers, in_period = dict(known.numbers), known.in_period
    parts = [(known.ids, known.arms, known.times, known.cells)]
    for page in reader.pages(handle.database, *source, after=known.marks.decision):
        made, named = page.stored("time", "stratum")
        latest = next(reversed(numbers), (None,))[0]
        keys = zip(page.allocation.tolist(), named, strict=True)
        numbered = [numbers.setdefault(key, len(numbers)) for key in keys]
        parts.append((page.id, page.arm, np.array(made), np.array(numbered)))
        in_period *= int(page.allocation[-1]) == latest
        in_period += int(np.count_nonzero(page.allocation == page.allocation[-1]))
    ids, arms, times, cells = map(np.concatenate, zip(*parts, strict=True))
    blank = np.full(len(ids) - len(known), np.nan)
    outcomes, dated = np.append(known.outcomes, blank), np.append(known.dated, blank)
    for changes in reader.changes(session, *source, after=known.marks.reward):
        # A patient can have several rows here, and the last one stands.
        patients, last = np.unique(changes.decision[::-1].astype(int), return_index=True)
        places = ids.searchsorted(patients)
        outcomes[places], dated[places] = changes.after.whole[~last], changes.after.at[~last]
    return Roster(heads.marks, ids, arms, times, cells, outcomes, dated, numbers, in_period)
