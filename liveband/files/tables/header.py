"""Find the header of a file, among its titles, sheets and possible delimiters."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from liveband.errors import InvalidInput
from liveband.files.tables.formats import Sheet, open_sources
from liveband.files.tables.options import COLUMNS, Reading
from liveband.files.tables.rows import Source
from liveband.inputs import checks
from liveband.inputs.fields import plain_header

HEADER_WITHIN = 50


class Header(NamedTuple):
    source: Source
    line: int
    cells: list[str]


def find_header(path: Path, reading: Reading, needs: Sequence[str]) -> Header:
    """The widest row near the top that has one of the columns `needs`."""
    mapped = [reading.columns[name] for name in needs if name in reading.columns]
    wanted = {
        plain_header(h) for h in mapped or [h for n in needs for h in (n, *COLUMNS.get(n, ()))]
    }
    tops = [_top_rows(source) for source in open_sources(path, reading)]
    matches = [[row for row in top if wanted & set(map(plain_header, row.cells))] for top in tops]
    # A title can be the very word that we look for, but it is narrower than the header.
    found = [max(rows, key=_width) for rows in matches if rows]
    sheets = [row.source.name for row in found if isinstance(row.source, Sheet)]
    if len(sheets) > 1:
        raise InvalidInput(
            f"{path} has several such tables: {checks.brief(sheets)}. Pick one with sheet="
        )
    if found:
        return max(found, key=_width)
    widest = max((row for top in tops for row in top), key=_width, default=None)
    if widest is None or not _width(widest):
        raise InvalidInput(f"{path} is empty; it needs a header and rows")
    names = " or ".join(map(repr, mapped or needs))
    option = f"{needs[0]}_column=" if needs[0] in COLUMNS else "its header"
    raise InvalidInput(
        f"{path} has no column {names}. Line {widest.line} has "
        f"{', '.join(map(checks.brief, widest.cells[:20]))}. "
        f"Name the right one with {option}, or add a header"
    )


def _top_rows(source: Source) -> list[Header]:
    top = []
    # Under the wrong delimiter, quotes look unmatched. Under the right one, reading reports them.
    with suppress(InvalidInput):
        for (line,), (cells,), _ in islice(source.read(1), HEADER_WITHIN):
            top.append(Header(source, line, cells))
    return top


def _width(row: Header) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)
