"""Public decision ids: a random token, which the ledger keeps, and the row's id.

The leading letter keeps a spreadsheet from reading one as a number.
"""

import os
import re

import numpy as np

from liveband import checks
from liveband.errors import UnknownDecision

_FORM = re.compile(r"\s*d([0-7][0-9a-f]{15})([0-9a-f]{12})\s*", re.IGNORECASE | re.ASCII)


def new_token() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


def new_tokens(count: int) -> list[int]:
    return (np.frombuffer(os.urandom(8 * count), np.uint64) >> 1).tolist()  # type: ignore[no-any-return]


def write(row: int, token: int) -> str:
    """
    >>> read(write(7, 12345))
    (7, 12345)
    """
    return f"d{token:016x}{row ^ token >> 15:012x}"


def read(id: object) -> tuple[int, int]:
    """The row and the token."""
    if not isinstance(id, str) or not (match := _FORM.fullmatch(id)):
        raise UnknownDecision(
            f"{checks.brief(id)} is not a decision id. Pass the whole id that choose() returned"
        )
    token = int(match[1], 16)
    return int(match[2], 16) ^ token >> 15, token
