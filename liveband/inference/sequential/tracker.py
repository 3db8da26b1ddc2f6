"""Always-valid contrasts between arms that were served at the same time.

    tracker = Tracker(runs, arms)                   # rewards between `low` and `high`
    tracker.add(chances, counts, totals, squares)   # (runs, arms), or (runs, allocations, arms)
    tracker.winner()                                # (runs,), an arm's index or -1
    tracker.equivalent(margin)                      # (runs,), whether all lie within the margin
    tracker.against(0)                              # each arm minus the control, with intervals
    tracker.keep(rows)                              # carry on with some runs only

For arms a and b with chances πa and πb, a decision with the reward R adds

    X = (R − m) · min(πa, πb) · (1[a]/πa − 1[b]/πb)

where the baseline m comes from earlier decisions. Its expectation is min(πa, πb)·(μa − μb),
whatever the policy did and whatever moves both arms. So ΣX / Σmin(πa, πb) estimates the difference,
averaged over the period with more weight where both arms had traffic. No step is larger than
|R − m|, which is what `boundary` needs to give an interval that holds at every look.

Where decisions without an outcome are left out, the chances that count are those of an arm among
the rest: π times the arm's rate of reporting, rescaled to a sum of 1. That rate is an estimate, so
the guarantee is then approximate, and it needs the outcomes to be missing at random within an arm.

An average over the period can favour an arm long after it has fallen behind. So when a rival has
clearly gained on a leader that once beat it, the period starts afresh.

Memory, and the time for each allocation, grow with runs × arms².
"""

from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.sequential.boundary import boundary

# The baseline follows the level of about this many decisions. It affects only the precision.
_BASELINE_MEMORY = 1_000
# An arm's rate of reporting follows about this many of its decisions.
_RATE_MEMORY = 1_000
# Pairs handled in one step, so that temporary arrays stay small.
_STEP = 2**17


class Contrasts(NamedTuple):
    """Each arm minus a reference arm, in the rewards' units. Shapes are (runs, arms)."""

    difference: Floats  # 0 where there is no overlap
    low: Floats
    high: Floats
    overlap: Floats  # about how many decisions each of the two had while the other had as many
    whole: Floats  # the difference if the excess counted too


