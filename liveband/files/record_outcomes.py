"""Record the outcomes in a file."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from liveband.errors import InvalidInput, RewardConflict, UnknownDecision
from liveband.evidence.arrays import Floats
from liveband.experiment import Experiment, ledger_of
from liveband.files import unknown_rows
from liveband.files.reward_column import placed, read_rewards, refuse_unnamed_rewards
from liveband.files.tables.cells import BLANK, Numbers, labels_in, require, texts
from liveband.files.tables.options import Progress, Reading, no_progress
from liveband.files.tables.output import Target
from liveband.files.tables.spool import Columns, Spool, length, objects, take
from liveband.files.tables.table import Batch, Table
from liveband.files.tables.time_column import Times
from liveband.files.unknown_rows import UnknownRow
from liveband.inputs import checks, values
from liveband.inputs.times import When
from liveband.serving import attribution, ids
from liveband.serving.attribution import CLOCK_SKEW, Targets
from liveband.serving.ledger import Ledger
from liveband.serving.recording import Rewards
from liveband.store import file_loads
from liveband.store.database import Raced
from liveband.store.reader import with_none

_CHUNK = 10_000
_CONVERTERS = "There is no column of rewards, so each row is a conversion."


@dataclass(frozen=True)
class Loaded:
    """Each row is counted once, as recorded, duplicate, unknown, late, unlogged or blank."""

    rows: int
    recorded: int
    duplicate: int
    unknown: int
    late: int
    unlogged: int  # events of visitors during a rollout
    blank: int
    unknown_rows: tuple[UnknownRow, ...]  # the first 1,000, near matches first
    through: float | None  # silence counts up to this time
    columns: dict[str, str]  # the header under which each column was found
    dry_run: bool
    notes: tuple[str, ...]


def outcomes(
    experiment: Experiment,
    path: str | os.PathLike[str],
    *,
    through: When | None = None,
    round: values.Unit | None = None,
    reward: float | None = None,
    replace: bool = False,
    dry_run: bool = False,
    unknown_output: Target | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Loaded:
    """Record a file of results by unit or decision. Safe to repeat; a bad row stops all of it.

    `reward` is the value of every row, and 1 for a bare list of converters. The file is complete
    up to `through`: by default its latest time, or else now. `options` are those of `Reading`.
    """
    service, reading, settings = ledger_of(experiment), Reading.of(options), experiment.settings
    reads = ["time", "key"] + ["reward"] * (reward is None)
    table = Table(path, reading, ["unit", "decision"], reads)
    if "reward" in table and reward is not None:
        raise InvalidInput("Pass reward= or reward_column=, not both")
    covered = None if through is None else reading.span("through", through).end
    label = None if round is None else values.label("round", round)
    reader = _Rows(service, table, _fixed_reward(table, reward, settings.binary), covered, label)
    counts = Counter[str]()
    with service.database.roomy(), Spool() as matched, Spool() as unknown:
        for batch in table.batches():
            reader.read(batch, matched, unknown)
            progress(0.4 * batch.done, 1)
        if reward is None and "reward" not in table:
            _refuse_the_send_itself(service, table, matched.rows)
        # One decision's rows share a chunk, so each chunk can be judged by itself.
        chunks = partial(matched.sorted_by, itemgetter("id"), _CHUNK)
        if not dry_run and (settings.trial or not settings.binary):  # only these can conflict
            for chunk in chunks():
                _record(service, table, chunk, replace=replace, dry_run=True)
        listed = unknown_rows.report(service, unknown, unknown_output)
        if not dry_run:
            reader.remember()
        for chunk in chunks():
            counts += _record(service, table, chunk, replace=replace, dry_run=dry_run)
            progress(0.4 + 0.6 * counts.total() / matched.rows, 1)
    covered = reader.covered(counts["unlogged"])
    if covered is not None and not dry_run:
        service.set_through(covered)
    return Loaded(
        rows=matched.rows + unknown.rows + reader.blank,
        recorded=counts["recorded"],
        duplicate=counts["duplicate"],
        unknown=unknown.rows,
        late=counts["late"],
        unlogged=counts["unlogged"],
        blank=reader.blank,
        unknown_rows=listed,
        through=covered,
        columns=table.used,
        dry_run=dry_run,
        notes=(
            *[_CONVERTERS] * (reward is None and "reward" not in table),
            *reader.notes(counts["unlogged"]),
        ),
    )


def _refuse_the_send_itself(service: Ledger, table: Table, converters: int) -> None:
    assigned = all(table.find(name) is not None for name in ("arm", "decision"))
    if assigned and converters >= max(service.snapshot().count, 20):
        raise InvalidInput(
            f"{table.path} looks like the list that assign wrote, not like its results: it names "
            "every unit and has no rewards. If they all did convert, pass reward=1"
        )


def _fixed_reward(table: Table, reward: float | None, binary: bool) -> float | None:
    if reward is not None:
        return values.reward(reward, binary)
    if "reward" in table:
        return None
    if not binary:
        raise InvalidInput(
            f"{table.path} has no column 'reward', and this experiment's rewards are numbers. "
            "Name the amounts with reward_column=, or give every row one with reward=. "
            f"Its columns are {', '.join(map(checks.brief, table.header[:20]))}"
        )
    refuse_unnamed_rewards(table, "reward=1 if every row is a conversion")
    return 1.0


def _record(
    service: Ledger, table: Table, chunk: Columns, *, replace: bool, dry_run: bool
) -> Counter[str]:
    listed = {name: column.tolist() for name, column in chunk.items()}
    rewards = Rewards(
        listed["reward"],
        units=listed.get("name"),
        times=listed["at"],
        keys=listed.get("key"),
        replace=replace,
        ends=with_none(chunk["end"]) if "end" in chunk else None,
        targets=Targets(listed["id"], listed["time"], listed["arm"]),
    )
    try:
        return Counter(service.record_many(rewards, dry_run=dry_run))
    except RewardConflict as conflict:
        row = conflict.index or 0
        raise placed(table, listed["line"][row], listed["reward"][row], conflict) from None


@dataclass
class _Rows:
    """Checks the rows, and ties each to its decision."""

    _service: Ledger
    _table: Table
    _reward: float | None
    _through: float | None
    _round: str | None

    def __post_init__(self) -> None:
        service, table = self._service, self._table
        self._numbers, self._times = Numbers(table, "reward"), Times(table)
        self._latest = -math.inf
        self._undated = self.blank = 0
        self._now = float(service.clock())
        # A list without times that is loaded again must not be credited to a later send.
        self._digest: str | None = None
        self._first_mark = math.inf
        self._first_time: float | None = None
        with service.database.read() as session:
            view, heads = service.heads(session)
            self._lineup, self._mark = view.config.lineup, heads.marks.decision
            if "time" not in table and self._through is None and self._round is None:
                with table.path.open("rb") as stream:
                    self._digest = "outcomes " + hashlib.file_digest(stream, "sha256").hexdigest()
                self._first_mark = file_loads.loads(session, service.id).get(self._digest, math.inf)
                self._first_time = file_loads.loaded_at(session, service.id, self._digest)

    def read(self, batch: Batch, matched: Spool, unknown: Spool) -> None:
        settings = self._service.settings
        if self._reward is None:
            rewards = read_rewards(self._numbers, batch, binary=settings.binary)
        else:
            rewards = np.full(len(batch), self._reward)
        given = ~np.isnan(rewards)
        start, end = self._times.read(batch)
        self.blank += int((~given).sum())
        timed = settings.trial and settings.trial.time_to_event
        if timed and (undated := (np.isnan(end) & given).nonzero()[0]).size:
            raise InvalidInput(
                f"{self._table.path}, line {batch.lines[undated[0]]}: this trial needs the time of "
                "the event, or else of the last contact. Fill it in, or name it with time_column="
            )
        self._undated += int((np.isnan(end) & given).sum())
        self._latest = float(np.fmax.reduce(end, initial=self._latest))
        if self._through is not None:
            end = np.nan_to_num(end, nan=self._through)
        rows = self._attribute(batch, end) | {"line": np.array(batch.lines), "reward": rewards}
        # A row counts from its earliest moment, so that only its own time can make it late.
        rows["at"] = np.fmax(start, rows["time"])
        if self._lineup.rollouts:  # and is left out if its latest moment falls in a rollout
            rows["end"] = end if self._first_time is None else np.full(len(end), self._first_time)
        early = end < rows["time"] - CLOCK_SKEW
        known = (rows["id"] > 0) & ~early
        lost = take({"line": rows["line"], "id": rows["name"], "early": early}, given & ~known)
        if not settings.trial:
            del rows["name"]  # only a trial's errors name the unit
        elif length(lost):
            raise UnknownDecision(
                f"{self._table.path}, line {lost['line'][0]}: {lost['id'][0]!r} had not been "
                "randomised in this trial. Correct the id or the time, or delete the row"
            )
        matched.add(take(rows, given & known))
        unknown.add(lost)

    def covered(self, unlogged: int) -> float | None:
        """Up to when silence now counts. In a trial it never does."""
        if self._service.settings.trial:
            return None
        so_far = self._service.lineup.through
        if self._first_mark < math.inf:
            return so_far  # the same file again brings no news
        if unlogged and self._undated:
            return so_far  # rows from before the rollout may have been left out
        reach = self._through or (self._latest if self._latest > -math.inf else self._now)
        return max(min(reach, self._now), so_far or -math.inf)

    def remember(self) -> None:
        if self._digest and self._first_mark == math.inf:
            with suppress(Raced), self._service.database.write() as session:
                file_loads.note_load(session, self._service.id, self._digest, self._mark, self._now)

    def notes(self, unlogged: int) -> Iterator[str]:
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
        if self._reward is not None and self._service.settings.default_reward is None:
            yield "This experiment leaves silent units out, so load the other outcomes too."

    def _attribute(self, batch: Batch, ends: Floats) -> Columns:
        """The decision column wins over the unit, unless the user named only the unit's."""
        table, service, mapped = self._table, self._service, self._table.reading.columns
        names, found = np.full(len(batch), "", object), np.zeros((3, len(batch)))
        keys = labels_in(batch, "key") if "key" in table else np.full(len(batch), None)
        with service.database.read() as session:
            if "decision" in table and ("decision" in mapped or "unit" not in mapped):
                names = objects(texts(batch, "decision", required="unit" not in table))
                given = [id if ids.FORM.fullmatch(id) else None for id in names]
                found[:] = attribution.of_ids(session, service.id, given)
            if (rows := (names == "").nonzero()[0]).size:
                names[rows] = objects(texts(batch, "unit"))[rows]
                require(batch, "unit", names != "", BLANK)
                times = np.where(np.isnan(ends), None, ends)  # type: ignore[call-overload]
                found[:, rows] = attribution.of_units(
                    session,
                    service.id,
                    self._lineup,
                    *(column[rows].tolist() for column in (names, times, keys)),
                    now=self._now,
                    round=self._round,
                    mark=self._first_mark,
                    first_sent=self._first_time,
                )
        id, time, arm = found
        columns = {"name": names, "id": id.astype(np.int64), "time": time, "arm": arm.astype(int)}
        return columns | ({"key": keys} if "key" in table else {})
