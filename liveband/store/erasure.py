"""The only statements that take anything out of the ledger."""

import functools
import time
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from liveband.store import locks, schema
from liveband.store.database import Database, Session
from liveband.store.schema import allocations, decisions, experiments, log, rewards
from liveband.store.sqlite import Sqlite
from liveband.store.statement import Row, Statement, among, constant, integer, mine, span, string

_LARGE = (decisions, rewards, allocations)
_ROWS_PER_DELETE = 10_000
_TABLES = [table for table in schema.metadata.sorted_tables if "experiment" in table.c]

_unlist = Statement(lambda _: experiments.delete().where(experiments.c.id == integer("experiment")))


def unlist(session: Session, experiment: int) -> None:
    """The experiment is gone at once. Its number is never used again; `sweep` takes its rows."""
    session.run(_unlist, experiment=experiment)


@functools.cache
def _next_owner(table: sa.Table) -> Statement:
    owner = table.c.experiment
    return Statement(lambda _: sa.select(sa.func.min(owner)).where(owner > integer("after")))


_listed = Statement(lambda _: sa.select(experiments.c.id))


def unlisted(session: Session, tables: Sequence[sa.Table] = (decisions, rewards)) -> set[int]:
    """The numbers of deleted experiments that still have rows in these tables."""
    owners = set()
    for table in tables:
        owner = 0
        while (owner := session.rows(_next_owner(table), after=owner)[0][0]) is not None:
            owners.add(owner)
    # Read second, so that an experiment which is created meanwhile is not taken for deleted.
    return owners - {id for (id,) in session.rows(_listed)}


@functools.cache
def _delete_some(table: sa.Table) -> Statement:
    doomed = table.delete().where(mine(table))
    if table in _LARGE:
        rows = table.alias()
        first = sa.select(rows.c.id).where(mine(rows)).order_by(rows.c.id)
        page = first.limit(constant(_ROWS_PER_DELETE)).subquery()
        doomed = doomed.where(table.c.id <= sa.select(sa.func.max(page.c.id)).scalar_subquery())
    return Statement(lambda _: doomed)


def sweep(database: Database) -> None:
    """Remove the rows of deleted experiments, in short transactions, so that others go on."""
    with database.read() as session:
        deleted = unlisted(session, _TABLES)
    for experiment in deleted:
        _await_writers(database, experiment)
        for table in _TABLES:
            while True:
                with database.write() as session:
                    if not session.run(_delete_some(table), experiment=experiment):
                        break
                time.sleep(0.003)  # long enough for a waiting writer to take its turn


def _await_writers(database: Database, experiment: int) -> None:
    """On PostgreSQL, a call that began before the deletion can commit after it."""
    deadline = time.monotonic() + min(database.timeout, 2)
    while database.postgres and time.monotonic() < deadline:
        with database.read() as session:
            if session.rows(locks.lowest_announced, experiment=experiment)[0][0] is None:
                return
        time.sleep(0.01)


@Statement
def _clear_units(postgres: bool) -> sa.ClauseElement:
    theirs = decisions.update().where(mine(decisions), among(decisions.c.id, "ids", postgres))
    return theirs.values(unit=sa.null(), turn=sa.null())


def clear_units(session: Session, experiment: int, decision_ids: Sequence[int]) -> None:
    session.run(_clear_units, experiment=experiment, ids=session.listed(decision_ids))


@Statement
def _keys(postgres: bool) -> sa.ClauseElement:
    columns = sa.select(rewards.c.id, rewards.c.decision, rewards.c.key)
    page = columns.where(mine(rewards), span(rewards.c.id)).order_by(rewards.c.id)
    return page.limit(constant(20_000))


def keys(database: Database, experiment: int, upto: int) -> Iterator[tuple[int, str]]:
    """The decision and the key of each reward that has one."""
    after = 0
    while True:
        with database.read() as session:
            rows = session.rows(_keys, experiment=experiment, after=after, upto=upto)
        if not rows:
            return
        yield from ((decision, key) for _, decision, key in rows if key is not None)
        after = rows[-1][0]


@Statement
def _rename_key(postgres: bool) -> sa.ClauseElement:
    given = rewards.alias()
    ids = sa.select(given.c.id).where(mine(given), given.c.decision == integer("of_decision"))
    theirs = (mine(rewards), rewards.c.id.in_(ids), rewards.c.key == string("old"))
    return rewards.update().where(*theirs).values(key=string("new"))


def rename_key(session: Session, experiment: int, decision: int, old: str, new: str) -> None:
    session.run(_rename_key, experiment=experiment, of_decision=decision, old=old, new=new)


@Statement
def _reasons(postgres: bool) -> sa.ClauseElement:
    return sa.select(log.c.id, log.c.reason).where(mine(log), log.c.reason.is_not(None))


def reasons(session: Session, experiment: int) -> list[Row]:
    """The id and the reason of each log entry that has one."""
    return session.rows(_reasons, experiment=experiment)


@Statement
def _reword(postgres: bool) -> sa.ClauseElement:
    return log.update().where(mine(log), log.c.id == integer("entry")).values(reason=string("new"))


def reword(session: Session, experiment: int, entry: int, reason: str) -> None:
    session.run(_reword, experiment=experiment, entry=entry, new=reason)


def wipe(database: Database) -> None:
    """Get rid of the old bytes of changed rows, as far as the database allows."""
    if not isinstance(database, Sqlite):
        with database.unhurried() as session:
            # The planner's statistics hold samples of each column.
            session.cursor.execute(f"VACUUM (ANALYZE) {decisions.name}, {rewards.name}, {log.name}")
        return
    with database.exclusive() as session:
        # secure_delete misses the copies that page splits leave in the gaps of pages.
        session.cursor.execute("VACUUM")
    deadline = time.monotonic() + database.timeout
    while not _empty_wal(database):
        if time.monotonic() > deadline:
            raise database.unavailable("a long read keeps old pages in the -wal file")
        time.sleep(0.05)


def _empty_wal(database: Sqlite) -> bool:
    with database.exclusive() as session:
        # Writers wait for as long as we do, so give way to a reader quickly.
        session.cursor.execute("PRAGMA busy_timeout = 50")
        try:
            return not session.cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
        finally:
            session.cursor.execute(f"PRAGMA busy_timeout = {int(database.timeout * 1000)}")
