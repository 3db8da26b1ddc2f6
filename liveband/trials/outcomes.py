"""One outcome for each patient. A different one is an error, or else a logged correction."""

from dataclasses import replace

from liveband.errors import InvalidInput, RewardConflict, UnknownDecision
from liveband.inputs import checks, durations
from liveband.results import LogEntry, Status
from liveband.serving import ids, recording
from liveband.serving.attribution import CLOCK_SKEW
from liveband.serving.handle import Handle
from liveband.serving.recording import RewardBatch, Rewards
from liveband.store import catalog, lookup
from liveband.store.database import Session


def plan(handle: Handle, session: Session, rewards: Rewards) -> RewardBatch:
    if any(key is not None for key in rewards.keys or ()):
        raise InvalidInput("A patient has one outcome, so a trial takes no key; leave it out")
    timed = _timed(handle)
    # Planned as corrections, the rows after a patient's first are exactly the differing ones.
    planned = recording.plan(handle, session, replace(rewards, replace=True, timed=timed))
    if timed != _timed(handle):  # planning has found an amendment
        return plan(handle, session, rewards)
    if timed:
        _check_times(handle, session, rewards, planned)
    rows, count = iter(planned.rows), len(planned.statuses)
    for index, status in enumerate(planned.statuses):
        if status == "duplicate":
            continue
        error: RewardConflict | UnknownDecision | None = None
        named = checks.brief((rewards.units or rewards.decisions or ())[index])
        if status in ("unknown", "unlogged"):
            when = " by that time" if rewards.times and rewards.times[index] is not None else ""
            error = UnknownDecision(
                f"The trial {handle.name!r} had not randomised the patient {named}{when}. "
                "Check the patient's id"
            )
        elif next(rows)[1] and not rewards.replace:
            when = ", or the same one at another time (without at=, the time is now)" * timed
            error = RewardConflict(
                f"The patient {named} already has a different outcome{when}. To correct it, "
                "which is logged, pass replace=True"
            )
        if error:
            raise error.at_item(index, count)
    # Most outcomes are known only once follow-up has ended, so none is late.
    statuses: list[Status] = [s if s == "duplicate" else "recorded" for s in planned.statuses]
    return replace(planned, statuses=statuses)


def _timed(handle: Handle) -> bool:
    return bool(handle.settings.trial and handle.settings.trial.time_to_event)


def _check_times(handle: Handle, session: Session, rewards: Rewards, planned: RewardBatch) -> None:
    """With times to an event, the time is half of the outcome."""
    times = rewards.times or [None] * len(rewards.values)
    for index, (value, time) in enumerate(zip(rewards.values, times, strict=True)):
        if value and time is None:
            error = InvalidInput("This trial analyses the time to an event; give it with at=")
            raise error.at_item(index, len(times))
    patients, _, _, dated, *_ = planned.columns
    ids_found, _, made, *_ = lookup.issued(session, handle.id, patients)
    randomised, now = dict(zip(ids_found, made, strict=True)), handle.clock()
    for patient, at in zip(patients, dated, strict=True):
        if not randomised[patient] - CLOCK_SKEW <= at <= now + CLOCK_SKEW:
            raise InvalidInput(
                f"An outcome is dated {durations.iso(at)}, which is before the patient's "
                "randomisation or in the future; correct the time"
            )


def log_corrections(handle: Handle, session: Session, planned: RewardBatch) -> None:
    """After the rows are written. The log names decisions, so that a unit can be forgotten."""
    corrections = [row[:4] for row in planned.rows if row[1]]
    if not corrections:
        return
    patients = [row[0] for row in corrections]
    tokens = dict(zip(*lookup.issued(session, handle.id, patients)[:2], strict=True))
    entries = lookup.entries(session, handle.id, patients)
    for patient, revision, value, at in corrections:
        detail = {
            "decision": ids.write(patient, tokens[patient]),
            "was": entries[patient][revision - 1].value,
            "now": value,
        }
        if (before := entries[patient][revision - 1].at) != at:
            detail |= {"was_at": durations.iso(before), "now_at": durations.iso(at)}
        catalog.append_log(
            session, handle.id, LogEntry(float(handle.clock()), "correction", detail)
        )
