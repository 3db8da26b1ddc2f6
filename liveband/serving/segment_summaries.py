"""A summary for each segment of one key, kept up to date like the experiment's own."""

import copy
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

import numpy as np

from liveband import estimators, policies
from liveband.config.settings import Settings
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.evidence.census import Split
from liveband.evidence.packing import pack, unpack
from liveband.serving import census_cache, kept
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.serving.summary_cache import recipe_for
from liveband.serving.summary_update import SummaryUpdate
from liveband.store import lookup, reader
from liveband.store.database import Marks


def snapshots(
    handle: Handle, whole: Snapshot, split: Split
) -> list[tuple[Snapshot, Floats] | None]:
    """For each segment that has decisions: its snapshot, and each arm's pending decisions."""
    settings = whole.config.settings
    # An estimator that fades counts every visitor between two rewards, and a policy may learn.
    estimator = estimators.Auto() if settings.estimator.fades else settings.estimator
    fixed = isinstance(settings.policy, policies.Fixed)  # its weights say which arms are active
    policy = settings.policy if fixed else policies.Thompson()
    settings = replace(settings, policy=policy, estimator=estimator)
    config = replace(whole.config, settings=settings)

    recipe, edge = f"{census_cache.RECIPE}/{split.key}", whole.known_through - settings.window
    rules = [recipe_for(settings), len(settings.arms), astuple(split)]
    update = _CatchUp(handle, handle.id, settings, split, whole, edge)
    sums = kept.caught_up(
        handle, whole.marks, recipe, rules, lambda: _Summaries(settings, len(split)), update
    )
    found: list[tuple[Snapshot, Floats] | None] = []
    # A small segment could not tell by itself that only conversions are reported.
    reports = "conversions" if whole.reports_only_conversions else settings.reports
    for own, pending in zip(map(copy.copy, sums.summaries), sums.pending, strict=True):
        own.rules = settings.new_summary().rules._replace(reports=reports)
        seen = own.count and Snapshot(config, own, sums.marks, whole.now, whole.until)
        found.append((seen, pending) if seen else None)
    return found


class _Summaries:
    def __init__(self, settings: Settings, segments: int) -> None:
        self.marks, self.edge = Marks(0, 0), np.inf
        self.summaries = [settings.new_summary() for _ in range(segments)]
        # The decisions after the time `edge` that have no reward.
        self.pending: Floats = np.zeros((segments, len(settings.arms)))

    def to_bytes(self) -> bytes:
        states = (np.frombuffer(summary.to_bytes(), np.uint8) for summary in self.summaries)
        return pack(self.edge, self.pending, *states)

    def load(self, marks: Marks, stored: bytes) -> "_Summaries":
        self.edge, (pending, *states) = unpack(stored)
        self.marks, self.pending = marks, pending
        for summary, state in zip(self.summaries, states, strict=True):
            summary.load(state.tobytes())
        return self


@dataclass
class _CatchUp:
    handle: Handle
    experiment: int
    settings: Settings
    split: Split
    whole: Snapshot
    edge: float  # the windows of decisions up to this time have closed
    rows_read: int = 0

    def draft(self, kept: _Summaries, heads: Marks) -> _Summaries:
        return kept if kept.marks == heads else self.apply(kept, heads)

    def apply(self, old: _Summaries, upto: Marks) -> _Summaries:
        sums = copy.copy(old)
        sums.summaries, sums.pending = [each.copy() for each in old.summaries], old.pending.copy()
        self._move_edge(sums)
        placed = [np.zeros((2, 1), np.int64)]  # no decision has the id 0
        for page in self._pages(old.marks.decision, upto):
            segment = self.split.place(page.contexts)
            placed.append(np.array([page.id, segment]))
            _count(sums.pending, segment, page.arm, page.time > self.edge, 1)
            for place in np.unique(segment).tolist():
                ids, arms, times = (x[segment == place] for x in (page.id, page.arm, page.time))
                sums.summaries[place].add_decisions(ids.astype(float), arms[:, None], times)
        self._add_rewards(sums, upto, np.hstack(placed))
        sums.marks = upto
        return sums

    def _move_edge(self, sums: _Summaries) -> None:
        (start, end), sign = sorted([sums.edge, self.edge]), -1 if self.edge > sums.edge else 1
        summary, sums.edge = self.whole.summary, self.edge
        touched = np.flatnonzero((summary.latest > start) & (summary.earliest <= end))
        if len(touched) and start < end:
            after, last = (summary.span(b, sums.marks.decision) for b in touched[[0, -1]])
            upto = Marks(min(last[1], sums.marks.decision), sums.marks.reward)
            for page in self._pages(after[0], upto, (start, end)):
                if (silent := ~page.reported).any():
                    _count(sums.pending, self.split.place(page.contexts), page.arm, silent, sign)

    def _add_rewards(self, sums: _Summaries, upto: Marks, placed: Ints) -> None:
        """`placed` has the ids of the decisions that were just read, and their segments."""
        database = self.handle.database
        with database.read() as session:
            source = session, self.experiment, self.settings
            for new in reader.changes(*source, upto, after=sums.marks.reward):
                self.rows_read += len(new.id)
                wanted = new.decision.astype(np.int64)
                found, segment = placed[:, placed[0].searchsorted(wanted, "right") - 1]
                if (older := found != wanted).any():
                    known = lookup.contexts(session, self.experiment, new.decision[older])
                    segment[older] = self.split.place(known)
                answered = new.time > self.edge
                answered[new.revised] = False
                _count(sums.pending, segment, new.arm.astype(np.int64), answered, -1)
                for place in np.unique(segment).tolist():
                    summary = sums.summaries[place]
                    update = _SegmentUpdate(database, *source, summary, upto, self.split, place)
                    update.add_rewards(new.only(segment == place))

    def _pages(
        self, after: int, upto: Marks, between: tuple[float, float] = (-np.inf, np.inf)
    ) -> Iterator[reader.Page]:
        source = self.handle.database, self.experiment, self.settings, upto
        for page in reader.pages(*source, after=after, between=between):
            self.rows_read += len(page.id)
            yield page


@dataclass(slots=True)
class _SegmentUpdate(SummaryUpdate):
    split: Split
    segment: int

    def counts(self, page: reader.Page) -> Bools:
        return np.asarray(page.reported & (self.split.place(page.contexts) == self.segment))


def _count(table: Floats, segment: Ints, arm: Ints, rows: Bools, sign: int) -> None:
    np.add.at(table, (segment[rows], arm[rows]), sign)
