"""Find particular rows of the ledger."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from liveband.evidence.arrays import Floats
from liveband.evidence.scoring import Entry
from liveband.store.database import Session
from liveband.store.schema import allocations, decisions, rewards
from liveband.store.statement import Row, Statement, among, integer, looked_up, mine


class Logged(NamedTuple):
    """A decision as stored."""

    id: int
    token: int
    time: float
    arm: int
    allocation: int | None
    probability: float | None
    unit: str | None
    turn: int | None
    pinned: int | None
    round: str | None


def _with(table: sa.Table, column: str, names: Sequence[str], postgres: bool) -> sa.Select[*Row]:
    """Some columns of the rows whose `column` is in the list `wanted`, each found by index."""
    if postgres:
        listed = sa.bindparam("wanted", type_=sa.ARRAY(table.c[column].type))
        wanted = sa.select(sa.func.unnest(listed).label("value")).distinct().subquery()
        joined, found = looked_up(
            wanted, table, mine(table) & (table.c[column] == wanted.c.value), True
        )
        rows = sa.select(*(found.c[name] for name in names)).select_from(joined)
        return rows.where(found.c.id.is_not(None))
    rows = sa.select(*(table.c[name] for name in names)).where(mine(table))
    if column == "id":
        return rows.where(among(table.c.id, "wanted", False))
    # Without statistics, SQLite would rather scan the experiment than leave the index for a row.
    indexed = table.alias()
    ids = sa.select(indexed.c.id).where(mine(indexed), among(indexed.c[column], "wanted", False))
    return rows.where(table.c.id.in_(ids))


_of_units = Statement(partial(_with, decisions, "unit", Logged._fields))
_turns = Statement(partial(_with, decisions, "unit", ("id", "time", "arm", "round", "unit")))
_issued = Statement(partial(_with, decisions, "id", ("id", "token", "time", "arm")))
_entries = Statement(partial(_with, rewards, "decision", ("id", "decision", *Entry._fields)))
_chances = Statement(partial(_with, allocations, "id", ("id", "chances")))


def of_units(session: Session, experiment: int, units: Sequence[str]) -> dict[str, list[Logged]]:
    """Each enrolled unit's decisions, in the order of their turns."""
    found: dict[str, list[Logged]] = {}
    for row in sorted(session.rows(_of_units, experiment=experiment, wanted=session.listed(units))):
        found.setdefault(row[6], []).append(Logged(*row))
    return found


def turns(session: Session, experiment: int, units: Sequence[str]) -> list[Row]:
    """The id, time, arm, round and unit of these units' decisions, in no order."""
    return session.rows(_turns, experiment=experiment, wanted=session.listed(units))


@Statement
def _latest(postgres: bool) -> sa.ClauseElement:
    rows = sa.select(*(decisions.c[name] for name in Logged._fields)).where(mine(decisions))
    return rows.order_by(decisions.c.id.desc()).limit(integer("count"))


def latest(session: Session, experiment: int, count: int) -> list[Logged]:
    """The last decisions, oldest first."""
    return [Logged(*row) for row in session.rows(_latest, experiment=experiment, count=count)][::-1]


def issued(session: Session, experiment: int, ids: Sequence[int]) -> list[list[Any]]:
    """The ids, tokens, times and arms of those decisions that exist."""
    return session.columns(_issued, experiment=experiment, wanted=session.listed(ids))


def entries(
    session: Session, experiment: int, decision_ids: Sequence[int], upto: float = np.inf
) -> dict[int, list[Entry]]:
    """Each decision's rewards with an id up to `upto`; a reward's index is its revision."""
    found: dict[int, list[Entry]] = {}
    rows = session.rows(_entries, experiment=experiment, wanted=session.listed(decision_ids))
    for id, decision, value, at, key, corrects in sorted(rows):
        if id <= upto:
            found.setdefault(decision, []).append(Entry(value, at, key, bool(corrects)))
    return found


def chances(session: Session, experiment: int, ids: Sequence[int], arms: int) -> Floats:
    """Shape (len(ids), arms). Arms added later, and ids that do not exist, have the chance 0."""
    stored: dict[int, bytes] = dict(
        session.rows(_chances, experiment=experiment, wanted=session.listed(ids))
    )
    padded = b"".join(bytes(stored.get(id, b"")).ljust(8 * arms, b"\0")[: 8 * arms] for id in ids)
    return np.frombuffer(padded, "<f8").reshape(len(ids), arms)


def probabilities(
    session: Session, experiment: int, logged: Sequence[Logged]
) -> list[float | None]:
    """The chance with which each decision's arm was drawn; None if it was imported without."""
    ids = list({row.allocation for row in logged if row.allocation is not None})
    arms = max((row.arm for row in logged), default=0) + 1
    table = dict(zip(ids, chances(session, experiment, ids, arms).tolist(), strict=True))
    return [r.probability if r.allocation is None else table[r.allocation][r.arm] for r in logged]
