"""One outcome for each patient. A different one is an error, or else a logged correction."""

from dataclasses import replace

from liveband.errors import InvalidInput, RewardConflict, UnknownDecision
from liveband.inputs import checks
from liveband.results import LogEntry, Status
from liveband.serving import ids, recording
from liveband.serving.handle import Handle
from liveband.serving.recording import RewardBatch, Rewards
from liveband.store import catalog, lookup
from liveband.store.database import Session


def plan(handle: Handle, session: Session, rewards: Rewards) -> RewardBatch:
    if any(key is not None for key in rewards.keys or ()):
        raise InvalidInput("A patient has one outcome, so a trial takes no key; leave it out")
    # Planned as corrections, the rows after a patient's first are exactly the differing ones.
    planned = recording.plan(handle, session, replace(rewards, replace=True))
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
            error = RewardConflict(
                f"The patient {named} already has a different outcome. To correct it, which is "
                "logged, pass replace=True"
            )
        if error:
            raise error.at_item(index, count)
    # Most outcomes are known only once follow-up has ended, so none is late.
    statuses: list[Status] = [s if s == "duplicate" else "recorded" for s in planned.statuses]
    return replace(planned, statuses=statuses)


def log_corrections(handle: Handle, session: Session, planned: RewardBatch) -> None:
    """After the rows are written. The log names decisions, so that a unit can be forgotten."""
    corrections = [row[:3] for row in planned.rows if row[1]]
    if not corrections:
        return
    patients = [row[0] for row in corrections]
    tokens = dict(zip(*lookup.issued(session, handle.id, patients)[:2], strict=True))
    entries = lookup.entries(session, handle.id, patients)
    for patient, revision, value in corrections:
        detail = {
            "decision": ids.write(patient, tokens[patient]),
            "was": entries[patient][revision - 1].value,
            "now": value,
        }
        catalog.append_log(
            session, handle.id, LogEntry(float(handle.clock()), "correction", detail)
        )
