"""End each run at its verdict."""

import dataclasses
import math
from collections import deque

import numpy as np
from scipy.special import ndtri

from liveband.estimators import Auto
from liveband.evidence.arrays import Bools, Floats, History, Ints, Sums
from liveband.inference import gates
from liveband.inference.sequential.cap import FIRST_REWARDS, from_first_rewards
from liveband.inference.sequential.tracker import Tracker
from liveband.policies import allocation
from liveband.sim.engine.feed import Feed, Judged
from liveband.sim.engine.job import Job

_FEWEST_BETWEEN_LOOKS = 8
_DEVIATIONS = 5
# A claim is a winner's index, -1 for equivalence, or this.
_NOTHING = -2


def reward_bounds(job: Job) -> tuple[float, float]:
    """The range of the rewards that a verdict counts, measured from the job's origin."""
    world, cap = job.world, job.settings.cap
    low, high = 0.0, 1.0
    if cap:
        low, high = -cap, cap
    elif world.order is not None:
        # Serving fixes the cap from the first orders. These are typical ones.
        typical = ndtri((np.arange(FIRST_REWARDS) + 0.5) / FIRST_REWARDS) - world.tail / 2
        orders = np.outer(world.order, np.exp(world.tail * typical)).ravel()
        high = from_first_rewards(orders, {}).high
    elif world.noise is not None:
        wander = math.hypot(world.spread, world.walk * math.sqrt(world.horizon))
        reach = _DEVIATIONS * math.hypot(world.noise.max(), wander)
        low, high = world.means.min() - reach, world.means.max() + reach
        if low == high:
            low, high = min(low, 0.0), max(high, 0.0) if high else 1.0  # rewards never vary
    if world.silent and not cap and (default := job.settings.default_reward) is not None:
        low, high = min(low, default), max(high, default)
    return low - job.origin, high - job.origin


def lag(job: Job) -> int:
    """How many steps the verdict trails the traffic: it waits for the oldest silent decision."""
    world, seconds = job.world, job.settings.window
    if not world.dropout.any() and world.reports == "all":
        median = 0.0 if world.delay is None else float(world.delay.max())
        seconds = min(seconds, median * math.exp(3 * world.delay_spread))
    return math.ceil(seconds * world.per_second)


class Referee:
    """Watches the runs with the tracker and the rules behind `Experiment.verdict`."""

    def __init__(self, job: Job, runs: int) -> None:
        self._job = job
        world, settings, (low, high) = job.world, job.settings, reward_bounds(job)
        start = 0.0 if world.noise is None else (low + high) / 2
        self._tracker = Tracker(
            runs,
            world.arms,
            alpha=job.alpha,
            low=low,
            high=high,
            start=start,
            minimise=job.sign < 0,
        )
        self._to_cap = np.full(runs, 0 if settings.binary or settings.cap else FIRST_REWARDS, float)
        self._lag = lag(job)
        # The claims in force, then those that wait for their outcomes, each with its step.
        self._claims = deque([(0, np.full(runs, _NOTHING))])

    def longest(self, step: Ints) -> Ints:
        return np.maximum((step * allocation.STALENESS).astype(np.int64), _FEWEST_BETWEEN_LOOKS)

    def look(
        self, chances: Floats, pulls: Floats, judged: Judged, step: Ints, feed: Feed
    ) -> tuple[Bools, Ints]:
        """Which runs have a verdict now, and their winners."""
        self._take_in(chances, pulls, judged)
        # A claim may wait for its outcomes, so it meets the last gate when it falls due, below.
        gate, winner = gates.rule(self._tracker, self._job.margin, has_cap=self._to_cap <= 0)
        claim = np.where(gate == gates.Gate.PASSED, winner, _NOTHING)
        if self._lag:
            claim = self._delayed(claim, int(step[0]))
        decided = (claim != _NOTHING) & (step % self._job.batch == 0)
        if decided.any():
            rows = np.flatnonzero(decided)
            decided[rows] = ~self._outdated(_of_runs(feed.history(), rows), claim[rows])
        return decided, claim[decided]

    def keep(self, rows: Bools) -> None:
        self._tracker.keep(rows)
        self._to_cap = self._to_cap[rows]
        self._claims = deque((step, claim[rows]) for step, claim in self._claims)

    def _take_in(self, chances: Floats, pulls: Floats, judged: Judged) -> None:
        if late := judged.late:
            instead: Floats | float | None = self._job.settings.default_reward
            if instead is None:
                instead = self._tracker.baseline[:, None, None] + self._job.origin
            none = np.zeros_like(late.count)
            self._tracker.add(late.chances, none, none, none, late.total - instead * late.count)
        eligible = pulls if self._job.settings.default_reward is None else None
        self._tracker.add(chances, *judged.counted, judged.beyond_cap, eligible)
        self._to_cap -= judged.telling

    def _delayed(self, claim: Ints, step: int) -> Ints:
        """The claims of `lag` steps ago. Wherever there is a lag, the runs share one clock."""
        claims = self._claims
        if (claim != claims[-1][1]).any():
            claims.append((step, claim))
        while len(claims) > 1 and claims[1][0] + self._lag <= step:
            claims.popleft()
        return claims[0][1]

    def _outdated(self, history: History, claim: Ints) -> Bools:
        settings, evidence = self._job.settings, Auto().evidence(history)
        if evidence.restarted is None:
            return np.zeros(len(claim), dtype=bool)
        recent = allocation.situation(
            evidence,
            decisions=history.decisions.sum(axis=1),
            waiting=np.zeros_like(evidence.weight),
            arms=settings.arms,
            offered=np.arange(len(settings.arms)),
            binary=settings.binary,
            goal=settings.goal,
        )
        contradicted = gates.outdated(gates.clear_gaps(recent), claim, self._job.margin)
        return contradicted & evidence.restarted


def _of_runs(history: History, rows: Ints) -> History:
    """What Auto reads of some runs."""
    return dataclasses.replace(
        history,
        sums=Sums(*(values[rows] for values in history.sums)),
        decisions=history.decisions[rows],
        unsettled=None if history.unsettled is None else history.unsettled[rows],
        wants_doubt=False,
    )
