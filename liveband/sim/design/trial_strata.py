"""The strata of a simulated trial: how many patients each brings, and how their outcomes differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from liveband.errors import InvalidInput
from liveband.inputs import checks, limits

MOST_SIMULATED = 200
_KEYS = ("share", "shift")


@dataclass(frozen=True, slots=True)
class Strata:
    shares: tuple[float, ...] = (1.0,)
    shifts: tuple[float, ...] = (0.0,)  # added to every arm's mean; 0 on average over patients


def read_strata(given: object, listed: Sequence[str]) -> Strata:
    """From `strata` in [world]. Without it, the protocol's strata are alike in size and outcome."""
    if given is None:
        count = min(len(listed), MOST_SIMULATED) or 1
        return Strata((1 / count,) * count, (0.0,) * count)
    if not isinstance(given, Mapping) or not 0 < len(given) <= MOST_SIMULATED:
        raise InvalidInput(
            f"strata in [world] must describe 1 to {MOST_SIMULATED} strata, as in "
            "strata = { north = { share = 2 }, south = { share = 1, shift = 0.05 } }"
        )
    if listed and set(given) != set(listed):
        raise InvalidInput(f"strata in [world] must name those of [trial]: {checks.brief(listed)}")
    rows = []
    for name, row in given.items():
        row = {"share": 1, "shift": 0} | checks.table(f"the stratum {name!r}", row, _KEYS)
        share = checks.number(f"The share of {name!r}", row["share"], 0, 1e9, above=True)
        shift = checks.number(f"The shift of {name!r}", row["shift"], -limits.REWARD, limits.REWARD)
        rows.append((share, shift))
    shares, shifts = np.transpose(rows)
    shares /= shares.sum()
    return Strata(tuple(shares.tolist()), tuple((shifts - shares @ shifts).tolist()))
