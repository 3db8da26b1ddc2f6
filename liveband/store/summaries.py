"""Summaries of a ledger, stored to spare new processes reading it. They are safe to delete."""

from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from liveband.store.database import Marks, Session
from liveband.store.dialect import Dialect
from liveband.store.schema import decisions, rewards, summaries
from liveband.store.statement import Statement, head, integer, mine, string


@Statement
def _load(_: Dialect) -> sa.ClauseElement:
    marks = summaries.c.decision_mark, summaries.c.reward_mark
    further = marks[0] + marks[1] > integer("beyond")
    within = marks[0] <= head(decisions), marks[1] <= head(rewards)
    wanted = mine(summaries), summaries.c.recipe == string("recipe")
    return sa.select(*marks, summaries.c.state).where(*wanted, further, *within)


def load(
    session: Session, experiment: int, recipe: str, beyond: Marks
) -> tuple[Marks, bytes] | None:
    row = session.first(_load, experiment=experiment, recipe=recipe, beyond=sum(beyond))
    return (Marks(row[0], row[1]), bytes(row[2])) if row else None


def _upsert(dialect: Dialect, *, only_later: bool) -> sa.ClauseElement:
    new = dialect.insert(summaries)
    old, given = summaries.c, new.excluded
    later = given.decision_mark + given.reward_mark > old.decision_mark + old.reward_mark
    return new.on_conflict_do_update(  # type: ignore[no-any-return]
        index_elements=["experiment", "recipe"],
        set_={name: given[name] for name in ("decision_mark", "reward_mark", "state")},
        where=later if only_later else None,
    )


_save = Statement(partial(_upsert, only_later=True))
_replace = Statement(partial(_upsert, only_later=False))


def save(session: Session, experiment: int, recipe: str, marks: Marks, state: bytes) -> None:
    """Unless a later one is stored."""
    covered = {"decision_mark": marks.decision, "reward_mark": marks.reward}
    session.run(_save, experiment=experiment, recipe=recipe, state=state, **covered)


def replace(session: Session, experiment: int, recipe: str, marks: Marks, state: bytes) -> None:
    """For a summary that also moves with the clock, so that its marks do not say which is later."""
    covered = {"decision_mark": marks.decision, "reward_mark": marks.reward}
    session.run(_replace, experiment=experiment, recipe=recipe, state=state, **covered)


def remove(session: Session, experiment: int, recipe: str) -> None:
    this = summaries.delete().where(mine(summaries), summaries.c.recipe == recipe)
    session.run(this, experiment=experiment)


def drop(session: Session, experiment: int, *, keep: Sequence[str] = ()) -> None:
    """All but those whose recipes begin with one of `keep`."""
    others = (sa.func.substr(summaries.c.recipe, 1, len(start)) != start for start in keep)
    session.run(summaries.delete().where(mine(summaries), *others), experiment=experiment)
