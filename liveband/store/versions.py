"""When each configuration of an experiment came into force."""

import sqlalchemy as sa

from liveband.store.database import Session
from liveband.store.schema import log
from liveband.store.statement import Row, Statement, mine


@Statement
def _dated(postgres: bool) -> sa.ClauseElement:
    columns = sa.select(log.c.time, log.c.config)
    return columns.where(mine(log), log.c.config.is_not(None)).order_by(log.c.id)


def dated(session: Session, experiment: int) -> list[Row]:
    """The time and the JSON of each, oldest first."""
    return session.rows(_dated, experiment=experiment)
