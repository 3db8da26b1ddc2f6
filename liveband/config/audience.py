"""The settings that say who takes part in an experiment, and when it ends."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

from liveband.errors import InvalidInput
from liveband.inputs import checks, durations, limits, times

# Each experiment's name, and the arm or the arms of it that a unit must be on.
Within = Mapping[str, str | list[str]]
DEFAULTS: dict[str, Any] = {"exposure": 1.0, "within": {}, "ends": None, "then": "close"}

# As Unix seconds this is September 2001, and as decisions it is more than a ledger can hold.
_FIRST_TIME = 10**9
_NUMBER = re.compile(r"\d[\d_,]{0,20}(\.\d+)?", re.ASCII)


def check(key: str, value: Any) -> Any:
    """One of these settings, in the plain form in which it is stored."""
    if value is None or (isinstance(value, str) and value.lower() == "none"):
        return DEFAULTS[key]
    match key:
        case "exposure":
            return checks.number("exposure, the share of units that take part,", value, 0, 1)
        case "within":
            return _within(value)
        case "ends":
            return _ends(value)
        case _:
            return checks.one_of(key, value, ("close", "best", "winner"))


def check_together(values: Mapping[str, Any]) -> None:
    used = [key for key, default in DEFAULTS.items() if values.get(key, default) != default]
    if used and values.get("trial"):
        raise InvalidInput(
            f"A trial's protocol says who is enrolled and when it ends; leave out {used[0]}"
        )
    if "then" in used and "ends" not in used:
        raise InvalidInput('then says what happens at the end, so give ends too, such as ends="6h"')


def arms_of(within: Within, name: str) -> set[str]:
    arms = within[name]
    return {arms} if isinstance(arms, str) else set(arms)


def deadline(ends: int | str | None, start: float) -> float | None:
    """When an end that is set at `start` falls due, unless it is a number of decisions."""
    if not isinstance(ends, str):
        return None
    if ":" in ends:
        return datetime.fromisoformat(ends).timestamp()
    return start + durations.seconds("ends", ends)


def _within(given: object) -> Within:
    if not isinstance(given, Mapping):
        raise InvalidInput(
            'within maps experiments to arms, such as within={"holdout": "live"}; '
            f"got {checks.brief(given)}"
        )
    within: dict[str, str | list[str]] = {}
    for name, wanted in given.items():
        checks.text("An experiment's name in within", name, limits.NAME_LENGTH)
        listed = wanted if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        if not listed or any(isinstance(a, bool) or not isinstance(a, str | int) for a in listed):
            raise InvalidInput(
                f"within needs an arm of {name!r}, or a list of them; got {checks.brief(wanted)}"
            )
        arms = sorted(set(map(str, listed)))
        within[name] = arms[0] if len(arms) == 1 else arms
    return within


def _ends(given: Any) -> int | str:
    """
    >>> _ends("5,000"), _ends("1h 30m"), _ends("2030-03-01 12:00+01:00")
    (5000, '90m', '2030-03-01T11:00:00+00:00')
    """
    if isinstance(given, str) and _NUMBER.fullmatch(given):
        given = float(re.sub("[_,]", "", given))
    if isinstance(given, timedelta):
        return durations.spell(durations.seconds("ends", given))
    if isinstance(given, str):
        return _duration_or_time(given)
    if isinstance(given, date) or checks.number("ends", given, 1, limits.TIME) >= _FIRST_TIME:
        return _time(given)
    if given != int(given):
        raise InvalidInput(
            f'ends={given} is no whole number of decisions. A duration needs its unit, as in "6h"'
        )
    return int(given)


def _duration_or_time(text: str) -> str:
    try:
        return durations.spell(durations.seconds("ends", text))
    except InvalidInput:
        pass
    try:
        return _time(text)
    except InvalidInput as error:
        raise InvalidInput(
            "ends must be a duration such as 6h, a time such as 2030-03-01T12:00, or a number of "
            f"decisions; got {checks.brief(text)}"
        ) from error


def _time(given: object) -> str:
    start = times.span("ends", given).start
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=start)).isoformat()
