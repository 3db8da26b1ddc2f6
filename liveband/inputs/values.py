"""Check rewards, units and keys, one at a time or in bulk."""

import decimal
import numbers
import re
import unicodedata
import uuid
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from liveband.errors import InvalidInput, InvalidReward
from liveband.inputs import checks, limits
from liveband.inputs.unit_types import IntegerText, UuidText

Unit = str | int | uuid.UUID

# What languages, databases and analytics tools write where an id is missing, in lower case.
_PLACEHOLDERS = frozenset(
    {"undefined", "null", "none", "nil", "nan", "nat", "n/a", "#n/a", "\\n", "[object object]"}
    | {"(null)", "(none)", "(not set)", "<null>", "<nil>", "<na>"}
    | {"anonymous", "anonymoususer", str(uuid.UUID(int=0))}
)
_NUMBERS = (int, float, numbers.Real, decimal.Decimal, np.bool_)


def reward(value: Any, binary: bool) -> float:
    if not isinstance(value, _NUMBERS):
        raise InvalidReward(f"A reward must be a number, got {checks.brief(value)}")
    try:
        number = float(value)
    except (OverflowError, ValueError):
        number = np.inf
    if binary:
        if number == 0 or number == 1:
            return abs(number)
        raise InvalidReward(
            f"A binary reward must be 0 or 1, got {checks.brief(value)}. "
            'For other values, create the experiment with rewards="number"'
        )
    if not abs(number) <= limits.REWARD:
        raise InvalidReward(
            f"A reward must be finite and within ±{limits.REWARD:g}, got {checks.brief(value)}"
        )
    return number


def rewards(values: Sequence[Any], binary: bool) -> list[float]:
    # A batch has few distinct values, or else they are plain floats.
    if set(map(type, values)) <= {int, float, bool}:
        with suppress(InvalidReward):
            checked = {value: reward(value, binary) for value in set(values)}
            return list(map(checked.__getitem__, values))
    read: list[float] = []
    try:
        read.extend(reward(value, binary) for value in values)
    except InvalidReward as error:
        raise error.at_item(len(read), len(values)) from None
    return read


def label(name: str, value: object) -> str:
    """A unit, key, round or stratum as text, so that 42 and "42" are one."""
    if type(value) is int and value.bit_length() <= limits.UNIT_LENGTH:
        return IntegerText(value)
    if not isinstance(value, str):
        if isinstance(value, bool) or not isinstance(value, numbers.Integral | uuid.UUID):
            raise InvalidInput(
                f"{name} must be text, an integer or a UUID, got {checks.brief(value)}"
            )
        if isinstance(value, int) and value.bit_length() > 4 * limits.UNIT_LENGTH:
            raise InvalidInput(f"{name} has over {limits.UNIT_LENGTH:,} digits, which is the limit")
        value = (UuidText if isinstance(value, uuid.UUID) else IntegerText)(value)
    text = checks.text(name, value, limits.UNIT_LENGTH)
    return value if isinstance(value, IntegerText | UuidText) else text


def labels(name: str, values: Sequence[Any]) -> list[str]:
    kinds = set(map(type, values))
    if kinds == {int} and max(map(int.bit_length, values)) <= limits.UNIT_LENGTH:
        return list(map(IntegerText, values))
    plain = kinds == {str} and max(map(len, values)) <= limits.UNIT_LENGTH
    if plain and "".join(values).isprintable() and all(map(str.strip, values)):
        return list(values)
    return [label(name, value) for value in values]


def is_placeholder(text: str) -> bool:
    """Whether it stands for a missing id, which everyone who lacks one would share."""
    return text.strip().lower() in _PLACEHOLDERS


def placeholders(texts: Sequence[str]) -> list[int]:
    """The places of those that `is_placeholder`."""
    if _PLACEHOLDERS.isdisjoint(map(str.lower, map(str.strip, texts))):
        return []
    return [place for place, text in enumerate(texts) if is_placeholder(text)]


def missing_id(name: str, text: str) -> InvalidInput:
    return InvalidInput(
        f"The {name} {text!r} stands for a missing id, and all who lack one would share it. "
        f"Pass a real id, or no {name}. If it is a real id, put a prefix on it"
    )


def key(value: object) -> str | None:
    if value is None:
        return None
    if is_placeholder(text := label("key", value)):
        raise missing_id("key", text)
    return text


def spelling(name: object) -> str:
    """Equal for names that differ only in case, spacing, encoding or a final full stop.

    >>> spelling("Dark_Green ") == spelling("dark-green"), spelling("-10") == spelling("10")
    (True, False)
    """
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    visible = "".join(c for c in text if unicodedata.category(c) != "Cf")
    words = " ".join(visible.split()).rstrip(".")
    # Beside a letter a hyphen joins words; between digits, or first, it has a meaning.
    return re.sub(r"(?<=[^\W\d_])[ _-]+(?=\w)|(?<=\d)[ _-]+(?=[^\W\d_])", "", words)


def batch(name: str, values: object, length: int | None = None) -> list[Any]:
    """The items of a list, array, series or generator."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InvalidInput(f"{name} must be a list, got {checks.brief(values)}")
    too_many = isinstance(values, Sized) and len(values) > limits.BATCH
    if not too_many:
        items = (
            values.tolist() if hasattr(values, "tolist") else list(islice(values, limits.BATCH + 1))
        )
    if too_many or len(items) > limits.BATCH:
        raise InvalidInput(f"A batch can hold at most {limits.BATCH:,} items; split {name}")
    if length is not None and len(items) != length:
        raise InvalidInput(f"{name} has {len(items):,} items where {length:,} are needed")
    return items
