"""Check the rows of a file of outcomes, and tie each to its decision."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liveband.errors import InvalidInput, UnknownDecision
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.files.addresses import Addresses
from liveband.files.repeated_amounts import other_cells
from liveband.files.reward_column import read_rewards
from liveband.files.tables.cells import (
    BLANK,
    Numbers,
    is_missing,
    labels_in,
    require,
    texts,
)
from liveband.files.tables.spool import Columns, Spool, length, objects, take
from liveband.files.tables.table import Batch, Table
from liveband.files.tables.time_column import Times
from liveband.inputs.fields import field
from liveband.serving import attribution, ids
from liveband.serving.attribution import CLOCK_SKEW, Targets
from liveband.serving.ledger import Ledger
from liveband.store import file_loads, ledgers
from liveband.store.database import Raced


@dataclass
class OutcomeRows:
    _service: Ledger
    _table: Table
    _reward: float | None
    _through: float | None
    _round: str | None
    _now: float

    def __post_init__(self) -> None:
        service, table = self._service, self._table
        self._numbers, self._times = Numbers(table, field("reward", service.metric)), Times(table)
        self._latest = -math.inf
        # In a trial a second amount is a second measurement, which must not be added.
        settings = service.settings
        self.adds_up = not (settings.binary or settings.trial or settings.averaged)
        self._undated = self._overdue = self.outside = 0
        self._addresses = Addresses(service, table)
        # The decision column wins over the unit, unless the user named only the unit's.
        only_unit = table.reading.columns.keys() & {"unit", "decision"} == {"unit"}
        self.named_by = [name for name in ("decision", "unit")[only_unit:] if name in table]
        # A list without times that is loaded again must not be credited to a later send.
        self._digest: str | None = None
        self._first_mark = math.inf
        self._first_time: float | None = None
        self._again = False
        metrics = len(service.for_metric(None).settings.metrics)
        with service.database.read() as session:
            view, heads = service.heads(session)
            self._lineup, self._mark = view.config.lineup, heads.marks.decision
            if "time" not in table and self._through is None and self._round is None:
                with table.path.open("rb") as stream:
                    self._digest = "outcomes " + hashlib.file_digest(stream, "sha256").hexdigest()
                # That holds too for a metric that is read from it only now.
                for ledger in ledgers.all_of(ledgers.experiment_of(service.id), metrics):
                    mark = file_loads.loads(session, ledger).get(self._digest, math.inf)
                    self._again |= ledger == service.id and mark < math.inf
                    if mark < self._first_mark:
                        self._first_mark = mark
                        self._first_time = file_loads.loaded_at(session, ledger, self._digest)

    def read(self, batch: Batch, matched: Spool, shared: dict[object, Any]) -> tuple[Columns, Ints]:
        """It returns the rows that match no decision, and the lines of those that take no part.

        `shared` keeps what the readers of other metrics need not work out again.
        """
        settings = self._service.settings
        if "times" not in shared:
            shared["times"] = self._times.read(batch)
        start, end = shared["times"]
        undated = np.isnan(end)
        until = end
        if self._through is not None:
            end = np.nan_to_num(end, nan=self._through)
        # An order stays with the decision that has its key, which is each ledger's own matter.
        alike = self._through, self._service.id if "key" in self._table else None
        if alike not in shared:
            shared[alike] = self._attribute(batch, end)
        rows: Columns = shared[alike] | {"line": np.array(batch.lines)}
        rows["reward"] = (
            np.full(len(batch), self._reward)
            if self._reward is not None
            else read_rewards(self._numbers, batch, binary=settings.binary, checked=rows["id"] > 0)
        )
        given = ~np.isnan(rows["reward"])
        if settings.trial and settings.trial.time_to_event and (undated & given).any():
            raise InvalidInput(
                f"{self._table.path}, line {rows['line'][undated & given][0]}: this trial needs "
                "the time of the event, or else of the last contact. Fill it in, or name it with "
                "time_column="
            )
        self._undated += int((undated & given).sum())
        self._latest = float(np.fmax.reduce(end[~undated], initial=self._latest))
        if self._digest and self._first_mark == math.inf and self._lineup.through is not None:
            # Outcomes for these were loaded before, and their windows have closed.
            old = rows["time"] < min(self._now - settings.window, self._lineup.through - CLOCK_SKEW)
            self._overdue += int((old & given).sum())
        # A row counts from its earliest moment, so that only its own time can make it late.
        rows["at"] = np.fmax(start, rows["time"])
        if self._lineup.rollouts:  # and is left out if its latest moment falls in a rollout
            rows["end"] = end if self._first_time is None else np.full(len(end), self._first_time)
        early = end < rows["time"] - CLOCK_SKEW
        known = (rows["id"] > 0) & ~early
        outside = self._outside(rows["name"], given & np.isnan(rows["time"]))
        unmatched = given & ~known & ~outside
        lost = take({"line": rows["line"], "id": rows["name"], "early": early}, unmatched)
        if not settings.binary:
            rows["until"] = until
        if self.adds_up:
            rows |= self._identities(batch, rows)
        if not (settings.trial or self._lineup.linked):
            del rows["name"]  # only a trial's errors name the unit, and links note their use
        elif settings.trial and length(lost):
            raise UnknownDecision(
                f"{self._table.path}, line {lost['line'][0]}: {lost['id'][0]!r} had not been "
                "randomised in this trial. Correct the id or the time, or delete the row"
            )
        matched.add(take(rows, given & known))
        self.outside += int(outside.sum())
        return lost, rows["line"][outside]

    def _outside(self, names: NDArray[Any], undecided: Bools) -> Bools:
        """The rows of units that `exposure` or `within` keeps out, which are no mistake."""
        rows = [
            row for row in undecided.nonzero()[0].tolist() if not ids.FORM.fullmatch(names[row])
        ]
        found = self._service.for_metric(None).left_out(names.tolist(), rows) if rows else ()
        return np.isin(np.arange(len(names)), list(found))

    def covered(self, unlogged: int) -> float | None:
        """Up to when silence now counts. In a trial it never does."""
        if self._service.settings.trial:
            return None
        so_far = self._service.lineup.through
        if self._again:
            return so_far  # the same file again brings no news
        if unlogged and self._undated:
            return so_far  # rows from before the rollout may have been left out
        loaded = self._first_time or self._now
        reach = self._through or (self._latest if self._latest > -math.inf else loaded)
        return max(min(reach, self._now), so_far or -math.inf)

    def remember(self) -> None:
        if self._digest and not self._again:
            first = int(min(self._mark, self._first_mark)), self._first_time or self._now
            with suppress(Raced), self._service.database.write() as session:
                file_loads.note_load(session, self._service.id, self._digest, *first)

    def notes(self, unlogged: int, recorded: int) -> Iterator[str]:
        yield from self._addresses.notes()
        if self._overdue and recorded:
            yield (
                f"Rows without a time ({self._overdue:,}) went to a send whose window has closed, "
                "and whose outcomes were loaded before. If they answer a later send, its rates "
                "are now too high: give each send a name, with assign(round=)."
            )
        if unlogged and self._undated:
            yield (
                "Visitors' rows without a time are taken to fall in the rollout, and are left "
                "out. If they happened before it, pass time_column= or through=."
            )
        elif self._undated and not self._service.settings.trial:
            yield (
                f"Rows without a time ({self._undated:,}) count as within the window. "
                "If the file has times, pass time_column=."
            )
        if self._latest > self._now + 2 * 86_400:
            yield "Some times lie in the future; check date_order=."
        if self._first_mark < self._mark:
            yield (
                "This file was loaded before, so it is credited to the same sends as then. "
                "For a later send, pass round=."
            )
        settings = self._service.settings
        if self._reward is not None and settings.default_reward is None and not settings.averaged:
            yield "This experiment leaves out units without an outcome, so load the others too."

    def _identities(self, batch: Batch, rows: Columns) -> Columns:
        """Hashes of each row's cells that are not read, and of its unit and key."""
        found = {"others": other_cells(batch, self._service.metric)}
        if "key" in rows:
            exact = self._table.reading.ids_as_written
            units = (name if exact or "@" not in name else name.lower() for name in rows["name"])
            orders = zip(units, rows["key"], strict=True)
            found["order"] = np.array([hash(order) if order[1] else 0 for order in orders])
        return found

    def _attribute(self, batch: Batch, ends: Floats) -> Columns:
        table, service = self._table, self._service
        names, found = np.full(len(batch), "", object), np.zeros((3, len(batch)))
        keys = labels_in(batch, "key") if "key" in table else np.full(len(batch), None)
        if "decision" in self.named_by:
            given = texts(batch, "decision", required="unit" not in table)
            issued = [id if ids.FORM.fullmatch(id) else None for id in given]
            names = objects(
                id or ("" if is_missing(text) else text)
                for id, text in zip(issued, given, strict=True)
            )
            with service.database.read() as session:
                found[:] = attribution.of_ids(session, service.id, issued)
        if "unit" in table and (rows := (names == "").nonzero()[0]).size:
            names[rows] = objects(texts(batch, "unit"))[rows]
            require(batch, "unit", names != "", BLANK)
            times = np.where(np.isnan(ends), None, ends)  # type: ignore[call-overload]
            found[:, rows] = self._of_units(names[rows].tolist(), times[rows], keys[rows])
            # A service enrols a unit as it is, with whatever spaces, accents and capitals.
            if (rows := rows[np.isnan(found[1, rows])]).size:
                written = objects(batch.column("unit"))[rows].tolist()
                found[:, rows] = self._of_units(written, times[rows], keys[rows])
            if (rows := rows[np.isnan(found[1, rows])]).size:
                respelled = self._addresses.respell(names[rows].tolist())
                found[:, rows] = self._of_units(respelled, times[rows], keys[rows])
        id, time, arm = found
        columns = {"name": names, "id": id.astype(np.int64), "time": time, "arm": arm.astype(int)}
        return columns | ({"key": keys} if "key" in table else {})

    def _of_units(self, units: list[str], times: NDArray[Any], keys: NDArray[Any]) -> Targets:
        with self._service.database.read() as session:
            return attribution.of_units(
                session,
                self._service.id,
                self._lineup,
                units,
                times.tolist(),
                keys.tolist(),
                now=self._now,
                round=self._round,
                mark=self._first_mark,
                first_sent=self._first_time,
            )
