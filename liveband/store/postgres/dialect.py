"""PostgreSQL's SQL, and its ids: they come from one sequence, and commit in any order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.compiler import compiles

from liveband.store.cache import Cache
from liveband.store.database import Marks, Session
from liveband.store.dialect import Condition, Dialect, Id
from liveband.store.postgres import locks, server
from liveband.store.schema import allocations, decisions, ids, rewards
from liveband.store.statement import (
    ExperimentId,
    Row,
    Statement,
    constant,
    head,
    integer,
    mine,
    real,
)

# Far more ids than other writers can take between our reading the sequence and setting it.
_HEADROOM = 10_000_000
EXPIRED = "liveband has stopped waiting for this statement"


@compiles(ExperimentId, "postgresql")
def _in_a_subquery(_: ExperimentId, compiler: Any, **options: Any) -> str:
    # The planner takes an id that its statistics lack for one row, and then finds any index that
    # starts with the experiment as good as the right one. It cannot see into a subquery.
    return f"(SELECT {compiler.process(integer('experiment'), **options)})"


def _list(name: str, kind: Any) -> sa.ScalarSelect[Any]:
    """A planner that could see each list's length would plan the statement anew for each."""
    return sa.select(sa.bindparam(name, type_=sa.ARRAY(kind))).scalar_subquery()


def _count_above(table: sa.Table, mark: Any) -> sa.ScalarSelect[int]:
    return sa.select(sa.func.count()).where(mine(table), table.c.id > mark).scalar_subquery()


def _unless_expired(id: Id) -> Id:
    """Fails once the server's clock has passed the parameter `expires`.

    A statement that commits by itself can be held up where no request to cancel reaches it: in the
    network, a pooler or a frozen server. It must not commit after its caller has given up.
    """
    # SQL has no way to raise an error, but a cast does: it quotes the text that is no number.
    text = sa.case(
        (real("expires") < server.CLOCK, sa.literal_column(f"'{EXPIRED}'")),
        else_=sa.cast(id, sa.Text),
    )
    return sa.cast(text, sa.BigInteger)


