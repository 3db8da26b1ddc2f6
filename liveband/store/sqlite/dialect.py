"""SQLite's SQL, and how lists and batches of rows are passed to it."""

import functools
import itertools
import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from liveband.store import schema
from liveband.store.database import Session
from liveband.store.dialect import Condition, Dialect
from liveband.store.sqlite import wiping
from liveband.store.statement import Statement, constant, head, integer, listed, mine, string

_ROWS_PER_INSERT = 100
_NOTE_ID = "liveband_note_id"


class SqliteDialect(Dialect):
    compiler = sqlite.dialect(paramstyle="qmark")  # binding by name is four times as slow

    def insert(self, table: sa.Table) -> Any:
        return sqlite.insert(table)

    def append_if(
        self,
        table: sa.Table,
        values: Mapping[str, Any],
        *conditions: Condition,
        tell_id: bool = True,
    ) -> sa.ClauseElement:
        # Faster than INSERT ... SELECT, which SQLite stages in a table. A NULL id is ignored.
        id = sa.select(head(table) + constant(1)).where(*conditions).scalar_subquery()
        noted = sa.Function[int](_NOTE_ID, integer("call"), id) if tell_id else id
        row = table.insert().values(experiment=integer("experiment"), id=noted, **values)
        return row.inline().prefix_with("OR IGNORE")

    def listed_rows(self, types: Mapping[str, Any]) -> sa.FromClause:
        return sa.table("listed")  # `with_rows` defines it

    def append_all_if(
        self,
        table: sa.Table,
        rows: sa.FromClause,
        values: Mapping[str, Any],
        *conditions: Condition,
    ) -> sa.ClauseElement:
        # SQLite reads all that it needs of a table before it inserts into it.
        first = sa.select(sa.Function[int](_NOTE_ID, integer("call"), head(table) + constant(1)))
        id = first.scalar_subquery() + listed("place")
        row = sa.select(integer("experiment"), id, *values.values()).select_from(rows)
        return table.insert().from_select(["experiment", "id", *values], row.where(*conditions))

    def rows_with(self, table: sa.Table, column: str, names: Sequence[str]) -> sa.ClauseElement:
        wanted = sa.select(sa.func.json_each(string("wanted")).table_valued("value").c.value)
        rows = sa.select(*table.c[*names]).where(mine(table))
        if table.c[column].primary_key or tuple(names) == (column,):
            return rows.where(table.c[column].in_(wanted))
        # Without statistics, SQLite would rather scan the experiment than leave an index for a row.
        indexed = table.alias()
        ids = sa.select(indexed.c[1]).where(mine(indexed), indexed.c[column].in_(wanted))
        return rows.where(table.c[1].in_(ids))

    def rows_with_one(self, table: sa.Table, column: str, names: Sequence[str]) -> sa.ClauseElement:
        # An outer join fixes the order: first the index, and then the row.
        indexed = table.alias()
        joined = indexed.outerjoin(table, mine(table) & (table.c.id == indexed.c.id))
        wanted = mine(indexed), indexed.c[column] == sa.bindparam("wanted")
        return sa.select(*table.c[*names]).select_from(joined).where(*wanted)

    def joined(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[str]:
        return sa.func.group_concat(column)


DIALECT = SqliteDialect()


@functools.lru_cache(maxsize=256)
def with_rows(statement: Statement, names: tuple[str, ...], count: int) -> Statement:
    """An `append_all_if` for so many rows, whose cells follow each other in the value `cells`."""
    sql, bind = statement.compiled(DIALECT)
    rows = ",".join(f"({place}{',?' * len(names)})" for place in range(count))
    columns = ",".join(f'"{name}"' for name in ("place", *names))
    sql = sql.replace(" SELECT ", f" WITH listed({columns}) AS (VALUES {rows}) SELECT ", 1)
    return Statement.written(DIALECT, sql, lambda values: [*values["cells"], *bind(values)])


@functools.cache
def _head(table: sa.Table) -> Statement:
    return Statement(lambda _: sa.select(head(table)))


class SqliteSession(Session):
    def __init__(self, raw: sqlite3.Connection) -> None:
        super().__init__(raw.cursor(), DIALECT)
        # RETURNING would stage the id in a table, which costs a fifth of a commit. This function
        # keeps it and passes it on. It is one in C, since SQLite would swallow a signal's error.
        self._noted: dict[int, int] = {}
        raw.create_function(_NOTE_ID, 2, self._noted.setdefault)
        self.raw, self._calls = raw, itertools.count()
        self._idle: list[sqlite3.Cursor] = []

    def append(self, statement: Statement, values: dict[str, Any]) -> int | None:
        # A signal's handler may append a row meanwhile, with a number and a cursor of its own.
        values["call"] = call = next(self._calls)
        sql, bind = statement.compiled(DIALECT)
        # One that fails gets no name: a traceback that held it would keep the file open.
        cursor = (self._idle.pop() if self._idle else self.raw).execute(sql, bind(values))
        inserted = cursor.rowcount
        self._idle.append(cursor)
        id = self._noted.pop(call, True)
        return id if inserted else None

    def revision(self) -> str | None:
        listed = "SELECT 1 FROM sqlite_master WHERE name = ?"
        if not self.raw.execute(listed, [schema.VERSION_TABLE]).fetchall():
            return None
        found = self.raw.execute(f"SELECT version_num FROM {schema.VERSION_TABLE}").fetchall()
        return str(found[0][0]) if found else None

    def new_ids(self, table: sa.Table, experiment: int, count: int) -> Sequence[int]:
        ((last,),) = self.rows(_head(table), experiment=experiment)
        return range(last + 1, last + 1 + count)

    def damage(self) -> list[str]:
        # A host's tables may need collations or modules that only the host has.
        raw = self.raw
        own = [name for name in wiping.tables(raw) if name.startswith("liveband_")]
        parts = own if wiping.is_shared(raw) else ["5"]  # all of it, and five messages at most
        checks = (f"PRAGMA integrity_check({part})" for part in parts)
        found = [row for check in checks for row in raw.execute(check)]
        return [" ".join(message.split()) for (message,) in found if message != "ok"]

    def listed(self, values: Sequence[int] | Sequence[str]) -> str:
        return json.dumps(values)

    def insert(
        self, table: sa.Table, shared: Mapping[str, Any], columns: Mapping[str, Sequence[Any]]
    ) -> None:
        # Many rows to a statement, with shared values bound once: twice as fast as executemany.
        count = len(next(iter(columns.values())))
        names = (*shared, *columns)
        for start in range(0, count, _ROWS_PER_INSERT):
            rows = min(_ROWS_PER_INSERT, count - start)
            values = [*shared.values(), *[None] * (rows * len(columns))]
            for place, column in enumerate(columns.values(), len(shared)):
                values[place :: len(columns)] = column[start : start + rows]
            self.cursor.execute(_insert_sql(table.name, names, len(shared), rows), values)


@functools.lru_cache(maxsize=256)
def _insert_sql(table: str, names: tuple[str, ...], shared: int, rows: int) -> str:
    # Numbered placeholders could repeat the shared values, but Python 3.12.1 warns of each one.
    own = f"({','.join('?' * (len(names) - shared))})"
    values = f"SELECT {'?,' * shared} * FROM (VALUES {','.join([own] * rows)})"
    columns = ",".join(f'"{name}"' for name in names)
    # OR FAIL spares SQLite a journal for each statement; the transaction is rolled back anyway.
    return f"INSERT OR FAIL INTO {table} ({columns}) {values}"
