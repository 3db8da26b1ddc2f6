"""Give an arm to each unit of a list."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from liveband.errors import InvalidInput
from liveband.evidence import Arm
from liveband.experiment import Experiment
from liveband.files.cells import texts
from liveband.files.escaping import defuse, escape
from liveband.files.options import Progress, Reading, no_progress
from liveband.files.table import Table
from liveband.files.times import When, span_of
from liveband.files.writing import Target, replacing, spell_numbers, write_columns
from liveband.serving import changes, values
from liveband.serving.service import Service

_ADDED = ("arm", "decision", "probability")


@dataclass(frozen=True)
class Assigned:
    rows: int
    new: int  # the other rows have a unit that was assigned before, or higher up in the file
    arms: dict[Arm, int]  # rows for each arm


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
    service, reading = experiment.service, Reading.of(options)
    at = None if sent_at is None else span_of("--sent-at", sent_at, reading)[0]
    label = None if round is None else values.label("round", round)
    table = Table(path, reading, ["unit"], ["stratum"] if experiment.settings.trial else [])
    kept = _kept_columns(table)
    added = _ADDED[:2] if service.blinded else _ADDED
    _check(table, output, progress)
    counts, new = Counter[Arm](), 0
    with replacing(output, bom=bom) as stream:
        header = [*defuse([table.header[place] for place in kept]), *added]
        write_columns(stream, [[name] for name in header])
        _await_outcomes(service, at)
        for batch in table.batches():
            strata = texts(batch, "stratum") if "stratum" in table else None
            made = service.choose_many(
                len(batch), texts(batch, "unit"), at=at, round=label, strata=strata, pinned=True
            )
            copied = [defuse(batch.column_at(place)) for place in kept]
            drawn = [escape(list(map(str, made.arms))), made.ids, spell_numbers(made.probabilities)]
            write_columns(stream, copied + drawn[: len(added)])
            counts.update(made.arms)
            new += made.new
            progress(0.1 + 0.9 * batch.done, 1)
    return Assigned(counts.total(), new, {arm: counts[arm] for arm in experiment.arms})


def _check(table: Table, output: Target, progress: Progress) -> None:
    """Read the whole list first, so that a bad row assigns nobody."""
    overwrites = isinstance(output, str | os.PathLike) and Path(output).exists()
    if overwrites and table.reading.where and table.path.samefile(output):  # type: ignore[arg-type]
        raise InvalidInput(f"Writing to {output} would lose the rows that --where leaves out")
    rows = 0
    for batch in table.batches():
        for name in ("unit", "stratum"):
            if name in table:
                texts(batch, name, required=True)
        rows += len(batch)
        progress(0.1 * batch.done, 1)
    if not rows:
        raise table.no_rows()


def _kept_columns(table: Table) -> list[int]:
    """All, except those that an earlier `assign` added."""
    taken = {name: place for name in _ADDED if (place := table.find(name)) is not None}
    if taken and not taken.keys() >= {"arm", "decision"}:
        raise InvalidInput(
            f"{table.path} has a column {next(iter(taken))!r} of its own, and assign adds one of "
            "that name. Rename it"
        )
    return [place for place in range(len(table.header)) if place not in taken.values()]


def _await_outcomes(service: Service, sent_at: float | None) -> None:
    """A send in the past has not failed just because its outcomes are not loaded yet."""
    if sent_at is None or sent_at >= service.clock() or service.settings.trial:
        return
    if service.view.enrols and service.lineup.through is None:
        edit = partial(changes.outcomes_loaded, through=sent_at)
        service.change("awaiting_outcomes", {"through": sent_at}, None, edit)
