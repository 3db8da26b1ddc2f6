"""Start an experiment from the history of a past test."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from liveband.config import settings
from liveband.config.changes import Change
from liveband.config.lineup import Config, Lineup
from liveband.errors import ConfigConflict, InvalidInput
from liveband.evidence.arrays import Arm
from liveband.experiment import Experiment, experiments, ledger_of
from liveband.files.addresses import Addresses
from liveband.files.history import fit, linked
from liveband.files.history.load import Load
from liveband.files.history.outcome_columns import Wanted, wanted_metrics
from liveband.files.history.rows import HistoryRows
from liveband.files.history.splits import Split, is_control
from liveband.files.latest_contexts import latest_contexts
from liveband.files.tables.context_columns import Named
from liveband.files.tables.options import COLUMNS, Progress, Reading, no_progress
from liveband.files.tables.spool import Spool
from liveband.inputs import checks
from liveband.inputs.fields import field
from liveband.serving.ledger import Ledger
from liveband.store import urls

_KEPT = "Rows that were there already keep the split, or the lack of one, that they came with."


@dataclass(frozen=True)
class Imported:
    rows: int  # for a file of counts, the decisions that it counts
    decisions: int  # added
    rewards: int  # added
    metrics: dict[str, int]  # the values added, for each metric that has a column
    duplicate: int  # rows whose decision was there already
    created: bool
    columns: dict[str, str]  # the header under which each column was found
    notes: tuple[str, ...]
    skipped: int  # rows without an arm or a time, blank counts, totals and footers


def import_history(
    experiment: Experiment | str,
    path: str | os.PathLike[str],
    *,
    split: Split | None = None,
    add_arms: bool = False,
    control: Arm | None = None,
    earlier: Literal["included", "separate"] | None = None,
    metrics: Wanted | None = None,
    metric_columns: Mapping[str, str] | None = None,
    context: Named | None = None,
    repeats: Literal["add", "once"] | None = None,
    db: urls.Source = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Imported:
    """Add a row for each decision, or counts for each arm. Safe to repeat.

    Given a name that `db` lacks, it creates the experiment to fit the file. `options` are then
    any settings of `Experiment`, besides those of `Reading`. `split` declares the fixed split
    that produced the rows, which lets them inform a verdict. `earlier` says whether a file without
    ids holds the rows of earlier imports again, where that is in doubt.

    `metrics` names the columns of further outcomes, or declares them; `metric_columns` gives
    their headers, where those differ. `context` names the columns that were known before each
    decision. No other column is stored. `repeats` is as for `outcomes`.
    """
    given = {key: options.pop(key) for key in settings.KEYS if key in options}
    rows = HistoryRows(path, Reading.of(options), earlier=earlier, repeats=repeats)
    wanted, headers = wanted_metrics(metrics), checks.table("metric_columns", metric_columns or {})
    if isinstance(experiment, Experiment) and (given or db is not None):
        raise InvalidInput("Settings and db= go with an experiment's name, not with an Experiment")
    if isinstance(experiment, str) and experiment in experiments(db, archived=True):
        experiment = Experiment(experiment, db=db, **given)
    existing = experiment.settings if isinstance(experiment, Experiment) else None
    if given.get("trial") or (existing and existing.trial):
        raise ConfigConflict(
            "A trial takes only the patients that its protocol randomised. Import under another "
            "name, or move a whole trial by copying its database"
        )
    known = existing.metrics if existing else {}
    for name, metric in wanted.items():
        if metric and known.get(name, metric) != metric:
            raise ConfigConflict(
                f"The metric {name!r} is stored as {known[name].to_dict()}. Give only its name, or "
                "change it first with configure(metrics=)"
            )
    declared = existing.arms if existing else settings.normalise(given).get("arms", ())
    with Spool() as read, Spool() as ready:
        binary = existing.binary if existing else given.get("rewards") == "binary"
        rows.choose_columns(known, wanted, headers, context, binary=binary)
        if isinstance(experiment, Experiment) and rows.context:
            rows.context.follow(latest_contexts(ledger_of(experiment)))
        rows.read(read, lambda done, _: progress(0.3 * done, 1), [*map(str, declared)])
        planned = existing or fit.new_settings(rows, given, control)
        # An export may be imported far from the experiments that it was within.
        inherited = {} if existing or "within" in given else planned.within
        if inherited and inherited.keys() - set(experiments(db, archived=True)):
            planned = dataclasses.replace(planned, within={})
        planned = fit.with_arms(planned, rows, may_add=checks.flag("add_arms", add_arms))
        planned = fit.with_metrics(planned, rows)
        if control is not None and str(control) != str(planned.arms[0]):
            raise ConfigConflict(
                f"The control is {planned.arms[0]!r} already. For another, import under a new name"
            )
        # Nothing is created until the file has passed every check, on an empty stand-in.
        create = partial(Experiment, str(experiment), **planned.to_dict())
        stand_in = partial(create, db=":memory:", within=None)
        target = experiment if isinstance(experiment, Experiment) else stand_in()
        addresses, now = Addresses(ledger_of(target), rows.table), ledger_of(target).clock()
        load = Load(rows, ready, fit.prepare(rows, read, planned, split, now, addresses))
        load.check(ledger_of(target), planned)
        joined = linked.read(rows.table) if rows.config else []
        if isinstance(experiment, str):
            target = create(db=db)
        elif planned.arms != target.settings.arms:
            target.configure(arms=planned.arms)
        if new := {
            name: m for name, m in planned.metrics.items() if existing and name not in known
        }:
            target.configure(metrics=new)
        service = ledger_of(target)
        _restore_lineup(service, rows, empty=not service.snapshot().count)
        with service.database.roomy():
            added = load.write(service, lambda done, _: progress(0.3 + 0.7 * done, 1))
        linked.restore(service, joined)
    notes = [*rows.notes(any_added=added["decisions"] > 0), *addresses.notes()]
    if not (existing or rows.config or declared or control is not None):
        notes += _control_notes(planned.arms)
    notes += load.notes(added) if added["decisions"] else [_KEPT] * bool(split)
    if context and added["decisions"] < ready.rows:
        notes.append(_about_contexts(added["decisions"], created=existing is None))
    if added["decisions"] and rows.config:
        notes += _export_notes(rows.config, service)
    return Imported(
        rows=ready.rows,
        decisions=added["decisions"],
        rewards=added["reward"],
        metrics={name: added[field("reward", name)] for name in rows.outcomes if name},
        duplicate=ready.rows - added["decisions"],
        created=existing is None,
        columns={name: header for name, header in rows.table.used.items() if name in COLUMNS},
        notes=tuple(notes),
        skipped=rows.table.skipped,
    )


def _about_contexts(added: int, *, created: bool) -> str:
    """For an import in which some rows made no new decision."""
    kept = "A decision keeps the context of its first row, or the lack of one."
    if created:
        return kept
    stored = "No context was stored, since no decision is new."
    if added:
        stored = f"Contexts were stored only for the new decisions ({added:,})."
    return f"{stored} {kept} To add or change contexts, import under a new name."


def _control_notes(arms: Sequence[Arm]) -> Iterator[str]:
    if len(arms) > 1 and not is_control(str(arms[0])):
        yield (
            f"The control is a guess: {arms[0]!r} comes first by name. To choose another, import "
            "under a new name with control=."
        )


def _restore_lineup(service: Ledger, rows: HistoryRows, *, empty: bool) -> None:
    """From an export: which arms are served, and how far the outcomes reach."""
    if rows.config is None:
        return
    lineup, exported = rows.config.lineup, rows.config.settings
    same_arms = list(map(str, exported.arms)) == list(map(str, service.settings.arms))
    untouched = Lineup(ends_at=service.lineup.ends_at, added=service.lineup.added)
    if empty and same_arms and service.lineup == untouched:
        # Without its protocol, the copy of a trial must enrol nobody.
        lineup = dataclasses.replace(lineup, closed=lineup.closed or exported.trial is not None)
        if exported.ends != service.settings.ends:
            lineup = dataclasses.replace(lineup, ends_at=service.lineup.ends_at, ending=None)
        detail = {"status": lineup.status}
        service.change(Change("import", detail, lambda c: dataclasses.replace(c, lineup=lineup)))
    else:
        for metric, through in [(None, lineup.through), *lineup.metrics_through.items()]:
            if through is not None:
                service.for_metric(metric).set_through(through)


def _export_notes(exported: Config, service: Ledger) -> Iterator[str]:
    theirs, ours, lineup = exported.settings.to_dict(), service.settings.to_dict(), service.lineup
    if lineup.status != "open":
        yield f"The experiment is {lineup.status}. To enrol newcomers, reopen it."
    keys = (key for key in ours | theirs if key not in ("arms", "trial"))
    if other := [key for key in keys if ours.get(key) != theirs.get(key)]:
        yield (
            f"This experiment differs from the exported one in {', '.join(other)}, so its stats "
            "can differ too. A new name takes the exported settings by default."
        )
