"""Give each change in the gaps between arms one entry in the log, and so one date.

The estimator sees only the latest change, and dates it ever more roughly as buckets merge. The
entry that was written while the change was young is the one that everything shows.
"""

from contextlib import suppress

import numpy as np

from liveband.errors import StoreUnavailable
from liveband.results import LogEntry
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.store import catalog
from liveband.store.cache import Kind

_ACTION = "change_detected"
_LAST_LOGGED = Kind[int, LogEntry]()  # by experiment
# An arm that slides gradually is seen to move again and again. Two such sightings are one change
# unless the calm between them lasted this many times as long as it took to see them.
_CALM = 4


def latest(snapshot: Snapshot, log: list[LogEntry]) -> LogEntry | None:
    """The latest change, whether or not it is in the log yet.

    Its detail has the time that it `began`, the `arm` that moved against the others, and its
    `direction`, "up" or "down". Entries under `contextual`, and in older databases, have neither.
    """
    return _newer(_seen(snapshot), log)


def _newer(seen: LogEntry | None, log: list[LogEntry]) -> LogEntry | None:
    logged = next((entry for entry in reversed(log) if entry.action == _ACTION), None)
    return logged if seen is None or (logged and _repeats(seen, logged)) else seen


def completed(snapshot: Snapshot, log: list[LogEntry]) -> list[LogEntry]:
    """The log, with the latest change if nobody has written it yet."""
    entry = latest(snapshot, log)
    return log if entry is None or entry in log else [*log, entry]


def keep(handle: Handle, snapshot: Snapshot) -> None:
    """Write the change that the estimator sees to the log, if it is a new one."""
    if seen := _seen(snapshot):
        _write(handle, seen)


def keep_personal(handle: Handle, snapshot: Snapshot, decision_id: int, time: float) -> None:
    """The same, for a change that the model of contexts sees at this decision."""
    summary = snapshot.summary
    ids, counts = [*summary.first_ids, snapshot.marks.decision], [*summary.starts, snapshot.count]
    before = int(np.interp(decision_id, ids, counts))
    detail = {"began": time, "began_after": before, "seen_after": snapshot.count}
    _write(handle, LogEntry(snapshot.now, _ACTION, detail))


def _write(handle: Handle, seen: LogEntry) -> None:
    known = handle.database.cache.of(_LAST_LOGGED)
    if (logged := known.get(handle.id)) and _repeats(seen, logged):
        return
    # The next refresh tries again, so a busy lock need not hold up a visitor.
    with suppress(StoreUnavailable), handle.database.write(handle.id, wait=False) as session:
        log = catalog.read_log(session, handle.id)
        entry = _newer(seen, log) or seen
        if entry not in log:
            catalog.append_log(session, handle.id, entry)
        known[handle.id] = entry


def _seen(snapshot: Snapshot) -> LogEntry | None:
    evidence, began = snapshot.evidence, snapshot.changed_at
    if snapshot.config.settings.policy.reads_context:
        return None  # an arm's mean moves whenever its audience does: see `keep_personal`
    if began is None or evidence.change is None or evidence.moved is None:
        return None
    place = int(np.abs(evidence.moved[0]).argmax())
    detail = {
        "arm": snapshot.config.settings.arms[place],
        "direction": "up" if evidence.moved[0, place] > 0 else "down",
        "began": began,
        "began_after": int(evidence.change[0]),
        "seen_after": snapshot.count,
    }
    return LogEntry(snapshot.now, _ACTION, detail)


def _repeats(seen: LogEntry, logged: LogEntry) -> bool:
    new, old = seen.detail, logged.detail
    age = new["seen_after"] - new["began_after"]
    calm = new["began_after"] - old["seen_after"]
    if all(new.get(key) == old.get(key) for key in ("arm", "direction")):
        return bool(calm < _CALM * (age + old["seen_after"] - old["began_after"]))
    # As buckets merge, the date of one change can slide by up to half of its age.
    return bool(calm < age / 2)
