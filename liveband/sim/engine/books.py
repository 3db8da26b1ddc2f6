"""The verdict's sums for simulated runs. Serving keeps the same ones in `serving.verdict_sums`."""

import math

import numpy as np
from scipy.special import ndtri

from liveband.evidence.arrays import Bools, Floats, Ints, Sums
from liveband.evidence.delay import Delay
from liveband.inference.case import Case, new_tracker
from liveband.inference.sequential import columns
from liveband.inference.sequential.blocks import Blocks, block_starts, stretches
from liveband.inference.sequential.cap import BINARY, FIRST_REWARDS, Bounds, from_first_rewards
from liveband.inference.sequential.pairs import Pairs, PairSums, weigh
from liveband.inference.sequential.tracker import Tracker
from liveband.sim.engine.job import Job

_DEVIATIONS = 5
_CELLS, _FEWEST_RUNS = 2**14, 32  # draws × pairs × runs in one step


def reward_bounds(job: Job) -> Bounds:
    """Serving fixes the range from the first rewards. These are typical ones."""
    world, settings = job.world, job.settings
    if settings.cap:
        return Bounds(-settings.cap, settings.cap, 0.0)
    low, high, start = BINARY
    if world.order is not None:
        typical = ndtri((np.arange(FIRST_REWARDS) + 0.5) / FIRST_REWARDS) - world.tail / 2
        high = from_first_rewards(
            np.outer(world.order, np.exp(world.tail * typical)).ravel(), {}
        ).high
    elif world.noise is not None:
        wander = math.hypot(world.spread, world.walk * math.sqrt(world.horizon))
        reach = _DEVIATIONS * math.hypot(world.noise.max(), wander)
        low, high = world.means.min() - reach, world.means.max() + reach
        if low == high:
            low, high = min(low, 0.0), max(high, 0.0) if high else 1.0  # rewards never vary
        start = (low + high) / 2
    if world.silent and (default := settings.default_reward) is not None:
        low, high = min(low, default), max(high, default)
    return Bounds(low, high, start)


class _Book:
    def __init__(self, job: Job, runs: int) -> None:
        self._job, self._pairs, self._bounds = job, Pairs(job.world.arms), reward_bounds(job)
        needs_cap = not (job.settings.binary or job.settings.cap)
        self._to_cap = np.full(runs, float(FIRST_REWARDS * needs_cap))

    def _tracker(self, *, all_reported: bool = False) -> Tracker:
        job, runs = self._job, len(self._to_cap)
        return new_tracker(
            runs,
            self._pairs,
            job.settings,
            self._bounds,
            job.alpha,
            job.running,
            all_reported=all_reported,
        )


class PromptBook(_Book):
    """No reward comes later, so each stretch goes into the tracker once, and is then dropped."""

    def __init__(self, job: Job, runs: int) -> None:
        super().__init__(job, runs)
        self._running = self._tracker(all_reported=True)
        self._draws: list[tuple[Floats, Sums]] = []
        self._taken = np.zeros(runs, dtype=np.int64)

    def add(self, chances: Floats, drawn: Sums) -> None:
        self._draws.append((chances, drawn))

    def case(self, step: Ints) -> Case:
        self._take_in(step)
        return Case(self._running, self._job.settings, self._job.min_duration, self._to_cap <= 0)

    def keep(self, rows: Bools) -> None:
        self._running.keep(rows)
        self._to_cap, self._taken = self._to_cap[rows], self._taken[rows]
        self._draws = [
            (chances[rows], Sums(*(x[rows] for x in sums))) for chances, sums in self._draws
        ]

    def _take_in(self, step: Ints) -> None:
        if not self._draws:
            return
        job, bounds = self._job, self._bounds
        chances = np.array([chances.T for chances, _ in self._draws])
        table = np.array([[part.T for part in sums] for _, sums in self._draws]).swapaxes(0, 1)
        count, total, squares = table
        self._to_cap -= (total if job.world.binary else count).sum(axis=(0, 1))
        if bounds != BINARY:
            shift = job.origin - bounds.start
            squares += shift * (2 * total + shift * count)
            total += shift * count
            total /= bounds.width
            squares /= bounds.width**2
        times = np.array([[self._taken], [step - 1]]) / job.world.per_second
        sums = _weighed(self._pairs, chances, table)
        self._running.add(sums, times if job.has_calendar else None)
        self._draws, self._taken = [], step


