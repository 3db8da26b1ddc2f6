"""The caching rule: an allocation stands for a second, or until it misses 2% of the evidence.

The statement that logs a decision also checks the lease's limits, so reusing an allocation costs
nothing, and no other process's reward or change can go unnoticed.
"""

import math
import time
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from liveband.policies.base import Situation
from liveband.policies.contextual import Chooser
from liveband.serving import context_model, detected_changes, guarding, leases, verdict_cache
from liveband.serving.handle import Handle, View
from liveband.serving.leases import MOST_ROWS, Allowance, Terms
from liveband.serving.snapshot import Snapshot
from liveband.store import catalog, writer
from liveband.store.cache import Kind
from liveband.store.database import Marks, Session

UNLIMITED = {"decision_limit": 2**62, "reward_limit": 2**62}
# Seconds for which a crowd is remembered: on SQLite, busy processes take long turns.
_LATELY = 1.0


@dataclass(slots=True)
class Lease:
    terms: Terms
    stored: bytes
    chances: list[float]
    cumulative: list[float]
    guard: dict[str, Any]  # parameters of `writer.decision`
    until: float
    # Less this process's own rows, which spares it an insert that is bound to be refused.
    decisions_left: int
    rewards_left: int
    authored: bool = False  # whether this process is to work out its successor early
    chooser: Chooser | None = None  # if so, each visitor has chances of their own

    def end(self) -> None:
        self.until = -math.inf


_LEASES = Kind[int, Lease]()  # by audience
_CROWDED_AT = Kind[int, float]()  # by experiment


def current(handle: Handle, view: View, now: float) -> Lease | None:
    """This process's lease, unless it is known to be stale."""
    lease = handle.database.cache.of(_LEASES).get(view.audience)
    if not lease or lease.decisions_left <= 0 or lease.rewards_left <= 0:
        return None
    if not (made := lease.terms.time) <= now < lease.until:
        return None
    if now >= made + 1:  # only in a replay: see `_seconds`
        lease.guard["reward_limit"] = lease.guard["reward_mark"] = lease.terms.reward_mark
    return lease


def note_rewards(handle: Handle, view: View, count: int) -> None:
    # A metric's rewards end no lease.
    if handle.metric is None and (lease := handle.database.cache.of(_LEASES).get(view.audience)):
        lease.rewards_left -= count


def renew(handle: Handle) -> tuple[View, Lease | None]:
    """A lease that stands during this call, or None if the process cannot enrol anyone."""
    database, personal = handle.database, handle.settings.policy.reads_context
    if personal and (found := _on_model(handle)):
        return found
    with database.read() as session:
        view, heads = handle.heads(session)
        if not view.enrols:
            return view, None
        if lease := _adopt(handle, session, view, heads):
            return view, lease
        snapshot = handle.snapshot_at(session, view, heads.marks)
    switched = view.config.settings.policy.reads_context and not personal
    if (
        snapshot.config is not view.config
        or switched
        or guarding.watch(handle, snapshot.marks.decision)
    ):
        return renew(handle)
    needs = verdict_cache.recent_needs(handle, snapshot.marks, seen=snapshot)
    snapshot.needs = guarding.steered(handle, view, needs)
    lease = _issue(handle, view, snapshot)
    detected_changes.keep(handle, snapshot)
    handle.summary_cache(view).save(database)
    return view, lease


def _adopt(handle: Handle, session: Session, view: View, heads: catalog.Heads) -> Lease | None:
    """The newest allocation of any process, if it stands for this call."""
    if not (terms := leases.recent_terms(view, heads, now := handle.clock())):
        return None
    known = handle.database.cache.of(_LEASES)
    own = known.get(view.audience)
    own = own if own and own.guard["allocation"] == heads.allocation else None
    if own and not terms.crowded and min(own.decisions_left, own.rewards_left) <= 0:
        return None
    missed = session.counts_since(view.id, terms.marks, heads.marks)
    stored = bytes(heads.chances or b"")

    def standing(*, authored: bool) -> Lease | None:
        left = terms.allowance(now, authored=authored).less(*missed)
        if min(left.decisions, left.rewards, left.until - now) <= 0:
            return None
        lease = _lease(view, heads.allocation, stored, terms, heads.marks, left)
        lease.authored, known[view.audience] = authored, lease
        return lease

    if not (own and own.authored):
        return standing(authored=False)
    if not (lease := standing(authored=True)):
        standing(authored=False)  # for the other threads, while this one works out the next
    return lease


