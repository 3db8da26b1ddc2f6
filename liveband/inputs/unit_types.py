"""Remember whether a unit was given as an integer or a UUID, so that a data frame can give it back.

The ledger holds text, in which 42 and "42" are one unit. Until it is written, the text of such a
unit is of a subclass, so nothing on the way needs to know.
"""

import uuid
from collections.abc import Sequence
from typing import Any


class IntegerText(str):
    __slots__ = ()


class UuidText(str):
    __slots__ = ()


# As the table of decisions stores them, and as an export writes them. Text has neither.
INTEGER, UUID = 1, 2
CODES: dict[type, int] = {IntegerText: INTEGER, UuidText: UUID}
NAMES = {INTEGER: "integer", UUID: "uuid"}
_TYPES = {INTEGER: int, UUID: uuid.UUID}


def codes(labels: Sequence[str | None]) -> list[int | None]:
    kinds = set(map(type, labels))
    if len(kinds) == 1:
        return [CODES.get(kinds.pop())] * len(labels)
    return list(map(CODES.get, map(type, labels)))


def as_given(unit: str | None, code: int | None) -> Any:
    """
    >>> as_given("42", INTEGER), as_given("42", None)
    (42, '42')
    """
    return _TYPES[code](unit) if code and unit else unit


def code_of(unit: str | None, name: str) -> int | None:
    """From an export, whose units may have been edited since.

    >>> code_of("42", "integer"), code_of("007", "integer"), code_of("42", "")
    (1, None, None)
    """
    code = next((code for code, own in NAMES.items() if own == name), None)
    try:
        return code if unit and str(as_given(unit, code)) == unit else None
    except ValueError:
        return None
