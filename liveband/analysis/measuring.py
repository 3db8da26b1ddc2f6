"""Feed the settled part of an experiment's ledger to the sequential test."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from liveband.analysis.attrition import Attrition, Uneven
from liveband.analysis.blocks import Block
from liveband.analysis.settling import STRAY_SHARE, Cause, Settling
from liveband.evidence.arrays import Bools, Floats
from liveband.inference.sequential.cap import FIRST_REWARDS, Bounds, from_first_rewards
from liveband.inference.sequential.ratio import RatioTest
from liveband.inference.sequential.tracker import Tracker
from liveband.serving.service import Service
from liveband.serving.snapshot import Snapshot
from liveband.store import lookup
from liveband.store.reader import Page


@dataclass
class Measurement:
    """The tracker's rewards are measured from `bounds.start`, in units of `scale`."""

    tracker: Tracker
    ratio: RatioTest
    running: Bools  # (arms,)
    bounds: Bounds
    rewards_to_cap: int  # how many more it takes to fix the cap
    optional: bool  # whether decisions without a reward are left out
    period: tuple[float, float] | None = None
    uneven: Uneven | None = None  # among the running arms
    waits_for: Cause | None = None
    # Counts of decisions.
    unallocated: int = 0
    waiting: int = 0
    missing: int = 0  # settled without a reward, and with no default to stand in
    late: int = 0
    capped: int = 0

    @property
    def scale(self) -> float:
        return self.bounds.high - self.bounds.low

    def scaled(self, margin: float) -> float:
        """In the tracker's units, in which no difference exceeds 1."""
        return min(margin / self.scale, 1e6)

    @property
    def has_scale(self) -> bool:
        """False until a numeric reward shows how large they are."""
        return self.rewards_to_cap < FIRST_REWARDS


def measure(
    service: Service, snapshot: Snapshot, alpha: float, stray_share: float = STRAY_SHARE
) -> Measurement:
    settings = snapshot.config.settings
    arms = len(settings.arms)
    ledger, attrition = Settling(service, snapshot, stray_share), Attrition(snapshot)
    bounds, rewards_to_cap = _bounds(ledger, snapshot)
    low, high, start = bounds
    running = np.isin(np.arange(arms), snapshot.config.active)
    tracker = Tracker(
        1,
        arms,
        alpha=alpha,
        low=(low - start) / (high - low),
        high=(high - start) / (high - low),
        minimise=settings.goal == "min",
        running=running,
    )
    optional = settings.default_reward is None
    result = Measurement(tracker, RatioTest(arms), running, bounds, rewards_to_cap, optional)
    ends: list[int] = []  # the first and last decisions of each block in the present period
    for page, blocks, settled, passed_over in ledger:
        tracker.passed_over = passed_over
        _take_in(result, page, blocks, settled, ends)
        attrition.add(page, blocks)
    result.uneven = attrition.uneven(snapshot.config.active)
    if result.waiting:
        result.waits_for = ledger.cause
    if ends:
        with service.database.read() as session:
            times = lookup.issued(session, service.id, ends)[2]
        result.period = min(times), max(times)
    return result


def _take_in(
    result: Measurement, page: Page, blocks: list[Block], settled: Bools, ends: list[int]
) -> None:
    (low, high, start), scale, tracker = result.bounds, result.scale, result.tracker
    used = settled & ~np.isnan(page.timely)
    held = np.where(used, page.timely, start).clip(low, high)
    values = (held - start) / scale
    squares = values * values
    earned = settled & ~np.isnan(page.whole)
    only_late = earned & ~used
    excess = np.where(earned, page.whole - held, 0.0).clip(-1e100 * scale, 1e100 * scale) / scale
    any_excess = excess.any() or only_late.any()

    result.unallocated += int((~page.allocated).sum())
    result.waiting += int((page.allocated & ~settled).sum())
    result.missing += int((settled & ~used).sum())
    result.late += int((earned & (page.whole != page.timely)).sum())
    result.capped += int((used & (held != page.timely)).sum())
    for block in blocks:
        result.ratio.add(block.chances, block.sums(page.allocated))
        ids = page.id[block.rows][settled[block.rows]]
        if not len(ids):
            continue
        left_out = None
        if any_excess:
            # A decision that is not counted at all stands, in effect, at the baseline.
            left_out = block.sums(excess) - tracker.baseline * block.sums(only_late)
        sums = block.sums(used), block.sums(values), block.sums(squares)
        tracker.add(
            block.chances, *sums, left_out, block.sums(settled) if result.optional else None
        )
        ends += ids[[0, -1]].tolist()
        if not tracker.decisions[0]:
            ends.clear()


def _bounds(ledger: Settling, snapshot: Snapshot) -> tuple[Bounds, int]:
    """The range of rewards, and how many more must come before it is fixed."""
    settings = snapshot.config.settings
    if settings.binary:
        return Bounds(0.0, 1.0, 0.0), 0
    if settings.cap is not None:
        return Bounds(-settings.cap, settings.cap, 0.0), 0
    first: Floats = np.empty(0)
    usual: Counter[float] = Counter()
    for page, _, settled, _ in ledger:
        rewards = page.timely[settled & ~np.isnan(page.timely)]
        telling = ~np.isin(rewards, [0.0, settings.default_reward or 0.0])
        wanted = len(first) + telling.cumsum() - telling < FIRST_REWARDS
        first = np.append(first, rewards[wanted & telling])
        usual.update(rewards[wanted & ~telling].tolist())
        if len(first) == FIRST_REWARDS:
            break
    if not len(first):
        return Bounds(0.0, 1.0, 0.0), FIRST_REWARDS
    return from_first_rewards(first, usual), FIRST_REWARDS - len(first)
