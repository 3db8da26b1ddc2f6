"""Check rewards, units and keys, one at a time or in bulk."""

import decimal
import numbers
import uuid
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from liveband.errors import InvalidInput, InvalidReward
from liveband.inputs import checks, limits

Unit = str | int | uuid.UUID


def reward(value: Any, binary: bool) -> float:
    if not isinstance(value, int | float | numbers.Real | decimal.Decimal | np.bool_):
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
    if not isinstance(value, str):
        if isinstance(value, bool) or not isinstance(value, numbers.Integral | uuid.UUID):
            raise InvalidInput(
                f"{name} must be text, an integer or a UUID, got {checks.brief(value)}"
            )
        value = str(value)
    return checks.text(name, value, limits.UNIT_LENGTH)


def labels(name: str, values: Sequence[Any]) -> list[str]:
    plain = set(map(type, values)) == {str} and max(map(len, values)) <= limits.UNIT_LENGTH
    if plain and "".join(values).isprintable() and all(map(str.strip, values)):
        return list(values)
    return [label(name, value) for value in values]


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