def _issue(handle: Handle, view: View, snapshot: Snapshot) -> Lease:
    situation = snapshot.situation(view.offered)
    stored = snapshot.allocate(situation).astype("<f8", copy=False).tobytes()
    budget, seconds = _budget(snapshot, situation), _seconds(handle, snapshot)
    crowded = _is_crowded(handle, view, snapshot)
    terms = Terms(view.audience, *snapshot.marks, *budget, snapshot.now, seconds, crowded)
    own = handle.database.cache.of(_LEASES).get(view.audience)
    if own and own.stored == stored and not crowded:
        allocation = own.guard["allocation"]
    else:
        values = {"experiment": view.id, "chances": stored, "lease": terms.packed()}
        allocation = handle.database.commit(writer.allocation, values)
    left = terms.allowance(snapshot.now, authored=True)
    lease = _lease(view, allocation, stored, terms, snapshot.marks, left)
    lease.authored, handle.database.cache.of(_LEASES)[view.audience] = True, lease
    return lease


def _is_crowded(handle: Handle, view: View, snapshot: Snapshot) -> bool:
    """Whether others have lately written while this process was working out an allocation.

    Calls that come one after another never count, so each of those sees all that came before it.
    """
    if handle.clock is not time.time or snapshot.count < view.config.settings.warmup:
        return False
    seen = handle.database.cache.of(_CROWDED_AT)
    with handle.database.read() as session:
        if (heads := catalog.heads(session, view.id)) and heads.marks != snapshot.marks:
            seen[view.id] = snapshot.now
    return snapshot.now - seen.get(view.id, -math.inf) < _LATELY


def _on_model(handle: Handle) -> tuple[View, Lease] | None:
    """A lease without an allocation, if a model of the contexts gives the chances."""
    with handle.database.read() as session:
        view, heads = handle.heads(session)
    if guarding.watch(handle, heads.marks.decision):
        return _on_model(handle)
    if (model := context_model.standing(handle, view, heads.marks)) is None:
        return None
    left = min(model.decisions, MOST_ROWS), min(model.rewards, MOST_ROWS)
    terms = Terms(view.audience, *heads.marks, *left, handle.clock(), 1.0)
    lease = _lease(view, None, b"", terms, heads.marks, terms.allowance(terms.time, authored=False))
    lease.chooser, handle.database.cache.of(_LEASES)[view.audience] = model.chooser, lease
    return view, lease


def _budget(snapshot: Snapshot, situation: Situation) -> tuple[int, int]:
    settings = snapshot.config.settings
    decisions = rewards = snapshot.lifetime(situation)
    if snapshot.reports_only_conversions:
        # Silent decisions are evidence, and each of the few rewards is a larger part of it.
        rewards = max(int(rewards * snapshot.rewarded / snapshot.count), 1)
    elif not settings.policy.counts_decisions and snapshot.count >= settings.warmup:
        # Decisions add no evidence here; looking now and then shows whether that has changed.
        decisions = max(decisions, snapshot.count // 50, 16)
    return min(decisions, MOST_ROWS), min(rewards, MOST_ROWS)


def _seconds(handle: Handle, snapshot: Snapshot) -> float:
    """A replay skips through its seconds, so there a lease lasts longer while no reward arrives."""
    if handle.clock is time.time:
        return 1.0
    settings = snapshot.config.settings
    seconds = 0.02 * min(settings.window, snapshot.now - snapshot.first_time) * bool(snapshot.count)
    return seconds if seconds > 1 and settings.estimator.fade(0.0, seconds) > 0.98 else 1.0


def _lease(
    view: View,
    allocation: int | None,
    stored: bytes,
    terms: Terms,
    heads: Marks,
    left: Allowance,
) -> Lease:
    chances = np.frombuffer(stored, "<f8").tolist()
    guard = {
        "experiment": view.id,
        "stamp": view.stamp,
        "allocation": allocation,
        "decision_mark": heads.decision,
        "reward_mark": heads.reward,
        "decision_limit": heads.decision + left.decisions - 1,
        "reward_limit": heads.reward + left.rewards - 1,
        # Each call fills these in a copy, which is quicker if it need not grow.
        **dict.fromkeys(("arm", "time", "token", "context", "call")),
    }
    edges = list(accumulate(chances))
    return Lease(terms, stored, chances, edges, guard, left.until, left.decisions, left.rewards)
