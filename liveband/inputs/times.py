"""Read dates and times as people write them, in a call or in a file. Nothing is guessed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from liveband.errors import InvalidInput
from liveband.inputs import checks, limits
from liveband.inputs.system_errors import raise_if_interrupt

_EPOCH = datetime(1970, 1, 1)
_SERIAL_EPOCH = datetime(1899, 12, 30)  # day 0 of a spreadsheet
_NUMBER = re.compile(r"(?!(?:19|20)\d{6}(?:\d{4}|\d{6})?$)\d+(?:[.,]\d+)?")  # but not 20260331
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([./, -]) ?(\d\d?)[./, -] ?(\d{4}|\d\d)(?![\d:])")
_CLOCK = re.compile(r"\s(\d\d?):(\d\d)(?::(\d\d))?(?:\s?([AaPp])[Mm])?$")
_UNREADABLE = "this is not a whole date. Write it like 2026-03-31 or 2026-03-31 14:05"


class Span(NamedTuple):
    """When something happened, in Unix seconds. A date without a time of day spans that day."""

    start: float
    end: float


When = str | float | date | Span


def span(name: str, when: object, zone: tzinfo = UTC, order: str | None = None) -> Span:
    """Text and dates are in `zone` unless they name another. A datetime without a zone is local
    time, as `datetime.now()` gives."""
    if isinstance(when, Span):
        return when
    if isinstance(when, str | date):
        try:
            if isinstance(when, datetime):
                start = end = when.timestamp()
            else:
                start, end = read(str(when).strip(), zone, order or evident_order(str(when)))
            if abs(start) <= limits.TIME:
                return Span(start, end)
            raise ValueError("that is too long ago, or too far ahead")
        except (ValueError, OverflowError) as error:
            raise InvalidInput(f"{name} {checks.brief(when)}: {error}") from None
    if isinstance(when, int | float) and limits.TIME < when < 1e3 * limits.TIME:
        raise InvalidInput(
            f"{name} is {when}, which looks like milliseconds. Give Unix seconds: divide it by 1000"
        )
    exact = checks.number(f"{name} (a datetime or Unix seconds)", when, -limits.TIME, limits.TIME)
    return Span(exact, exact)


def zone_named(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise_if_interrupt(error)
        raise InvalidInput(
            f"The time zone {checks.brief(name)} is unknown; name one such as UTC or Europe/Berlin"
        ) from error


def separator(text: str) -> str | None:
    """What stands between the day and the month, if both are numbers ahead of the year."""
    match = _DAY_AND_MONTH.search(text)
    return match[2] if match else None


def evident_order(text: str) -> str | None:
    """The order of day and month, if only one fits."""
    match = _DAY_AND_MONTH.search(text)
    if match and not (match[2] == "-" and len(match[4]) == 2):  # 26-03-04 may start with the year
        first, second = int(match[1]), int(match[3])
        return "dmy" if first > 12 >= second else "mdy" if second > 12 >= first else None
    return None


def read(text: str, zone: tzinfo, order: str | None) -> tuple[float, float]:
    """The start and the end. Raises ValueError.

    >>> read("2 Jan 1970", UTC, None), read("1970-01-01T02:00+01:00", UTC, None)
    ((86400.0, 172799.999), (3600.0, 3600.0))
    """
    try:
        moment, whole_day = _moment(text, order)
        start, end = seconds([moment, moment + timedelta(days=whole_day)], zone)
        # The last millisecond, so that the day does not reach into the next one.
        return start, end - 0.001 * whole_day
    except OverflowError:
        raise ValueError(_UNREADABLE) from None


def seconds(moments: Iterable[datetime], zone: tzinfo) -> list[float]:
    """Unix seconds. Moments that name no zone are in `zone`."""
    if zone is UTC:  # subtracting is five times as fast as attaching a zone
        return [m.timestamp() if m.tzinfo else (m - _EPOCH).total_seconds() for m in moments]
    return [(m if m.tzinfo else m.replace(tzinfo=zone)).timestamp() for m in moments]


def _moment(text: str, order: str | None) -> tuple[datetime, bool]:
    """The moment, and whether the text gives only a day."""
    if ":" not in text and _NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        if 20_000 <= number < 80_000:
            return _SERIAL_EPOCH + timedelta(seconds=round(number * 86_400)), number.is_integer()
        for per_second in (1, 1e3, 1e6, 1e9):
            if 1e8 <= number / per_second < 1e10:
                return datetime.fromtimestamp(number / per_second, UTC), False
        raise ValueError(_UNREADABLE)
    if "W" in text[4:6] and len(text) < len("2026-W14-2"):
        raise ValueError(_UNREADABLE)  # a week, which Python would take for its Monday
    try:
        return datetime.fromisoformat(text), len(text) <= len("2026-03-31")
    except ValueError:
        clock = _CLOCK.search(text)
    # dateutil takes 100 µs a time, but a log has few days: parse each once, and add the clock.
    if clock and not (clock[4] and int(clock[1]) > 12):
        with suppress(ValueError):
            day, whole_day = _spelled(text[: clock.start()], order)
            hour = int(clock[1]) % 12 + 12 * (clock[4] in "Pp") if clock[4] else int(clock[1])
            if whole_day:
                return datetime.combine(day, time(hour, int(clock[2]), int(clock[3] or 0))), False
    return _spelled(text, order)


@lru_cache(maxsize=4096)
def _spelled(text: str, order: str | None) -> tuple[datetime, bool]:
    from dateutil import parser

    if numeric := _DAY_AND_MONTH.search(text):
        if order is None and int(numeric[1]) != int(numeric[3]):
            raise ValueError(
                "the order of day, month and year is not clear. "
                'Pass date_order="dmy", date_order="mdy" or date_order="ymd"'
            )
        if order != "ymd" and evident_order(text) not in (None, order):
            raise ValueError(
                f"the dates are read in the order {order}, which this one does not fit. "
                "Write them all one way, and check date_order="
            )
    # dateutil follows POSIX, in which GMT+2 lies west of Greenwich. People mean east.
    text = re.sub(
        r"\(?(?:GMT|UTC) *([+-][\d:]+)\)?", r"\1", text[:100].replace("−", "-"), flags=re.I
    )
    try:
        # What the text leaves out shows as a difference between two defaults.
        one, other = (
            parser.parse(
                text,
                default=default,
                dayfirst=bool(numeric) and order == "dmy",
                yearfirst=bool(numeric) and order == "ymd",
                tzinfos=_named_zone,
            )
            for default in (datetime(2000, 1, 1, 0), datetime(2004, 3, 2, 1))
        )
    except (parser.ParserError, ArithmeticError):
        raise ValueError(_UNREADABLE) from None
    if one.date() != other.date():
        raise ValueError(_UNREADABLE)
    return one, one.hour != other.hour


def _named_zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:
        raise InvalidInput(f"{name} names several time zones. Remove it, and pass timezone=")
    return None if offset is None else timezone(timedelta(seconds=offset))
