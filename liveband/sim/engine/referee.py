"""Ask for the verdict as runs go on: to end them, and to tell `balanced` where it stands."""

import dataclasses

import numpy as np

from liveband.estimators import Auto
from liveband.evidence.arrays import Bools, Evidence, Floats, History, Ints, Sums
from liveband.inference import gates, guardrails
from liveband.inference.case import LOOK_AGAIN, Case, keeps_needs
from liveband.policies import Situation, allocation
from liveband.policies.base import Needs
from liveband.sim.engine.feed import Feed
from liveband.sim.engine.guards import Guards
from liveband.sim.engine.job import Job

_FEWEST_BETWEEN_LOOKS = 8


class Referee:
    def __init__(self, job: Job, runs: int, guards: Guards | None) -> None:
        self._job, self._guards = job, guards
        self.needs: Needs | None = None
        # Serving counts rows, and a decision that is reported makes two.
        self._rows_a_step = 1 + (job.world.reports == "all")
        self._next_stop = 0
        self._due = np.full(runs, LOOK_AGAIN.after(0))

    def longest(self, step: Ints) -> Ints | int:
        """The most decisions before the next look at whether to stop."""
        if not self._job.stop:
            return self._job.world.horizon
        # With delay a look goes through the whole history again, so there are fewer.
        share = LOOK_AGAIN.share if self._job.one_by_one else allocation.STALENESS
        return np.maximum((step * share).astype(np.int64), _FEWEST_BETWEEN_LOOKS)

    def look(
        self, feed: Feed, evidence: Evidence, step: Ints, pulls: Floats
    ) -> tuple[Case, gates.Ruling] | None:
        """Update `needs` if that is due. If runs may stop now, give the ruling."""
        job, rows = self._job, step * self._rows_a_step
        ended = step.max() == job.world.horizon
        if step[0] % job.batch and not ended:
            return None
        steers = keeps_needs(job.settings) and bool((rows >= self._due).any())
        stops = bool(job.stop) and (ended or not job.one_by_one or step[0] >= self._next_stop)
        if not (steers or stops):
            return None
        case, guards = feed.case(step), self._guards
        if guards:
            case.tracker.paused = guards.paused.T
        if steers:
            counted = pulls.T if case.totals is None else case.settled_decisions
            need = np.asfortranarray(case.needs())  # like the arrays that it will meet
            self.needs = Needs(need, pulls.T - counted, np.zeros_like(counted))
            if guards:
                self.needs.need[guards.paused] = 0.0
                self.needs = guardrails.needs(self.needs, guards.still_open, job.running)
            self._due = rows + LOOK_AGAIN.after(rows)
        if not stops:
            return None
        self._next_stop = int(np.min(step + self.longest(step)))
        return case, gates.rule(
            case,
            job.margin,
            gates.Health(),
            lambda runs: self._gaps(feed, evidence, pulls, runs),
            guards.standings if guards else (),
            only_to_pass=True,
        )

    def keep(self, rows: Bools) -> None:
        self._due = self._due[rows]
        self.needs = self.needs and Needs(*(values[rows] for values in self.needs))

    def _gaps(self, feed: Feed, evidence: Evidence, pulls: Floats, runs: Ints) -> Floats | None:
        """As in serving, they rest on Auto's evidence, which the policy may already have had."""
        job = self._job
        if isinstance(job.settings.estimator, Auto):
            evidence = evidence.of_runs(runs)
        else:
            evidence = under_auto(feed.history(), runs)
        if (restarted := evidence.restarted) is None:
            return None
        if self._guards:  # a paused arm overtakes nobody
            restarted = restarted[:, None] & ~self._guards.paused[runs]
        gaps = gates.clear_gaps(situation_of(job, evidence, pulls.T[runs]))
        counts = restarted.reshape(len(runs), -1, 1) & job.running & job.running[:, None]
        return np.where(counts, gaps, -np.inf)


def under_auto(history: History, runs: Ints) -> Evidence:
    """What Auto makes of some runs."""
    history = dataclasses.replace(
        history,
        sums=Sums(*(values[runs] for values in history.sums)),
        decisions=history.decisions[runs],
        unsettled=None if history.unsettled is None else history.unsettled[runs],
    )
    return Auto().evidence(history)


def situation_of(job: Job, evidence: Evidence, decisions: Floats) -> Situation:
    """For comparing all arms' posteriors, which take no notice of waiting decisions."""
    return job.settings.situation(evidence, decisions, np.zeros_like(evidence.weight))
