"""Hold the looks that have fallen due, and write each to the log.

A look analyses the first patients by order of enrolment. It falls due once each of them has
finished follow-up and either has an outcome or has used up the protocol's grace.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from liveband.evidence.arrays import Bools, Floats
from liveband.inference.trial.rules import Drop, Status, informed
from liveband.results import LogEntry
from liveband.store import catalog
from liveband.store.database import Session
from liveband.trials.state import State


def due(state: State) -> int | None:
    """The first look, counted from 0, whose patients are settled and mostly have an outcome."""
    for number, size in enumerate(state.rules.trial.sizes if state.status == "continue" else ()):
        if state.analysed < size <= state.settled and state.mostly_reported(slice(size)):
            return number
    return None


def hold_due(session: Session, state: State) -> State:
    """Needs the experiment's lock."""
    while (number := due(state)) is not None:
        state = replace(state, look=_hold(state, number))
        catalog.append_log(session, state.view.id, LogEntry(state.now, "look", state.look or {}))
    return state


def tally(state: State, patients: slice | Bools) -> list[dict[str, Any]]:
    """Each arm's counts over some patients, with its mean and that mean's posterior deviation."""
    sums, origin = state.sums(patients)
    totals = sums.total + origin * sums.weight
    columns = {
        "arm": state.view.config.settings.arms,
        "patients": np.bincount(state.roster.arms[patients], minlength=state.arms).tolist(),
        "outcomes": sums.weight[0].astype(int).tolist(),
        "total": totals[0].tolist(),
        "mean": _known(totals / np.where(sums.weight > 0, sums.weight, np.nan)),
        "error": _known(state.rules.posterior(sums).deviation),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _hold(state: State, number: int) -> dict[str, Any]:
    rules, names = state.rules, state.view.config.settings.arms
    trial, size = rules.trial, rules.trial.sizes[number]
    sums = state.sums(slice(size))[0]
    look = rules.look(number, sums, state.active, state.dropped)

    posterior = rules.posterior(sums)
    judged = informed(sums, state.active)[0] and state.active.any()
    unjudged = np.full((1, state.arms), np.nan)
    columns: dict[str, list[Any]] = {
        "chance_of_best": _known(posterior.best(state.active) if judged else unjudged),
        "chance_after_drops": look.best[0].tolist(),
        "dropped": [Drop(d).name.lower() if d else None for d in (state.dropped + look.dropped)[0]],
    }
    if trial.common_control:
        beats = posterior.beats_control(state.active) if judged else unjudged
        columns["chance_beats_control"] = _known(beats)
    superiority, inferiority = trial.thresholds(number)
    detail = {
        "look": number + 1,
        "patients": size,
        "enrolled": len(state.roster),
        "outcomes": int(sums.weight.sum()),
        "status": Status(look.status[0]).name.lower(),
        "arms_left": int(look.active.sum()),
        "winner": names[look.winner[0]] if look.winner[0] >= 0 else None,
        "superiority": superiority,
        "inferiority": inferiority,
        "arms": [
            row | {name: column[place] for name, column in columns.items()}
            for place, row in enumerate(tally(state, slice(size)))
        ],
    }
    if trial.equivalence_margin and judged and look.active.sum() > 1:
        alike = posterior.within(look.active, trial.equivalence_margin)
        detail["chance_all_equivalent"] = float(alike[0])
    return detail


def _known(values: Floats) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values[0].tolist()]
