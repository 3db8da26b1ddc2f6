"""Public decision ids: a random token, which the ledger keeps, and the row's id.

The leading letter keeps a spreadsheet from reading one as a number.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from liveband.errors import UnknownDecision
from liveband.inputs import checks

_BYTES = 14
_FEW = 16  # so many are read sooner one by one
FORM = re.compile(r"\s*[dD]([0-7][0-9a-fA-F]{27})\s*", re.ASCII)


def new_token() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


def new_tokens(count: int) -> list[int]:
    return (np.frombuffer(os.urandom(8 * count), np.uint64) >> 1).tolist()  # type: ignore[no-any-return]


def write(row: int, token: int) -> str:
    """
    >>> read(write(7, 12345))
    (7, 12345)
    """
    return "d" + (token << 48 | row ^ token >> 15).to_bytes(_BYTES).hex()


def write_many(rows: Sequence[int], tokens: Sequence[int]) -> list[str]:
    """`write` for columns, four times as fast."""
    token = np.array(tokens, np.int64)
    words = np.stack([token, (np.array(rows, np.int64) ^ token >> 15) << 16], axis=1, dtype=">i8")
    digits = words.view(np.uint8)[:, :_BYTES].tobytes().hex(" ", _BYTES)
    return f"d{digits}".replace(" ", " d").split() if len(token) else []


def read_many(given: Sequence[Any]) -> tuple[list[int], list[int]]:
    """`read` for a column: the rows and the tokens, which are 0 for None."""
    if len(given) > _FEW and (regular := _read_regular(given)):
        return regular
    parts: list[tuple[int, int]] = []
    try:
        parts.extend((0, 0) if id is None else read(id) for id in given)
    except UnknownDecision as unreadable:
        raise unreadable.at_item(len(parts), len(given)) from None
    return [row for row, _ in parts], [token for _, token in parts]


def _read_regular(given: Sequence[Any]) -> tuple[list[int], list[int]] | None:
    """Ids as we wrote them, all at once. None if any has another spelling."""
    with suppress(TypeError, ValueError):
        digits = bytes.fromhex(" ".join(["", *given]).replace(" d", ""))
        words = np.zeros((len(given), 16), np.uint8)
        words[:, :_BYTES] = np.frombuffer(digits, np.uint8).reshape(len(given), _BYTES)
        token, masked = words.view(">u8").T
        regular = set(map(len, given)) == {2 * _BYTES + 1} and token.max() < 2**63
        if regular and "".join(given)[:: 2 * _BYTES + 1] == "d" * len(given):
            return (masked >> 16 ^ token >> 15).tolist(), token.tolist()
    return None


def read(id: object) -> tuple[int, int]:
    """The row and the token."""
    if not isinstance(id, str) or not (match := FORM.fullmatch(id)):
        raise UnknownDecision(
            f"{checks.brief(id)} is not a decision id. Pass the whole id that choose() returned"
        )
    token = (number := int(match[1], 16)) >> 48
    return number - (token << 48) ^ token >> 15, token
