"""A trial's verdict: what its stopping rule has decided, with every analysis beside it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from liveband.display.text import quoted
from liveband.evidence.arrays import Arm
from liveband.inputs import durations
from liveband.results import Action, LogEntry
from liveband.trials import analyses, progress
from liveband.trials.results import Readout, TrialVerdict
from liveband.trials.state import State

_ENDINGS = {
    "winner": "one arm is superior",
    "equivalent": "the arms that were left are equivalent",
    "futile": "no arm is likely to beat the control by the protocol's margin",
    "inconclusive": "no stopping rule was met",
}


def verdict(name: str, state: State, log: Sequence[LogEntry]) -> TrialVerdict:
    settings, names, look = state.view.config.settings, state.view.names, state.look
    # Another process may have held a later look since the state was read.
    held = [e for e in log if e.action == "look" and e.detail["patients"] <= state.analysed]
    drops = analyses.drops(held)
    looks = tuple(analyses.of_look(state, entry.detail, drops) for entry in held)
    final = analyses.of_patients(state, slice(None), drops) if state.complete else None
    patients = slice(None) if final else slice(state.analysed) if look else state.followed_up
    times = state.roster.times[patients]
    shown = final or (looks[-1] if looks else analyses.of_patients(state, patients, drops))

    winner: Arm | None = None
    action: Action = "stop"
    reason = ending(state)
    if state.status == "continue":
        action, reason = progress.of_running(state)
    elif look and look["winner"] is not None:
        place = state.view.config.place_of(look["winner"])
        winner, (action, reason) = names[place], _of_winner(state, place, final)
    notes = [*progress.of_final(state), *_notes(state, len(times), held)]
    more_decisions, ready_at = progress.to_next_look(state)
    return TrialVerdict(
        name=name,
        status=state.status,
        action=action,
        winner=winner,
        reason=reason,
        notes=notes,
        since=None if winner is None else held[-1].time,
        control=names[0],
        differences=shown.differences if len(times) else (),
        margin=state.rules.trial.equivalence_margin,
        reward_kind=settings.rewards,
        goal=settings.goal,
        window=settings.window,
        period=(float(times.min()), float(times.max())) if len(times) else None,
        decisions=len(times),
        waiting=len(state.roster) - len(times),
        more_decisions=more_decisions,
        ready_at=ready_at,
        arms=names,
        time_to_event=state.rules.analysis.timed,
        noninferiority_margin=state.rules.trial.noninferiority_margin,
        looks=looks,
        final=final,
        survival=analyses.survival(state, patients) if state.rules.analysis.timed else (),
    )


def best(state: State, found: TrialVerdict) -> Arm:
    """The winner, or else the likeliest best arm that patients may get, by the trial's analysis."""
    if found.winner is not None and found.action != "stop":
        return found.winner
    among = state.active & ~state.paused
    if not among.any():  # the arm that the looks left has been withdrawn by hand
        among = np.isin(np.arange(state.arms), state.view.config.available)[None]
    return state.view.names[state.rules.best(state.belief(state.followed_up), among).argmax()]


def ending(state: State, how: str | None = None) -> str:
    look: dict[str, Any] = state.look or {}
    how = how or _ENDINGS.get(state.status)
    return f"The trial ended at look {look.get('look')}, of {state.analysed:,} patients: {how}."


def _of_winner(state: State, place: int, final: Readout | None) -> tuple[Action, str]:
    trial = state.rules.trial
    claim = "superior"
    if place and trial.noninferiority_margin:
        claim = f"non-inferior to {quoted(state.view.names[0])}, within {_margin(state)}"
    reason = ending(state, f"{quoted(state.view.names[place])} is {claim}")
    if (status := state.status_of(place)) != "active":
        return "stop", f"{reason} It has since been {status}."
    if advice := progress.held_up(state):
        return "fix", f"{reason} {advice.replace('. Record', '; record')}"
    if final:
        chances = np.array(final.chances, dtype=float)
        # A control has no chance of its own: it is behind if any rival is likely to beat it.
        ahead = 1 - chances[1:] if trial.common_control and not place else chances[place]
        if np.any(ahead < 0.5):
            return "stop", f"{reason} The final analysis does not bear that out."
    return "ship", reason


def _margin(state: State) -> str:
    margin, analysis = state.rules.trial.noninferiority_margin or 0.0, state.rules.analysis
    if analysis.timed:
        return f"the margin of a hazard ratio of {(1 + margin) ** -analysis.sign:.3g}"
    return (
        f"the margin of {100 * margin:g} points" if analysis.binary else f"the margin of {margin:g}"
    )


def _notes(state: State, count: int, held: Sequence[LogEntry]) -> Iterator[str]:
    analysis = state.rules.analysis
    if count:
        follow_up = durations.roughly(state.view.config.settings.window)
        what = "hazard ratios are within" if analysis.timed else "differences are in the outcome at"
        how = "adjusted for period and stratum" if analysis.adjusted else "not adjusted for time"
        yield (
            f"The {what} {follow_up}, over {count:,} patients, {how}. "
            "Their 95% intervals do not allow for looks or adaptation."
        )
    if state.rules.trial.noninferiority_margin:
        yield f"Each chance is that of being no worse than the control, within {_margin(state)}."
    for place, (number, why) in analyses.drops(held).items():
        yield f"{quoted(state.view.names[place])} was dropped at look {number}, for {why}."
    if state.status != "continue" and held[-1].detail.get("paused"):
        arms = ", ".join(map(quoted, held[-1].detail["paused"]))
        yield f"Paused at the last look, and so unable to win: {arms}."
    for entry in held:
        if entry.detail.get("missing_unevenly"):
            yield f"Look {entry.detail['look']} was held while outcomes were missing unevenly."
