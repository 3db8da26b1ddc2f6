"""A trial's looks and its final analysis, as its verdict shows them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from liveband.evidence.arrays import Bools
from liveband.inference.trial import hazards
from liveband.inference.trial.posterior import FEWEST_OUTCOMES
from liveband.inference.trial.rules import Drop
from liveband.results import LogEntry
from liveband.trials import tallies
from liveband.trials.results import Readout, Survival, TrialDifference
from liveband.trials.state import State
from liveband.trials.tallies import Z

_CURVE_POINTS = 101


# By an arm's place: the look that dropped it, and why.
Drops = dict[int, tuple[int, str]]


def drops(looks: Sequence[LogEntry]) -> Drops:
    found: Drops = {}
    for look in looks:
        for place, row in enumerate(look.detail["arms"]):
            if row["dropped"]:
                found.setdefault(place, (look.detail["look"], row["dropped"]))
    return found


def of_look(state: State, look: dict[str, Any], dropped: Drops) -> Readout:
    """From its entry in the log."""
    rows, number = look["arms"], look["look"]
    paused = [row["arm"] in look.get("paused", ()) for row in rows]
    so_far = {place: drop for place, drop in dropped.items() if drop[0] <= number}
    chances = [row.get("chance_beats_control", row["chance_of_best"]) for row in rows]
    powers = [row.get("conditional_power") for row in rows]
    for place, sat_out in enumerate(paused):
        if sat_out or (place in so_far and so_far[place][0] < number):
            chances[place] = powers[place] = None
    return Readout(
        number,
        look["patients"],
        look["outcomes"],
        _differences(state, rows),
        tuple(chances),
        look["superiority"],
        tuple(powers),
        _remarks(paused, so_far),
    )


def of_patients(state: State, patients: slice | Bools, dropped: Drops) -> Readout:
    """From the ledger as it stands, so late outcomes and corrections count."""
    belief = state.belief(patients)
    rows = tallies.against_control(state, patients, belief)
    # Arms that a look dropped stay in, or the last one left would seem certain to be best.
    rivals = state.compared | (state.dropped != Drop.KEPT)
    chances = np.full(rivals.shape, np.nan)
    if state.rules.can_judge(belief, rivals)[0]:
        chances = state.rules.tested(belief, rivals)
    enrolled, outcomes = (sum(row[key] for row in rows) for key in ("patients", "outcomes"))
    found = _differences(state, rows), tuple(tallies.known(chances))
    remarks = _remarks(state.paused[0].tolist(), dropped)
    return Readout(None, enrolled, outcomes, *found, remarks=remarks)


def _remarks(paused: Sequence[bool], dropped: Drops) -> tuple[str, ...]:
    return tuple(
        f"dropped at look {dropped[place][0]}" if place in dropped else "paused" * sat_out
        for place, sat_out in enumerate(paused)
    )


def survival(state: State, patients: slice | Bools) -> tuple[Survival, ...]:
    followed, grid = state.followed(patients), np.linspace(0, 1, _CURVE_POINTS)
    seconds, curves = tuple((grid * state.rules.trial.follow_up_seconds).tolist()), []
    for place, arm in enumerate(state.view.names):
        if (own := followed.arm == place).any():
            shares, at_risk = hazards.survival(followed.time[own], followed.event[own], grid)
            curves.append(Survival(arm, seconds, tuple(shares.tolist()), tuple(at_risk.tolist())))
    return tuple(curves)


def _differences(state: State, rows: tallies.Rows) -> tuple[TrialDifference, ...]:
    control, found = rows[0], []
    for place, row in enumerate(rows[1:], 1):
        blank = TrialDifference(state.view.names[place], None, None, state.status_of(place))
        gap, error = row.get("difference"), row.get("difference_error", 0.0)
        if row.get("log_hazard_ratio") is not None:
            middle, reach = row["log_hazard_ratio"], Z * row["log_hazard_error"]
            ratio, low, high = np.exp(middle + reach * np.array([0, -1, 1])).tolist()
            found.append(replace(blank, hazard_ratio=ratio, hazard_interval=(low, high)))
            continue
        plain = not row.keys() & {"difference", "log_hazard_ratio"}
        if plain and min(row["outcomes"], control["outcomes"]) >= FEWEST_OUTCOMES:
            gap, error = row["mean"] - control["mean"], math.hypot(row["error"], control["error"])
        if gap is not None:
            own = {"control_mean": control["mean"], "control_error": control["error"]} | row
            low = row.get("difference_low", gap - Z * error)
            high = row.get("difference_high", gap + Z * error)
            # An interval for rates is lopsided, so each end of the lift's follows its own.
            (lift, below), (_, above) = (
                _lift(gap, abs(end - gap) / Z, own["control_mean"], own["control_error"])
                for end in (low, high)
            )
            interval, ends = (low, high), (below[0], above[1]) if below and above else None
            blank = replace(blank, difference=gap, interval=interval, lift=lift, lift_interval=ends)
        found.append(blank)
    return tuple(found)


def _lift(
    gap: float, error: float, level: float, noise: float
) -> tuple[float | None, tuple[float, float] | None]:
    """The gap over the control's mean, `level`, with Fieller's interval.

    The control's standard error, `noise`, is part of the gap's.
    """
    if not level:
        return None, None
    # The ratios r for which (gap − r·level)² ≤ z²·(error² + 2r·noise² + r²·noise²).
    shared = (Z * noise) ** 2
    a, b, c = level**2 - shared, gap * level + shared, gap**2 - (Z * error) ** 2
    if a <= 0:
        return gap / abs(level), None
    middle, reach = math.copysign(1, level) * b / a, math.sqrt(max(b * b - a * c, 0)) / a
    return gap / abs(level), (middle - reach, middle + reach)
