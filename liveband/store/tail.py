"""Read the ledger in order of id, and keep the summaries that are derived from it."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from liveband.evidence.arrays import Floats
from liveband.store import locks
from liveband.store.database import Session
from liveband.store.schema import allocations, decisions, experiments, rewards, summaries
from liveband.store.statement import (
    Row,
    Statement,
    constant,
    has,
    head,
    integer,
    looked_up,
    mine,
    real,
    span,
    string,
)


class Marks(NamedTuple):
    """A place in an experiment's ledger: the last decision's id and the last reward's."""

    decision: int
    reward: int

    def or_later(self, other: "Marks") -> "Marks":
        return Marks(max(self.decision, other.decision), max(self.reward, other.reward))

    def rows_since(self, earlier: "Marks") -> int:
        """Exact on SQLite, and an upper bound on PostgreSQL, whose ids have gaps."""
        return self.decision - earlier.decision + self.reward - earlier.reward


class Heads(NamedTuple):
    stamp: int
    marks: Marks
    allocation: int | None  # the newest one's id, chances and lease
    chances: bytes | None
    lease: bytes | None


@Statement
def _heads(postgres: bool) -> sa.ClauseElement:
    newest = mine(allocations) & (allocations.c.id == head(allocations))
    shared = (allocations.c.id, allocations.c.chances, allocations.c.lease)
    return (
        sa.select(experiments.c.stamp, head(decisions), head(rewards), *shared)
        .select_from(experiments.outerjoin(allocations, newest))
        .where(experiments.c.id == integer("experiment"))
    )


def heads(session: Session, experiment: int) -> Heads | None:
    row = session.first(_heads, experiment=experiment)
    return Heads(row[0], Marks(row[1], row[2]), *row[3:]) if row else None


@Statement
def _last_decision(postgres: bool) -> sa.ClauseElement:
    return sa.select(head(decisions))


def final(session: Session, experiment: int, marks: Marks) -> Marks:
    """Given `marks` that were read earlier, the marks below which no row can still appear."""
    if not session.postgres:
        return marks
    (lowest,) = session.rows(locks.lowest_announced, experiment=experiment)[0]
    settled = max(marks) if lowest is None else min(lowest, max(marks))
    decision = marks.decision
    if decision < settled:
        # An import that has committed since may hold a reward below the mark, and its decision.
        (decision,) = session.rows(_last_decision, experiment=experiment)[0]
    return Marks(min(decision, settled), min(marks.reward, settled))


@Statement
def _counts_since(postgres: bool) -> sa.ClauseElement:
    def count(table: sa.Table, mark: str) -> sa.ScalarSelect[int]:
        newer = sa.select(sa.func.count()).where(mine(table), table.c.id > integer(mark))
        return newer.scalar_subquery()

    return sa.select(count(decisions, "decision"), count(rewards, "reward"))


def counts_since(session: Session, experiment: int, earlier: Marks, now: Marks) -> Row:
    """How many decisions, and how many rewards, follow `earlier`."""
    gaps = (now.decision - earlier.decision, now.reward - earlier.reward)
    if session.postgres and any(gaps):
        return session.rows(_counts_since, experiment=experiment, **earlier._asdict())[0]
    return gaps


def as_columns(rows: Sequence[Row], width: int) -> Floats:
    """Shape (width, rows), from rows of numbers without NULL."""
    return np.fromiter(chain.from_iterable(rows), float, len(rows) * width).reshape(-1, width).T


def _decisions() -> sa.Select[*Row]:
    columns = sa.select(decisions.c.id, decisions.c.arm, decisions.c.time)
    return columns.where(mine(decisions), span(decisions.c.id)).limit(integer("count"))


_forwards = Statement(lambda _: _decisions().order_by(decisions.c.id))
_backwards = Statement(lambda _: _decisions().order_by(decisions.c.id.desc()))


