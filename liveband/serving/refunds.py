"""A refund belongs with its order, whichever of the visitor's decisions is in force by then."""

import math
from collections.abc import Sequence

from liveband.evidence import scoring
from liveband.evidence.scoring import Entry
from liveband.serving import links
from liveband.serving.attribution import Targets
from liveband.store import lookup
from liveband.store.database import Session

# Amounts are decimal, so refunds in parts can exceed their order by a rounding error.
_ROUNDING = 1e-9


def offsets(entries: Sequence[Entry], amount: float) -> bool:
    """Whether the amount is negative, and takes back no more than these rewards add up to."""
    earned = scoring.score(entries, math.inf, binary=False).value if entries else 0.0
    return 0 < -amount <= earned + _ROUNDING * max((abs(e.value) for e in entries), default=0)


def to_orders(
    session: Session,
    experiment: int,
    found: Targets,
    amounts: Sequence[float],
    keys: Sequence[str | None],
) -> Targets:
    """Move each refund that its decision cannot cover to the unit's latest one that can.

    Otherwise the arm that stands in during a pause would pay for the paused arm's refunds, and
    so would the arm that stands after a link.
    """
    refunds = [row for row, amount in enumerate(amounts) if amount < 0 and keys[row] is not None]
    if not refunds:
        return found
    units = lookup.unpinned(session, experiment, [found.decisions[row] for row in refunds])
    held = links.decisions_of(session, experiment, list(units.values()))
    ids = [turn.id for turns in held.values() for turn in turns]
    entries = {id: list[Entry]() for id in ids} | lookup.entries(session, experiment, ids)

    def has_key(id: int, row: int) -> bool:
        return any(entry.key == keys[row] for entry in entries[id])

    def add(id: int, row: int) -> None:
        if not has_key(id, row):
            entries[id].append(Entry(amounts[row], 0.0, keys[row]))

    for row, id in enumerate(found.decisions):
        if id in entries and amounts[row] > 0:
            add(id, row)
    moved = Targets(list(found.decisions), list(found.times), list(found.arms))
    for row in refunds:
        if (own := found.decisions[row]) in units:
            turns = sorted(held.get(units[own], []), key=lambda turn: (turn.id != own, -turn.id))
            sent_before = [turn for turn in turns if has_key(turn.id, row)]
            covering = [turn for turn in turns if offsets(entries[turn.id], amounts[row])]
            for turn in (sent_before + covering)[:1]:
                moved.decisions[row], moved.times[row] = turn.id, turn.time
                moved.arms[row] = turn.arm
                add(turn.id, row)
    return moved
