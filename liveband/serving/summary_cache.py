"""Keep a summary level with the ledger, sharing the work with other processes."""

import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from liveband.config.settings import Settings
from liveband.errors import StoreUnavailable
from liveband.evidence import buckets
from liveband.evidence.arrays import Floats
from liveband.evidence.summary import Summary
from liveband.serving.summary_update import SummaryUpdate
from liveband.store import summaries
from liveband.store.database import Database, Marks, Session
from liveband.store.scope import holding

# Raise this when a summary's layout or meaning changes: stored ones are then rebuilt.
_LAYOUT = 5
# Reading this many rows costs about as much as saving a small summary.
_ROWS_PER_SAVE = 256


def recipe_for(settings: Settings) -> str:
    """Everything that shapes a summary, apart from the ledger."""
    shape = [_LAYOUT, buckets.SMALLEST, buckets.DETAIL]
    rules = [settings.rewards, settings.window, settings.default_reward]
    fading = [str(settings.estimator)] if settings.estimator.fades else []
    learning = [str(settings.policy), settings.goal] if settings.policy.state_size else []
    return json.dumps(shape + rules + fading + learning)


class SummaryCache:
    """Take `lock` inside `Database.read`, never the other way round."""

    summary: Summary
    marks: Marks
    _unsaved: int

    def __init__(self, experiment: int, settings: Settings) -> None:
        self.experiment = experiment
        self.recipe = recipe_for(settings)
        self._offered: dict[str, dict[int, Floats]] = {}
        self.lock = threading.RLock()
        self._start_over(settings)

    def advance(
        self, database: Database, session: Session, settings: Settings, heads: Marks
    ) -> tuple[Summary, Marks]:
        """A summary of every row up to `heads` at least, and the marks that it reaches.

        It is valid while `lock` is held.
        """
        try:
            if heads.rows_since(self.marks) > self._rows_per_save() or not any(self.marks):
                self._load(session, settings)
            heads = heads.or_later(self.marks)
            self.summary.widen(len(settings.arms))
            if heads == self.marks:
                return self.summary, heads
            final = self.marks
            if heads.rows_since(final) > database.pacing.rows_to_reread:
                final = session.final(self.experiment, heads).or_later(final)
            heads = heads.or_later(final)
            before = self.summary.count + self.summary.rewarded
            update = SummaryUpdate(
                database, session, self.experiment, settings, self.summary, final
            )
            offered, self._offered = self._offered, {}
            update.apply(self.marks, offered)
            self._unsaved += max(
                self.summary.count + self.summary.rewarded - before, final != self.marks
            )
            self.marks = final
        except BaseException:
            self._start_over(settings)  # a stretch may be half added
            raise
        if final == heads:
            return self.summary, heads
        # Rows may yet commit between these, so they must be read again next time.
        draft = self.summary.copy()
        SummaryUpdate(database, session, self.experiment, settings, draft, heads).apply(final)
        return draft, heads

    def offer(self, table: str, ids: Sequence[int], *columns: Any) -> None:
        """Rows that this process is writing, in the layout of `reader`, to spare reading them back.

        If the write is rolled back, this object is dropped with the database's cache.
        """
        if len(ids) > _ROWS_PER_SAVE and ids[-1] - ids[0] == len(ids) - 1:
            rows = np.empty((1 + len(columns), len(ids)))
            for row, column in zip(rows, (np.arange(ids[0], ids[-1] + 1), *columns), strict=True):
                row[:] = column
            self._offered = {table: {ids[0]: rows}}

    def save(self, database: Database, *, wait: bool = False) -> None:
        """If enough has been added. A failure costs only time, so it is not the caller's error."""
        if self._unsaved < self._rows_per_save():
            return
        # Not inside the write: that holds one of a pooler's few connections to the server, and
        # the thread that has the lock may be waiting for one.
        with holding(self.lock):
            if (unsaved := self._unsaved) < self._rows_per_save():
                return
            marks, state, self._unsaved = self.marks, self.summary.to_bytes(), 0
        try:
            with database.write(wait=wait) as session:
                summaries.save(session, self.experiment, self.recipe, marks, state)
        except StoreUnavailable:
            self._unsaved += unsaved

    def _rows_per_save(self) -> int:
        return max(_ROWS_PER_SAVE, self.summary.cells.size // 16)

    def _start_over(self, settings: Settings) -> None:
        self.summary = settings.new_summary()
        self.marks, self._unsaved = Marks(0, 0), 0

    def _load(self, session: Session, settings: Settings) -> None:
        if stored := summaries.load(session, self.experiment, self.recipe, self.marks):
            with suppress(ValueError):  # a damaged summary is rebuilt from the ledger
                self.summary = settings.new_summary().load(stored[1])
                self.marks, self._unsaved = stored[0], 0
