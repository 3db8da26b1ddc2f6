"""Write out the ledger, one row for each decision."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from liveband.evidence import undated
from liveband.experiment import Experiment, ledger_of
from liveband.files import restoring
from liveband.files.tables.escaping import escape
from liveband.files.tables.options import Progress, no_progress
from liveband.files.tables.output import Target, replacing, spell_numbers, write_columns
from liveband.inputs import checks, limits
from liveband.serving import ids
from liveband.serving.handle import View
from liveband.serving.ledger import Ledger
from liveband.store import reader
from liveband.store.database import Marks
from liveband.store.reader import with_none

FIELDS = ("decision", "unit", "arm", "probability", "reward", "key", "time", "reward_time")
MORE_FIELDS = ("round", "stratum", "entries")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Page = dict[str, Sequence[Any]]


@dataclass(frozen=True)
class Exported:
    rows: int
    format: str
    blinded: bool  # if so, rewards and probabilities were left out


def records(experiment: Experiment, *, with_arms: str | None = None) -> Iterator[dict[str, Any]]:
    """A dict for each decision, streamed, as `pandas.DataFrame(records(experiment))` takes them."""
    service = ledger_of(experiment)
    fields = service.visible((*FIELDS, *MORE_FIELDS), _reason(with_arms))
    for page in _pages(service, no_progress):
        for name in ("time", "reward_time"):
            page[name] = [None if t is None else _EPOCH + timedelta(seconds=t) for t in page[name]]
        yield from _dicts(page, fields)


def export(
    experiment: Experiment,
    output: Target,
    *,
    format: str | None = None,
    bom: bool = False,
    with_arms: str | None = None,
    progress: Progress = no_progress,
) -> Exported:
    """Write the ledger as it stands when the call starts, as "csv" or "jsonl".

    The format follows from the file's name by default. A blinded trial leaves out each patient's
    arm, unless `with_arms` gives a reason for the log.
    """
    if format is None:
        suffix = Path(output).suffix.lower() if isinstance(output, str | os.PathLike) else ""
        format = "jsonl" if suffix in (".jsonl", ".ndjson", ".json") else "csv"
    checks.one_of("format", format, ("csv", "jsonl"))
    service, rows = ledger_of(experiment), 0
    fields = service.visible((*FIELDS, *MORE_FIELDS, *restoring.FIELDS), _reason(with_arms))
    with replacing(output, bom=bom and format == "csv") as stream:
        if format == "csv":
            write_columns(stream, [[name] for name in fields])
        for page in _pages(service, progress):
            for name in ("time", "reward_time"):
                page[name] = _iso(page[name])
            if format == "csv":
                write_columns(stream, [_cells(name, page[name]) for name in fields])
            else:
                stream.writelines(json.dumps(record) + "\n" for record in _dicts(page, fields))
            rows += len(page["decision"])
    return Exported(rows, format, blinded="reward" not in fields)


def _reason(given: str | None) -> str | None:
    return None if given is None else checks.text("with_arms", given, limits.REASON_LENGTH)


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _dicts(page: Page, fields: Sequence[str]) -> Iterator[dict[str, Any]]:
    rows = zip(*(page[name] for name in fields), strict=True)
    return (dict(zip(fields, row, strict=True)) for row in rows)


def _cells(name: str, column: Sequence[Any]) -> Sequence[str]:
    if column.count(None) == len(column):
        return [""] * len(column)
    if name in ("probability", "reward", "pinned", "allocation"):
        return spell_numbers(column)
    if name in ("entries", "chances", "experiment"):
        # Rows that share a value share the object, so each is written out only once.
        distinct = dict(zip(map(id, column), column, strict=True))
        spelled = {key: "" if value is None else _json(value) for key, value in distinct.items()}
        return list(map(spelled.__getitem__, map(id, column)))
    if name in ("decision", "time"):
        return column
    return escape(["" if value is None else str(value) for value in column])


def _iso(times: Sequence[float | None]) -> list[str | None]:
    distinct = [time for time in set(times) if time is not None]
    moments = (np.array(distinct) * 1e6).round().astype("datetime64[us]")
    texts = np.datetime_as_string(moments, timezone="UTC").tolist()
    return list(map(dict[float | None, str](zip(distinct, texts, strict=True)).get, times))


def _pages(service: Ledger, progress: Progress) -> Iterator[Page]:
    with service.database.read() as session:
        view, heads = service.heads(session)
        total, _ = session.counts_since(view.id, Marks(0, 0), heads.marks)
    done, settings, size = 0, view.config.settings, min(5_000, 500_000 // len(view.names))
    config = restoring.describe(view.config)
    repeats = len(view.names) <= restoring.MOST_ARMS
    for read in reader.pages(service.database, view.id, settings, heads.marks, size=size):
        page = _page(view, read, repeats=repeats)
        page["experiment"] = [config] + [config if repeats else None] * (len(read.id) - 1)
        done += len(read.id)
        yield page
        progress(done, total)


def _page(view: View, read: reader.Page, *, repeats: bool) -> Page:
    names = ("token", "time", "unit", "pinned", "round", "stratum")
    page: Page = dict(zip(names, read.stored(*names), strict=True))
    rows, at = read.id.tolist(), read.at
    labels = [label or None for label in read.allocation.tolist()]
    chances = dict(zip(read.allocations.tolist(), read.chances.tolist(), strict=True))
    chances_of = chances.get if repeats else chances.pop
    keys = {row: key for row, key in read.keys().items() if row not in read.revised}
    entries = {row: [entry._asdict() for entry in own] for row, own in read.revised.items()}
    return page | {
        "decision": ids.write_many(rows, page["token"]),
        "arm": list(map(view.names.__getitem__, read.arm.tolist())),
        "allocation": labels,
        "chances": [label and chances_of(label, None) for label in labels],
        "probability": with_none(read.probability),
        "reward": with_none(read.reward),
        "reward_time": with_none(np.where(undated.is_known(at - page["time"]), at, np.nan)),
        "key": list(map(keys.get, rows)),
        "entries": list(map(entries.get, rows)),
    }
