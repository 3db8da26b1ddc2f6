"""Keep the verdict's sums, and what `balanced` reads of them, in the process and the database."""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.evidence.census import Split
from liveband.inference.case import LOOK_AGAIN, NEEDS_ALPHA, Case, keeps_needs, new_tracker
from liveband.inference.sequential import quotients
from liveband.inference.sequential.cap import BINARY, FIRST_REWARDS, Bounds, from_first_rewards
from liveband.inference.sequential.pairs import MOST_ARMS_FOR_ALL_PAIRS, Pairs
from liveband.inference.sequential.ratio import Ratio, ratio_test
from liveband.policies.base import Needs
from liveband.policies.posterior import mean_and_error
from liveband.serving import kept, nesting, settling
from liveband.serving.handle import Handle, View
from liveband.serving.periodic import Found, Periodic
from liveband.serving.ratios import Part, RatioCatchUp
from liveband.serving.snapshot import Snapshot
from liveband.serving.uneven_links import uneven_links
from liveband.serving.verdict_sums import CatchUp, Cut, VerdictSums
from liveband.store import catalog, reader
from liveband.store.database import Marks

SUMS_RECIPE = "verdict"
# Raise this when the sums' layout or meaning changes: stored ones are then rebuilt.
_LAYOUT = 6
# The first rewards, which fix the cap, usually lie within so many decisions.
_FIRST_PAGE = 4_000
# A visitor waits for no more rows than these. The next calls read on.
ROWS_PER_CALL = 50_000
# Among many arms, so many of the most promising are compared with all the others.
_CANDIDATES = 2


@dataclass(frozen=True)
class Measured:
    case: Case
    sums: VerdictSums
    rewards_to_cap: int  # how many more it takes to fix the cap
    finished: bool

    @cached_property
    def ratio(self) -> Ratio:
        return ratio_test(self.sums.observed, self.sums.expected)


class Summed(NamedTuple):
    """The sums as of a snapshot, with what it takes to read them."""

    sums: VerdictSums
    sizes: tuple[float, float] | None  # the units of a ratio's two parts
    rewards_to_cap: int
    finished: bool
    live: bool  # whether time brings more decisions


class Grouping(NamedTuple):
    """Asks for sums by segment. They are stored under the name."""

    name: str
    splits: Sequence[Split]
    pairs: Pairs


_NEEDS = Periodic("needs", can_wait=True)


def measure(handle: Handle, snapshot: Snapshot, alpha: float, budget: float = math.inf) -> Measured:
    """The case as of a snapshot, unless that takes more than `budget` rows of reading."""
    return weigh_up(add_up(handle, snapshot, budget), snapshot, alpha)


def add_up(
    handle: Handle, snapshot: Snapshot, budget: float = math.inf, by: Grouping | None = None
) -> Summed:
    settings, recipe, sizes = snapshot.config.settings, SUMS_RECIPE, None
    catch_up: CatchUp
    if settings.ratio:
        catch_up, rewards_to_cap = _of_ratio(handle, snapshot, budget)
        bounds, sizes = BINARY, (catch_up.parts[0].size, catch_up.parts[1].size)
        # A ratio has no rewards of its own, so its sums are stored with those of its first part.
        recipe += f"/{handle.id}"
    else:
        settled_to, cuts = settling.settled_to(snapshot), _cuts(handle, snapshot)
        catch_up = CatchUp(handle.database, handle.id, settings, settled_to, cuts, budget)
        bounds, rewards_to_cap = _bounds(handle, snapshot, settled_to, budget)
    name, splits, pairs = by or Grouping("", (), pairs_for(snapshot))
    rules = [
        *(_LAYOUT, settings.rewards, settings.window, settings.default_reward, bounds),
        *(catch_up.rules, *pairs.rules, list(map(astuple, splits))),
    ]
    empty = partial(VerdictSums, pairs, bounds, splits)
    sums = kept.caught_up(handle, snapshot.marks, recipe + name, rules, empty, catch_up)
    live = snapshot.config.lineup.status == "open" and not _from_files(handle, snapshot)
    return Summed(sums, sizes, rewards_to_cap, catch_up.finished, live)


