"""Write counts, shares and users' text for people."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from os.path import commonprefix

from liveband.inputs import durations

# Controls would steer a terminal or reorder what follows a name; the rest cannot be encoded.
_HARMFUL = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_DECIMALS = (1, 2, 3)  # of a percentage; more would not be read


def printable(text: object) -> str:
    """
    >>> print(printable("café\\x1b"))
    café\\x1b
    """
    return _HARMFUL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def quoted(name: object) -> str:
    """A name for a sentence. `repr` would spell out a no-break space, or an emoji's joiner.

    >>> print(quoted("10\\xa0%") == "'10\\xa0%'", quoted("Ann's"), quoted(10))
    True "Ann's" 10
    """
    if not isinstance(name, str):
        return str(name)
    mark = '"' if "'" in name and '"' not in name else "'"
    return f"{mark}{printable(name)}{mark}"


def short(text: object, longest: int = 70) -> str:
    shown = printable(text)
    return shown if len(shown) <= longest else shown[: longest - 1] + "…"


def distinct(names: Sequence[str], longest: int) -> list[str]:
    """Shortens names. Those that would look the same keep the part in which they differ.

    >>> distinct(["checkout button, blue", "checkout button, green", "no button at all"], 12)
    ['chec…blue', 'chec…green', 'no button a…']
    """
    plain = [short(name, longest) for name in names]
    labels = []
    for name, label in zip(names, plain, strict=True):
        twins = [other for other, its in zip(names, plain, strict=True) if its == label]
        if len(twins) > 1:
            start, kept = len(commonprefix(twins)), longest // 3  # noqa: RUF071
            # From the start of the word that differs, unless that is too far back.
            start = max(name.rfind(" ", 0, start) + 1, start - kept)
            label = f"{printable(name[:kept])}…{short(name[start:], longest - kept - 1)}"
        labels.append(label)
    if len(set(labels)) < len(labels):
        return [f"{number}. {label}" for number, label in enumerate(labels, 1)]
    return labels


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(share: float | None, digits: int = 1) -> str:
    """Never rounds a doubt away.

    >>> percent(0.9999, 0), percent(0.25), percent(0.0001, 0)
    ('>99%', '25.0%', '<1%')
    """
    if share is None:
        return "-"
    step = 10.0 ** -(digits + 2)
    text = f"{share:.{digits}%}"
    if share > 0 and text == f"{0:.{digits}%}":
        return f"<{step:.{digits}%}"
    if share < 1 and text == f"{1:.{digits}%}":
        return f">{1 - step:.{digits}%}"
    return text


def percents(shares: Sequence[float | None]) -> list[str]:
    """The parts of a whole, with enough digits to add up and to show the smallest.

    >>> percents([0.005, 0.995]), percents([0.5, 0.5, None]), percents([1 / 3] * 3)
    (['0.5%', '99.5%'], ['50%', '50%', '-'], ['33.3%', '33.3%', '33.3%'])
    """
    parts = [100 * share for share in shares if share]

    def adds_up(digits: int) -> bool:
        return math.isclose(sum(round(part, digits) for part in parts), sum(parts))

    if all(math.isclose(part, round(part)) for part in parts):
        return [percent(share, 0) for share in shares]
    visible = [digits for digits in _DECIMALS if round(min(parts), digits)] or [_DECIMALS[-1]]
    # Thirds add up at no length.
    digits = next(filter(adds_up, visible), visible[0])
    return [percent(share, digits) for share in shares]


def signed(spread: float, size: float) -> Callable[[float], str]:
    """Writes figures of about `size` to two digits of their uncertainty.

    >>> signed(0.5, 1200)(1234.567)
    '+1,234.57'
    """
    digits = max(1 - math.floor(math.log10(spread or 1)), 0)
    return f"{{:+,.{digits}f}}".format if digits <= 7 and size + spread < 1e12 else "{:+.3g}".format


def settings_line(settings: Mapping[str, object]) -> str:
    def write(key: str, value: object) -> str:
        if isinstance(value, int | float) and key in ("began", "through"):
            return durations.iso(value)
        if isinstance(value, int | float) and key in ("window", "min_duration") and value:
            return durations.spell(value)
        if isinstance(value, dict):
            return f"({settings_line({k: v for k, v in value.items() if v is not None})})"
        if isinstance(value, list):
            return "/".join(write(key, item) for item in value)
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    return " ".join(f"{key}={write(key, value)}" for key, value in settings.items())


def day(time: float) -> str:
    """In UTC.

    >>> day(86_400)
    '2 Jan 1970'
    """
    date = datetime.fromisoformat(durations.iso(time))
    return f"{date.day} {date:%b %Y}"


def elapsed(seconds: float) -> str:
    """In whole units.

    >>> elapsed(20.7 * 86_400), elapsed(5_400), elapsed(3)
    ('20 days', '1 hour', '3 seconds')
    """
    units = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
    unit = next((name for name, size in units.items() if seconds >= size), "second")
    return counted(max(int(seconds // units[unit]), 0), unit)


def moment(time: float) -> str:
    """
    >>> moment(86_400)
    '1970-01-02 00:00 UTC'
    """
    return f"{durations.iso(time)[:16].replace('T', ' ')} UTC"
