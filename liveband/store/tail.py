"""Where an experiment's ledger ends."""

from typing import NamedTuple

import sqlalchemy as sa

from liveband.store.database import Marks, Session
from liveband.store.dialect import Dialect
from liveband.store.schema import allocations, decisions, experiments, rewards
from liveband.store.statement import (
    Statement,
    head,
    integer,
    mine,
)


class Heads(NamedTuple):
    stamp: int
    marks: Marks
    allocation: int | None  # the newest one's id, chances and lease
    chances: bytes | None
    lease: bytes | None


@Statement
def _heads(_: Dialect) -> sa.ClauseElement:
    newest = mine(allocations) & (allocations.c.id == head(allocations))
    shared = (allocations.c.id, allocations.c.chances, allocations.c.lease)
    return (
        sa.select(experiments.c.stamp, head(decisions), head(rewards), *shared)
        .select_from(experiments.outerjoin(allocations, newest))
        .where(experiments.c.id == integer("experiment"))
    )


def heads(session: Session, experiment: int) -> Heads | None:
    row = session.first(_heads, experiment=experiment)
    return Heads(row[0], Marks(row[1], row[2]), *row[3:]) if row else None
