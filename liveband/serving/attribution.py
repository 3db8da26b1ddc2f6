"""Find the decision that an event belongs to. Calls and files both come through here."""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from liveband.config.lineup import Lineup
from liveband.serving import ids, links, stand_ins
from liveband.store import lookup
from liveband.store.database import Session
from liveband.store.statement import Row

# Hosts' clocks differ, so an event may seem to come this many seconds before its decision.
CLOCK_SKEW = 60.0
_NO_TURN = (0, math.nan, 0, None, None)
_ID, _TIME, _ARM, _ROUND, _UNIT = range(5)  # the columns of `lookup.turns`


class Targets(NamedTuple):
    """Each event's decision."""

    decisions: list[int]  # 0 if it has none
    times: list[float]  # when it was made
    arms: list[int]


def of_ids(session: Session, experiment: int, given: Sequence[object]) -> Targets:
    rows, tokens = ids.read_many(given)
    stored = lookup.issued(session, experiment, rows)
    if stored[:2] != [rows, tokens]:
        issued = {row[:2]: row for row in zip(*stored, strict=True)}
        found = [issued.get(id, (0, 0, math.nan, 0)) for id in zip(rows, tokens, strict=True)]
        stored = list(map(list, zip(*found, strict=True)))
    return Targets(stored[0], stored[2], stored[3])


def of_units(
    session: Session,
    experiment: int,
    lineup: Lineup,
    units: Sequence[str],
    times: Sequence[float | None],
    keys: Sequence[str | None],
    *,
    now: float,
    round: str | None = None,
    mark: float = math.inf,
    first_sent: float | None = None,
) -> Targets:
    """Each unit's decision in `round`, or else the one in force at the event's time.

    For events that are sent again, `mark` was the latest decision's id at the time `first_sent`;
    later decisions are a last resort. If the unit's only decision came after the event, the event
    has none, but `Targets.times` tells when that one was made.
    """
    if lineup.linked:
        dated = [first_sent if time is None else time for time in times]
        units = links.credited(session, experiment, units, dated, keys)
    turns = lookup.turns(session, experiment, units)
    if round is not None:
        turns = [turn for turn in turns if turn[_ROUND] == round]
    held = {turn[_UNIT]: turn for turn in turns}
    found = [held.get(unit, _NO_TURN) for unit in units]
    if len(held) < len(turns):
        of_unit: dict[str, list[Row]] = {}
        for turn in sorted(turns):
            of_unit.setdefault(turn[_UNIT], []).append(turn)
        entries = lookup.entries(session, experiment, [t[_ID] for t in turns] if any(keys) else [])
        owners = {(id, entry.key) for id, given in entries.items() for entry in given if entry.key}
        # Only where an arm has been withdrawn can one decision stand in for another.
        several = [unit for unit, own in of_unit.items() if len(own) > 1 and lineup.withdrawals]
        logged = lookup.of_units(session, experiment, several) if several else {}
        times = list(times)
        for row, (unit, time, key) in enumerate(zip(units, times, keys, strict=True)):
            own = of_unit.get(unit, [_NO_TURN])
            # An order that is sent again after the unit's next decision is still one order.
            if keyed := [turn for turn in own if (turn[_ID], key) in owners]:
                found[row], times[row] = keyed[0], None
            else:
                own = [turn for turn in own if turn[_ID] <= mark] or own
                found[row] = _latest(own, now + CLOCK_SKEW if time is None else time)
                if unit in logged:
                    begun = [turn for turn in logged[unit] if turn.id <= found[row][_ID]]
                    kept = stand_ins.in_force(lineup, begun, first_sent if time is None else time)
                    found[row] = kept.id, kept.time, kept.arm, kept.round, unit
    decisions, made, arms = (list(map(itemgetter(part), found)) for part in (_ID, _TIME, _ARM))
    for row in (np.array(times, float) < np.array(made) - CLOCK_SKEW).nonzero()[0]:
        decisions[row] = 0
    return Targets(decisions, made, arms)


def _latest(turns: list[Row], time: float) -> Row:
    """The last to have begun, or else the first to come. `turns` are in the order of logging.

    Rounds can be backdated, so they go by their times. Within one, a turn replaces the one before.
    """
    begun = {turn[_ROUND]: turn for turn in turns if turn[_TIME] <= time}
    if not begun:
        return min(turns, key=lambda turn: turn[_TIME])
    return max(begun.values(), key=lambda turn: (turn[_TIME], turn[_ID]))
