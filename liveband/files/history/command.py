"""Start an experiment from the history of a past test."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from liveband.config import settings
from liveband.config.lineup import Config, Lineup
from liveband.errors import ConfigConflict, InvalidInput
from liveband.evidence.arrays import Ints
from liveband.experiment import Experiment, experiments, ledger_of
from liveband.files.history import fit, repeats
from liveband.files.history.additions import Merger, Plan
from liveband.files.history.rows import HistoryRows
from liveband.files.history.splits import Split
from liveband.files.pacing import Pace
from liveband.files.tables.options import COLUMNS, Progress, Reading, no_progress
from liveband.files.tables.spool import Columns, Spool, length
from liveband.serving.ledger import Ledger
from liveband.store import file_loads, urls
from liveband.store.database import Session

_MOST_ROWS = 30_000
_KEPT = "Rows that were there already keep the split, or the lack of one, that they came with."


class _Overtaken(Exception):
    """Another process has loaded rows meanwhile, perhaps the same ones."""


@dataclass(frozen=True)
class Imported:
    rows: int  # for a file of counts, the decisions that it counts
    decisions: int  # added
    rewards: int  # added
    duplicate: int  # rows whose decision was there already
    created: bool
    columns: dict[str, str]  # the header under which each column was found
    notes: tuple[str, ...]


def import_history(
    experiment: Experiment | str,
    path: str | os.PathLike[str],
    *,
    split: Split | None = None,
    add_arms: bool = False,
    db: urls.Source = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Imported:
    """Add a row for each decision, or counts for each arm. Safe to repeat.

    Given a name that `db` lacks, it creates the experiment to fit the file. `options` are then
    any settings of `Experiment`, besides those of `Reading`. `split` declares the fixed split
    that produced the rows, which lets them inform a verdict.
    """
    given = {key: options.pop(key) for key in settings.KEYS if key in options}
    rows = HistoryRows(path, Reading.of(options))
    if isinstance(experiment, Experiment) and (given or db is not None):
        raise InvalidInput("Settings and db= go with an experiment's name, not with an Experiment")
    if isinstance(experiment, str) and experiment in experiments(db):
        experiment = Experiment(experiment, db=db, **given)
    existing = experiment.settings if isinstance(experiment, Experiment) else None
    if given.get("trial") or (existing and existing.trial):
        raise ConfigConflict(
            "A trial takes only the patients that its protocol randomised. Import under another "
            "name, or move a whole trial by copying its database"
        )
    with Spool() as read, Spool() as ready:
        binary = existing.binary if existing else given.get("rewards") == "binary"
        rows.read(read, lambda done, _: progress(0.3 * done, 1), binary=binary)
        planned = existing or fit.new_settings(rows, given)
        planned = fit.with_arms(planned, rows, may_add=add_arms)
        if isinstance(experiment, Experiment):
            target = experiment
        else:
            # Nothing is created until the file has passed every check, on an empty stand-in.
            target = Experiment(experiment, db=":memory:", **planned.to_dict())
        unweighted = 0
        for chunk in fit.prepare(rows, read, planned, split, ledger_of(target).clock()):
            ready.add(chunk)
            unweighted += int((~chunk["chances"].astype(bool)).sum())
        if not planned.binary:
            _check_conflicts(ledger_of(target), rows, ready)
        if isinstance(experiment, str):
            target = Experiment(experiment, db=db, **planned.to_dict())
        elif planned.arms != target.settings.arms:
            target.configure(arms=planned.arms)
        earlier = ledger_of(target).snapshot().count
        _restore_lineup(ledger_of(target), rows, empty=not earlier)
        with ledger_of(target).database.roomy():
            decisions, rewards = _write(ledger_of(target), rows, ready, progress)
    notes = [*_notes(rows, unweighted, earlier)] if decisions else [_KEPT] * bool(split)
    if decisions and rows.config:
        notes += _export_notes(rows.config, ledger_of(target))
    return Imported(
        rows=ready.rows,
        decisions=decisions,
        rewards=rewards,
        duplicate=ready.rows - decisions,
        created=existing is None,
        columns={name: header for name, header in rows.table.used.items() if name in COLUMNS},
        notes=tuple(notes),
    )


def _check_conflicts(service: Ledger, rows: HistoryRows, ready: Spool) -> None:
    if "decision" not in rows.table and "unit" not in rows.table:
        return

    def identity(part: Columns) -> Ints:
        units = np.fromiter(map(hash, part["unit"]), np.int64) if "unit" in part else 0
        named = part["unit"].astype(bool) if "unit" in part else False
        tokens = part.get("token", 0)
        return np.where(tokens != 0, tokens, np.where(named, units, part["line"]))

    merger = Merger(service, rows.table, ready)
    for chunk in ready.sorted_by(identity, 5_000):
        with service.database.read() as session:
            merger.plan(session, chunk)


def _restore_lineup(service: Ledger, rows: HistoryRows, *, empty: bool) -> None:
    """From an export: which arms are served, and how far the outcomes reach."""
    if rows.config is None:
        return
    lineup, exported = rows.config.lineup, rows.config.settings
    same_arms = list(map(str, exported.arms)) == list(map(str, service.settings.arms))
    if empty and same_arms and service.lineup == Lineup():
        # Without its protocol, the copy of a trial must enrol nobody.
        lineup = dataclasses.replace(lineup, closed=lineup.closed or exported.trial is not None)
        detail = {"status": lineup.status}
        service.change("import", detail, None, lambda c: dataclasses.replace(c, lineup=lineup))
    elif lineup.through is not None:
        service.set_through(lineup.through)


def _write(service: Ledger, rows: HistoryRows, ready: Spool, progress: Progress) -> tuple[int, int]:
    """How many decisions and rewards were added."""
    decisions = rewards = 0
    while True:
        with suppress(_Overtaken):
            for plan, done in _commits(service, rows, ready):
                decisions += int(plan.new.sum())
                rewards += len(plan.judged) + int((~np.isnan(plan.chunk["reward"])).sum())
                progress(0.3 + 0.7 * done / ready.rows, 1)
            return decisions, rewards


def _commits(service: Ledger, rows: HistoryRows, ready: Spool) -> Iterator[tuple[Plan, int]]:
    """Add the rows that remain. Yields what each commit added, and how many rows are done."""
    with service.database.read() as session:
        loads = file_loads.loads(session, service.id)
    merger, pace = Merger(service, rows.table, ready), Pace(_MOST_ROWS)

    def work(session: Session, chunk: Columns, digest: str, done: int) -> tuple[Plan, Ints]:
        if file_loads.loads(session, service.id) != loads:
            raise _Overtaken
        file_loads.note_load(session, service.id, digest, done)
        plan = merger.plan(session, chunk)
        return plan, merger.write(session, plan)

    for chunk, digest, done in repeats.remaining(ready, loads, pace, dated="time" in rows.table):
        step = partial(work, chunk=chunk, digest=digest, done=done)
        with pace.commit(length(chunk)):
            plan, made = service.database.transact(step, service.id)
        loads[digest] = done
        merger.committed(chunk, made)
        service.summarise()
        yield plan, done


def _export_notes(exported: Config, service: Ledger) -> Iterator[str]:
    theirs, ours, lineup = exported.settings.to_dict(), service.settings.to_dict(), service.lineup
    if lineup.status != "open":
        yield f"The experiment is {lineup.status}. To enrol newcomers, reopen it."
    if other := [key for key in ours if key not in ("arms", "trial") and ours[key] != theirs[key]]:
        yield (
            f"This experiment differs from the exported one in {', '.join(other)}, so its stats "
            "can differ too. A new name takes the exported settings by default."
        )


def _notes(rows: HistoryRows, unweighted: int, earlier: int) -> Iterator[str]:
    if unweighted:
        yield (
            f"{unweighted:,} rows do not give every arm's probability, so they inform the "
            "estimates but never a verdict. If a fixed split produced them, import them under a "
            'new name with split="equal", or such as split="9/1".'
        )
    if earlier and "decision" not in rows.table and "unit" not in rows.table:
        yield (
            f"The rows have no ids, so they are taken to be new beside the {earlier:,} decisions "
            "that were there."
        )
