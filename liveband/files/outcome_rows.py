"""Check the rows of a file of outcomes, and tie each to its decision."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from liveband.errors import UnknownDecision
from liveband.evidence.arrays import Bools, Floats
from liveband.files import matching
from liveband.files.cells import BLANK, Numbers, require, texts
from liveband.files.rewards import read_rewards
from liveband.files.spool import Spool, objects, take
from liveband.files.table import Batch, Table
from liveband.files.times import Span, Times
from liveband.serving.attribution import CLOCK_SKEW
from liveband.serving.ledger import Ledger
from liveband.store import bulk
from liveband.store.database import Raced


class OutcomeRows:
    """A row counts from the earliest moment that it can have happened, so that it is late only
    if its own time says so."""

    def __init__(
        self,
        service: Ledger,
        table: Table,
        reward: float | None,
        through: float | None,
        round: str | None,
    ) -> None:
        self._service, self._table = service, table
        self._reward, self._through, self._round = reward, through, round
        self._numbers, self._times = Numbers(table, "reward"), Times(table)
        self._latest = -math.inf
        self._undated = self.blank = 0
        self._now = float(service.clock())
        # A list without times that is loaded again must not be credited to a later send.
        self._digest: str | None = None
        self._first_mark = math.inf
        with service.database.read() as session:
            self._mark = service.heads(session)[1].marks.decision
            if "time" not in table and through is None and round is None:
                with table.path.open("rb") as stream:
                    self._digest = "outcomes " + hashlib.file_digest(stream, "sha256").hexdigest()
                self._first_mark = bulk.loads(session, service.id).get(self._digest, math.inf)

    def read(self, batch: Batch, matched: Spool, unknown: Spool) -> None:
        settings = self._service.settings
        if self._reward is None:
            rewards = read_rewards(self._numbers, batch, binary=settings.binary)
        else:
            rewards = np.full(len(batch), self._reward)
        given = ~np.isnan(rewards)
        self.blank += int((~given).sum())
        start, end = self._span(batch, given)
        keys = texts(batch, "key") if "key" in self._table else None
        names, found = self._match(batch, end, keys)
        early = (found["id"] > 0) & (end < found["time"] - CLOCK_SKEW)
        known = (found["id"] > 0) & ~early
        lines = np.array(batch.lines)
        if settings.trial and (lost := (given & ~known).nonzero()[0]).size:
            raise UnknownDecision(
                f"{self._table.path}, line {lines[lost[0]]}: {names[lost[0]]!r} had not been "
                "randomised in this trial. Correct the id or the time, or delete the row"
            )
        columns = {name: found[name] for name in ("id", "token", "time", "arm")}
        columns |= {"line": lines, "reward": rewards, "at": np.fmax(start, found["time"])}
        if keys:
            columns["key"] = objects(key or None for key in keys)
        matched.add(take(columns, given & known))
        unknown.add(take({"line": lines, "id": names, "early": early}, given & ~known))

    def covered(self) -> float | None:
        """Up to when silence now counts. In a trial it never does."""
        if self._service.settings.trial:
            return None
        if self._through is not None:
            return min(self._through, self._now)
        if self._first_mark < math.inf:
            return self._service.lineup.through  # the same file again brings no news
        return min(self._latest, self._now) if self._latest > -math.inf else self._now

    def remember(self) -> None:
        if self._digest and self._first_mark == math.inf:
            with suppress(Raced), self._service.database.write() as session:
                bulk.note_load(session, self._service.id, self._digest, self._mark)

    def notes(self) -> Iterator[str]:
        if self._undated and not self._service.settings.trial:
            yield (
                f"Rows without a time ({self._undated:,}) count as within the window. "
                "If the file has times, pass --time-column."
            )
        if self._latest > self._now + 2 * 86_400:
            yield "Some times lie in the future; check --date-order."
        if self._first_mark < self._mark:
            yield (
                "This file was loaded before, so it is credited to the same sends as then. "
                "For a later send, pass --round."
            )
        if self._reward is not None and self._service.settings.default_reward is None:
            yield "This experiment leaves silent units out, so load the other outcomes too."

    def _span(self, batch: Batch, given: Bools) -> Span:
        blank = np.full(len(batch), np.nan)
        start, end = self._times.read(batch) if "time" in self._table else (blank, blank)
        undated = np.isnan(end)
        self._undated += int((undated & given).sum())
        self._latest = float(np.fmax.reduce(end, initial=self._latest))
        limit = math.inf if self._through is None else self._through
        return Span(start, np.where(undated, limit, end))

    def _match(
        self, batch: Batch, ends: Floats, keys: list[str] | None
    ) -> tuple[NDArray[np.object_], NDArray[np.void]]:
        """The decision column wins over the unit, unless the user named only the unit's."""
        table, service = self._table, self._service
        mapped = table.reading.columns
        names = np.full(len(batch), "", object)
        found = np.zeros(len(batch), matching.FOUND)
        with service.database.read() as session:
            if "decision" in table and ("decision" in mapped or "unit" not in mapped):
                names = objects(texts(batch, "decision", required="unit" not in table))
                found = matching.by_decision(session, service.id, names.tolist())
            if (rows := (names == "").nonzero()[0]).size:
                names[rows] = objects(texts(batch, "unit"))[rows]
                require(batch, "unit", names != "", BLANK)
                found[rows] = matching.by_unit(
                    session,
                    service.id,
                    names[rows].tolist(),
                    # With no time at all, a send that is still to go out cannot be meant.
                    np.where(np.isinf(ends), self._now, ends)[rows],
                    keys and [keys[row] for row in rows],
                    round=self._round,
                    mark=self._first_mark,
                )
        return names, found
