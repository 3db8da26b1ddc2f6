"""The verdict's sums over an experiment's ledger, and how to bring them up to date.

They hold the decisions that are settled: those made up to some time. Catching up reads only the
rewards that are new, the decisions that are new, and those that have settled since.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from liveband.config.settings import Settings
from liveband.evidence import contexts
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.evidence.census import Contexts, Split
from liveband.evidence.packing import pack, unpack
from liveband.inference.sequential import columns
from liveband.inference.sequential.blocks import Blocks, block_starts, padded, stretches
from liveband.inference.sequential.cap import Bounds
from liveband.inference.sequential.pairs import Drawn, Pairs
from liveband.inference.sequential.predictor import (
    MOST_ROWS,
    Predictor,
    first_blocks,
    first_to_learn_from,
)
from liveband.serving import baselines
from liveband.serving.baselines import Baseline
from liveband.store import lookup, reader
from liveband.store.database import Database, Marks, Session

_ALWAYS = -math.inf, math.inf
# Reading so many decisions takes far longer than asking for them.
_ROWS_TOGETHER = 4_000
# From the timely and whole scores before and after some rewards, their columns before and after.
ColumnsOf = Callable[[Session, reader.Changes, Floats], list[Floats]]


class Cut(NamedTuple):
    """Visitors who came between these times lost part of their window when an arm was withdrawn.

    They went on to see another arm, so they say nothing fair about this one. Nor do the visitors of
    the same time on other arms, when compared with it.

    A cut without a start leaves out every decision up to its end, whoever it was for: those from
    before a metric was measured, or from before an arm that had breached a guardrail was resumed.
    """

    arm: int  # -1 for all, at a rollout
    start: float
    end: float


class VerdictSums:
    """With `splits` there is a run for each of their segments, in order, and otherwise just one."""

    def __init__(self, pairs: Pairs, bounds: Bounds, splits: Sequence[Split] = ()) -> None:
        runs = sum(map(len, splits))
        self.bounds, self.splits, self.blocks = bounds, splits, Blocks(pairs, runs or 1)
        self.starts = block_starts(pairs, runs or 1)
        self.baselines: dict[int, Baseline] = {}  # by their first block, once they are needed
        # Each segment's decisions by arm, and last those that were imported without chances.
        self.members: Floats = np.zeros((pairs.arms + 1, runs))
        self.marks, self.count = Marks(0, 0), 0
        self.second_mark = 0  # in a ratio's sums, the last reward of the metric that it is `per`
        self.cuts: frozenset[Cut] = frozenset()
        # For each block, over all of its decisions:
        self.first_ids, self.earliest, self.latest, self.with_context = np.zeros((4, 0))
        self.observed, self.expected = np.zeros((2, 0, pairs.arms))  # counts, and summed chances
        self.settled_to: Floats = np.zeros(0)  # those made up to this time are in the sums
        self.settled_id: Floats = np.zeros(0)  # and so are all up to this id, which spares a search
        self.disorder: Floats = np.zeros(
            0
        )  # no decision's time lies further before an earlier id's

    @property
    def unsettled(self) -> Floats:
        """Each arm's decisions that are not in the sums yet, but will be."""
        counted = self.blocks.sums.plain[columns.DECISIONS, :, :, 0]
        return np.asarray((self.observed - counted).sum(axis=0).round())

    @property
    def measured_from(self) -> float:
        """Earlier decisions are from before the metric was added."""
        ends = (cut.end for cut in self.cuts if cut.arm < 0 and cut.start == -math.inf)
        return max(ends, default=-math.inf)

    def of_segment(self, run: int) -> "VerdictSums":
        """As if there were no other visitors. It is only for reading."""
        own = copy.copy(self)
        own.blocks = copy.copy(self.blocks)
        own.blocks.keep(np.arange(self.members.shape[1]) == run)
        own.count = int(self.members[:, run].sum())
        own.observed = padded(self.members[None, :-1, run], 0, len(self.blocks))
        return own

    def runs_of(self, known: Contexts) -> Ints:
        """Shape (splits, contexts)."""
        runs, first = np.empty((len(self.splits), len(known)), np.int64), 0
        for row, split in zip(runs, self.splits, strict=True):
            row[:], first = first + split.place(known), first + len(split)
        return runs

    def grow(self, blocks: int) -> None:
        old = len(self.blocks)
        self.blocks.grow(blocks)
        for name in _BY_BLOCK:
            setattr(self, name, padded(getattr(self, name), 0, max(blocks, old)))
        self.earliest[old:], self.latest[old:] = np.inf, -np.inf

    def unsettle(self, blocks: Bools) -> None:
        """Take out their decisions, to be read again."""
        self.blocks.clear(np.flatnonzero(blocks))
        self.settled_to[blocks], self.settled_id[blocks] = -np.inf, self.first_ids[blocks] - 1

    def start_over(self) -> None:
        self.unsettle(np.ones(len(self.blocks), dtype=bool))
        self.baselines = {}

    def to_bytes(self) -> bytes:
        sizes = self.count, self.second_mark, len(self.blocks), len(self.blocks.sums.plain)
        fitted = [[block, baseline.plain()] for block, baseline in self.baselines.items()]
        return pack([sizes, sorted(self.cuts), fitted], *self._arrays())

    def load(self, marks: Marks, stored: bytes) -> "VerdictSums":
        """Fill new sums from `to_bytes`. Raises ValueError if that is damaged."""
        ((self.count, self.second_mark, blocks, width), cuts, fitted), arrays = unpack(stored)
        self.marks, self.cuts = marks, frozenset(Cut(*cut) for cut in cuts)
        self.baselines = {block: Baseline.from_plain(plain) for block, plain in fitted}
        self.grow(blocks)
        self.blocks.widen(width)
        for array, values in zip(self._arrays(), arrays, strict=True):
            array[...] = values
        return self

    def _arrays(self) -> list[Floats]:
        by_block = (getattr(self, name) for name in _BY_BLOCK)
        return [*by_block, self.members, self.blocks.times, *self.blocks.sums]


