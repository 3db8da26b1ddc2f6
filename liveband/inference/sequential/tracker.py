"""Always-valid contrasts between arms that were served at the same time.

For arms a and b with chances πa and πb, a decision with the reward R adds

    X = (R − m) · min(πa, πb) · (1[a]/πa − 1[b]/πb)

where the `baseline` m comes from earlier blocks. Its expectation is min(πa, πb)·(μa − μb), whatever
the policy did and whatever moves both arms. So ΣX / Σmin(πa, πb) estimates the difference,
averaged over the period with more weight where both arms had traffic. No step is larger than
|R − m|, which is what `boundary` needs to give an interval that holds at every look.

Where decisions without an outcome are left out, each arm's steps are divided by its recent rate
of reporting. That rate is an estimate, so the guarantee is then approximate, and it needs the
outcomes to be missing at random within an arm.

An average over the period can favour an arm long after it has fallen behind. So when a rival has
clearly gained on a leader that once beat it, the period starts afresh.
"""

from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.sequential.baseline import Adjustment, recent
from liveband.inference.sequential.boundary import boundary
from liveband.inference.sequential.cap import BINARY, Bounds
from liveband.inference.sequential.columns import COLUMNS, COUNTED, DECISIONS, SQUARES, TOTAL
from liveband.inference.sequential.pairs import Pairs, PairSums

_DAY = 86_400.0
# A block in which a pair shares less of the traffic than this is too noisy to count in full.
_THINNEST = 0.02
_TINY = 1e-300

# The running sums of each pair: ΣX with the better direction positive, ΣX² and Σmin(πa, πb);
_LEAD, _VARIANCE, _OVERLAP = range(3)
# the first arm's mean reward times the overlap, its variance, and its covariance with ΣX. Without
# predictions the last two are both the first arm's part of ΣX²;
_FIRST_LEVEL, _LEVEL_VARIANCE, _COVARIANCE = range(3, 6)
# how far Σ|X|³ is known to lie below ΣX², to make up for the longer reach of predictions;
_SHORTFALL = 6
# the first three again, times the day t, and two of them times t². They fit a line to the lead.
_T_LEAD, _T_VARIANCE, _T_OVERLAP, _TT_VARIANCE, _TT_OVERLAP = range(7, 12)
# The seconds for which the two arms have shared traffic.
_TOGETHER = 12
# Then the first three, and ΣX² again, weighted so that every visitor of the period counts alike.
_E_LEAD, _E_VARIANCE, _E_OVERLAP, _EE_VARIANCE = range(_TOGETHER + 1, _TOGETHER + 5)


class Contrasts(NamedTuple):
    """Each arm minus a reference arm, in the rewards' units. Shapes are (runs, arms)."""

    difference: Floats  # 0 where there is no overlap
    radius: Floats  # half the width of the interval; infinite where there is no overlap
    error: Floats  # the standard error, for a single look
    overlap: Floats  # about how many decisions each of the two had while the other had as many


class Trend(NamedTuple):
    """Another view of an arm's lead over each rival, in standard errors; shapes (runs, arms)."""

    change: Floats  # from the measured lead
    lead: Floats


