"""Attach rewards to decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from liveband import checks, scoring
from liveband.errors import RewardConflict, UnknownDecision
from liveband.scoring import Entry
from liveband.serving import ids, leases, values
from liveband.serving.handle import Handle, View
from liveband.store import append, lookup, schema
from liveband.store.database import Session

Status = Literal["recorded", "duplicate", "late", "unknown", "unlogged"]
# A decision's row and time, or the status of a reward that has no decision.
Target = tuple[int, float] | Status

# Hosts' clocks differ, so an event may seem to come this much before its decision.
_CLOCK_SKEW = 60.0


@dataclass(frozen=True, slots=True)
class Rewards:
    """Columns of equal length, with `decisions` or `units` but not both."""

    values: Sequence[Any]
    decisions: Sequence[object] | None = None
    units: Sequence[str] | None = None
    times: Sequence[float | None] | None = None
    keys: Sequence[str | None] | None = None
    replace: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    """What recording a batch does."""

    statuses: list[Status]
    rows: list[tuple[int, int, float, float, str | None, int | None]]


def record_first(handle: Handle, value: object, decision: object, at: float | None) -> bool:
    """The usual case in one statement: a timely first reward. False if it is any other."""
    view = handle.view
    settings = view.config.settings
    row, token = ids.read(decision)
    parameters = {
        "experiment": view.id,
        "stamp": view.stamp,
        "decision": row,
        "token": token,
        "value": values.reward(value, settings.binary),
        "at": float(handle.clock()) if at is None else at,
        "window": settings.window,
    }
    if logged := handle.database.commit(append.first_reward, parameters):
        leases.note_row(handle, view, "reward_limit", logged[0][0])
    return bool(logged)


def plan(handle: Handle, session: Session, rewards: Rewards) -> Plan:
    """Raises if any reward is invalid, has an unknown id, or conflicts. It writes nothing."""
    view = handle.reload()
    window, binary = view.config.settings.window, view.config.settings.binary
    numbers = values.rewards(rewards.values, binary)
    nothing = [None] * len(numbers)
    times, keys = rewards.times or nothing, rewards.keys or nothing
    if rewards.units is not None:
        targets, entries = _of_units(session, view, rewards.units, times, keys)
    else:
        targets = _of_ids(handle, session, view, rewards.decisions or ())
        entries = lookup.entries(session, view.id, [t[0] for t in targets if isinstance(t, tuple)])
    now = float(handle.clock())
    result = Plan([], [])
    for target, value, time, key in zip(targets, numbers, times, keys, strict=True):
        if isinstance(target, str):
            result.statuses.append(target)
            continue
        decision, deadline = target[0], target[1] + window
        entry: Entry | None = Entry(value, now if time is None else time, key)
        assert entry is not None
        if earlier := entries.setdefault(decision, []):
            try:
                new = entry._replace(corrects=rewards.replace)
                entry = scoring.admit(earlier, new, deadline, binary=binary, dated=time is not None)
            except RewardConflict as conflict:
                raise _placed(conflict, len(result.statuses), len(numbers)) from None
        if entry is None:
            result.statuses.append("duplicate")
            continue
        result.statuses.append("recorded" if entry.corrects or entry.at <= deadline else "late")
        result.rows.append(
            (decision, len(earlier), value, entry.at, key, 1 if entry.corrects else None)
        )
        earlier.append(entry)
    return result


def write(session: Session, experiment: int, planned: Plan) -> None:
    if planned.rows:
        names = ("decision", "revision", "value", "at", "key", "corrects")
        columns = zip(names, zip(*planned.rows, strict=True), strict=True)
        # Binding None is slow, and most batches have neither keys nor corrections.
        used = {name: column for name, column in columns if column.count(None) < len(column)}
        append.many(session, schema.rewards, experiment, {}, used)


def _placed(error: RewardConflict | UnknownDecision, index: int, count: int) -> Exception:
    error.index = index
    if count > 1:
        error.args = (f"{error} (item {index + 1:,} of the batch; nothing was recorded)",)
    return error


def _of_ids(handle: Handle, session: Session, view: View, given: Sequence[object]) -> list[Target]:
    read: list[tuple[int, int] | None] = []
    try:
        read.extend(None if id is None else ids.read(id) for id in given)
    except UnknownDecision as unreadable:
        raise _placed(unreadable, len(read), len(given)) from None
    found = lookup.issued(session, view.id, [parts[0] for parts in read if parts])
    known: dict[object, Target] = {(row, token): (row, time) for row, token, time in found}
    known[None] = "unlogged"
    try:
        return list(map(known.__getitem__, read))
    except KeyError as missing:
        index = read.index(missing.args[0])
        error = UnknownDecision(
            f"The experiment {handle.name!r} in {handle.database.label} did not issue the decision "
            f"{checks.brief(given[index])}. Check the experiment's name and database"
        )
        raise _placed(error, index, len(given)) from None


def _of_units(
    session: Session,
    view: View,
    units: Sequence[str],
    times: Sequence[float | None],
    keys: Sequence[str | None],
) -> tuple[list[Target], dict[int, list[Entry]]]:
    held = lookup.of_units(session, view.id, units)
    entries = lookup.entries(session, view.id, [row.id for rows in held.values() for row in rows])
    targets: list[Target] = []
    for unit, time, key in zip(units, times, keys, strict=True):
        rows = held.get(unit)
        if not rows or (time is not None and time < min(r.time for r in rows) - _CLOCK_SKEW):
            targets.append("unknown")  # never enrolled, or not yet when it happened
            continue
        row = rows[-1]
        if len(rows) > 1:
            # An order that is sent again after the unit's next decision is still one order.
            keyed = [r for r in rows if key and any(e.key == key for e in entries.get(r.id, ()))]
            in_force = rows if time is None else [r for r in rows if r.time <= time] or rows[:1]
            row = keyed[0] if keyed else in_force[-1]
        targets.append((row.id, row.time))
    return targets, entries
