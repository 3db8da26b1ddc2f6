"""An experiment's log, in words and as numbered marks on its charts."""

from collections.abc import Sequence
from dataclasses import dataclass

import htpy as h

from liveband.display.text import moment, short
from liveband.report import layout
from liveband.results import LogEntry

# Only what is named here is shown of an entry, since another's detail may identify a person.
_MARKED = {
    "change_detected": "Detected a change in the arms' rewards",
    "add_arm": "Added {arm}",
    "pause_arm": "Paused {arm}",
    "resume_arm": "Resumed {arm}",
    "retire_arm": "Retired {arm}",
    "rollout": "Rolled out {arm}",
    "close": "Closed to newcomers",
    "reopen": "Reopened",
    "configure": "Configured {all}",
    "look": "Planned look at {patients:,} patients: {status}",
    "unblind": "Unblinded",
}
_UNMARKED = {
    "create": "Created",
    "first_link": "Linked two ids for the first time",
    "no_rollout": "Ended without a rollout",
    "archive": "Archived",
    "unarchive": "Taken out of the archive",
    "outcomes_loaded": "Loaded outcomes from a file",
    "closed_report": "Made a closed report for the committee",
    "show_arms": "Showed patients' arms",
}
_MOST = 99


@dataclass(frozen=True)
class Event:
    number: int | None
    time: float
    text: str
    reason: str | None
    after: int | None  # for a detected change, how many decisions came before it


def events(log: Sequence[LogEntry]) -> list[Event]:
    """The latest, oldest first. A detected change is dated when it began."""

    def began(entry: LogEntry) -> float:
        return entry.detail["began"] if entry.action == "change_detected" else entry.time

    found, number = [], 0
    for entry in sorted(log, key=began)[-_MOST:]:
        template = (_MARKED | _UNMARKED).get(
            entry.action, entry.action.replace("_", " ").capitalize()
        )
        text = template.format_map({**entry.detail, "all": entry.detail_line()})
        number += entry.action in _MARKED
        mark = number if entry.action in _MARKED else None
        after = entry.detail.get("began_after")
        found.append(Event(mark, began(entry), short(text, 400), entry.reason, after))
    return found


def history(shown: Sequence[Event], logged: int) -> h.Node:
    rows = [
        [
            [f"{e.number}. " if e.number else None, h.bdi[e.text]],
            moment(e.time),
            e.reason,
        ]
        for e in reversed(shown)
    ]
    note = "Newest first." + " Numbers mark the charts." * any(event.number for event in shown)
    if logged > len(shown):
        note += f" These are the latest {len(shown)} of {logged:,}; for all, run: liveband history"
    listing = layout.cards(["Event", "When", "Reason"], rows, left=(0, 1, 2), shown=8)
    return layout.section("History", note, h.div(".log")[listing])
