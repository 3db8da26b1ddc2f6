"""Durations such as "14d" or "1h30m", and moments, as seconds."""

import re
from datetime import UTC, datetime, timedelta

from liveband.errors import InvalidInput
from liveband.inputs import checks

Duration = str | float | timedelta

_UNITS = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_SPELLINGS = {"": 1, "ms": 0.001, "sec": 1, "secs": 1, "min": 60, "mins": 60, "hr": 3_600} | {
    spelling: size for name, size in _UNITS.items() for spelling in (name[0], name, name + "s")
}
_PART = re.compile(r"((?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?) *([a-z]*) *", re.ASCII)
_CENTURY = 100 * 365 * 86_400


def seconds(name: str, duration: object, *, allow_zero: bool = False) -> float:
    """
    >>> seconds("window", "1h 30m")
    5400.0
    """
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    elif isinstance(duration, str):
        spelled = duration.strip().lower()
        parts = _PART.findall(spelled) if len(spelled) <= 100 else []
        units = [unit for _, unit in parts]
        unitless = "" in units and len(parts) > 1
        if not parts or unitless or _PART.sub("", spelled) or not _SPELLINGS.keys() >= {*units}:
            raise InvalidInput(
                f"{name} must be a duration such as 90s, 30m, 12h, 7d or 2w, "
                f"got {checks.brief(duration)}"
            )
        duration = sum(float(count) * _SPELLINGS[unit] for count, unit in parts)
    return checks.number(f"{name} (in seconds)", duration, 0, _CENTURY, above=not allow_zero)


def spell(duration: float) -> str:
    """The exact text that `seconds` reads back.

    >>> spell(5400)
    '90m'
    """
    for name, size in list(_UNITS.items())[1:]:
        if duration >= size and duration % size == 0:
            return f"{int(duration // size)}{name[0]}"
    return f"{float(duration)!r}s"


def roughly(duration: float) -> str:
    """
    >>> roughly(5400)
    '1.5 hours'
    """
    name = next((n for n, size in list(_UNITS.items())[1:] if duration >= size), "second")
    count = f"{duration / _UNITS[name]:,.1f}".removesuffix(".0")
    return f"{count} {name}{'' if count == '1' else 's'}"


def iso(moment: float) -> str:
    """
    >>> iso(86400.5)
    '1970-01-02T00:00:00+00:00'
    """
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    return (epoch + timedelta(seconds=moment)).isoformat(timespec="seconds")
