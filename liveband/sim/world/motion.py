"""Turn seasons, switches, fading and a common trend into a table of means."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from liveband.errors import InvalidInput
from liveband.evidence.arrays import Floats
from liveband.inputs import checks
from liveband.sim.world import quantities

Table = Mapping[str, Any]


def move(
    means: Floats,
    horizon: int,
    per_second: float | None,
    *,
    switch: Table | Sequence[Table] | None,
    season: Table | None,
    fade: Table | None,
    trend: Table | None,
) -> Floats:
    """From means of shape (1 or runs, 1 or horizon, arms) to (1 or runs, horizon, arms)."""
    arms = means.shape[2]
    moved = np.broadcast_to(means, (len(means), horizon, arms)).copy()
    step = np.arange(horizon)[:, None]

    def length(place: str, table: Table, key: str) -> float:
        return max(quantities.steps(f"{place}.{key}", table[key], per_second), 1e-9)

    listed = switch if isinstance(switch, list | tuple) else [] if switch is None else [switch]
    switches = [_keys("switch", table, "at", "means") for table in listed]
    starts = [round(min(length("switch", table, "at"), 1e18)) for table in switches]
    if 0 in starts:
        raise InvalidInput(
            "switch.at counts decisions, not a share of the horizon, so it must be at least 1"
        )
    if starts != sorted(set(starts)):
        raise InvalidInput("List the switches in order of time, each at a step of its own")
    for start, end, table in zip(starts, [*starts[1:], horizon], switches, strict=False):
        moved[:, start:end] = quantities.per_arm("switch.means", table["means"], arms)
    if season is not None:
        _keys("season", season, "amplitude", "period")
        amplitude = quantities.per_arm("season.amplitude", season["amplitude"], arms)
        moved += amplitude * np.cos(2 * np.pi * step / length("season", season, "period"))
    if fade is not None:
        _keys("fade", fade, "extra", "half_life")
        extra = quantities.per_arm("fade.extra", fade["extra"], arms)
        moved += extra * np.exp2(-step / length("fade", fade, "half_life"))
    if trend is not None:
        cycles = isinstance(trend, Mapping) and ("amplitude" in trend or "period" in trend)
        needed = ("amplitude", "period") if cycles else ("growth",)
        _keys("trend", trend, *needed, optional=("amplitude", "period", "growth"))
        growth = checks.number("trend.growth", trend.get("growth", 0), -1, 1e6)
        moved *= 1 + growth * step / horizon
        if cycles:
            swing = checks.number("trend.amplitude", trend["amplitude"], -1, 1)
            moved *= 1 + swing * np.sin(2 * np.pi * step / length("trend", trend, "period"))
    return moved


def _keys(place: str, table: object, *needed: str, optional: tuple[str, ...] = ()) -> Table:
    given = checks.table(f"the world's {place}", table, dict.fromkeys(needed + optional))
    if not given.keys() >= set(needed):
        raise InvalidInput(f"{place} must be a table with {' and '.join(needed)}")
    return given
