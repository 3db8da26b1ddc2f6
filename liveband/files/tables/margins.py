"""Know the rows that a report puts around its data: totals by their sums, footers by their form."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from liveband.files.tables.number_text import readings
from liveband.inputs import values

Row = list[str]

FOOTER_ROWS = 10
_COMPARED_ROWS = 500
_MANY_ROWS = 5  # enough to show that a column's cells are all single words
_HALF_A_CENT = 0.0051
# Reports count each visitor once in their totals, which then fall short of the sums. Only its
# name gives such a row away.
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_DIGIT, _AT = re.compile(r"\d"), re.compile("@")


def footer_length(rows: Sequence[Row]) -> int:
    """How many of a table's last rows are remarks, such as "Exported on 1 March"."""
    for length in range(min(FOOTER_ROWS, len(rows) - 1), 0, -1):
        above = rows[-_COMPARED_ROWS:-length]
        if all(_is_remark(row, above) for row in rows[-length:]):
            return length
    return 0


def _is_remark(row: Row, above: Sequence[Row]) -> bool:
    """It has more words than its column has anywhere else, and as a rule nothing beside it."""
    place, text = next((place, cell) for place, cell in enumerate(row) if cell.strip())
    others, words = _column(above, place), len(text.split())
    if words == 1 or not others or "@" in text.split()[-1] or readings(text):
        return False
    most = max(len(cell.split()) for cell in others)
    if "".join(row[place + 1 :]).strip():
        return len(others) >= _MANY_ROWS and _all_have(_AT, others) and "@" not in text
    uniform = len(others) >= _MANY_ROWS or _all_have(_AT, others) or _all_have(_DIGIT, others)
    return words >= most + 2 or (most == 1 and uniform and len(others) > 1)


def is_total(row: Row, near: Sequence[Row], label: int, rest: Callable[[], Iterable[Row]]) -> bool:
    """Whether a first or last row adds up the `rest`. That takes a pass over the file, and 10, 20
    and 30 add up by chance, so its cell in the column `label` must first differ from those `near`.
    """
    if _TOTAL.fullmatch(next(filter(None, map(str.strip, row)))):
        return not any(other[0] == row[0] and other[label] == row[label] for other in near)
    if not _stands_out(row[label].strip(), _column(near[:_COMPARED_ROWS], label)):
        return False
    stated = {place: read for place, cell in enumerate(row) if (read := readings(cell))}
    sums, terms = Counter[tuple[int, str]](), Counter[tuple[int, str]]()
    for other in rest() if stated else ():
        for place in stated.keys() & range(len(other)):
            for mark, value in readings(other[place]).items():
                sums[place, mark] += value  # type: ignore[assignment]
                terms[place, mark] += value != 0
    matches = sum(
        any(
            terms[place, mark] > 1 and math.isclose(value, sums[place, mark], abs_tol=_HALF_A_CENT)
            for mark, value in read.items()
        )
        for place, read in stated.items()
    )
    # Not all need match, since a total has rates and averages too.
    return matches > 0 and 2 * matches >= len(stated)


def _stands_out(name: str, others: Sequence[str]) -> bool:
    if name in others or len(others) < 2:
        return False
    repeated = sum(count > 1 for count in Counter(others).values())
    lacks_mark = any(_all_have(mark, others) and not mark.search(name) for mark in (_AT, _DIGIT))
    return not name or lacks_mark or repeated == len(set(others)) > 1


def _column(rows: Sequence[Row], place: int) -> list[str]:
    cells = (row[place].strip() for row in rows if place < len(row))
    return [cell for cell in cells if cell and not values.is_placeholder(cell)]


def _all_have(mark: re.Pattern[str], cells: Sequence[str]) -> bool:
    return all(map(mark.search, cells))
