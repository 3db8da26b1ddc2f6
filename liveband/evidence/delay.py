"""The one model of delay and reporting: how far reports are complete, and what is still to come.

Each arm has a curve of what arrives at each age (`curves`). If the curves expect reports that
have not come, the clock stops at the last one. The verdict and the health checks ask this class;
the estimators read `weighing.history`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Bools, Floats
from liveband.evidence.arrivals import EVENTS, FIRST, FURTHER, FURTHER_SQUARES, MOVED
from liveband.evidence.curves import TINY, Curves, shares
from liveband.evidence.summary import Summary

DAY = 86_400.0
# Fewer events than this show no habit, and fewer silent decisions may simply be in flight.
ENOUGH = 20
# When this many are expected, none comes once in a thousand times.
_MISSED = 7.0
# Rewards have stopped arriving at the age that leaves this share of them.
NEGLIGIBLE = 0.02
# A share of rewards, or of decisions, that is too large to overlook.
_SIZEABLE = 0.1
# So many lost reports in an arm are an accident.
_STRAYS = 5
# Reports that typically take this many days, or windows, are outcomes such as a follow-up visit.
_SLOW = 3
# A load may be this much later than the longest gap so far, and any report this many seconds.
LOAD_SLACK, _IN_FLIGHT = 1.25, 300.0
# A curve that still rises is continued as if each doubling of age brought at most this share of
# what the one before did.
_SLOWEST_DECAY = 0.75


class Outstanding(NamedTuple):
    """Reward for each decision, shape (runs, arms)."""

    mean: Floats
    error: Floats  # its standard error


class Late(NamedTuple):
    share: Floats  # (runs, arms), of the reward that comes after the window; refunds count too
    proven: Bools  # (runs, arms), whether that is surely over a tenth
    window: Floats  # (runs,), one that would cover every arm, in seconds


class Delay:
    """Arrays are (runs,) unless stated. Each is worked out when it is first asked for."""

    def __init__(self, summary: Summary, now: Floats, through: float | None = None) -> None:
        """`through` is the time up to which loaded outcomes are said to be complete."""
        self.summary, self.rules, self.now = summary, summary.rules, now
        self.silent: Bools = summary.last_event == -np.inf  # no report at all yet
        latest = summary.last_event if through is None else np.maximum(summary.last_event, through)
        self._last_heard = np.minimum(now, latest)
        self.known_through = now if through is None else self._last_heard

    @cached_property
    def curves(self) -> Curves:
        return Curves(self.summary, self._last_heard)

    @cached_property
    def by_now(self) -> Floats:
        """`Curves.passed`, at the ages that decisions have now."""
        return self.curves.passed(self.now[:, None] - self.curves.times)

    @cached_property
    def missing(self) -> Floats:
        """How many reports the curves expect since the last one."""
        return self._expected(self.by_now)

    @cached_property
    def heard_until(self) -> Floats:
        """The time up to which reports are complete: held back between loads and in an outage."""
        return np.where(self.missing > _MISSED, self._last_heard, self.known_through)

    @property
    def overdue(self) -> Bools:
        """Whether reports have been missing for longer than any gap between loads so far."""
        curves, (gap, _, first, last) = self.curves, self.summary.loads
        if first == np.inf or _IN_FLIGHT < gap >= (last - first) / 4:
            gap = max(gap, DAY)  # too few loads to know their rhythm, so they may be nightly
        quiet: Bools = self.now - np.maximum(last, self._last_heard) > max(
            LOAD_SLACK * gap, _IN_FLIGHT
        )
        due = curves.passed(self.now[:, None] - _IN_FLIGHT - curves.times)
        # An alarm must be much rarer than a held clock.
        return (self._expected(due) > ENOUGH) & quiet

    @property
    def one_load(self) -> Bools:
        """Whether all reports came together. They then tell nothing of how delays are spread."""
        spread: Floats = self._last_heard - self.summary.first_event
        age: Floats = np.maximum(self._last_heard - self.curves.start, 0.0)
        return spread <= NEGLIGIBLE * age

    @cached_property
    def patience(self) -> Floats:
        """The age at which a silent decision takes the default reward.

        It is the window, unless outcomes keep coming later: then twice their longest usual delay.
        """
        curves, window = self.curves, np.full(len(self.now), self.rules.window)
        if curves.edges[-1] <= self.rules.window:
            return window
        # Numeric outcomes may never equal the default.
        outcomes = curves.defaults if self.rules.binary else curves.reports
        count = outcomes.sum(axis=(1, 2))
        late = count - curves.within(outcomes, window).sum(axis=1)
        slow = (late > NEGLIGIBLE * count) & (curves.reports.sum(axis=(1, 2)) >= ENOUGH)
        slowest = curves.quantile(curves.reports.sum(axis=2, keepdims=True), 1 - NEGLIGIBLE)
        return np.where(slow, np.maximum(2 * slowest, window), window)

    @cached_property
    def lapsed(self) -> Bools:
        """(runs, points): whose silence is final. The next load may yet answer it."""
        ages: Floats = self.known_through[:, None] - self.curves.times
        if ages.max() < self.rules.window:
            return ages > np.inf
        held = self.heard_until < self.known_through
        patience: Floats = np.maximum(self.patience, LOAD_SLACK * self.summary.loads[0] * held)
        return ages >= patience[:, None]

    @cached_property
    def mostly_conversions(self) -> Bools:
        few: Bools = 4 * self.curves.defaults.sum((1, 2)) < self.curves.conversions.sum((1, 2))
        return few

    @cached_property
    def only_conversions(self) -> Bools:
        """Whether silence says something, because the reports so far are no fair sample."""
        summary, rules, nowhere = self.summary, self.rules, np.zeros(len(self.now), dtype=bool)
        fewest = 1 if rules.reports == "conversions" else ENOUGH
        if rules.default is None or not (summary.waiting >= fewest or summary.raised.any()):
            return nowhere
        # A service may report the default at once, and a conversion later in its place.
        provisional = (summary.raised >= ENOUGH) & (not rules.textbook)
        silent = summary.count - summary.sums()[1].weight.sum(axis=(1, 2))
        if not (possible := provisional | (silent >= fewest)).any():
            return nowhere
        possible &= self.curves.conversions.any(axis=(1, 2))
        unfair = provisional | (rules.reports == "conversions")
        for sign in (self._few_will_report, self._uneven_speeds, self._many_lost):
            if (possible & ~unfair).any():
                unfair |= sign()
        return np.where(possible, unfair, False)

    @cached_property
    def wait(self) -> Floats:
        """The age at which a decision's outcome counts as settled."""
        rules, window = self.rules, np.full(len(self.now), self.rules.window)
        if not (rules.auto_window or rules.reports == "all") or self.silent.all():
            return window
        curves, ages = self.curves, self.heard_until[:, None] - self.curves.times
        reports, moved = curves.rate(curves.reports), curves.rate(abs(curves.table[MOVED]))
        # A mean is known from its first reading on, however long its visitor keeps coming back.
        awaited = reports if rules.averaged else np.concatenate([reports, moved], axis=2)
        usual = curves.quantile(awaited, 1 - NEGLIGIBLE)
        all_in = self._reports_are_in(ages, usual)
        # If none is missing, even the youngest decision has settled.
        complete = all_in & ~curves.silent.any(axis=(1, 2))
        usual = np.where(complete, ages.min(axis=1).clip(0, usual), usual)
        settled = all_in | (rules.auto_window & self._rewards_have_stopped(ages, usual))
        return np.where(settled & ~self.silent, np.minimum(usual, window), window)

    def outstanding(self, older_than: Floats | float) -> Outstanding:
        """What has yet to arrive for the decisions that are at least so many seconds old."""
        curves, ages = self.curves, self.heard_until[:, None] - self.curves.times
        counted = (ages >= np.reshape(older_than, (-1, 1)))[:, :, None]
        decisions = curves.decisions * counted
        count = np.maximum(decisions.sum(axis=1), 1.0)
        ahead = (1 - curves.passed(ages)) @ decisions / count[:, None]
        # A first report can only come for a silent decision, or in place of the default.
        unanswered = (curves.silent * counted).sum(axis=1) / count
        unanswered[self.summary.raised > 0] = 1.0
        typical = abs(curves.table[FIRST]).sum(axis=1) / np.maximum(curves.reports.sum(axis=1), 1)
        room = unanswered * typical * (self.rules.default is not None)
        mean, variance = np.zeros((2, *count.shape))
        for plane, most in ((FIRST, room), (FURTHER, np.full_like(room, np.inf))):
            rates = curves.rate(curves.table[plane])
            unseen = self._beyond_the_ledger(rates).clip(-most, most) * decisions.any(axis=1)
            noise = (curves.variance(curves.table[plane + 1]) * ahead**2).sum(axis=1)
            mean += ((rates * ahead).sum(axis=1) + unseen) * (most > 0)
            variance += (noise + (unseen / 2) ** 2) * (most > 0)
        return Outstanding(mean, np.sqrt(variance))

    @cached_property
    def late(self) -> Late:
        curves, window = self.curves, np.full(len(self.now), self.rules.window)
        moved, events = shares(curves.rate(abs(curves.table[MOVED]))), curves.table[EVENTS]
        share = np.maximum(moved.sum(axis=1) - curves.within(moved, window), 0.0)
        count = (events - curves.defaults).sum(axis=1) - curves.within(
            events - curves.defaults, window
        )
        proven = share * (1 - 2 / np.sqrt(np.maximum(count, 1.0))) > _SIZEABLE
        return Late(share, proven, np.maximum(curves.quantile(moved, 1 - NEGLIGIBLE), window))

    def arrived(self, ages: Floats) -> Floats:
        """The share of each arm's conversions that comes within `ages` (n,); (runs, n, arms)."""
        passed = self.curves.passed(np.broadcast_to(ages, (len(self.now), len(ages))))
        return passed.swapaxes(1, 2) @ self.curves.shape

    def _few_will_report(self) -> Bools:
        """Nearly all reports are conversions, and most decisions will never have one."""
        curves, rules = self.curves, self.rules
        defaults = curves.defaults.sum(axis=(1, 2))
        possible = self.mostly_conversions & (rules.reports == "auto")
        certain: Bools = possible & (defaults == 0) & rules.binary
        if (certain == possible).all():
            return certain
        # The first few of many slow outcomes look the same, until the curve levels off.
        rates = curves.rate(curves.reports).mean(axis=2, keepdims=True)
        ever, halfway = rates.sum(axis=(1, 2)), (self._last_heard - curves.start) / 2
        rising = curves.within(rates, halfway)[:, 0] < (1 - _SIZEABLE) * ever
        slow = (curves.quantile(rates, 0.5) > _SLOW * min(rules.window, DAY)) & ~self.one_load
        outcomes = rising & (slow | (defaults > NEGLIGIBLE * curves.conversions.sum(axis=(1, 2))))
        return np.where(certain, True, possible & (ever < 0.5) & ~outcomes)

    def _uneven_speeds(self) -> Bools:
        """Failures come sooner or later than successes, by a Kolmogorov-Smirnov test."""
        counts = np.array([self.curves.defaults, self.curves.conversions]).sum(axis=3).cumsum(2)
        sizes = np.maximum(counts[:, :, -1:], 1.0)
        gap = np.abs(counts[0] / sizes[0] - counts[1] / sizes[1]).max(axis=1)
        uneven: Bools = gap > _SIZEABLE + 2 * np.sqrt((1 / sizes).sum(axis=(0, 2)))
        return uneven

    def _many_lost(self) -> Bools:
        lost = np.einsum("rpa,rp->r", self.curves.silent, self.lapsed)
        old = np.einsum("rpa,rp->r", self.curves.decisions, self.lapsed)
        many: Bools = lost > _SIZEABLE * old + ENOUGH
        return many

    def _reports_are_in(self, ages: Floats, usual: Floats) -> Bools:
        """Each decision gets one report, and those older than `usual` have had theirs."""
        curves, reports = self.curves, self.rules.reports
        revised = curves.table[FURTHER_SQUARES].any(axis=(1, 2)) | (self.summary.raised > 0)
        revised &= not self.rules.averaged
        # Reports that are all the default may be placeholders for conversions to come.
        revised |= ~curves.conversions.any(axis=(1, 2))
        final = (reports == "all") | ((reports == "auto") & ~revised)
        due = (ages >= usual[:, None])[:, :, None]
        silent, old = ((x * due).sum(axis=1) for x in (curves.silent, curves.decisions))
        on_the_way = old * (1 - curves.within(shares(curves.rate(curves.reports)), usual))
        # The missing ones may all be slow conversions, so they must be few beside those.
        few = silent <= on_the_way + NEGLIGIBLE * curves.conversions.sum(axis=1) + _STRAYS
        shown = (old.sum(axis=1) >= ENOUGH) | ~curves.silent.any(axis=(1, 2))
        return np.where(final, few.all(axis=1) & shown, False)

    def _rewards_have_stopped(self, ages: Floats, usual: Floats) -> Bools:
        """In every arm, decisions have lived to twice the `usual` age with nothing more to show."""
        curves, conversions = self.curves, self.curves.conversions.sum(axis=1)
        outlived = (curves.decisions * (ages >= 2 * usual[:, None])[:, :, None]).sum(axis=1)
        decisions = curves.decisions.sum(axis=1)
        shown = (outlived * curves.usual_rate >= 1 / NEGLIGIBLE) | (2 * outlived >= decisions)
        # An arm with far fewer conversions than the rest may be slower than anything seen so far.
        shown &= conversions >= np.minimum(decisions * curves.usual_rate // 4, ENOUGH)
        return np.where(conversions.sum(axis=1) >= ENOUGH, shown.all(axis=1), False)

    def _expected(self, passed: Floats) -> Floats:
        """The reports that should come between the last one and the ages behind `passed`."""
        curves = self.curves
        since = curves.rate(curves.reports) * (passed @ curves.decisions - curves.reached)
        expected: Floats = since.sum(axis=(1, 2))
        return expected

    def _beyond_the_ledger(self, rates: Floats) -> Floats:
        """Continue each curve from its last two doublings of age, as a geometric series."""
        curves, oldest = self.curves, np.maximum(self.heard_until - self.curves.start, 0.0)
        quarter, half, whole = (curves.within(rates, oldest * part) for part in (0.25, 0.5, 1.0))
        last, before = whole - half, np.maximum(abs(half - quarter), TINY)
        decay = np.minimum(abs(last), _SLOWEST_DECAY * before) / before
        beyond = abs(last) * decay / (1 - decay) - abs(rates.sum(axis=1) - whole)
        unseen: Floats = np.sign(last) * np.maximum(beyond, 0.0) * ~self.one_load[:, None]
        return unseen
