"""A trial's verdict: what its stopping rule has decided, and nothing else."""

import math
from typing import Any

import numpy as np

from liveband.analysis.wording import moment
from liveband.inference.trial.rules import FEWEST_OUTCOMES
from liveband.inputs import durations
from liveband.results import Difference, Verdict
from liveband.trials import looks
from liveband.trials.state import State

_Z = 1.959964
_ENDINGS = {
    "equivalent": "the arms that were left are equivalent",
    "futile": "no arm is likely to beat the control by the protocol's margin",
    "inconclusive": "no stopping rule was met",
}


def verdict(name: str, state: State, *, asked_more: bool) -> Verdict:
    """`asked_more`: the caller gave an alpha or a margin, which a trial cannot honour."""
    settings, names, look = state.view.config.settings, state.view.names, state.look
    patients = slice(state.analysed) if look else state.followed_up
    times = state.roster.times[patients]
    winner = None
    if look and look["winner"] is not None:
        winner = names[state.view.config.place_of(look["winner"])]

    reason = [standing(state, winner)]
    differences: tuple[Difference, ...] = ()
    if len(times):
        differences = _differences(state, look["arms"] if look else looks.tally(state, patients))
        reason.append(
            f"The differences are in the outcome at {durations.roughly(settings.window)}, over "
            f"{len(times):,} patients. Their 95% intervals do not allow for looks or adaptation."
        )
    if asked_more:
        reason.append("alpha and margin play no part: the protocol's rule is the only verdict.")
    return Verdict(
        name=name,
        status=state.status,
        winner=winner,
        reason=" ".join(reason),
        control=names[0],
        differences=differences,
        margin=state.rules.trial.equivalence_margin,
        reward_kind=settings.rewards,
        goal=settings.goal,
        window=settings.window,
        period=(float(times.min()), float(times.max())) if len(times) else None,
        decisions=len(times),
        waiting=len(state.roster) - len(times),
    )


def standing(state: State, winner: object = None) -> str:
    sizes = state.rules.trial.sizes
    if state.look and state.status != "continue":
        superior = "one arm is superior" if winner is None else f"{winner!r} is superior"
        return (
            f"The trial ended at look {state.look['look']}, of {state.analysed:,} patients: "
            f"{_ENDINGS.get(state.status, superior)}."
        )
    if not sizes:
        return "The protocol has no looks, so it has no stopping rule and gives no verdict."
    size = next(size for size in sizes if size > state.analysed)
    return f"No stopping rule has been met. {_awaited(state, size)}"


def _awaited(state: State, size: int) -> str:
    """What the look at `size` patients is waiting for."""
    trial, patients = state.rules.trial, state.roster
    if len(patients) < size:
        standing = f"The next look is at {size:,} patients; {len(patients):,} are enrolled."
        if state.view.config.lineup.closed:
            standing += " Enrolment is closed: to analyse them, amend the last look to that number."
        return standing
    ends = patients.times[:size] + trial.follow_up_seconds
    if ends.max() > state.now:
        return f"The look at {size:,} patients waits for follow-up, until {moment(ends.max())}."
    missing = np.isnan(patients.outcomes[:size])
    if not state.mostly_reported(slice(size)):
        known = size - missing.sum()
        return f"A look is overdue: only {known:,} of its {size:,} patients have an outcome."
    return (
        f"The look at {size:,} patients lacks {missing.sum():,} of their outcomes, and waits for "
        f"them until {moment(ends[missing].max() + trial.grace_seconds)}."
    )


def _differences(state: State, rows: list[dict[str, Any]]) -> tuple[Difference, ...]:
    control, found = rows[0], []
    for place, row in enumerate(rows[1:], 1):
        gap = interval = None
        if min(row["outcomes"], control["outcomes"]) >= FEWEST_OUTCOMES:
            gap = row["mean"] - control["mean"]
            reach = _Z * math.hypot(row["error"], control["error"])
            interval = (gap - reach, gap + reach)
        found.append(Difference(state.view.names[place], gap, interval, state.status_of(place)))
    return tuple(found)