def read_decisions(
    session: Session, experiment: int, after: int, upto: int, count: int, *, backwards: bool = False
) -> Floats:
    """The ids, arms and times of up to `count` decisions."""
    statement = _backwards if backwards else _forwards
    found = session.rows(statement, experiment=experiment, after=after, upto=upto, count=count)
    return as_columns(found, 3)


@Statement
def _rewards(postgres: bool) -> sa.ClauseElement:
    earned = rewards.c.id, rewards.c.revision, rewards.c.value, rewards.c.at
    decided = mine(decisions) & (decisions.c.id == rewards.c.decision)
    joined, made = looked_up(rewards, decisions, decided, postgres)
    allocation = sa.func.coalesce(made.c.allocation, constant(0))
    return (
        sa.select(*earned, made.c.id, made.c.arm, made.c.time, allocation)
        .select_from(joined)
        .where(mine(rewards), span(rewards.c.id))
        .order_by(rewards.c.id)
        .limit(integer("count"))
    )


def read_rewards(session: Session, experiment: int, after: int, upto: int, count: int) -> Floats:
    """The ids, revisions, values and times of rewards; their decisions' ids, arms, times and
    allocations (0 for none)."""
    found = session.rows(_rewards, experiment=experiment, after=after, upto=upto, count=count)
    return as_columns(found, 8)


@Statement
def _silent(postgres: bool) -> sa.ClauseElement:
    rewarded = has(rewards, rewards.c.decision == decisions.c.id, rewards.c.revision == constant(0))
    return (
        sa.select(decisions.c.arm, sa.func.count())
        .where(mine(decisions), span(decisions.c.id), decisions.c.time > real("since"), ~rewarded)
        .group_by(decisions.c.arm)
    )


def silent(session: Session, experiment: int, after: int, upto: int, since: float) -> list[Row]:
    """Each arm and its count of decisions made after `since` that have no reward."""
    return session.rows(_silent, experiment=experiment, after=after, upto=upto, since=since)


def _summary() -> sa.ColumnElement[bool]:
    return mine(summaries) & (summaries.c.recipe == string("recipe"))


@Statement
def _load(postgres: bool) -> sa.ClauseElement:
    marks = summaries.c.decision_mark, summaries.c.reward_mark
    further = marks[0] + marks[1] > integer("beyond")
    within = marks[0] <= head(decisions), marks[1] <= head(rewards)
    return sa.select(*marks, summaries.c.state).where(_summary(), further, *within)


def load_summary(
    session: Session, experiment: int, recipe: str, beyond: Marks
) -> tuple[Marks, bytes] | None:
    row = session.first(_load, experiment=experiment, recipe=recipe, beyond=sum(beyond))
    return (Marks(row[0], row[1]), bytes(row[2])) if row else None


@Statement
def _save(postgres: bool) -> sa.ClauseElement:
    from sqlalchemy.dialects import postgresql, sqlite

    new = (postgresql if postgres else sqlite).insert(summaries)
    old, given = summaries.c, new.excluded
    return new.on_conflict_do_update(  # type: ignore[no-any-return]
        index_elements=["experiment", "recipe"],
        set_={name: given[name] for name in ("decision_mark", "reward_mark", "state")},
        where=given.decision_mark + given.reward_mark > old.decision_mark + old.reward_mark,
    )


def save_summary(
    session: Session, experiment: int, recipe: str, marks: Marks, state: bytes
) -> None:
    """Unless a later one is stored."""
    covered = {"decision_mark": marks.decision, "reward_mark": marks.reward}
    session.run(_save, experiment=experiment, recipe=recipe, state=state, **covered)


@Statement
def _drop_others(postgres: bool) -> sa.ClauseElement:
    return summaries.delete().where(mine(summaries), summaries.c.recipe != string("recipe"))


def drop_other_summaries(session: Session, experiment: int, recipe: str) -> None:
    session.run(_drop_others, experiment=experiment, recipe=recipe)
