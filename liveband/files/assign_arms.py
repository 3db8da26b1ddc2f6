"""Give an arm to each unit of a list."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from liveband.config import changes
from liveband.config.metrics import recorded
from liveband.errors import InvalidInput
from liveband.evidence.arrays import Arm
from liveband.experiment import Experiment, ledger_of
from liveband.files.addresses import Addresses
from liveband.files.latest_contexts import latest_contexts
from liveband.files.tables.cells import batches_with, texts
from liveband.files.tables.context_columns import ContextColumns, Named, feature_places
from liveband.files.tables.escaping import defuse, escape
from liveband.files.tables.options import Progress, Reading, no_progress
from liveband.files.tables.output import Target, replacing, spell_numbers, write_columns
from liveband.files.tables.spool import Columns, Spool, length, objects, regroup, take
from liveband.files.tables.table import Batch, Table
from liveband.inputs import values
from liveband.inputs.times import When
from liveband.serving import attribution
from liveband.serving.choosing import Request
from liveband.serving.ledger import Ledger
from liveband.serving.pacing import Pace

_ADDED = ("arm", "decision", "probability")
_MIXED_ROWS, _WRITTEN_ROWS, _NEIGHBOURS = 50_000, 5_000, 499
_SAME_SEND = 86_400.0  # a list that is assigned again within a day is taken for the same send
_TIME_KEPT = (
    "Units that were assigned before keep the arm and the time of that send, and their outcomes "
    "count for it. If this is another send, assign the list again with round=."
)


@dataclass(frozen=True)
class Assigned:
    rows: int
    new: int  # the other rows are outside, or have a unit that was assigned before or higher up
    arms: dict[Arm, int]  # rows for each arm; empty while a trial is blinded
    notes: tuple[str, ...]
    skipped: int  # rows that name nobody, totals and footers; they are not written
    outside: int = 0  # rows without a decision, because of `exposure`, `within` or `ends`


def assign(
    experiment: Experiment,
    path: str | os.PathLike[str],
    output: Target,
    *,
    sent_at: When | None = None,
    round: values.Unit | None = None,
    context: Named | None = None,
    bom: bool = False,
    progress: Progress = no_progress,
    **options: Any,
) -> Assigned:
    """Copy a list to `output` with each unit's arm, decision and probability. Safe to repeat.

    Windows start at `sent_at`. Units draw afresh in each `round`. `context` names the columns to
    store with each decision; no other is. `options` are those of `Reading`.
    """
    service, reading = ledger_of(experiment), Reading.of(options)
    at = None if sent_at is None else reading.span("sent_at", sent_at).start
    label = None if round is None else values.label("round", round)
    table = Table(path, reading, ["unit"], ["stratum"] if experiment.settings.trial else [])
    kept = _kept_columns(table)
    features = _features(service, table, context, kept)
    added = service.visible(_ADDED, arms_because="A list was assigned")
    addresses, now, is_trial = Addresses(service, table), service.clock(), service.settings.trial
    counts, new, outside, moved = Counter[Arm](), 0, 0, False
    pace = Pace(_MIXED_ROWS)

    def draw(chunk: Columns) -> Columns:
        nonlocal new, outside, moved
        listed = {name: column.tolist() for name, column in chunk.items()}
        units, strata = addresses.respell(listed["unit"]), listed.get("stratum")
        contexts = listed.get("context")
        request = Request(len(units), units, strata, at, label, pinned=True, contexts=contexts)
        with pace.commit(len(units)):
            made = service.choose_many(request)
        counts.update(made.arms)
        new += made.new
        logged = list(filter(None, made.ids))
        outside += len(units) - len(logged)
        if made.new < len(logged) and not moved:
            with service.database.read() as session:
                times = attribution.of_ids(session, service.id, logged).times
            again = label is None and not is_trial and min(times) < now - _SAME_SEND
            moved = again if at is None else set(times) != {at}
        names = dict(zip(counts, escape(list(map(str, counts))), strict=True))
        ids = [id or "" for id in made.ids]
        cells = map(names.get, made.arms), ids, spell_numbers(made.probabilities)
        return {"row": chunk["row"]} | dict(zip(added, map(objects, cells), strict=False))

    with Spool() as units, Spool() as copies, Spool() as drawn, service.database.roomy():
        # Read the whole list first, so that a bad row assigns nobody.
        for batch in table.batches() if is_trial else batches_with(table, "unit"):
            known = {"context": features.read(batch)} if features else {}
            units.add(_units(batch, units.rows) | known)
            columns = list(zip(*batch.rows, strict=True))
            copies.add({str(place): objects(defuse(columns[place])) for place in kept})
            progress(0.15 * batch.done, 1)
        _check_target(table, output, units.rows)
        addresses.expect(units)
        with replacing(output, bom=bom) as stream:
            header = [*defuse([table.header[place] for place in kept]), *added]
            write_columns(stream, [[name] for name in header])
            _await_outcomes(service, at)
            # A trial's patients come in order.
            for chunk in regroup(units if is_trial else _mixed(units), pace.rows):
                drawn.add(draw(chunk))
                progress(0.15 + 0.8 * drawn.rows / units.rows, 1)
            in_order = drawn.sorted_by(itemgetter("row"), _WRITTEN_ROWS)
            parts = (regroup(each, lambda: _WRITTEN_ROWS) for each in (copies, in_order))
            for own, arms in zip(*parts, strict=True):
                row = [*own.values(), *(arms[name] for name in added)]
                write_columns(stream, [column.tolist() for column in row])
    notes = (*table.notes(), *addresses.notes(), *[_TIME_KEPT] * moved, *features.notes())
    if features and new < units.rows:
        notes += ("Units that had a decision already keep the context that it was made with.",)
    shares = {arm: counts[arm] for arm in experiment.arms} if service.visible(["arm"]) else {}
    return Assigned(units.rows, new, shares, notes, table.skipped, outside)


def _features(
    service: Ledger, table: Table, named: Named | None, kept: list[int]
) -> ContextColumns:
    features = ContextColumns(table, named)
    for header, place in feature_places(table).items():
        if place not in kept:
            raise InvalidInput(
                f"The column {header!r} is from an earlier assign, and was not known before the "
                "draw. Leave it out of context="
            )
    if features:
        features.follow(latest_contexts(service))
    return features


def _units(batch: Batch, first_row: int) -> Columns:
    names = [name for name in ("unit", "stratum") if name in batch.table]
    read = {name: texts(batch, name, required=True) for name in names}
    for row in values.placeholders(read["unit"]):
        raise batch.fault(
            "unit", row, "this stands for a missing id. Fill it in, or delete the row"
        )
    rows = np.arange(first_row, first_row + len(batch))
    return {name: objects(cells) for name, cells in read.items()} | {"row": rows}


def _mixed(units: Spool) -> Iterator[Columns]:
    """Lists are often sorted by how keen people are, which in the ledger would look like a drift.

    So deal the list out into hands that fit in memory, and shuffle each. Neighbours are dealt
    together, since in a sorted list they share a page of the index of units.
    """
    hands, rng = -(-units.rows // _MIXED_ROWS), np.random.default_rng(0)
    for hand in units.sorted_by(lambda part: part["row"] // _NEIGHBOURS % hands, _WRITTEN_ROWS):
        yield take(hand, rng.permutation(length(hand)))


def _check_target(table: Table, output: Target, rows: int) -> None:
    if not rows:
        raise table.no_rows()
    exists = isinstance(output, str | os.PathLike) and Path(output).exists()
    if exists and (table.reading.where or table.skipped) and table.path.samefile(output):  # type: ignore[arg-type]
        raise InvalidInput(
            f"Writing to {output} would lose the rows that are skipped, or that where= leaves "
            "out. Name another file"
        )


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
    if not service.view.enrols or service.settings.trial:
        return
    now = float(service.clock())
    through = now if sent_at is None else min(sent_at, now)
    for metric in (None, *recorded(service.settings.metrics)):
        if service.view.config.for_metric(metric).lineup.through is None:
            edit = partial(changes.outcomes_loaded, through=through, metric=metric)
            detail: dict[str, Any] = {"through": through} | ({"metric": metric} if metric else {})
            service.change(changes.Change("awaiting_outcomes", detail, edit))
