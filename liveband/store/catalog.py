"""Experiments, the versions of their configuration, their logs, and where their ledgers end."""

import json
import secrets
from typing import NamedTuple

import sqlalchemy as sa

from liveband.errors import InvalidInput
from liveband.results import LogEntry
from liveband.store import ledgers
from liveband.store.database import Marks, Session
from liveband.store.dialect import Dialect
from liveband.store.schema import allocations, decisions, experiments, log, rewards
from liveband.store.statement import (
    Statement,
    constant,
    experiment_number,
    head,
    integer,
    mine,
    string,
)


class Heads(NamedTuple):
    stamp: int
    marks: Marks
    allocation: int | None  # the newest one's id, chances and lease
    chances: bytes | None
    lease: bytes | None


@Statement
def _heads(_: Dialect) -> sa.ClauseElement:
    shared = sa.select(*allocations.c["id", "chances", "lease"]).where(mine(allocations))
    newest = shared.order_by(allocations.c.id.desc()).limit(constant(1)).subquery()
    return (
        sa.select(experiments.c.stamp, head(decisions), head(rewards), *newest.c)
        .select_from(experiments.outerjoin(newest, sa.true()))
        .where(experiments.c.id == experiment_number())
    )


def heads(session: Session, experiment: int) -> Heads | None:
    row = session.first(_heads, experiment=experiment)
    return Heads(row[0], Marks(row[1], row[2]), *row[3:]) if row else None


class Stored(NamedTuple):
    id: int
    stamp: int
    config: str


@Statement
def _find(_: Dialect) -> sa.ClauseElement:
    columns = experiments.c
    return sa.select(columns.id, columns.stamp, columns.config).where(
        columns.name == string("name")
    )


def find(session: Session, name: str) -> Stored | None:
    row = session.first(_find, name=name)
    return Stored(*row) if row else None


def names(session: Session) -> list[str]:
    return sorted(name for (name,) in session.rows(sa.select(experiments.c.name)))


def configs(session: Session) -> dict[str, str]:
    """Every experiment's configuration, by name."""
    return dict(session.rows(sa.select(experiments.c.name, experiments.c.config)))


@Statement
def _mentioning(_: Dialect) -> sa.ClauseElement:
    name, config = experiments.c["name", "config"]
    # LIKE would need the text's own signs escaped, and ignores case in SQLite alone.
    return sa.select(name, config).where(sa.func.replace(config, string("text"), "") != config)


def configs_with(session: Session, text: str) -> dict[str, str]:
    """Those whose JSON holds this text."""
    return dict(session.rows(_mentioning, text=text))


def insert(session: Session, **row: object) -> int:
    """A row of the table of experiments, and its new id."""
    ((id,),) = session.rows(experiments.insert().values(**row).returning(experiments.c.id))
    if id > ledgers.MOST_EXPERIMENTS:
        raise InvalidInput("This database has run out of experiment numbers; copy it to a new one")
    return int(id)


def create(session: Session, name: str, config: str, entry: LogEntry) -> Stored:
    stamp = secrets.randbits(63)
    id = insert(session, name=name, config=config, stamp=stamp, streams=0)
    append_log(session, id, entry, config)
    return Stored(id, stamp, config)


def update(session: Session, experiment: int, config: str, entry: LogEntry) -> None:
    """Needs the experiment's lock."""
    this = experiments.update().where(experiments.c.id == experiment)
    session.run(this.values(config=config, stamp=secrets.randbits(63)))
    append_log(session, experiment, entry, config)


def append_log(
    session: Session, experiment: int, entry: LogEntry, config: str | None = None
) -> None:
    """Needs the experiment's lock."""
    fields = {"time": entry.time, "action": entry.action, "reason": entry.reason, "version": config}
    row = log.insert().inline().values(id=head(log) + 1, detail=json.dumps(entry.detail), **fields)
    session.run(row.values(experiment=integer("experiment")), experiment=experiment)


@Statement
def _read_log(_: Dialect) -> sa.ClauseElement:
    columns = sa.select(log.c.time, log.c.action, log.c.detail, log.c.reason)
    return columns.where(mine(log)).order_by(log.c.id)


_created_at = Statement(lambda _: sa.select(log.c.time).where(mine(log), log.c.id == 1))


def created_at(session: Session, experiment: int) -> float:
    return min((time for (time,) in session.rows(_created_at, experiment=experiment)), default=0.0)


def read_log(session: Session, experiment: int) -> list[LogEntry]:
    rows = session.rows(_read_log, experiment=experiment)
    return [LogEntry(time, action, json.loads(detail), why) for time, action, detail, why in rows]


def versions(session: Session, experiment: int) -> list[tuple[float, str]]:
    """When each configuration of the experiment came into force, and its JSON, oldest first."""
    made = sa.select(log.c.time, log.c.version).where(mine(log), log.c.version.is_not(None))
    return session.rows(made.order_by(log.c.id), experiment=experiment)


def claim_stream(session: Session, experiment: int) -> int:
    """A number that no other caller gets."""
    this = experiments.update().where(experiments.c.id == experiment)
    claim = this.values(streams=experiments.c.streams + 1).returning(experiments.c.streams)
    return int((session.first(claim) or [0])[0])
