"""Watch the columns that are not read, since one of them can change what the rows mean."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from operator import ne

from liveband.errors import InvalidInput
from liveband.files.tables.cells import is_missing
from liveband.files.tables.context_columns import feature_places
from liveband.files.tables.number_text import CURRENCY
from liveband.files.tables.table import Batch, Table
from liveband.files.tables.time_column import holds_times

_KINDS = re.compile(
    r"(?P<blank>$)|(?P<zero>0([.,]0+)?$)|(?P<no>(no|n|false)$)|(?P<yes>(yes|y|true|1|1\.0)$)"
    r"|(?P<negative>[-−(]\D{0,3}\d[\d.,]*\D{0,3}$)"
)
# No form tells an order that was undone from one that was sent abroad, so here words must help.
_UNDONE = re.compile(r"refund|cancel|void|charge.?back|declined|failed|returned|erstatt|storn")
_CURRENCY_CODES = re.compile(
    "usd|eur|jpy|gbp|cny|aud|cad|chf|hkd|sgd|sek|nok|dkk|nzd|krw|inr|mxn|brl|zar|pln|czk|huf|try"
    f"|ils|aed|sar|thb|idr|myr|twd|ron|uah|rub|{CURRENCY.pattern}"
)
_FEW_VALUES = 12


class OtherColumns:
    """Show it every batch, and then ask."""

    def __init__(self, table: Table) -> None:
        self._table, self._rows = table, 0
        # A feature is known to be no outcome and no time, but may still be a group or a currency.
        self._watched = watched = table.unused | feature_places(table)
        self._kinds = {header: Counter[str | None]() for header in table.unused}
        self._samples = {header: list[str]() for header in table.unused}
        # The values of each column that has only a few, as a status or a currency has.
        self._values = {header: Counter[str]() for header in watched}
        self._runs = Counter[str]()  # of equal values in those
        self._last: dict[str, str] = {}

    def add(self, batch: Batch) -> None:
        self._rows += len(batch)
        for header, place in self._watched.items():
            if header not in self._kinds and header not in self._values:
                continue
            column = [row[place].strip() for row in batch.rows]
            cells = Counter(column)
            if (sample := self._samples.get(header)) is not None:
                filled = (cell for cell in cells if not (is_missing(cell) or cell in sample))
                sample += list(islice(filled, _FEW_VALUES - len(sample)))
                for cell, count in cells.items():
                    kind = _KINDS.match(cell.lower())
                    self._kinds[header][kind and kind.lastgroup] += count
            if header in self._values:
                self._values[header] += cells
                self._runs[header] += sum(map(ne, [self._last.get(header), *column], column))
                self._last[header] = column[-1]
                if len(self._values[header]) > _FEW_VALUES:
                    del self._values[header]

    def is_grouped(self) -> bool:
        """Whether the rows come in one block for each value of a column, such as a country."""
        blocks = ((len(cells), self._runs[header]) for header, cells in self._values.items())
        return self._rows > _FEW_VALUES**2 and any(1 < values == runs for values, runs in blocks)

    def refuse_unnamed_rewards(self, otherwise: str) -> None:
        """A column that says who did not convert must not be passed over."""
        for header, kinds in self._kinds.items():
            answers = kinds[None] + kinds["negative"] < 0.1 * self._rows
            # Blanks beside "yes" are refusals too.
            refusals = kinds["no"] or kinds["zero"] or 0 < kinds["blank"] < self._rows
            if (answers and refusals) or kinds["zero"] > 0.2 * self._rows:
                raise InvalidInput(
                    f"{self._table.path} has no column 'reward', but {header!r} looks like one. "
                    f"Name it with reward_column=, or {otherwise}"
                )

    def refuse_unnamed_times(self, event: str, *, even_one: bool = True) -> None:
        """Without its time, a sale from before the campaign would count, and a log would be taken
        in the wrong order. No heading is trusted, since the date may as well be that of a delivery
        or of signing up. Unless `even_one`, a date that all rows share is no matter."""
        if "time" in self._table or "time" in self._table.reading.columns:
            return
        samples = ((h, cells) for h, cells in self._samples.items() if even_one or len(cells) > 1)
        if dated := [header for header, cells in samples if holds_times(header, cells)]:
            raise InvalidInput(
                f"{self._table.path} has no column 'time', but there are dates in "
                f"{' and '.join(map(repr, dated))}. Name the time of the {event} with "
                'time_column=, or pass time_column="" if the file does not have it'
            )

    def refuse_mixed_currencies(self) -> None:
        for header, cells in self._values.items():
            if len(found := {c.upper() for c in cells if _CURRENCY_CODES.fullmatch(c.lower())}) > 1:
                raise InvalidInput(
                    f"{self._table.path} has amounts in {' and '.join(sorted(found))}, as its "
                    f"column {header!r} says. Convert them to one currency, or keep one with where="
                )

    def undone(self) -> Iterator[str]:
        """Which rows look like refunds or cancellations."""
        for header, kinds in self._kinds.items():
            cells = self._values.get(header, Counter())
            filled = kinds[None] + kinds["yes"] + kinds["negative"]
            if named := [cell for cell in cells if _UNDONE.search(cell.lower())]:
                count = sum(cells[cell] for cell in named)
                yield f"{header!r} is {' or '.join(map(repr, named))} in {count:,} of the rows"
            elif _UNDONE.search(header.lower()) and filled:
                yield f"{header!r} is filled in for {filled:,} of the rows"

    def undone_notes(self) -> list[str]:
        remedy = "Those count with the rewards that they have; to leave them out, pass where=."
        return [f"The column {undone}. {remedy}" for undone in self.undone()]

    def distinctions(self) -> Iterator[str]:
        """How else the rows differ in kind."""
        for header, kinds in self._kinds.items():
            cells = self._values.get(header, Counter())
            if 0 < kinds["negative"] < self._rows:
                yield f"{header!r} is negative in {kinds['negative']:,} of them"
            elif 1 < len(cells) < self._rows and kinds[None]:
                shown = ", ".join(f"{cell!r} {count:,}" for cell, count in cells.most_common(4))
                yield f"{header!r} differs ({shown}{', ...' * (len(cells) > 4)})"
