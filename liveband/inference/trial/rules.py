"""What a trial does at a look, and how it then shares out patients.

The designer applies these rules to thousands of runs at once, and serving to one. Without a
common control they are those of Granholm, Jensen, Lange and Kaas-Hansen (2022), "adaptr",
Journal of Open Source Software 7(72):4284.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy import special

from liveband.config.protocol import SUPERIORITY, Trial
from liveband.config.settings import Settings
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.trial import spending
from liveband.inference.trial.analysis import Analysis, Belief
from liveband.inference.trial.shares import in_proportion, limited
from liveband.policies import Fixed

# The type I error that the default thresholds keep to.
ALPHA = 0.05
# They aim a little lower, since a boundary is exact only for normal scores and even information.
_AIM = 0.9 * ALPHA
# The default of `soften`. Patients compare only with their own period's, so a period in which
# nearly all get the leader teaches little.
_SOFTEN = 0.5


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
    """A protocol, with the settings that it reads. Arrays have the shape (runs, arms)."""

    trial: Trial
    analysis: Analysis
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
        return cls(trial, Analysis.of(settings), weights, floor, settings.warmup)

    @property
    def blocked(self) -> bool:
        """Whether patients are randomised in permuted blocks."""
        return self.weights is not None and bool(self.trial.block_repeats)

    def best(self, belief: Belief, active: Bools) -> Floats:
        """The chance that each active arm is best; equal while some have too few outcomes."""
        chances = in_proportion(1.0, active)
        ready = belief.informed(active)
        chances[ready] = belief.rows(ready).best(active[ready])
        return chances

    def compared(self, active: Bools, paused: Bools) -> Bools:
        """A paused arm sits a look out, except that a common control is still the yardstick."""
        compared = active & ~paused
        if self.trial.common_control:
            compared[:, 0] = active[:, 0]
        return compared

    def can_judge(self, belief: Belief, compared: Bools) -> Bools:
        ready: Bools = belief.informed(compared) & (compared.sum(axis=1) > 1)
        return ready & compared[:, 0] if self.trial.common_control else ready

    def thresholds(self, number: int, compared: Bools) -> tuple[Floats, Floats]:
        """Superiority and inferiority at a look, counted from 0, each of the shape (runs, 1)."""
        trial, arms = self.trial, compared.shape[1]
        high = np.empty((len(compared), 1))

        def spent(shape: str, alpha: float) -> float:
            return float(special.ndtr(spending.boundaries(shape, alpha, trial.sizes)[number]))

        if trial.superiority is not None:
            high[:] = _at(trial.superiority, number)
        elif trial.spending:
            high[:] = spent(trial.spending, trial.alpha / (arms - 1 if trial.common_control else 1))
        elif trial.common_control:
            high[:] = max(SUPERIORITY, spent("pocock", _AIM / arms))
        else:
            # Either of two arms can win by one lucky comparison. Among more, it takes several.
            two = compared.sum(axis=1, keepdims=True) == 2
            needed = np.where(two, spent("pocock", _AIM / 2), spent("pocock", _AIM))
            high[:] = np.maximum(SUPERIORITY, needed)
        if trial.inferiority is None:
            return high, np.round(1 - high, 15)
        return high, np.full_like(high, _at(trial.inferiority, number))

    def tested(self, belief: Belief, compared: Bools) -> Floats:
        """The chance that the thresholds apply to; NaN for an arm that has none."""
        if self.trial.common_control:
            margin = self.analysis.scaled(self.trial.noninferiority_margin or 0.0)
            return belief.beats_control(compared, -margin)
        return np.where(compared, belief.best(compared), np.nan)

    def look(
        self, number: int, belief: Belief, active: Bools, earlier: Ints, paused: Bools
    ) -> Look:
        """Hold look `number`, counted from 0. `earlier` has the Drop of each arm so far."""
        runs, compared = len(active), self.compared(active, paused)
        look = Look(
            np.full(runs, Status.CONTINUE),
            np.full(runs, -1),
            np.full(active.shape, Drop.KEPT),
            compared.copy(),
            in_proportion(1.0, compared),
        )
        ready = self.can_judge(belief, compared)
        judged = number, belief.rows(ready), compared[ready]
        if self.trial.common_control:
            found = self._against_control(*judged, earlier[ready], (active & paused)[ready])
        else:
            found = self._among_all(*judged)
        for name in Look.__slots__:
            getattr(look, name)[ready] = getattr(found, name)
        # An arm that sat out comes back on equal terms.
        look.active |= active & ~compared
        equal = in_proportion(1.0, look.active) * ~compared
        look.best = equal + look.best * (1 - equal.sum(axis=1, keepdims=True))
        if number == len(self.trial.looks) - 1:
            look.status[look.status == Status.CONTINUE] = Status.INCONCLUSIVE
        return look

    def shares(self, best: Floats, offered: Bools, enrolled: int) -> Floats:
        """Each offered arm's chance of the next patient, given its chance of being best."""
        if enrolled < self.warmup:
            return in_proportion(1.0, offered)
        if self.weights is not None:
            return in_proportion(np.array(self.weights), offered)
        trial = self.trial
        wish = in_proportion(best ** (_SOFTEN if trial.soften is None else trial.soften), offered)
        wish += self.floor * (in_proportion(1.0, offered) - wish)
        pinned, free = np.zeros(offered.shape), offered.copy()
        if trial.common_control:
            count = np.maximum(offered.sum(axis=1), 1)
            share = 1 / count if trial.control_share is None else trial.control_share
            share = np.where(count > 1, np.maximum(share, trial.min_share), 1)
            pinned[:, 0], free[:, 0] = offered[:, 0] * share, False
        return limited(wish, pinned, free, trial.min_share, trial.max_share)

    def _among_all(self, number: int, belief: Belief, entering: Bools) -> Look:
        high, low = self.thresholds(number, entering)
        active = entering.copy()
        best = belief.best(active)
        while (falling := active & (best < low)).any():
            active &= ~falling
            again = np.flatnonzero(falling.any(axis=1))
            best[again] = belief.rows(again).best(active[again])
        won = (best > high).any(axis=1) | (active.sum(axis=1) == 1)
        status = np.where(won, Status.WINNER, Status.CONTINUE)
        if self.trial.equivalence_margin:
            margin = self.analysis.scaled(self.trial.equivalence_margin)
            wanted = self.trial.equivalence
            near = np.flatnonzero(~won & (belief.within_at_most(active, margin) > wanted))
            alike = belief.rows(near).within(active[near], margin) > wanted
            status[near[alike]] = Status.EQUIVALENT
        dropped = np.where(entering & ~active, Drop.INFERIORITY, Drop.KEPT)
        return Look(status, np.where(won, best.argmax(axis=1), -1), dropped, active, best)

    def _against_control(
        self, number: int, belief: Belief, entering: Bools, earlier: Ints, paused: Bools
    ) -> Look:
        trial, scaled = self.trial, self.analysis.scaled
        high, low = self.thresholds(number, entering)
        better = self.tested(belief, entering)
        dropped = np.full(entering.shape, Drop.KEPT)
        # Where several rules apply, the later one names the reason.
        if trial.futility_margin is not None:
            worthwhile = belief.beats_control(entering, scaled(trial.futility_margin))
            dropped[1 - worthwhile > trial.futility] = Drop.FUTILITY
        if margin := scaled(trial.equivalence_margin or 0.0):
            above, below = (belief.beats_control(entering, by) for by in (margin, -margin))
            dropped[below - above > trial.equivalence] = Drop.EQUIVALENCE
        dropped[better < low] = Drop.INFERIORITY
        superior = better > high
        dropped[superior] = Drop.KEPT
        active = entering & (dropped == Drop.KEPT)
        best = belief.best(active)

        # When no rival is left, the control has won only if every one of them was inferior.
        reasons = np.maximum(earlier, dropped)
        alone = (active.sum(axis=1) == 1) & ~paused.any(axis=1)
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


def _at(given: float | Sequence[float], number: int) -> float:
    return given[number] if isinstance(given, Sequence) else given
