"""Rewards that come late or never. Each decision is drawn and followed by itself."""

import numpy as np

from liveband.evidence import weighing
from liveband.evidence.arrays import Bools, Floats, History, Ints
from liveband.evidence.delay import Delay
from liveband.evidence.summary import DECISIONS, Scores
from liveband.inference.case import Case
from liveband.policies import Feedback, allocation
from liveband.sim.engine import rewards
from liveband.sim.engine.books import DelayedBook
from liveband.sim.engine.feed import Drawn, Known
from liveband.sim.engine.job import Job
from liveband.sim.engine.predicting_book import PredictingBook
from liveband.sim.world.truth import Span, Truth

_MOST_CELLS = 2_000_000
# A report on its way is a column of these. A learning policy, and a verdict, need the chances.
_ARRIVAL, _RUN, _STEP, _ARM, _REWARD, _ORDINAL, _CHANCES = range(7)


class DelayedFeed:
    """Keeps the summary that serving would. `draw` makes up events, and `take` books them."""

    lockstep = True

    def __init__(self, job: Job, truth: Truth, runs: int, rng: np.random.Generator) -> None:
        self._job, self._truth, self._rng = job, truth, rng
        settings, arms = job.settings, job.world.arms
        self.summary = settings.new_summary(runs)
        self.summary.origin = job.origin
        if job.batch > 1:  # each batch is a load, and dates its rewards
            self.summary.loads[:2] = job.batch / job.world.per_second, 1
        book = PredictingBook if job.predicts else DelayedBook
        self._book = book(job, runs) if job.refereed else None
        self._sends_chances = bool(settings.policy.state_size or self._book)
        self._post = _Post(_CHANCES + arms * self._sends_chances)
        self._history: History | None = None
        self._delay: Delay | None = None
        self.longest = max(_MOST_CELLS // (runs * arms), 1)

    def known(self, step: Ints) -> Known:
        settings, summary = self._job.settings, self.summary
        delay = self.delay(step)
        history = weighing.history(delay)
        self._history, history.doubt_steers = history, settings.policy.reads_doubt
        waiting = np.maximum((history.decisions - history.sums.weight).sum(axis=1), 0.0)
        state = summary.state.transpose(2, 0, 1)
        return Known(settings.estimator.evidence(history), waiting, state, delay.only_conversions)

    def delay(self, step: Ints) -> Delay:
        """It stands until the next draw."""
        if self._delay is None:
            self._receive(self._post.due(self.summary.count))
            self._delay = Delay(self.summary, step / self._job.world.per_second)
        return self._delay

    def history(self) -> History:
        assert self._history
        return self._history

    def draw(self, chances: Floats, span: Span, step: Ints, size: Ints) -> Drawn:
        uniforms = self._rng.random((len(size), int(size[0])))
        return self.serve(chances, span, allocation.draw(chances, uniforms))

    def serve(self, chances: Floats, span: Span, arm: Ints) -> Drawn:
        """Make up the rewards of the next decisions (runs, size), and when they are reported."""
        job, world, rng = self._job, self._job.world, self._rng
        first, shape = self.summary.count, arm.shape
        reward = rewards.draw_each(world, rng, arm, self._truth.of_each(span, first, arm))
        reported = reward != 0 if world.reports == "conversions" else np.ones(shape, dtype=bool)
        if world.dropout.any():
            reported &= rng.random(shape) >= world.dropout[arm]
        wait = np.where(reported, 0.0, np.inf)
        if world.delay is not None:
            medians = world.delay[arm[reported]]
            wait[reported] = medians * rng.lognormal(0, world.delay_spread, len(medians))
        self.take(chances, arm, reward, wait)
        earned = rewards.add_up(world, len(arm), rewards.cells(arm), reward - job.origin)
        return Drawn.of(rewards.as_sums(earned), span)

    def take(self, chances: Floats, arm: Ints, reward: Floats, wait: Floats) -> None:
        """Book the next decisions (runs, size), each reported after `wait` seconds or never."""
        job, summary, pace = self._job, self.summary, self._job.world.per_second
        self._delay = None
        steps = summary.count + np.arange(arm.shape[1], dtype=float)
        later = summary.add_decisions(steps, arm.T, steps / pace)
        run, place = sent = np.nonzero(wait < np.inf)
        step = steps[place]
        ordinal = self._from_end(later[place, run], run, step, arm[sent])
        arrival = step + wait[sent] * pace
        if job.batch > 1:
            arrival = (arrival // job.batch + 1) * job.batch
        reports = np.array([arrival, run, step, arm[sent], reward[sent], ordinal])
        self._post.send(np.vstack([reports, chances[run].T]) if self._sends_chances else reports)
        if self._book:
            self._book.add_decisions(int(steps[0]), chances, arm)

    def reported(self, steps: Floats, rewards: Floats, delays: Floats) -> None:
        """Hear of rewards as they arrive."""

    def case(self, step: Ints) -> Case:
        assert self._book
        return self._book.case(self.delay(step))

    def keep(self, rows: Bools) -> None:
        for part in (self.summary, self._post, self._book):
            if part is not None:
                part.keep(rows)
        self._delay = None

    def _from_end(self, number: Floats, run: Ints, step: Floats, arm: Ints) -> Floats:
        """Turn a decision's number within its arm into `Scores.later`, or back again."""
        if not self._job.settings.estimator.reach:
            return number
        so_far: Floats = self.summary.cells[DECISIONS].cumsum(axis=0)
        return so_far[self.summary.bucket_of(step), arm, run] - number

    def _receive(self, reports: Floats) -> None:
        if not reports.size:
            return
        job, summary, pace = self._job, self.summary, self._job.world.per_second
        (run, arm), step = reports[[_RUN, _ARM]].astype(np.int64), reports[_STEP]
        later = self._from_end(reports[_ORDINAL], run, step, arm)
        bucket, at = summary.bucket_of(step), reports[_ARRIVAL] / pace
        summary.add_scores(Scores(bucket, arm, step / pace, later, reports[_REWARD], at, run))
        self.reported(step, reports[_REWARD], at - step / pace)
        if self._book:
            timely = at <= step / pace + job.settings.window
            self._book.add_reports(run, step, arm, reports[_REWARD], timely, reports[_CHANCES:])
        if job.settings.policy.state_size:
            state = summary.state.transpose(2, 0, 1)
            state[:] = job.settings.policy.learn(state, _feedback(reports, len(state), job.sign))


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
