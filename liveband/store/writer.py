"""The one writer of the ledger. Single rows take one statement, and so one round trip."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import sqlalchemy as sa

from liveband.evidence.arrays import Ints
from liveband.inputs import unit_types
from liveband.store.catalog import Heads
from liveband.store.database import Session
from liveband.store.dialect import Condition, Dialect
from liveband.store.schema import allocations, decisions, experiments, rewards
from liveband.store.statement import (
    Statement,
    constant,
    experiment_number,
    head,
    integer,
    listed,
    mine,
    real,
)


def _unchanged() -> sa.ColumnElement[bool]:
    this = experiments.c.id == experiment_number()
    return sa.select(experiments.c.stamp).where(this).scalar_subquery() == integer("stamp")


def _lease_stands(dialect: Dialect) -> list[Condition]:
    """Whether the configuration is the same, and the allocation has missed few enough rows."""
    decided = integer("decision_mark"), integer("decision_limit")
    earned = integer("reward_mark"), integer("reward_limit")
    return [
        _unchanged(),
        dialect.within_limit(decisions, *decided, head(decisions).between(*decided)),
        dialect.within_limit(rewards, *earned, head(rewards) <= earned[1]),
    ]


@cache
def decision(has_unit: bool, has_context: bool, has_chances: bool) -> Statement:
    """Only while its lease stands. It leaves out what it lacks, since a None is slow to bind."""
    names = ["token", "arm", "time", "chances" if has_chances else "allocation"]
    names += ["unit", "unit_type", "turn"] * has_unit + ["context"] * has_context
    values = {name: sa.bindparam(name, type_=decisions.c[name].type) for name in names}
    return Statement(lambda dialect: dialect.append_if(decisions, values, *_lease_stands(dialect)))


@cache
def several_decisions(names: tuple[str, ...]) -> Statement:
    """`decision` for a small batch with these columns, one time and one lease."""

    def build(dialect: Dialect) -> sa.ClauseElement:
        rows = dialect.listed_rows({name: decisions.c[name].type for name in names})
        shared = {"allocation": integer("allocation"), "time": real("time")}
        values = shared | {name: listed(name) for name in names}
        return dialect.append_all_if(decisions, rows, values, *_lease_stands(dialect))

    return Statement(build)


# What a caller says of a reward, with either a unit, or a decision and its token.
_GIVEN = {name: rewards.c[name].type for name in ("value", "at", "key", "decision")}
_GIVEN |= {name: decisions.c[name].type for name in ("token", "unit")}


@cache
def timely_reward(for_unit: bool, adds: bool, has_key: bool) -> Statement:
    """Only within its decision's window. Unless it `adds`, only as that decision's first reward."""

    def build(dialect: Dialect) -> sa.ClauseElement:
        values, conditions = _timely((), for_unit, adds)
        if not has_key:
            del values["key"]
        return dialect.append_if(rewards, values, _unchanged(), *conditions, tell_id=False)

    return Statement(build)


@cache
def timely_rewards(names: tuple[str, ...], adds: bool) -> Statement:
    """`timely_reward` for `count` different decisions, if it would take every one."""

    def build(dialect: Dialect) -> sa.ClauseElement:
        rows = dialect.listed_rows({name: _GIVEN[name] for name in names})
        values, conditions = _timely(names, "unit" in names, adds)
        if not adds:  # a single row leaves this to the unique key
            earlier = rewards.alias()
            first = sa.select(earlier.c.revision).where(
                mine(earlier),
                earlier.c.decision == decisions.c.id,
                earlier.c.revision == constant(0),
            )
            conditions.append(first.scalar_subquery().is_(None))
        # Subqueries, where a join would let the planner scan the experiment.
        found = sa.select(decisions.c.id).where(*conditions).scalar_subquery()
        taken = sa.select(sa.func.count(found)).select_from(rows).correlate(None).scalar_subquery()
        return dialect.append_all_if(rewards, rows, values, _unchanged(), taken == integer("count"))

    return Statement(build)


def _timely(
    names: tuple[str, ...], for_unit: bool, adds: bool
) -> tuple[dict[str, Any], list[Condition]]:
    """A reward's row, and conditions on its decision. The `names` are listed, not parameters."""
    given: dict[str, Any] = {
        name: listed(name) if name in names else sa.bindparam(name, type_=kind)
        for name, kind in _GIVEN.items()
    }
    decision, conditions = given["decision"], [decisions.c.token == given["token"]]
    if for_unit:  # only one that has had one decision, before the event
        held = decisions.alias()
        own = mine(held), held.c.unit == given["unit"]
        decision = sa.select(held.c.id).where(*own, held.c.turn == constant(0)).scalar_subquery()
        moved = sa.exists().where(*own, held.c.turn > constant(0))
        conditions = [decisions.c.time <= given["at"], ~moved]
    revision: Any = constant(0)
    if adds:  # only with a key that is new, or none
        earlier = rewards.alias()
        # The bound on revisions keeps SQLite on the index of decisions.
        its = mine(earlier), earlier.c.decision == decision, earlier.c.revision >= constant(0)
        latest = sa.select(sa.func.max(earlier.c.revision)).where(*its).scalar_subquery()
        revision = sa.func.coalesce(latest + constant(1), revision)
        repeats = sa.exists().where(*its, earlier.c.key == given["key"])
        conditions.append(given["key"].is_(None) | ~repeats)
    timely = decisions.c.time + real("window") >= given["at"]
    row = {name: given[name] for name in ("value", "at", "key")}
    row |= {"decision": decision, "revision": revision, "received": real("received")}
    return row, [mine(decisions), decisions.c.id == decision, timely, *conditions]


@Statement
def allocation(dialect: Dialect) -> sa.ClauseElement:
    blobs = {name: sa.bindparam(name, type_=sa.LargeBinary) for name in ("chances", "lease")}
    return dialect.append_if(allocations, blobs)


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
    return many(session, decisions, experiment, shared, with_unit_types(own))


def with_unit_types(columns: Mapping[str, Sequence[Any]]) -> Mapping[str, Sequence[Any]]:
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