def weigh_up(summed: Summed, snapshot: Snapshot, alpha: float) -> Measured:
    """Run the test on each run of the sums. A ratio's must have just one."""
    sums, sizes, rewards_to_cap, finished, live = summed
    settings, blocks, bounds = snapshot.config.settings, sums.blocks, sums.bounds
    if sizes:
        blocks = copy.copy(blocks)
        blocks.sums, bounds = quotients.linearised(blocks.sums, blocks.pairs, sizes)
    runs, running = blocks.times.shape[2], np.ones(blocks.pairs.arms, dtype=bool)
    running[: len(settings.arms)] = snapshot.config.running  # personalising may follow the arms
    tracker = new_tracker(runs, blocks.pairs, settings, bounds, alpha, running)
    tracker.add(blocks.sums, blocks.times)
    tracker.period[0] = np.maximum(tracker.period[0], sums.measured_from)
    case = Case(
        tracker,
        settings,
        min_duration=settings.min_duration_in_force * live,
        has_cap=not rewards_to_cap,
        more_to_come=live,
        blocks=blocks,
        delay=snapshot.delay,
    )
    return Measured(case, sums, rewards_to_cap, finished)


def _cuts(handle: Handle, snapshot: Snapshot) -> frozenset[Cut]:
    lineup, wait = snapshot.config.lineup, float(snapshot.delay.wait[0])
    cuts = {
        Cut(-1 if each.arm is None else each.arm, each.start - wait, each.start)
        for each in lineup.withdrawals
    }
    if handle.for_metric(None).settings.within:
        with handle.database.read() as session:
            times = set(nesting.evictions(session, handle.name))
        cuts |= {Cut(-1, time - wait, time - settling.ROUNDING) for time in times if wait}
    # Whoever resumes an arm after a breach has mended it, so its past must not pause it again.
    for breach in lineup.breaches:
        if breach.metric == handle.metric and (resumed := lineup.resumed_after(breach)) is not None:
            cuts.add(Cut(breach.arm, -math.inf, resumed - settling.ROUNDING))
    if (start := settling.measured_from(handle.database, handle.id, snapshot)) > -math.inf:
        cuts.add(Cut(-1, -math.inf, start))
    return frozenset(cuts)


def _of_ratio(handle: Handle, snapshot: Snapshot, budget: float) -> tuple[RatioCatchUp, int]:
    """`snapshot` is from `ratios.snapshot`. Also gives the rewards that its caps still need."""
    cuts, settled_to = _cuts(handle, snapshot), min(map(settling.settled_to, snapshot.parts))
    parts, rewards_to_cap = [], 0
    for name, seen in zip(snapshot.config.settings.ratio or (), snapshot.parts, strict=True):
        own = handle.for_metric(name)
        bounds, lacking = _bounds(own, seen, settled_to, budget)
        size = max(-bounds.low, bounds.high)
        parts.append(Part(own.id, seen.config.settings, seen.marks.reward, size))
        cuts |= {cut for cut in _cuts(own, seen) if cut.arm < 0}
        rewards_to_cap = max(rewards_to_cap, lacking)
    of, per = parts
    source = handle.database, of.ledger, of.settings
    return RatioCatchUp(*source, settled_to, cuts, budget, parts=(of, per)), rewards_to_cap


def exact_needs(handle: Handle, snapshot: Snapshot) -> Needs | None:
    """None if the policy does not ask, or the arms are too many or the rows too few to look."""
    settings = snapshot.config.settings
    if not keeps_needs(settings) or snapshot.count + snapshot.rewarded < LOOK_AGAIN.fewest:
        return None
    return needs_of(handle, measure(handle, snapshot, NEEDS_ALPHA))


