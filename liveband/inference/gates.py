"""The gates between a lead and "ship it": one list, for served and simulated verdicts."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.case import Case, widened
from liveband.inference.guardrails import Standing
from liveband.inference.sequential.attrition import Grade
from liveband.inference.sequential.omitted import Shift
from liveband.policies.base import Situation
from liveband.policies.posterior import mean_and_error

_NINETY_PERCENT = 1.28


class Gate(IntEnum):
    """What holds a verdict back. The first that applies is the one reported.

    Arrays are given `.value`: NumPy swallows a Ctrl-C that lands while it probes an IntEnum.
    """

    ONE_ARM = 0
    WRONG_COUNTS = 1  # the arms' counts disagree with their logged chances
    MISSING_OUTCOMES = 2  # clearly more in one arm than in another
    NO_REWARDS = 3  # none has arrived yet, so silence proves nothing
    LATE_REWARDS = 4  # they could undo the result, or hide one
    CAPPED_REWARDS = 5  # likewise
    NOT_PROVEN = 6
    MOVED_REWARDS = 7  # those that links took from one decision to another could explain it
    UNEVEN_LINKS = 8  # so could those that only a link brought in
    LOST_REPORTS = 9  # they are not proven to be uneven, but could explain the result
    OUTDATED = 10  # the rewards since a change contradict the result
    # From here on the result is proven, and only acting on a winner must wait.
    REWARDS_STOPPED = 11
    SUSPECT_COUNTS = 12
    UNEVEN_SILENCE = 13  # it may be a true outcome, or lost reports
    GUARDRAIL_FAULT = 14  # the winner has breached one, or one cannot be checked
    TOO_BRIEF = 15
    FADING = 16
    PATCHY = 17  # the lead may hold only at some times
    GUARDRAIL_OPEN = 18
    PASSED = 19


# Waiting does not open these.
_FAULTS = [
    *(Gate.ONE_ARM, Gate.WRONG_COUNTS, Gate.MISSING_OUTCOMES, Gate.CAPPED_REWARDS),
    *(Gate.REWARDS_STOPPED, Gate.SUSPECT_COUNTS, Gate.UNEVEN_SILENCE, Gate.GUARDRAIL_FAULT),
]


class Ruling(NamedTuple):
    """Each has the shape (runs,)."""

    gate: Ints
    won: Bools  # whether the contrasts show a winner, the case's leader
    equivalent: Bools  # or else that the arms lie within the margin

    @property
    def proven(self) -> Bools:
        """Whether that stands."""
        return self.gate > Gate.OUTDATED.value

    def actions(self, case: Case) -> NDArray[np.str_]:
        """What each gate asks for, while an experiment is open and its rewards arrive."""
        fault = (
            np.isin(self.gate, [kind.value for kind in _FAULTS])
            | (self.gate == Gate.LATE_REWARDS.value) & case.window_too_short
        )
        passed = self.gate == Gate.PASSED.value
        # Guardrails have paused every rival.
        alone = (self.gate == Gate.ONE_ARM.value) & case.tracker.paused.any(axis=0)
        actions = ["stop", "fix", "ship", "stop"]
        return np.select([alone, fault, passed & self.won, passed], actions, "wait")


class Health(NamedTuple):
    """Faults that only real data can have."""

    wrong_counts: bool = False
    suspect_counts: bool = False
    rewards_stopped: bool = False
    missing_outcomes: bool = False  # in a ratio's parts; a case knows its own
    moved: Shift | None = None  # by links
    unlinked: Shift | None = None  # by leaving out the rewards that came through uneven links


def rule(
    case: Case,
    margin: float | None,
    health: Health,
    recent_gaps: Callable[[Ints], Floats | None],
    guardrails: Sequence[Standing] = (),
    *,
    only_to_pass: bool = False,
) -> Ruling:
    """`recent_gaps` gives the `clear_gaps` of some runs. It is slow, so few runs are asked.

    With `only_to_pass`, a run that must wait anyway is not, and may name a later gate.
    """
    won = case.won
    equivalent = ~won & (margin is not None and case.equivalent(margin))
    claimed = won | equivalent
    losses = Grade.NONE if case.losses is None else case.losses.grade

    def undone_by(shift: Shift | None) -> Bools:
        undone = np.where(won[:, None], case.erased_by(shift), case.hidden_by(shift))
        if shift is not None and equivalent.any():
            reach = np.abs(case.contrasts.difference + shift.amount) + widened(
                case.contrasts, shift
            )
            undone[equivalent] = (case.rivals & (reach >= (margin or 0)))[equivalent]
        return np.asarray(undone.any(axis=1))

    # Nothing bounds what is still to come for a rival that keeps gaining after the window.
    gaining = case.window_too_short & case.narrowed_by(case.late).any(axis=1)

    def of_winner(flags: list[Bools]) -> Bools | bool:
        return bool(flags) and won & np.any(flags, axis=0)[np.arange(len(won)), case.leader]

    closed = {
        Gate.ONE_ARM: ~case.rivals.any(axis=1),
        Gate.WRONG_COUNTS: health.wrong_counts,
        Gate.MISSING_OUTCOMES: (losses == Grade.CERTAIN.value) | health.missing_outcomes,
        Gate.NO_REWARDS: case.delay is not None and case.delay.silent,
        Gate.LATE_REWARDS: undone_by(case.late) | gaining,
        Gate.CAPPED_REWARDS: undone_by(case.capped) & case.has_cap,
        Gate.NOT_PROVEN: ~claimed,
        Gate.MOVED_REWARDS: health.moved is not None and undone_by(health.moved),
        Gate.UNEVEN_LINKS: health.unlinked is not None and undone_by(health.unlinked),
        Gate.LOST_REPORTS: losses == Grade.UNPROVEN.value,
        Gate.REWARDS_STOPPED: health.rewards_stopped,
        Gate.SUSPECT_COUNTS: health.suspect_counts,
        Gate.UNEVEN_SILENCE: losses == Grade.AMBIGUOUS.value,
        Gate.GUARDRAIL_FAULT: of_winner([each.breached | each.faulty for each in guardrails]),
        Gate.GUARDRAIL_OPEN: of_winner([~each.held for each in guardrails]),
        Gate.TOO_BRIEF: won & (case.time_left > 0),
        Gate.FADING: won & (won.any() and case.fading.any(axis=1)),
        Gate.PATCHY: won & (won.any() and case.patchy.any(axis=1)),
    }
    gate = np.full(len(won), Gate.PASSED.value)
    for kind in sorted(closed, reverse=True):
        gate[np.broadcast_to(closed[kind], gate.shape)] = kind.value
    asked = gate > Gate.OUTDATED.value
    if only_to_pass:
        asked &= np.isin(gate, [kind.value for kind in (*_FAULTS, Gate.PASSED)])
    if asked.any() and (gaps := recent_gaps(np.flatnonzero(asked))) is not None:
        winner = np.where(won, case.tracker.running.cumsum()[case.leader] - 1, -1)
        gate[np.flatnonzero(asked)[_contradicted(gaps, winner[asked], margin)]] = (
            Gate.OUTDATED.value
        )
    return Ruling(gate, won, equivalent)


def clear_gaps(recent: Situation) -> Floats:
    """How far each arm is ahead of each other, with a chance of 90%: (runs, ahead, behind).

    `recent` rests on the rewards since a change. This is no valid test, so it may only withhold.
    """
    mean, error = mean_and_error(recent)
    spread = np.hypot(error[:, :, None], error[:, None])
    gaps: Floats = mean[:, :, None] - mean[:, None] - _NINETY_PERCENT * spread
    return gaps


def _contradicted(gaps: Floats, winner: Ints, margin: float | None) -> Bools:
    """Whether `clear_gaps` speak against each run's winner or, given -1, its equivalence."""
    behind = gaps.max(axis=1)
    overtaken = behind[np.arange(len(winner)), winner] > 0
    apart = behind.max(axis=1) > (margin or np.inf)
    contradicted: Bools = np.where(winner >= 0, overtaken, apart)
    return contradicted