def _weighed(pairs: Pairs, chances: Floats, table: Floats) -> PairSums:
    """`weigh`, for a few runs at a time, so that its arrays stay in the processor's cache."""
    draws, _, runs = chances.shape
    step = max(_CELLS // (draws * len(pairs)), _FEWEST_RUNS)
    parts = []
    for start in range(0, runs, step):
        own = table[..., start : start + step]
        parts.append(weigh(pairs, chances[..., start : start + step], own[0].sum(axis=1), own))
    return PairSums(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))


class DelayedBook(_Book):
    """A reward is added to its decision's block when it arrives. All runs share one clock."""

    def __init__(self, job: Job, runs: int) -> None:
        super().__init__(job, runs)
        self._blocks, self._starts = Blocks(self._pairs, runs), block_starts(self._pairs)
        self._silence = self._columns(*np.full((2, 1), np.nan))

    def add_decisions(self, step: int, chances: Floats, arm: Ints) -> None:
        """Of shape (runs, size), and silent so far."""
        (runs, size), arms, pace = arm.shape, self._pairs.arms, self._job.world.per_second
        cell = arm * runs + np.arange(runs)[:, None]
        for block, rows in stretches(self._block_of(step + np.arange(size))):
            counts = np.bincount(cell[:, rows].ravel(), minlength=arms * runs).reshape(
                1, arms, runs
            )
            table = self._silence[:, :, None, None] * counts
            self._blocks.grow(block + 1)
            self._blocks.add(block, weigh(self._pairs, chances.T[None], counts.sum(axis=1), table))
            self._blocks.cover(block, (step + rows.start) / pace, (step + rows.stop - 1) / pace)

    def add_reports(
        self, run: Ints, step: Floats, arm: Ints, reward: Floats, timely: Bools, chances: Floats
    ) -> None:
        """Columns for each report; `chances` (arms, reports) are its decision's."""
        pairs, sums, runs = self._pairs, self._blocks.sums, len(self._to_cap)
        gained = self._columns(np.where(timely, reward, np.nan), reward) - self._silence
        telling = timely & (reward != 0) & (reward != self._job.settings.default_reward)
        self._to_cap -= np.bincount(run[telling], minlength=runs)

        block = self._block_of(step)
        own, signs = chances[arm, np.arange(len(arm))], pairs.signs[arm]
        weights = np.minimum(chances.T / own[:, None], 1.0) * np.abs(signs)
        by_side = (2 * block[:, None] + (signs < 0)) * len(pairs) + pairs.places[arm]
        by_side, by_arm = by_side * runs + run[:, None], (block * pairs.arms + arm) * runs + run
        for column, values in enumerate(gained):
            if len(rows := np.flatnonzero(values)):
                cells, once = by_side[rows].ravel(), weights[rows] * values[rows, None]
                np.add.at(sums.plain[column].reshape(-1), by_arm[rows], values[rows])
                np.add.at(sums.weighted[column].reshape(-1), cells, once.ravel())
                np.add.at(
                    sums.weighted_twice[column].reshape(-1), cells, (once * weights[rows]).ravel()
                )

    def case(self, delay: Delay) -> Case:
        blocks, job, tracker = self._blocks, self._job, self._tracker()
        settled = blocks.times[1] <= delay.heard_until - delay.wait
        (overlap, weighted, twice, plain), by_side = self._tested(settled), settled[:, None, None]
        tracker.add(
            PairSums(
                overlap * settled[:, None],
                weighted * by_side,
                twice * by_side,
                plain * settled[:, None],
            ),
            np.where(settled, blocks.times, [[[np.inf]], [[-np.inf]]])
            if job.has_calendar
            else None,
        )
        has_cap = self._to_cap <= 0
        return Case(tracker, job.settings, job.min_duration, has_cap, True, blocks, settled, delay)

    def keep(self, rows: Bools) -> None:
        self._blocks.keep(rows)
        self._to_cap = self._to_cap[rows]

    def _tested(self, settled: Bools) -> PairSums:
        """The columns that the tracker reads. They must be right for the settled blocks."""
        overlap, *parts = self._blocks.sums
        return PairSums(overlap, *(part[: columns.DECISIONS + 1] for part in parts))

    def _block_of(self, step: Floats | Ints) -> Ints:
        return self._starts[1:].searchsorted(step, "right")

    def _columns(self, timely: Floats, whole: Floats) -> Floats:
        return columns.columns_of(timely, whole, self._job.settings.default_reward, self._bounds)
