"""Keep the changes that the estimator sees in the log, since it remembers only the latest."""

from contextlib import suppress

from liveband.errors import StoreUnavailable
from liveband.results import LogEntry
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.store import catalog


def entry_for(snapshot: Snapshot, log: list[LogEntry]) -> LogEntry | None:
    """The change that the estimator sees, unless the log has it already."""
    if (began := snapshot.changed_at) is None:
        return None
    assert snapshot.evidence.change is not None
    before = int(snapshot.evidence.change[0])
    if any(e.action == "change_detected" and before < e.detail["seen_after"] for e in log):
        return None
    detail = {"began": began, "began_after": before, "seen_after": snapshot.count}
    return LogEntry(snapshot.now, "change_detected", detail)


def keep(handle: Handle, snapshot: Snapshot) -> None:
    change, key = snapshot.evidence.change, (handle.id, "logged change")
    if change is not None and change[0] >= handle.database.cache.get(key, 0):
        # The next refresh tries again, so a busy lock need not hold up a visitor.
        with suppress(StoreUnavailable), handle.database.write(handle.id, wait=False) as session:
            log = catalog.read_log(session, handle.id)
            if entry := entry_for(snapshot, log):
                catalog.append_log(session, handle.id, entry)
                log.append(entry)
            handle.database.cache[key] = max(entry.detail.get("seen_after", 0) for entry in log)
