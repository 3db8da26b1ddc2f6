"""The run loop: the live estimator and policy, vectorised across the runs of one chunk.

Each run has its own clock. An allocation stands for as many decisions as serving would cache
it, and those decisions are drawn together, or in a few stretches if the true means move meanwhile.
"""

import math
from collections.abc import Callable

import numpy as np

from liveband.estimators import Auto
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.case import Case
from liveband.inference.gates import Gate, Ruling
from liveband.policies import Situation, allocation
from liveband.policies.scores import highest
from liveband.sim.engine import offers
from liveband.sim.engine.context_feed import ContextFeed
from liveband.sim.engine.curves import Curves
from liveband.sim.engine.delayed_feed import DelayedFeed
from liveband.sim.engine.feed import Feed, Known
from liveband.sim.engine.guards import Guards
from liveband.sim.engine.job import Chunk, Job
from liveband.sim.engine.prompt_feed import PromptFeed
from liveband.sim.engine.referee import Referee, situation_of, under_auto
from liveband.sim.runs import Ends
from liveband.sim.world.truth import Truth


def run_chunk(chunk: Chunk, tell: Callable[[float], None] | None = None) -> tuple[Ends, Curves]:
    """`tell` hears the share of the chunk that is done."""
    # Once it has freed one large block, glibc reuses the memory of temporary arrays instead of
    # handing it back and faulting it in again, which took up to half of the time.
    np.empty(3_000_000)
    job, settings, world = chunk.job, chunk.job.settings, chunk.job.world
    runs, rng = len(chunk.offset), np.random.default_rng(chunk.seed)
    truth = Truth(world, chunk.offset, job.sign, rng)
    feed = _feed(job, truth, runs, rng)
    guards = Guards(job, runs, rng) if job.metrics else None
    referee = Referee(job, runs, guards) if job.refereed else None
    curves = Curves(world.horizon, world.arms)
    ends = Ends(
        regret=np.zeros(runs),
        regret_of_arms=np.zeros((runs, world.arms)),
        reward=np.zeros(runs),
        optimal=np.zeros(runs),
        pulls=np.zeros((runs, world.arms), dtype=np.int64),
        certainty=np.zeros(runs),
        decided=np.zeros(runs, dtype=bool),
        winner=np.full(runs, -1),
        right=np.zeros(runs, dtype=bool),
        action=np.full(runs, "wait"),
        best=np.zeros(runs, dtype=np.int64),
        lift=np.full((runs, world.arms), np.nan),
        stopped_at=np.full(runs, world.horizon),
        paused=np.zeros((runs, world.arms), dtype=bool),
        harmful=np.zeros((runs, world.arms), dtype=bool),
        metric_lift=np.zeros((runs, len(job.metrics), world.arms)),
    )
    # These cover the runs under way.
    live, step = np.arange(runs), np.zeros(runs, dtype=np.int64)
    sums, pulls = np.zeros((3, runs)), np.zeros((world.arms, runs))
    situation = _situation(job, feed.known(step), pulls)

    while len(live):
        chances, size = offers.allocate(job, situation, guards.paused if guards else None)
        size = _standing(job, step, size)
        if isinstance(feed, ContextFeed):
            size = feed.standing(size)
        size = np.minimum(size, world.horizon - step)
        size = np.minimum(size, min(feed.longest, truth.longest()))
        if referee:
            size = np.minimum(size, referee.longest(step))
        if guards:
            size = np.minimum(size, guards.longest(step))
        if feed.lockstep:
            size = _in_step(job, step, size)

        end = step + size
        while (size := _while_level(job, step, end)).any():
            span = truth.advance(step, size)
            count, gained = feed.draw(chances, span, step, size)
            curves.add(step, size, gained, count)
            if guards:
                guards.add(chances, count, step, size)
            step = step + size
            sums += gained
            pulls += count.T
        if guards:
            guards.look(step)

        known = feed.known(step)
        situation = _situation(job, known, pulls)
        going = step < world.horizon
        # A draw's few visitors do not show which single arm is the best.
        best = highest(-truth.regret_of_arms(step)).astype(float) if world.contexts else span.best
        if referee and (looked := referee.look(feed, known.evidence, step, pulls)):
            going &= looked[1].gate != Gate.PASSED.value
            if guards:
                going &= looked[1].actions(looked[0]) != "stop"
                best = highest(np.where(guards.harmful, -np.inf, job.sign * span.mean)) * 1.0
            _note_verdicts(ends, live, ~going, *looked, best)
        situation.needs = referee.needs if referee else None
        if not going.all():
            rows = live[~going]
            steps, (reward, optimal, regret) = step[~going], sums[:, ~going]
            ends.stopped_at[rows], ends.pulls[rows] = steps, pulls.T[~going]
            ends.reward[rows], ends.optimal[rows] = reward + job.origin * steps, optimal / steps
            ends.regret[rows] = np.maximum(regret, 0.0)
            ends.regret_of_arms[rows] = truth.regret_of_arms(step)[~going]
            paused = guards.paused[~going] if guards else None
            belief = offers.belief(job, situation.of_runs(~going), paused)
            ends.certainty[rows] = (belief * best[~going]).sum(axis=1)
            if job.bucketed and not isinstance(settings.estimator, Auto):
                recent = under_auto(feed.history(), np.flatnonzero(~going))
                belief = offers.belief(job, situation_of(job, recent, pulls.T[~going]), paused)
            ends.best[rows] = np.where(
                ends.winner[rows] < 0, belief.argmax(axis=1), ends.winner[rows]
            )
            if guards:
                ends.paused[rows], ends.harmful[rows] = (
                    guards.paused[~going],
                    guards.harmful[~going],
                )
                ends.metric_lift[rows] = guards.lifts(step)[~going]
            live, step, situation = live[going], step[going], situation.of_runs(going)
            sums, pulls = sums.compress(going, axis=1), pulls.compress(going, axis=1)
            for part in (truth, feed, referee, guards):
                if part:
                    part.keep(going)
        if tell:
            tell(1 - (world.horizon * len(live) - step.sum()) / (world.horizon * runs))
    return ends, curves


