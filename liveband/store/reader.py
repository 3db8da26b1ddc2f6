"""The one reader of what decisions have earned: by decision (`pages`) or by reward (`changes`).

A driver takes longer to hand over a row than the database takes to find it. So whole numbers
travel as one string a column, and a page fetches each of its other columns only when asked.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from liveband.config.settings import Settings
from liveband.evidence import contexts, scoring
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.evidence.scoring import Entry
from liveband.inputs import limits
from liveband.store import lookup
from liveband.store.database import Database, Marks, Session
from liveband.store.dialect import Dialect
from liveband.store.schema import decisions, rewards
from liveband.store.statement import Row, Statement, constant, integer, mine, real, span

_MOST_DECISIONS, _MOST_CHANCES = 2**15, 2**22
_ALWAYS = -math.inf, math.inf


class Earned(NamedTuple):
    """`scoring.Score` as columns. NaN stands for none."""

    whole: Floats
    timely: Floats  # the part that came within the window
    at: Floats


def _scores(entries: Sequence[Sequence[Entry]], times: list[float], settings: Settings) -> Earned:
    """From each decision's rewards and its time."""
    score = scoring.average if settings.averaged else partial(scoring.score, binary=settings.binary)
    scored = [score(own, time + settings.window) for own, time in zip(entries, times, strict=True)]
    return Earned(*np.array(scored, dtype=float).reshape(-1, 3).T)


def timely_scores(
    session: Session, ledger: int, settings: Settings, mark: int, ids: Floats, times: Floats
) -> Floats:
    """What decisions of these ids and times earned within their windows, as of `mark`; or NaN."""
    listed = ids.astype(np.int64).tolist()
    entries = lookup.entries(session, ledger, listed, mark)
    rows = [row for row, id in enumerate(listed) if id in entries]
    timely = np.full(len(ids), np.nan)
    timely[rows] = _scores(
        [entries[listed[row]] for row in rows], times[rows].tolist(), settings
    ).timely
    return timely


