"""Ids that are one person. Each points straight at the id whose decisions stand for them all."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from liveband.store.database import Session
from liveband.store.schema import decisions, links
from liveband.store.statement import Statement, constant, integer, mine, real, string


class Link(NamedTuple):
    unit: str
    person: str
    superseded: float | None  # when the unit's own decision gave way, if it had one


_of_units = Statement(lambda sql: sql.rows_with(links, "unit", Link._fields))
_of_people = Statement(lambda sql: sql.rows_with(links, "person", Link._fields))
_ROW = {"unit": string("old"), "person": string("new"), "superseded": real("time")}
_add = Statement(lambda _: links.insert().values(experiment=integer("experiment"), **_ROW))
_THIS = mine(links) & (links.c.unit == string("old"))
_repoint = Statement(lambda _: links.update().where(_THIS).values(person=string("new")))


def people(session: Session, experiment: int, units: Sequence[str]) -> list[str]:
    """The id that stands for each unit, which is the unit itself unless it is linked."""
    rows = session.rows(_of_units, experiment=experiment, wanted=session.listed(units))
    found = {unit: person for unit, person, _ in rows}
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
    session.run(_add, experiment=experiment, old=link.unit, new=link.person, time=link.superseded)


def superseding(session: Session, experiment: int) -> list[Link]:
    """Those that joined two decisions, oldest first."""
    joined = sa.select(*links.c[*Link._fields]).where(mine(links), links.c.superseded.is_not(None))
    rows = session.rows(joined.order_by(links.c.superseded), experiment=experiment)
    return [Link(*row) for row in rows]


def people_by_arm(session: Session, experiment: int) -> dict[int, int]:
    """How many of those who first drew each arm have another id."""
    people = sa.select(links.c.person).where(mine(links)).distinct().subquery()
    own = mine(decisions) & (decisions.c.unit == people.c.person)
    joined, found = session.dialect.looked_up(people, decisions, own)
    counted = sa.select(found.c.arm, sa.func.count()).select_from(joined)
    first = counted.where(found.c.turn == constant(0)).group_by(found.c.arm)
    return dict(session.rows(first, experiment=experiment))