_BY_BLOCK = (
    *("first_ids", "earliest", "latest", "with_context"),
    *("observed", "expected", "settled_to", "settled_id", "disorder"),
)


@dataclass
class CatchUp:
    """Brings a copy of some sums up to date. The sums themselves are shared, and never change."""

    database: Database
    experiment: int
    settings: Settings
    settled_to: float
    cuts: frozenset[Cut]
    budget: float = math.inf  # it stops early once it has read about this many rows
    rows_read: int = 0

    @property
    def finished(self) -> bool:
        return self.rows_read < self.budget

    @property
    def rules(self) -> list[Any]:
        """What else shapes the sums, beside the settings and the bounds."""
        return []

    def draft(self, kept: VerdictSums, heads: Marks) -> VerdictSums:
        """With the newest rows too, between which others may yet commit."""
        return kept if kept.marks == heads else self.apply(kept, heads)

    def apply(self, old: VerdictSums, upto: Marks) -> VerdictSums:
        shared = old.blocks.pairs, old.splits, old.starts
        self._sums = sums = copy.deepcopy(old, {id(part): part for part in shared})
        sums.unsettle((sums.blocks.times[1] > self.settled_to).any(axis=1))
        for cut in sums.cuts ^ self.cuts:
            if cut.arm < 0 and cut.start == -math.inf and sums.baselines:
                sums.start_over()  # they were fitted on what counted as measured
            sums.unsettle((sums.latest > cut.start) & (sums.earliest <= cut.end))
        sums.cuts = self.cuts
        self._add_rewards(upto.reward)
        self._settle()
        self._add_decisions(upto.decision)
        return sums

    def _add_rewards(self, upto: int) -> None:
        """Those of decisions that are in the sums. The others come in with their decisions."""
        sums, after = self._sums, self._sums.marks.reward
        sums.marks = Marks(sums.marks.decision, upto)
        self._add_changes(self.experiment, self.settings, after, upto, self._of_scores)

    def _add_changes(
        self, ledger: int, settings: Settings, after: int, upto: int, columns_of: ColumnsOf
    ) -> None:
        sums = self._sums
        if upto - after > max(sums.count, self.budget):
            sums.start_over()  # reading them again is quicker
        if not np.isfinite(sums.blocks.times).any():
            sums.baselines = {}
            return
        marks = Marks(sums.marks.decision, upto)
        of_visitors = np.isfinite([cut.start for cut in sorted(self.cuts)])
        with self.database.read() as session:
            for new in reader.changes(session, ledger, settings, marks, after=after):
                self.rows_read += len(new.id)
                self._drop_outdated_baselines(new)
                scores = np.full((2, 2, len(new.id)), np.nan)
                scores[0][:, new.revised] = new.before.timely, new.before.whole
                scores[1] = new.after.timely, new.after.whole
                old, now = columns_of(session, new, scores)
                block = sums.first_ids[1:].searchsorted(new.decision, "right")
                held = (new.time <= sums.settled_to[block]) & (new.allocation > 0)
                cut = self._in_cuts(new.time)
                # Taking out a giant typo would leave only rounding error of the rest.
                again = held & ((old[columns.IS_CAPPED] > 0) | cut[:, of_visitors].any(axis=1))
                sums.unsettle(np.bincount(block[again], minlength=len(sums.blocks)) > 0)
                held &= new.time <= sums.settled_to[block]
                ids, row = np.unique(new.allocation[held].astype(np.int64), return_inverse=True)
                chances = lookup.chances(session, ledger, ids.tolist(), len(settings.arms))
                chances = sums.blocks.pairs.extended(chances, ids >= lookup.OWN)
                chances, row = self._without_cut_arms(chances, row, cut[held])
                arm, block = new.arm[held].astype(np.int64), block[held]
                old, now = (self._if_measured(part, new.time)[:, held] for part in (old, now))
                for index in np.unique(block).tolist():
                    own, known = block == index, []
                    if (predictor := self._predictor(index)) or sums.splits:
                        known = lookup.contexts(session, ledger, new.decision[held][own])
                    before, since = self._extended(predictor, known, old[:, own], now[:, own])
                    drawn = Drawn(chances, row[own], arm[own], since - before)
                    self._weigh(index, drawn, sums.runs_of(known))

    def _drop_outdated_baselines(self, new: reader.Changes) -> None:
        sums = self._sums
        for first, baseline in list(sums.baselines.items()):
            if still := baseline.after(new):
                sums.baselines[first] = still
            else:
                del sums.baselines[first]
                sums.unsettle(first_blocks(sums.with_context) == first)

    def _settle(self) -> None:
        """Add the decisions that were read before, but were not settled then."""
        sums = self._sums
        due = (sums.latest > sums.settled_to) & (sums.earliest <= self.settled_to)
        ends = [*(sums.first_ids[1:] - 1).tolist(), sums.marks.decision]
        for blocks in self._alike(np.flatnonzero(due & (sums.settled_to < self.settled_to))):
            if not self.finished:
                return
            first, last = blocks[0], blocks[-1]
            after, upto = int(sums.settled_id[first]), int(ends[last])
            between, settled_id = (float(sums.settled_to[first]), self.settled_to), upto
            if sums.latest[last] > self.settled_to:
                young = (self.settled_to + float(sums.disorder[last]), math.inf)
                left = next(self._pages(after, upto, (self.settled_to, math.inf), size=1), None)
                stop = next(self._pages(after, upto, young, size=1), None)
                settled_id = upto if left is None else int(left.id[0]) - 1
                upto = upto if stop is None else int(stop.id[0])
            for page in self._pages(after, upto, between):
                block = sums.first_ids[1:].searchsorted(page.id, "right")
                self._add_settled(page, block, self._runs(page))
            sums.settled_id[blocks] = [*ends[first:last], settled_id]
            sums.settled_to[blocks] = self.settled_to
        sums.settled_to[:] = self.settled_to

    def _alike(self, due: Ints) -> list[list[int]]:
        """Small neighbours that settle whole, from the same time on, share their queries."""
        sums, groups = self._sums, list[list[int]]()
        whole = sums.latest <= self.settled_to
        for block in due.tolist():
            if groups and groups[-1][-1] == block - 1 and whole[block - 1 : block + 1].all():
                small = sums.starts[block] - sums.starts[groups[-1][0]] < _ROWS_TOGETHER
                if small and sums.settled_to[block] == sums.settled_to[block - 1]:
                    groups[-1].append(block)
                    continue
            groups.append([block])
        return groups

    def _add_decisions(self, upto: int) -> None:
        sums = self._sums
        pages = self._pages(sums.marks.decision, upto, _ALWAYS)
        while self.finished and (page := next(pages, None)):
            block = sums.starts.searchsorted(sums.count + np.arange(len(page.id)), "right") - 1
            known = len(sums.blocks)
            sums.grow(int(block[-1]) + 1)
            sums.settled_to[known:] = self.settled_to
            for index, rows in stretches(block):
                if index >= known:
                    sums.first_ids[index] = page.id[rows.start]
                if sums.latest[index] <= self.settled_to:
                    waiting = page.id[rows][page.time[rows] > self.settled_to]
                    sums.settled_id[index] = waiting[0] - 1 if len(waiting) else page.id[rows][-1]
                newest = np.maximum(np.maximum.accumulate(page.time[rows]), sums.latest[index])
                sums.disorder[index] = max(sums.disorder[index], (newest - page.time[rows]).max())
                sums.earliest[index] = min(sums.earliest[index], page.time[rows].min())
                sums.latest[index] = max(sums.latest[index], page.time[rows].max())
                drawn = page.arm[rows][page.allocated[rows]]
                sums.observed[index] += np.bincount(drawn, minlength=sums.blocks.pairs.arms)
                used, counts = np.unique(page.row[rows], return_counts=True)
                sums.expected[index, : page.chances.shape[1]] += counts @ page.chances[used]
            if page.with_context:
                sums.with_context += np.bincount(block, page.has_context, len(sums.blocks))
            runs = self._runs(page)
            np.add.at(sums.members, (np.where(page.allocated, page.arm, -1), runs), 1.0)
            self._add_settled(page, block, runs)
            sums.count += len(page.id)
            sums.marks = Marks(int(page.id[-1]), sums.marks.reward)

    def _pages(
        self, after: int, upto: int, between: tuple[float, float], size: int | None = None
    ) -> Iterator[reader.Page]:
        marks = Marks(upto, self._sums.marks.reward)
        source = self.database, self.experiment, self.settings, marks
        for page in reader.pages(*source, after=after, between=between, size=size):
            self.rows_read += len(page.id)
            yield page

    def _runs(self, page: reader.Page) -> Ints:
        if self._sums.splits:
            return self._sums.runs_of(page.contexts)
        return np.empty((0, len(page.id)), np.int64)

    def _add_settled(self, page: reader.Page, block: Ints, runs: Ints) -> None:
        settled = page.allocated & ~page.later_than(self.settled_to)
        if not settled.any():
            return
        values = self._if_measured(self._of_page(page), page.time)[:, settled]
        chances = self._sums.blocks.pairs.extended(page.chances, page.allocations >= lookup.OWN)
        row, times = page.row[settled], page.time[settled]
        if (cut := self._in_cuts(times)).any():
            of_all = np.isinf([each.start for each in sorted(self.cuts)])
            cut &= of_all | page.unpinned[settled, None]
            chances, row = self._without_cut_arms(chances, row, cut)
        arm, runs, places = page.arm[settled], runs[:, settled], np.flatnonzero(settled)
        for index, rows in stretches(block[settled]):
            predictor = self._predictor(index)
            known = list(map(page.contexts.__getitem__, places[rows].tolist())) if predictor else []
            (own,) = self._extended(predictor, known, values[:, rows])
            self._weigh(index, Drawn(chances, row[rows], arm[rows], own), runs[:, rows])
            for run in runs[:, rows]:
                self._sums.blocks.cover_runs(index, run, times[rows])
            if not len(runs):
                self._sums.blocks.cover(index, times[rows].min(), times[rows].max())

    def _in_cuts(self, times: Floats) -> Bools:
        """Shape (decisions, cuts)."""
        _, start, end = np.reshape(sorted(self.cuts), (-1, 3)).T
        return np.asarray((times[:, None] > start) & (times[:, None] <= end))

    def _without_cut_arms(self, chances: Floats, row: Ints, cut: Bools) -> tuple[Floats, Ints]:
        """Further allocations, in which those arms have no chance, and each decision's row."""
        chances, row = chances.copy(), row.copy()
        for (arm, _, _), inside in zip(sorted(self.cuts), cut.T, strict=True):
            used, place = np.unique(row[inside], return_inverse=True)
            without = chances[used]
            without[:, slice(None) if arm < 0 else arm] = 0
            row[inside], chances = len(chances) + place, np.vstack([chances, without])
        return chances, row

    def _if_measured(self, values: Floats, times: Floats) -> Floats:
        """Decisions from before the metric was measured count as decisions, and nothing more."""
        if (start := self._sums.measured_from) == -math.inf:
            return values
        return np.asarray(values * ((times > start) | (np.c_[: len(values)] == columns.DECISIONS)))

    def _of_page(self, page: reader.Page) -> Floats:
        return self._columns(page.timely, np.where(page.reported, page.whole, np.nan))

    def _of_scores(self, session: Session, new: reader.Changes, scores: Floats) -> list[Floats]:
        return [self._columns(*own) for own in scores]

    def _columns(self, timely: Floats, whole: Floats) -> Floats:
        return columns.columns_of(timely, whole, self.settings.default_reward, self._sums.bounds)

    def _predictor(self, block: int) -> Predictor:
        sums = self._sums
        if not sums.with_context.any():
            return Predictor()
        if not (first := int(first_blocks(sums.with_context)[block])):
            return Predictor()
        if first not in sums.baselines:
            start = first_to_learn_from(sums.starts, first)
            after, upto = (int(sums.first_ids[each]) - 1 for each in (start, first))
            page = next(self._pages(after, upto, _ALWAYS, MOST_ROWS), None)
            if page is None:  # the experiment has been deleted meanwhile
                return Predictor()
            sums.baselines[first] = self._fit(page)
        return sums.baselines[first].predictor

    def _fit(self, page: reader.Page) -> Baseline:
        def columns_of(timely: Floats) -> Floats:
            return self._if_measured(self._columns(timely, timely), page.time)

        return baselines.fitted([page], columns_of, self._sums.bounds)

    def _extended(self, predictor: Predictor, known: Contexts, *values: Floats) -> Sequence[Floats]:
        """Each of some decisions' tables of columns, with their predictions if there are any."""
        if not predictor:
            return values
        predicted = predictor.predict(contexts.columns(known, predictor.keys), len(known))
        return [predictor.extended(own, predicted) for own in values]

    def _weigh(self, block: int, drawn: Drawn, runs: Ints) -> None:
        blocks = self._sums.blocks
        blocks.widen(len(drawn.values))
        for run in runs:
            for part, own in drawn.weighed_by_run(blocks.pairs, run):
                blocks.add(block, part, own)
        if not len(runs):
            for part in drawn.weighed(blocks.pairs):
                blocks.add(block, part)
