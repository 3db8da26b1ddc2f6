"""The other metrics of simulated runs, and the arms that their guardrails pause."""

import dataclasses
import math

import numpy as np
from scipy.special import ndtri

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.evidence.delay import NEGLIGIBLE
from liveband.inference import guardrails
from liveband.inference.case import LOOK_AGAIN, Case
from liveband.inference.guardrails import MOST_DECISIONS, Standing
from liveband.sim.engine import rewards
from liveband.sim.engine.books import PromptBook
from liveband.sim.engine.job import Job
from liveband.sim.world.truth import Truth


class _Metric:
    """Its values are drawn as sums, and count once their window has passed."""

    def __init__(self, whole: Job, name: str, runs: int, rng: np.random.Generator) -> None:
        world, settings = whole.world.metrics[name], whole.settings.for_metric(name)
        self.job = job = dataclasses.replace(whole, world=world, settings=settings)
        self.limit, self._rng = whole.settings.guardrails.get(name), rng
        self._truth = Truth(world, np.zeros((runs, world.arms)), job.sign, rng)
        self._book, self._wait = PromptBook(job, runs), _wait(job)
        self._waiting: list[tuple[Floats, Floats, Floats]] = []  # due steps, chances and tables
        self.means = np.zeros((runs, world.arms))  # the true ones, at the latest draw

    def add(self, chances: Floats, pulls: Floats, step: Ints, size: Ints) -> None:
        job, heard = self.job, 1 - self.job.world.dropout
        self.means, counted = self._truth.advance(step, size).mean, pulls.round().astype(np.int64)
        if (heard < 1).any():
            # Silent decisions are left out, so these are the chances among the others.
            counted, chances = self._rng.binomial(counted, heard), chances * heard
            chances = chances / np.maximum(chances.sum(axis=1, keepdims=True), 1e-300)
        table = rewards.draw_totals(job.world, self._rng, counted, self.means, job.origin)
        self._waiting.append((step + size + self._wait, chances, table))

    def case(self, step: Ints) -> Case:
        for due, chances, table in self._waiting:
            if not (settled := due <= step).any():
                break
            self._book.add(chances, rewards.as_sums(table * settled))
            table *= ~settled
        self._waiting = [each for each in self._waiting if (each[0] > step).any()]
        return self._book.case(step)

    def harms(self) -> Bools:
        """The arms that are truly beyond the limit."""
        control = self.means[:, :1]
        worse = self.job.sign * (control - self.means)
        return np.asarray(worse > (math.inf if self.limit is None else self.limit * abs(control)))

    def keep(self, rows: Bools) -> None:
        self._truth.keep(rows)
        self._book.keep(rows)
        self.means = self.means[rows]
        self._waiting = [(d[rows], c[rows], table[:, :, rows]) for d, c, table in self._waiting]


def _wait(job: Job) -> float:
    """In decisions. A world without arrivals has no time in which a window could pass."""
    world, settings, seconds = job.world, job.settings, job.settings.window
    if settings.auto_window or settings.reports == "all":
        median = 0.0 if world.delay is None else world.delay.max()
        seconds = min(median * math.exp(ndtri(1 - NEGLIGIBLE) * world.delay_spread), seconds)
    return seconds * world.per_second * world.paced


class Guards:
    def __init__(self, job: Job, runs: int, rng: np.random.Generator) -> None:
        self._job = job
        self._due: Ints = np.zeros(runs, dtype=np.int64)
        self._metrics = [_Metric(job, name, runs, rng) for name in job.metrics]
        self.paused: Bools = np.zeros((runs, job.world.arms), dtype=bool)
        self.standings: list[Standing] = []

    def longest(self, step: Ints) -> Ints:
        """The most decisions before the next look."""
        return np.minimum(LOOK_AGAIN.after(step), MOST_DECISIONS).astype(np.int64)

    def add(self, chances: Floats, pulls: Floats, step: Ints, size: Ints) -> None:
        for metric in self._metrics:
            metric.add(chances, pulls, step, size)

    def look(self, step: Ints) -> None:
        """Judge the guardrails and pause arms, if that is due."""
        job = self._job
        if (step < np.minimum(self._due, job.world.horizon)).all():
            return
        self._due, count = step + self.longest(step), len(job.settings.guardrails)
        cases = [(metric.case(step), metric.limit) for metric in self._metrics]
        self.standings = [
            guardrails.standing(case, limit, job.alpha, count)
            for case, limit in cases
            if limit is not None
        ]
        for found in self.standings:
            paused = self.paused | (found.breached & job.running)
            self.paused = np.where(
                (job.running & ~paused).any(axis=1, keepdims=True), paused, self.paused
            )

    @property
    def still_open(self) -> Bools:
        return np.asarray(np.any([found.open for found in self.standings], axis=0) & ~self.paused)

    @property
    def harmful(self) -> Bools:
        """The arms that truly breach a guardrail, shape (runs, arms)."""
        return np.asarray(np.any([metric.harms() for metric in self._metrics], axis=0))

    def lifts(self, step: Ints) -> Floats:
        """Shape (runs, metrics, arms)."""
        return np.stack([metric.case(step).tracker.lifts()[0] for metric in self._metrics], axis=1)

    def keep(self, rows: Bools) -> None:
        for metric in self._metrics:
            metric.keep(rows)
        self._due, self.paused = self._due[rows], self.paused[rows]
        self.standings = [Standing(*(part[rows] for part in found)) for found in self.standings]