def _feed(job: Job, truth: Truth, runs: int, rng: np.random.Generator) -> Feed:
    if job.personalises:
        return ContextFeed(job, truth, runs, rng)
    return DelayedFeed(job, truth, runs, rng) if job.one_by_one else PromptFeed(job, runs, rng)


def _note_verdicts(
    ends: Ends, live: Ints, ending: Bools, case: Case, ruling: Ruling, truly_best: Floats
) -> None:
    if not ending.any():
        return
    rows, passed = live[ending], ruling.gate == Gate.PASSED.value
    winner = np.where(passed & ruling.won, case.leader, -1)
    actions = ruling.actions(case)[ending]
    ends.decided[rows], ends.winner[rows] = np.isin(actions, ("ship", "stop")), winner[ending]
    ends.right[rows] = ((winner >= 0) & _alone_best(truly_best, winner))[ending]
    ends.action[rows], ends.lift[rows] = (
        actions,
        case.tracker.lifts()[0][ending],
    )


def _situation(job: Job, known: Known, pulls: Floats) -> Situation:
    return job.settings.situation(
        known.evidence, pulls.T, known.waiting, state=known.state, implicit=known.implicit
    )


def _standing(job: Job, step: Ints, size: Ints) -> Ints:
    """For how many decisions the allocation stands, given its lifetime by the caching rule."""
    policy, warmup, world = job.settings.policy, job.settings.warmup, job.world
    if policy.counts_decisions or (job.batch == 1 and world.delay is None):
        return size
    # Nothing is learnt within a batch, and little within a fiftieth of a short delay.
    blind = job.batch - step % job.batch
    if world.delay is not None:
        short = world.delay.min() * math.exp(-world.delay_spread) * world.per_second
        blind = np.maximum(blind, int(min(short * allocation.STALENESS, world.horizon)))
    return np.where(step < warmup, size, np.maximum(size, blind))


def _while_level(job: Job, step: Ints, end: Ints) -> Ints:
    """The decisions before `end` or before the means have moved. A run that is there has 0."""
    if job.ends is not None and len(job.ends) > 1:
        end = np.minimum(end, job.ends[job.ends[:-1].searchsorted(step, "right")])
    return end - step


def _in_step(job: Job, step: Ints, size: Ints) -> Ints:
    """One size for all runs, shortened to end where a batch ends."""
    shortest = size.min()
    whole_batches = (step[0] + shortest) // job.batch * job.batch - step[0]
    return np.full(len(size), whole_batches if whole_batches > 0 else shortest)


def _alone_best(best: Floats, arm: Ints) -> Bools:
    result: Bools = 2 * best[np.arange(len(arm)), arm] > best.sum(axis=1)
    return result
