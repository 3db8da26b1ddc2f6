"""Read the ids and numbers of a column. Nothing ambiguous is guessed."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Bools, Floats
from liveband.files.escaping import DAMAGED_ID, ERROR_CELL, unescape
from liveband.files.sources import Delimited, JsonLines
from liveband.files.spool import objects
from liveband.files.table import Batch, Table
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
                    remedy = "Export the column again as text, or pass --ids-as-written"
                    raise batch.fault(name, row, f"{problem}. {remedy}")
    return cells


def labels_in(batch: Batch, name: str) -> NDArray[np.object_]:
    """`texts`, with None for a blank cell."""
    cells = texts(batch, name)
    if not any(cells):
        return np.full(len(cells), None)
    return objects(cells if all(cells) else [cell or None for cell in cells])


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
        self._whole = whole and isinstance(table.source, Delimited)
        self._decimal = table.reading.decimal
        source = table.source
        # 1.234 is a thousand and more only where semicolons hint at decimal commas.
        self._point_is_usual = not (isinstance(source, Delimited) and source.delimiter == ";")
        if not isinstance(source, Delimited):
            self._decimal = None  # typed cells arrive with a point, whatever the user sees

    def read(self, batch: Batch) -> Floats:
        cells = batch.column(self._name)
        plain = self._decimal == "point" or (self._decimal is None and self._point_is_usual)
        if plain and not self._whole:
            try:
                values = np.fromiter(map(float, cells), float, len(cells))
            except ValueError:
                pass
            else:
                if np.isfinite(values).all() and "_" not in "".join(cells):
                    self._decimal = self._decimal or ("point" if "." in "".join(cells) else None)
                    return values
        return np.fromiter(convert(batch, self._name, self._number, math.nan), float)

    def _number(self, cell: str) -> float:
        readings = _readings(cell)
        if not readings:
            raise ValueError("this is not a number, yes or no. Correct it, or leave it blank")
        if self._whole or readings.get("point") == readings.get("comma"):
            return max(readings.values())
        if (
            not isinstance(self._table.source, Delimited)
            and "," not in cell
            and "point" in readings
        ):
            return readings["point"]
        self._decimal = self._decimal or self._first_clue()
        if self._decimal is None and self._point_is_usual and "," not in cell:
            self._decimal = "point"
        if self._decimal is None:
            raise ValueError(
                f"this could be {readings['point']:g} or {readings['comma']:g}. "
                "Pass --decimal point or --decimal comma"
            )
        if self._decimal not in readings:
            raise ValueError(
                f"this column is read with a decimal {self._decimal}. "
                "Write all of its numbers one way, and check --decimal"
            )
        return readings[self._decimal]

    def _first_clue(self) -> str | None:
        for batch in self._table.batches():
            for cell in dict.fromkeys(batch.column(self._name)):
                if len(readings := _readings(cell.strip())) == 1:
                    return next(iter(readings))
        return self._table.reading.decimal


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
