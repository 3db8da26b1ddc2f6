"""Keep the changes that the estimator sees in the log, since it remembers only the latest."""

import math
from contextlib import suppress

from liveband.errors import StoreUnavailable
from liveband.results import LogEntry
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.store import catalog
from liveband.store.cache import Kind

_SEEN_AFTER = Kind[int, float]()  # by experiment: when its last logged change was seen


def logged(snapshot: Snapshot, log: list[LogEntry]) -> LogEntry | None:
    """The log's entry for the change that the estimator sees."""
    seen = [entry for entry in log if entry.action == "change_detected"]
    return seen[-1] if seen and _earliest(snapshot) < seen[-1].detail["seen_after"] else None


def entry_for(snapshot: Snapshot, log: list[LogEntry]) -> LogEntry | None:
    """A new entry for that change, if there is one and the log lacks it."""
    if (began := snapshot.changed_at) is None or logged(snapshot, log):
        return None
    assert snapshot.evidence.change is not None
    before = int(snapshot.evidence.change[0])
    detail = {"began": began, "began_after": before, "seen_after": snapshot.count}
    return LogEntry(snapshot.now, "change_detected", detail)


def keep(handle: Handle, snapshot: Snapshot) -> None:
    seen = handle.database.cache.of(_SEEN_AFTER)
    if _earliest(snapshot) >= seen.get(handle.id, -math.inf):
        # The next refresh tries again, so a busy lock need not hold up a visitor.
        with suppress(StoreUnavailable), handle.database.write(handle.id, wait=False) as session:
            log = catalog.read_log(session, handle.id)
            if entry := entry_for(snapshot, log):
                catalog.append_log(session, handle.id, entry)
                log.append(entry)
            seen[handle.id] = max(entry.detail.get("seen_after", 0) for entry in log)


def _earliest(snapshot: Snapshot) -> float:
    """The fewest decisions that the change may follow, or NaN: its cut slides as buckets merge."""
    change = math.nan if snapshot.evidence.change is None else float(snapshot.evidence.change[0])
    return change - (snapshot.count - change) / 2
