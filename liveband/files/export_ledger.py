"""Write out the ledger, one row for each decision."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from liveband.errors import InvalidInput
from liveband.experiment import Experiment, ledger_of
from liveband.files import restoring
from liveband.files.export_columns import ExportColumns
from liveband.files.tables.escaping import escape
from liveband.files.tables.feature_text import write_exactly
from liveband.files.tables.options import Progress, no_progress
from liveband.files.tables.output import Target, replacing, spell_numbers, write_columns
from liveband.inputs import checks, limits
from liveband.store.reader import with_none

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet"}

Pages = Iterator[list[Any]]


@dataclass(frozen=True)
class Exported:
    rows: int
    format: str
    blinded: bool  # if so, rewards and probabilities were left out


def records(experiment: Experiment, *, with_arms: str | None = None) -> Iterator[dict[str, Any]]:
    """A dict for each decision, streamed. A reward or metric is None until one is recorded."""
    columns = ExportColumns(ledger_of(experiment), _reason(with_arms), restores=False)
    for page in columns.pages(no_progress):
        listed = list(map(_listed, page))
        for place, kind in enumerate(columns.kinds):
            if kind == "time":
                times = listed[place]
                listed[place] = [t if t is None else _EPOCH + timedelta(seconds=t) for t in times]
        yield from _dicts(columns.headers, listed)


def export(
    experiment: Experiment,
    output: Target,
    *,
    format: str | None = None,
    bom: bool = False,
    with_arms: str | None = None,
    progress: Progress = no_progress,
) -> Exported:
    """Write each decision made before the call starts, as "csv", "jsonl" or "parquet".

    The format follows from the file's name by default. A blinded trial leaves out each patient's
    arm, unless `with_arms` gives a reason for the log.
    """
    if format is None:
        suffix = Path(output).suffix.lower() if isinstance(output, str | os.PathLike) else ""
        format = _FORMATS.get(suffix, "csv")
    checks.one_of("format", format, ("csv", "jsonl", "parquet"))
    write = {"csv": _write_csv, "jsonl": _write_json}.get(format) or _parquet_writer(output)
    service, typed = ledger_of(experiment), format == "parquet"
    columns = ExportColumns(service, _reason(with_arms), restores=True, typed=typed)
    with replacing(output, bom=bom and format == "csv") as stream:
        write(stream, columns, columns.pages(progress))
    return Exported(columns.written, format, blinded="reward" not in columns.headers)


def _write_csv(stream: TextIO, columns: ExportColumns, pages: Pages) -> None:
    write_columns(stream, [[header] for header in escape(columns.headers)])
    for page in pages:
        write_columns(stream, list(map(_cells, columns.kinds, page)))


def _write_json(stream: TextIO, columns: ExportColumns, pages: Pages) -> None:
    for page in pages:
        rows = _dicts(columns.headers, list(map(_json_values, columns.kinds, page)))
        stream.writelines(json.dumps(row) + "\n" for row in rows)


def _parquet_writer(output: Target) -> Callable[[TextIO, ExportColumns, Pages], None]:
    from liveband.files.tables import parquet

    if not isinstance(output, str | os.PathLike):
        raise InvalidInput("Parquet is not text, so it needs a file: name one, as out.parquet")

    def write(stream: TextIO, columns: ExportColumns, pages: Pages) -> None:
        typed = (list(map(_parquet_values, columns.kinds, page)) for page in pages)
        parquet.write(stream.buffer, columns.headers, columns.kinds, typed)

    return write


def _parquet_values(kind: str, column: Any) -> Any:
    if kind == "json":
        return restoring.as_json(column)
    if kind in ("text", "mixed"):
        spell = str if kind == "text" else write_exactly
        return [value if value is None else spell(value) for value in column]
    return column


def _reason(given: str | None) -> str | None:
    return None if given is None else checks.text("with_arms", given, limits.REASON_LENGTH)


def _listed(column: Any) -> list[Any]:
    return with_none(column) if isinstance(column, np.ndarray) else column


def _dicts(headers: Sequence[str], page: list[list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(headers, row, strict=True)) for row in zip(*page, strict=True))


def _json_values(kind: str, column: Any) -> list[Any]:
    if kind == "mixed":
        return [write_exactly(value) if type(value) is str else value for value in column]
    return _iso(_listed(column)) if kind == "time" else _listed(column)


def _cells(kind: str, column: Any) -> Sequence[str]:
    column = _json_values(kind, column)
    if column.count(None) == len(column):
        return [""] * len(column)
    match kind:
        case "number" | "integer":
            return spell_numbers(column)
        case "json":
            return [cell or "" for cell in restoring.as_json(column)]
        case "id" | "time":
            return [cell or "" for cell in column]
        case "boolean" | "mixed":
            texts = escape([value if type(value) is str else "" for value in column])
            return [
                text or ("" if value is None else write_exactly(value))
                for text, value in zip(texts, column, strict=True)
            ]
    return escape(["" if value is None else str(value) for value in column])


def _iso(times: Sequence[float | None]) -> list[str | None]:
    distinct = [time for time in set(times) if time is not None]
    moments = (np.array(distinct) * 1e6).round().astype("datetime64[us]")
    texts = np.datetime_as_string(moments, timezone="UTC").tolist()
    return list(map(dict[float | None, str](zip(distinct, texts, strict=True)).get, times))
