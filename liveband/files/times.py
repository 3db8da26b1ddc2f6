"""Read dates and times as people write them. Nothing ambiguous is guessed."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import repeat
from operator import add
from typing import NamedTuple

import numpy as np

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Floats
from liveband.files.cells import convert
from liveband.files.options import Reading
from liveband.files.table import Batch, Table
from liveband.inputs import checks, durations

When = str | float | date

_SERIAL_EPOCH = datetime(1899, 12, 30)  # day 0 of a spreadsheet
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.]+(?P<zone>Z|[+-][\d:]+)?")
_ALL_ZONELESS = re.compile(r"(?:[0-9]{4}-[0-9][0-9]-[0-9][0-9][T ][0-9:.]++\0)++")
_ALL_UNIX = re.compile(r"(?:[1-9][0-9]{9}(?:[0-9]{3})?(?:\.[0-9]++)?\0)++")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?")
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_CLOCK = re.compile(r"\s(\d\d?):(\d\d)(?::(\d\d))?(?:\s?([AaPp])[Mm])?$")
_UNREADABLE = "this is not a whole date. Write it like 2026-03-31 or 2026-03-31 14:05"


class Span(NamedTuple):
    """When something happened. A date without a time of day spans that day."""

    start: Floats
    end: Floats


class Times:
    """A column of times, in which one order of day and month holds. A blank cell gives NaN."""

    def __init__(self, table: Table, name: str = "time") -> None:
        self._table, self._name = table, name
        self._order = table.reading.date_order
        self._zone = table.reading.zone

    def read(self, batch: Batch) -> Span:
        cells = batch.column(self._name)
        # Quick ways, for batches in which every cell has one of the usual forms.
        for quick in (self._read_iso, _read_unix, self._read_day_and_clock):
            if (exact := quick(cells)) is not None:
                return Span(exact, exact)
        ends: dict[str, float] = {}

        def start_of(cell: str) -> float:
            start, ends[cell] = _span(cell, self._order_for(cell), self._zone)
            return start

        starts = convert(batch, self._name, cells, start_of)
        return Span(starts, convert(batch, self._name, cells, ends.__getitem__))

    def _read_iso(self, cells: list[str]) -> Floats | None:
        """Like 2026-03-31T14:05."""
        first = _ISO.fullmatch(cells[0])
        if not first or min(map(len, cells)) < len("2026-03-31T14:05"):
            return None
        with suppress(ValueError):
            # NumPy is quicker still, but knows no zones.
            zone, joined = first["zone"] or "", "\0".join(cells) + "\0"
            bare = joined.replace(f"{zone}\0", "\0")
            in_utc = zone in ("Z", "+00:00") or (not zone and self._zone is UTC)
            alike = len(joined) - len(bare) == len(zone) * len(cells)
            if in_utc and alike and _ALL_ZONELESS.fullmatch(bare):
                moments = np.array(bare.split("\0")[:-1], "datetime64[us]")
                return moments.astype(np.int64) / 1e6
            return np.array([_seconds(datetime.fromisoformat(c), self._zone) for c in cells])
        return None

    def _read_day_and_clock(self, cells: list[str]) -> Floats | None:
        """Like 31/03/2026 14:05. A log has few days, and in UTC they are all equally long."""
        if self._zone is not UTC or not _CLOCK.search(cells[0]):
            return None
        days, _, clocks = zip(*map(str.partition, cells, repeat(" ")), strict=True)
        with suppress(ValueError):
            if all(map(_DAY_AND_MONTH.fullmatch, set(days))):
                starts = {day: _span(day, self._order_for(day), UTC)[0] for day in set(days)}
                times = map(add, map(starts.get, days), map(_seconds_into_day, clocks))
                return np.fromiter(times, float)
        return None

    def _order_for(self, cell: str) -> str | None:
        if self._order is None and _DAY_AND_MONTH.search(cell):
            cells = (c for batch in self._table.batches() for c in batch.column(self._name))
            self._order = next(filter(None, map(_evident_order, cells)), "")
        return self._order or None


def _read_unix(cells: list[str]) -> Floats | None:
    """Seconds or milliseconds since 1970."""
    if not _ALL_UNIX.fullmatch("\0".join(cells) + "\0"):
        return None
    with suppress(ValueError):
        numbers = np.fromiter(map(float, cells), float)
        fraction, whole = np.modf(np.where(numbers < 1e10, numbers, numbers / 1e3))
        return (whole * 1e6 + (fraction * 1e6).round()) / 1e6
    return None


@lru_cache(maxsize=86_400)
def _seconds_into_day(text: str) -> int:
    if clock := _CLOCK.fullmatch(f" {text}"):
        hour, minute, second = (int(part or 0) for part in clock.groups()[:3])
        if hour < (13 if clock[4] else 24) and minute < 60 and second < 60:
            hour = hour % 12 + 12 * (clock[4] in "Pp") if clock[4] else hour
            return 3600 * hour + 60 * minute + second
    raise ValueError(_UNREADABLE)


def span_of(name: str, when: When, reading: Reading) -> tuple[float, float]:
    """The start and end of a time that is given as an option."""
    if isinstance(when, date) and not isinstance(when, datetime):
        when = when.isoformat()
    if not isinstance(when, str):
        return (durations.timestamp(name, when),) * 2
    try:
        return _span(when.strip(), reading.date_order or _evident_order(when), reading.zone)
    except ValueError as error:
        raise InvalidInput(f"{name} {checks.brief(when)}: {error}") from None


def _evident_order(cell: str) -> str | None:
    if match := _DAY_AND_MONTH.search(cell):
        first, second = int(match[1]), int(match[3])
        return "dmy" if first > 12 >= second else "mdy" if second > 12 >= first else None
    return None


def _span(text: str, order: str | None, zone: tzinfo) -> tuple[float, float]:
    try:
        moment, whole_day = _moment(text, order)
        start = _seconds(moment, zone)
        # The last millisecond, so that the day does not reach into the next one.
        return start, _seconds(moment + timedelta(days=1), zone) - 0.001 if whole_day else start
    except OverflowError:
        raise ValueError(_UNREADABLE) from None


def _seconds(moment: datetime, zone: tzinfo) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()


def _moment(text: str, order: str | None) -> tuple[datetime, bool]:
    """The moment, and whether the text gives only a day."""
    if _NUMBER.fullmatch(text) and not re.fullmatch(r"(19|20)\d{6}(\d{4}|\d{6})?", text):
        number = float(text.replace(",", "."))
        if 20_000 <= number < 80_000:
            return _SERIAL_EPOCH + timedelta(seconds=round(number * 86_400)), number.is_integer()
        for per_second in (1, 1e3, 1e6, 1e9):
            if 1e8 <= number / per_second < 1e10:
                return datetime.fromtimestamp(number / per_second, UTC), False
        raise ValueError(_UNREADABLE)
    with suppress(ValueError):
        return datetime.fromisoformat(text), len(text) <= len("2026-03-31")
    # A log has few days and many times of day, and parsing in full is slow.
    if clock := _CLOCK.search(text):
        with suppress(ValueError):
            into_day = timedelta(seconds=_seconds_into_day(clock[0][1:]))
            day, whole = _spelled(text[: clock.start()], order)
            if whole:
                return day + into_day, False
    return _spelled(text, order)


@lru_cache(maxsize=4096)
def _spelled(text: str, order: str | None) -> tuple[datetime, bool]:
    from dateutil import parser

    if numeric := _DAY_AND_MONTH.search(text):
        if order is None and int(numeric[1]) != int(numeric[3]):
            raise ValueError(
                "either the day or the month could come first. "
                "Pass --date-order dmy or --date-order mdy"
            )
        if order != "ymd" and _evident_order(text) not in (None, order):
            raise ValueError(
                f"the dates are read in the order {order}, which this one does not fit. "
                "Write them all one way, and check --date-order"
            )
    # dateutil follows POSIX, in which GMT+2 lies west of Greenwich. People mean east.
    text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)", "", text[:100])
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
    except parser.ParserError:
        raise ValueError(_UNREADABLE) from None
    if (one.year, one.month) != (other.year, other.month):
        raise ValueError(_UNREADABLE)
    return one, one.hour != other.hour


def _named_zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:
        raise InvalidInput(f"{name} names several time zones. Remove it, and pass --timezone")
    return None if offset is None else timezone(timedelta(seconds=offset))
