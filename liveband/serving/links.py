"""Two ids are one person: whose decision stands, and which decision an event belongs to."""

from collections.abc import Sequence

from liveband.store import links, lookup
from liveband.store.database import Session
from liveband.store.links import Link


def are_joined(session: Session, experiment: int, old: str, new: str) -> bool:
    return len(set(links.people(session, experiment, [old, new]))) == 1


def join(session: Session, experiment: int, old: str, new: str, now: float) -> None:
    """Needs the experiment's lock. The choice never looks at an arm or a reward."""
    people = links.people(session, experiment, [old, new])
    if people[0] == people[1]:
        return
    held = lookup.of_units(session, experiment, people)
    if held:
        first = min(held, key=lambda person: (held[person][0].time, held[person][0].id))
    else:
        # Both may be outside the exposure, which goes by this id. An account that is known from
        # another device keeps its place, and otherwise the visit goes on as it began.
        first = people[1] if people[1] != new else people[0]
    (other,) = set(people) - {first}
    links.add(session, experiment, Link(other, first, now if other in held else None))


def credited(
    session: Session,
    ledger: int,
    units: Sequence[str],
    times: Sequence[float | None],
    keys: Sequence[str | None],
) -> list[str]:
    """For each event, the id whose decisions it belongs to.

    A superseded decision keeps what happened before the link, whenever that is reported, and its
    orders, however often they are sent.
    """
    people = links.people(session, ledger, units)
    linked = links.to_people(session, ledger, people).values()
    superseded = {one.unit: one for own in linked for one in own if one.superseded is not None}
    if not superseded:
        return people
    turns = lookup.of_units(session, ledger, list(superseded)) if any(keys) else {}
    owners = {turn.id: superseded[unit] for unit, own in turns.items() for turn in own}
    ordered_by = {
        (owners[id].person, entry.key): owners[id].unit
        for id, entries in lookup.entries(session, ledger, list(owners)).items()
        for entry in entries
        if entry.key is not None
    }
    for row, (unit, time, key) in enumerate(zip(units, times, keys, strict=True)):
        linked_at = superseded[unit].superseded if unit in superseded else None
        earlier = linked_at is not None and time is not None and time < linked_at
        people[row] = ordered_by.get((people[row], key or ""), unit if earlier else people[row])
    return people


def all_ids(session: Session, experiment: int, units: Sequence[str]) -> dict[str, list[str]]:
    """Every id of each unit's person, starting with the one that stands for them."""
    people = links.people(session, experiment, units)
    linked = links.to_people(session, experiment, people)
    return {
        unit: [person, *(link.unit for link in linked.get(person, ()))]
        for unit, person in zip(units, people, strict=True)
    }


def decisions_of(
    session: Session, experiment: int, units: Sequence[str]
) -> dict[str, list[lookup.Logged]]:
    """As `lookup.of_units`, with the decisions of each unit's other ids too."""
    ids = all_ids(session, experiment, units)
    held = lookup.of_units(session, experiment, [id for own in ids.values() for id in own])
    return {unit: [turn for id in own for turn in held.get(id, ())] for unit, own in ids.items()}
