"""Read a column of times."""

from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import chain, repeat
from operator import contains

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.files.tables.cells import convert, require
from liveband.files.tables.table import Batch, Table
from liveband.inputs import limits, times


class Times:
    """One order of day and month holds throughout the column. A blank cell gives NaN."""

    def __init__(self, table: Table, name: str = "time") -> None:
        self._table, self._name = table, name
        self._zone, self._order = times.zone_named(table.reading.timezone), table.reading.date_order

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
        try:
            return times.read(cell, self._zone, self._order)
        except ValueError:
            if self._order or not self._evident_order:
                raise
        self._order = self._evident_order
        return self._span(cell)

    @cached_property
    def _evident_order(self) -> str | None:
        return next(filter(None, map(times.evident_order, self._table.cells(self._name))), None)
