"""Copy the tables of one database into another, a page of rows at a time."""

import functools
from collections.abc import Callable, Iterator

import sqlalchemy as sa

from liveband.store import catalog, schema
from liveband.store.database import Session
from liveband.store.schema import allocations, decisions, experiments, rewards
from liveband.store.statement import Row, Statement, constant, head, integer, mine

# Far more ids than other writers can take between our reading the sequence and setting it.
_HEADROOM = 10_000_000


def _key(table: sa.Table) -> sa.Column[object]:
    """The column that tells one experiment's rows apart."""
    (key,) = (column for column in table.primary_key if column.name != "experiment")
    return key


@functools.cache
def _page(table: sa.Table, first: bool) -> Statement:
    key = _key(table)
    later = [] if first else [key > sa.bindparam("after", type_=key.type)]
    rows = sa.select(table).where(mine(table), *later).order_by(key).limit(integer("count"))
    return Statement(lambda _: rows)


def pages(session: Session, table: sa.Table, experiment: int) -> Iterator[list[Row]]:
    """Every column of an experiment's rows, in order."""
    # A row of the other tables can hold a number for each arm, or more.
    count = 5000 if table in (decisions, rewards) else 200
    place = table.c.keys().index(_key(table).name)
    rows = session.rows(_page(table, True), experiment=experiment, count=count)
    while rows:
        yield rows
        after = rows[-1][place]
        rows = session.rows(_page(table, False), experiment=experiment, count=count, after=after)


_experiments = Statement(lambda _: sa.select(experiments).order_by(experiments.c.id))


@Statement
def _extent(postgres: bool) -> sa.ClauseElement:
    def count(table: sa.Table) -> sa.ScalarSelect[int]:
        return sa.select(sa.func.count()).where(mine(table)).scalar_subquery()

    highest = map(head, (decisions, rewards, allocations))
    return sa.select(count(decisions), count(rewards), count(schema.log), *highest)


def extents(session: Session) -> dict[str, Row]:
    """For each experiment: its counts of decisions, rewards and log entries, then its top ids."""
    listed = session.rows(_experiments)
    return {name: session.rows(_extent, experiment=id)[0] for id, name, *_ in listed}


def copy_rows(source: Session, target: Session, copied: Callable[[int], None]) -> None:
    """Experiments get new numbers, and every other id stays. `copied` hears of each page of
    decisions or rewards."""
    for id, *row in source.rows(_experiments):
        names = experiments.c.keys()[1:]
        target.insert(experiments, {}, {n: [value] for n, value in zip(names, row, strict=True)})
        stored = catalog.find(target, row[0])
        assert stored is not None
        for table in schema.metadata.sorted_tables:
            for rows in pages(source, table, id) if "experiment" in table.c else ():
                columns = {
                    name: column
                    for name, column in zip(table.c.keys(), zip(*rows, strict=True), strict=True)
                    if name not in ("experiment", "lease") and column.count(None) < len(column)
                }
                target.insert(table, {"experiment": stored.id}, columns)
                if table in (decisions, rewards):
                    copied(len(rows))


def _last_id() -> sa.ColumnClause[int]:
    return sa.table(schema.ids.name, sa.column("last_value", sa.BigInteger)).c.last_value


_read_sequence = Statement(lambda _: sa.select(_last_id()))


def next_ids_above(session: Session) -> int | None:
    """The id that new rows will exceed; None on SQLite, which counts on from each table's end."""
    return int(session.rows(_read_sequence)[0][0]) if session.postgres else None


@Statement
def _raise_sequence(postgres: bool) -> sa.ClauseElement:
    name = sa.text(f"'{schema.ids.name}'")
    raised = sa.func.setval(name, integer("highest") + constant(_HEADROOM))
    return sa.select(raised).where(_last_id() <= integer("highest"))


def reserve_ids(session: Session, highest: int) -> None:
    """Make every new id exceed `highest`. It never lowers the sequence, and is not rolled back."""
    if session.postgres:
        session.rows(_raise_sequence, highest=highest)


def analyse(session: Session) -> None:
    """PostgreSQL would plan for empty tables until its autovacuum came round."""
    if session.postgres:
        session.cursor.execute(f"ANALYZE {decisions.name}, {rewards.name}, {allocations.name}")


def write_file(session: Session, path: str) -> None:
    """A whole SQLite database as of one moment, as one file that is not in WAL mode."""
    session.cursor.execute("VACUUM INTO ?", [path])


def leave_wal(session: Session) -> None:
    session.cursor.execute("PRAGMA journal_mode = DELETE").fetchall()
