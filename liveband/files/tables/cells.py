"""Read the ids and numbers of a column. Nothing ambiguous is guessed."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Bools, Floats
from liveband.files.tables.escaping import DAMAGED_ID, ERROR_CELL, unescape
from liveband.files.tables.formats import Delimited, JsonLines
from liveband.files.tables.spool import objects
from liveband.files.tables.table import Batch, Table
from liveband.inputs import checks, limits

T = TypeVar("T")
BLANK = "it is blank. Fill it in, or delete the row"
TRUTHS = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}
_SPELLINGS = {
    name: re.compile(
        rf"[+-]?\d*(?:[{mark}]\d*)?(?:e[+-]?\d+)?"
        rf"|[+-]?[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+(?:[{mark}]\d*)?"
    )
    for name, mark, group in (("point", ".", ","), ("comma", ",", "."))
}


def texts(batch: Batch, name: str, *, required: bool = False) -> list[str]:
    """A column of ids or names, which stay text. A blank cell gives ""."""
    cells = batch.column(name)
    if not required and not any(cells):
        return cells
    if not isinstance(batch.table.source, JsonLines):
        cells = unescape(cells)
    if required and "" in cells:
        raise batch.fault(name, cells.index(""), BLANK)
    joined = "".join(cells)
    if not joined.isprintable() or max(map(len, cells)) > limits.UNIT_LENGTH:
        for row, cell in enumerate(cells):
            try:
                checks.text("the text", cell or "blank", limits.UNIT_LENGTH)
            except InvalidInput as error:
                raise batch.fault(name, row, error) from None
    if not (batch.table.reading.ids_as_written or isinstance(batch.table.source, JsonLines)):
        for signs, pattern, problem in (
            ("+.,", DAMAGED_ID, "a spreadsheet turned this id into a number and lost digits"),
            ("#", ERROR_CELL, "this is a spreadsheet's error, not an id"),
        ):
            if any(sign in joined for sign in signs) and pattern.search("\n".join(cells)):
                raw = batch.column(name)  # what we wrote ourselves has an apostrophe
                for row in (row for row, cell in enumerate(raw) if pattern.fullmatch(cell.strip())):
                    remedy = "Export the column again as text, or pass ids_as_written=True"
                    raise batch.fault(name, row, f"{problem}. {remedy}")
    return cells


def labels_in(batch: Batch, name: str) -> NDArray[np.object_]:
    """`texts`, with None for a blank cell."""
    return objects([cell or None for cell in texts(batch, name)])


def convert(batch: Batch, name: str, read: Callable[[str], T], blank: T) -> Iterator[T]:
    """Apply `read` once to each distinct cell. Its ValueError becomes an error with the line."""
    cells, values = batch.column(name), {}
    for cell in dict.fromkeys(cells):
        try:
            values[cell] = read(text) if (text := cell.strip()) else blank
        except ValueError as error:
            raise batch.fault(name, cells.index(cell), error) from None
    return map(values.__getitem__, cells)


def require(batch: Batch, name: str, valid: Bools, problem: str) -> None:
    if not valid.all():
        raise batch.fault(name, int(valid.argmin()), problem)


class Numbers:
    """A column of numbers, in which one decimal mark holds throughout. A blank cell gives NaN."""

    def __init__(self, table: Table, name: str, *, whole: bool = False) -> None:
        """In a column of `whole` numbers, 1,234 and 1.234 both hold a thousand."""
        self._table, self._name = table, name
        # Cells of a workbook and of JSON arrive with a point, whatever the user sees.
        self._typed = not isinstance(table.source, Delimited)
        self._whole = whole and not self._typed

    def read(self, batch: Batch) -> Floats:
        cells = batch.column(self._name)
        joined = "".join(cells)
        if "_" not in joined and ("." not in joined or (self._has_point and not self._whole)):
            with suppress(ValueError):
                values = np.fromiter(map(float, cells), float, len(cells))
                if np.isfinite(values).all():
                    return values
        return np.fromiter(convert(batch, self._name, self._number, math.nan), float)

    def _number(self, cell: str) -> float:
        readings = _readings(cell)
        if not readings:
            raise ValueError("this is not a number, yes or no. Correct it, or leave it blank")
        if self._whole or readings.get("point") == readings.get("comma"):
            return max(readings.values())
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
        clues = (each for each in map(_readings, self._table.cells(self._name)) if len(each) == 1)
        return self._table.reading.decimal or next(iter(next(clues, {})), None)

    @cached_property
    def _has_point(self) -> bool:
        """1.234 is a thousand and more only where semicolons hint at decimal commas."""
        semicolons = getattr(self._table.source, "delimiter", None) == ";"
        return self._typed or self._decimal == "point" or not (self._decimal or semicolons)


def _readings(cell: str) -> dict[str, float]:
    """The value under each decimal mark that fits.

    >>> _readings("1,234"), _readings("12,5 €")
    ({'point': 1234.0, 'comma': 1.234}, {'comma': 12.5})
    """
    text = unicodedata.normalize("NFKC", cell).lower().replace("−", "-")
    if text in TRUTHS:
        return dict.fromkeys(_SPELLINGS, TRUTHS[text])
    scale = 100 if text.endswith("%") else 1
    text = re.sub(r"^(-?)[$€£¥₹] ?| ?[$€£¥₹%]$", r"\1", text.removeprefix("'"))
    readings = {}
    for name, spelling in _SPELLINGS.items():
        if len(text) < 400 and spelling.fullmatch(text):
            digits = re.sub("[, '’]" if name == "point" else "[. '’]", "", text)
            with suppress(ValueError):
                readings[name] = float(digits.replace(",", ".")) / scale
    return {name: value for name, value in readings.items() if math.isfinite(value)}
