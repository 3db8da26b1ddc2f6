"""Read a column of times."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, repeat
from operator import contains

import numpy as np

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Floats
from liveband.files.tables.cells import convert, require
from liveband.files.tables.table import Batch, Table
from liveband.inputs import limits, times

_TIME_HEADER = re.compile(r"date|datum|time|[\s_]at$", re.IGNORECASE)
_BARE_NUMBER = re.compile(r"[-+]?\d*[.,]?\d*")


def holds_times(header: str, cells: list[str]) -> bool:
    """Whether most of the cells are dates. A bare number may be an id, so it needs the header."""

    def is_time(cell: str) -> bool:
        if _BARE_NUMBER.fullmatch(cell) and not _TIME_HEADER.search(header):
            return False
        try:
            times.read(cell, UTC, times.evident_order(cell) or "dmy")
        except ValueError as error:
            return isinstance(error, InvalidInput)  # only its zone is unclear
        return True

    return 2 * sum(map(is_time, cells)) > len(cells)


class Times:
    """One order of day and month holds for each spelling, since 13.03.2026 and 3/4/2026 come from
    different programs. A blank cell gives NaN."""

    def __init__(self, table: Table, name: str = "time") -> None:
        self._table, self._name = table, name
        self._zone, self._order = times.zone_named(table.reading.timezone), table.reading.date_order
        self._orders: dict[str, str | None] = {}

    def read(self, batch: Batch) -> tuple[Floats, Floats]:
        """The start and the end of each time's span."""
        if self._name not in self._table:
            return (np.full(len(batch), np.nan),) * 2
        starts, ends = self._spans(batch)
        plausible = ~(np.abs(ends) > limits.TIME)
        require(batch, self._name, plausible, "the year is out of range. Correct it")
        return starts, ends

    def _spans(self, batch: Batch) -> tuple[Floats, Floats]:
        cells = batch.column(self._name)
        with suppress(ValueError):
            # The usual column, read in one sweep. Only with a colon is a cell sure to be a moment.
            if all(map(contains, cells, repeat(":"))):
                exact = np.array(times.seconds(map(datetime.fromisoformat, cells), self._zone))
                return exact, exact
        spans = convert(batch, self._name, self._span, blank=(np.nan, np.nan))
        starts, ends = np.fromiter(chain.from_iterable(spans), float).reshape(-1, 2).T
        return starts, ends

    def _span(self, cell: str) -> tuple[float, float]:
        order = self._order
        if not order and (separator := times.separator(cell)):
            order = self._evident_order(separator)
        return times.read(cell, self._zone, order)

    def _evident_order(self, separator: str) -> str | None:
        """That of the first date, of those with this separator, which only one order fits."""
        if separator not in self._orders:
            alike = (c for c in self._table.cells(self._name) if times.separator(c) == separator)
            self._orders[separator] = next(filter(None, map(times.evident_order, alike)), None)
        return self._orders[separator]
