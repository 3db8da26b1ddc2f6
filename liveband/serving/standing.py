"""Where a unit stands in an experiment, found out without enrolling it."""

from collections.abc import Sequence
from itertools import compress

from liveband.config.audience import arms_of
from liveband.serving import exposure, stand_ins
from liveband.serving.handle import Handle
from liveband.store import links, lookup
from liveband.store.database import Session
from liveband.store.lookup import Logged


def in_force(handle: Handle, session: Session, units: Sequence[str]) -> list[Logged | None]:
    """Each unit's decision, if it has one."""
    view = handle.reload()
    people = links.people(session, view.id, units)
    held, lineup = lookup.of_units(session, view.id, people), view.config.lineup
    return [stand_ins.in_force(lineup, held[one]) if one in held else None for one in people]


def left_out(
    handle: Handle, session: Session, units: Sequence[str], rows: Sequence[int]
) -> set[int]:
    """Of the rows of units without a decision, those that `exposure` or `within` keeps out."""
    if not rows or not handle.view.screens:
        return set()
    undecided = [units[row] for row in rows]
    return set(compress(rows, _kept_out(handle.for_metric(None), session, undecided)))


def _kept_out(handle: Handle, session: Session, units: Sequence[str]) -> list[bool]:
    view = handle.reload()
    settings = view.config.settings
    people = links.people(session, view.id, units) if view.config.lineup.linked else units
    found = [place >= settings.exposure for place in exposure.places(handle.name, people)]
    for name in settings.within:
        outer, wanted = handle.other(name), arms_of(settings.within, name)
        outside = _kept_out(outer, session, units)
        for row, turn in enumerate(in_force(outer, session, units)):
            found[row] |= str(outer.view.names[turn.arm]) not in wanted if turn else outside[row]
    return found
