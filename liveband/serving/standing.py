"""Where a unit stands in an experiment, found out without enrolling it."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress

from liveband.config.audience import Within, arms_of
from liveband.serving import exposure, nesting, stand_ins
from liveband.serving.handle import Handle, View
from liveband.store import links, lookup
from liveband.store.database import Session
from liveband.store.lookup import Logged


def in_force(handle: Handle, session: Session, units: Sequence[str]) -> list[Logged | None]:
    """Each unit's decision, if it has one."""
    view = handle.reload()
    people = links.people(session, view.id, units)
    held, lineup = lookup.of_units(session, view.id, people), view.config.lineup
    return [stand_ins.in_force(lineup, held[one]) if one in held else None for one in people]


def assigned(handle: Handle, session: Session, unit: str) -> Logged | None:
    """Its decision, unless it has since left the arms that the experiment is within."""
    (held,) = in_force(handle, session, [unit])
    left = held and not held.pinned and _off_their_arms(handle, session, [unit])[0]
    return None if left else held


def left_out(
    handle: Handle, session: Session, units: Sequence[str], rows: Sequence[int]
) -> set[int]:
    """Of the rows of units without a decision, those that `exposure` or `within` keeps out."""
    if not rows or not handle.view.screens:
        return set()
    whole, undecided = handle.for_metric(None), [units[row] for row in rows]
    off, unexposed = (test(whole, session, undecided) for test in (_off_their_arms, _unexposed))
    return {*compress(rows, off), *compress(rows, unexposed)}


def after_leaving(
    handle: Handle, session: Session, decisions: Sequence[int], times: Sequence[float | None]
) -> set[int]:
    """The places of those events that happened after the decision's unit had left."""
    if not handle.view.nested:
        return set()
    whole = handle.for_metric(None)
    visitors = lookup.unpinned(session, whole.id, decisions)
    units = list(set(visitors.values()))
    if not units or not (gone := list(compress(units, _off_their_arms(whole, session, units)))):
        return set()
    since = _left_at(whole, session, gone)
    return {
        row
        for row, (decision, time) in enumerate(zip(decisions, times, strict=True))
        if (unit := visitors.get(decision)) in since and (time is None or time >= since[unit])
    }


def outer_arms(handle: Handle) -> Iterator[tuple[Handle, set[int]]]:
    """Each experiment that it is within, at any depth, with the places of the arms that will do."""
    within = handle.settings.within
    for name in within:
        outer = handle.other(name)
        yield outer, _wanted(outer.reload(), within, name)
        yield from outer_arms(outer)


def _wanted(outer: View, within: Within, name: str) -> set[int]:
    return {place for arm, place in outer.config.places.items() if arm in arms_of(within, name)}


def _left_at(handle: Handle, session: Session, units: list[str]) -> dict[str, float]:
    """The last change or link that can have moved each of these out."""
    changes = list(nesting.evictions(session, handle.name))
    times = {unit: list(changes) for unit in units}
    for outer, _ in outer_arms(handle):
        people = links.people(session, outer.id, units)
        linked = links.to_people(session, outer.id, people)
        for unit, person in zip(units, people, strict=True):
            own = (link.superseded for link in linked.get(person, ()))
            times[unit] += [time for time in own if time is not None]
    return {unit: max(own, default=math.inf) for unit, own in times.items()}


def _unexposed(handle: Handle, session: Session, units: Sequence[str]) -> list[bool]:
    config = handle.view.config
    people = links.people(session, handle.id, units) if config.lineup.linked else units
    return [place >= config.settings.exposure for place in exposure.places(handle.name, people)]


def _off_their_arms(handle: Handle, session: Session, units: Sequence[str]) -> list[bool]:
    """Who is sure to be kept out by `within`, whatever the outer experiments would draw now."""
    within, found = handle.reload().config.settings.within, [False] * len(units)
    for name in within:
        outer = handle.other(name)
        served = list(_may_be_served(outer, session, units))
        wanted = _wanted(outer.view, within, name)
        found = [off or wanted.isdisjoint(arms) for off, arms in zip(found, served, strict=True)]
    return found


def _may_be_served(
    handle: Handle, session: Session, units: Sequence[str]
) -> Iterator[Sequence[int]]:
    """The arms that `choose` could give each unit; none if it takes no part."""
    held, off = in_force(handle, session, units), _off_their_arms(handle, session, units)
    view, unexposed = handle.view, _unexposed(handle, session, units)
    for row, turn in enumerate(held):
        pinned = turn and turn.pinned
        if off[row] and not pinned:
            yield []
        elif view.config.lineup.rollout is not None:
            yield [view.config.lineup.rollout]
        elif turn and (pinned or turn.arm in view.config.active):
            yield [turn.arm]
        elif not turn and unexposed[row]:
            yield []
        else:
            yield view.offered if view.enrols else [view.unlogged]
