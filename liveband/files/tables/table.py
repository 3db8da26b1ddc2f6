"""Find the header of a file, and read the rows below it in batches."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from liveband.errors import InvalidInput
from liveband.files.tables.formats import Sheet, Source, open_sources
from liveband.files.tables.options import COLUMNS, Reading
from liveband.inputs import checks

HEADER_WITHIN = 50
_BATCH_ROWS, _BATCH_CELLS = 5_000, 200_000
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass
class Batch:
    """Rows that are all as wide as the header, none of them empty."""

    table: "Table"
    lines: Sequence[int]
    rows: list[list[str]]
    done: float

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> list[str]:
        return list(map(itemgetter(self.table.places[name]), self.rows))

    def fault(self, name: str, row: int, problem: object) -> InvalidInput:
        cell = self.rows[row][self.table.places[name]]
        return self.table.fault(self.lines[row], name, cell, problem)


class _Header(NamedTuple):
    source: Source
    line: int
    cells: list[str]


class Table:
    """A file whose header has one of the columns `needs`. `reads` are the optional ones."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        reading: Reading,
        needs: Sequence[str],
        reads: Collection[str] = (),
    ) -> None:
        self.path = Path(path)
        self.reading = reading
        self._found = self._find_header(needs)
        self.source = self._found.source
        self.header = [cell.strip() for cell in self._found.cells]
        while not self.header[-1]:
            self.header.pop()
        # Where each of our columns is. A header that the user maps is no other column's.
        self.places = {
            name: self.place_of(header, f"{name}_column=")
            for name, header in reading.columns.items()
        }
        for name in (*needs, *reads):
            for header in () if name in self.places else (name, *COLUMNS.get(name, ())):
                place = self.find(header)
                if place is not None and place not in self.places.values():
                    self.places[name] = place
                    break
        self._filters = {
            self.place_of(header, "where="): str(value).strip()
            for header, value in reading.where.items()
        }

    def __contains__(self, name: str) -> bool:
        return name in self.places

    @property
    def used(self) -> dict[str, str]:
        """The header of each column that is read."""
        return {name: self.header[place] for name, place in self.places.items()}

    @cached_property
    def unused(self) -> dict[str, list[str]]:
        """The first values of each column that is not read."""
        rows = next((batch.rows for batch in self.batches()), [])
        return {
            header: [row[place].strip() for row in rows]
            for place, header in enumerate(self.header)
            if place not in self.places.values() and place not in self._filters
        }

    def cells(self, name: str) -> Iterator[str]:
        """A column from top to bottom, without the repeats within each batch."""
        for batch in self.batches():
            yield from map(str.strip, dict.fromkeys(batch.column(name)))

    def find(self, header: str) -> int | None:
        places = [i for i, cell in enumerate(self.header) if _plain(cell) == _plain(header)]
        if len(places) > 1:
            raise InvalidInput(f"{self.path} has two columns named {header!r}; rename one")
        return places[0] if places else None

    def batches(self) -> Iterator[Batch]:
        width = len(self.header)
        size = max(min(_BATCH_ROWS, _BATCH_CELLS // width), 1)
        last_line = self._found.line + "".join(self._found.cells).count("\n")
        for lines, rows, done in self.source.read(size, last_line):
            if set(map(len, rows)) != {width}:
                rows = list(map(self._fit, lines, rows))
            keep = self._kept(rows)
            if keep is not None:
                lines, rows = list(compress(lines, keep)), list(compress(rows, keep))
            if rows:
                if done == 1 and _TOTAL.fullmatch(next(filter(None, map(str.strip, rows[-1])))):
                    raise InvalidInput(f"{self.path}, line {lines[-1]}: delete this row of totals")
                yield Batch(self, lines, rows, done)

    def fault(self, line: int, name: str, value: object, problem: object) -> InvalidInput:
        column = self.header[self.places[name]]
        return InvalidInput(
            f"{self.path}, line {line}, column {column!r}, value {checks.brief(value)}: {problem}"
        )

    def no_rows(self) -> InvalidInput:
        if self._filters:
            return InvalidInput(f"No row of {self.path} matches where=; check its value")
        return InvalidInput(f"{self.path} has a header but no rows")

    def _kept(self, rows: list[list[str]]) -> list[bool] | None:
        """Which rows hold data that is wanted; None if all do."""
        firsts = list(map(str.strip, map(itemgetter(0), rows)))
        if not self._filters and all(firsts) and self.header[0] not in firsts:
            return None
        keep = [
            # Files that were joined end to end repeat their header.
            bool("".join(row).strip()) and row != self._found.cells[: len(row)]
            for row in rows
        ]
        for place, value in self._filters.items():
            keep = [k and row[place].strip() == value for k, row in zip(keep, rows, strict=True)]
        return keep

    def _fit(self, line: int, row: list[str]) -> list[str]:
        width = len(self.header)
        if extra := "".join(row[width:]).strip():
            raise InvalidInput(
                f"{self.path}, line {line}: {checks.brief(extra)} lies beyond the last column, "
                f"{self.header[-1]!r}. Quote any cell that holds the separator, or name the column"
            )
        return row[:width] + [""] * (width - len(row))

    def place_of(self, header: str, option: str) -> int:
        place = self.find(header)
        if place is None:
            raise InvalidInput(
                f"{self.path} has no column {header!r}, which {option} names. "
                f"{checks.suggest(header, self.header)}"
            )
        return place

    def _find_header(self, needs: Sequence[str]) -> _Header:
        mapped = [self.reading.columns[name] for name in needs if name in self.reading.columns]
        wanted = {_plain(h) for h in mapped or [h for n in needs for h in (n, *COLUMNS.get(n, ()))]}
        tops = [_top_rows(source) for source in open_sources(self.path, self.reading)]
        matches = [[row for row in top if wanted & set(map(_plain, row.cells))] for top in tops]
        # A title can be the very word that we look for, but it is narrower than the header.
        found = [max(rows, key=_width) for rows in matches if rows]
        sheets = [row.source.name for row in found if isinstance(row.source, Sheet)]
        if len(sheets) > 1:
            raise InvalidInput(
                f"{self.path} has several such tables: {checks.brief(sheets)}. Pick one with sheet="
            )
        if found:
            return max(found, key=_width)
        widest = max((row for top in tops for row in top), key=_width, default=None)
        if widest is None or not _width(widest):
            raise InvalidInput(f"{self.path} is empty; it needs a header and rows")
        names = " or ".join(map(repr, mapped or needs))
        option = f"{needs[0]}_column=" if needs[0] in COLUMNS else "its header"
        raise InvalidInput(
            f"{self.path} has no column {names}. Line {widest.line} has "
            f"{', '.join(map(checks.brief, widest.cells[:20]))}. "
            f"Name the right one with {option}, or add a header"
        )


def _top_rows(source: Source) -> list[_Header]:
    top = []
    # Under the wrong delimiter, quotes look unmatched. Under the right one, reading reports them.
    with suppress(InvalidInput):
        for (line,), (cells,), _ in islice(source.read(1), HEADER_WITHIN):
            top.append(_Header(source, line, cells))
    return top


def _width(row: _Header) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _plain(header: str) -> str:
    """
    >>> _plain(" Order_ID ") == _plain("order id")
    True
    """
    return re.sub(r"[\s_'\ufeff-]", "", unicodedata.normalize("NFKC", header)).casefold()
