"""Where a trial stands: its patients, and what its looks have decided."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints, Sums
from liveband.inference.trial.analysis import LEAST_REPORTED, Belief, unevenly_missing
from liveband.inference.trial.hazards import Followed
from liveband.inference.trial.rules import Drop, Rules
from liveband.serving.handle import Handle, View
from liveband.store import trials
from liveband.store.catalog import Heads
from liveband.store.database import Session
from liveband.trials import roster
from liveband.trials.roster import Roster

# Without looks, an adjusted trial keeps its shares for so many patients, who can then be compared.
# A period costs one patient's worth of information, so this loses 5%.
_SHORTEST_PERIOD = 20


@dataclass(frozen=True)
class State:
    """Arrays by arm have the shape (1, arms), as the rules expect."""

    view: View
    heads: Heads
    roster: Roster
    look: dict[str, Any] | None  # the log's record of the latest look, which sums up all before
    now: float

    @classmethod
    def read(cls, handle: Handle, session: Session) -> "State":
        view, heads, patients = roster.read(handle, session)
        look = trials.latest(session, view.id, "look")
        return cls(view, heads, patients, look, float(handle.clock()))

    @cached_property
    def rules(self) -> Rules:
        return Rules.of(self.view.config.settings)

    @property
    def arms(self) -> int:
        return len(self.view.names)

    @property
    def status(self) -> str:
        return str(self.look["status"]) if self.look else "continue"

    @property
    def analysed(self) -> int:
        """The patients of the latest look."""
        return int(self.look["patients"]) if self.look else 0

    @cached_property
    def dropped(self) -> Ints:
        dropped = np.full((1, self.arms), Drop.KEPT)
        for place, row in enumerate(self.look["arms"] if self.look else ()):
            dropped[0, place] = Drop[(row["dropped"] or "kept").upper()]
        return dropped

    @cached_property
    def active(self) -> Bools:
        """The arms that are neither dropped nor retired."""
        active: Bools = self.dropped == Drop.KEPT
        active[0, list(self.view.config.lineup.retired)] = False
        return active

    @cached_property
    def paused(self) -> Bools:
        return np.isin(np.arange(self.arms), list(self.view.config.lineup.paused))[None]

    @cached_property
    def compared(self) -> Bools:
        return self.rules.compared(self.active, self.paused)

    def status_of(self, place: int) -> str:
        return self.view.config.lineup.status_of(place) if self.active[0, place] else "retired"

    @cached_property
    def offered(self) -> Bools:
        return self.active & [place in self.view.offered for place in range(self.arms)]

    @cached_property
    def followed_up(self) -> Bools:
        """For each patient, whether their follow-up has ended."""
        return self.roster.times + self.rules.trial.follow_up_seconds <= self.now

    @cached_property
    def settled(self) -> int:
        """How many of the first patients have ended follow-up, with an outcome or past grace.

        Deaths are reported before survivals, so the outcomes of later patients are a biased lot.
        """
        trial, patients = self.rules.trial, self.roster
        waits = trial.follow_up_seconds + np.isnan(patients.outcomes) * trial.grace_seconds
        return int(np.append(patients.times + waits > self.now, True).argmax())

    def mostly_reported(self, patients: slice | Bools) -> bool:
        known = ~np.isnan(self.roster.outcomes[patients])
        return bool(np.count_nonzero(known) >= LEAST_REPORTED * len(known))

    def unevenly_missing(self, size: int) -> bool:
        """Among the first `size` patients."""
        arms, known = self.roster.arms[:size], ~np.isnan(self.roster.outcomes[:size])
        patients, outcomes = (np.bincount(a, None, self.arms)[None] for a in (arms, arms[known]))
        among = self.compared if self.status == "continue" else np.ones_like(self.active)
        return bool(unevenly_missing(patients, outcomes, among)[0])

    def cells(self, patients: slice | Bools) -> tuple[Sums, float]:
        """Sums of the shape (1, cells, arms), and the origin from which outcomes are measured."""
        rows, cell = self._with_outcomes(patients)
        outcomes, count = self.roster.outcomes[rows], (cell.max(initial=0) + 1) * self.arms
        origin = 0.0 if self.rules.analysis.binary or not len(outcomes) else float(outcomes[0])
        place, values = cell * self.arms + self.roster.arms[rows], outcomes - origin
        sums = [np.bincount(place, power, count) for power in (None, values, values * values)]
        return Sums(*np.array(sums, dtype=float).reshape(3, 1, -1, self.arms)), origin

    def sums(self, patients: slice | Bools) -> tuple[Sums, float]:
        cells, origin = self.cells(patients)
        return Sums(*np.sum(cells, axis=2)), origin

    def followed(self, patients: slice | Bools) -> Followed:
        """An event after the end of follow-up shows that there was none within it."""
        (rows, cell), roster = self._with_outcomes(patients), self.roster
        time = (roster.dated - roster.times)[rows] / self.rules.trial.follow_up_seconds
        event = (roster.outcomes[rows] == 1) & (time <= 1)
        return Followed(np.zeros_like(cell), cell, roster.arms[rows], time.clip(0, 1), event)

    def belief(self, patients: slice | Bools) -> Belief:
        analysis = self.rules.analysis
        if analysis.timed:
            return analysis.belief_from_times(self.followed(patients), 1, self.arms)
        cells, origin = self.cells(patients)
        return analysis.belief(analysis.tally(cells), origin)

    def _with_outcomes(self, patients: slice | Bools) -> tuple[Ints, Ints]:
        """The places of those who have an outcome, and their cells."""
        rows = np.arange(len(self.roster))[patients]
        rows = rows[~np.isnan(self.roster.outcomes[rows])]
        if not self.rules.analysis.adjusted:
            return rows, np.zeros_like(rows)
        return rows, self.roster.cells[rows]

    def shares(self, enrolled: int) -> Floats:
        """Each arm's chance of the patient who follows `enrolled` others, shape (arms,)."""
        best = np.ones((1, self.arms))
        if self.rules.weights is None and not self.rules.trial.looks:
            if (kept := self._young_period()) is not None:
                return kept
            settled = np.arange(len(self.roster)) < self.settled
            recent = self.followed_up & ~settled
            usable = self.followed_up if self.mostly_reported(recent) else settled
            if self.mostly_reported(usable):
                best = self.rules.best(self.belief(usable), self.compared)
        elif self.look and len(self.look["arms"]) == self.arms:  # a new arm has no chance yet
            best[0] = [row["chance_after_drops"] for row in self.look["arms"]]
        return self.rules.shares(best, self.offered, enrolled)[0]  # type: ignore[no-any-return]

    def _young_period(self) -> Floats | None:
        """The shares in force, if too few patients have had them for them to move yet."""
        if not (self.rules.analysis.adjusted and self.heads.chances):
            return None
        young = self.roster.in_period < _SHORTEST_PERIOD
        shares = np.frombuffer(self.heads.chances, "<f8")
        same_arms = np.array_equal(shares > 0, self.offered[0])
        return shares if young and same_arms else None

    @property
    def starts_period(self) -> bool:
        """Whether nobody has enrolled since a look. Each begins a period, as new shares do."""
        return self.look is not None and self.look["enrolled"] == len(self.roster)

    @property
    def enrolment_over(self) -> bool:
        return self.status != "continue" or self.view.config.lineup.closed

    @cached_property
    def complete(self) -> bool:
        """Whether the time for the final analysis has come."""
        everyone = self.settled == len(self.roster) > 0
        return self.enrolment_over and everyone and self.mostly_reported(slice(None))

    @property
    def closed_because(self) -> str | None:
        sizes, lineup = self.rules.trial.sizes, self.view.config.lineup
        if self.status != "continue":
            return "it has ended; see its verdict"
        if lineup.status != "open":
            return "it is closed; reopen it, with a reason"
        if sizes and len(self.roster) >= sizes[-1]:
            return f"it has all its {sizes[-1]:,} patients"
        # A look may have dropped the only arm that is not paused. Refusing only then would tell.
        may_be_dropped = self.look and self.arms > 2 and len(self.view.offered) == 1
        if may_be_dropped or not self.offered.any():
            return "too few of the arms that this process declared are open to patients"
        return None
