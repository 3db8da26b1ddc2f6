"""Every experiment at once, each with a small stored result. They are kept among the summaries."""

from typing import NamedTuple

import sqlalchemy as sa

from liveband.store import ledgers
from liveband.store.database import Session
from liveband.store.dialect import Dialect
from liveband.store.schema import decisions, experiments, rewards, summaries
from liveband.store.statement import Statement, constant, integer, string


class Found(NamedTuple):
    id: int
    name: str
    config: str
    stamp: int
    decision: int  # the ledger's last ids
    reward: int
    state: bytes | None


def _last(table: sa.Table, ledger: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
    highest = sa.select(sa.func.max(table.c.id)).where(table.c.experiment == ledger)
    return sa.func.coalesce(highest.scalar_subquery(), constant(0))


@Statement
def _everything(_: Dialect) -> sa.ClauseElement:
    id = experiments.c.id
    stored = (summaries.c.experiment == id) & (summaries.c.recipe == string("recipe"))
    columns = *experiments.c["id", "name", "config", "stamp"], _last(decisions, id)
    rows = sa.select(*columns, _last(rewards, id), summaries.c.state)
    return rows.select_from(experiments.outerjoin(summaries, stored))


def everything(session: Session, recipe: str) -> list[Found]:
    return list(map(Found._make, session.rows(_everything, recipe=recipe)))


@Statement
def _last_readings(_: Dialect) -> sa.ClauseElement:
    id = experiments.c.id
    return sa.select(id, _last(rewards, id + integer("offset")))


def last_readings(session: Session, place: int) -> dict[int, int]:
    """By experiment: the last id in the ledger of its metric at this place, or 0."""
    return dict(session.rows(_last_readings, offset=ledgers.number(0, place)))
