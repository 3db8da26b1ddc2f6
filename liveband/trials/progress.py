"""Where a trial stands, in words that name no arm and so are safe while it is blinded."""

import numpy as np

from liveband.display.text import moment
from liveband.results import Action
from liveband.trials import looks
from liveband.trials.state import State

UNEVEN = "Outcomes are missing unevenly between arms"


def of_running(state: State) -> tuple[Action, str]:
    """The action and the reason, while no look has ended the trial."""
    trial, patients = state.rules.trial, state.roster
    if not trial.sizes:
        rule = "The protocol has no looks, so it has no stopping rule and gives no verdict."
        return "stop" if state.complete else "wait", rule
    size = next(size for size in trial.sizes if size > state.analysed)
    action, waits = _awaited(state, size)
    if len(patients) < size and state.view.config.lineup.closed:
        return (
            "fix",
            f"{waits} Enrolment is closed: to test them, make that the last look.",
        )
    return action, waits if action == "fix" else f"No stopping rule has been met. {waits}"


def to_next_look(state: State) -> tuple[int | None, float | None]:
    """The patients that it still needs, or else when the last one's follow-up ends."""
    trial, patients = state.rules.trial, state.roster
    size = next((size for size in trial.sizes if size > state.analysed), 0)
    if state.status != "continue" or size <= state.settled:
        return None, None
    if size > len(patients):
        return size - len(patients), None
    ends = float(patients.times[:size].max()) + trial.follow_up_seconds
    return None, ends if ends > state.now else None


def held_up(state: State) -> str | None:
    """What to do about outcomes that are missing unevenly, if they hold up an analysis."""
    if (number := next(looks.ripe(state), None)) is not None:
        return (
            f"{UNEVEN}, so the look at {state.rules.trial.sizes[number]:,} patients waits. "
            'Record them, or else hold it as it is with hold_look(reason="...").'
        )
    if state.complete and state.unevenly_missing(len(state.roster)):
        return f"{UNEVEN}, which can bias the final analysis. Record them."
    return None


def of_final(state: State) -> list[str]:
    """A note on the final analysis, once enrolment is over."""
    count = len(state.roster)
    if not state.enrolment_over or not count:
        return []
    if state.complete:
        missing = np.isnan(state.roster.outcomes).sum()
        lacking = f", of whom {missing:,} have no outcome" if missing else ""
        return [f"The final analysis covers all {count:,} patients{lacking}."]
    waits = _awaited(state, count, "The final analysis of")[1]
    return [waits] if state.status != "continue" or count not in state.rules.trial.sizes else []


def _awaited(state: State, size: int, title: str = "The look at") -> tuple[Action, str]:
    """The action, and what an analysis of the first `size` patients is waiting for."""
    trial, patients = state.rules.trial, state.roster
    analysis = f"{title} {size:,} patients"
    if len(patients) < size:
        return "wait", f"The next look is at {size:,} patients, with {len(patients):,} enrolled."
    ends = patients.times[:size] + trial.follow_up_seconds
    if ends.max() > state.now:
        return "wait", f"{analysis} waits for follow-up, until {moment(ends.max())}."
    missing = np.isnan(patients.outcomes[:size])
    if size > state.settled:
        until = moment(ends[missing].max() + trial.grace_seconds)
        lacks = f"lacks {missing.sum():,} of their outcomes, and waits for them until {until}"
        return "wait", f"{analysis} {lacks}."
    return "fix", held_up(state) or (
        f"{analysis} is overdue: only {size - missing.sum():,} of its {size:,} patients have an "
        "outcome. Record the rest."
    )
