"""Read a whole ledger quickly, a page of decisions at a time.

A driver takes longer to hand over a row than the database takes to find it. So columns travel as
one string each, and rewards that equal the default, which score like silence, stay behind.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from liveband.config.settings import Settings
from liveband.evidence import scoring
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inputs import limits
from liveband.store import lookup
from liveband.store.database import Database, Session
from liveband.store.schema import allocations, decisions, rewards
from liveband.store.statement import Statement, among, constant, integer, mine, real, span
from liveband.store.tail import Marks, as_columns

_MOST_DECISIONS, _MOST_CHANCES = 2**15, 2**22


class Page(NamedTuple):
    """Columns for consecutive decisions, and the allocations that they point to."""

    id: Ints
    arm: Ints
    young: Bools  # made after the time `since`
    allocated: Bools  # False for imported decisions without an allocation
    row: Ints  # in `chances`
    timely: Floats  # the reward within the window, or else the default; NaN stands for None
    whole: Floats  # the same, but a late reward counts
    chances: Floats  # (allocations, arms)


class Reports(NamedTuple):
    """Counts of the rewards in a ledger."""

    first: int  # each decision's first
    nonzero: int  # of those
    keyed: int  # of those
    further: int  # later ones, other than corrections


def pages(
    database: Database, experiment: int, settings: Settings, upto: Marks, since: float
) -> Iterator[Page]:
    """Every decision, in order, as of `upto`. No connection is held between pages."""
    arms = len(settings.arms)
    asked = {"upto": upto.decision, "count": min(_MOST_DECISIONS, _MOST_CHANCES // arms)}
    after = 0
    while after < upto.decision:
        with database.read() as session:
            ((ids, codes, earliest),) = session.rows(
                _decisions, experiment=experiment, after=after, since=since, **asked
            )
            if ids is None:
                return
            id = _integers(ids)
            order = id.argsort(kind="stable")
            id, code = id[order], _integers(codes)[order]
            allocation, arm = np.divmod(code >> 1, limits.ARMS)
            used, row = np.unique(allocation, return_inverse=True)
            chances = _chances(session, experiment, used, arms)
            timely, whole = _earned(session, experiment, settings, id, earliest, upto.reward)
        yield Page(id, arm, code & 1 == 1, allocation > 0, row, timely, whole, chances)
        after = int(id[-1])


def reported(database: Database, experiment: int, ids: Ints, upto: Marks) -> Bools:
    """Which of a page's decisions have any reward."""
    with database.read() as session:
        ((found,),) = session.rows(_reported, **_covering(experiment, ids, upto.reward))
    return np.isin(ids, _integers(found or ""))


def reports(database: Database, experiment: int, upto: Marks) -> Reports:
    with database.read() as session:
        return Reports(*session.rows(_reports, experiment=experiment, upto=upto.reward)[0])


def in_parts(database: Database, experiment: int, upto: Marks, *, keyed: bool) -> Ints:
    """The decisions with a further reward and, if `keyed`, those with a key."""
    with database.read() as session:
        ((found,),) = session.rows(
            _in_parts, experiment=experiment, upto=upto.reward, keyed=int(keyed)
        )
    return _integers(found or "")


def period(database: Database, experiment: int, ids: Sequence[int]) -> tuple[float, float]:
    """The times of the earliest and the latest of these decisions."""
    with database.read() as session:
        start, end = session.rows(_period, experiment=experiment, ids=session.listed(ids))[0]
    return start, end


def _joined(column: sa.ColumnElement[Any], postgres: bool) -> sa.ColumnElement[str]:
    """All values, with commas between. The columns of one query come in the same order."""
    if postgres:
        return sa.func.string_agg(sa.cast(column, sa.Text), ",")
    return sa.func.group_concat(column)


def _integers(joined: str) -> Ints:
    return np.fromstring(joined, dtype=np.int64, sep=",")


