"""The one writer of the ledger. Single rows take one statement, and so one round trip."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from liveband.evidence.arrays import Ints
from liveband.inputs import unit_types
from liveband.store.catalog import Heads
from liveband.store.database import Session
from liveband.store.dialect import Dialect
from liveband.store.schema import allocations, decisions, experiments, rewards
from liveband.store.statement import (
    Statement,
    constant,
    experiment_number,
    head,
    integer,
    mine,
    real,
    string,
)


def _unchanged() -> sa.ColumnElement[bool]:
    this = experiments.c.id == experiment_number()
    return sa.select(experiments.c.stamp).where(this).scalar_subquery() == integer("stamp")


@Statement
def decision(dialect: Dialect) -> sa.ClauseElement:
    """Only while the configuration is the same, and the allocation has missed few enough rows."""
    values = {name: integer(name) for name in ("token", "arm", "allocation", "turn", "unit_type")}
    own = {"context": string("context"), "chances": sa.bindparam("chances", type_=sa.LargeBinary)}
    decided = integer("decision_mark"), integer("decision_limit")
    earned = integer("reward_mark"), integer("reward_limit")
    return dialect.append_if(
        decisions,
        {**values, "time": real("time"), "unit": string("unit"), **own},
        _unchanged(),
        dialect.within_limit(decisions, *decided, head(decisions).between(*decided)),
        dialect.within_limit(rewards, *earned, head(rewards) <= earned[1]),
    )


def _first_reward(dialect: Dialect, decision: Any, *also: Any) -> sa.ClauseElement:
    """Only if the decision has no reward yet, and this one is within its window."""
    values = {
        "decision": decision,
        "revision": constant(0),
        "value": real("value"),
        "at": real("at"),
        "key": string("key"),
        "received": real("received"),
    }
    found = decisions.c.id == decision
    timely = decisions.c.time + real("window") >= real("at")
    return dialect.append_if(rewards, values, _unchanged(), mine(decisions), found, timely, *also)


@Statement
def first_reward(dialect: Dialect) -> sa.ClauseElement:
    return _first_reward(dialect, integer("decision"), decisions.c.token == integer("token"))


@Statement
def first_reward_for_unit(dialect: Dialect) -> sa.ClauseElement:
    """Only for a unit that has had one decision, before the event."""
    held = decisions.alias()
    own = mine(held), held.c.unit == string("unit")
    first = sa.select(held.c.id).where(*own, held.c.turn == constant(0)).scalar_subquery()
    moved = sa.exists().where(*own, held.c.turn > constant(0))
    return _first_reward(dialect, first, decisions.c.time <= real("at"), ~moved)


@Statement
def allocation(dialect: Dialect) -> sa.ClauseElement:
    blobs = {name: sa.bindparam(name, type_=sa.LargeBinary) for name in ("chances", "lease")}
    return dialect.append_if(allocations, blobs)


@Statement
def lease(_: Dialect) -> sa.ClauseElement:
    """Replace an allocation's lease, if it is still the `old` one."""
    old, new = (sa.bindparam(name, type_=sa.LargeBinary) for name in ("old", "new"))
    own = allocations.c
    this = own.experiment == integer("number"), own.id == integer("allocation"), own.lease == old
    return allocations.update().where(*this).values(lease=new)


def add_decisions_if(
    session: Session, guard: Mapping[str, int], time: float, columns: Mapping[str, Sequence[Any]]
) -> list[int]:
    """Append decisions inside a write if `decision` takes the first, and return their ids."""
    columns = _with_unit_types(columns)
    first = {name: column[0] for name, column in columns.items()}
    unset = dict.fromkeys(("unit", "unit_type", "turn", "context", "chances"))
    row = unset | {"time": time, **guard, **first}
    if not (logged := session.append(decision, row)):
        return []
    shared = {"time": time, "allocation": guard["allocation"]}
    rest = {name: column[1:] for name, column in columns.items()}
    return [logged, *many(session, decisions, guard["experiment"], shared, rest)]


def add_decisions(
    session: Session,
    experiment: int,
    chances: Sequence[bytes],
    drawn_from: Ints,
    shared: Mapping[str, Any],
    columns: Mapping[str, Sequence[Any]],
    heads: Heads | None = None,
) -> Sequence[int]:
    """Append decisions and their allocations inside a write, and return the decisions' ids.

    `drawn_from` is each one's index in `chances`, or -1 if it has none. With `heads`, the newest
    allocation is used again if it has the same chances.
    """
    if heads and list(chances) == [heads.chances]:
        made: Sequence[int | None] = [heads.allocation]
    else:
        made = many(session, allocations, experiment, {}, {"chances": chances})
    own = {"allocation": np.array([*made, None], dtype=object)[drawn_from].tolist(), **columns}
    return many(session, decisions, experiment, shared, _with_unit_types(own))


def _with_unit_types(columns: Mapping[str, Sequence[Any]]) -> Mapping[str, Sequence[Any]]:
    units = columns.get("unit", ())
    if not any(codes := unit_types.codes(units)):
        return columns
    # Drivers bind a subclass of text more slowly than they convert it.
    return {**columns, "unit": [unit and str(unit) for unit in units], "unit_type": codes}


def many(
    session: Session,
    table: sa.Table,
    experiment: int,
    shared: Mapping[str, Any],
    columns: Mapping[str, Sequence[Any]],
) -> Sequence[int]:
    """Append rows inside a write, and return their ids, ascending."""
    count = len(next(iter(columns.values())))
    if not count:
        return []
    ids = session.new_ids(table, experiment, count)
    # Binding values is most of an insert's cost, so bind a column of equal ones only once.
    equal = {n: c[0] for n, c in columns.items() if c[0] == c[-1] and c.count(c[0]) == count}
    given = {name: value for name, value in {**shared, **equal}.items() if value is not None}
    varied = {name: column for name, column in columns.items() if name not in equal}
    session.insert(table, {"experiment": experiment, **given}, {"id": ids, **varied})
    return ids
