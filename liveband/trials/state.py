"""Where a trial stands: its patients, and what its looks have decided."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints, Sums
from liveband.inference.trial.rules import LEAST_REPORTED, Drop, Rules
from liveband.serving.handle import Handle, View
from liveband.store import trials
from liveband.store.catalog import Heads
from liveband.store.database import Session
from liveband.trials import roster
from liveband.trials.roster import Roster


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
        """The arms that are still compared. A paused one is; it only gets no patients."""
        active: Bools = self.dropped == Drop.KEPT
        active[0, list(self.view.config.lineup.retired)] = False
        return active

    def status_of(self, place: int) -> str:
        return self.view.config.lineup.status_of(place) if self.active[0, place] else "retired"

    @cached_property
    def offered(self) -> Bools:
        return self.active & np.isin(np.arange(self.arms), self.view.offered)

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

    def sums(self, patients: slice | Bools) -> tuple[Sums, float]:
        """Over the outcomes of some patients, and the origin from which they are measured."""
        outcomes = self.roster.outcomes[patients]
        known = ~np.isnan(outcomes)
        outcomes, arm = outcomes[known], self.roster.arms[patients][known]
        origin = 0.0 if self.rules.binary or not len(outcomes) else float(outcomes[0])
        powers = ((outcomes - origin) ** power for power in range(3))
        return Sums(*(np.bincount(arm, p, self.arms)[None].astype(float) for p in powers)), origin

    def shares(self, enrolled: int) -> Floats:
        """Each arm's chance of the patient who follows `enrolled` others, shape (arms,)."""
        best = np.ones((1, self.arms))
        if self.rules.weights is None and not self.rules.trial.looks:
            settled = np.arange(len(self.roster)) < self.settled
            recent = self.followed_up & ~settled
            usable = self.followed_up if self.mostly_reported(recent) else settled
            if self.mostly_reported(usable):
                best = self.rules.best(self.sums(usable)[0], self.active)
        elif self.look and len(self.look["arms"]) == self.arms:  # a new arm has no chance yet
            best[0] = [row["chance_after_drops"] for row in self.look["arms"]]
        return self.rules.shares(best, self.offered, enrolled)[0]  # type: ignore[no-any-return]

    @property
    def closed_because(self) -> str | None:
        sizes, lineup = self.rules.trial.sizes, self.view.config.lineup
        if self.status != "continue":
            return "it has ended; see its verdict"
        if lineup.status != "open":
            return "it is closed; reopen it, with a reason"
        if sizes and len(self.roster) >= sizes[-1]:
            return f"it has all its {sizes[-1]:,} patients"
        if not self.offered.any():
            return "no arm that this process declared is open to patients"
        return None
