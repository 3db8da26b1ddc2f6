"""What a blinded trial shows. Nothing outside this file decides that."""

from dataclasses import replace

import numpy as np

from liveband.results import ArmStats, LogEntry, Problem, Stats, Verdict
from liveband.trials.state import State
from liveband.trials.verdict import standing

LEDGER_FIELDS = ("decision", "unit", "arm", "time", "stratum")
_LOG_FIELDS = {
    "look": ("look", "patients", "enrolled", "outcomes", "status", "arms_left"),
    "correction": ("decision",),
    "change_detected": ("began", "began_after", "seen_after"),
}
# These take the place of messages that name an arm.
_PROBLEMS = {
    "ratio": "The arms' counts disagree with the logged chances (a sample ratio mismatch). "
    "Look for lost or repeated rows.",
    "missing_outcomes": "Outcomes are missing unevenly between arms. That can bias the "
    "comparison; find out why they go unreported.",
}


def stats(full: Stats, state: State) -> Stats:
    """One row for all arms, since an adaptive trial gives its leader the most patients.

    The first outcomes to be reported are mostly events, so only settled patients are counted.
    """
    enrolled, settled = len(state.roster), state.settled
    reported = int(np.count_nonzero(~np.isnan(state.roster.outcomes[:settled])))
    pooled = ArmStats("", "active", enrolled, reported, total=None, pending=enrolled - settled)
    return replace(full, arms=(pooled,), blinded=True)


def verdict(full: Verdict, state: State) -> Verdict:
    reason = f"{standing(state)} Results by arm are hidden until the trial is unblinded."
    return replace(full, reason=reason, winner=None, differences=())


def log_entry(entry: LogEntry) -> LogEntry:
    shown = _LOG_FIELDS.get(entry.action, entry.detail)
    return replace(entry, detail={key: entry.detail[key] for key in shown})


def problem(found: Problem) -> Problem:
    return replace(found, message=_PROBLEMS.get(found.kind, found.message))
