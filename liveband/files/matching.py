"""Find the decision that each row of outcomes belongs to."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from liveband.errors import UnknownDecision
from liveband.evidence.arrays import Floats
from liveband.serving import ids
from liveband.store import bulk, lookup
from liveband.store.database import Session

# An id of 0 stands for no decision.
FOUND = np.dtype([("row", "i8"), ("id", "i8"), ("token", "i8"), ("time", "f8"), ("arm", "i8")])
_NONE = (0, 0, 0, 0, 0)


def by_decision(session: Session, experiment: int, given: Sequence[str]) -> NDArray[np.void]:
    try:
        rows, tokens = ids.read_many(given)
    except UnknownDecision:
        rows, tokens = map(list, zip(*map(_parts, given), strict=True))
    issued = lookup.issued(session, experiment, rows)
    held = np.zeros(len(issued[0]) + 1, FOUND)
    for name, column in zip(("id", "token", "time", "arm"), issued, strict=True):
        held[name][1:] = column
    held = held[held["id"].argsort()]
    found = held.take(held["id"].searchsorted(rows), mode="clip")
    found[(found["id"] != rows) | (found["token"] != tokens)] = _NONE
    return found


def _parts(id: str) -> tuple[int, int]:
    with suppress(UnknownDecision):
        return ids.read(id)
    return 0, 0


def by_unit(
    session: Session,
    experiment: int,
    units: list[str],
    ends: Floats,
    keys: Sequence[str] | None,
    *,
    round: str | None,
    mark: float,
) -> NDArray[np.void]:
    """Each unit's decision in `round`, or else the one in force at its time in `ends`.

    Decisions with ids above `mark` are a last resort.
    """
    held = np.array(bulk.of_units(session, experiment, units), FOUND)
    found = np.zeros(len(units), FOUND)
    found[held["row"]] = held
    unsure = (np.bincount(held["row"]) > (round is None)).nonzero()[0].tolist()
    if not unsure:
        return found
    turns = lookup.of_units(session, experiment, [units[row] for row in unsure])
    listed = [turn.id for each in turns.values() for turn in each] if keys else []
    entries = lookup.entries(session, experiment, listed)
    owners = {(id, entry.key) for id, given in entries.items() for entry in given}
    for row in unsure:
        choices = [turn for turn in turns.get(units[row], ()) if round in (None, turn.round)]
        # An order that is sent again after the unit's next decision is still one order.
        keyed = [turn for turn in choices if keys and (turn.id, keys[row]) in owners]
        choices = keyed or [turn for turn in choices if turn.id <= mark] or choices
        in_force = [turn for turn in choices if turn.time <= ends[row]] or choices[:1]
        turn = max(reversed(in_force), key=lambda turn: turn.time, default=None)
        found[row] = (row, turn.id, turn.token, turn.time, turn.arm) if turn else _NONE
    return found
