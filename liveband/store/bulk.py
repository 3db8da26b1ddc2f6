"""The queries behind loading and exporting files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from liveband.errors import StoreUnavailable
from liveband.store import outcomes
from liveband.store.database import Database, Session
from liveband.store.schema import imports
from liveband.store.statement import Row, Statement, mine
from liveband.store.tail import Marks

_DECIDED = ("id", "token", "time", "arm", "allocation", "probability")
_OF_UNIT = ("unit", "pinned", "round", "stratum")
_EARNED = ("value", "at", "key", "revision")
LEDGER = (*_DECIDED, *_OF_UNIT, *_EARNED)
_SCAN = 20_000
_CACHE_KIB = 64_000


@contextmanager
def roomy(database: Database) -> Iterator[None]:
    """Let SQLite keep the index of a million units in memory, since a load reads all over it."""
    if database.postgres:
        yield
        return
    with database.read() as session:
        ((usual,),) = session.cursor.execute("PRAGMA cache_size").fetchall()
        session.cursor.execute(f"PRAGMA cache_size = {-_CACHE_KIB}")
    try:
        yield
    finally:
        if usual != -_CACHE_KIB:  # else another thread's load will restore it
            with suppress(StoreUnavailable), database.read() as session:
                session.cursor.execute(f"PRAGMA cache_size = {usual}")


@Statement
def _ledger(postgres: bool) -> sa.ClauseElement:
    return outcomes.page_with_rewards((*_DECIDED, *_OF_UNIT), _EARNED, postgres)


_tokens = Statement(lambda _: outcomes.page("id", "token"))
_units = Statement(lambda _: outcomes.page("id", "unit"))


def _pages(
    database: Database, statement: Statement, experiment: int, upto: Marks, count: int
) -> Iterator[list[Row]]:
    """No connection is held between pages, since a long reader makes SQLite's log grow."""
    limits = {"after": 0, "upto": upto.decision, "reward_mark": upto.reward, "count": count}
    while True:
        with database.read() as session:
            rows = session.rows(statement, experiment=experiment, **limits)
        if not rows:
            return
        rows.sort(key=lambda row: row[0])
        yield rows
        limits["after"] = rows[-1][0]


def ledger(database: Database, experiment: int, upto: Marks, count: int) -> Iterator[list[Row]]:
    """Rows of LEDGER: each decision with its first reward, and again with its second."""
    return _pages(database, _ledger, experiment, upto, count)


def tokens(database: Database, experiment: int, upto: Marks) -> Iterator[list[Row]]:
    """Each decision's id and token."""
    return _pages(database, _tokens, experiment, upto, _SCAN)


def units(database: Database, experiment: int, upto: Marks) -> Iterator[list[str]]:
    for rows in _pages(database, _units, experiment, upto, _SCAN):
        yield [unit for _, unit in rows if unit]


@Statement
def _loads(postgres: bool) -> sa.ClauseElement:
    return sa.select(imports.c.digest, imports.c.rows_done).where(mine(imports))


def loads(session: Session, experiment: int) -> dict[str, int]:
    """What `note_load` stored."""
    return dict(session.rows(_loads, experiment=experiment))


def note_load(session: Session, experiment: int, digest: str, number: int) -> None:
    """Raises Raced if the digest is there already."""
    session.insert(imports, {"experiment": experiment}, {"digest": [digest], "rows_done": [number]})
