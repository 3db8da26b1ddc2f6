"""Record the outcomes in a file."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from liveband.errors import InvalidInput, RewardConflict
from liveband.experiment import Experiment, ledger_of
from liveband.files import unmatched
from liveband.files.options import Progress, Reading, no_progress
from liveband.files.outcome_rows import OutcomeRows
from liveband.files.rewards import placed, refuse_unnamed_rewards, write_first
from liveband.files.spool import Columns, Spool, length, take
from liveband.files.table import Table
from liveband.files.times import When, span_of
from liveband.files.unmatched import UnknownRow
from liveband.files.writing import Target
from liveband.inputs import checks, values
from liveband.serving import ids
from liveband.serving.ledger import Ledger
from liveband.serving.recording import Rewards
from liveband.store import bulk
from liveband.store.database import Session

_CHUNK = 10_000
_CONVERTERS = "There is no column of rewards, so each row is a conversion."


@dataclass(frozen=True)
class Loaded:
    """Each row is counted once, as recorded, duplicate, unknown, late or blank."""

    rows: int
    recorded: int
    duplicate: int
    unknown: int
    late: int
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
        raise InvalidInput("Pass --reward or --reward-column, not both")
    covered = None if through is None else span_of("--through", through, reading)[1]
    label = None if round is None else values.label("round", round)
    reader = OutcomeRows(
        service, table, _fixed_reward(table, reward, settings.binary), covered, label
    )
    counts = Counter[str]()
    with bulk.roomy(service.database), Spool() as matched, Spool() as unknown:
        for batch in table.batches():
            reader.read(batch, matched, unknown)
            progress(0.4 * batch.done, 1)
        if reward is None and "reward" not in table:
            _refuse_the_send_itself(service, table, matched.rows)
        # Only numbers, and a trial's outcomes, can conflict.
        rehearse = not dry_run and (not settings.binary or settings.trial is not None)
        with Spool() as ordered:
            # One decision's rows share a chunk, so each chunk can be judged by itself.
            for chunk in matched.sorted_by(lambda part: part["id"], _CHUNK):
                if rehearse:
                    planned = _record(service, table, chunk, replace=replace, dry_run=True)
                    if planned["duplicate"] == length(chunk):
                        counts += planned
                        continue
                ordered.add(chunk)
            listed = unmatched.report(service, unknown, unknown_output)
            if not dry_run:
                reader.remember()
            for chunk in ordered:
                counts += _record(service, table, chunk, replace=replace, dry_run=dry_run)
                progress(0.4 + 0.6 * counts.total() / matched.rows, 1)
    covered = reader.covered()
    if covered is not None:
        covered = max(covered, service.lineup.through or covered)
        if not dry_run:
            service.set_through(covered)
    return Loaded(
        rows=matched.rows + unknown.rows + reader.blank,
        recorded=counts["recorded"],
        duplicate=counts["duplicate"],
        unknown=unknown.rows,
        late=counts["late"],
        blank=reader.blank,
        unknown_rows=listed,
        through=covered,
        columns=table.used,
        dry_run=dry_run,
        notes=(*[_CONVERTERS] * (reward is None and "reward" not in table), *reader.notes()),
    )


def _refuse_the_send_itself(service: Ledger, table: Table, converters: int) -> None:
    assigned = all(table.find(name) is not None for name in ("arm", "decision"))
    if assigned and converters >= max(service.snapshot().count, 20):
        raise InvalidInput(
            f"{table.path} looks like the list that assign wrote, not like its results: it names "
            "every unit and has no rewards. If they all did convert, pass --reward 1"
        )


def _fixed_reward(table: Table, reward: float | None, binary: bool) -> float | None:
    if reward is not None:
        return values.reward(reward, binary)
    if "reward" in table:
        return None
    if not binary:
        raise InvalidInput(
            f"{table.path} has no column 'reward', and this experiment's rewards are numbers. "
            "Name the amounts with --reward-column, or give every row one with --reward. "
            f"Its columns are {', '.join(map(checks.brief, table.header[:20]))}"
        )
    refuse_unnamed_rewards(table, "--reward 1 if every row is a conversion")
    return 1.0


def _record(
    service: Ledger, table: Table, chunk: Columns, *, replace: bool, dry_run: bool
) -> Counter[str]:
    """`chunk` is sorted by decision."""

    def work(session: Session) -> Counter[str]:
        settings = service.reload().config.settings
        # A decision's only reward meets no rule but the window, so those go in directly.
        first = ~np.isin(chunk["id"], bulk.rewarded(session, service.id, chunk["id"].tolist()))
        first[1:] &= chunk["id"][1:] != chunk["id"][:-1]
        first &= np.append(chunk["id"][1:] != chunk["id"][:-1], True) & (settings.trial is None)
        plain, rest = take(chunk, first), take(chunk, ~first)
        late = int((plain["at"] > plain["time"] + settings.window).sum())
        counts = Counter({"recorded": length(plain) - late, "late": late})
        if length(rest):
            counts.update(_record_by_rules(service, table, rest, replace, dry_run))
        if not dry_run:
            write_first(service, session, plain)
        return counts

    if dry_run:
        with service.database.read() as session:
            return work(session)
    counts = service.database.transact(work, service.id)
    service.summarise()
    return counts


def _record_by_rules(
    service: Ledger, table: Table, rows: Columns, replace: bool, dry_run: bool
) -> Iterable[str]:
    rewards = Rewards(
        rows["reward"].tolist(),
        decisions=ids.write_many(rows["id"].tolist(), rows["token"].tolist()),
        times=rows["at"].tolist(),
        keys=rows["key"].tolist() if "key" in rows else None,
        replace=replace,
    )
    try:
        return service.record_many(rewards, dry_run=dry_run)
    except RewardConflict as conflict:
        row = conflict.index or 0
        raise placed(table, rows["line"][row], rows["reward"][row], conflict) from None
