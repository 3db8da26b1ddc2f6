"""Figures and sentences that the terminal and the pages share."""

import math
from collections.abc import Callable

from liveband.inputs import durations
from liveband.results import LogEntry, Stats


def percent(share: float | None, digits: int = 1) -> str:
    """Never rounds a doubt away.

    >>> percent(0.9999, 0), percent(0.25), percent(0.0001, 0)
    ('>99%', '25.0%', '<1%')
    """
    if share is None:
        return "-"
    step = 10.0 ** -(digits + 2)
    if 0 < share < step / 2:
        return f"<{step:.{digits}%}"
    if 1 - step / 2 < share < 1:
        return f">{1 - step:.{digits}%}"
    return f"{share:.{digits}%}"


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.10g}"


def reward_format(stats: Stats) -> Callable[[float | None], str]:
    """Writes an experiment's means with enough digits to show the narrowest interval."""
    scale = 100 if stats.reward_kind == "binary" else 1
    widths = [arm.interval[1] - arm.interval[0] for arm in stats if arm.interval]
    sizes = widths or [abs(arm.estimate) / 10 for arm in stats if arm.estimate]
    finest = min((size * scale for size in sizes if size > 0), default=1.0)
    digits = max(1 - math.floor(math.log10(finest)), 0)

    def write(value: float | None) -> str:
        if value is None:
            return "-"
        if scale == 100:
            return f"{value:.{min(max(digits, 1), 5)}%}"
        return f"{value:,.{digits}f}" if digits <= 6 and abs(value) < 1e12 else f"{value:.4g}"

    return write


def memory(stats: Stats) -> str:
    if not stats.memory:
        return ""
    count = round(stats.memory)
    sentence = f"The estimates remember about {count:,} outcome{'s' * (count != 1)}."
    if stats.changed_at is not None:
        sentence += f" The arms changed at about {durations.iso(stats.changed_at)}."
    return sentence


def coverage(stats: Stats) -> str:
    if stats.known_through is None or not any(arm.pending for arm in stats):
        return ""
    return (
        f"Outcomes are known up to {durations.iso(stats.known_through)}. "
        "Silence counts further once you load more, or pass --through to liveband outcomes."
    )


def caution(stats: Stats) -> str:
    if stats.blinded:
        return "This trial is blinded. To see results by arm, run: liveband unblind"
    return (
        "The chance of best steers traffic and is not a verdict. To decide, run: liveband verdict"
    )


def detail(entry: LogEntry) -> str:
    """A log entry's detail on one line."""

    def write(key: str, value: object) -> str:
        if isinstance(value, int | float) and key in ("began", "through"):
            return durations.iso(value)
        if isinstance(value, int | float) and key == "window":
            return durations.spell(value)
        if isinstance(value, dict):
            return f"({' '.join(f'{k}={write(k, v)}' for k, v in value.items() if v is not None)})"
        if isinstance(value, list):
            return "/".join(write(key, item) for item in value)
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    unset = ("cap", "trial", "floor") if entry.action == "create" else ()
    shown = {k: v for k, v in entry.detail.items() if v is not None or k not in unset}
    return " ".join(f"{key}={write(key, value)}" for key, value in shown.items())
