"""The verdict's sums over an experiment's ledger, and how to bring them up to date.

They hold the decisions that are settled: those made up to some time. Catching up reads only the
rewards that are new, the decisions that are new, and those that have settled since.
"""

import copy
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from liveband.config.settings import Settings
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.sequential import columns
from liveband.inference.sequential.blocks import Blocks, block_starts, padded, stretches
from liveband.inference.sequential.cap import Bounds
from liveband.inference.sequential.pairs import Pairs, weigh
from liveband.store import lookup, reader
from liveband.store.database import Database, Marks, Session

# Allocations times pairs in one step, so that temporary arrays stay small.
_CELLS = 2**15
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
    def __init__(self, pairs: Pairs, bounds: Bounds) -> None:
        self.bounds, self.blocks = bounds, Blocks(pairs, 1)
        self.marks, self.count = Marks(0, 0), 0
        self.second_mark = 0  # in a ratio's sums, the last reward of the metric that it is `per`
        self.cuts: frozenset[Cut] = frozenset()
        # For each block, over all of its decisions:
        self.first_ids, self.earliest, self.latest = np.zeros((3, 0))
        self.observed, self.expected = np.zeros((2, 0, pairs.arms))  # counts, and summed chances
        self.settled_to: Floats = np.zeros(0)  # those made up to this time are in the sums
        self.settled_id: Floats = np.zeros(0)  # and so are all up to this id, which spares a search

    @property
    def unsettled(self) -> Floats:
        """Each arm's decisions that are not in the sums yet, but will be."""
        counted = self.blocks.sums.plain[columns.DECISIONS, :, :, 0]
        return np.asarray((self.observed - counted).sum(axis=0).round())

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

    def to_bytes(self) -> bytes:
        return pack(
            [
                self.count,
                self.second_mark,
                len(self.blocks),
                len(self.cuts),
                *sorted(self.cuts),
                *self._arrays(),
            ]
        )

    def load(self, marks: Marks, stored: bytes) -> "VerdictSums":
        """Fill new sums from `to_bytes`. Raises ValueError if that is damaged."""
        numbers = unpack(stored)
        self.marks, (self.count, self.second_mark, blocks, cuts) = marks, map(int, numbers[:4])
        listed, rest = np.split(numbers[4:], [3 * cuts])
        self.cuts = frozenset(
            Cut(int(arm), *times) for arm, *times in listed.reshape(-1, 3).tolist()
        )
        self.grow(blocks)
        for array in self._arrays():
            array[...], rest = rest[: array.size].reshape(array.shape), rest[array.size :]
        return self

    def _arrays(self) -> list[Floats]:
        return [*(getattr(self, name) for name in _BY_BLOCK), self.blocks.times, *self.blocks.sums]


_BY_BLOCK = ("first_ids", "earliest", "latest", "observed", "expected", "settled_to", "settled_id")


def pack(parts: list[Any]) -> bytes:
    """Most columns of most experiments are zeros, and the format has a checksum."""
    return zlib.compress(np.concatenate(parts, axis=None, dtype="<f8").tobytes(), 1)


