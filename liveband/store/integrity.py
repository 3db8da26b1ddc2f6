"""Count the ledger's rows that break its rules."""

import sqlalchemy as sa

from liveband.store.database import Session
from liveband.store.schema import allocations, decisions, log, rewards, summaries
from liveband.store.statement import Statement, constant, has, integer, mine, real, string


def _broken(table: sa.Table, rule: sa.ColumnElement[bool]) -> Statement:
    return Statement(lambda _: sa.select(sa.func.count()).where(mine(table), ~rule))


def _has(table: sa.Table, id: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    return has(table, table.c.id == id)


def _follows_on() -> sa.ColumnElement[bool]:
    earlier = rewards.alias()
    previous = has(
        earlier,
        earlier.c.decision == rewards.c.decision,
        earlier.c.revision == rewards.c.revision - constant(1),
    )
    return (rewards.c.revision == constant(0)) | previous


_RULES = {
    "rewards whose decision is missing": _broken(rewards, _has(decisions, rewards.c.decision)),
    "rewards that follow a missing one": _broken(rewards, _follows_on()),
    "rewards with an impossible value": _broken(
        rewards,
        rewards.c.value.between(-real("largest"), real("largest"))
        & ((integer("binary") == constant(0)) | rewards.c.value.in_([constant(0), constant(1)])),
    ),
    "decisions for an arm that does not exist": _broken(
        decisions, decisions.c.arm.between(constant(0), integer("arms") - constant(1))
    ),
    "decisions whose chances are missing": _broken(
        decisions, decisions.c.allocation.is_(None) | _has(allocations, decisions.c.allocation)
    ),
}


def broken_rows(
    session: Session, experiment: int, *, arms: int, binary: bool, largest: float
) -> dict[str, int]:
    """The count for each kind of broken row that there is."""
    values = {"experiment": experiment, "arms": arms, "binary": int(binary), "largest": largest}
    counts = {kind: session.rows(rule, **values)[0][0] for kind, rule in _RULES.items()}
    return {kind: count for kind, count in counts.items() if count}


def damaged_pages(session: Session) -> list[str]:
    """SQLite's own check of the file, indexes included."""
    if session.postgres:
        return []
    found = session.cursor.execute("PRAGMA integrity_check(5)").fetchall()
    return [" ".join(message.split()) for (message,) in found if message != "ok"]


@Statement
def _logged_config(postgres: bool) -> sa.ClauseElement:
    versions = sa.select(log.c.config).where(mine(log), log.c.config.is_not(None))
    return versions.order_by(log.c.id.desc()).limit(constant(1))


def logged_config(session: Session, experiment: int) -> str | None:
    row = session.first(_logged_config, experiment=experiment)
    return row[0] if row else None


@Statement
def _summary(postgres: bool) -> sa.ClauseElement:
    columns = sa.select(summaries.c.decision_mark, summaries.c.reward_mark, summaries.c.state)
    return columns.where(mine(summaries), summaries.c.recipe == string("recipe"))


def stored_summary(session: Session, experiment: int, recipe: str) -> tuple[int, int, bytes] | None:
    """Its marks and its state, however wrong they are."""
    return session.first(_summary, experiment=experiment, recipe=recipe)


_drop = Statement(lambda _: summaries.delete().where(mine(summaries)))


def drop_summaries(session: Session, experiment: int) -> None:
    session.run(_drop, experiment=experiment)
