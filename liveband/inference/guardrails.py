"""Whether each arm stays within a guardrail: at most so much worse than the control.

The rule is that of Schultzberg, Ankargren and Frånberg (2024), "Risk-aware product decisions in
A/B tests with multiple metrics". To ship, an arm must hold every guardrail, so a bad one gets
through only if the test of the one that it breaks errs: those tests share no risk. Any one breach
pauses an arm, so the tests for a breach do.
"""

from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Bools, Floats
from liveband.inference.case import Case, erases, evident
from liveband.policies.base import Needs

# An arm is paused with nobody there to choose a risk, so it is the usual one.
PAUSING_ALPHA = 0.05
# This share of it goes to harm that began late, split among the blocks at which it can have begun.
_FOR_LATE_HARM, _BLOCKS = 0.2, 400
# To keep an arm from shipping, late harm need only be this unlikely by chance, at each block.
_SUSPECT = 0.01
# However long the history, harm goes unseen for no more decisions or seconds than these.
MOST_DECISIONS, MOST_SECONDS = 2_000, 60.0


class Standing(NamedTuple):
    """Shapes are (runs, arms). The control holds every guardrail."""

    held: Bools
    breached: Bools
    faulty: Bools  # waiting would not show that it is held

    @property
    def open(self) -> Bools:
        return ~(self.held | self.breached)


def standing(case: Case, limit: float, alpha: float, guardrails: int) -> Standing:
    """`case` is of the guarded metric, which is one of so many `guardrails`."""
    tracker, rivals = case.tracker, max(case.tracker.pairs.arms - 1, 1)
    control = np.zeros(len(tracker.decisions), np.int64)
    late, capped = case.late_against(control), case.capped_against(control)
    is_control = np.arange(tracker.pairs.arms) == 0
    heard = np.c_[case.has_cap & ~(np.False_ if case.delay is None else case.delay.silent)]

    def proven(side: float, level: float) -> tuple[Bools, Bools]:
        """That arms are beyond the limit (1) or within it (-1); and would be but for a setting."""
        found = tracker.beyond(limit, level)
        lead = side * found.difference
        by_lateness, by_cap = (
            np.False_ if shift is None else erases(lead, found, shift, side * tracker.sign)
            for shift in (late, capped)
        )
        too_short = case.window_too_short[:, None]
        if late is not None:
            # Nothing bounds what is still to come for an arm that keeps moving after the window.
            by_lateness = by_lateness | (too_short & evident(late, side * tracker.sign))
        shown = (lead > found.radius) & heard & ~is_control
        return shown & ~(by_cap | by_lateness), shown & (by_cap | (by_lateness & too_short))

    held, hidden = proven(-1.0, alpha / rivals)
    held &= ~tracker.lately_beyond(limit, _SUSPECT)
    if case.delay is not None:  # more traffic is no help where most values miss the window
        mostly_late = (case.delay.late.proven & (case.delay.late.share > 0.5)).any(
            axis=1, keepdims=True
        )
        hidden |= mostly_late & ~held & ~is_control
    level = PAUSING_ALPHA / (rivals * guardrails)
    breached = proven(1.0, level * (1 - _FOR_LATE_HARM))[0]
    lately = tracker.lately_beyond(limit, level * _FOR_LATE_HARM / _BLOCKS) & heard & ~is_control
    for shift in (late, capped):
        if shift is not None:  # what is left out may be just what a recent stretch lacks
            lately &= tracker.sign * shift.amount <= shift.error
    breached |= lately
    return Standing(held | is_control, breached, hidden)


def lacking(case: Case, limit: float, alpha: float) -> Floats:
    """About how many more decisions of each arm and of the control would settle its guardrail."""
    tracker, level = case.tracker, alpha / max(case.tracker.pairs.arms - 1, 1)
    overlap = np.maximum(tracker.beyond(limit, level).overlap, 1.0)
    return (tracker.growth_to_settle(limit, level) - 1) * overlap


def needs(of_reward: Needs, still_open: Bools, running: Bools) -> Needs:
    """A beaten control keeps its traffic while an arm that may yet win has an open guardrail."""
    guarding = np.zeros_like(of_reward.need)
    guarding[:, 0] = (still_open & running & (of_reward.need > 0)).any(axis=1)
    return of_reward._replace(guarding=guarding)