class Tracker:
    """The running sums behind a verdict.

    `running` (arms,) marks the arms that can win and must be beaten. With `leaves_out`, decisions
    without an outcome do not count. The chance of ever naming a false winner in one period is at
    most `alpha`, and so is the chance that any interval against the control ever misses.
    """

    def __init__(
        self,
        runs: int,
        pairs: Pairs,
        *,
        alpha: float = 0.05,
        bounds: Bounds = BINARY,
        minimise: bool = False,
        running: Bools | None = None,
        leaves_out: bool = False,
        keeps_blocks: bool = False,
    ) -> None:
        self.pairs, self.bounds, arms = pairs, bounds, pairs.arms
        self.running = np.ones(arms, dtype=bool) if running is None else running
        # A false winner must beat the truly best arm, so few comparisons can go wrong. But whoever
        # withdraws arms after a look at the data could have been left with any pair.
        self._level = alpha / max((2 if self.running.all() else arms) * (arms - 1), 1)
        self.sign = -1.0 if minimise else 1.0
        self._leaves_out = leaves_out
        self.dated = False  # whether blocks came with times, which `trend` and `evenly` need
        # Everything below has the runs as its last axis.
        self.paused = np.zeros((arms, runs), dtype=bool)  # in single runs, by a guardrail
        self._recent_rewards = np.zeros((2, runs))  # their total and their number
        self._recent_predictions = np.zeros((2, 3, runs))
        self._recent_reports = np.ones((2, arms, runs))  # counted decisions, and all
        self._reach = np.full(runs, _TINY)
        self._sums = np.zeros((_EE_VARIANCE + 1, len(pairs), runs))
        self._peaks = np.zeros((2, 2, len(pairs), runs))  # highest leads, and ΣX² then
        self._trail = np.zeros((2, 0, len(pairs), runs))  # ΣX and ΣX², block by block
        # For `lately_beyond`: the first six sums from each block of the period on.
        self._tails = np.zeros((6, 0, len(pairs), runs)) if keeps_blocks else None
        self._epoch, self._latest = np.full(runs, np.nan), np.full(runs, -np.inf)
        self.period = np.array([np.full(runs, np.inf), np.full(runs, -np.inf)])
        self.decisions = np.zeros(runs)  # in the present period
        self.in_period = np.ones((0, runs), dtype=bool)  # for the blocks last added
        self.deposed = np.full(runs, -1)  # the leader whose fall ended the previous period

    def add(self, sums: PairSums, times: Floats | None = None) -> None:
        """Take in the next blocks. `times` (2, blocks, runs) says when each began and ended."""
        counted = sums.plain[COUNTED].sum(axis=1)
        steps = self._steps(sums, counted, times)
        self.in_period = np.ones(counted.shape, dtype=bool)
        while self._restart_where_overtaken(steps):
            steps *= self.in_period[:, None]
        self._sums[: len(steps)] += steps.sum(axis=1)
        if self._tails is not None:
            tails = steps[:6, ::-1].cumsum(axis=1)[:, ::-1]
            older = self._tails * self.in_period.all(axis=0) + steps[:6].sum(axis=1, keepdims=True)
            self._tails = np.concatenate([older, tails], axis=1)
        self.decisions += (counted * self.in_period).sum(axis=0)
        if times is not None:
            self.dated = True
            first = times[0].min(axis=0, where=self.in_period, initial=np.inf)
            last = times[1].max(axis=0, where=self.in_period, initial=-np.inf)
            self.period = np.array(
                [np.minimum(self.period[0], first), np.maximum(self.period[1], last)]
            )

    def keep(self, rows: Ints | Bools) -> None:
        """Drop every run but these."""
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) and value is not self.running:
                setattr(self, name, value[..., rows])

    @property
    def duration(self) -> Floats:
        """Of the period, in seconds."""
        seconds: Floats = np.maximum(self.period[1] - self.period[0], 0.0)
        return seconds

    def time_together(self, arm: Ints) -> Floats:
        """The seconds of the period in which `arm` and each other arm both had traffic."""
        return self.pairs.of(arm, self._sums[_TOGETHER])

    def leader(self) -> Ints:
        """The running arm that fares best against its toughest rival, shape (runs,)."""
        return self._leader(self._sums[:3], self.paused)

    def rivals_of(self, arm: Ints) -> Bools:
        """The other running arms, shape (runs, arms)."""
        rivals: Bools = self.running & (np.arange(self.pairs.arms) != arm[:, None])
        return rivals & ~self.paused.T

    def against(self, arm: Ints) -> Contrasts:
        """Each arm's mean reward minus that of each run's `arm`."""
        lead, variance, overlap = self._row(arm, self._sums[:3])
        met = overlap > 0
        # An overlap this small leaves the interval wider than the range of rewards anyway.
        per_decision = self.bounds.width / np.maximum(overlap, 1e-9)
        return Contrasts(
            (-self.sign * lead * per_decision).clip(-self.bounds.width, self.bounds.width),
            np.where(met, boundary(variance, self._level, self._size(arm)) * per_decision, np.inf),
            np.sqrt(variance) * per_decision,
            overlap * self._reach[:, None],
        )

    def lifts(self) -> tuple[Floats, Floats, Floats]:
        """Each arm's difference over the control's mean, with its interval; NaN if unbounded.

        The interval is Fieller's, at as many standard errors as the difference's interval has, so
        that one holds 0 exactly when the other does.
        """
        control = np.zeros(len(self.decisions), np.int64)
        found, width = self.against(control), self.bounds.width
        _, variance, overlap, level, *of_level = self.pairs.of(control, self._sums[:6])
        with np.errstate(all="ignore"):
            base = level / overlap + self.bounds.start / width
            share = found.difference / width / base
            noise = (found.radius / width / base) ** 2
            own, joint = noise * np.where(variance > 0, of_level / variance, 0.5)
            half = np.sqrt(own * share**2 + joint * (2 * share + joint) + noise * (1 - own))
            ends = np.sign(base) * (share + joint + np.array([-half, half])) / (1 - own)
            lift = np.sign(base) * share
            # A share of a mean that lies within two errors of 0 could be anything.
            known = own * (2 * found.error / found.radius) ** 2 < 1
        low, high = np.where(own < 1, np.sort(ends, axis=0), np.nan)
        return np.where(known, lift, np.nan), low, high

    def beyond(self, limit: float, level: float) -> Contrasts:
        """How much worse each arm is than the control made worse by the share `limit`.

        The sums for that are those of the difference, with the control's steps scaled, so it needs
        no estimate of a ratio. Each end of an interval is ever wrong with the chance `level`.
        """
        excess, variance, overlap, longest = self._excess(limit, self._sums)
        per_decision = self.bounds.width * longest / np.maximum(overlap, 1e-9)
        return Contrasts(
            excess * per_decision,
            np.where(overlap > 0, boundary(variance, level) * per_decision, np.inf),
            np.sqrt(variance) * per_decision,
            overlap * self._reach[:, None],
        )

    def growth_to_settle(self, limit: float, level: float) -> Floats:
        """As `growth_needed`, for the intervals of `beyond` to leave out 0."""
        excess, variance, *_ = self._excess(limit, self._sums)
        return _growth(abs(excess), variance, level)

    def lately_beyond(self, limit: float, level: float) -> Bools:
        """Whether each arm is proven beyond the limit since some block, at `level` for each block.

        Harm that begins late would take long to outweigh a good past in the period's average.
        """
        assert self._tails is not None
        excess, variance, *_ = self._excess(limit, self._tails)
        return np.asarray((excess > boundary(variance, level)).any(axis=0))

    def _excess(self, limit: float, sums: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Its sum, its variance and the overlap; and the unit of the first two."""
        control = np.zeros(len(self.decisions), np.int64)
        lead, variance, overlap, base, own, joint = self.pairs.of(control, sums[:6])
        base = base + overlap * self.bounds.start / self.bounds.width
        share = -self.sign * np.sign(base) * limit
        # No step may be longer than 1. Half of a prediction goes to the control's mean on any arm.
        longest = np.maximum(abs(1 + share), 1.0) + limit / 2 * (own != joint) * (share < 0)
        variance = np.maximum(variance + share * (2 * joint + share * own), 0.0)
        return (lead - limit * abs(base)) / longest, variance / longest**2, overlap, longest

    def trend(self, arm: Ints) -> Trend:
        """The lead of `arm` at the end of the period, on a line fitted by least squares."""
        sums = self.pairs.of(arm, self._sums)
        overlap = np.maximum(sums[_OVERLAP], _TINY)
        middle = sums[_T_OVERLAP] / overlap
        spread = sums[_TT_OVERLAP] - middle * sums[_T_OVERLAP]
        signs = self.pairs.signs_of(arm)
        rise = signs * (sums[_T_LEAD] - middle * sums[_LEAD])
        noise = sums[_TT_VARIANCE] - middle * (2 * sums[_T_VARIANCE] - middle * sums[_VARIANCE])
        # Where all decisions have one time, the spread is rounding error and there is no line.
        fitted = (spread > 1e-9 * sums[_TT_OVERLAP]) & (noise > 0)
        rise, noise = rise * fitted, noise * fitted
        end = np.nan_to_num((self.period[1] - self._epoch) / _DAY, neginf=0.0)[:, None]
        lever = (end - middle) * overlap / np.where(fitted, spread, np.inf)
        present = signs * sums[_LEAD] + lever * rise
        return Trend(
            rise / np.sqrt(noise + _TINY),
            present / np.sqrt(sums[_VARIANCE] + lever * lever * noise + _TINY),
        )

    def evenly(self, arm: Ints) -> Trend:
        """The lead of `arm` if all times counted alike, and how that differs from the measured one.

        A bandit compares arms least when one is far behind, so the measured lead makes light of a
        rival's good days.
        """
        sums, signs = self.pairs.of(arm, self._sums), self.pairs.signs_of(arm)
        ratio = sums[_E_OVERLAP] / np.maximum(sums[_OVERLAP], _TINY)
        change = signs * (sums[_E_LEAD] - ratio * sums[_LEAD])
        noise = sums[_EE_VARIANCE] - ratio * (2 * sums[_E_VARIANCE] - ratio * sums[_VARIANCE])
        # Under a steady split the two are the same, but for rounding.
        noise = np.maximum(noise, 1e-6 * sums[_EE_VARIANCE])
        return Trend(
            change / np.sqrt(noise + _TINY),
            signs * sums[_E_LEAD] / np.sqrt(sums[_EE_VARIANCE] + _TINY),
        )

    def first_proof(self, arm: Ints) -> Ints:
        """The first of the blocks last added after which `arm` had beaten every rival."""
        lead, variance = self._row(arm, self._trail)
        beaten = (lead > boundary(variance, self._level, self._size(arm))) | ~self.rivals_of(arm)
        block: Ints = beaten.all(axis=2).argmax(axis=0)
        return block

    def growth_needed(self, arm: Ints, margin: float | None = None) -> Floats:
        """How many times the present evidence would settle each comparison with `arm`.

        That is to beat the rival or, given a margin, to come within it, if the differences stay as
        they look now. Shape (runs, arms); infinite beyond a million times.
        """
        lead, variance, overlap = self._row(arm, self._sums[:3])
        if margin is not None:
            lead = min(margin / self.bounds.width, 1e6) * overlap - np.abs(lead)
        return _growth(lead, variance, self._level, self._size(arm))

    def growth_to_prove(self, arm: Ints, gap: float) -> Floats:
        """The same, if `arm` were in truth so far ahead of each rival."""
        _, variance, overlap = self._row(arm, self._sums[:3])
        return _growth(gap / self.bounds.width * overlap, variance, self._level, self._size(arm))

    def _size(self, arm: Ints) -> Floats | None:
        """The bound on Σ|X|³ / ΣX² for `arm` against each other, if any is below 1."""
        if not self._sums[_SHORTFALL].any():
            return None
        shortfall, variance = self.pairs.of(arm, self._sums[[_SHORTFALL, _VARIANCE]])
        return np.asarray(1 - shortfall / (variance + _TINY))

    def _steps(self, sums: PairSums, counted: Floats, times: Floats | None) -> Floats:
        """What each block adds to the running sums, shape (sums, blocks, pairs, runs)."""
        rewards = recent(self._recent_rewards, sums.plain[TOTAL].sum(axis=1), counted)
        baseline, adjustment = rewards[:-1], None
        lowest = highest = baseline
        if len(sums.plain) > COLUMNS:
            adjustment = Adjustment.of(sums.plain, baseline, self._recent_predictions)
            lowest, highest = adjustment.extremes
        # Steps are measured in the farthest that a reward can lie from the baseline.
        low, high = self.bounds.scaled(np.array(self.bounds[:2]))
        farthest = np.maximum(np.maximum(high - lowest, highest - low), self._reach)
        reaches = np.maximum.accumulate(farthest)
        self._reach = reaches.max(axis=0, initial=_TINY)
        m, reach = baseline[:, None, None], reaches[:, None, None]

        once, twice = sums.weighted, sums.weighted_twice
        scale, overlap = 1 / reach, sums.overlap / reach[:, 0]
        if self._leaves_out:
            rates = recent(self._recent_reports, sums.plain[COUNTED], sums.plain[DECISIONS])
            rates = np.maximum(rates[1:, self.pairs.sides], 1e-9)
            lower = rates.min(axis=1)
            scale, overlap = scale * lower[:, None] / rates, overlap * lower
        gain = (once[TOTAL] - m * once[COUNTED]) * scale
        spread = (twice[SQUARES] - m * (2 * twice[TOTAL] - m * twice[COUNTED])) * scale * scale
        level = gain[:, 0] + m[:, 0] * overlap
        if adjustment is None:
            spread = np.maximum(spread, 0.0)
            own = joint = spread[:, 0]
            shortfall = np.zeros_like(own)
        else:
            predicted = adjustment.moments(once)[0] * scale
            squares, products = (part * scale * scale for part in adjustment.moments(twice)[1:])
            gain, spread = gain - predicted, np.maximum(spread - 2 * products + squares, 0.0)
            # The first arm's mean gets the predictions back, as their average over both arms.
            level += (predicted[:, 1] - predicted[:, 0]) / 2
            with_gain = products - squares
            own = spread[:, 0] + with_gain[:, 0] + (squares[:, 0] + squares[:, 1]) / 4
            joint = spread[:, 0] + (with_gain[:, 0] - with_gain[:, 1]) / 2
            shortfall = np.maximum(spread - adjustment.cubes(twice) * scale**3, 0.0).sum(axis=1)

        lead, variance = self.sign * (gain[:, 0] - gain[:, 1]), spread[:, 0] + spread[:, 1]
        steps = [lead, variance, overlap, level, own, joint, shortfall]
        if times is not None:
            dated = np.isfinite(times[0])
            self._epoch = np.fmin(
                self._epoch, np.fmin.reduce(np.where(dated, times[0], np.nan), initial=np.nan)
            )
            middle = np.where(dated, times, 0.0).mean(axis=0)
            day = np.where(dated, (middle - self._epoch) / _DAY, 0.0)[:, None]
            steps += [day * lead, day * variance, day * overlap]
            steps += [day * day * variance, day * day * overlap]
            # A block stands for the time since the one before it ended.
            ends = np.maximum.accumulate(np.vstack([self._latest, times[1]]))
            since = np.where(np.isfinite(ends[:-1]), ends[:-1], np.where(dated, times[0], 0.0))
            seconds = np.where(dated, ends[1:] - since, 0.0)
            self._latest = ends[-1]
            steps.append(seconds[:, None] * (overlap > 0))
            even = 1 / np.maximum(sums.overlap / np.maximum(counted, 1.0)[:, None], _THINNEST)
            steps += [even * lead, even * variance, even * overlap, even * even * variance]
        return np.array(steps)

    def _row(self, arm: Ints, sums: Floats) -> Floats:
        """Sums that start with the lead, for `arm` against each other; (sums, ..., runs, arms)."""
        row, signs = self.pairs.of(arm, sums), self.pairs.signs_of(arm)
        row[0] *= signs
        row[1:] *= np.abs(signs)
        return row

    def _leader(self, sums: Floats, paused: Bools) -> Ints:
        pairs, (lead, variance, overlap), running = (
            self.pairs,
            sums,
            self.running[:, None] & ~paused,
        )
        met = (overlap > 0)[pairs.places] & running & (pairs.signs != 0)[:, :, None]
        score = (lead / np.sqrt(variance + 1))[pairs.places] * pairs.signs[:, :, None]
        worst = score.min(axis=1, where=met, initial=np.inf)
        # An arm that has met no rival leads only if no other has.
        worst[np.isinf(worst)] = -np.finfo(float).max
        worst[~running[pairs.references]] = -np.inf
        leader: Ints = pairs.references[worst.argmax(axis=0)]
        return leader

    def _restart_where_overtaken(self, steps: Floats) -> bool:
        """End each run's period at its first change of places. Without any, move the peaks on."""
        running = self._sums[:3, None] + _so_far(np.add, steps[:3])
        lead, variance = np.array([running[_LEAD], -running[_LEAD]]), running[_VARIANCE]
        peak = np.maximum(_so_far(np.maximum, lead), self._peaks[0, :, None])
        at_peak = _so_far(np.maximum, variance * (lead >= peak))
        at_peak = np.maximum(at_peak, self._peaks[1, :, None])

        # Bernstein's bound, made stricter by the number of such stretches that the period holds.
        fall, since, least = peak - lead, variance - at_peak, 1 - np.log(self._level)
        cells = side, block, pair, run = np.nonzero(fall * fall > 2 * least * since)
        surprise = np.log((variance[block, pair, run] + 1) / (since[cells] + 1)) + least
        fallen = fall[cells] > np.sqrt(2 * since[cells] * surprise) + surprise / 3
        rival = self.pairs.sides[1 - side, pair]
        fallen &= self.running[rival] & ~self.paused[rival, run]
        if fallen.any():
            fallen &= peak[cells] > boundary(at_peak[cells], self._level)
            side, block, pair, run = (index[fallen] for index in cells)
            leader = self._leader(running[:, block, :, run].transpose(1, 2, 0), self.paused[:, run])
            led = np.flatnonzero(leader == self.pairs.sides[side, pair])
            if len(led):
                led = led[block[led].argsort(kind="stable")]
                first = led[np.unique(run[led], return_index=True)[1]]
                self._restart(run[first], block[first], leader[first])
                return True
        if lead.shape[1]:
            self._peaks = np.array([peak[:, -1], at_peak[:, -1]])
        self._trail = running[:2]
        return False

    def _restart(self, runs: Ints, after: Ints, deposed: Ints) -> None:
        self.in_period[:, runs] = np.arange(len(self.in_period))[:, None] > after
        self._sums[..., runs] = self._peaks[..., runs] = self.decisions[runs] = 0
        self.period[:, runs] = [[np.inf], [-np.inf]]
        self.deposed[runs] = deposed


def _so_far(how: np.ufunc, values: Floats) -> Floats:
    """Accumulate over the blocks. NumPy is slow to do that for a single one."""
    return values if values.shape[1] == 1 else np.asarray(how.accumulate(values, axis=1))


def _growth(lead: Floats, variance: Floats, level: float, size: Floats | None = None) -> Floats:
    factors = np.geomspace(1, 1e6, 145)[:, None, None]
    enough = factors * lead > boundary(factors * variance, level, size)
    return np.asarray(np.where(enough, factors, np.inf).min(axis=0))