@dataclass
class PostgresDialect(Dialect):
    compiler: sa.Dialect

    def insert(self, table: sa.Table) -> Any:
        return postgresql.insert(table)

    def append_if(
        self,
        table: sa.Table,
        values: Mapping[str, Any],
        *conditions: Condition,
        tell_id: bool = True,
    ) -> sa.ClauseElement:
        row = sa.select(integer("experiment"), ids.next_value(), *values.values())
        row = row.select_from(locks.announcement()).where(*conditions)
        filled = postgresql.insert(table).from_select(["experiment", "id", *values], row)
        return filled.on_conflict_do_nothing().returning(_unless_expired(table.c.id))

    def listed_rows(self, types: Mapping[str, Any]) -> sa.FromClause:
        lists = [_list(name, kind) for name, kind in types.items()]
        rows = sa.func.unnest(*lists).table_valued(*types, with_ordinality="place")
        return rows.render_derived("listed")

    def append_all_if(
        self,
        table: sa.Table,
        rows: sa.FromClause,
        values: Mapping[str, Any],
        *conditions: Condition,
    ) -> sa.ClauseElement:
        # Ids are taken after any sorting, so they ascend with the places.
        row = sa.select(integer("experiment"), ids.next_value(), *values.values())
        row = row.select_from(locks.announcement().join(rows, sa.true())).where(*conditions)
        filled = table.insert().from_select(
            ["experiment", "id", *values], row.order_by(rows.c.place)
        )
        return filled.returning(table.c.id)

    def within_limit(self, table: sa.Table, mark: Id, limit: Id, by_id: Condition) -> Condition:
        # Ids have gaps, so past the limit the rows themselves must be counted.
        return by_id | ((head(table) > mark) & (_count_above(table, mark) <= limit - mark))

    def looked_up(
        self, left: sa.FromClause, right: sa.FromClause, on: Condition
    ) -> tuple[sa.Join, sa.FromClause]:
        # Left to itself, the planner scans a table that has outgrown its statistics for each row.
        found = sa.select(right).where(on).correlate_except(right).offset(constant(0)).lateral()
        return left.outerjoin(found, sa.true()), found

    def rows_with(self, table: sa.Table, column: str, names: Sequence[str]) -> sa.ClauseElement:
        listed = _list("wanted", table.c[column].type)
        wanted = sa.select(sa.func.unnest(listed).label("value")).distinct().subquery()
        matching = mine(table) & (table.c[column] == wanted.c.value)
        joined, found = self.looked_up(wanted, table, matching)
        return sa.select(*found.c[*names]).select_from(joined).where(found.c[column].is_not(None))

    def rows_with_one(self, table: sa.Table, column: str, names: Sequence[str]) -> sa.ClauseElement:
        wanted = sa.bindparam("wanted", type_=table.c[column].type)
        return sa.select(*table.c[*names]).where(mine(table), table.c[column] == wanted)

    def joined(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[str]:
        return sa.func.string_agg(sa.cast(column, sa.Text), ",")


DIALECT = PostgresDialect(postgresql.psycopg.dialect(paramstyle="pyformat"))  # type: ignore[no-untyped-call]


@Statement
def _take_ids(_: Dialect) -> sa.ClauseElement:
    series = sa.func.generate_series(constant(1), integer("count"))
    return sa.select(ids.next_value()).select_from(locks.announcement(), series)


@Statement
def _counts_since(_: Dialect) -> sa.ClauseElement:
    decided = _count_above(decisions, integer("decision"))
    return sa.select(decided, _count_above(rewards, integer("reward")))


_last_decision = Statement(lambda _: sa.select(head(decisions)))


@Statement
def _writers(_: Dialect) -> sa.ClauseElement:
    # A standby cannot see the primary's locks, and cached ids are taken before any announcement.
    all_announced = ~sa.func.pg_is_in_recovery(type_=sa.Boolean) & server.IDS_ASCEND
    return sa.select(locks.lowest_announced(), all_announced, server.STARTED)


class PostgresSession(Session):
    writing = False
    direct = False  # whether no pooler stands between us and the server
    spoiled = False  # whether its connection must not be used again

    def __init__(self, cursor: psycopg.Cursor[Any], cache: Cache) -> None:
        super().__init__(cursor, DIALECT)
        self._cache, self._replaced = cache, False
        self.server = server.current(cursor, cache)

    def command(self, *commands: str) -> None:
        """Several in one round trip, which only the protocol for text allows."""
        self.cursor.execute("; ".join(commands), binary=False, prepare=False)

    def is_reusable(self) -> bool:
        status = self.cursor.connection.pgconn.transaction_status
        return not self.spoiled and status == psycopg.pq.TransactionStatus.IDLE

    def append(
        self, statement: Statement, values: dict[str, Any], expires: float = math.inf
    ) -> int | None:
        row = self.first(statement, **values, expires=expires)
        return row[0] if row else None

    def listed(self, values: Sequence[int] | Sequence[str]) -> object:
        return list(values)

    def insert(
        self, table: sa.Table, shared: Mapping[str, Any], columns: Mapping[str, Sequence[Any]]
    ) -> None:
        def kind(name: str) -> str:
            return table.c[name].type.compile(self.dialect.compiler)

        names = ",".join(f'"{name}"' for name in (*shared, *columns))
        constants = "".join(f"%s::{kind(name)}," for name in shared)
        arrays = ",".join(f"%s::{kind(name)}[]" for name in columns)
        sql = f"INSERT INTO {table.name} ({names}) SELECT {constants} * FROM unnest({arrays})"
        for start in range(0, len(next(iter(columns.values()))), 10_000):
            parts = (list(column[start : start + 10_000]) for column in columns.values())
            self.cursor.execute(sql, [*shared.values(), *parts])

    def new_ids(self, table: sa.Table, experiment: int, count: int) -> Sequence[int]:
        return sorted(id for (id,) in self.rows(_take_ids, experiment=experiment, count=count))

    def final(self, experiment: int, marks: Marks) -> Marks:
        ((lowest, all_announced, started),) = self.rows(_writers, experiment=experiment)
        if started != self.server.started:
            self._cache.clear()  # behind a pooler, a failover breaks no connection of ours
            self.server, self._replaced = server.current(self.cursor, self._cache), True
            return Marks(0, 0)
        if not all_announced:
            return Marks(0, 0)
        settled = max(marks) if lowest is None else min(lowest, max(marks))
        decision = marks.decision
        if decision < settled:
            # An import that has committed since may hold a reward below the mark, and its decision.
            ((decision,),) = self.rows(_last_decision, experiment=experiment)
        return Marks(min(decision, settled), min(marks.reward, settled))

    def was_replaced(self) -> bool:
        replaced, self._replaced = self._replaced, False
        return replaced

    def counts_since(self, experiment: int, earlier: Marks, now: Marks) -> Row:
        if earlier == now:
            return 0, 0
        return self.rows(_counts_since, experiment=experiment, **earlier._asdict())[0]

    def is_being_written(self, experiment: int) -> bool:
        return self.rows(_writers, experiment=experiment)[0][0] is not None

    def last_id(self) -> float:
        return int(self.rows(sa.select(locks.LAST_ID))[0][0])

    def adopt_rows(self, highest_id: int) -> None:
        if self.last_id() <= highest_id:
            self.cursor.execute("SELECT setval(%s, %s)", [ids.name, highest_id + _HEADROOM])
        # Else it would plan for empty tables until its autovacuum came round.
        self.cursor.execute(f"ANALYZE {decisions.name}, {rewards.name}, {allocations.name}")
