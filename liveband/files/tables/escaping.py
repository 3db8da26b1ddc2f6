"""Keep text from running as a formula in a spreadsheet, in a way that reading undoes."""

import re
import unicodedata
from collections.abc import Sequence

_SIGNS = "=+\\-@＝＋－＠"
_FORMULA = re.compile(rf"[\t\r\n]|\s*[{_SIGNS}]")
_NEGATIVE_NUMBER = re.compile(r"-\d[\d.,]*(?:[eE][+-]?\d+)?")
# What a spreadsheet makes of a long id, and of a failed formula.
DAMAGED_ID = re.compile(r"^\d(?:[.,]\d+[Ee]\+?|[Ee]\+)\d+$", re.MULTILINE)
ERROR_CELL = re.compile(r"^#(?:N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)$", re.MULTILINE)
# Over cells that are joined by NULs: whether any of them needs a closer look.
_ODD_START = re.compile(rf"\0(?:[\s'#{_SIGNS}]|\d[.,Ee])")
_ODD_END = re.compile(r"\0(?<=\s\0)")


def escape(cells: Sequence[str]) -> Sequence[str]:
    """Put an apostrophe before each text that is unsafe, or that reading would change or doubt.

    >>> escape(["=1+1", "ann", "'=x"])
    ["'=1+1", 'ann', "''=x"]
    """
    if _ordinary(cells):
        return cells
    return ["'" + cell if _needs_escape(cell) else cell for cell in cells]


def unescape(cells: list[str], *, apostrophes: bool = True) -> list[str]:
    """Undo `escape`, and tidy the spaces and accents of cells that it did not write."""
    if _ordinary(cells):
        return cells
    return [
        c[1:] if apostrophes and c.startswith("'") and _needs_escape(c) else tidy(c)
        for c in map(str.lstrip, cells)
    ]


def defuse(cells: Sequence[str]) -> Sequence[str]:
    """Make cells safe that are copied from another file. They read back as they did there."""
    if not _ODD_START.search("\0" + "\0".join(cells)):
        return cells
    return [
        "'" + tidy(cell)
        if _FORMULA.match(cell.strip()) and not _NEGATIVE_NUMBER.fullmatch(cell)
        else cell.lstrip("\t\r\n")
        for cell in cells
    ]


def _ordinary(cells: Sequence[str]) -> bool:
    joined = "\0" + "\0".join(cells) + "\0"
    odd = "\xa0" in joined or _ODD_START.search(joined) or _ODD_END.search(joined)
    return not odd and unicodedata.is_normalized("NFC", joined)


def _needs_escape(text: str) -> bool:
    text = text.lstrip("'")
    suspect = _FORMULA.match(text) or DAMAGED_ID.fullmatch(text) or ERROR_CELL.fullmatch(text)
    return bool(suspect) or text != tidy(text)


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip()).replace("\xa0", " ")
