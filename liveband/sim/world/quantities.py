"""Read the numbers that describe a world."""

import math
from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Floats
from liveband.inputs import checks, durations, limits

PerArm = float | Sequence[float] | Floats


def array(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> Floats:
    """A float array of any shape, within the bounds. It may share memory with `value`."""
    try:
        given = np.asarray(value)
    except ValueError as error:
        raise InvalidInput(f"The rows of {name} differ in length; give one for each arm") from error
    if given.dtype.kind not in "biuf" or not given.size:
        raise InvalidInput(f"{name} must be numbers, got {checks.brief(value)}")
    for extreme in (given.min(), given.max()):
        checks.number(name, float(extreme), low, high)
        checks.number(name, float(extreme), -limits.REWARD, limits.REWARD)
    return given.astype(np.float64, copy=False)


def per_arm(
    name: str, value: object, arms: int, low: float = -math.inf, high: float = math.inf
) -> Floats:
    """Shape (arms,), from one number or from one for each arm."""
    values = array(name, value, low, high)
    if values.shape not in ((), (arms,)):
        raise InvalidInput(
            f"{name} must be one number, or one for each of the {arms} arms; "
            f"got {checks.brief(value)}"
        )
    return np.full(arms, values)


def rate(name: str, value: object) -> float:
    """Decisions a second.

    >>> rate("arrivals", "30/2m")
    0.25
    """
    count, slash, period = value.partition("/") if isinstance(value, str) else ("", "", "")
    if not slash or not count.strip().replace(".", "", 1).isdecimal():
        raise InvalidInput(f'{name} must be a rate such as "300/h", got {checks.brief(value)}')
    period = period.strip()
    seconds = durations.seconds(name, period if period[:1].isdigit() else f"1{period or '?'}")
    return checks.number(f"{name} (a second)", float(count) / seconds, 1e-9, 1e9)


def steps(name: str, value: object, per_second: float | None) -> float:
    """A length given in decisions, or as a duration in a world with arrivals."""
    if not isinstance(value, str | timedelta):
        return checks.number(f"{name} (in decisions)", value, 0, above=True)
    if per_second is None:
        raise InvalidInput(
            f'{name} is a duration, so the world needs arrivals, such as arrivals = "300/h"; '
            "or give a number of decisions"
        )
    return durations.seconds(name, value) * per_second
