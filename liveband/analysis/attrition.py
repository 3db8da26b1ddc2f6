"""Find outcomes that are missing unevenly between arms.

More silence in one arm need not be a fault: where failures go unreported, all or some of them, it
just marks the worse arm. But then every arm reports the same share of its failures. So unless
silence has no meaning (`default_reward=None`), that share must differ too.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from liveband.analysis.blocks import Block
from liveband.evidence.arrays import Bools, Ints
from liveband.inference.sequential.tracker import Contrasts, Tracker
from liveband.serving.snapshot import Snapshot
from liveband.store.reader import Page

_ALPHA = 0.01
# An arm that is never silent shows the service's habit once it has reported this many failures.
_FAILURES = 5
# An interval that reaches this far says little about a share.
_VAGUE = 0.3


class Grade(IntEnum):
    # Where failures are rare, lost reports make a false winner sooner than they can be proven.
    UNPROVEN = 1  # delays a verdict, but raises no alarm
    AMBIGUOUS = 2  # the silence could be a true outcome: a warning
    CERTAIN = 3


class Uneven(NamedTuple):
    grade: Grade
    arms: tuple[int, int]  # the one that misses more comes first
    missing: tuple[float, float]  # their shares of closed windows without a reward


class Attrition:
    """Compares how often the arms' closed windows have a reward."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._settings = snapshot.config.settings
        arms = len(self._settings.arms)
        self._of_all, self._of_failures = (
            Tracker(1, arms, alpha=_ALPHA, start=1.0, minimise=True) for _ in range(2)
        )
        self._closed, self._silent, self._failures = np.zeros((3, arms))

    def add(self, page: Page, blocks: list[Block]) -> None:
        snapshot = self._snapshot
        closed = page.allocated & ~page.later_than(snapshot.known_through - self._settings.window)
        if snapshot.rewarded == snapshot.count or not closed.any():
            return
        default, reported = self._settings.default_reward, closed & ~np.isnan(page.whole)
        if default is not None:
            reported &= page.reported
        failed = closed & (page.whole == (np.nan if default is None else default))
        told = failed & reported
        for block in blocks:
            counts, reports, failures = (block.sums(rows) for rows in (closed, reported, told))
            self._closed += counts.sum(axis=0)
            self._silent += (counts - reports).sum(axis=0)
            self._failures += failures.sum(axis=0)
            self._of_all.add(block.chances, counts, reports, reports)
            if self._failures.any():
                sums = block.sums(failed), failures, failures
                self._of_failures.add(block.chances, *sums, eligible=counts)

    def uneven(self, among: Sequence[int]) -> Uneven | None:
        """The clearest case among these arms, if there is any."""
        missing = (self._silent / np.maximum(self._closed, 1)).tolist()
        found = [
            Uneven(Grade(grades[other]), (arm, other), (missing[arm], missing[other]))
            for arm in among
            for grades in [self._grades(arm)]
            for other in np.intersect1d(np.flatnonzero(grades), among).tolist()
        ]
        return max(found, key=lambda u: (u.grade, u.missing[0] - u.missing[1]), default=None)

    def _grades(self, arm: int) -> Ints:
        """The grade of this arm's silence, set against each other arm's; 0 for no fault."""
        closed, silent, failures = self._closed, self._silent, self._failures
        earned = closed[arm] - silent[arm] - failures[arm]
        # A handful that is lost in the noise of the arm's rewards biases nothing.
        if silent[arm] <= np.sqrt(earned) / 4:
            return np.zeros(len(closed), dtype=np.int64)
        fuller = self._of_all.beaten_by(arm)[0]
        if self._settings.default_reward is None:
            return np.where(fuller, Grade.CERTAIN, 0)
        never_silent = (silent == 0) & (failures >= _FAILURES)
        proven = fuller & (self._of_failures.beaten_by(arm)[0] | never_silent)
        of_all, of_failures = self._of_all.against(arm), self._of_failures.against(arm)
        # With few failures to go by, a service that reports many of them is taken to mean all.
        gap = of_failures.difference[0]
        presumed = (gap - of_failures.low[0] > _VAGUE) & (gap > 0) & (failures > silent / 2)
        likely = _leaning(of_all) & (presumed | (_leaning(of_failures) & (gap > _VAGUE / 2)))
        # An arm that reports only its conversions may have lost nothing.
        comparable = (failures > 0) & (failures[arm] > 0 or earned == 0)
        # A number from nearly everyone looks like a measurement, and not like a purchase.
        measured = (failures == 0) & (silent + 1 < closed / 100) & (not self._settings.binary)
        cases = {
            Grade.CERTAIN: proven & comparable & (silent < closed / 2),
            Grade.AMBIGUOUS: proven | (fuller & measured),
            Grade.UNPROVEN: likely & (failures > 0) & (silent < closed / 2),
        }
        return np.select(list(cases.values()), list(cases))


def _leaning(contrasts: Contrasts) -> Bools:
    """Which arms seem to report more than the reference, by some one and a half standard errors."""
    gap, proof = contrasts.difference[0], (contrasts.difference - contrasts.low)[0]
    return np.asarray(gap > 0.4 * proof)
