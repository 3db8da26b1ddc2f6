"""What a trial does at a look, and how it then shares out patients.

The designer applies these rules to thousands of runs at once, and serving to one. Without a
common control they are those of Granholm, Jensen, Lange and Kaas-Hansen (2022), "adaptr",
Journal of Open Source Software 7(72):4284.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from liveband.config.protocol import Trial
from liveband.config.settings import Settings
from liveband.evidence.arrays import Bools, Floats, Ints, Sums
from liveband.inference.trial.posterior import Posterior
from liveband.policies import Fixed

# Until every active arm has this many outcomes, the prior would decide: nothing adapts or stops.
FEWEST_OUTCOMES = 5
# Outcomes are used once this share of the patients followed up have one. Deaths are reported
# before survivals, so the first few reports would show only deaths.
LEAST_REPORTED = 0.5


class Status(IntEnum):
    CONTINUE = 0
    WINNER = 1
    EQUIVALENT = 2
    FUTILE = 3
    INCONCLUSIVE = 4


class Drop(IntEnum):
    KEPT = 0
    INFERIORITY = 1
    EQUIVALENCE = 2
    FUTILITY = 3


@dataclass(slots=True)
class Look:
    status: Ints  # (runs,)
    winner: Ints  # (runs,), an arm's index or -1
    dropped: Ints  # (runs, arms), the Drop made at this look
    active: Bools  # (runs, arms), afterwards
    best: Floats  # (runs, arms), the chance of being best among those; equal if too few outcomes


@dataclass(frozen=True)
class Rules:
    """A protocol, with the settings that it reads. Outcomes have the shape (runs, arms)."""

    trial: Trial
    binary: bool
    goal: str
    weights: tuple[float, ...] | None = None  # None if allocation adapts
    floor: float = 0.0
    warmup: int = 0

    @classmethod
    def of(cls, settings: Settings) -> "Rules":
        trial, policy, weights = settings.trial, settings.policy, None
        assert trial is not None
        if isinstance(policy, Fixed):
            given = policy.in_order(settings.arms)
            weights = tuple(weight / sum(given) for weight in given)
        # min_share takes the place of the policy's own floor.
        floor = (settings.floor or 0.0) if trial.min_share else settings.floor_in_force
        return cls(trial, settings.binary, settings.goal, weights, floor, settings.warmup)

    @property
    def blocked(self) -> bool:
        """Whether patients are randomised in permuted blocks."""
        return self.weights is not None and bool(self.trial.block_repeats)

    @property
    def sign(self) -> int:
        return 1 if self.goal == "max" else -1

    def posterior(self, outcomes: Sums) -> Posterior:
        return Posterior.of(outcomes, binary=self.binary, goal=self.goal)

    def best(self, outcomes: Sums, active: Bools) -> Floats:
        """The chance that each active arm is best; equal while some have too few outcomes."""
        chances = _in_proportion(1.0, active)
        ready = informed(outcomes, active)
        chances[ready] = self.posterior(outcomes).rows(ready).best(active[ready])
        return chances

    def look(self, number: int, outcomes: Sums, active: Bools, earlier: Ints) -> Look:
        """Hold look `number`, counted from 0. `earlier` has the Drop of each arm so far."""
        runs = len(active)
        look = Look(
            np.full(runs, Status.CONTINUE),
            np.full(runs, -1),
            np.full(active.shape, Drop.KEPT),
            active.copy(),
            _in_proportion(1.0, active),
        )
        ready = informed(outcomes, active) & (active.sum(axis=1) > 1)
        posterior = self.posterior(outcomes)
        if self.trial.common_control:
            ready &= active[:, 0]
            found = self._against_control(
                number, posterior.rows(ready), active[ready], earlier[ready]
            )
        else:
            found = self._among_all(number, posterior.rows(ready), active[ready])
        for name in Look.__slots__:
            getattr(look, name)[ready] = getattr(found, name)
        if number == len(self.trial.looks) - 1:
            look.status[look.status == Status.CONTINUE] = Status.INCONCLUSIVE
        return look

    def shares(self, best: Floats, offered: Bools, enrolled: int) -> Floats:
        """Each offered arm's chance of the next patient, given its chance of being best."""
        if enrolled < self.warmup:
            return _in_proportion(1.0, offered)
        if self.weights is not None:
            return _in_proportion(np.array(self.weights), offered)
        trial = self.trial
        wish = _in_proportion(best**trial.soften, offered)
        wish += self.floor * (_in_proportion(1.0, offered) - wish)
        pinned = np.zeros(offered.shape)
        free = offered.copy()
        if trial.common_control:
            count = np.maximum(offered.sum(axis=1), 1)
            share = 1 / count if trial.control_share is None else trial.control_share
            pinned[:, 0] = offered[:, 0] * np.where(
                count > 1, np.maximum(share, trial.min_share), 1
            )
            free[:, 0] = False
        while True:
            result: Floats = pinned + _in_proportion(wish, free) * (
                1 - pinned.sum(axis=1, keepdims=True)
            )
            low = free & (result < trial.min_share)
            if not low.any():
                return result
            pinned[low] = trial.min_share
            free &= ~low

    def _among_all(self, number: int, posterior: Posterior, entering: Bools) -> Look:
        high, low = self.trial.thresholds(number)
        active = entering.copy()
        best = posterior.best(active)
        while (falling := active & (best < low)).any():
            active &= ~falling
            again = np.flatnonzero(falling.any(axis=1))
            best[again] = posterior.rows(again).best(active[again])
        won = (best.max(axis=1) > high) | (active.sum(axis=1) == 1)
        status = np.where(won, Status.WINNER, Status.CONTINUE)
        if margin := self.trial.equivalence_margin:
            wanted = self.trial.equivalence
            near = np.flatnonzero(~won & (posterior.within_at_most(active, margin) > wanted))
            alike = posterior.rows(near).within(active[near], margin) > wanted
            status[near[alike]] = Status.EQUIVALENT
        dropped = np.where(entering & ~active, Drop.INFERIORITY, Drop.KEPT)
        return Look(status, np.where(won, best.argmax(axis=1), -1), dropped, active, best)

    def _against_control(
        self, number: int, posterior: Posterior, entering: Bools, earlier: Ints
    ) -> Look:
        trial = self.trial
        high, low = trial.thresholds(number)
        better = posterior.beats_control(entering)
        dropped = np.full(entering.shape, Drop.KEPT)
        # Where several rules apply, the later one names the reason.
        if trial.futility_margin is not None:
            worthwhile = posterior.beats_control(entering, trial.futility_margin)
            dropped[1 - worthwhile > trial.futility] = Drop.FUTILITY
        if margin := trial.equivalence_margin:
            above, below = (posterior.beats_control(entering, by) for by in (margin, -margin))
            dropped[below - above > trial.equivalence] = Drop.EQUIVALENCE
        dropped[better < low] = Drop.INFERIORITY
        superior = better > high
        dropped[superior] = Drop.KEPT
        active = entering & (dropped == Drop.KEPT)
        best = posterior.best(active)

        # When no rival is left, the control has won only if every one of them was inferior.
        reasons = np.maximum(earlier, dropped)
        alone = active.sum(axis=1) == 1
        status = np.select(
            [
                superior.any(axis=1),
                alone & (reasons == Drop.FUTILITY).any(axis=1),
                alone & (reasons == Drop.EQUIVALENCE).any(axis=1),
                alone,
            ],
            [Status.WINNER, Status.FUTILE, Status.EQUIVALENT, Status.WINNER],
            Status.CONTINUE,
        )
        leader = np.where(superior, best, -1).argmax(axis=1)
        return Look(status, np.where(status == Status.WINNER, leader, -1), dropped, active, best)


def informed(outcomes: Sums, active: Bools) -> Bools:
    """Whether every active arm has enough outcomes, shape (runs,)."""
    return np.asarray(((outcomes.weight >= FEWEST_OUTCOMES) | ~active).all(axis=1))


def _in_proportion(amounts: Floats | float, among: Bools) -> Floats:
    """Shares of 1 among some arms, equal where their amounts are all 0."""
    kept = np.where(among, amounts, 0.0)
    kept = np.where(kept.sum(axis=1, keepdims=True) > 1e-200, kept, among)
    return np.asarray(kept / np.maximum(kept.sum(axis=1, keepdims=True), 1e-300))
