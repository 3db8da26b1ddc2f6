"""End each run at its verdict."""

import math

import numpy as np
from scipy.special import ndtri

from liveband.evidence import Bools, Floats, Ints, Sums
from liveband.inference.bounds import FIRST_REWARDS, from_first_rewards
from liveband.inference.sequential import Tracker
from liveband.policies.allocation import STALENESS
from liveband.sim.job import Job

_FEWEST_BETWEEN_LOOKS = 8
_DEVIATIONS = 5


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
    if world.silent and not cap and (default := job.settings.default_reward) is not None:
        low, high = min(low, default), max(high, default)
    return low - job.origin, high - job.origin


def _settling_time(job: Job) -> float:
    """How many seconds the verdict trails the traffic: it waits for the oldest silent decision."""
    world, window = job.world, job.settings.window
    if world.dropout.any() or world.reports != "all":
        return window
    if world.delay is None:
        return 0.0
    return min(window, float(world.delay.max()) * math.exp(3 * world.delay_spread))


class Referee:
    """Watches the runs with the tracker behind `Experiment.verdict`."""

    def __init__(self, job: Job, runs: int) -> None:
        self._job = job
        world, (low, high) = job.world, reward_bounds(job)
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
        self._lag = math.ceil(_settling_time(job) * world.per_second)
        self._open = np.ones(runs, dtype=bool)

    def longest(self, step: Ints) -> Ints:
        return np.maximum((step * STALENESS).astype(np.int64), _FEWEST_BETWEEN_LOOKS)

    def look(self, chances: Floats, judged: Sums, step: Ints) -> tuple[Bools, Ints, Ints]:
        """Which runs have just reached a verdict, their winners, and when they will know it."""
        job = self._job
        self._tracker.add(chances, *judged)
        winner = self._tracker.winner()
        decided = winner >= 0
        if job.margin:
            decided |= self._tracker.equivalent(job.margin)
        known_at = np.where(step % job.batch, job.world.horizon + 1, step)
        known_at += math.ceil(self._lag / job.batch) * job.batch
        decided &= self._open & (known_at <= job.world.horizon)
        self._open &= ~decided
        return decided, winner[decided], known_at[decided]

    def keep(self, rows: Bools) -> None:
        self._tracker.keep(rows)
        self._open = self._open[rows]
