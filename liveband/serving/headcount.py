"""Count decisions towards an end that is a number of them."""

from liveband.serving.handle import Handle, View
from liveband.store.cache import Kind
from liveband.store.database import Session

# More than the calls that can be between their count and their commit at one moment.
_IN_FLIGHT = 128
_COUNTED = Kind[int, tuple[int, int]]()  # by experiment: a decision's id, and how many up to it


def may_fill(handle: Handle, view: View, more: int) -> bool:
    """Whether so many more decisions come near the end, and so must be counted under the lock."""
    ends = view.config.settings.ends
    if not isinstance(ends, int) or not view.enrols or view.config.lineup.ending:
        return False
    return reached(handle, ends - more * _IN_FLIGHT)


def reached(handle: Handle, count: int) -> bool:
    """Whether there are so many decisions. Far below that, their ids are proof enough."""
    counted = handle.database.cache.of(_COUNTED)
    with handle.database.read() as session:
        view, heads = handle.heads(session)
        mark, known = counted.get(view.id, (0, 0))
        if known + heads.marks.decision - mark < count:
            return False
        snapshot = handle.snapshot_at(session, view, heads.marks)
    counted[view.id] = snapshot.marks.decision, snapshot.count
    return snapshot.count >= count


def room(handle: Handle, session: Session) -> float:
    """How many more decisions may be made. Needs the experiment's lock."""
    view, heads = handle.heads(session)
    ends, lineup = view.config.settings.ends, view.config.lineup
    if not view.enrols:
        return 0
    if not isinstance(ends, int) or lineup.ending:
        return float("inf")
    return ends - handle.snapshot_at(session, view, heads.marks).count
