"""Start an experiment from the history of a past test."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from liveband.config import settings
from liveband.config.changes import Change
from liveband.config.lineup import Config, Lineup
from liveband.errors import ConfigConflict, InvalidInput
from liveband.evidence.arrays import Ints
from liveband.experiment import Experiment, experiments, ledger_of
from liveband.files.history import fit, repeats
from liveband.files.history.additions import Additions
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
        # Nothing is created until the file has passed every check, on an empty stand-in.
        create = partial(Experiment, str(experiment), **planned.to_dict())
        target = experiment if isinstance(experiment, Experiment) else create(db=":memory:")
        unweighted = 0
        for chunk in fit.prepare(rows, read, planned, split, ledger_of(target).clock()):
            ready.add(chunk)
            unweighted += int((~chunk["chances"].astype(bool)).sum())
        if not planned.binary and ("unit" in rows.table or "decision" in rows.table):
            additions = Additions(ledger_of(target), rows.table, ready)
            for chunk in ready.sorted_by(_decision_of, 5_000):
                additions.check(chunk)
        if isinstance(experiment, str):
            target = create(db=db)
        elif planned.arms != target.settings.arms:
            target.configure(arms=planned.arms)
        earlier = ledger_of(target).snapshot().count
        _restore_lineup(ledger_of(target), rows, empty=not earlier)
        with ledger_of(target).database.roomy():
            added = _write(ledger_of(target), rows, ready, progress)
    decisions = added["decisions"]
    notes = [*_notes(rows, unweighted, earlier)] if decisions else [_KEPT] * bool(split)
    if decisions and rows.config:
        notes += _export_notes(rows.config, ledger_of(target))
    return Imported(
        rows=ready.rows,
        decisions=decisions,
        rewards=added["rewards"],
        duplicate=ready.rows - decisions,
        created=existing is None,
        columns={name: header for name, header in rows.table.used.items() if name in COLUMNS},
        notes=tuple(notes),
    )


def _decision_of(part: Columns) -> Ints:
    """A number that rows share if they may be one decision."""
    units = part.get("unit", np.full(length(part), None))
    by_unit = np.where(units.astype(bool), np.fromiter(map(hash, units), np.int64), part["line"])
    return np.where(part["token"], part["token"], by_unit) if "token" in part else by_unit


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
        service.change(Change("import", detail, lambda c: dataclasses.replace(c, lineup=lineup)))
    elif lineup.through is not None:
        service.set_through(lineup.through)


def _write(service: Ledger, rows: HistoryRows, ready: Spool, progress: Progress) -> Counter[str]:
    """Add the rows that remain, and count the decisions and rewards."""
    with service.database.read() as session:
        loads = file_loads.loads(session, service.id)
    additions, pace, added = Additions(service, rows.table, ready), Pace(_MOST_ROWS), Counter[str]()

    def work(session: Session) -> tuple[Ints, Counter[str]] | None:
        if file_loads.loads(session, service.id) != loads:
            return None
        file_loads.note_load(session, service.id, digest, done)
        return additions.write(session, chunk)

    for chunk, digest, done in repeats.remaining(ready, loads, pace, rows.table):
        with pace.commit(length(chunk)):
            written = service.database.transact(work, service.id)
        if written is None:  # another process has loaded rows meanwhile, perhaps the same ones
            return added + _write(service, rows, ready, progress)
        loads[digest] = done
        if "token" in chunk:
            additions.remember(written[0], chunk["token"])
        added += written[1]
        service.summarise()
        progress(0.3 + 0.7 * done / ready.rows, 1)
    return added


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
