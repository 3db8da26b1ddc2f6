"""Give an arm to each unit of a list."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from liveband.config import changes
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Arm
from liveband.experiment import Experiment, ledger_of
from liveband.files.pacing import Pace
from liveband.files.tables.cells import texts
from liveband.files.tables.escaping import defuse, escape
from liveband.files.tables.options import Progress, Reading, no_progress
from liveband.files.tables.output import Target, replacing, spell_numbers, write_columns
from liveband.files.tables.spool import Columns, Spool, join, length, objects, regroup, take
from liveband.files.tables.table import Table
from liveband.inputs import values
from liveband.inputs.times import When
from liveband.serving import attribution
from liveband.serving.choosing import Request
from liveband.serving.ledger import Ledger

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
    arms: dict[Arm, int]  # rows for each arm; empty while a trial is blinded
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
    added = service.visible(_ADDED, arms_because="A list was assigned")
    overwrites = isinstance(output, str | os.PathLike) and Path(output).exists()
    if overwrites and reading.where and table.path.samefile(output):  # type: ignore[arg-type]
        raise InvalidInput(f"Writing to {output} would lose the rows that where= leaves out")
    counts, new, moved = Counter[Arm](), 0, False
    pace, rng = Pace(_MIXED_ROWS), np.random.default_rng(0)

    def draw(chunk: Columns) -> Columns:
        nonlocal new, moved
        listed = {name: column.tolist() for name, column in chunk.items()}
        units, strata = listed["unit"], listed.get("stratum")
        with pace.commit(len(units)):
            made = service.choose_many(Request(len(units), units, strata, at, label, pinned=True))
        counts.update(made.arms)
        new += made.new
        if made.new < len(units) and at is not None and not moved:
            with service.database.read() as session:
                moved = set(attribution.of_ids(session, service.id, made.ids).times) != {at}
        cells = escape(list(map(str, made.arms))), made.ids, spell_numbers(made.probabilities)
        return dict(zip(added, map(objects, cells), strict=False))

    with Spool() as units, Spool() as copies, service.database.roomy():
        _read(table, kept, units, copies, progress)
        with replacing(output, bom=bom) as stream:
            header = [*defuse([table.header[place] for place in kept]), *added]
            write_columns(stream, [[name] for name in header])
            _await_outcomes(service, at)
            copied = iter(copies)
            for group in regroup(units, lambda: _MIXED_ROWS):
                # Lists are often sorted by how keen people are, which in the ledger would look
                # like a drift. A trial's patients do come in order.
                order = (np.arange if service.settings.trial else rng.permutation)(length(group))
                drawn = join(list(map(draw, regroup([take(group, order)], pace.rows))))
                drawn = take(drawn, order.argsort())
                while length(drawn):
                    own = next(copied)
                    row = own | take(drawn, slice(length(own)))
                    write_columns(stream, [column.tolist() for column in row.values()])
                    drawn = take(drawn, slice(length(own), None))
                progress(0.15 + 0.85 * counts.total() / units.rows, 1)
    arms = {arm: counts[arm] for arm in experiment.arms} if service.visible(["arm"]) else {}
    return Assigned(units.rows, new, arms, (_TIME_KEPT,) * moved)


def _read(table: Table, kept: list[int], units: Spool, copies: Spool, progress: Progress) -> None:
    """Read the whole list first, so that a bad row assigns nobody."""
    names = [name for name in ("unit", "stratum") if name in table]
    for batch in table.batches():
        units.add({name: objects(texts(batch, name, required=True)) for name in names})
        columns = list(zip(*batch.rows, strict=True))
        copies.add({str(place): objects(defuse(columns[place])) for place in kept})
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
        service.change(changes.Change("awaiting_outcomes", {"through": through}, edit))
