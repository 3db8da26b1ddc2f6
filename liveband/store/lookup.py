"""Find particular rows of the ledger."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from liveband.evidence.arrays import Floats
from liveband.evidence.contexts import parsed
from liveband.evidence.scoring import Entry
from liveband.store.database import Session
from liveband.store.dialect import Dialect
from liveband.store.schema import allocations, decisions, rewards
from liveband.store.statement import Row, Statement, constant, integer, mine, span

# A decision with chances of its own is read as an allocation, whose id is this plus its own.
OWN = 2**46
# A scan of so many decisions is quick.
_LATEST = 10_000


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
    context: str | None
    chances: bytes | None


class _Finder:
    """Some columns of the rows whose `column` has one of the wanted values."""

    def __init__(self, table: sa.Table, column: str, names: Sequence[str]) -> None:
        self.many = Statement(lambda sql: sql.rows_with(table, column, names))
        self._one = Statement(lambda sql: sql.rows_with_one(table, column, names))

    def __call__(
        self, session: Session, experiment: int, wanted: Sequence[int] | Sequence[str]
    ) -> list[Row]:
        if len(wanted) == 1:
            return session.rows(self._one, experiment=experiment, wanted=wanted[0])
        return session.rows(self.many, experiment=experiment, wanted=session.listed(wanted))


_TURN = ("id", "time", "arm", "round", "unit")
_ENTRY = ("id", "decision", *Entry._fields)
_of_units = _Finder(decisions, "unit", Logged._fields)
_issued = _Finder(decisions, "id", ("id", "token", "time", "arm"))
_entries = _Finder(rewards, "decision", _ENTRY)
_chances = _Finder(allocations, "id", ("id", "chances"))
_own_chances = _Finder(decisions, "id", ("id", "chances"))
_kinds = _Finder(decisions, "id", ("id", "unit", "pinned"))
_contexts = _Finder(decisions, "id", ("id", "context"))
_turns = _Finder(decisions, "unit", _TURN)


def allocation_of(decided: sa.FromClause) -> sa.ColumnElement[int]:
    """The id under which `chances` finds each of these decisions' chances; 0 if it has none."""
    own = sa.case((decided.c.chances.is_not(None), decided.c.id + constant(OWN)))
    return sa.func.coalesce(decided.c.allocation, own, constant(0))


def of_units(session: Session, experiment: int, units: Sequence[str]) -> dict[str, list[Logged]]:
    """Each enrolled unit's decisions, in the order of their turns."""
    found: dict[str, list[Logged]] = {}
    for row in sorted(_of_units(session, experiment, units)):
        found.setdefault(row[6], []).append(Logged(*row))
    return found


def turns(session: Session, experiment: int, units: Sequence[str]) -> list[Row]:
    """The id, time, arm, round and unit of these units' decisions, in no order."""
    return _turns(session, experiment, units)


def unpinned(session: Session, experiment: int, ids: Sequence[int]) -> dict[int, str]:
    """The unit of each of those decisions whose unit would move if its arm were withdrawn."""
    rows = _kinds(session, experiment, ids)
    return {id: unit for id, unit, pinned in rows if unit is not None and not pinned}


def unpinned_share(session: Session, experiment: int, count: int) -> float:
    """Their share of the last `count` decisions."""
    latest = sa.select(decisions.c.id).where(mine(decisions)).order_by(decisions.c.id.desc())
    ids = [id for (id,) in session.rows(latest.limit(count), experiment=experiment)]
    return len(unpinned(session, experiment, ids)) / max(len(ids), 1)


def had_own_chances(session: Session, experiment: int) -> bool:
    """Whether any of the latest decisions has chances of its own."""
    own = mine(decisions), decisions.c.chances.is_not(None)
    found = sa.select(decisions.c.id).where(*own, decisions.c.id > integer("after")).limit(1)
    after = before_latest(session, experiment, _LATEST)
    return bool(session.rows(found, experiment=experiment, after=after))


def before_latest(session: Session, experiment: int, count: int) -> int:
    """The id that the last `count` decisions follow."""
    ids = sa.select(decisions.c.id).where(mine(decisions)).order_by(decisions.c.id.desc())
    row = session.first(ids.limit(1).offset(count), experiment=experiment)
    return int(row[0]) if row else 0


@Statement
def _nth_id(_: Dialect) -> sa.ClauseElement:
    ids = sa.select(decisions.c.id).where(mine(decisions), span(decisions.c.id))
    return ids.order_by(decisions.c.id).limit(integer("one")).offset(integer("skipped"))


def nth_id(session: Session, experiment: int, after: int, upto: int, n: int) -> int | None:
    """Of the decisions with ids above `after`, up to `upto`; None if there are fewer."""
    if upto - after < n:
        return None
    asked = {"experiment": experiment, "after": after, "upto": upto}
    row = session.first(_nth_id, **asked, one=1, skipped=n - 1)
    return int(row[0]) if row else None


def contexts(session: Session, experiment: int, ids: Floats) -> list[dict[str, Any]]:
    """Of these decisions, in their order. Empty where there is none."""
    listed = ids.astype(np.int64).tolist()
    rows = _contexts(session, experiment, listed)
    stored: dict[int, str | None] = dict(rows)
    return parsed(list(map(stored.get, listed)))


def issued(session: Session, experiment: int, ids: Sequence[int]) -> list[list[Any]]:
    """The ids, tokens, times and arms of those decisions that exist."""
    return session.columns(_issued.many, experiment=experiment, wanted=session.listed(ids))


def entries(
    session: Session, experiment: int, decision_ids: Sequence[int], upto: float = np.inf
) -> dict[int, list[Entry]]:
    """Each decision's rewards with an id up to `upto`; a reward's index is its revision."""
    found: dict[int, list[Entry]] = {}
    rows = _entries(session, experiment, decision_ids)
    for id, decision, value, at, key, corrects in sorted(rows):
        if id <= upto:
            found.setdefault(decision, []).append(Entry(value, at, key, bool(corrects)))
    return found


def chances(session: Session, experiment: int, ids: Sequence[int], arms: int) -> Floats:
    """Shape (len(ids), arms). Arms added later, and ids that do not exist, have the chance 0."""
    stored: dict[int, bytes] = {}
    if shared := [id for id in ids if id < OWN]:
        stored.update(_chances(session, experiment, shared))
    if own := [id - OWN for id in ids if id >= OWN]:
        rows = _own_chances(session, experiment, own)
        stored.update((id + OWN, chances) for id, chances in rows)
    return unpacked(list(map(stored.get, ids)), arms)


def unpacked(stored: Sequence[bytes | None], arms: int) -> Floats:
    """Stored chances as a table, shape (len(stored), arms)."""
    size = 8 * arms
    padded = b"".join([bytes(each or b"").ljust(size, b"\0")[:size] for each in stored])
    return np.frombuffer(padded, "<f8").reshape(len(stored), arms)


def probabilities(
    session: Session, experiment: int, logged: Sequence[Logged]
) -> list[float | None]:
    """The chance with which each decision's arm was drawn; None if it was imported without."""
    ids = list({row.allocation for row in logged if row.allocation is not None})
    arms = max((row.arm for row in logged), default=0) + 1
    table = dict(zip(ids, chances(session, experiment, ids, arms).tolist(), strict=True))

    def of(row: Logged) -> float | None:
        if row.chances is not None:
            return float(np.frombuffer(row.chances, "<f8")[row.arm])
        return row.probability if row.allocation is None else table[row.allocation][row.arm]

    return list(map(of, logged))
