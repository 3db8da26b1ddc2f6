"""Rewards that come late or never. Each decision is drawn and followed by itself."""

import math

import numpy as np

from liveband.evidence import buckets, delay
from liveband.evidence.arrays import Bools, Floats, History, Ints, Sums
from liveband.policies import Feedback, allocation
from liveband.sim.engine import rewards
from liveband.sim.engine.feed import Drawn, Judged, Known
from liveband.sim.engine.job import Job
from liveband.sim.engine.stopping import lag, reward_bounds
from liveband.sim.world.truth import Span, Truth

_MOST_CELLS = 2_000_000
# A report on its way is a column of these. A learning policy, and a verdict, need the chances.
_ARRIVAL, _RUN, _STEP, _ARM, _REWARD, _ORDINAL, _CHANCES = range(7)


class DelayedFeed:
    """Keeps the tallies that the store would, and leaves the waiting decisions to `delay.weigh`.

    The table is (plain or faded, decisions and three sums, buckets, arms, runs).
    """

    lockstep = True

    def __init__(self, job: Job, truth: Truth, runs: int, rng: np.random.Generator) -> None:
        self._job, self._truth, self._rng = job, truth, rng
        settings, arms = job.settings, job.world.arms
        self._fades = settings.estimator.fades
        self._table = np.zeros((1 + self._fades, 4, 1, arms, runs))
        self._starts, self._step = buckets.starts(0), 0
        self._delays = np.zeros((2, runs, delay.BINS))
        self._state = np.zeros((runs, settings.policy.state_size, arms))
        self._post = _Post(_CHANCES + arms * bool(settings.policy.state_size))
        self._late = _Post(_CHANCES + arms)
        self._history: History | None = None
        self._bounds = reward_bounds(job) if job.stop else None
        self.longest = max(_MOST_CELLS // (runs * arms), 1)

    def known(self, step: Ints) -> Known:
        job, settings, pace = self._job, self._job.settings, self._job.world.per_second
        self._receive(self._post.due(self._step))
        plain, faded = (np.moveaxis(self._table[kind], 3, 1) for kind in (0, -1))
        earliest, latest = (
            np.tile(steps / pace, (len(step), 1)) for steps in (self._starts, self._latest())
        )
        tallies = delay.Tallies(
            plain[0], Sums(*plain[1:]), earliest, latest, self._delays, origin=job.origin
        )
        if self._fades:
            tallies.faded_decisions, tallies.faded = faded[0], Sums(*faded[1:])
        history, implicit = delay.weigh(
            tallies,
            step / pace,
            binary=settings.binary,
            window=settings.window,
            default=settings.default_reward,
        )
        self._history, history.wants_doubt = history, settings.policy.reads_doubt
        young = (self._step - self._latest()) / pace < settings.window
        waiting = (plain[0] - plain[1])[:, young].sum(axis=1)
        return Known(settings.estimator.evidence(history), waiting, self._state, implicit)

    def history(self) -> History:
        assert self._history
        return self._history

    def draw(self, chances: Floats, span: Span, step: Ints, size: Ints) -> Drawn:
        job, world, rng = self._job, self._job.world, self._rng
        first, shape = self._step, (len(size), int(size[0]))
        arm = allocation.draw(chances, rng.random(shape))
        reward = rewards.draw_each(world, rng, arm, self._truth.of_each(span, first, arm))
        ordinal = self._enrol(arm)

        reported = reward != 0 if world.reports == "conversions" else np.ones(shape, dtype=bool)
        if world.dropout.any():
            reported &= rng.random(shape) >= world.dropout[arm]
        run, place = np.nonzero(reported)
        wait = np.zeros(len(run))
        if world.delay is not None:
            wait = world.delay[arm[reported]] * rng.lognormal(0, world.delay_spread, len(run))
        arrival = first + place + wait * world.per_second
        if job.batch > 1:
            arrival = (arrival // job.batch + 1) * job.batch
        fields = [arrival, run, first + place, arm[reported], reward[reported], ordinal[reported]]
        reports = np.array(fields)
        learns = job.settings.policy.state_size
        self._post.send(np.vstack([reports, chances[run].T]) if learns else reports)

        cell = rewards.cells(arm)
        earned = rewards.as_sums(rewards.add_up(world, len(size), cell, reward - job.origin))
        if not job.stop:
            return Drawn.of(earned, span, None)
        late = wait > job.settings.window
        reported[run, place] = ~late
        # The referee's rulings take effect `lag` steps later, when more late rewards are in.
        reports[_ARRIVAL] -= lag(job)
        self._late.send(np.vstack([reports[:, late], chances[run[late]].T]))
        return Drawn.of(earned, span, self._judged(cell, reward, reported))

    def keep(self, rows: Bools) -> None:
        self._table = self._table.compress(rows, axis=4)
        self._delays, self._state = self._delays[:, rows], self._state[rows]
        self._post.keep(rows)
        self._late.keep(rows)

    def _judged(self, cell: Ints, reward: Floats, timely: Bools) -> Judged:
        """From arrays of shape (runs, size)."""
        assert self._bounds
        job, runs, default = self._job, len(cell), self._job.settings.default_reward
        telling = (timely & (reward != 0) & (reward != default)).sum(axis=1)
        if default is None:
            cell, reward = cell[timely], reward[timely] - job.origin
        else:
            reward = np.where(timely, reward, default) - job.origin
        held = reward.clip(*self._bounds)
        counted = rewards.as_sums(rewards.add_up(job.world, runs, cell, held))
        over = held != reward
        beyond = rewards.add_up(job.world, runs, cell[over], reward[over] - held[over])[1].T
        due = self._late.due(self._step)
        return Judged(counted, telling, beyond, _feedback(due, runs, 1.0) if due.size else None)

    def _latest(self) -> Ints:
        """The step of each bucket's last decision."""
        return np.append(self._starts[1:] - 1, max(self._step - 1, 0))

    def _enrol(self, arm: Ints) -> Floats:
        """Put decisions (runs, size) in buckets. Returns each one's number within its arm."""
        (runs, size), arms = arm.shape, self._job.world.arms
        old, old_starts, old_latest = self._table, self._starts, self._latest()
        step = np.arange(self._step, self._step + size)
        self._step += size
        self._starts = buckets.starts(self._step)
        home, bucket = (self._starts.searchsorted(x, "right") - 1 for x in (old_starts, step))
        shape = (len(self._starts), arms, runs)
        cell = bucket * (arms * runs) + rewards.cells(arm)
        added = np.bincount(cell.ravel(), minlength=math.prod(shape)).reshape(shape)
        self._table = np.zeros((*old.shape[:2], *shape))
        self._table[0, 0] = added
        for source, target in enumerate(home):
            self._table[0, :, target] += old[0, :, source]
        if not self._fades:
            return np.zeros(arm.shape)

        before = old[0, 0].cumsum(axis=0)
        so_far = (arm[:, :, None] == np.arange(arms)).cumsum(axis=1) + before[-1].T[:, None]
        ordinal: Floats = np.take_along_axis(so_far, arm[:, :, None], axis=2)[:, :, 0]
        np.add.at(self._table[1, 0].reshape(-1), cell, self._left(cell, ordinal, step))
        old_cell = np.arange(math.prod(shape)).reshape(shape)[home]
        carried = old[1] * self._left(old_cell, before, old_latest[:, None, None])
        for source, target in enumerate(home):
            self._table[1, :, target] += carried[:, source]
        return ordinal

    def _left(self, cell: Ints, ordinal: Floats, step: Ints | Floats) -> Floats | float:
        """The weight that decisions keep at the end of their buckets."""
        through = self._table[0, 0].cumsum(axis=0)
        seconds = (self._latest()[cell // through[0].size] - step) / self._job.world.per_second
        return self._job.settings.estimator.fade(through.take(cell) - ordinal, seconds)

    def _receive(self, reports: Floats) -> None:
        if not reports.size:
            return
        job, (arms, runs) = self._job, self._table.shape[3:]
        run, step, arm = reports[[_RUN, _STEP, _ARM]].astype(np.int64)
        cell = ((self._starts.searchsorted(step, "right") - 1) * arms + arm) * runs + run
        reward = reports[_REWARD] - job.origin
        weights = [1.0, self._left(cell, reports[_ORDINAL], step)] if self._fades else [1.0]
        for table, weight in zip(self._table, weights, strict=True):
            for power in range(3):
                np.add.at(table[1 + power].reshape(-1), cell, weight * reward**power)
        kind = (reports[_REWARD] != job.settings.default_reward).astype(np.int64)
        waited = delay.bin_of((reports[_ARRIVAL] - step) / job.world.per_second)
        np.add.at(self._delays, (kind, run, waited), 1.0)
        if job.settings.policy.state_size:
            feedback = _feedback(reports, runs, job.sign)
            self._state = job.settings.policy.learn(self._state, feedback)


def _feedback(reports: Floats, runs: int, sign: float) -> Feedback:
    reports = reports[:, np.lexsort(reports[[_ARRIVAL, _RUN]])]
    run, arm = reports[[_RUN, _ARM]].astype(np.int64)
    event = np.arange(len(run)) - run.searchsorted(run)
    count, total, chances = np.zeros((3, runs, event.max() + 1, len(reports) - _CHANCES))
    count[run, event, arm], total[run, event, arm] = 1.0, sign * reports[_REWARD]
    chances[run, event] = reports[_CHANCES:].T
    return Feedback(count, total, chances)


class _Post:
    """Reports on their way. Those due soon are kept apart, so that most are rarely looked at."""

    _LOOKS_BETWEEN_SORTS = 16

    def __init__(self, fields: int) -> None:
        self._soon = np.zeros((fields, 0))
        self._later = [self._soon]
        self._soon_ends = self._last_look = 0

    def send(self, reports: Floats) -> None:
        soon = reports[_ARRIVAL] <= self._soon_ends
        self._soon = np.hstack([self._soon, reports.compress(soon, axis=1)])
        self._later.append(reports.compress(~soon, axis=1))

    def due(self, step: int) -> Floats:
        if step > self._soon_ends:
            self._soon_ends = step + self._LOOKS_BETWEEN_SORTS * (step - self._last_look)
            later, self._later = np.hstack(self._later), []
            self.send(later)
        self._last_look = step
        arrived = self._soon[_ARRIVAL] <= step
        due, self._soon = (self._soon.compress(part, axis=1) for part in (arrived, ~arrived))
        return due

    def keep(self, rows: Bools) -> None:
        reports = np.hstack([self._soon, *self._later])
        run = reports[_RUN].astype(np.int64)
        reports[_RUN] = (rows.cumsum() - 1)[run]
        self._soon, self._later = reports[:, :0], []
        self.send(reports.compress(rows[run], axis=1))
