"""Feed the settled part of an experiment's ledger to the sequential test."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from liveband.analysis.blocks import Block, in_blocks
from liveband.evidence import Bools, Floats
from liveband.inference.bounds import FIRST_REWARDS, Bounds, from_first_rewards
from liveband.inference.ratio import RatioTest
from liveband.inference.sequential import Tracker
from liveband.serving.service import Service
from liveband.serving.snapshot import Snapshot
from liveband.store import pages
from liveband.store.pages import Page

# A service that reports every outcome may lose this many without waiting for their windows.
_LOST_REPORTS = 5


class _Settled(NamedTuple):
    page: Page
    blocks: list[Block]
    settled: Bools  # which decisions have an allocation and a final outcome
    passed_over: int  # silent decisions, with open windows, before the last of those


@dataclass
class Measurement:
    """The tracker's rewards are measured from `bounds.start`, in units of `scale`."""

    tracker: Tracker
    ratio: RatioTest
    running: Bools  # (arms,)
    bounds: Bounds
    rewards_to_cap: int  # how many more it takes to fix the cap
    period: tuple[float, float] | None = None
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


def measure(service: Service, snapshot: Snapshot, alpha: float) -> Measurement:
    settings = snapshot.config.settings
    arms = len(settings.arms)
    bounds, rewards_to_cap = _bounds(service, snapshot)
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
    result = Measurement(tracker, RatioTest(arms), running, bounds, rewards_to_cap)
    ends: list[int] = []  # the first and last decisions of each block in the present period
    for page, blocks, settled, passed_over in _settled(service, snapshot):
        tracker.passed_over = max(tracker.passed_over, passed_over)
        _take_in(result, page, blocks, settled, ends)
    if ends:
        result.period = pages.period(service.database, service.id, ends)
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
        tracker.add(block.chances, *sums, left_out)
        ends += ids[[0, -1]].tolist()
        if not tracker.decisions[0]:
            ends.clear()


def _settled(service: Service, snapshot: Snapshot) -> Iterator[_Settled]:
    """Taking whichever decisions have been reported would favour the arm that reports sooner.

    But the test holds at every length, so it may run on into open windows as far as the first
    silent decision, provided that a first report is also the last.
    """
    settings, database = snapshot.config.settings, service.database
    since = snapshot.known_through - settings.window
    # Until rewards differ, they may be placeholders that conversions will overwrite.
    unbroken = None if snapshot.tallies.reported.squares.any() else False
    tolerated, gaps = 0 if snapshot.implicit else _LOST_REPORTS, 0
    ledger = pages.pages(database, service.id, settings, snapshot.marks, since)
    for page, blocks in in_blocks(ledger):
        young, passed_over = page.young & page.allocated, 0
        settled = page.allocated & ~young
        if unbroken is None and young.any():
            unbroken = not pages.comes_in_parts(database, service.id)
        if unbroken and young.any():
            silent = young & ~pages.reported(database, service.id, page.id, snapshot.marks)
            before = gaps + silent.cumsum()
            early = young & ~silent & (before <= tolerated)
            settled, passed_over = settled | early, int(before[early].max(initial=0))
            gaps = before[-1]
            unbroken = gaps <= tolerated
        yield _Settled(page, blocks, settled, passed_over)


def _bounds(service: Service, snapshot: Snapshot) -> tuple[Bounds, int]:
    """The range of rewards, and how many more must come before it is fixed."""
    settings = snapshot.config.settings
    if settings.binary:
        return Bounds(0.0, 1.0, 0.0), 0
    if settings.cap is not None:
        return Bounds(-settings.cap, settings.cap, 0.0), 0
    first: Floats = np.empty(0)
    usual: Counter[float] = Counter()
    for page, _, settled, _ in _settled(service, snapshot):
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
