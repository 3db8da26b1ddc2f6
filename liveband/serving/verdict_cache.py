"""Keep the verdict's sums, and what `balanced` reads of them, in the process and the database."""

import json
import math
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from liveband.errors import StoreUnavailable
from liveband.evidence.arrays import Floats
from liveband.inference.case import LOOK_AGAIN, NEEDS_ALPHA, Case, keeps_needs, new_tracker
from liveband.inference.sequential.cap import BINARY, FIRST_REWARDS, Bounds, from_first_rewards
from liveband.inference.sequential.pairs import MOST_ARMS_FOR_ALL_PAIRS, Pairs
from liveband.policies.base import Needs
from liveband.policies.posterior import mean_and_error
from liveband.serving.handle import Handle, View
from liveband.serving.snapshot import Snapshot
from liveband.serving.verdict_sums import CatchUp, Cut, VerdictSums, pack, unpack
from liveband.store import catalog, reader, summaries
from liveband.store.cache import Kind
from liveband.store.database import Marks

SUMS_RECIPE, _NEEDS_RECIPE = "verdict", "needs"
# Raise this when the sums' layout or meaning changes: stored ones are then rebuilt.
_LAYOUT = 1
# Reading this many rows costs about as much as saving the sums.
_ROWS_PER_SAVE = 4_000
# A visitor waits for no more rows than these. The next calls read on.
_ROWS_PER_CALL = 50_000
# A decision that is exactly as old as the wait is settled, however the subtraction rounds.
_ROUNDING = 1e-5
# Among many arms, so many of the most promising are compared with all the others.
_CANDIDATES = 2


class Measured(NamedTuple):
    case: Case
    sums: VerdictSums
    rewards_to_cap: int  # how many more it takes to fix the cap
    finished: bool


class _Kept(NamedTuple):
    stamp: int
    shape: bytes  # everything that shapes the sums, apart from the ledger
    sums: VerdictSums
    unsaved: int  # rows read since they were stored


class _Seen(NamedTuple):
    """The needs, and how long they stand."""

    stamp: int
    marks: Marks
    rows: float
    since: float
    until: float
    needs: Needs | None

    def stands(self, stamp: int, marks: Marks, now: float) -> bool:
        fresh = marks.rows_since(self.marks) < self.rows and self.since <= now < self.until
        return fresh and stamp == self.stamp


_SUMS, _NEEDS = Kind[int, _Kept](), Kind[int, _Seen]()


def measure(handle: Handle, snapshot: Snapshot, alpha: float, budget: float = math.inf) -> Measured:
    """The case as of a snapshot, unless that takes more than `budget` rows of reading."""
    config, delay = snapshot.config, snapshot.delay
    settings, wait = config.settings, float(delay.wait[0])
    cuts = frozenset(
        Cut(-1 if each.arm is None else each.arm, each.start - wait, each.start)
        for each in config.lineup.withdrawals
    )
    settled_to = float(delay.heard_until[0]) - wait + _ROUNDING
    if not wait and snapshot.rewarded == snapshot.count > 0:
        # Nothing is awaited, not even from a host whose clock is ahead of ours.
        settled_to = max(settled_to, float(snapshot.summary.latest.max()))
    catch_up = CatchUp(handle.database, handle.id, settings, settled_to, cuts, budget)
    bounds, rewards_to_cap = _bounds(handle, snapshot, settled_to, budget)
    sums = _caught_up(handle, snapshot, catch_up, bounds)

    running = np.isin(np.arange(len(settings.arms)), config.active)
    tracker = new_tracker(1, sums.blocks.pairs, settings, bounds, alpha, running)
    tracker.add(sums.blocks.sums, sums.blocks.times)
    live = config.lineup.status == "open" and not _from_files(handle, snapshot)
    case = Case(
        tracker,
        settings,
        min_duration=settings.min_duration_in_force * live,
        has_cap=not rewards_to_cap,
        more_to_come=live,
        blocks=sums.blocks,
        delay=delay,
    )
    return Measured(case, sums, rewards_to_cap, catch_up.finished)


def exact_needs(handle: Handle, snapshot: Snapshot) -> Needs | None:
    """None if the policy does not ask, or the arms are too many to keep the sums current."""
    settings = snapshot.config.settings
    return needs_of(measure(handle, snapshot, NEEDS_ALPHA)) if keeps_needs(settings) else None


