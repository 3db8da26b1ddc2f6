"""Attach rewards to decisions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from liveband.errors import InvalidInput, RewardConflict, UnknownDecision
from liveband.evidence import scoring
from liveband.evidence.scoring import Entry
from liveband.inputs import checks, values
from liveband.results import Status
from liveband.serving import (
    allocation_cache,
    attribution,
    ids,
    refunds,
    rollouts,
    standing,
)
from liveband.serving.attribution import Targets
from liveband.serving.handle import Handle, View
from liveband.store import links, lookup, schema, writer
from liveband.store.database import Raced, Session

_COLUMNS = ("decision", "revision", "value", "at", "key", "corrects")


@dataclass(frozen=True, slots=True)
class Rewards:
    """Columns of equal length, with `decisions` or `units` but not both."""

    values: Sequence[Any]
    decisions: Sequence[object] | None = None
    units: Sequence[str] | None = None
    times: Sequence[float | None] | None = None
    keys: Sequence[str | None] | None = None
    replace: bool = False
    timed: bool = False  # whether the same value at another time is a different reward
    ends: Sequence[float | None] | None = None  # the latest that each of `times` can mean
    targets: Targets | None = None  # if the caller has been through `attribution` already


@dataclass(frozen=True, slots=True)
class RewardBatch:
    """What recording a batch does."""

    statuses: list[Status]
    columns: list[Sequence[Any]]  # those of `_COLUMNS`, for the rewards to append
    targets: Targets | None = None  # their decisions, if each reward is its decision's first
    link_uses: dict[str, float] | None = None  # see `links.first_uses`

    @property
    def rows(self) -> list[tuple[Any, ...]]:
        return list(zip(*self.columns, strict=True))


def record_timely(
    handle: Handle,
    value: object,
    decision: object,
    unit: str | None,
    at: float | None,
    key: str | None,
    replace: bool,
) -> bool:
    """The usual cases in one statement, within the window: a decision's first reward, one with a
    new key, or another reading of a mean. False if it is any other."""
    view, now = handle.view, float(handle.clock())
    settings = view.config.settings
    amount = values.reward(value, settings.binary)
    if _needs_a_plan(view, amount, unit is not None, at):
        return False
    row = _timely_row(view, now, amount, at, key)
    if unit is None:
        row["decision"], row["token"] = ids.read(decision)
    else:
        row["unit"] = unit
    adds = key is not None or (settings.averaged and not replace)
    statement = writer.timely_reward(unit is not None, adds, key is not None)
    if not handle.database.commit(statement, row):
        return False
    allocation_cache.note_rewards(handle, view, 1)
    return True


def record_all_timely(handle: Handle, rewards: Rewards) -> bool:
    """`record_timely` for a small batch. False, with nothing written, if any is another case."""
    view, now = handle.view, float(handle.clock())
    # Of bad input, `plan` is the judge: it has the latest settings.
    with suppress(InvalidInput, UnknownDecision, Raced):
        if columns := _timely_columns(view, rewards, now):
            keyed = rewards.keys and None not in rewards.keys
            adds = bool(keyed) or (view.config.settings.averaged and not rewards.replace)
            shared = _timely_row(view, now) | {"count": len(rewards.values)}
            statement = writer.timely_rewards(tuple(columns), adds)
            if logged := handle.database.commit_all(statement, shared, columns):
                allocation_cache.note_rewards(handle, view, len(logged))
                return True
    return False


def _timely_columns(view: View, rewards: Rewards, now: float) -> dict[str, Sequence[Any]] | None:
    units, times = rewards.units, rewards.times
    if rewards.targets or rewards.timed or rewards.ends not in (None, times):
        return None
    amounts = values.rewards(rewards.values, view.config.settings.binary)
    lowest = min(amounts)
    if any(_needs_a_plan(view, lowest, units is not None, at) for at in set(times or [None])):
        return None
    columns: dict[str, Sequence[Any]] = {"value": amounts}
    if units is None:
        columns["decision"], columns["token"] = ids.read_many(rewards.decisions or ())
    else:
        columns["unit"] = units
    if times:
        columns["at"] = [now if at is None else at for at in times]
    if rewards.keys:
        columns["key"] = rewards.keys
    return columns if len(set(units or columns["decision"])) == len(amounts) else None


def _needs_a_plan(view: View, amount: float, for_unit: bool, at: float | None) -> bool:
    """Whether the reward may belong to another decision than the obvious one, or to none."""
    lineup = view.config.lineup
    if view.nested or (lineup.withdrawals and (amount < 0 or lineup.rolled_out_at(at))):
        return True
    return bool(view.config.settings.ratio or (lineup.linked and (for_unit or amount < 0)))


def _timely_row(
    view: View, now: float, value: float = 0.0, at: float | None = None, key: str | None = None
) -> dict[str, Any]:
    return {
        "experiment": view.id,
        "stamp": view.stamp,
        "window": view.config.settings.window,
        "received": now,
        "value": value,
        "at": now if at is None else at,
        "key": key,
    }


def plan(handle: Handle, session: Session, rewards: Rewards) -> RewardBatch:
    """Raises if any reward is invalid, has an unknown id, or conflicts. It writes nothing."""
    view = handle.reload(session)
    window, binary = view.config.settings.window, view.config.settings.binary
    lineup = view.config.lineup
    _refuse_ratio(view)
    numbers = values.rewards(rewards.values, binary)
    count, now = len(numbers), float(handle.clock())
    times, keys = rewards.times or [None] * count, rewards.keys or [None] * count
    missing: Status = "unlogged" if rewards.units is None else "unknown"
    ends = rewards.ends or times
    if rewards.targets:
        found = rewards.targets
    elif rewards.units is None:
        found = _issued(handle, session, rewards.decisions or ())
    else:
        found = attribution.of_units(session, view.id, lineup, rewards.units, ends, keys, now=now)
    if lineup.withdrawals or lineup.linked:
        found = refunds.to_orders(session, view.id, found, numbers, keys)
    decisions, made, _ = found
    entries = lookup.entries(session, view.id, decisions)
    overridden = rollouts.overridden(session, view.id, lineup, decisions, ends)
    overridden |= standing.after_leaving(handle, session, decisions, times)
    ats = [now if time is None else time for time in times]
    if ends != times:
        # Of a whole day, take the first moment at which it can have happened.
        ats = [
            at if end in (None, at) else max(at, t)
            for at, end, t in zip(ats, ends, made, strict=True)
        ]
    uses = None
    if lineup.linked and rewards.units:
        earliest = dict(sorted(zip(rewards.units, ats, strict=True), reverse=True))
        uses = links.first_uses(session, view.id, earliest)
    # First take each for its decision's first reward, which nearly all of a batch are.
    statuses: list[Status] = [
        "recorded" if at <= time + window else "late" for at, time in zip(ats, made, strict=True)
    ]
    columns: list[Sequence[Any]] = [decisions, [0] * count, numbers, ats, keys, [None] * count]
    distinct = set(decisions)
    if not entries and len(distinct) == count and 0 not in distinct and not overridden:
        return RewardBatch(statuses, columns, found, uses)
    lost = [index for index, decision in enumerate(decisions) if not decision]
    outside = standing.left_out(handle, session, rewards.units, lost) if rewards.units else set()
    rows: list[Any] = list(zip(*columns, strict=True))
    firsts: dict[int, int] = {}
    # A refund during a rollout needs its order, which may come later in the batch.
    order = sorted(range(count), key=overridden.__contains__) if overridden else range(count)
    for index in order:
        if not (decision := decisions[index]):
            statuses[index], rows[index] = "unlogged" if index in outside else missing, None
        elif index not in overridden and decision not in entries and decision not in firsts:
            firsts[decision] = index
        else:
            earlier = entries.setdefault(decision, [])
            if (first := firsts.pop(decision, None)) is not None:
                earlier.append(Entry(numbers[first], ats[first], keys[first]))
            new = Entry(numbers[index], ats[index], keys[index], rewards.replace)
            if index in overridden and not rollouts.concerns_the_past(earlier, new):
                statuses[index], rows[index] = "unlogged", None
                continue
            deadline, dated = made[index] + window, times[index] is not None
            try:
                entry = scoring.admit(
                    earlier,
                    new,
                    deadline,
                    binary=binary,
                    dated=dated,
                    averaged=view.config.settings.averaged,
                )
            except RewardConflict as conflict:
                raise conflict.at_item(index, count) from None
            if entry is None and rewards.timed and new.at != earlier[-1].at:
                # Undated means "as of now", which is news until the whole window is covered.
                entry = new if dated or earlier[-1].at < deadline else None
            if entry is None:
                statuses[index], rows[index] = "duplicate", None
                continue
            if entry.corrects:
                statuses[index] = "recorded"
            rows[index] = (decision, len(earlier), *entry[:3], 1 if entry.corrects else None)
            earlier.append(entry)
    appended = filter(None, map(rows.__getitem__, order))
    columns = list(zip(*appended, strict=True)) or [()] * len(_COLUMNS)
    return RewardBatch(statuses, columns, link_uses=uses)


def _refuse_ratio(view: View) -> None:
    if parts := view.config.settings.ratio:
        raise InvalidInput(
            f"A ratio is worked out, not recorded; record {parts[0]!r} and {parts[1]!r} instead"
        )


def _issued(handle: Handle, session: Session, given: Sequence[object]) -> Targets:
    found = attribution.of_ids(session, handle.id, given)
    if found.decisions.count(0) > given.count(None):
        index = next(i for i, id in enumerate(given) if id is not None and not found.decisions[i])
        raise UnknownDecision(
            f"The experiment {handle.name!r} in {handle.database.label} did not issue the decision "
            f"{checks.brief(given[index])}. Check the experiment's name and database"
        ).at_item(index, len(given))
    return found


def write(handle: Handle, session: Session, planned: RewardBatch) -> None:
    columns = dict(zip(_COLUMNS, planned.columns, strict=True))
    received = {"received": float(handle.clock())}
    ids = writer.many(session, schema.rewards, handle.id, received, columns)
    links.note_uses(session, handle.id, planned.link_uses or {})
    if (found := planned.targets) and not handle.settings.policy.state_size:
        own = (0, columns["value"], columns["at"], found.decisions, found.arms, found.times, 0)
        handle.summary_cache(handle.view).offer("rewards", ids, *own, received["received"])
