"""Count the ledger's rows that break its rules."""

from collections.abc import Iterator

import sqlalchemy as sa

from liveband.inputs import limits
from liveband.store.database import Session
from liveband.store.maintenance import transfer
from liveband.store.schema import allocations, decisions, links, rewards, summaries
from liveband.store.statement import Row, constant, mine


def has(table: sa.FromClause, *conditions: sa.ColumnElement[bool]) -> sa.Exists:
    """Whether the experiment has such a row. The offset keeps it a look-up by index."""
    found = sa.select(constant(1)).select_from(table).where(mine(table), *conditions)
    return found.correlate_except(table).offset(constant(0)).exists()


def broken_rows(session: Session, experiment: int, *, arms: int, binary: bool) -> dict[str, int]:
    """The count for each kind of broken row."""

    def without(table: sa.Table, rule: sa.ColumnElement[bool]) -> int:
        broken = sa.select(sa.func.count()).where(mine(table), ~rule)
        return int(session.rows(broken, experiment=experiment)[0][0])

    made, own, earlier = decisions.c, rewards.c, rewards.alias()
    onward = links.alias()
    follows = has(
        earlier, earlier.c.decision == own.decision, earlier.c.revision == own.revision - 1
    )
    in_range = own.value.between(-float(limits.REWARD), float(limits.REWARD))
    possible = (own.value == 0) | (own.value == 1) if binary else in_range
    allocated = made.allocation.is_(None) | has(allocations, allocations.c.id == made.allocation)
    return {
        "rewards whose decision is missing": without(
            rewards, has(decisions, made.id == own.decision)
        ),
        "rewards that follow a missing one": without(rewards, (own.revision == 0) | follows),
        "rewards with an impossible value": without(rewards, possible),
        "decisions for an arm that does not exist": without(
            decisions, made.arm.between(0, arms - 1)
        ),
        "decisions whose chances are missing": without(decisions, allocated),
        "links to an id that is linked in its turn": without(
            links, ~has(onward, onward.c.unit == links.c.person)
        ),
    }


def own_chances(session: Session, experiment: int) -> Iterator[list[Row]]:
    """The id and the chances of each decision that has its own."""
    has_own = decisions.c.chances.is_not(None)
    return transfer.pages(session, decisions, experiment, ["chances"], has_own)


def stored_summary(session: Session, experiment: int, recipe: str) -> tuple[int, int, bytes] | None:
    """Its marks and its state, however wrong they are."""
    columns = sa.select(summaries.c.decision_mark, summaries.c.reward_mark, summaries.c.state)
    wanted = columns.where(mine(summaries), summaries.c.recipe == recipe)
    return session.first(wanted, experiment=experiment)
