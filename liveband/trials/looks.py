"""Hold the looks that have fallen due, and write each to the log.

A look analyses the first patients by order of enrolment. It falls due once each of them has
finished follow-up and either has an outcome or has used up the protocol's grace.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from liveband.errors import ConfigConflict
from liveband.inference.trial import spending
from liveband.inference.trial.rules import Drop, Status
from liveband.results import LogEntry
from liveband.store import catalog
from liveband.store.database import Session
from liveband.trials import tallies
from liveband.trials.state import State


def ripe(state: State) -> Iterator[int]:
    """The looks to come, counted from 0, whose patients are settled and mostly have an outcome."""
    for number, size in enumerate(state.rules.trial.sizes if state.status == "continue" else ()):
        enrolled = state.analysed < size <= len(state.roster)  # far cheaper than `settled`
        if enrolled and size <= state.settled and state.mostly_reported(slice(size)):
            yield number


def due(state: State) -> int | None:
    """A backlog in one arm would pass for an effect, and a look is for good. So it waits."""
    sizes = state.rules.trial.sizes
    return next((n for n in ripe(state) if not state.unevenly_missing(sizes[n])), None)


def hold_due(session: Session, state: State) -> State:
    """Needs the experiment's lock."""
    while (number := due(state)) is not None:
        state = _log(session, state, _hold(state, number), None)
    return state


def hold_waiting(session: Session, state: State, reason: str) -> None:
    """Hold the first look that waits for uneven outcomes. Needs the lock, and no look due."""
    if (number := next(ripe(state), None)) is None:
        raise ConfigConflict(
            "No look is waiting for outcomes that are missing unevenly; every other look is held "
            "by itself. The verdict says what the next one waits for"
        )
    _log(session, state, _hold(state, number) | {"missing_unevenly": True}, reason)


def _log(session: Session, state: State, look: dict[str, Any], reason: str | None) -> State:
    catalog.append_log(session, state.view.id, LogEntry(state.now, "look", look, reason))
    return replace(state, look=look)


def _hold(state: State, number: int) -> dict[str, Any]:
    rules, names, compared = state.rules, state.view.config.settings.arms, state.compared
    trial, size = rules.trial, rules.trial.sizes[number]
    belief = state.belief(slice(size))
    look = rules.look(number, belief, state.active, state.dropped, state.paused)

    judged, unjudged = rules.can_judge(belief, compared)[0], np.full((1, state.arms), np.nan)
    tested = rules.tested(belief, compared) if judged else unjudged
    last_threshold = rules.thresholds(-1, compared)[0].item()
    power = spending.conditional_power(tested, size / trial.sizes[-1], last_threshold)
    columns: dict[str, list[Any]] = {
        "chance_of_best": tallies.known(belief.best(compared) if judged else unjudged),
        "chance_after_drops": look.best[0].tolist(),
        "conditional_power": tallies.known(power),
        "dropped": [Drop(d).name.lower() if d else None for d in (state.dropped + look.dropped)[0]],
    }
    if trial.common_control:
        columns["chance_beats_control"] = tallies.known(tested)
    superiority, inferiority = (edge.item() for edge in rules.thresholds(number, compared))
    rows = tallies.against_control(state, slice(size), belief)
    detail = {
        "look": number + 1,
        "patients": size,
        "enrolled": len(state.roster),
        "outcomes": sum(row["outcomes"] for row in rows),
        "status": Status(look.status[0]).name.lower(),
        "arms_left": int(look.active.sum()),
        "winner": names[look.winner[0]] if look.winner[0] >= 0 else None,
        "paused": [names[place] for place in np.flatnonzero(state.active & state.paused)],
        "superiority": superiority,
        "inferiority": inferiority,
        "arms": tallies.with_columns(rows, columns),
    }
    left = look.active & compared
    if trial.equivalence_margin and judged and left.sum() > 1:
        alike = belief.within(left, rules.analysis.scaled(trial.equivalence_margin))
        detail["chance_all_equivalent"] = float(alike[0])
    return detail
