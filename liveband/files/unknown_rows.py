"""Describe the rows that match no decision."""

import unicodedata
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice

import numpy as np

from liveband.evidence.arrays import Ints
from liveband.files.tables.escaping import escape
from liveband.files.tables.output import Target, replacing, write_columns
from liveband.files.tables.spool import Spool
from liveband.serving.ledger import Ledger
from liveband.store import reader

_LISTED = 1_000
_MOST_NEAR_MATCHES = 100_000


@dataclass(frozen=True, slots=True)
class UnknownRow:
    line: int
    id: str  # the unit or decision
    near: str | None  # an enrolled unit that differs only in case, spaces or leading zeros
    before_decision: bool  # the unit is known, but had no decision yet at the row's time


def report(service: Ledger, unknown: Spool, output: Target | None) -> tuple[UnknownRow, ...]:
    """Write all rows to `output`, and return some, near matches first."""
    near: list[UnknownRow] = []
    others: list[UnknownRow] = []
    with nullcontext() if output is None else replacing(output) as stream:
        if stream:
            write_columns(stream, [["line"], ["id"], ["near"]])
        rows = _describe(service, unknown)
        while some := list(islice(rows, _LISTED)):
            near = [*near, *(row for row in some if row.near)][:_LISTED]
            others = [*others, *(row for row in some if not row.near)][:_LISTED]
            if stream:
                cells = [(str(row.line), row.id, row.near or "") for row in some]
                write_columns(stream, list(map(escape, zip(*cells, strict=True))))
    return tuple(near + others)[:_LISTED]


def _describe(service: Ledger, unknown: Spool) -> Iterator[UnknownRow]:
    near = _near_matches(service, unknown) if unknown.rows else {}
    for part in unknown:
        for line, id, early in zip(*(column.tolist() for column in part.values()), strict=True):
            match = near.get(_folded(id)) if near and not early else None
            yield UnknownRow(line, id, match if match != id else None, early)


def _near_matches(service: Ledger, unknown: Spool) -> dict[str, str]:
    """Enrolled units by their folded form. Holding hashes keeps memory small."""
    wanted = np.concatenate([_hashes(part["id"].tolist()) for part in unknown])
    wanted.sort()
    with service.database.read() as session:
        marks = service.heads(session)[1].marks
    found: dict[str, str] = {}
    for page in reader.pages(service.database, service.id, service.settings, marks):
        units = list(filter(None, page.stored("unit")[0]))
        hashes = _hashes(units)
        for row in (wanted.take(wanted.searchsorted(hashes), mode="clip") == hashes).nonzero()[0]:
            found[_folded(units[row])] = units[row]
        if len(found) > _MOST_NEAR_MATCHES:
            break
    return found


def _hashes(ids: list[str]) -> Ints:
    return np.fromiter(map(hash, map(_folded, ids)), np.int64)


def _folded(id: str) -> str:
    """
    >>> _folded("Ann@X.com "), _folded("007"), _folded("7.0")
    ('ann@x.com', '7', '7')
    """
    folded = "".join(unicodedata.normalize("NFKC", id).casefold().split())
    return folded.lstrip("+0'").removesuffix(".0")