def unpack(stored: bytes) -> Floats:
    try:
        return np.frombuffer(zlib.decompress(stored), "<f8")
    except zlib.error as error:
        raise ValueError("the stored sums are damaged") from error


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
        self._sums = sums = copy.deepcopy(old, {id(old.blocks.pairs): old.blocks.pairs})
        sums.unsettle(sums.blocks.times[1, :, 0] > self.settled_to)
        for cut in sums.cuts ^ self.cuts:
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
            sums.unsettle(np.ones(len(sums.blocks), dtype=bool))  # reading them again is quicker
        if not np.isfinite(sums.blocks.times).any():
            return
        marks = Marks(sums.marks.decision, upto)
        of_visitors = np.isfinite([cut.start for cut in sorted(self.cuts)])
        with self.database.read() as session:
            for new in reader.changes(session, ledger, settings, marks, after=after):
                self.rows_read += len(new.id)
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
                chances, row = self._without_cut_arms(chances, row, cut[held])
                arm, block = new.arm[held].astype(np.int64), block[held]
                gained = self._if_measured(now - old, new.time)[:, held]
                for index in np.unique(block).tolist():
                    own = block == index
                    self._weigh(index, chances, row[own], arm[own], gained[:, own])

    def _settle(self) -> None:
        """Add the decisions that were read before, but were not settled then."""
        sums = self._sums
        due = (sums.latest > sums.settled_to) & (sums.earliest <= self.settled_to)
        ends = [*(sums.first_ids[1:] - 1).tolist(), sums.marks.decision]
        for block in np.flatnonzero(due & (sums.settled_to < self.settled_to)).tolist():
            if not self.finished:
                return
            ids = int(sums.settled_id[block]), int(ends[block])
            between = (float(sums.settled_to[block]), self.settled_to)
            for page in self._pages(*ids, between):
                self._add_settled(page, np.full(len(page.id), block))
            left = next(self._pages(*ids, (self.settled_to, math.inf), size=1), None)
            sums.settled_id[block] = ids[1] if left is None else left.id[0] - 1
            sums.settled_to[block] = self.settled_to
        sums.settled_to[:] = self.settled_to

    def _add_decisions(self, upto: int) -> None:
        sums = self._sums
        starts = block_starts(sums.blocks.pairs)
        pages = self._pages(sums.marks.decision, upto, (-math.inf, math.inf))
        while self.finished and (page := next(pages, None)):
            block = starts.searchsorted(sums.count + np.arange(len(page.id)), "right") - 1
            known = len(sums.blocks)
            sums.grow(int(block[-1]) + 1)
            sums.settled_to[known:] = self.settled_to
            for index, rows in stretches(block):
                if index >= known:
                    sums.first_ids[index] = page.id[rows.start]
                if sums.latest[index] <= self.settled_to:
                    waiting = page.id[rows][page.time[rows] > self.settled_to]
                    sums.settled_id[index] = waiting[0] - 1 if len(waiting) else page.id[rows][-1]
                sums.earliest[index] = min(sums.earliest[index], page.time[rows].min())
                sums.latest[index] = max(sums.latest[index], page.time[rows].max())
                drawn = page.arm[rows][page.allocated[rows]]
                sums.observed[index] += np.bincount(drawn, minlength=page.chances.shape[1])
                used, counts = np.unique(page.row[rows], return_counts=True)
                sums.expected[index] += counts @ page.chances[used]
            self._add_settled(page, block)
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

    def _add_settled(self, page: reader.Page, block: Ints) -> None:
        settled = page.allocated & ~page.later_than(self.settled_to)
        if not settled.any():
            return
        values = self._if_measured(self._of_page(page), page.time)[:, settled]
        chances, row, times = page.chances, page.row[settled], page.time[settled]
        if (cut := self._in_cuts(times)).any():
            of_all = np.isinf([each.start for each in sorted(self.cuts)])
            cut &= of_all | page.unpinned[settled, None]
            chances, row = self._without_cut_arms(chances, row, cut)
        arm = page.arm[settled]
        for index, rows in stretches(block[settled]):
            self._weigh(index, chances, row[rows], arm[rows], values[:, rows])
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
        for arm, start, end in self.cuts:
            if arm < 0 and start == -math.inf:
                values = values * ((times > end) | (np.c_[: len(values)] == columns.DECISIONS))
        return values

    def _of_page(self, page: reader.Page) -> Floats:
        return self._columns(page.timely, np.where(page.reported, page.whole, np.nan))

    def _of_scores(self, session: Session, new: reader.Changes, scores: Floats) -> list[Floats]:
        return [self._columns(*own) for own in scores]

    def _columns(self, timely: Floats, whole: Floats) -> Floats:
        return columns.columns_of(timely, whole, self.settings.default_reward, self._sums.bounds)

    def _weigh(self, block: int, chances: Floats, row: Ints, arm: Ints, values: Floats) -> None:
        blocks, arms = self._sums.blocks, chances.shape[1]
        used, row = np.unique(row, return_inverse=True)
        step = max(_CELLS // len(blocks.pairs), 1)
        for first in range(0, len(used), step):
            part = chances[used[first : first + step]]
            own = (row >= first) & (row < first + step)
            cell = (row[own] - first) * arms + arm[own]
            table = np.array([np.bincount(cell, x, part.size) for x in values[:, own]], float)
            table = table.reshape(len(values), len(part), arms, 1)
            decisions = table[columns.DECISIONS].sum(axis=1)
            blocks.add(block, weigh(blocks.pairs, part[:, :, None], decisions, table))
