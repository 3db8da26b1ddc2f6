"""Checks on values that users pass in. Each names the value, the rule and the remedy."""

import difflib
import math
import numbers
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from liveband.errors import InvalidInput

_LONGEST_PATH = 4096  # bytes, on Linux


def number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, *, above: bool = False
) -> float:
    """A finite number from `low` (left out if `above`) to `high`."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        result = math.nan
        with suppress(OverflowError):
            result = float(value)
        if math.isfinite(result) and low <= result <= high and not (above and result == low):
            return result
    bounds = [f"{'above' if above else 'at least'} {low:g}"] if low > -math.inf else []
    bounds += [f"at most {high:g}"] if high < math.inf else []
    rule = f"a finite number {' and '.join(bounds)}".strip()
    raise InvalidInput(f"{name} must be {rule}, got {brief(value)}")


def whole(name: str, value: object, low: int = 0, high: int = 2**62) -> int:
    """An integer from `low` to `high`."""
    integral = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if integral and low <= (result := int(value)) <= high:  # type: ignore[call-overload]
        return int(result)
    raise InvalidInput(f"{name} must be a whole number from {low} to {high:,}, got {brief(value)}")


def flag(name: str, value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise InvalidInput(f"{name} must be true or false, got {brief(value)}")


def one_of(name: str, value: object, valid: Collection[str]) -> str:
    if isinstance(value, str) and value in valid:
        return value
    raise InvalidInput(f"{name} cannot be {brief(value)}. {suggest(value, valid)}")


def text(name: str, value: object, longest: int) -> str:
    """Non-empty text that both databases can store."""
    if not isinstance(value, str) or not value.strip():
        raise InvalidInput(f"{name} must be text that is not blank, got {brief(value)}")
    if len(value) > longest:
        raise InvalidInput(f"{name} has {len(value):,} characters; the limit is {longest:,}")
    if not value.isprintable() and any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value):
        raise InvalidInput(f"{name} {brief(value)} holds a NUL or a lone surrogate; remove it")
    return str(value)


def path(name: str, value: str | os.PathLike[str]) -> str:
    """One that the operating system can be asked about."""
    with suppress(UnicodeError):
        if len(spelled := os.fsencode(value)) <= _LONGEST_PATH and b"\0" not in spelled:
            return os.path.expanduser(value)
    raise InvalidInput(f"{name} cannot be a file's path: {brief(os.fspath(value))}")


def table(name: str, value: object, keys: Collection[str] | None = None) -> dict[str, Any]:
    """A mapping, which has no other keys than `keys`."""
    if not isinstance(value, Mapping):
        raise InvalidInput(f"{name} must be a table, got {brief(value)}")
    known_keys(value, value if keys is None else keys, name)
    return dict(value)


def known_keys(keys: Iterable[object], valid: Collection[str], place: str) -> None:
    for key in keys:
        if key not in valid:
            raise InvalidInput(f"Unknown key {brief(key)} in {place}. {suggest(key, valid)}")


def suggest(wrong: object, valid: Collection[str]) -> str:
    """A sentence with the nearest valid name, or else the choices."""
    typed = wrong if isinstance(wrong, str) else brief(wrong)
    if near := difflib.get_close_matches(typed[:200].lower(), list(valid), n=1):
        return f"Did you mean {near[0]!r}?"
    if not valid:
        return "There are none."
    shown = ", ".join(map(repr, list(valid)[:20]))
    return f"Choose from: {shown}{', ...' if len(valid) > 20 else '.'}"


def brief(value: object) -> str:
    """The repr of a value, short enough for a message."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge integer"
    try:
        shown = repr(value)
    except ValueError:  # Python refuses to spell out a huge integer inside it
        return f"a huge {type(value).__name__}"
    return shown if len(shown) <= 80 else f"{shown[:76]}...{shown[-1]}"  # with its closing quote
