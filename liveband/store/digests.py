"""Every experiment at once, each with a small stored result. They are kept among the summaries."""

from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from liveband.evidence.arrays import Floats
from liveband.store import ledgers
from liveband.store.database import Session
from liveband.store.dialect import Dialect
from liveband.store.schema import decisions, experiments, log, rewards, summaries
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


@Statement
def _first_rows(dialect: Dialect) -> sa.ClauseElement:
    id, others = experiments.c.id, decisions.alias()
    ids = sa.select(others.c.id).where(others.c.experiment == id).order_by(others.c.id)
    few = ids.limit(integer("one")).offset(integer("most")).scalar_subquery().is_(None)
    first_entry = (log.c.experiment == id) & (log.c.id == constant(1))
    joined, created = dialect.looked_up(experiments, log, first_entry)
    joined, made = dialect.looked_up(joined, decisions, decisions.c.experiment == id)
    own = (rewards.c.experiment == id) & (rewards.c.decision == made.c.id)
    joined, earned = dialect.looked_up(joined, rewards, own)
    from_a_file = made.c.allocation.is_(None) | made.c.pinned.is_not(None)
    unusual = from_a_file | (made.c.time < created.c.time) | (earned.c.revision > constant(0))
    columns = id, *made.c["arm", "time"], sa.cast(unusual, sa.Integer)
    rows = sa.select(*columns, *earned.c["value", "at", "received"]).select_from(joined)
    return rows.where(few, made.c.id + constant(0) > constant(0)).order_by(id, made.c.id)


def first_rows(session: Session, most: int) -> Floats:
    """Columns for the decisions of every experiment that has at `most` so many, in order.

    They are its experiment, arm and time; 1 if it came from a file or its reward was revised; and
    that reward's value, time and time of recording. NaN stands for none.
    """
    return np.array(session.rows(_first_rows, one=1, most=most), dtype=float).reshape(-1, 7).T
