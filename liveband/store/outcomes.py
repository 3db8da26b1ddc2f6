"""Stream an experiment's decisions with what each has earned."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from liveband.config.settings import Settings
from liveband.evidence import scoring
from liveband.evidence.arrays import Floats, Ints
from liveband.store import lookup
from liveband.store.database import Database
from liveband.store.schema import decisions, rewards
from liveband.store.statement import Row, Statement, constant, integer, looked_up, mine, span
from liveband.store.tail import Marks


class Outcomes(NamedTuple):
    """Columns for consecutive decisions. NaN stands for none."""

    id: Ints
    arm: Ints
    allocation: Ints  # 0 for none; `lookup.chances` reads them
    probability: Floats  # only for imported decisions without an allocation
    time: Floats
    reward: Floats  # see scoring.Score
    timely: Floats
    at: Floats


def page(*names: str) -> sa.Select[*Row]:
    """Some columns of up to `count` consecutive decisions."""
    columns = sa.select(*(decisions.c[name] for name in names))
    within = columns.where(mine(decisions), span(decisions.c.id))
    return within.order_by(decisions.c.id).limit(integer("count"))


def page_with_rewards(
    decided: Sequence[str], earned: Sequence[str], postgres: bool
) -> sa.ClauseElement:
    """A row for each decision and its first reward, and one for a second; as of `reward_mark`."""
    made = page(*decided).subquery()
    own = (
        mine(rewards)
        & (rewards.c.decision == made.c.id)
        & (rewards.c.revision <= constant(1))
        # The addition keeps the planner on the index of decisions.
        & (rewards.c.id + constant(0) <= integer("reward_mark"))
    )
    joined, given = looked_up(made, rewards, own, postgres)
    return sa.select(made, *(given.c[name] for name in earned)).select_from(joined)


@Statement
def _joined(postgres: bool) -> sa.ClauseElement:
    decided = ("id", "arm", "allocation", "probability", "time")
    return page_with_rewards(decided, ("value", "at", "revision"), postgres)


def outcomes(
    database: Database,
    experiment: int,
    settings: Settings,
    upto: Marks,
    *,
    after: int = 0,
    chunk: int = 20_000,
) -> Iterator[Outcomes]:
    """The decisions above `after`, in order, as of `upto`. No connection is held between chunks."""
    while after < upto.decision:
        with database.read() as session:
            limits = {"after": after, "upto": upto.decision, "reward_mark": upto.reward}
            rows = session.rows(_joined, experiment=experiment, count=chunk, **limits)
            if not rows:
                return
            table = np.array(rows, dtype=float)
            is_second = table[:, 7] == 1
            revised = table[is_second, 0].astype(np.int64).tolist()
            entries = lookup.entries(session, experiment, revised, upto.reward) if revised else {}
        table = table[~is_second]
        id, arm, allocation, probability, time, reward, at, _ = table[table[:, 0].argsort()].T
        timely = np.where(at <= time + settings.window, reward, np.nan)
        for decision, given in entries.items():
            row = id.searchsorted(decision)
            earned = scoring.score(given, time[row] + settings.window, binary=settings.binary)
            reward[row], timely[row], at[row] = np.array(earned, dtype=float)
        whole = (np.nan_to_num(column).astype(np.int64) for column in (id, arm, allocation))
        yield Outcomes(*whole, probability, time, reward, timely, at)  # type: ignore[call-arg]
        after = int(id[-1])