def pages(
    database: Database,
    experiment: int,
    settings: Settings,
    upto: Marks,
    *,
    after: int = 0,
    between: tuple[float, float] = _ALWAYS,
    size: int | None = None,
) -> Iterator["Page"]:
    """The decisions above the id `after`, in order, as of `upto`, whose times t are `between`
    (start < t <= end). No connection is held meanwhile: a long read makes SQLite's log grow."""
    asked = {"experiment": experiment, "start": between[0], "end": between[1]}
    size = size or min(_MOST_DECISIONS, _MOST_CHANCES // len(settings.arms))
    while after < upto.decision:
        with database.read() as session:
            ((ids, codes, *facts),) = session.rows(
                _page(between != _ALWAYS), after=after, upto=upto.decision, count=size, **asked
            )
        if ids is None:
            return
        id = _integers(ids)
        order = id.argsort(kind="stable")
        allocation, arm = np.divmod(_integers(codes)[order], limits.ARMS)
        rows = asked | {"after": after, "upto": (after := int(id.max())), "mark": upto.reward}
        distinct, row = np.unique(allocation, return_inverse=True)
        yield Page(database, settings, rows, id[order], arm, allocation, distinct, row, *facts)


@dataclass
class Page:
    """Columns for consecutive decisions."""

    _database: Database
    _settings: Settings
    _rows: dict[str, Any]  # the parameters that select them
    id: Ints
    arm: Ints
    allocation: Ints  # see `lookup.allocation_of`; 0 for imported decisions that have none
    allocations: Ints  # the distinct ones, ascending
    row: Ints  # each decision's in `allocations` and `chances`
    earliest: float
    latest: float
    with_context: int  # how many have one

    def stored(self, *names: str) -> list[list[Any]]:
        """Columns of the table of decisions, as they are."""
        with self._database.read() as session:
            ids, *columns = session.columns(_stored(names), **self._rows)
        if len(ids) == len(self.id):
            return columns
        # Since the page was read, a lower id has been committed or the experiment deleted.
        by_id = (dict(zip(ids, column, strict=True)) for column in columns)
        return [list(map(column.get, self.id.tolist())) for column in by_id]

    def distinct(self, name: str) -> list[Any]:
        """The values that a column of the table of decisions has here, without NULL."""
        return [value for (value,) in self._fetch(_distinct(name))]

    def in_ledger(self, ledger: int, settings: Settings, mark: int) -> "Page":
        """The same decisions, with one metric's rewards up to the id `mark`."""
        rows = self._rows | {"experiment": ledger, "mark": mark}
        return replace(self, _settings=settings, _rows=rows)

    @cached_property
    def allocated(self) -> Bools:
        return self.allocation > 0

    @cached_property
    def time(self) -> Floats:
        return np.array(self.stored("time")[0], dtype=float)

    @cached_property
    def contexts(self) -> list[dict[str, Any]]:
        """Empty where a decision has none. `evidence.contexts.columns` makes columns of them."""
        if not self.with_context:
            return [{}] * len(self.id)
        ((ids, joined),) = self._fetch(_contexts)
        found, parsed = _integers(ids or ""), contexts.parsed([joined])
        if np.array_equal(found, self.id):
            return parsed
        by_id = dict(zip(found.tolist(), parsed, strict=False))
        return [by_id.get(id, {}) for id in self.id.tolist()]

    @property
    def has_context(self) -> Bools:
        if self.with_context in (0, len(self.id)):
            return np.full(len(self.id), bool(self.with_context))
        return np.array(list(map(bool, self.contexts)))

    def later_than(self, time: float) -> Bools:
        if self.earliest <= time < self.latest:
            return self.time > time
        return np.full(len(self.id), time < self.earliest)

    @cached_property
    def unpinned(self) -> Bools:
        """Which have a unit that would move if its arm were withdrawn."""
        return self._among(_unpinned)

    @cached_property
    def reported(self) -> Bools:
        return self._among(_reported)

    @cached_property
    def chances(self) -> Floats:
        """Shape (allocations, arms). All 0 where there is none."""
        ids, arms = self.allocations.tolist(), len(self._settings.arms)
        if ids[0] >= lookup.OWN:  # every decision has its own, and a scan beats looking each up
            return lookup.unpacked(self.stored("chances")[0], arms)
        with self._database.read() as session:
            return lookup.chances(session, self._rows["experiment"], ids, arms)

    @property
    def probability(self) -> Floats:
        """The chance of the arm that was drawn; NaN if it was imported without one."""
        own = np.nan if self.allocated.all() else np.array(self.stored("probability")[0], float)
        return np.where(self.allocated, self.chances[self.row, self.arm], own)

    @property
    def whole(self) -> Floats:
        """Each reward, or else the default reward, or else NaN."""
        return self._earned[0]

    @property
    def timely(self) -> Floats:
        """The same, counting only what came within the window."""
        return self._earned[1]

    @property
    def reward(self) -> Floats:
        """As `whole`, but NaN until one is reported."""
        return np.where(np.isnan(self.at), np.nan, self.whole)

    @cached_property
    def at(self) -> Floats:
        """When each reward was first earned, or NaN."""
        # This reads every reward, so the scores need not read them again.
        decision, _, _, first = self._telling = self._rewards(_every_reward, 3)
        times, (rows, scores) = np.full(len(self.id), np.nan), self._rescored
        self._put(times, decision, first)
        times[rows] = scores.at
        return times

    @property
    def reward_times(self) -> Floats:
        """When each of their rewards happened, in no order."""
        single = self.at[~np.isnan(self.at) & ~np.isin(self.id, list(self.revised))]
        return np.append(single, [entry.at for own in self.revised.values() for entry in own])

    def timely_by(self, time: float) -> Floats:
        """As `timely`, counting only what happened by then. NaN where that is nothing."""
        timely, rows = np.where(self.at <= time, self.timely, np.nan), self._rescored[0]
        timely[rows] = np.nan
        by_then = [[entry for entry in own if entry.at <= time] for own in self.revised.values()]
        if len(rows := rows[np.array(list(map(bool, by_then)), bool)]):
            scores = _scores(list(filter(None, by_then)), self.time[rows].tolist(), self._settings)
            timely[rows] = scores.timely
        return timely

    def keys(self) -> dict[int, str]:
        """By decision: the key of its first reward, if that has one."""
        return dict(self._fetch(_first_keys))

    @cached_property
    def revised(self) -> dict[int, list[Entry]]:
        """By decision: its rewards, if it has several."""
        decision, kind, *_ = self._telling
        if not (ids := self.id[np.isin(self.id, decision[kind > 1])].tolist()):
            return {}
        with self._database.read() as session:
            return lookup.entries(session, self._rows["experiment"], ids, self._rows["mark"])

    @cached_property
    def _rescored(self) -> tuple[Ints, Earned]:
        ids, times = list(self.revised), {}
        if ids:
            with self._database.read() as session:
                found, _, made, _ = lookup.issued(session, self._rows["experiment"], ids)
            times = dict(zip(found, made, strict=True))
        scores = _scores(list(self.revised.values()), [times[id] for id in ids], self._settings)
        return np.asarray(self.id.searchsorted(ids)), scores

    @cached_property
    def _telling(self) -> tuple[Any, ...]:
        """First rewards that equal the default score like silence, and can stay behind."""
        default = math.inf if (given := self._settings.default_reward) is None else given
        if not self._settings.binary:
            return self._rewards(_telling(False), 2, default=default)
        ((joined,),) = self._fetch(_telling(True), **self._timing, default=default)
        codes, values = np.divmod(_integers(joined or ""), 2)
        return *np.divmod(codes, 4), values.astype(float)

    def _rewards(self, statement: Statement, width: int, **values: Any) -> tuple[Any, ...]:
        """Each reward's decision, its kind (0 timely, 1 late, 2 a revision) and other columns."""
        codes, *columns = _as_columns(self._fetch(statement, **self._timing, **values), width)
        return *np.divmod(codes.astype(np.int64), 4), *columns

    @property
    def _timing(self) -> dict[str, float]:
        return {"window": self._settings.window, "timely": self.earliest + self._settings.window}

    @cached_property
    def _earned(self) -> tuple[Floats, Floats]:
        default = math.nan if (given := self._settings.default_reward) is None else given
        whole, timely = np.full((2, len(self.id)), default)
        (decision, kind, values, *_), (rows, scores) = self._telling, self._rescored
        self._put(whole, decision, values)
        self._put(timely, decision[kind == 0], values[kind == 0])
        whole[rows] = scores.whole
        timely[rows] = np.where(np.isnan(scores.timely), default, scores.timely)
        return whole, timely

    def _fetch(self, statement: Statement, **values: Any) -> list[Row]:
        with self._database.read() as session:
            return session.rows(statement, **self._rows, **values)

    def _among(self, statement: Statement) -> Bools:
        return np.isin(self.id, _integers(self._fetch(statement)[0][0] or ""))

    def _put(self, column: Floats, decision: Floats | Ints, values: Floats) -> None:
        """Other decisions can lie between the page's: those of other times, or committed since."""
        rows = np.asarray(self.id.searchsorted(decision))
        present = self.id[rows] == decision
        column[rows[present]] = values[present]


def with_none(column: Floats) -> list[float | None]:
    """As a list, with None for NaN."""
    return np.where(np.isnan(column), None, column).tolist()  # type: ignore[call-overload,no-any-return]


def _integers(joined: str) -> Ints:
    return np.fromstring(joined, dtype=np.int64, sep=",")


def _as_columns(rows: Sequence[Row], width: int) -> Floats:
    """Shape (width, rows), from rows of numbers without NULL."""
    return np.fromiter(chain.from_iterable(rows), float, len(rows) * width).reshape(-1, width).T


def _decided(*columns: Any, timed: bool = True) -> sa.Select[*Row]:
    in_time = decisions.c.time > real("start"), decisions.c.time <= real("end")
    return sa.select(*columns).where(
        mine(decisions), span(decisions.c.id), *(in_time if timed else ())
    )


def _earned(*columns: Any) -> sa.Select[*Row]:
    # The addition keeps the planner on the index of decisions.
    known = rewards.c.id + constant(0) <= integer("mark")
    return sa.select(*columns).where(mine(rewards), span(rewards.c.decision), known)


@cache
def _stored(names: tuple[str, ...]) -> Statement:
    return Statement(lambda _: _decided(*decisions.c["id", *names]).order_by(decisions.c.id))


@cache
def _distinct(name: str) -> Statement:
    column = decisions.c[name]
    return Statement(lambda _: _decided(column).where(column.is_not(None)).distinct())


_reported = Statement(lambda dialect: _earned(dialect.joined(rewards.c.decision)))


@Statement
def _first_keys(_: Dialect) -> sa.ClauseElement:
    own = rewards.c
    return _earned(own.decision, own.key).where(own.revision == constant(0), own.key.is_not(None))


@Statement
def _contexts(dialect: Dialect) -> sa.ClauseElement:
    own = decisions.c
    known = _decided(dialect.joined(own.id), dialect.joined(own.context))
    return known.where(own.context.is_not(None))


@Statement
def _unpinned(dialect: Dialect) -> sa.ClauseElement:
    own = decisions.c
    return _decided(dialect.joined(own.id)).where(own.unit.is_not(None), own.pinned.is_(None))


@cache
def _page(timed: bool) -> Statement:
    own = decisions.c
    code = lookup.allocation_of(decisions) * constant(limits.ARMS) + own.arm
    known = sa.cast(own.context.is_not(None), sa.Integer).label("known")
    rows = _decided(own.id, code.label("code"), own.time, known, timed=timed).order_by(own.id)
    id, code, time, has_context = rows.limit(integer("count")).subquery().c
    facts = sa.func.min(time), sa.func.max(time), sa.func.sum(has_context)
    return Statement(lambda dialect: sa.select(dialect.joined(id), dialect.joined(code), *facts))


def _code() -> sa.ColumnElement[int]:
    own = rewards.c
    made = sa.select(decisions.c.time).where(mine(decisions), decisions.c.id == own.decision)
    kind = sa.case(
        (own.revision > constant(0), constant(2)),
        (own.at <= real("timely"), constant(0)),
        else_=sa.cast(own.at > made.scalar_subquery() + real("window"), sa.Integer),
    )
    return own.decision * constant(4) + kind


_every_reward = Statement(lambda _: _earned(_code(), rewards.c.value, rewards.c.at))


@cache
def _telling(binary: bool) -> Statement:
    def build(dialect: Dialect) -> sa.ClauseElement:
        own = rewards.c
        code_and_value = _code() * constant(2) + sa.cast(own.value, sa.Integer)
        rows = _earned(dialect.joined(code_and_value)) if binary else _earned(_code(), own.value)
        return rows.where((own.value != real("default")) | (own.revision > constant(0)))

    return Statement(build)


@cache
def _in_order(backwards: bool) -> Statement:
    id, arm, time = decisions.c["id", "arm", "time"]
    rows = sa.select(id, arm, time).where(mine(decisions), span(id)).limit(integer("count"))
    return Statement(lambda _: rows.order_by(id.desc() if backwards else id))


def read_decisions(
    session: Session, experiment: int, after: int, upto: int, count: int, *, backwards: bool = False
) -> Floats:
    """The ids, arms and times of up to `count` decisions: quicker than a page when they are few."""
    asked = {"experiment": experiment, "after": after, "upto": upto, "count": count}
    return _as_columns(session.rows(_in_order(backwards), **asked), 3)


@Statement
def _first_timely(dialect: Dialect) -> sa.ClauseElement:
    decided = mine(decisions) & (decisions.c.id == rewards.c.decision)
    joined, made = dialect.looked_up(rewards, decisions, decided)
    timely = rewards.c.at <= made.c.time + real("window")
    early = rewards.c.decision <= integer("upto"), rewards.c.at <= real("by")
    rows = sa.select(made.c.time).select_from(joined).where(mine(rewards), timely, *early)
    return rows.order_by(rewards.c.decision).limit(integer("count"))


def first_rewarded(
    session: Session, ledger: int, window: float, upto: int, by: float, count: int
) -> list[float]:
    """The times of the first decisions, up to an id, with a timely reward that is dated `by`."""
    asked = {"window": window, "upto": upto, "by": by, "count": count}
    return [time for (time,) in session.rows(_first_timely, experiment=ledger, **asked)]


class Changes(NamedTuple):
    """Columns for consecutive rewards: their decisions, and the scores of those."""

    id: Floats
    decision: Floats
    arm: Floats
    time: Floats
    allocation: Floats  # 0 for none
    after: Earned
    revised: Ints  # the rows that are not their decision's first
    before: Earned  # for those rows alone
    at: Floats  # of the reward itself
    received: Floats  # when it was written; 0 if that is unknown

    def only(self, rows: Bools) -> "Changes":
        kept = rows[self.revised]
        return Changes._make(
            [
                *(np.asarray(column)[rows] for column in self[:5]),
                Earned(*(column[rows] for column in self.after)),
                (rows.cumsum() - 1)[self.revised[kept]],
                Earned(*(column[kept] for column in self.before)),
                *(self.at[rows], self.received[rows]),
            ]
        )


@Statement
def _changes(dialect: Dialect) -> sa.ClauseElement:
    decided = mine(decisions) & (decisions.c.id == rewards.c.decision)
    joined, made = dialect.looked_up(rewards, decisions, decided)
    allocation = lookup.allocation_of(made)
    columns = *rewards.c["id", "revision", "value", "at"], *made.c["id", "arm", "time"], allocation
    received = sa.func.coalesce(rewards.c.received, constant(0))
    # The addition keeps the planner on the rewards' own ids.
    wanted = mine(rewards), span(rewards.c.id), rewards.c.decision + constant(0) <= integer("mark")
    rows = sa.select(*columns, received).select_from(joined).where(*wanted)
    return rows.order_by(rewards.c.id).limit(integer("count"))


def changes(
    session: Session,
    experiment: int,
    settings: Settings,
    upto: Marks,
    *,
    after: int = 0,
    size: int = 20_000,
    written: Mapping[int, Floats] | None = None,
) -> Iterator[Changes]:
    """What each reward above the id `after` did, in order, as of `upto`.

    `written` holds stretches that need no reading, by first id, with the columns of `_changes`.
    """
    # Rewards of later decisions are left for a later read, which has them with their decisions.
    asked = {"experiment": experiment, "upto": upto.reward, "mark": upto.decision, "count": size}
    while after < upto.reward:
        rows = written.get(after + 1) if written else None
        if rows is not None and rows[0, -1] <= upto.reward and rows[4].max() <= upto.decision:
            after = int(rows[0, -1])
        else:
            rows = _as_columns(session.rows(_changes, after=after, **asked), 9)
            after = int(rows[0, -1]) if rows.shape[1] == size else upto.reward
        if rows.size:
            yield _scored(session, experiment, settings, rows)


_NOTHING = Earned(*np.empty((3, 0)))


def _scored(session: Session, experiment: int, settings: Settings, rows: Floats) -> Changes:
    id, revision, value, at, decision, arm, time, allocation, received = rows
    after = Earned(value, np.where(at <= time + settings.window, value, np.nan), at.copy())
    revised, before = revision.nonzero()[0], _NOTHING
    if len(revised):
        ids, counts = (column[revised].astype(np.int64).tolist() for column in (decision, revision))
        entries = lookup.entries(session, experiment, ids)
        # A decision's revisions come in order, so its first here says from where to score.
        kind = {"binary": settings.binary, "averaged": settings.averaged}
        known: dict[int, tuple[int, list[scoring.Score]]] = {}
        lasts, pairs = dict(zip(ids, counts, strict=True)), []
        for own, count, made in zip(ids, counts, time[revised].tolist(), strict=True):
            if own not in known:
                so_far, deadline = entries[own][: lasts[own] + 1], made + settings.window
                known[own] = count, scoring.scores_from(count - 1, so_far, deadline, **kind)
            first, scores = known[own]
            pairs.append(scores[count - first] + scores[count - first + 1])
        table = np.array(pairs, dtype=float).T
        before = Earned(*table[:3])
        for column, new in zip(after, table[3:], strict=True):
            column[revised] = new
    return Changes(id, decision, arm, time, allocation, after, revised, before, at, received)
