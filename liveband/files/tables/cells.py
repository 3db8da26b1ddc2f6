"""Read the ids and numbers of a column. Nothing ambiguous is guessed."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Bools, Floats
from liveband.files.tables import number_text
from liveband.files.tables.escaping import DAMAGED_ID, ERROR_CELL, unescape
from liveband.files.tables.formats import Delimited
from liveband.files.tables.spool import objects
from liveband.files.tables.table import Batch, Table
from liveband.inputs import checks, limits, values

T = TypeVar("T")
BLANK = "it is blank. Fill it in, or delete the row"
# Besides placeholders, what R, pandas and reports write for a number that is missing.
_NO_NUMBER = ("na", "-", "–", "—")
_SUSPECT_START = re.compile(r"\n(?:#|\d++[.,Ee])")
_DECIMAL_ID = re.compile(r"^\d+\.0$", re.MULTILINE)


def is_missing(cell: str) -> bool:
    """Whether a cell that should hold an id is blank, or says as much."""
    return not cell.strip() or values.is_placeholder(cell)


def batches_with(
    table: Table, *names: str, missing: Callable[[str], bool] = is_missing
) -> Iterator[Batch]:
    """Skip and count the rows that have none of these columns filled in, such as a guest's."""
    for batch in table.batches():
        first = list(map(str.strip, batch.column(names[0])))
        if not all(first) or values.placeholders(first):
            cells = zip(*map(batch.column, names), strict=True)
            lacking = [all(map(missing, row)) for row in cells]
            batch = batch.without(lacking, f"whose {table.used[names[0]]!r} is blank or NULL")
        if batch:
            yield batch


def texts(batch: Batch, name: str, *, required: bool = False) -> list[str]:
    """A column of ids or names, which stay text. A blank cell gives ""."""
    cells = batch.column(name)
    if not required and not any(cells):
        return cells
    is_kept = batch.table.source.keeps_text
    if not (is_kept and batch.table.exact):
        cells = unescape(cells, apostrophes=not is_kept)
    if required and "" in cells:
        raise batch.fault(name, cells.index(""), BLANK)
    joined = "".join(cells)
    if not joined.isprintable() or max(map(len, cells)) > limits.UNIT_LENGTH:
        for row, cell in enumerate(cells):
            try:
                checks.text("the text", cell or "blank", limits.UNIT_LENGTH)
            except InvalidInput as error:
                raise batch.fault(name, row, error) from None
    if not (batch.table.reading.ids_as_written or is_kept):
        _refuse_damaged(batch, name, "\n".join(["", *cells]))
    return cells


def _refuse_damaged(batch: Batch, name: str, lines: str) -> None:
    if not _SUSPECT_START.search(lines):
        return
    damages = {
        DAMAGED_ID: "a spreadsheet turned this id into a number and lost digits",
        ERROR_CELL: "this is a spreadsheet's error, not an id",
    }
    if name == "unit" and not batch.table.exact:
        damages[_DECIMAL_ID] = "a program turned this id into a decimal number"
    for pattern, problem in damages.items():
        # What we wrote ourselves has an apostrophe, so look at the cells as they are.
        for row, cell in enumerate(batch.column(name)) if pattern.search(lines) else ():
            if pattern.fullmatch(cell.strip()):
                remedy = "Export the column again as text, or pass ids_as_written=True"
                raise batch.fault(name, row, f"{problem}. {remedy}")


def labels_in(batch: Batch, name: str) -> NDArray[np.object_]:
    """`texts`, with None where one is missing."""
    labels: list[Any] = texts(batch, name)
    if not any(labels):
        return np.full(len(labels), None)
    for row in () if batch.table.exact else values.placeholders(labels):
        labels[row] = None
    return objects(labels if all(labels) else [label or None for label in labels])


def convert(batch: Batch, name: str, read: Callable[[str], T], blank: T) -> Iterator[T]:
    """Apply `read` once to each distinct cell. Its ValueError becomes an error with the line."""
    cells, known = batch.column(name), {}
    for cell in dict.fromkeys(cells):
        try:
            known[cell] = blank if _is_blank(text := cell.strip()) else read(text)
        except ValueError as error:
            raise batch.fault(name, cells.index(cell), error) from None
    return map(known.__getitem__, cells)


def _is_blank(text: str) -> bool:
    """NaN and #N/A are not: they tell of a calculation that failed."""
    lower = text.lower()
    return lower not in ("nan", "#n/a") and (lower in _NO_NUMBER or is_missing(lower))


def require(batch: Batch, name: str, valid: Bools, problem: str) -> None:
    if not valid.all():
        raise batch.fault(name, int(valid.argmin()), problem)


class Numbers:
    """A column of numbers, in which one decimal mark and one currency hold. A blank gives NaN."""

    def __init__(self, table: Table, name: str, *, whole: bool = False) -> None:
        """In a column of `whole` numbers, 1,234 and 1.234 both hold a thousand."""
        self._table, self.name = table, name
        # Cells of a workbook and of JSON arrive with a point, whatever the user sees.
        self._typed = not isinstance(table.source, Delimited)
        self._whole = whole and not self._typed
        self._currency = ""

    def read(self, batch: Batch) -> Floats:
        cells = batch.column(self.name)
        joined = "".join(cells)
        if "_" not in joined and ("." not in joined or (self._has_point and not self._whole)):
            with suppress(ValueError):
                blanks = cells.count("")
                filled = [cell or "nan" for cell in cells] if blanks else cells
                numbers = np.fromiter(map(float, filled), float, len(cells))
                if np.isfinite(numbers).sum() == len(cells) - blanks:
                    return numbers
        return np.fromiter(convert(batch, self.name, self._number, math.nan), float)

    def _number(self, cell: str) -> float:
        readings = number_text.readings(cell)
        if not readings:
            raise ValueError("this is not a number, yes or no. Correct it, or leave it blank")
        if sign := number_text.CURRENCY.search(unicodedata.normalize("NFKC", cell)):
            self._currency = self._currency or sign[0]
            if sign[0] != self._currency:
                raise ValueError(
                    f"the column also has amounts in {self._currency}. Convert them to one currency"
                )
        if self._whole or readings.get("point") == readings.get("comma"):
            return max(readings.values())
        if self._typed and "," not in cell and not self._has_point:
            if len(readings) > 1:
                raise ValueError(
                    "beside text with decimal commas, this could be "
                    f"{readings['point']:g} or {readings['comma']:g}. Store the column as numbers"
                )
            return next(iter(readings.values()))
        decimal = "point" if "," not in cell and self._has_point else self._decimal
        if decimal is None:
            raise ValueError(
                f"this could be {readings['point']:g} or {readings['comma']:g}. "
                'Pass decimal="point" or decimal="comma"'
            )
        if decimal not in readings:
            raise ValueError(
                f"this column is read with a decimal {decimal}. "
                "Write all of its numbers one way, and check decimal="
            )
        return readings[decimal]

    @cached_property
    def _decimal(self) -> str | None:
        """The mark that the user gave, or else that of the first number which only one fits."""
        if self._typed and not self._table.has_commas(self.name):
            return self._table.reading.decimal
        cells = (cell for cell in self._table.cells(self.name) if "," in cell or not self._typed)
        clues = (each for each in map(number_text.readings, cells) if len(each) == 1)
        return self._table.reading.decimal or next(iter(next(clues, {})), None)

    @cached_property
    def _has_point(self) -> bool:
        """1.234 is a thousand and more only where semicolons hint at decimal commas."""
        semicolons = getattr(self._table.source, "delimiter", None) == ";"
        return self._decimal == "point" or not (self._decimal or semicolons)
