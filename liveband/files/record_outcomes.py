"""Record the outcomes in a file."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liveband.config.metrics import REWARD
from liveband.errors import InvalidInput
from liveband.experiment import Experiment, ledger_of
from liveband.files import outcome_targets, unknown_rows
from liveband.files.other_columns import OtherColumns
from liveband.files.outcome_load import STATUSES, OutcomeLoad
from liveband.files.outcome_rows import OutcomeRows
from liveband.files.outcome_targets import Through
from liveband.files.tables.cells import batches_with
from liveband.files.tables.options import Progress, Reading, no_progress
from liveband.files.tables.output import Target
from liveband.files.tables.spool import Spool, join, take
from liveband.files.tables.table import Table
from liveband.files.unknown_rows import UnknownRow
from liveband.inputs import checks, values
from liveband.inputs.fields import field
from liveband.serving.ledger import Ledger

_SHOWN_COLUMNS = 3


@dataclass(frozen=True)
class LoadedMetric:
    """What became of one column's values."""

    recorded: int
    duplicate: int
    unknown: int
    late: int
    unlogged: int
    blank: int
    through: float | None


@dataclass(frozen=True)
class Loaded:
    """Each of the `rows` is in exactly one of the counts that follow. A row with several values is
    "recorded" if any of them is."""

    rows: int
    recorded: int
    duplicate: int
    unknown: int
    late: int
    unlogged: int  # events of visitors during a rollout, or of units that do not take part
    blank: int
    skipped: int  # rows that name nobody, totals and footers
    unknown_rows: tuple[UnknownRow, ...]  # the first 1,000, near matches first
    through: float | None  # silence counts up to this time
    metrics: dict[str, LoadedMetric]  # "reward" and each metric, if the file gave it
    columns: dict[str, str]  # the header under which each column was found
    dry_run: bool
    notes: tuple[str, ...]


