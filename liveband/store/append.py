"""Append to the ledger. Single rows take one statement, and so one round trip."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from liveband.store import locks, schema
from liveband.store.database import Session
from liveband.store.schema import allocations, decisions, experiments, rewards
from liveband.store.statement import Statement, constant, head, integer, mine, next_id, real, string


def _insert(
    table: sa.Table, values: Mapping[str, Any], postgres: bool, *conditions: Any
) -> sa.ClauseElement:
    """Insert one row if the conditions hold and its keys are free, and return its id."""
    if not postgres:
        # Faster than INSERT ... SELECT, which SQLite stages in a table. A NULL id is ignored.
        id = sa.select(next_id(table, postgres)).where(*conditions).scalar_subquery()
        insert = table.insert().prefix_with("OR IGNORE")
        return insert.values(experiment=integer("experiment"), id=id, **values).returning(
            table.c.id
        )
    from sqlalchemy.dialects import postgresql

    row = sa.select(integer("experiment"), next_id(table, postgres), *values.values())
    row = row.select_from(locks.announcement()).where(*conditions)
    filled = postgresql.insert(table).from_select(["experiment", "id", *values], row)
    return filled.on_conflict_do_nothing().returning(table.c.id)


def _unchanged() -> sa.ColumnElement[bool]:
    this = experiments.c.id == integer("experiment")
    return sa.select(experiments.c.stamp).where(this).scalar_subquery() == integer("stamp")


def _decision(postgres: bool, **more: Any) -> sa.ClauseElement:
    """Only while the configuration is the same, and the allocation has missed few enough rows."""
    values = {name: integer(name) for name in ("token", "arm", "allocation")}
    limits = integer("decision_mark"), integer("decision_limit")

    def within(table: sa.Table, kind: str, by_id: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
        if not postgres:
            return by_id
        # Ids have gaps here, so past the limit the rows themselves must be counted.
        newer = sa.select(sa.func.count()).where(mine(table), table.c.id > integer(f"{kind}_mark"))
        allowed = integer(f"{kind}_limit") - integer(f"{kind}_mark")
        return by_id | (
            (head(table) > integer(f"{kind}_mark")) & (newer.scalar_subquery() <= allowed)
        )

    return _insert(
        decisions,
        {**values, "time": real("time"), **more},
        postgres,
        _unchanged(),
        within(decisions, "decision", head(decisions).between(*limits)),
        within(rewards, "reward", head(rewards) <= integer("reward_limit")),
    )


@Statement
def decision(postgres: bool) -> sa.ClauseElement:
    return _decision(postgres)


@Statement
def decision_for_unit(postgres: bool) -> sa.ClauseElement:
    return _decision(postgres, unit=string("unit"), turn=integer("turn"))


def _first_reward(postgres: bool, decision: Any, *conditions: Any) -> sa.ClauseElement:
    """Only if the decision has no reward yet, and this one is within its window."""
    values = {
        "decision": decision,
        "revision": constant(0),
        "value": real("value"),
        "at": real("at"),
        "key": string("key"),
    }
    found = decisions.c.id == decision
    timely = decisions.c.time + real("window") >= real("at")
    return _insert(
        rewards, values, postgres, _unchanged(), mine(decisions), found, timely, *conditions
    )


@Statement
def first_reward(postgres: bool) -> sa.ClauseElement:
    return _first_reward(postgres, integer("decision"), decisions.c.token == integer("token"))


@Statement
def first_reward_for_unit(postgres: bool) -> sa.ClauseElement:
    """Only for a unit that has had one decision, before the event."""
    held = decisions.alias()
    own = mine(held), held.c.unit == string("unit")
    first = sa.select(held.c.id).where(*own, held.c.turn == constant(0)).scalar_subquery()
    moved = sa.exists().where(*own, held.c.turn > constant(0))
    return _first_reward(postgres, first, decisions.c.time <= real("at"), ~moved)


@Statement
def allocation(postgres: bool) -> sa.ClauseElement:
    blobs = {name: sa.bindparam(name, type_=sa.LargeBinary) for name in ("chances", "lease")}
    return _insert(allocations, blobs, postgres)


@Statement
def _take_ids(postgres: bool) -> sa.ClauseElement:
    series = sa.func.generate_series(constant(1), integer("count"))
    return sa.select(schema.ids.next_value()).select_from(locks.announcement(), series)


_HEADS = {
    table: Statement(lambda _, table=table: sa.select(head(table)))  # type: ignore[misc]
    for table in (allocations, decisions, rewards)
}


def many(
    session: Session,
    table: sa.Table,
    experiment: int,
    shared: Mapping[str, Any],
    columns: Mapping[str, Sequence[Any]],
) -> Sequence[int]:
    """Append decisions, rewards or allocations inside a write, and return their ids, ascending."""
    count = len(next(iter(columns.values())))
    ids: Sequence[int]
    if not count:
        return []
    if session.postgres:
        ids = sorted(id for (id,) in session.rows(_take_ids, experiment=experiment, count=count))
    else:
        last = session.rows(_HEADS[table], experiment=experiment)[0][0]
        ids = range(last + 1, last + 1 + count)
    # Binding values is most of an insert's cost, so bind a column of equal ones only once.
    equal = {n: c[0] for n, c in columns.items() if c[0] == c[-1] and c.count(c[0]) == count}
    given = {name: value for name, value in {**shared, **equal}.items() if value is not None}
    varied = {name: column for name, column in columns.items() if name not in equal}
    session.insert(table, {"experiment": experiment, **given}, {"id": ids, **varied})
    return ids
