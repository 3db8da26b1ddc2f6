"""From a trial's outcomes to beliefs about its arms, by the analysis that its protocol names."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from liveband.config.settings import Settings
from liveband.evidence.arrays import Bools, Floats, Ints, Sums
from liveband.inference.trial import concurrent, hazards
from liveband.inference.trial.contrasts import Contrasts
from liveband.inference.trial.posterior import Posterior

# In either, higher is better, whatever the goal.
Belief = Posterior | Contrasts

# Outcomes are used once this share of the patients followed up have one. Deaths are reported
# before survivals, so the first few reports would show only deaths.
LEAST_REPORTED = 0.5
# The chance that outcomes which are missing at random make a look wait.
_FALSE_ALARM = 0.01


@dataclass(frozen=True)
class Analysis:
    binary: bool
    goal: str
    adjusted: bool = False
    timed: bool = False  # whether the outcome is a time to an event
    # Each arm's prior mean and the patients that it is worth; 0 for an arm without one.
    priors: tuple[tuple[float, float], ...] = ()

    @classmethod
    def of(cls, settings: Settings) -> "Analysis":
        trial = settings.trial
        assert trial is not None
        given = {arm: (p["mean"], p["patients"]) for arm, p in (trial.priors or {}).items()}
        priors = tuple(given.get(str(arm), (0.0, 0.0)) for arm in settings.arms) if given else ()
        return cls(settings.binary, settings.goal, trial.adjusted, trial.time_to_event, priors)

    @property
    def sign(self) -> int:
        return 1 if self.goal == "max" else -1

    @property
    def plain(self) -> bool:
        """Whether an arm's difference from the control is that of their plain means."""
        return not (self.adjusted or self.timed or self.priors)

    def scaled(self, margin: float) -> float:
        """A margin of the protocol, on the scale of the beliefs."""
        return math.log1p(margin) if self.timed else margin

    def tally(self, cells: Sums) -> Floats:
        """From sums of the shape (runs, cells, arms). The tallies of different cells add up."""
        return concurrent.tally(cells) if self.adjusted else np.sum(cells, axis=2)

    def belief(self, tallied: Floats, origin: float = 0.0) -> Belief:
        """`origin` was taken off every outcome."""
        means, worth = np.reshape(self.priors, (-1, 2)).T
        if not self.adjusted:
            prior = (means - origin, worth) if self.priors else None
            return Posterior.of(Sums(*tallied), binary=self.binary, goal=self.goal, prior=prior)
        found = concurrent.contrasts(tallied, binary=self.binary)
        if self.priors:  # they act as one more cell
            weight = np.outer(worth, worth) / np.add.outer(worth, worth)
            relative = weight / concurrent.information(tallied)
            found = found.with_prior(np.subtract.outer(means, means), relative)
        return found if self.sign > 0 else found.mirrored()

    def belief_from_times(self, patients: hazards.Followed, runs: int, arms: int) -> Belief:
        if not self.adjusted:
            patients = patients._replace(cell=np.zeros_like(patients.cell))
        found = hazards.contrasts(patients, runs, arms)
        return found if self.sign > 0 else found.mirrored()

    def against_control(self, belief: Belief) -> tuple[Floats, Floats]:
        """Each arm minus the first, and the standard error, shape (runs, arms); NaN if unknown.

        With times to an event, it is the logarithm of the hazard ratio.
        """
        difference, error = belief.minus_control()
        return self.sign * difference, error


def unevenly_missing(patients: Ints, outcomes: Ints, among: Bools) -> Bools:
    """Whether one arm lacks more of its outcomes than another, beyond chance; shape (runs,)."""
    missing = patients - outcomes
    one_cell = Sums(*np.array([patients, missing, missing], dtype=float)[:, :, None])
    found = concurrent.contrasts(concurrent.tally(one_cell), binary=True)
    pairs = among[:, :, None] & among[:, None] & found.known
    chance = np.where(pairs, special.ndtr(-found.difference / found.error), 1).min(axis=(1, 2))
    return np.asarray(chance * np.maximum(pairs.sum(axis=(1, 2)), 1) < _FALSE_ALARM)
