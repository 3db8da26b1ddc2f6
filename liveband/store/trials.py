"""What a trial reads from its log, and its unfinished permuted blocks."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from liveband.store.database import Session
from liveband.store.dialect import Dialect
from liveband.store.schema import blocks, log
from liveband.store.statement import Statement, constant, mine, string


@Statement
def _latest(_: Dialect) -> sa.ClauseElement:
    entries = sa.select(log.c.detail).where(mine(log), log.c.action == string("action"))
    return entries.order_by(log.c.id.desc()).limit(constant(1))


def latest(session: Session, experiment: int, action: str) -> dict[str, Any] | None:
    """The detail of the last log entry with this action."""
    row = session.first(_latest, experiment=experiment, action=action)
    return json.loads(row[0]) if row else None


_read = Statement(lambda dialect: dialect.rows_with(blocks, "stratum", ("stratum", "state")))


def read_blocks(session: Session, experiment: int, strata: Sequence[str]) -> dict[str, Any]:
    rows = session.rows(_read, experiment=experiment, wanted=session.listed(strata))
    return {stratum: json.loads(state) for stratum, state in rows}


@Statement
def _write(dialect: Dialect) -> sa.ClauseElement:
    new = dialect.insert(blocks)
    return new.on_conflict_do_update(  # type: ignore[no-any-return]
        index_elements=["experiment", "stratum"], set_={"state": new.excluded.state}
    )


def write_blocks(session: Session, experiment: int, states: Mapping[str, Any]) -> None:
    """Needs the experiment's lock."""
    for stratum, state in states.items():
        session.run(_write, experiment=experiment, stratum=stratum, state=json.dumps(state))
