"""Find the decisions that rewards are meant for."""

from collections.abc import Sequence
from typing import NamedTuple

from liveband.errors import UnknownDecision
from liveband.evidence.scoring import Entry
from liveband.inputs import checks
from liveband.serving import ids
from liveband.serving.handle import Handle, View
from liveband.store import lookup
from liveband.store.database import Session

# Hosts' clocks differ, so an event may seem to come this many seconds before its decision.
CLOCK_SKEW = 60.0


class Targets(NamedTuple):
    decisions: list[int]  # each reward's, or 0 if it has none
    times: list[float]  # when those were made
    arms: list[int]
    entries: dict[int, list[Entry]]  # the rewards that they have already


def of_ids(handle: Handle, session: Session, view: View, given: Sequence[object]) -> Targets:
    rows, tokens = ids.read_many(given)
    stored = lookup.issued(session, view.id, rows)
    if stored[0] != rows:
        # Put them in the order given. The extra last place stands for none.
        places = {row: place for place, row in enumerate(stored[0])}
        order = [places.get(row, -1) for row in rows]
        stored = [list(map([*column, 0].__getitem__, order)) for column in stored]
    if stored[:2] != [rows, tokens] or rows.count(0) > given.count(None):
        genuine = [
            row and token == tokens[i]
            for i, (row, token, *_) in enumerate(zip(*stored, strict=True))
        ]
        index = next(i for i, id in enumerate(given) if id is not None and not genuine[i])
        raise UnknownDecision(
            f"The experiment {handle.name!r} in {handle.database.label} did not issue the decision "
            f"{checks.brief(given[index])}. Check the experiment's name and database"
        ).at_item(index, len(given))
    return Targets(rows, stored[2], stored[3], lookup.entries(session, view.id, rows))


def of_units(
    session: Session,
    view: View,
    units: Sequence[str],
    times: Sequence[float | None],
    keys: Sequence[str | None],
) -> Targets:
    """Each unit's decision that was in force at the time."""
    held = lookup.of_units(session, view.id, units)
    entries = lookup.entries(session, view.id, [row.id for rows in held.values() for row in rows])
    found = Targets([], [], [], entries)
    for unit, time, key in zip(units, times, keys, strict=True):
        row = None
        if rows := held.get(unit):
            row = rows[-1]
            if time is not None and time < row.time:
                row = ([r for r in rows if r.time <= time] or rows[:1])[-1]
                row = row if time >= row.time - CLOCK_SKEW else None  # not enrolled yet
            if key and len(rows) > 1:
                # An order that is sent again after the unit's next decision is still one order.
                keyed = (r for r in rows if any(e.key == key for e in entries.get(r.id, ())))
                row = next(keyed, row)
        found.decisions.append(row.id if row else 0)
        found.times.append(row.time if row else 0.0)
        found.arms.append(row.arm if row else 0)
    return found