def outcomes(
    experiment: Experiment,
    path: str | os.PathLike[str],
    *,
    metric: str | Iterable[str] | None = None,
    metric_columns: Mapping[str, str] | None = None,
    through: Through | None = None,
    round: values.Unit | None = None,
    reward: float | None = None,
    replace: bool = False,
    repeats: str | None = None,
    dry_run: bool = False,
    unknown_output: Target | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Loaded:
    """Record a file of results by unit or decision. Safe to repeat; a bad row stops all of it.

    `reward` is the value of every row, and 1 for a bare list of converters. The file is complete
    up to `through`: by default its latest time, or else now. Amounts that share a key add up;
    where one may be a repeat, `repeats` says "add" or "once". `options` are those of `Reading`.

    Each metric is read from the column of its name, or the one that `metric_columns` gives it.
    `metric` names the only ones to load, and `through` may give each its own time.
    """
    service, reading, settings = ledger_of(experiment), Reading.of(options), experiment.settings
    replace, dry_run = checks.flag("replace", replace), checks.flag("dry_run", dry_run)
    if repeats is not None:
        checks.one_of("repeats", repeats, ("add", "once"))
    reads = ["time", "key"] + ["reward"] * (reward is None)
    table = Table(path, reading, ["unit", "decision"], reads)
    headers = checks.table("metric_columns", metric_columns or {})
    targets = outcome_targets.targets(table, settings, metric, headers, reward)
    reaches = outcome_targets.reaches(through, targets, reading)
    label = None if round is None else values.label("round", round)
    with service.database.roomy(), ExitStack() as spools, Spool() as unknown:
        loads, now = [], float(service.clock())
        for name, fixed in targets.items():
            own = service.for_metric(name)
            own.reload()
            reader = OutcomeRows(own, table, fixed, reaches[name], label, now)
            loads.append(OutcomeLoad(own, table, reader, spools, replace=replace, repeats=repeats))
        others = OtherColumns(table)
        rows, lines = _read(table, loads, others, unknown, progress)
        meaning = list(_meaning(table, loads, others, stated=reward is not None))
        for load in loads:
            load.arrange()
            if not dry_run:
                load.check()
        listed = unknown_rows.report(service, unknown, unknown_output)
        done, total = 0, sum(load.matched.rows for load in loads)
        for load in loads:
            if not dry_run:
                load.reader.remember()
            for count in load.record(dry_run=dry_run):
                progress(0.4 + 0.6 * (done := done + count) / total, 1)
    each, notes = {}, [*table.notes(), *meaning]
    for load in loads:
        counts = _counts(load.statuses(lines), rows)
        rolled_out = load.service.lineup.rollouts
        overridden = counts["unlogged"] - load.reader.outside if rolled_out else 0
        covered = load.reader.covered(overridden)
        if covered is not None and not dry_run:
            load.service.set_through(covered)
        each[load.service.metric or REWARD] = LoadedMetric(**counts, through=covered)
        notes += load.reader.notes(overridden, counts["recorded"])
    if not metric and None not in targets:
        notes.append(
            "There is no column of rewards, so only metrics were loaded. If each row is also a "
            "conversion, pass reward=1."
        )
    return Loaded(
        rows=rows + table.skipped,
        **_counts(np.max([load.statuses(lines) for load in loads], axis=0), rows),
        skipped=table.skipped,
        unknown_rows=listed,
        through=next(iter(each.values())).through,
        metrics=each,
        columns=table.used,
        dry_run=dry_run,
        notes=tuple(dict.fromkeys(notes)),
    )


def _read(
    table: Table, loads: list[OutcomeLoad], others: OtherColumns, unknown: Spool, progress: Progress
) -> tuple[int, int]:
    """Go through the file once. It returns the number of rows with data, and of lines."""
    rows, lines, first = 0, 0, loads[0]
    is_trial = first.service.settings.trial
    for batch in table.batches() if is_trial else batches_with(table, *first.reader.named_by):
        shared: dict[object, Any] = {}
        lost = []
        for load in loads:
            unmatched, outside = load.reader.read(batch, load.matched, shared)
            load.note(unmatched["line"], "unknown")
            load.note(outside, "unlogged")
            lost.append(unmatched)
        every = join(lost)
        unknown.add(take(every, np.unique(every["line"], return_index=True)[1]))
        others.add(batch)
        rows, lines = rows + len(batch), batch.lines[-1] + 1
        progress(0.4 * batch.done, 1)
    if table.skipped and not rows:
        raise table.no_rows()  # or else all would count as silent
    return rows, lines


def _meaning(
    table: Table, loads: list[OutcomeLoad], others: OtherColumns, *, stated: bool
) -> Iterator[str]:
    """Refuse a file in which a column that is not read changes what the rows mean."""
    read = [load for load in loads if field("reward", load.service.metric) in table]
    if len(read) < len(loads) and not stated:
        _refuse_the_send_itself(loads[0].service, table, loads[0].matched.rows)
        yield from _as_converters(table, others)
    else:
        yield from others.undone_notes()
    others.refuse_unnamed_times("outcome")
    if not all(load.service.settings.binary for load in read):
        others.refuse_mixed_currencies()


def _counts(statuses: NDArray[np.uint8], rows: int) -> dict[str, int]:
    counts = np.bincount(statuses, minlength=len(STATUSES))
    counts[0] = rows - counts[1:].sum()  # not every line is a row
    return dict(zip(STATUSES, counts.tolist(), strict=True))


def _as_converters(table: Table, others: OtherColumns) -> list[str]:
    """Check that every row can be taken for a conversion, and say so."""
    if undone := next(others.undone(), None):
        raise InvalidInput(
            f"Every row of {table.path} would be a conversion, but {undone}. Keep the real "
            "ones with where=, or pass reward=1 to count them all"
        )
    others.refuse_unnamed_rewards("reward=1 if every row is a conversion")
    notes = ["There is no column of rewards, so each row is a conversion."]
    if differences := list(islice(others.distinctions(), _SHOWN_COLUMNS)):
        notes += [f"All rows count, though {'; '.join(differences)}. To keep some, pass where=."]
    return notes


def _refuse_the_send_itself(service: Ledger, table: Table, converters: int) -> None:
    assigned = all(table.find(name) is not None for name in ("arm", "decision"))
    if assigned and converters >= max(service.snapshot().count, 20):
        raise InvalidInput(
            f"{table.path} looks like the list that assign wrote, not like its results: it names "
            "every unit and has no rewards. If they all did convert, pass reward=1"
        )
