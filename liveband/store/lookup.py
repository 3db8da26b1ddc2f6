"""Find particular rows of the ledger."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from liveband.evidence import Floats
from liveband.scoring import Entry
from liveband.store.database import Session
from liveband.store.schema import allocations, decisions, rewards
from liveband.store.statement import Row, Statement, among, integer, mine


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


def _logged() -> sa.Select[*Row]:
    return sa.select(*(decisions.c[name] for name in Logged._fields)).where(mine(decisions))


@Statement
def _of_units(postgres: bool) -> sa.ClauseElement:
    # Without statistics, SQLite would rather scan the experiment than leave the index for a row.
    held = decisions.alias()
    ids = sa.select(held.c.id).where(mine(held), among(held.c.unit, "units", postgres))
    return _logged().where(
        among(decisions.c.unit, "units", postgres) if postgres else decisions.c.id.in_(ids)
    )


def of_units(session: Session, experiment: int, units: Sequence[str]) -> dict[str, list[Logged]]:
    """Each enrolled unit's decisions, in the order of their turns."""
    found: dict[str, list[Logged]] = {}
    for row in sorted(session.rows(_of_units, experiment=experiment, units=session.listed(units))):
        found.setdefault(row[6], []).append(Logged(*row))
    return found


@Statement
def _latest(postgres: bool) -> sa.ClauseElement:
    return _logged().order_by(decisions.c.id.desc()).limit(integer("count"))


def latest(session: Session, experiment: int, count: int) -> list[Logged]:
    """The last decisions, oldest first."""
    return [Logged(*row) for row in session.rows(_latest, experiment=experiment, count=count)][::-1]


@Statement
def _issued(postgres: bool) -> sa.ClauseElement:
    columns = sa.select(decisions.c.id, decisions.c.token, decisions.c.time, decisions.c.arm)
    return columns.where(mine(decisions), among(decisions.c.id, "ids", postgres))


def issued(session: Session, experiment: int, ids: Sequence[int]) -> list[list[Any]]:
    """The ids, tokens, times and arms of those decisions that exist."""
    return session.columns(_issued, experiment=experiment, ids=session.listed(ids))


@Statement
def _entries(postgres: bool) -> sa.ClauseElement:
    # As above: find the ids in the index first.
    given = rewards.alias()
    ids = sa.select(given.c.id).where(mine(given), among(given.c.decision, "ids", postgres))
    names = ("id", "decision", "value", "at", "key", "corrects")
    return sa.select(*(rewards.c[name] for name in names)).where(
        mine(rewards),
        among(rewards.c.decision, "ids", postgres) if postgres else rewards.c.id.in_(ids),
    )


def entries(
    session: Session, experiment: int, decision_ids: Sequence[int], upto: float = np.inf
) -> dict[int, list[Entry]]:
    """Each decision's rewards with an id up to `upto`; a reward's index is its revision."""
    found: dict[int, list[Entry]] = {}
    rows = session.rows(_entries, experiment=experiment, ids=session.listed(decision_ids))
    for id, decision, value, at, key, corrects in sorted(rows):
        if id <= upto:
            found.setdefault(decision, []).append(Entry(value, at, key, bool(corrects)))
    return found


@Statement
def _chances(postgres: bool) -> sa.ClauseElement:
    columns = sa.select(allocations.c.id, allocations.c.chances)
    return columns.where(mine(allocations), among(allocations.c.id, "ids", postgres))


def chances(session: Session, experiment: int, ids: Sequence[int], arms: int) -> Floats:
    """Shape (len(ids), arms). Arms added later, and ids that do not exist, have the chance 0."""
    stored: dict[int, bytes] = dict(session.rows(_chances, experiment=experiment, ids=session.listed(ids)))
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
