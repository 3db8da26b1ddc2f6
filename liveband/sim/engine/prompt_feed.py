"""Rewards that are all reported at once, or at the end of their batch. Only sums are drawn."""

import numpy as np

from liveband.evidence.arrays import Bools, Floats, History, Ints
from liveband.inference.case import Case
from liveband.policies import Feedback
from liveband.sim.engine import rewards
from liveband.sim.engine.books import PromptBook
from liveband.sim.engine.cuts import Cuts
from liveband.sim.engine.feed import Drawn, Known
from liveband.sim.engine.job import Job
from liveband.sim.world.truth import Span

# A draw's rewards fade alike, so it may span only this share of the estimator's reach.
_SHARE_OF_REACH = 1 / 200
_MOST_ORDERS = 1_000_000


class PromptFeed:
    def __init__(self, job: Job, runs: int, rng: np.random.Generator) -> None:
        self._job, self._rng = job, rng
        world, estimator = job.world, job.settings.estimator
        self._sums = rewards.empty_table(world, runs)
        self._faded = np.zeros_like(self._sums)
        self._state = np.zeros((job.settings.policy.state_size, world.arms, runs)).T.swapaxes(1, 2)
        self._cuts = Cuts(self._sums, world.horizon) if job.bucketed else None
        self._book = PromptBook(job, runs) if job.refereed else None
        self._known: Known | None = None
        self._unreported = np.zeros((world.arms, runs)).T
        self.lockstep = job.batch > 1
        needs_tables = self.lockstep or self._cuts or self._book or job.settings.policy.state_size
        self._patches = estimator.by_arm and not needs_tables
        self.longest = world.horizon
        if estimator.reach:
            self.longest = max(int(estimator.reach * _SHARE_OF_REACH), 1)
        if world.order is not None:
            buying = 1.0 if world.walk or world.spread else (world.means / world.order).max()
            self.longest = min(self.longest, 1 + int(_MOST_ORDERS / (runs * buying + 1e-9)))

    def known(self, step: Ints) -> Known:
        if self._known is None:
            estimator = self._job.settings.estimator
            whole = self._sums[:, :, None]
            history = self.history() if estimator.needs_buckets else self._of(whole, self._faded)
            if self.lockstep:
                self._unreported[:] = 0.0
            self._known = Known(estimator.evidence(history), self._unreported, self._state, None)
        return self._known

    def history(self) -> History:
        assert self._cuts
        return self._of(self._cuts.buckets(self._sums))

    def draw(self, chances: Floats, span: Span, step: Ints, size: Ints) -> Drawn:
        job, settings = self._job, self._job.settings
        if self._patches and (size == 1).all():
            return self._draw_one(chances, span, size)
        added = rewards.draw_sums(job.world, self._rng, chances, span.mean, size, job.origin)
        drawn = rewards.as_sums(added)
        if self._cuts:
            self._cuts.add(step, self._sums)
        # Within a batch, the evidence still points at the old sums.
        self._sums = np.add(self._sums, added, out=None if self.lockstep else self._sums)
        if settings.estimator.fades:
            fade, count, pace = settings.estimator.fade, added[0], job.world.per_second
            if size.max() > 1:
                added = added * fade(np.maximum(count - 1, 0) / 2, (size - 1) / 2 / pace)
            self._faded *= fade(count, size / pace)
            self._faded += added
        if settings.policy.state_size:
            total = job.sign * (drawn.total + job.origin * drawn.weight)
            feedback = Feedback(drawn.weight[:, None], total[:, None], chances[:, None])
            self._state = settings.policy.learn(self._state, feedback)
        if self.lockstep:
            self._unreported += drawn.weight
        if (step[0] + size[0]) % job.batch == 0:
            self._known = None
        if self._book:
            self._book.add(chances, drawn)
        return Drawn.of(drawn, span)

    def case(self, step: Ints) -> Case:
        assert self._book
        return self._book.case(step)

    def keep(self, rows: Bools) -> None:
        self._sums, self._faded = (x.compress(rows, axis=2) for x in (self._sums, self._faded))
        self._state, self._unreported = self._state[rows], self._unreported[rows]
        self._known = None
        for part in (self._cuts, self._book):
            if part:
                part.keep(rows)

    def _draw_one(self, chances: Floats, span: Span, size: Ints) -> Drawn:
        """One decision a run: only the evidence of the arms that were drawn is worked out anew."""
        job, estimator = self._job, self._job.settings.estimator
        cell, reward = rewards.draw_few(job.world, self._rng, chances, span.mean, size)
        reward -= job.origin
        added = np.array([size, reward, reward * reward][: len(self._sums)])
        places = cell + np.arange(len(added))[:, None] * chances.size
        sums = faded = self._sums.take(places) + added
        self._sums.reshape(-1)[places] = sums
        if estimator.fades:
            faded = self._faded.take(places) * estimator.fade(1.0, 1 / job.world.per_second) + added
            self._faded.reshape(-1)[places] = faded
        if self._known:
            old = self._known.evidence
            new = estimator.evidence(self._of(sums[:, None, None], faded[:, None]))
            for name in ("mean", "weight", "variance"):
                getattr(old, name).T.put(cell, getattr(new, name))
            old.memory = estimator.memory(old.weight)
        count = np.zeros(chances.size)
        count[cell] = 1.0
        gained = np.array([reward, span.best.T.take(cell), span.gap.T.take(cell)])
        return Drawn(count.reshape(-1, len(size)).T, gained)

    def _of(self, table: Floats, faded: Floats | None = None) -> History:
        """From (fields, arms, buckets, runs), and faded sums (fields, arms, runs) of one bucket."""
        job, sums = self._job, rewards.as_sums(table)
        history = History(sums, sums.weight, job.settings.binary, job.origin)
        history.doubt_steers = job.settings.policy.reads_doubt
        if faded is not None and job.settings.estimator.fades:
            history.faded = rewards.as_sums(faded[:, :, None])
            history.age = np.full((faded.shape[2], 1), 1 / job.world.per_second)
        return history
