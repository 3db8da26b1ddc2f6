"""Draw the outcomes of simulated patients, and keep what their trial's analysis needs."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from liveband.evidence.arrays import Floats, Ints, Sums
from liveband.inference.trial.analysis import Analysis, Belief
from liveband.inference.trial.hazards import Followed
from liveband.sim.design.trial_strata import Strata


@dataclass(frozen=True)
class Truth:
    """The world that a trial meets."""

    means: Floats  # (steps, arms), spread evenly from the first patient to the last possible one
    noise: Floats | None  # (arms,), the deviation of a numeric outcome
    dropout: Floats  # (arms,), the share of patients who are lost to follow-up
    per_day: float | None  # patients enrolled; None if nobody enrols during a follow-up
    strata: Strata = dataclasses.field(default_factory=Strata)
    # An arm, and the patients enrolled when it is paused for good or added.
    pause: tuple[int, int] | None = None
    add: tuple[int, int] | None = None

    def between(self, start: float, end: float) -> Floats:
        """Each arm's mean over a part of the trial, given as fractions of its size."""
        edges = np.linspace(0, 1, len(self.means) + 1)
        overlap = np.diff(np.clip(edges, start, end))
        result: Floats = overlap @ self.means / overlap.sum()
        return result


class Counted:
    """Binary or normal outcomes, drawn as sums. The cost does not depend on the trial's size."""

    def __init__(self, analysis: Analysis, truth: Truth, runs: int) -> None:
        self._analysis, self._truth = analysis, truth
        # Measuring numbers from one of the means keeps their squares precise.
        self.origin = 0.0 if analysis.binary else float(truth.means[0, 0])
        self._period = np.zeros((3, runs, len(truth.strata.shares), truth.means.shape[1]))
        self._earlier = np.ascontiguousarray(analysis.tally(Sums(*self._period[:, :, :1])))

    def add(self, runs: Ints, patients: Ints, means: Floats, random: np.random.Generator) -> Floats:
        """`patients` is (runs, strata, arms). Returns the count and the sum of their outcomes."""
        noise, count = self._truth.noise, random.binomial(patients, 1 - self._truth.dropout)
        total: Floats
        squares: Floats
        if noise is None:
            total = squares = random.binomial(count, means).astype(float)
        else:
            total = random.normal(count * (means - self.origin), np.sqrt(count) * noise)
            scatter = noise**2 * random.gamma(np.maximum(count - 1, 0) / 2, 2)
            squares = scatter + total * total / np.maximum(count, 1)
        self._period[:, runs] += np.stack([count, total, squares])
        return np.asarray(np.sum([count, total], axis=2))

    def end_period(self, runs: Ints) -> None:
        self._earlier[:, runs] = self._tally(runs)
        self._period[:, runs] = 0

    def belief(self, runs: Ints) -> Belief:
        return self._analysis.belief(self._tally(runs), self.origin)

    def _tally(self, runs: Ints) -> Floats:
        earlier, period = (values.take(runs, axis=1) for values in (self._earlier, self._period))
        earlier += self._analysis.tally(Sums(*period))
        return earlier


class Timed:
    """Exponential times to an event. A mean is the chance of one within follow-up.

    A drop-out is censored at a time that is uniform over follow-up.
    """

    origin = 0.0

    def __init__(self, analysis: Analysis, truth: Truth, runs: int) -> None:
        self._analysis, self._truth, self._runs = analysis, truth, runs
        self._period = 0
        self._waves: list[Followed] = []

    def add(self, runs: Ints, patients: Ints, means: Floats, random: np.random.Generator) -> Floats:
        """As `Counted.add`."""
        places = np.repeat(np.arange(patients.size), patients.ravel())
        run, stratum, arm = np.unravel_index(places, patients.shape)
        hazard = -np.log1p(-np.clip(means, 1e-12, 1 - 1e-12))
        due = random.exponential(size=len(arm)) / hazard[stratum, arm]
        lost = np.minimum(random.random(len(arm)) / np.maximum(self._truth.dropout, 1e-12)[arm], 1)
        cell, event = self._period * len(means) + stratum, due < lost
        self._waves.append(Followed(runs[run], cell, arm, np.minimum(due, lost), event))
        events = np.bincount(places, event, patients.size).reshape(patients.shape)
        return np.asarray(np.sum([patients, events], axis=2))

    def end_period(self, runs: Ints) -> None:
        self._period += 1

    def belief(self, runs: Ints) -> Belief:
        everyone = Followed._make(map(np.concatenate, zip(*self._waves, strict=True)))
        wanted = np.isin(everyone.run, runs)
        patients = Followed._make(column[wanted] for column in everyone)
        arms = self._truth.means.shape[1]
        return self._analysis.belief_from_times(patients, self._runs, arms).rows(runs)