def recent_needs(
    handle: Handle, marks: Marks, written: int = 0, seen: Snapshot | None = None
) -> Needs | None:
    """As `exact_needs`, but worked out only now and then, by one process for all.

    A caller that has just `written` a batch reads that much further, so that no visitor has to.
    One that has just `seen` the experiment need not look again.
    """
    if not keeps_needs(handle.settings) or sum(marks) < LOOK_AGAIN.fewest:
        return None

    def work() -> Found:
        now, snapshot = float(handle.clock()), seen or handle.snapshot()
        measured = measure(handle, snapshot, NEEDS_ALPHA, ROWS_PER_CALL + 2 * written)
        if not measured.finished:
            return Found(None, snapshot.marks, 0, now, now)
        rows = float(LOOK_AGAIN.after(snapshot.count + snapshot.rewarded))
        until = now + LOOK_AGAIN.seconds_after(now - snapshot.first_time)
        return Found(np.ravel(needs_of(handle, measured)), snapshot.marks, rows, now, until)

    return _as_needs(_NEEDS.recent(handle, marks, work))


def known_needs(handle: Handle, view: View) -> Needs | None:
    """What `recent_needs` last gave. It reads nothing, so it suits a caller that holds a lock."""
    return _as_needs(_NEEDS.known(handle, view))


def needs_of(handle: Handle, measured: Measured) -> Needs:
    case, need = measured.case, measured.case.needs()
    # This reads every link, which no visitor should wait for in a large experiment.
    if case.beaten.any() and measured.sums.count <= 4 * ROWS_PER_CALL:
        uneven = uneven_links(handle, case, measured.sums.measured_from)
        if uneven and uneven.may_clear:
            doubted = case.erased_by(uneven.without.against(case.leader))
            need = np.maximum(need, doubted)
    return Needs(need, measured.sums.unsettled[None], np.zeros_like(need))


def _as_needs(figures: Floats | None) -> Needs | None:
    return None if figures is None else Needs(*figures.reshape(len(Needs._fields), 1, -1))


def pairs_for(snapshot: Snapshot) -> Pairs:
    arms, active = len(snapshot.config.settings.arms), np.array(snapshot.config.active)
    if arms <= MOST_ARMS_FOR_ALL_PAIRS:
        return Pairs(arms)
    mean, error = mean_and_error(snapshot.situation(snapshot.config.active))
    # A lucky arm with little traffic has no chance of being proven best yet.
    promising = active[(2 * error - mean)[0].argsort(kind="stable")[:_CANDIDATES]]
    return Pairs(arms, [0, *promising.tolist()])


def _bounds(
    handle: Handle, snapshot: Snapshot, settled_to: float, budget: float
) -> tuple[Bounds, int]:
    """The range of rewards, and how many more must come before it is fixed."""
    settings = snapshot.config.settings
    if settings.binary:
        return BINARY, 0
    if settings.cap is not None:
        return Bounds(-settings.cap, settings.cap, 0.0), 0
    first: Floats = np.empty(0)
    usual: Counter[float] = Counter()
    source = handle.database, handle.id, settings, snapshot.marks
    # Every look reads these again, so a page has not many more than it should take.
    share = (snapshot.delay.curves.conversions.sum() + 1) / (snapshot.count + 1)
    size = min(int(1.5 * FIRST_REWARDS / share) + 1, _FIRST_PAGE)
    for page in reader.pages(*source, between=(-math.inf, settled_to), size=size):
        rewards = page.timely[page.allocated & ~np.isnan(page.timely)]
        telling = ~np.isin(rewards, [0.0, settings.default_reward or 0.0])
        wanted = len(first) + telling.cumsum() - telling < FIRST_REWARDS
        first = np.append(first, rewards[wanted & telling])
        usual.update(rewards[wanted & ~telling].tolist())
        if len(first) == FIRST_REWARDS or usual.total() > budget:
            break
    return from_first_rewards(first, usual) if len(first) else BINARY, FIRST_REWARDS - len(first)


def _from_files(handle: Handle, snapshot: Snapshot) -> bool:
    """Whether the newest decision is from a list or a past test, so that time brings no more."""
    with handle.database.read() as session:
        created = catalog.created_at(session, handle.id)
    source = handle.database, handle.id, snapshot.config.settings, snapshot.marks
    newest = reader.pages(*source, after=snapshot.marks.decision - 1)
    return any(page.latest < created or page.stored("pinned")[0][0] for page in newest)
