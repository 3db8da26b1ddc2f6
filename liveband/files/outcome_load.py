"""Record the rows of a file of outcomes in one ledger: the reward's, or a metric's."""

from collections.abc import Iterator
from contextlib import ExitStack
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from liveband.errors import RewardConflict
from liveband.files import readings
from liveband.files.outcome_rows import OutcomeRows
from liveband.files.repeated_amounts import RepeatedAmounts, by_order
from liveband.files.reward_column import placed
from liveband.files.tables.spool import Columns, Spool, length
from liveband.files.tables.table import Table
from liveband.serving.attribution import Targets
from liveband.serving.ledger import Ledger
from liveband.serving.recording import Rewards
from liveband.store import lookup
from liveband.store.reader import with_none

# What can become of a row. One with several values has the last of these that any of them has.
STATUSES = ("blank", "unknown", "unlogged", "duplicate", "late", "recorded")
_CODES = {status: code for code, status in enumerate(STATUSES)}
_CHUNK = 10_000


class OutcomeLoad:
    """Give `matched` all its rows, then `check`, and then `record`."""

    def __init__(
        self,
        service: Ledger,
        table: Table,
        reader: OutcomeRows,
        spools: ExitStack,
        *,
        replace: bool,
        repeats: str | None,
    ) -> None:
        self.service, self.reader, self._table, self._replace = service, reader, table, replace
        self._amounts = RepeatedAmounts(replace, repeats) if reader.adds_up else None
        self.matched, self._ordered = (spools.enter_context(Spool()) for _ in range(2))
        self._statuses = bytearray()  # by line

    def note(self, lines: NDArray[np.int64], statuses: str | list[str]) -> None:
        if len(lines):
            self._statuses.extend(bytes(max(int(lines.max()) + 1 - len(self._statuses), 0)))
            one = isinstance(statuses, str)
            codes = _CODES[str(statuses)] if one else list(map(_CODES.__getitem__, statuses))
            np.frombuffer(self._statuses, np.uint8)[lines] = codes

    def statuses(self, lines: int) -> NDArray[np.uint8]:
        """For each of the file's lines, its place in `STATUSES`."""
        return np.frombuffer(self._statuses.ljust(lines, b"\0"), np.uint8)

    def arrange(self) -> None:
        if self._amounts and "key" in self._table:
            for part in by_order(self.matched):
                self._ordered.add(part)

    def check(self) -> None:
        """Raise whatever recording would."""
        settings = self.service.settings
        if settings.trial or not settings.binary:  # only these can conflict
            for _ in self.record(dry_run=True):
                pass

    def record(self, *, dry_run: bool) -> Iterator[int]:
        """It yields the number of rows in each commit."""
        rows = self._ordered if self._ordered.rows else self.matched
        # One decision's rows share a chunk, so each chunk can be judged by itself.
        for chunk in rows.sorted_by(itemgetter("id"), _CHUNK):
            self._record(chunk, dry_run)
            yield length(chunk)

    def _record(self, chunk: Columns, dry_run: bool) -> None:
        service = self.service
        self.note(chunk["line"], "duplicate")
        try:
            if self._amounts or service.settings.averaged:
                with service.database.read() as session:
                    stored = lookup.entries(session, service.id, chunk["id"].tolist())
                if self._amounts:
                    chunk = self._amounts.settle(chunk, stored)
                else:
                    chunk = readings.settle(chunk, stored, replace=self._replace)
            if not length(chunk):
                return
            statuses = np.array(service.record_many(self._rewards(chunk), dry_run=dry_run), object)
        except RewardConflict as conflict:
            line, value = (chunk[name][conflict.index or 0] for name in ("line", "reward"))
            raise placed(self._table, line, value, conflict, service.settings) from None
        rows = chunk.get("is_row", slice(None))
        self.note(chunk["line"][rows], statuses[rows].tolist())

    def _rewards(self, chunk: Columns) -> Rewards:
        listed = {name: column.tolist() for name, column in chunk.items()}
        return Rewards(
            listed["reward"],
            units=listed.get("name"),
            times=listed["at"],
            keys=listed.get("key"),
            replace=self._replace,
            ends=with_none(chunk["end"]) if "end" in chunk else None,
            targets=Targets(listed["id"], listed["time"], listed["arm"]),
        )
