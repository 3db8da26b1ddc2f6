"""What a blinded trial shows. Nothing outside this file decides that."""

from dataclasses import replace

import numpy as np

from liveband.results import ArmStats, LogEntry, Problem, Stats
from liveband.trials import progress
from liveband.trials.results import TrialVerdict
from liveband.trials.state import State
from liveband.trials.verdict import ending

# Not the arm: an adaptive trial gives its leader the most patients, and a dropped arm gets none.
_LEDGER_FIELDS = ("decision", "unit", "time", "stratum")
_LOG_FIELDS = {
    "look": ("look", "patients", "enrolled", "outcomes", "status", "missing_unevenly"),
    "correction": ("decision",),
    "change_detected": ("began", "began_after", "seen_after"),
}
# These take the place of messages that name an arm.
_PROBLEMS = {
    "ratio": "The arms' counts disagree with the logged chances (a sample ratio mismatch). "
    "Look for lost or repeated rows.",
    "missing_outcomes": f"{progress.UNEVEN}. That can bias the comparison; find out why they go "
    "unreported.",
}
_VERDICT_FIELDS = (
    *("name", "control", "margin", "reward_kind", "goal", "window", "period"),
    *("decisions", "waiting", "more_decisions", "ready_at", "arms", "time_to_event"),
    "noninferiority_margin",
)


def shows(field: str, *, arms: bool) -> bool:
    """Whether a field of the ledger may be shown. `arms`: they were asked for, with a reason."""
    return field in _LEDGER_FIELDS or (arms and field == "arm")


def stats(full: Stats, state: State) -> Stats:
    """One row for all arms.

    The first outcomes to be reported are mostly events, so only settled patients are counted.
    """
    enrolled, settled = len(state.roster), state.settled
    reported = int(np.count_nonzero(~np.isnan(state.roster.outcomes[:settled])))
    pooled = ArmStats("", "active", enrolled, reported, total=None, pending=enrolled - settled)
    return replace(full, arms=(pooled,), blinded=True)


def verdict(full: TrialVerdict, state: State) -> TrialVerdict:
    status, action, reason = _status(full.status, state), full.action, full.reason
    if status != "continue":
        action, reason = "stop", ending(state, "it is over" if status == "ended" else None)
    notes = ["Results by arm are hidden until the trial is unblinded.", *progress.of_final(state)]
    shown = {name: getattr(full, name) for name in _VERDICT_FIELDS}
    return TrialVerdict(status=status, action=action, reason=reason, notes=notes, **shown)


def log_entry(entry: LogEntry, state: State) -> LogEntry:
    shown = _LOG_FIELDS.get(entry.action, entry.detail)
    detail = {key: entry.detail[key] for key in shown if key in entry.detail}
    if entry.action == "look":
        detail["status"] = _status(detail["status"], state)
    return replace(entry, detail=detail)


def problem(found: Problem, state: State) -> Problem:
    if found.message == progress.held_up(state):
        return found
    return replace(found, message=_PROBLEMS.get(found.kind, found.message))


def _status(status: str, state: State) -> str:
    """Against a common control, how the trial ended would tell whether the control is ahead."""
    return "ended" if state.rules.trial.common_control and status != "continue" else status