def recent_needs(handle: Handle, marks: Marks, written: int = 0) -> Needs | None:
    """As `exact_needs`, but worked out only now and then, by one process for all.

    A caller that has just `written` a batch reads that much further, so that no visitor has to.
    """
    view, now = handle.view, float(handle.clock())
    if not keeps_needs(view.config.settings) or sum(marks) < LOOK_AGAIN.fewest:
        return None
    cache = handle.database.cache.of(_NEEDS)
    seen = cache.get(view.id)
    if seen and seen.stands(view.stamp, marks, now):
        return seen.needs
    shared = _load_needs(handle, seen.marks if seen else Marks(0, 0))
    if shared and shared.stands(view.stamp, marks, now):
        cache[view.id] = shared
        return shared.needs
    if seen and seen.stamp == view.stamp:
        # Other threads go on with the old ones meanwhile.
        cache[view.id] = seen._replace(marks=marks, since=now, until=now + 1)

    snapshot = handle.snapshot()
    if snapshot.config is not view.config:
        return None
    measured = measure(handle, snapshot, NEEDS_ALPHA, _ROWS_PER_CALL + 2 * written)
    rows = float(LOOK_AGAIN.after(snapshot.count + snapshot.rewarded)) * measured.finished
    until = now + max(LOOK_AGAIN.share * (now - snapshot.first_time), 1.0)
    needs = needs_of(measured) if measured.finished else None
    cache[view.id] = seen = _Seen(view.stamp, snapshot.marks, rows, now, until, needs)
    if needs:
        state = view.stamp.to_bytes(8) + pack([rows, now, until, *needs])
        _save(handle, _NEEDS_RECIPE, seen.marks, state)
    return needs


def known_needs(handle: Handle, view: View) -> Needs | None:
    """What `recent_needs` last gave. It reads nothing, so it suits a caller that holds a lock."""
    seen = handle.database.cache.of(_NEEDS).get(view.id)
    return seen.needs if seen and seen.stamp == view.stamp else None


def needs_of(measured: Measured) -> Needs:
    return Needs(measured.case.needs(), measured.sums.unsettled[None])


def _load_needs(handle: Handle, beyond: Marks) -> _Seen | None:
    with handle.database.read() as session:
        stored = summaries.load(session, handle.id, _NEEDS_RECIPE, beyond)
    with suppress(ValueError):
        if stored:
            marks, state = stored
            numbers = unpack(state[8:])
            needs = Needs(*numbers[3:].reshape(2, 1, -1))
            rows, since, until = numbers[:3].tolist()
            return _Seen(int.from_bytes(state[:8]), marks, rows, since, until, needs)
    return None


def _caught_up(
    handle: Handle, snapshot: Snapshot, catch_up: CatchUp, bounds: Bounds
) -> VerdictSums:
    settings, pairs, heads = snapshot.config.settings, _pairs(snapshot), snapshot.marks
    rules = [_LAYOUT, settings.rewards, settings.window, settings.default_reward, bounds]
    shape = json.dumps([*rules, pairs.arms, pairs.references.tolist()]).encode()
    cache, stamp = handle.database.cache.of(_SUMS), handle.view.stamp
    kept = cache.get(handle.id)
    # Each version starts from the stored sums, which a repair may have dropped.
    if not kept or kept[:2] != (stamp, shape) or heads.or_later(kept.sums.marks) != heads:
        kept = _Kept(stamp, shape, VerdictSums(pairs, bounds), 0)
    with handle.database.read() as session:
        final = session.final(handle.id, heads)
        final = Marks(*map(min, final, heads))
        stored = None
        if heads.rows_since(kept.sums.marks) > _ROWS_PER_SAVE:
            stored = summaries.load(session, handle.id, SUMS_RECIPE, kept.sums.marks)
    if stored and stored[1].startswith(shape) and heads.or_later(stored[0]) == heads:
        with suppress(ValueError):  # damaged sums are rebuilt from the ledger
            loaded = VerdictSums(pairs, bounds).load(stored[0], stored[1].removeprefix(shape))
            kept = _Kept(stamp, shape, loaded, 0)

    final = final.or_later(kept.sums.marks)
    sums = catch_up.apply(kept.sums, final)
    unsaved = kept.unsaved + catch_up.rows_read
    if unsaved >= _ROWS_PER_SAVE:
        _save(handle, SUMS_RECIPE, sums.marks, shape + sums.to_bytes())
        unsaved = 0
    cache[handle.id] = _Kept(stamp, shape, sums, unsaved)
    # Rows may yet commit between the two marks, so those beyond `final` are not kept.
    return sums if final == heads else catch_up.apply(sums, heads)


def _save(handle: Handle, recipe: str, marks: Marks, state: bytes) -> None:
    """A failure costs only time, so it is not the caller's error."""
    with suppress(StoreUnavailable), handle.database.write(wait=False) as session:
        summaries.replace(session, handle.id, recipe, marks, state)


def _pairs(snapshot: Snapshot) -> Pairs:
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
    for page in reader.pages(*source, between=(-math.inf, settled_to), size=_ROWS_PER_SAVE):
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
