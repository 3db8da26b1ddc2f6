"""The ways in which people and spreadsheets write a feature: a number, yes or no, or text."""

import json
import re
from contextlib import suppress

from liveband.files.tables import number_text
from liveband.files.tables.escaping import ERROR_CELL
from liveband.inputs import values
from liveband.inputs.contexts import Value

KINDS = ("text", "number", "boolean")
_PLAIN_NUMBER, _DIGIT = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?"), re.compile(r"\d")
# Digits that a number would lose: leading zeros, or more than a float holds.
_CODE = re.compile(r"0\d+|\d{16,}")
# How a spreadsheet is told to keep digits as text.
_KEPT_AS_TEXT = re.compile(r"'(\d+)|=\"(\d+)\"")
# They stand for a missing id or number, but may well be a plan, a login state or a region.
_POSSIBLE_VALUES = ("none", "nil", "anonymous", "anonymoususer", "na")
_BLANKS = ("", "na", "-", "–", "—")


def split_kind(named: str) -> tuple[str, str | None]:
    """
    >>> split_kind("zip:text"), split_kind("utm:source")
    (('zip', 'text'), ('utm:source', None))
    """
    name, colon, kind = named.rpartition(":")
    return (name.strip(), kind.strip()) if colon and kind.strip() in KINDS else (named, None)


def form_of(cell: str) -> str:
    """What a cell looks like by itself.

    >>> [form_of(cell) for cell in ("NULL", "TRUE", "1", "12,5", "007", "DE")]
    ['blank', 'boolean', 'bit', 'number', 'code', 'text']
    """
    if _PLAIN_NUMBER.fullmatch(cell):
        return "bit" if cell in ("0", "1") else "number"
    if _is_blank(cell):
        return "blank"
    if cell.lower() in number_text.TRUTHS:
        return "boolean"
    if _CODE.fullmatch(cell) or _KEPT_AS_TEXT.fullmatch(cell):
        return "code"
    return "number" if _DIGIT.search(cell) and number_text.readings(cell) else "text"


def _is_blank(cell: str) -> bool:
    return cell.lower() in _BLANKS or values.is_placeholder(cell) or bool(ERROR_CELL.match(cell))


def as_text(cell: str) -> str | None:
    if kept := _KEPT_AS_TEXT.fullmatch(cell):
        return kept[1] or kept[2]
    return None if _is_blank(cell) and cell.lower() not in _POSSIBLE_VALUES else cell


def as_boolean(cell: str) -> bool | None:
    if _is_blank(cell):
        return None
    if (truth := next(iter(number_text.readings(cell).values()), None)) not in (0, 1):
        raise ValueError(f"{cell!r} is neither yes nor no. Correct it, or leave it blank")
    return bool(truth)


def plain_number(number: float) -> int | float:
    """So that 10, 10.0 and 10,00 are stored alike."""
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def typed_value(text: str, kind: str | None = None) -> Value | None:
    """One value without a column to judge it by, so that NO may be Norway.

    >>> [typed_value(text) for text in ("3", "2.125", "true", "NO", "007", "")]
    [3, 2.125, True, 'NO', '007', None]
    """
    form = form_of(text := text.strip())
    if kind == "boolean" or (not kind and text.lower() in ("true", "false")):
        return as_boolean(text)
    if kind == "number" or (not kind and form in ("bit", "number")):
        found = set(number_text.readings(text).values())
        if len(found := {float(text)} if _PLAIN_NUMBER.fullmatch(text) else found) != 1:
            raise ValueError(f"write {text!r} as a plain number, such as 1234.5")
        return plain_number(found.pop())
    return as_text(text)


def write_exactly(value: Value) -> str:
    """For a column of several kinds. Only text that would be taken for another value is quoted.

    >>> [write_exactly(value) for value in (7, "7", True, "seven")]
    ['7', '"7"', 'true', 'seven']
    """
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str) and read_exactly(value) == value:
        return value
    return json.dumps(value)


def read_exactly(cell: str) -> Value:
    with suppress(ValueError):
        if cell[:1] in '"tf-0123456789' and isinstance(value := json.loads(cell), Value):
            return value
    return cell
