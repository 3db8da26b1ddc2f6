"""Give an arm to each unit of a list."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liveband.config import changes
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Arm
from liveband.experiment import Experiment, ledger_of
from liveband.files.pacing import Pace
from liveband.files.tables.cells import texts
from liveband.files.tables.escaping import defuse, escape
from liveband.files.tables.options import Progress, Reading, no_progress
from liveband.files.tables.output import Target, replacing, spell_numbers, write_columns
from liveband.files.tables.spool import Columns, Spool, length, objects, regroup, take
from liveband.files.tables.table import Table
from liveband.inputs import values
from liveband.inputs.times import When
from liveband.serving import ids
from liveband.serving.ledger import Ledger
from liveband.store import lookup

_ADDED = ("arm", "decision", "probability")
_MIXED_ROWS = 50_000
_TIME_KEPT = (
    "Units that were assigned before keep the time of that send, whatever sent_at= says now. "
    "For another send, pass round=."
)


@dataclass(frozen=True)
class Assigned:
    rows: int
    new: int  # the other rows have a unit that was assigned before, or higher up in the file
    arms: dict[Arm, int]  # rows for each arm
    notes: tuple[str, ...]


def assign(
    experiment: Experiment,
    path: str | os.PathLike[str],
    output: Target,
    *,
    sent_at: When | None = None,
    round: values.Unit | None = None,
    bom: bool = False,
    progress: Progress = no_progress,
    **options: Any,
) -> Assigned:
    """Copy a list to `output` with each unit's arm, decision and probability. Safe to repeat.

    Windows start at `sent_at`. Units draw afresh in each `round`. `options` are those of `Reading`.
    """
    service, reading = ledger_of(experiment), Reading.of(options)
    at = None if sent_at is None else reading.span("sent_at", sent_at).start
    label = None if round is None else values.label("round", round)
    table = Table(path, reading, ["unit"], ["stratum"] if experiment.settings.trial else [])
    kept = _kept_columns(table)
    added = service.visible(_ADDED)
    overwrites = isinstance(output, str | os.PathLike) and Path(output).exists()
    if overwrites and reading.where and table.path.samefile(output):  # type: ignore[arg-type]
        raise InvalidInput(f"Writing to {output} would lose the rows that where= leaves out")
    with Spool() as units, Spool() as copies, service.database.roomy():
        _read(table, kept, units, copies, progress)
        with replacing(output, bom=bom) as stream:
            header = [*defuse([table.header[place] for place in kept]), *added]
            write_columns(stream, [[name] for name in header])
            _await_outcomes(service, at)
            drawer, copied = _Drawer(service, at, label), iter(copies)
            for group in regroup(units, lambda: _MIXED_ROWS):
                drawn = dict(zip(added, drawer.draw(group), strict=False))
                while length(drawn):
                    own = next(copied)
                    row = own | take(drawn, slice(length(own)))
                    write_columns(stream, [column.tolist() for column in row.values()])
                    drawn = take(drawn, slice(length(own), None))
                progress(0.15 + 0.85 * drawer.counts.total() / units.rows, 1)
    arms = {arm: drawer.counts[arm] for arm in experiment.arms}
    return Assigned(units.rows, drawer.new, arms, (_TIME_KEPT,) * drawer.moved)


class _Drawer:
    def __init__(self, service: Ledger, at: float | None, round: str | None) -> None:
        self._service, self._at, self._round = service, at, round
        self._pace, self._rng = Pace(_MIXED_ROWS), np.random.default_rng(0)
        self.counts, self.new = Counter[Arm](), 0
        self.moved = False  # whether a unit was assigned before, for a time other than `at`

    def draw(self, group: Columns) -> list[NDArray[np.object_]]:
        """The cells of `_ADDED` for each row."""
        # Lists are often sorted by how keen people are, and the ledger's order is read as time:
        # logged as they come, they would look like a drift. A trial's patients do come in order.
        size, service = length(group), self._service
        order = np.arange(size) if service.settings.trial else self._rng.permutation(size)
        cells = [np.empty(size, object) for _ in _ADDED]
        for chunk in regroup([take(group, order) | {"row": order}], self._pace.rows):
            with self._pace.commit(length(chunk)):
                made = service.choose_many(
                    length(chunk),
                    chunk["unit"].tolist(),
                    at=self._at,
                    round=self._round,
                    strata=chunk["stratum"].tolist() if "stratum" in chunk else None,
                    pinned=True,
                )
            counts = Counter(made.arms)
            names = dict(zip(counts, escape(list(map(str, counts))), strict=True))
            arms = list(map(names.get, made.arms))
            spelled: list[list[Any]] = [arms, made.ids, spell_numbers(made.probabilities)]
            for column, part in zip(cells, spelled, strict=True):
                column[chunk["row"]] = objects(part)
            self.counts += counts
            self.new += made.new
            if made.new < length(chunk) and self._at is not None and not self.moved:
                self.moved = self._other_times(made.ids)
        return cells

    def _other_times(self, decisions: list[str | None]) -> bool:
        with self._service.database.read() as session:
            times = lookup.issued(session, self._service.id, ids.read_many(decisions)[0])[2]
        return set(times) != {self._at}


def _read(table: Table, kept: list[int], units: Spool, copies: Spool, progress: Progress) -> None:
    """Read the whole list first, so that a bad row assigns nobody."""
    names = [name for name in ("unit", "stratum") if name in table]
    for batch in table.batches():
        units.add({name: objects(texts(batch, name, required=True)) for name in names})
        copies.add({str(place): objects(defuse(batch.column_at(place))) for place in kept})
        progress(0.15 * batch.done, 1)
    if not units.rows:
        raise table.no_rows()


def _kept_columns(table: Table) -> list[int]:
    """All, except those that an earlier `assign` added."""
    taken = {name: place for name in _ADDED if (place := table.find(name)) is not None}
    if taken and not taken.keys() >= {"arm", "decision"}:
        raise InvalidInput(
            f"{table.path} has a column {next(iter(taken))!r} of its own, and assign adds one of "
            "that name. Rename it"
        )
    dropped = set(taken.values()) - {table.places["unit"]}
    return [place for place in range(len(table.header)) if place not in dropped]


def _await_outcomes(service: Ledger, sent_at: float | None) -> None:
    """A send has not failed just because its outcomes are not loaded yet."""
    if service.view.enrols and service.lineup.through is None and not service.settings.trial:
        now = float(service.clock())
        through = now if sent_at is None else min(sent_at, now)
        edit = partial(changes.outcomes_loaded, through=through)
        service.change("awaiting_outcomes", {"through": through}, None, edit)
