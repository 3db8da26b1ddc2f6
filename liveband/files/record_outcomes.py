"""Record the outcomes in a file."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import compress, islice
from operator import itemgetter
from typing import Any

from liveband.errors import InvalidInput, RewardConflict
from liveband.experiment import Experiment, ledger_of
from liveband.files import unknown_rows
from liveband.files.other_columns import OtherColumns
from liveband.files.outcome_rows import OutcomeRows
from liveband.files.repeated_amounts import RepeatedAmounts, by_order
from liveband.files.reward_column import placed
from liveband.files.tables.cells import (
    batches_with,
)
from liveband.files.tables.options import Progress, Reading, no_progress
from liveband.files.tables.output import Target
from liveband.files.tables.spool import Columns, Spool, length
from liveband.files.tables.table import Table
from liveband.files.unknown_rows import UnknownRow
from liveband.inputs import checks, values
from liveband.inputs.times import When
from liveband.serving.attribution import Targets
from liveband.serving.ledger import Ledger
from liveband.serving.recording import Rewards
from liveband.store import lookup
from liveband.store.reader import with_none

_CHUNK, _SHOWN_COLUMNS = 10_000, 3


@dataclass(frozen=True)
class Loaded:
    """Each of the `rows` is in exactly one of the counts that follow."""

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
    """
    service, reading, settings = ledger_of(experiment), Reading.of(options), experiment.settings
    replace, dry_run = checks.flag("replace", replace), checks.flag("dry_run", dry_run)
    if repeats is not None:
        checks.one_of("repeats", repeats, ("add", "once"))
    reads = ["time", "key"] + ["reward"] * (reward is None)
    table = Table(path, reading, ["unit", "decision"], reads)
    if "reward" in table and reward is not None:
        raise InvalidInput("Pass reward= or reward_column=, not both")
    covered = None if through is None else reading.span("through", through).end
    label = None if round is None else values.label("round", round)
    reader = OutcomeRows(
        service, table, _fixed_reward(table, reward, settings.binary), covered, label
    )
    counts, others = Counter[str](), OtherColumns(table)
    amounts = RepeatedAmounts(replace, repeats) if reader.adds_up else None
    record = partial(_record, service, table, amounts, replace=replace)
    with service.database.roomy(), Spool() as matched, Spool() as unknown, Spool() as ordered:
        for batch in table.batches() if settings.trial else batches_with(table, *reader.named_by):
            reader.read(batch, matched, unknown)
            others.add(batch)
            progress(0.4 * batch.done, 1)
        if table.skipped and not (matched.rows or unknown.rows or reader.blank or reader.outside):
            raise table.no_rows()  # or else all would count as silent
        if reward is None and "reward" not in table:
            _refuse_the_send_itself(service, table, matched.rows)
            meaning = _as_converters(table, others)
        else:
            meaning = others.undone_notes()
        others.refuse_unnamed_times("outcome")
        if "reward" in table and not settings.binary:
            others.refuse_mixed_currencies()
        if amounts and "key" in table:
            for part in by_order(matched):
                ordered.add(part)
        # One decision's rows share a chunk, so each chunk can be judged by itself.
        chunks = partial((ordered if ordered.rows else matched).sorted_by, itemgetter("id"), _CHUNK)
        if not dry_run and (settings.trial or not settings.binary):  # only these can conflict
            for chunk in chunks():
                record(chunk, dry_run=True)
        listed = unknown_rows.report(service, unknown, unknown_output)
        if not dry_run:
            reader.remember()
        for chunk in chunks():
            counts += record(chunk, dry_run=dry_run)
            progress(0.4 + 0.6 * counts.total() / matched.rows, 1)
    covered = reader.covered(counts["unlogged"])
    if covered is not None and not dry_run:
        service.set_through(covered)
    return Loaded(
        rows=matched.rows + unknown.rows + reader.blank + reader.outside + table.skipped,
        recorded=counts["recorded"],
        duplicate=counts["duplicate"],
        unknown=unknown.rows,
        late=counts["late"],
        unlogged=counts["unlogged"] + reader.outside,
        blank=reader.blank,
        skipped=table.skipped,
        unknown_rows=listed,
        through=covered,
        columns=table.used,
        dry_run=dry_run,
        notes=(*table.notes(), *meaning, *reader.notes(counts["unlogged"], counts["recorded"])),
    )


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
    return 1.0


def _record(
    service: Ledger,
    table: Table,
    amounts: RepeatedAmounts | None,
    chunk: Columns,
    *,
    replace: bool,
    dry_run: bool,
) -> Counter[str]:
    rows = length(chunk)
    try:
        if amounts:
            with service.database.read() as session:
                stored = lookup.entries(session, service.id, chunk["id"].tolist())
            chunk = amounts.settle(chunk, stored)
        statuses = (
            service.record_many(_rewards(chunk, replace), dry_run=dry_run) if length(chunk) else []
        )
    except RewardConflict as conflict:
        row = conflict.index or 0
        raise placed(table, chunk["line"][row], chunk["reward"][row], conflict) from None
    counts = Counter[str](compress(statuses, chunk["is_row"]) if amounts else statuses)
    return counts + Counter(duplicate=rows - counts.total())


def _rewards(chunk: Columns, replace: bool) -> Rewards:
    listed = {name: column.tolist() for name, column in chunk.items()}
    return Rewards(
        listed["reward"],
        units=listed.get("name"),
        times=listed["at"],
        keys=listed.get("key"),
        replace=replace,
        ends=with_none(chunk["end"]) if "end" in chunk else None,
        targets=Targets(listed["id"], listed["time"], listed["arm"]),
    )