def _flag(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[int]:
    return sa.cast(condition, sa.Integer)


@Statement
def _decisions(postgres: bool) -> sa.ClauseElement:
    own = decisions.c
    place = sa.func.coalesce(own.allocation, constant(0)) * constant(limits.ARMS) + own.arm
    code = place * constant(2) + _flag(own.time > real("since"))
    rows = sa.select(own.id, code.label("code"), own.time).where(mine(decisions), span(own.id))
    page = rows.order_by(own.id).limit(integer("count")).subquery()
    return sa.select(
        _joined(page.c.id, postgres), _joined(page.c.code, postgres), sa.func.min(page.c.time)
    )


def _covering(experiment: int, ids: Ints, reward_mark: int) -> dict[str, int]:
    ends = {"after": int(ids[0]) - 1, "upto": int(ids[-1])}
    return {"experiment": experiment, "reward_mark": reward_mark, **ends}


def _of_page() -> sa.ColumnElement[bool]:
    # The addition keeps the planner on the index of decisions.
    known = rewards.c.id + constant(0) <= integer("reward_mark")
    return mine(rewards) & span(rewards.c.decision) & known


@Statement
def _reported(postgres: bool) -> sa.ClauseElement:
    return sa.select(_joined(rewards.c.decision, postgres)).where(_of_page())


@Statement
def _rewards(postgres: bool) -> sa.ClauseElement:
    own = rewards.c
    made = sa.select(decisions.c.time).where(mine(decisions), decisions.c.id == own.decision)
    late = sa.case(
        (own.at <= real("surely_timely"), constant(0)),
        else_=_flag(own.at > made.scalar_subquery() + real("window")),
    )
    revised = own.revision > constant(0)
    code = own.decision * constant(4) + _flag(revised) * constant(2) + late
    return sa.select(code, own.value).where(_of_page(), (own.value != real("default")) | revised)


def _earned(
    session: Session, experiment: int, settings: Settings, ids: Ints, earliest: float, mark: int
) -> tuple[Floats, Floats]:
    default, window = settings.default_reward, settings.window
    found = session.rows(
        _rewards,
        **_covering(experiment, ids, mark),
        surely_timely=earliest + window,
        window=window,
        default=np.inf if default is None else default,
    )
    codes, values = as_columns(found, 2)
    decision, kind = np.divmod(codes.astype(np.int64), 4)
    row = np.asarray(ids.searchsorted(decision))
    # On PostgreSQL, a decision with a lower id can be committed after the page was read.
    present = ids[row] == decision
    timely, whole = np.full((2, len(ids)), np.nan if default is None else default)
    whole[row[present]] = values[present]
    timely[row[present & (kind == 0)]] = values[present & (kind == 0)]
    if revised := np.unique(decision[present & (kind > 1)]).tolist():
        entries = lookup.entries(session, experiment, revised, mark)
        made = sorted(zip(*lookup.issued(session, experiment, revised), strict=True))
        scores = [
            scoring.score(entries[id], time + window, binary=settings.binary)
            for id, _, time, _ in made
        ]
        rows = ids.searchsorted(revised)
        whole[rows] = [score.value for score in scores]
        timely[rows] = [default if score.timely is None else score.timely for score in scores]
    return timely, whole


@Statement
def _allocations(postgres: bool) -> sa.ClauseElement:
    own = allocations.c
    digits = sa.func.encode(own.chances, "hex") if postgres else sa.func.hex(own.chances)
    longest = sa.func.max(sa.func.length(own.chances))
    columns = sa.select(_joined(own.id, postgres), _joined(digits, postgres), longest)
    return columns.where(mine(allocations), span(own.id))


def _chances(session: Session, experiment: int, ids: Ints, arms: int) -> Floats:
    """As `lookup.chances`, for ascending ids, and much faster when they are many and close."""
    if ids[0] > 0 and ids[-1] - ids[0] < 8 * len(ids):
        ends = {"after": int(ids[0]) - 1, "upto": int(ids[-1])}
        ((listed, digits, longest),) = session.rows(_allocations, experiment=experiment, **ends)
        found, width, digits = _integers(listed), longest // 8, digits.replace(",", "")
        # Widths differ only where an arm was added.
        if len(digits) == 16 * width * len(found) and width <= arms:
            stored = np.frombuffer(bytes.fromhex(digits), "<f8").reshape(-1, width)
            order = found.argsort(kind="stable")
            wanted = stored[order[found.searchsorted(ids, sorter=order)]]
            return np.pad(wanted, ((0, 0), (0, arms - width)))
    return lookup.chances(session, experiment, ids.tolist(), arms)


def _known() -> sa.ColumnElement[bool]:
    return mine(rewards) & (rewards.c.id <= integer("upto"))


def _further() -> sa.ColumnElement[bool]:
    return (rewards.c.revision > constant(0)) & rewards.c.corrects.is_distinct_from(constant(1))


@Statement
def _reports(postgres: bool) -> sa.ClauseElement:
    own = rewards.c
    first = own.revision == constant(0)
    kinds = first, (own.value != constant(0)) & first, own.key.is_not(None) & first, _further()
    return sa.select(*(sa.func.count().filter(kind) for kind in kinds)).where(_known())


@Statement
def _in_parts(postgres: bool) -> sa.ClauseElement:
    keyed = rewards.c.key.is_not(None) & (integer("keyed") == constant(1))
    return sa.select(_joined(rewards.c.decision, postgres)).where(_known(), _further() | keyed)


@Statement
def _period(postgres: bool) -> sa.ClauseElement:
    columns = sa.select(sa.func.min(decisions.c.time), sa.func.max(decisions.c.time))
    return columns.where(mine(decisions), among(decisions.c.id, "ids", postgres))
