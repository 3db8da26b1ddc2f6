"""Between which times a decision's silence is an outcome."""

import math

from liveband.config.lineup import Config
from liveband.serving.snapshot import Snapshot
from liveband.store import reader
from liveband.store.database import Database

# A decision that is exactly as old as the wait is settled, however the subtraction rounds.
ROUNDING = 1e-5


def settled_to(snapshot: Snapshot) -> float:
    """Decisions up to this time count in the verdict."""
    wait = float(snapshot.delay.wait[0])
    latest = float(snapshot.delay.heard_until[0]) - wait + ROUNDING
    if not wait and snapshot.rewarded == snapshot.count > 0:
        # Nothing is awaited, not even from a host whose clock is ahead of ours.
        return max(latest, float(snapshot.summary.latest.max()))
    return latest


def measured_from(database: Database, ledger: int, config: Config) -> float:
    """Silence from before a metric was added is no outcome, unless it was loaded for that time."""
    settings, added = config.settings, config.lineup.added
    if settings.metric not in added or settings.ratio:
        return -math.inf
    with database.read() as session:
        loaded = reader.first_rewarded(session, ledger, settings.window)
    return min(added[settings.metric], loaded) - ROUNDING
