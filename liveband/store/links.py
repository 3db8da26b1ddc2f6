"""Ids that are one person. Each points straight at the id whose decisions stand for them all."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from liveband.store.database import Session
from liveband.store.schema import decisions, links
from liveband.store.statement import Row, Statement, constant, integer, mine, real, string


class Link(NamedTuple):
    unit: str
    person: str
    superseded: float | None  # when the unit's own decision gave way, if it had one
    used: float | None = None  # when a choice or a reward first went through it


_of_units = Statement(lambda sql: sql.rows_with(links, "unit", Link._fields))
_of_people = Statement(lambda sql: sql.rows_with(links, "person", Link._fields))
_ROW = {"unit": string("old"), "person": string("new"), "superseded": real("time")}
_add = Statement(
    lambda _: links.insert().values(experiment=integer("experiment"), used=real("first"), **_ROW)
)
_THIS = mine(links) & (links.c.unit == string("old"))
_repoint = Statement(lambda _: links.update().where(_THIS).values(person=string("new")))
_use = Statement(lambda _: links.update().where(_THIS).values(used=real("time")))


def people(session: Session, experiment: int, units: Sequence[str]) -> list[str]:
    """The id that stands for each unit, which is the unit itself unless it is linked."""
    rows = session.rows(_of_units, experiment=experiment, wanted=session.listed(units))
    found = {unit: person for unit, person, *_ in rows}
    return [found.get(unit, unit) for unit in units]


def to_people(session: Session, experiment: int, people: Sequence[str]) -> dict[str, list[Link]]:
    """The links of those people who have any."""
    found: dict[str, list[Link]] = {}
    for row in session.rows(_of_people, experiment=experiment, wanted=session.listed(people)):
        found.setdefault(row[1], []).append(Link(*row))
    return found


def add(session: Session, experiment: int, link: Link) -> None:
    """The ids that pointed at the link's unit follow it. Needs the experiment's lock."""
    for follower in to_people(session, experiment, [link.unit]).get(link.unit, ()):
        session.run(_repoint, experiment=experiment, old=follower.unit, new=link.person)
    times = {"time": link.superseded, "first": link.used}
    session.run(_add, experiment=experiment, old=link.unit, new=link.person, **times)


def first_uses(session: Session, experiment: int, times: Mapping[str, float]) -> dict[str, float]:
    """Of the times at which some ids are used, those that are a link's earliest so far."""
    rows = session.rows(_of_units, experiment=experiment, wanted=session.listed(list(times)))
    return {unit: times[unit] for unit, *_, used in rows if used is None or times[unit] < used}


def note_uses(session: Session, experiment: int, times: Mapping[str, float]) -> None:
    """In one order, so that two writers cannot wait for each other."""
    for unit in sorted(times):
        session.run(_use, experiment=experiment, old=unit, time=times[unit])


def superseding(session: Session, experiment: int) -> list[Link]:
    """Those that joined two decisions, oldest first."""
    joined = sa.select(*links.c[*Link._fields]).where(mine(links), links.c.superseded.is_not(None))
    rows = session.rows(joined.order_by(links.c.superseded), experiment=experiment)
    return [Link(*row) for row in rows]


def first_decisions(session: Session, experiment: int) -> list[Row]:
    """Of each person who has another id: its id, time and arm, and when a link was first used."""
    used = sa.func.min(links.c.used).label("used")
    people = sa.select(links.c.person, used).where(mine(links)).group_by(links.c.person).subquery()
    own = mine(decisions) & (decisions.c.unit == people.c.person)
    joined, found = session.dialect.looked_up(people, decisions, own)
    rows = sa.select(*found.c["id", "time", "arm"], people.c.used).select_from(joined)
    return session.rows(rows.where(found.c.turn == constant(0)), experiment=experiment)
