"""Show the policy only the arms on offer, as serving does. A guardrail pauses them run by run."""

from collections.abc import Iterator

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.policies import Situation, allocation, posterior
from liveband.sim.engine.job import Job


def allocate(job: Job, situation: Situation, paused: Bools | None) -> tuple[Floats, Ints]:
    """The chances of all arms (runs, arms), and the allocations' lifetimes."""
    policy, floor, warmup = job.settings.policy, job.settings.floor_in_force, job.settings.warmup

    def of(on_offer: Situation) -> tuple[Floats, Ints]:
        chances = allocation.allocate(policy, on_offer, floor=floor, warmup=warmup)
        return _widened(chances, on_offer), allocation.lifetime(policy, on_offer, warmup=warmup)

    if paused is None or not paused.any():
        return of(allocation.narrowed(situation, job.offered))
    chances, lifetimes = np.empty_like(situation.mean), np.empty(len(paused), dtype=np.int64)
    for runs, on_offer in _by_offer(job, situation, paused):
        chances[runs], lifetimes[runs] = of(on_offer)
    return chances, lifetimes


def belief(job: Job, situation: Situation, paused: Bools | None) -> Floats:
    """Each arm's chance of being the best of those on offer."""
    chances = np.empty_like(situation.mean)
    paused = np.zeros(chances.shape, dtype=bool) if paused is None else paused
    for runs, on_offer in _by_offer(job, situation, paused):
        chances[runs] = _widened(posterior.chance_of_best(on_offer), on_offer)
    return chances


def _by_offer(job: Job, situation: Situation, paused: Bools) -> Iterator[tuple[Bools, Situation]]:
    """Each group of runs that have paused the same arms, with its situation."""
    left = np.ones(len(paused), dtype=bool)
    while left.any():
        out = paused[left.argmax()]
        runs = (paused == out).all(axis=1)
        yield runs, allocation.narrowed(situation.of_runs(runs), np.flatnonzero(job.running & ~out))
        left &= ~runs


def _widened(values: Floats, on_offer: Situation) -> Floats:
    """From (runs, offered) to (runs, arms), with 0 for the other arms."""
    if len(on_offer.offered) == len(on_offer.arms):
        return values
    widened = np.zeros((len(values), len(on_offer.arms)))
    widened[:, on_offer.offered] = values
    return widened
