"""Scales, with round ticks and their labels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
from numpy.typing import ArrayLike

from liveband.evidence.arrays import Floats

_MINUTE, _HOUR, _DAY = 60, 3_600, 86_400
_TIME_STEPS = [
    *(1, 2, 5, 10, 15, 30),
    *(_MINUTE * count for count in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * count for count in (1, 2, 3, 6, 12)),
    *(_DAY * count for count in (1, 2, 4, 7, 14, 28)),
]
_DELAYS = {"1 ms": 0.001, "10 ms": 0.01, "0.1 s": 0.1, "1 s": 1, "10 s": 10, "1 min": _MINUTE}
_DELAYS |= {"10 min": 10 * _MINUTE, "1 h": _HOUR, "6 h": 6 * _HOUR, "1 day": _DAY}
_DELAYS |= {"1 week": 7 * _DAY, "30 days": 30 * _DAY, "1 year": 365 * _DAY}
_MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    title: str = ""

    def place(self, values: ArrayLike) -> Floats:
        """From 0 at `low` to 1 at `high`; values beyond them are put at the edge."""
        shares: Floats = (np.asarray(values, dtype=float) - self.low) / (self.high - self.low)
        return np.clip(shares, 0, 1)


def numbers(
    values: ArrayLike, *, percent: bool = False, whole: bool = False, title: str = ""
) -> Axis:
    """Covers the finite `values`, and ends at round numbers unless they are `whole` counts.

    >>> [label for _, label in numbers([0.031, 0.058], percent=True).ticks]
    ['3%', '4%', '5%', '6%']
    """
    finite = np.asarray(values, dtype=float)
    finite = finite[np.isfinite(finite)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    if high - low <= max(1e-13 * abs(high), 1e-300):
        low, high = min(low, 0.0), max(high, 0.0) or float(low >= 0)
    rough = max((high - low) / (_MOST_TICKS - 1), float(whole))
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    if not whole:
        # A slight dip below zero is not worth a whole step.
        low, high = low if -step / 3 < low < 0 < high else first * step, last * step
    write = _writer(step, max(-low, high), percent)
    ticks = [count * step for count in range(first, last + 1) if low <= count * step <= high]
    return Axis(low, high, [(tick, write(tick)) for tick in ticks], title)


def times(low: float, high: float) -> Axis:
    """Unix seconds, labelled in UTC."""
    rough = (high - low) / _MOST_TICKS
    if rough > _TIME_STEPS[-1]:
        return Axis(low, high, _months(low, high))
    step = next(step for step in _TIME_STEPS if step >= rough)
    ticks = []
    for count in range(math.ceil(low / step), math.floor(high / step) + 1):
        at = _moment(count * step)
        if count * step % _DAY == 0:
            label = f"{at.day} {at:%b}"
        else:
            label = f"{at:%H:%M}" if step >= _MINUTE else f"{at:%H:%M:%S}"
        ticks.append((float(count * step), label))
    return Axis(low, high, ticks)


def delays(low: float, high: float) -> Axis:
    """For the logarithms of seconds."""
    ticks = [(math.log(size), label) for label, size in _DELAYS.items() if low <= size <= high]
    return Axis(math.log(low), math.log(high), ticks[:: 1 + len(ticks) // 8], "since the decision")


def _moment(seconds: float) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def _months(low: float, high: float) -> list[tuple[float, str]]:
    first, last = (12 * at.year + at.month for at in map(_moment, (low, high)))
    rough = math.ceil((last - first) / _MOST_TICKS)
    step = next((step for step in (1, 2, 3, 6) if step >= rough), 12 * math.ceil(rough / 12))
    months = range(first + -first % step, last, step)
    starts = (datetime(month // 12, month % 12 + 1, 1, tzinfo=UTC) for month in months)
    return [(start.timestamp(), f"{start:%b %Y}") for start in starts]


def _writer(step: float, largest: float, percent: bool) -> Callable[[float], str]:
    scale, suffix = (0.01, "%") if percent else (1.0, "")
    for size, letter in ((1e3, "k"), (1e6, "M"), (1e9, "B")):
        if not percent and largest >= max(size, 1e4) and step >= size / 10:
            scale, suffix = size, letter
    digits = max(-math.floor(math.log10(step / scale) + 1e-9), 0)
    precision = 1 + math.ceil(math.log10(max(largest / step, 1)))

    def write(value: float) -> str:
        if digits > 6 or largest >= 1e13:
            return f"{value:.{precision}g}"
        return f"{value / scale:,.{digits}f}{suffix}" if value or percent else "0"

    return write
