"""Between which times a decision's silence is an outcome."""

import math

import numpy as np

from liveband.evidence.delay import ENOUGH
from liveband.serving.snapshot import Snapshot
from liveband.store import reader
from liveband.store.cache import Kind
from liveband.store.database import Database

# A decision that is exactly as old as the wait is settled, however the subtraction rounds.
ROUNDING = 1e-5
# Values are a load for the past if they are dated before a metric was added, or came within so many
# seconds and before any new visitor. A stray event may do so too, so it takes several: one for so
# many decisions, up to ENOUGH.
_LOADING, _DECISIONS_FOR_EACH = 600.0, 100
_FIRST_SINCE = Kind[tuple[int, float], tuple[int, float]]()  # that decision's id and time


def settled_to(snapshot: Snapshot) -> float:
    """Decisions up to this time count in the verdict."""
    wait = float(snapshot.delay.wait[0])
    latest = float(snapshot.delay.heard_until[0]) - wait + ROUNDING
    if not wait and snapshot.rewarded == snapshot.count > 0:
        # Nothing is awaited, not even from a host whose clock is ahead of ours.
        return max(latest, float(snapshot.summary.latest.max()))
    return latest


def measured_from(database: Database, ledger: int, snapshot: Snapshot) -> float:
    """Silence from before a metric was added is no outcome, unless it was loaded for that time.

    What earlier visitors go on to do is no such load: it leaves out what they did before.
    """
    settings, added = snapshot.config.settings, snapshot.config.lineup.added
    if settings.metric not in added or settings.ratio:
        return -math.inf
    start, summary = added[settings.metric] - ROUNDING, snapshot.summary
    upto, loaded_by = snapshot.marks.decision, start + _LOADING
    if len(later := np.flatnonzero(summary.latest > start)):
        known, key = database.cache.of(_FIRST_SINCE), (ledger, start)
        if key not in known:
            after = summary.span(later[0], upto)[0]
            source = database, ledger, settings, snapshot.marks
            pages = reader.pages(*source, after=after, between=(start, math.inf), size=1)
            if page := next(pages, None):
                known[key] = int(page.id[0]), page.earliest
        upto, first = known.get(key, (upto, math.inf))
        loaded_by = min(loaded_by, first)
    enough = min(ENOUGH, 1 + snapshot.count // _DECISIONS_FOR_EACH)
    with database.read() as session:
        times = reader.first_rewarded(session, ledger, settings.window, upto, loaded_by, enough)
    return min(start, *(time - ROUNDING for time in times)) if len(times) == enough else start
