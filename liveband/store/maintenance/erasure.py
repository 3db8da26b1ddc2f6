"""The only statements that take anything out of the ledger."""

import re
import time
from collections.abc import Sequence

import sqlalchemy as sa

from liveband.store import ledgers, schema
from liveband.store.database import Database, Session
from liveband.store.dialect import Dialect
from liveband.store.schema import allocations, decisions, experiments, links, log, rewards
from liveband.store.statement import Statement, integer, mine, string

_LARGE = (decisions, rewards, allocations)
_ROWS_AT_ONCE = 10_000


def unlist(session: Session, experiment: int) -> None:
    """The experiment is gone at once. Its number is never used again; `sweep` takes its rows."""
    session.run(experiments.delete().where(experiments.c.id == experiment))


def unlisted(session: Session, tables: Sequence[sa.Table] = (decisions, rewards)) -> set[int]:
    """The numbers of deleted experiments' ledgers that still have rows in these tables."""
    owners = set()
    for column in (table.c.experiment for table in tables):
        owner, following = 0, sa.select(sa.func.min(column)).where(column > integer("after"))
        while (owner := session.rows(following, after=owner)[0][0]) is not None:
            owners.add(owner)
    # Read second, so that an experiment which is created meanwhile is not taken for deleted.
    listed = {id for (id,) in session.rows(sa.select(experiments.c.id))}
    return {owner for owner in owners if ledgers.experiment_of(owner) not in listed}


def _delete_some(table: sa.Table) -> sa.Delete:
    doomed = table.delete().where(mine(table))
    if table not in _LARGE:
        return doomed
    rows = table.alias()
    page = (
        sa.select(rows.c.id).where(mine(rows)).order_by(rows.c.id).limit(_ROWS_AT_ONCE).subquery()
    )
    return doomed.where(table.c.id <= sa.select(sa.func.max(page.c.id)).scalar_subquery())


def sweep(database: Database) -> None:
    """Remove the rows of deleted experiments, in short transactions, so that others go on."""
    with database.read() as session:
        deleted = unlisted(session, schema.OF_EXPERIMENTS)
    for experiment in deleted:
        deadline = time.monotonic() + min(database.timeout, 2)
        with database.read() as session:
            while session.is_being_written(experiment) and time.monotonic() < deadline:
                time.sleep(0.01)
        for table in schema.OF_EXPERIMENTS:
            while True:
                with database.write() as session:
                    if not session.run(_delete_some(table), experiment=experiment):
                        break
                time.sleep(0.003)  # long enough for a waiting writer to take its turn


def clear_units(session: Session, experiment: int, decision_ids: Sequence[int]) -> None:
    one = decisions.update().where(mine(decisions), decisions.c.id == integer("decision"))
    clear = Statement(lambda _: one.values(unit=sa.null(), turn=sa.null(), context=sa.null()))
    for decision in decision_ids:
        session.run(clear, experiment=experiment, decision=decision)


def unlink(session: Session, experiment: int, units: Sequence[str]) -> int:
    """Remove the links of these ids, and return how many there were."""
    theirs = Statement(lambda _: links.delete().where(mine(links), links.c.unit == string("id")))
    return sum(session.run(theirs, experiment=experiment, id=unit) for unit in units)


@Statement
def _rename_key(_: Dialect) -> sa.ClauseElement:
    given = rewards.alias()
    ids = sa.select(given.c.id).where(mine(given), given.c.decision == integer("of_decision"))
    theirs = (mine(rewards), rewards.c.id.in_(ids), rewards.c.key == string("old"))
    return rewards.update().where(*theirs).values(key=string("new"))


def rename_key(session: Session, experiment: int, decision: int, old: str, new: str) -> None:
    session.run(_rename_key, experiment=experiment, of_decision=decision, old=old, new=new)


def reword(session: Session, experiment: int, pattern: re.Pattern[str], blank: str) -> int:
    """Blank the pattern out of the reasons in the log, and return how many had it."""
    given = sa.select(log.c.id, log.c.reason).where(mine(log), log.c.reason.is_not(None))
    found = [row for row in session.rows(given, experiment=experiment) if pattern.search(row[1])]
    for entry, reason in found:
        this = log.update().where(mine(log), log.c.id == entry)
        session.run(this.values(reason=pattern.sub(blank, reason)), experiment=experiment)
    return len(found)