class Tracker:
    """The running sums behind a verdict.

    Rewards must lie between `low` and `high` (numbers, or one for each run), and `start` is a
    first guess at their level. `running` (arms,) marks the arms that can win and must be beaten.

    The chance of ever naming a false winner in one period is at most `alpha`, and so is the
    chance that any interval against the control ever misses.
    """

    def __init__(
        self,
        runs: int,
        arms: int,
        *,
        alpha: float = 0.05,
        low: Floats | float = 0.0,
        high: Floats | float = 1.0,
        start: Floats | float = 0.0,
        minimise: bool = False,
        running: Bools | None = None,
    ) -> None:
        self.running = np.ones(arms, dtype=bool) if running is None else running
        # A false winner must beat the truly best arm, so few comparisons can go wrong. But whoever
        # withdraws arms after a look at the data could have been left with any pair.
        self._level = alpha / max((2 if self.running.all() else arms) * (arms - 1), 1)
        self.sign = -1.0 if minimise else 1.0
        self._low, self._high = np.full(runs, low), np.full(runs, high)
        self.baseline = np.clip(np.full(runs, start), self._low, self._high)
        self._remembered = np.zeros(runs)
        self._reporting = np.ones((runs, 2, arms))  # recent decisions: counted, and eligible
        self._reach = np.full(runs, np.finfo(float).tiny)
        # For each pair: ΣX, ΣX², Σmin(πa, πb), the highest ΣX so far, ΣX² at that time, and what
        # the excess would add to ΣX.
        self._pairs = np.zeros((runs, 6, arms, arms))
        self.decisions = np.zeros(runs)  # in the present period
        self.deposed = np.full(runs, -1)  # the leader whose fall ended the previous period
        # Decisions left out although later ones were added. Tests assume the worst of each.
        self.passed_over = 0

    def add(
        self,
        chances: Floats,
        counts: Floats | Ints,
        totals: Floats,
        squares: Floats,
        excess: Floats | None = None,
        eligible: Floats | None = None,
    ) -> None:
        """Take in the next decisions: their number, rewards and squared rewards, by arm.

        `excess` is what the totals leave out, for being late or beyond the bounds. `eligible` is
        what the counts would be, had no decision been left out for want of an outcome.
        The baseline moves, and a change of places is noticed, only between calls.
        """
        runs, _, arms, _ = self._pairs.shape

        def turned(cells: Floats | Ints) -> Floats:
            """Allocations go last, where NumPy's inner loops are long."""
            return np.ascontiguousarray(cells.reshape(runs, -1, arms).swapaxes(1, 2), dtype=float)

        chances, counts, totals, squares = map(turned, (chances, counts, totals, squares))
        if eligible is not None:
            chances = self._among_counted(chances, counts, turned(eligible))
        # Steps are measured in the farthest that a reward can lie from the baseline.
        farthest = np.maximum(self._high - self.baseline, self.baseline - self._low)
        self._reach = np.maximum(self._reach, farthest)
        baseline, reach = self.baseline[:, None, None], self._reach[:, None, None]
        centred = totals - baseline * counts
        spread = np.maximum(squares - baseline * (totals + centred), 0.0) / reach / reach
        steps, sizes = centred * (self.sign / reach), counts.sum(axis=1)
        divisor = np.where(chances > 0, chances, 1.0)
        extra = None if excess is None else turned(excess) * (self.sign / reach)

        lead, variance, overlap, peak, variance_at_peak, left_out = self._pairs.swapaxes(0, 1)
        stride = max(_STEP // (runs * arms * arms), 1)
        for first in range(0, chances.shape[2], stride):
            part = np.s_[..., first : first + stride]
            shares = np.minimum(chances[part][:, :, None], chances[part][:, None])
            overlap += np.einsum("rabt,rt->rab", shares, sizes[part]) / reach
            shares /= divisor[part][:, :, None]
            gained = np.einsum("rabt,rat->rab", shares, steps[part])
            lead += gained - gained.swapaxes(1, 2)
            if extra is not None:
                gained = np.einsum("rabt,rat->rab", shares, extra[part])
                left_out += gained - gained.swapaxes(1, 2)
            shares *= shares
            gained = np.einsum("rabt,rat->rab", shares, spread[part])
            variance += gained + gained.swapaxes(1, 2)
        np.copyto(variance_at_peak, variance, where=lead >= peak)
        np.maximum(peak, lead, out=peak)

        added = sizes.sum(axis=1)
        self.decisions += added
        self._remembered = np.minimum(self._remembered, _BASELINE_MEMORY) + added
        self.baseline += centred.sum(axis=(1, 2)) / np.maximum(self._remembered, 1)
        self._restart_where_overtaken()

    def keep(self, rows: Ints | Bools) -> None:
        """Drop every run but these."""
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) and value is not self.running:
                setattr(self, name, value[rows])

    def leader(self) -> Ints:
        """The running arm that fares best against its toughest rival, shape (runs,)."""
        lead, variance, overlap = self._pairs.swapaxes(0, 1)[:3]
        met = (overlap > 0) & self.running & ~np.eye(len(self.running), dtype=bool)
        worst = np.where(met, lead / np.sqrt(variance + 1), np.inf).min(axis=2)
        # An arm that has met no rival leads only if no other has.
        worst[np.isinf(worst)] = -np.finfo(float).max
        leader: Ints = np.where(self.running, worst, -np.inf).argmax(axis=1)
        return leader

    def beaten_by(self, arm: Ints | int) -> Bools:
        """Which arms are proven worse than `arm`, shape (runs, arms)."""
        lead, variance = self._row(arm)[:2]
        beaten: Bools = lead > self._radius(variance)
        return beaten

    def winner(self) -> Ints:
        """The arm that has beaten every other running arm, or -1; shape (runs,)."""
        leader = self.leader()
        beaten = (self.beaten_by(leader) & self.running).sum(axis=1)
        return np.where(beaten == max(self.running.sum() - 1, 1), leader, -1)

    def equivalent(self, margin: float, among: Bools | None = None) -> Bools:
        """Whether two or more arms (the running ones by default) all differ by under `margin`."""
        arms = np.flatnonzero(self.running if among is None else among)
        lead, variance, overlap = self._pairs[:, :3, arms[:, None], arms].swapaxes(0, 1)
        close = lead + self._radius(variance) < margin * overlap
        equivalent: Bools = (close | np.eye(len(arms), dtype=bool)).all(axis=(1, 2))
        return equivalent & (len(arms) > 1)

    def against(self, arm: Ints | int) -> Contrasts:
        """Each arm's mean reward minus that of `arm`."""
        lead, variance, overlap, _, _, left_out = self._row(arm)
        gain, radius = -self.sign * lead, self._radius(variance)
        span = (self._high - self._low)[:, None]
        # Clipping before the division keeps a tiny overlap from overflowing.
        limit, met = span * overlap, overlap > 0
        divisor = np.where(met, overlap, 1.0)
        difference, low, high = (
            np.where(met, np.clip(gain + side * radius, -limit, limit) / divisor, side * span)
            for side in (0, -1, 1)
        )
        whole = difference - self.sign * left_out / np.maximum(divisor, 1e-100)
        return Contrasts(difference, low, high, overlap * self._reach[:, None], whole)

    def growth_needed(self, arm: Ints | int, margin: float | None = None) -> Floats:
        """How many times the present evidence would settle each comparison with `arm`.

        That is to beat the rival or, given a margin, to come within it, if the differences stay as
        they look now. Shape (runs, arms); infinite beyond a million times.
        """
        lead, variance, overlap = self._row(arm)[:3]
        if margin is not None:
            lead = margin * overlap - np.abs(lead)
        factors = np.geomspace(1, 1e6, 145)[:, None, None]
        enough = factors * lead > self._radius(factors * variance)
        return np.asarray(np.where(enough, factors, np.inf).min(axis=0))

    def _among_counted(self, chances: Floats, counts: Floats, eligible: Floats) -> Floats:
        """Each arm's chance, given that a decision counts. Shapes are (runs, arms, allocations)."""
        recent = self._reporting
        recent *= np.minimum(_RATE_MEMORY / recent[:, 1:], 1)
        recent += np.stack([counts.sum(axis=2), eligible.sum(axis=2)], axis=1)
        weighted = chances * np.maximum(recent[:, 0] / recent[:, 1], 1e-9)[:, :, None]
        return np.asarray(weighted / np.maximum(weighted.sum(axis=1, keepdims=True), 1e-100))

    def _radius(self, variance: Floats) -> Floats:
        return boundary(variance + self.passed_over, self._level) + self.passed_over

    def _row(self, arm: Ints | int) -> Floats:
        """The sums of `arm` against each other, shape (6, runs, arms)."""
        return self._pairs[np.arange(len(self._pairs)), :, arm].swapaxes(0, 1)

    def _restart_where_overtaken(self) -> None:
        leader = self.leader()
        lead, variance, _, peak, variance_at_peak, _ = self._row(leader)
        since = variance - variance_at_peak
        # Bernstein's bound, made stricter by the number of such stretches that the period holds.
        surprise = np.log((variance + 1) / (since + 1)) - np.log(self._level) + 1
        fallen = (peak - lead > np.sqrt(2 * since * surprise) + surprise / 3) & self.running
        if fallen.any():
            restart = (fallen & (peak > boundary(variance_at_peak, self._level))).any(axis=1)
            self._pairs[restart] = 0
            self.decisions[restart] = 0
            self.deposed[restart] = leader[restart]
