"""Describe the rows that match no decision."""

import unicodedata
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice

from liveband.files.tables.escaping import escape
from liveband.files.tables.output import Target, replacing, write_columns
from liveband.files.tables.spool import Spool
from liveband.serving.ledger import Ledger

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
    near, listed = _near_matches(service, unknown), list[UnknownRow]()
    with nullcontext() if output is None else replacing(output) as stream:
        if stream:
            write_columns(stream, [["line"], ["id"], ["near"]])
        for part in unknown:
            lines, ids, early = (column.tolist() for column in part.values())
            hints = [hint if (hint := near.get(_folded(id))) != id else None for id in ids]
            listed += map(UnknownRow, lines, ids, hints, early)
            listed = sorted(listed, key=lambda row: not row.near)[:_LISTED]
            if stream:
                columns = list(map(str, lines)), ids, [hint or "" for hint in hints]
                write_columns(stream, list(map(escape, columns)))
    return tuple(listed)


def _near_matches(service: Ledger, unknown: Spool) -> dict[str, str]:
    """Enrolled units by their folded form."""
    ids = (id for part in unknown for id in part["id"][~part["early"]])
    wanted = set(map(_folded, islice(ids, _MOST_NEAR_MATCHES)))
    units = (unit for page in service.pages() for unit in page.stored("unit")[0] if unit)
    return {form: unit for unit in units if (form := _folded(unit)) in wanted} if wanted else {}


def _folded(id: str) -> str:
    """
    >>> _folded("Ann@X.com "), _folded("007"), _folded("7.0")
    ('ann@x.com', '7', '7')
    """
    folded = "".join(unicodedata.normalize("NFKC", id).casefold().split())
    return folded.lstrip("+0'").removesuffix(".0")
