"""Everything that bears on a verdict, set out against each run's leading arm.

A served experiment and the simulator build the same `Case`. `gates` then rules on it, and the
policy `balanced` asks it which rivals still need traffic.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from liveband.config.settings import Settings
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.evidence.delay import Delay
from liveband.inference.sequential import attrition, columns, omitted
from liveband.inference.sequential.blocks import Blocks
from liveband.inference.sequential.cap import Bounds
from liveband.inference.sequential.omitted import Shift
from liveband.inference.sequential.pairs import MOST_ARMS_FOR_ALL_PAIRS, Pairs, PairSums
from liveband.inference.sequential.tracker import Contrasts, Tracker, Trend

# In standard errors: evidence, and what chance hardly ever gives.
_EVIDENT, _CLEAR = 2.0, 3.0
# How often chance may make a steady lead seem to fade, over all rivals together. A mere hint brings
# a rival's traffic back, which settles the matter. It also holds a winner back at the end of
# `min_duration`, when a novelty is hardest to tell from chance. By twice that time it takes
# evidence.
_HINT, _EVIDENCE = 0.21, 0.025
# A rival's traffic tapers off as the proof passes what is needed by this share. Stopping it at once
# would leave the proof on the edge, and the verdict would come and go.
_TAPER = 0.04
# By the end of `min_duration` a lead is to be this many times what proves it. That spreads enough
# of the rival's traffic over the period to show a weekend, or a novelty that wears off.
_WATCHED = 2.0
# `balanced` serves the verdict that is asked for by default.
NEEDS_ALPHA = 0.05


class _Pace(NamedTuple):
    share: float
    fewest: int

    def after(self, rows: Ints | int) -> Floats:
        return np.maximum(self.share * rows, self.fewest)

    def seconds_after(self, age: float) -> float:
        return max(self.share * age, 1.0)


# It looks at the verdict's sums again once the history has grown by this much.
LOOK_AGAIN = _Pace(1 / 16, 128)


def keeps_needs(settings: Settings) -> bool:
    """With many arms the sums cost too much, and `balanced` goes by the posterior instead."""
    return settings.policy.reads_verdict and len(settings.arms) <= MOST_ARMS_FOR_ALL_PAIRS


def new_tracker(
    runs: int,
    pairs: Pairs,
    settings: Settings,
    bounds: Bounds,
    alpha: float,
    running: Bools | None = None,
    *,
    all_reported: bool = False,
) -> Tracker:
    return Tracker(
        runs,
        pairs,
        alpha=alpha,
        bounds=bounds,
        minimise=settings.goal == "min",
        running=running,
        keeps_blocks=settings.metric is not None,
        leaves_out=settings.default_reward is None and not all_reported,
    )


def erases(lead: Floats, contrasts: Contrasts, shift: Shift, sign: float) -> Bools:
    """Whether a proven lead would not stand, once it had lost the shift times `sign`."""
    loss = sign * shift.amount
    unproven = (loss > shift.error) & (lead - loss < widened(contrasts, shift))
    return np.asarray((loss > 0) & ((loss >= lead) | unproven))


def evident(shift: Shift, sign: float) -> Bools:
    return sign * shift.amount > _EVIDENT * shift.error


def widened(contrasts: Contrasts, shift: Shift) -> Floats:
    """The intervals' radius, with the shift's own error at as many standard errors."""
    radius, error = contrasts.radius, np.maximum(contrasts.error, 1e-300)
    # A boundary is a few errors wide, except where rewards have hardly varied.
    multiple = np.minimum(radius, 2 * _CLEAR * error) / error
    return np.hypot(radius, multiple * shift.error)


@dataclass
class Case:
    """Arrays are (runs, arms) unless they say otherwise."""

    tracker: Tracker
    settings: Settings
    min_duration: float
    has_cap: Bools | bool = True
    more_to_come: bool = True  # whether waiting can bring more decisions
    # The rest is left out where no reward can be late, lost or capped.
    blocks: Blocks | None = None  # those that the tracker was given
    settled: Bools | None = None  # (blocks, runs), which of them; all by default
    delay: Delay | None = None

    @cached_property
    def leader(self) -> Ints:
        return self.tracker.leader()

    @cached_property
    def rivals(self) -> Bools:
        return self.tracker.rivals_of(self.leader)

    @cached_property
    def contrasts(self) -> Contrasts:
        return self.tracker.against(self.leader)

    @cached_property
    def lead(self) -> Floats:
        """How far the leader is ahead, whatever the goal."""
        return -self.tracker.sign * self.contrasts.difference

    @cached_property
    def beaten(self) -> Bools:
        proven: Bools = (self.lead > self.contrasts.radius) & np.c_[self.has_cap]
        return self.rivals & proven

    @cached_property
    def won(self) -> Bools:
        """Shape (runs,): whether the leader has beaten every rival."""
        return np.asarray((self.beaten == self.rivals).all(axis=1) & self.rivals.any(axis=1))

    def equivalent(self, margin: float, among: Bools | None = None) -> Bools:
        """Shape (runs,): whether the running arms, or those `among`, all lie within `margin`."""
        tracker, pairs = self.tracker, self.tracker.pairs
        among = tracker.running if among is None else among
        if len(pairs.references) == pairs.arms:
            widest = np.zeros(len(self.leader))
            for arm in np.flatnonzero(among):
                found = tracker.against(np.full(len(widest), arm))
                others = among & (np.arange(pairs.arms) != arm)
                reach = (np.abs(found.difference) + found.radius)[:, others]
                widest = np.maximum(widest, reach.max(axis=1, initial=0.0))
        else:
            # Most pairs have no sums, so go by the leader's intervals.
            middle, radius = self.contrasts[:2]
            above, below = (
                (side * middle + radius).max(axis=1, where=self.rivals & among, initial=0.0)
                for side in (1, -1)
            )
            widest = above + below
        return np.asarray((widest < margin) & (among.sum() > 1) & self.has_cap)

    @cached_property
    def totals(self) -> PairSums | None:
        """Over all settled decisions."""
        in_period = self.tracker.in_period
        return self._period if in_period.all() else self._total(np.ones_like(in_period))

    @property
    def settled_decisions(self) -> Floats:
        assert self.totals is not None
        return np.asarray(self.totals.plain[columns.DECISIONS, 0].T)

    @cached_property
    def late(self) -> Shift | None:
        return self.late_against(self.leader)

    def late_against(self, arm: Ints) -> Shift | None:
        """By rewards after the window: those that have come, and those that are expected."""
        if self._period is None or self.delay is None or self.settings.ratio:
            return None
        shift = omitted.by_late_rewards(self.tracker, self._period, arm)
        return shift.plus(*self.outstanding(), arm)

    def outstanding(self) -> tuple[Floats, Floats]:
        """The reward that each arm's settled decisions have yet to earn, and its error."""
        assert self.delay is not None
        return self.delay.outstanding(self.delay.wait)

    @cached_property
    def capped(self) -> Shift | None:
        return self.capped_against(self.leader)

    def capped_against(self, arm: Ints) -> Shift | None:
        return self._period and omitted.by_the_cap(self.tracker, self._period, arm)

    @cached_property
    def window_too_short(self) -> Bools:
        """Shape (runs,)."""
        if self.delay is None:
            return np.zeros(len(self.leader), dtype=bool)
        return np.asarray((self.delay.late.proven & self.tracker.running).any(axis=1))

    @cached_property
    def losses(self) -> attrition.Losses | None:
        settings = self.settings
        if self.totals is None or settings.reports == "conversions":
            return None
        if settings.ratio:
            return None  # its parts are checked
        expects_all = settings.default_reward is None or settings.reports == "all"
        found = attrition.losses(
            self.tracker.pairs,
            self.totals,
            self.tracker.running,
            expects_all=expects_all,
            binary=settings.binary,
        )
        if settings.averaged:
            return attrition.of_readings(found)
        if expects_all or self.delay is None:
            return found
        # Where most decisions are silent and few report the default, those are refunded orders.
        orders_only = self.delay.mostly_conversions & (found.missing.min(axis=0) > 0.5)
        return found._replace(grade=found.grade * ~orders_only)

    def erased_by(self, shift: Shift | None) -> Bools:
        """The rivals over which the lead would not stand, once shifted."""
        if shift is None:
            return np.zeros_like(self.rivals)
        return self.rivals & erases(self.lead, self.contrasts, shift, self.tracker.sign)

    def narrowed_by(self, shift: Shift | None) -> Bools:
        """The rivals that evidently gain on the leader."""
        if shift is None:
            return np.zeros_like(self.rivals)
        return self.rivals & evident(shift, self.tracker.sign)

    def hidden_by(self, shift: Shift | None) -> Bools:
        """The rivals whose difference from the leader lies mostly in what was left out."""
        if shift is None:
            return np.zeros_like(self.rivals)
        least = np.maximum(_CLEAR * shift.error, np.abs(self.lead))
        return self.rivals & (np.abs(shift.amount) > least)

    @cached_property
    def fading(self) -> Bools:
        """The rivals over which the lead is falling, and may by now be gone."""
        return self._in_doubt(self._trend, self._to_hold if self.more_to_come else _CLEAR)

    @cached_property
    def patchy(self) -> Bools:
        """The rivals that do better when they are compared least, and may be as good overall."""
        return self._in_doubt(self._evenly, self._to_hold) & self.more_to_come

    @cached_property
    def time_left(self) -> Floats:
        """Shape (runs,): seconds until the leader has met every rival for `min_duration`."""
        left = self.min_duration - self.tracker.time_together(self.leader)
        return np.asarray(left.max(axis=1, where=self.rivals, initial=0.0))

    def after(self, seconds: float) -> float:
        """When so many more seconds of traffic will have settled, for a single run."""
        assert self.delay is not None
        return float(
            max(self.tracker.period[1, 0] + seconds + self.delay.wait[0], self.delay.now[0])
        )

    def needs(self) -> Floats:
        """How much each arm's traffic is still needed: 1 or more until it is beaten, and then 0."""
        proof, elapsed = self.lead / self.contrasts.radius, np.zeros_like(self.lead)
        if self.min_duration:
            elapsed = self.tracker.time_together(self.leader) / self.min_duration
            proof /= np.where(elapsed < 1, np.sqrt(1 + (_WATCHED**2 - 1) * elapsed), 1.0)
        need = ((1 + _TAPER - proof) / _TAPER).clip(0.0, 1.0)
        if self.beaten.any():
            hint = self._errors_for(_HINT)
            doubted = self._in_doubt(self._trend, hint) | self._in_doubt(self._evenly, hint)
            need[self.erased_by(self.late) | doubted] = 1.0
        need[~self.beaten] = 1.0
        # Whether a lead lasts shows best at the end of `min_duration`, and by then one is waiting.
        need *= 1 + np.minimum(elapsed, 1.0) ** 2
        return need

    @cached_property
    def _trend(self) -> Trend | None:
        return self.tracker.trend(self.leader) if self.tracker.dated else None

    @cached_property
    def _evenly(self) -> Trend | None:
        return self.tracker.evenly(self.leader) if self.tracker.dated else None

    def _in_doubt(self, view: Trend | None, errors: Floats | float) -> Bools:
        """The rivals over which the lead falls by so many errors, in another view of it, and what
        is left is not evident, or less so than the fall."""
        if view is None:
            return np.zeros_like(self.rivals)
        fall = -view.change
        return self.rivals & (fall > errors) & (view.lead < np.maximum(fall, _EVIDENT))

    @cached_property
    def _to_hold(self) -> Floats:
        """By how many standard errors a lead must fall to be held back."""
        if not self.min_duration:
            return self._errors_for(_EVIDENCE)
        over = self.tracker.time_together(self.leader) / self.min_duration - 1
        return self._errors_for(_HINT * (_EVIDENCE / _HINT) ** over.clip(0.0, 1.0))

    def _errors_for(self, chance: Floats | float) -> Floats:
        return np.asarray(-special.ndtri(chance / max(self.tracker.running.sum() - 1, 1)))

    @cached_property
    def _period(self) -> PairSums | None:
        return self._total(self.tracker.in_period)

    def _total(self, blocks: Bools) -> PairSums | None:
        if self.blocks is None:
            return None
        included = blocks if self.settled is None else blocks & self.settled
        return self.blocks.sums.total(included.astype(float))
