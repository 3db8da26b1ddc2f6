"""Place the columns of a file, and read the rows below its header in batches."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from operator import itemgetter
from pathlib import Path

from liveband.display.text import counted
from liveband.errors import InvalidInput
from liveband.files.tables import margins
from liveband.files.tables.formats import Delimited
from liveband.files.tables.header import find_header
from liveband.files.tables.options import COLUMNS, Reading
from liveband.inputs import checks
from liveband.inputs.fields import plain_header

_BATCH_ROWS, _BATCH_CELLS = 5_000, 200_000
# A code fence, or the rule under a header.
_DECORATION = re.compile(r"[-=`~_*#+:|\s]*")
_BARE_CELL = re.compile(f"\0{_DECORATION.pattern}\0")  # among cells that are joined by NULs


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

    def without(self, dropped: Sequence[bool], reason: str) -> "Batch":
        """Skip these rows, and count them."""
        self.table.skip(list(compress(self.lines, dropped)), reason)
        return self.only([not drop for drop in dropped])

    def only(self, kept: Sequence[bool]) -> "Batch":
        lines, rows = (list(compress(part, kept)) for part in (self.lines, self.rows))
        return Batch(self.table, lines, rows, self.done)  # type: ignore[arg-type]

    def at(self, places: Sequence[int]) -> "Batch":
        lines, rows = [self.lines[p] for p in places], [self.rows[p] for p in places]
        return Batch(self.table, lines, rows, self.done)

    def fault(self, name: str, row: int, problem: object) -> InvalidInput:
        cell = self.rows[row][self.table.places[name]]
        return self.table.fault(self.lines[row], name, cell, problem)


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
        self.exact = False  # whether liveband wrote it, so that its text needs no tidying
        self._found = find_header(self.path, reading, needs)
        self.source = self._found.source
        self.header = [cell.strip() for cell in self._found.cells]
        while not self.header[-1]:
            self.header.pop()
        # Where each of our columns is. A header that the user maps is no other column's.
        self.places = {
            name: self.place_of(header, f"{name}_column=")
            for name, header in reading.columns.items()
            if header != "" or name in needs  # "" says that the file has no such column
        }
        for name in (*needs, *reads):
            for header in () if name in reading.columns else (name, *COLUMNS.get(name, ())):
                place = self.find(header)
                if place is not None and place not in self.places.values():
                    self.places[name] = place
                    break
        self._filters = {
            self.place_of(header, "where="): _wanted(value)
            for header, value in reading.where.items()
        }
        self._label = next((self.places[name] for name in needs if name in self), 0)
        # For each reason, the number of rows by the first line of each run. Reading the file
        # again changes nothing.
        self._skipped: dict[str, dict[int, int]] = {}
        self._remarks: list[str] = []
        self._totals: dict[int, bool] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.places

    @property
    def used(self) -> dict[str, str]:
        """The header of each column that is read."""
        return {name: self.header[place] for name, place in self.places.items()}

    @property
    def unused(self) -> dict[str, int]:
        """The place of each column that is not read."""
        taken = {*self.places.values(), *self._filters}
        return {header: place for place, header in enumerate(self.header) if place not in taken}

    @property
    def skipped(self) -> int:
        return sum(sum(runs.values()) for runs in self._skipped.values())

    def readers_of(self, place: int) -> list[str]:
        """Those of our columns that are sure to be here: named so by the user or by the header."""
        header = plain_header(self.header[place])
        here = (name for name, own in self.places.items() if own == place)
        guessed = {name for name, other in COLUMNS.items() if header in map(plain_header, other)}
        guessed |= {"count", "total"}  # in a row for each decision, these mean something else
        return [name for name in here if name in self.reading.columns or name not in guessed]

    def claim(self, name: str, place: int, shares_with: Callable[[str], bool]) -> None:
        """Read a further column. One of ours that was only guessed to be there gives way."""
        readers = self.readers_of(place)
        if rival := next((other for other in readers if not shares_with(other)), None):
            raise InvalidInput(
                f"The column {self.header[place]!r} of {self.path} is read as the {rival}, so it "
                f"cannot also be the {name}. Leave it out of one"
            )
        kept = {
            other: own for other, own in self.places.items() if own != place or other in readers
        }
        self.places = kept | {name: place}

    def skip(self, lines: Sequence[int], reason: str) -> None:
        """`reason` continues "Skipped 3 rows"."""
        if lines:
            self._skipped.setdefault(reason, {})[lines[0]] = len(lines)

    def remark(self, note: str) -> None:
        self._remarks.append(note)

    def notes(self) -> Iterator[str]:
        yield from self._remarks
        for reason, runs in self._skipped.items():
            count = sum(runs.values())
            place = f"{'the first ' * (count > 1)}on line {min(runs):,}"
            yield f"Skipped {counted(count, 'row')} {reason}, {place}."
        if getattr(self.source, "encoding", None) == "cp1252" and not self.reading.encoding:
            yield (
                "The file is not in UTF-8, and was read as Windows-1252. If its accents come out "
                "wrong, pass encoding=."
            )

    def cells(self, name: str) -> Iterator[str]:
        """A column from top to bottom, without the repeats within each batch."""
        for batch in self.batches():
            yield from map(str.strip, dict.fromkeys(batch.column(name)))

    def has_commas(self, name: str) -> bool:
        """Whether a column may hold a decimal comma. One pass answers for all columns."""
        return (
            not (self.exact and self.source.keeps_text) and self.places[name] in self._with_commas
        )

    @cached_property
    def _with_commas(self) -> set[int]:
        columns = (enumerate(zip(*batch.rows, strict=True)) for batch in self.batches())
        return {place for batch in columns for place, cells in batch if "," in "".join(cells)}

    def find(self, header: str) -> int | None:
        places = [
            i for i, cell in enumerate(self.header) if plain_header(cell) == plain_header(header)
        ]
        if len(places) > 1:
            raise InvalidInput(f"{self.path} has two columns named {header!r}; rename one")
        return places[0] if places else None

    def batches(self) -> Iterator[Batch]:
        """The rows that hold data, and that `where` keeps."""
        parts = self._filled()
        batch, is_first = next(parts, None), True
        while batch:
            following = next(parts, None)
            if following and len(following) <= margins.FOOTER_ROWS:
                lines, rows = [*batch.lines, *following.lines], batch.rows + following.rows
                batch = Batch(self, lines, rows, following.done)
                continue
            batch = self._within_margins(batch, is_first=is_first, is_last=following is None)
            for place, wanted in self._filters.items():
                batch = batch.only([row[place].strip() in wanted for row in batch.rows])
            self._refuse_overflow(batch)
            if batch:
                yield batch
            batch, is_first = following, False

    def fault(self, line: int, name: str, value: object, problem: object) -> InvalidInput:
        column = self.header[self.places[name]]
        return InvalidInput(
            f"{self.path}, line {line}, column {column!r}, value {checks.brief(value)}: {problem}"
        )

    def no_rows(self) -> InvalidInput:
        if self._filters:
            return InvalidInput(f"No row of {self.path} matches where=; check its value")
        return InvalidInput(" ".join([f"{self.path} has a header but no rows.", *self.notes()]))

    def _filled(self) -> Iterator[Batch]:
        """All rows that have something to say, at least as wide as the header."""
        width, header = len(self.header), [cell.lower() for cell in self.header]
        plain = list(map(plain_header, header))
        size = max(min(_BATCH_ROWS, _BATCH_CELLS // width), 1)
        last_line = self._found.line + "".join(self._found.cells).count("\n")

        def has_data(row: list[str]) -> bool:
            # Files that were joined end to end repeat their header.
            repeats = (
                header[-1] in row[width - 1].lower()
                and list(map(plain_header, row[:width])) == plain
            )
            return not (repeats or _DECORATION.fullmatch("".join(row)))

        for lines, rows, done in self.source.read(size, last_line):
            if isinstance(self.source, Delimited):
                self.source.refuse_swallowed_rows(lines, rows, len(self._found.cells))
            if set(map(len, rows)) != {width}:
                rows = [row + [""] * (width - len(row)) for row in rows]
            batch = Batch(self, lines, rows, done)
            firsts = "\0".join(["", *map(itemgetter(0), rows), ""])
            if _BARE_CELL.search(firsts) or f"{header[0]}\0" in firsts.lower():
                batch = batch.only(list(map(has_data, rows)))
            if batch:
                yield batch

    def _within_margins(self, batch: Batch, *, is_first: bool, is_last: bool) -> Batch:
        if is_last and (length := margins.footer_length(batch.rows)):
            footer = [False] * (len(batch) - length) + [True] * length
            batch = batch.without(footer, f"of remarks ({checks.brief(batch.rows[-length][0])})")
        for end in [-1] * is_last + [0] * is_first:
            if batch and self._is_total(batch, end):
                total = [line == batch.lines[end] for line in batch.lines]
                batch = batch.without(total, "of totals")
        return batch

    def _is_total(self, batch: Batch, end: int) -> bool:
        line, near = batch.lines[end], batch.rows[:-1] if end else batch.rows[1:]

        def rest() -> Iterator[list[str]]:
            for part in self._filled():
                yield from compress(part.rows, map(line.__ne__, part.lines))

        if line not in self._totals:
            self._totals[line] = margins.is_total(batch.rows[end], near, self._label, rest)
        return self._totals[line]

    def _refuse_overflow(self, batch: Batch) -> None:
        width = len(self.header)
        if max(map(len, batch.rows), default=0) <= width:
            return
        for line, row in zip(batch.lines, batch.rows, strict=True):
            if extra := "".join(row[width:]).strip():
                raise InvalidInput(
                    f"{self.path}, line {line}: {checks.brief(extra)} lies beyond the last column, "
                    f"{self.header[-1]!r}. Quote any cell that holds the separator, or name the "
                    "column"
                )
            del row[width:]

    def place_of(self, header: str, option: str) -> int:
        place = self.find(header)
        if place is None:
            raise InvalidInput(
                f"{self.path} has no column {header!r}, which {option} names. "
                f"{checks.suggest(header, self.header)}"
            )
        return place


def _wanted(value: object) -> set[str]:
    listed = value if isinstance(value, list | tuple | set) else [value]
    return {str(each).strip() for each in listed}
