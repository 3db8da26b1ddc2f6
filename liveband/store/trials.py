"""What a trial reads from its log, and its unfinished permuted blocks."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from liveband.store.database import Session
from liveband.store.schema import blocks, log
from liveband.store.statement import Statement, among, constant, mine, string


@Statement
def _latest(postgres: bool) -> sa.ClauseElement:
    entries = sa.select(log.c.detail).where(mine(log), log.c.action == string("action"))
    return entries.order_by(log.c.id.desc()).limit(constant(1))


def latest(session: Session, experiment: int, action: str) -> dict[str, Any] | None:
    """The detail of the last log entry with this action."""
    row = session.first(_latest, experiment=experiment, action=action)
    return json.loads(row[0]) if row else None


def _of_strata(postgres: bool) -> sa.ColumnElement[bool]:
    return mine(blocks) & among(blocks.c.stratum, "strata", postgres)


_read = Statement(lambda pg: sa.select(blocks.c.stratum, blocks.c.state).where(_of_strata(pg)))
_delete = Statement(lambda pg: blocks.delete().where(_of_strata(pg)))


def read_blocks(session: Session, experiment: int, strata: Sequence[str]) -> dict[str, Any]:
    rows = session.rows(_read, experiment=experiment, strata=session.listed(strata))
    return {stratum: json.loads(state) for stratum, state in rows}


def write_blocks(session: Session, experiment: int, states: Mapping[str, Any]) -> None:
    """Needs the experiment's lock."""
    session.run(_delete, experiment=experiment, strata=session.listed(list(states)))
    columns = {"stratum": list(states), "state": list(map(json.dumps, states.values()))}
    session.insert(blocks, {"experiment": experiment}, columns)
