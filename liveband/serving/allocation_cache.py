"""The caching rule: an allocation stands for a second, or until it misses 2% of the evidence.

The statement that logs a decision also checks the lease's limits, so reusing an allocation costs
nothing, and no other process's reward or change can go unnoticed.
"""

import struct
import time
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy as np

from liveband.policies.base import Situation
from liveband.policies.contextual import Chooser
from liveband.serving import context_model, detected_changes, guarding, verdict_cache
from liveband.serving.handle import Handle, View
from liveband.serving.snapshot import Snapshot
from liveband.store import catalog, writer
from liveband.store.cache import Kind
from liveband.store.database import Marks, Session

# Keeps each refresh short, and the stored summary close to the ledger's end.
_MOST_ROWS = 1000
_PACKED = struct.Struct("<qqqHHdf")
UNLIMITED = {"decision_limit": 2**62, "reward_limit": 2**62}


class Terms(NamedTuple):
    audience: int
    decision_mark: int  # the ledger that the allocation has seen
    reward_mark: int
    decisions: int  # it is stale once it has missed this many
    rewards: int
    time: float
    seconds: float


@dataclass(slots=True)
class Lease:
    terms: Terms
    stored: bytes
    chances: list[float]
    cumulative: list[float]
    guard: dict[str, Any]  # parameters of `writer.decision`
    spent: bool = False
    leads: bool = False  # whether this process is to issue the next one
    chooser: Chooser | None = None  # if so, each visitor has chances of their own


_LEASES = Kind[int, Lease]()  # by audience


def current(handle: Handle, view: View, now: float) -> Lease | None:
    """This process's lease, unless it is known to be stale."""
    lease = handle.database.cache.of(_LEASES).get(view.audience)
    if not lease or lease.spent or not 0 <= (age := now - lease.terms.time) < lease.terms.seconds:
        return None
    if age >= 1:  # only in a replay: see `_seconds`
        lease.guard["reward_limit"] = lease.guard["reward_mark"] = lease.terms.reward_mark
    return lease


def note_row(handle: Handle, view: View, limit: str, row: int) -> None:
    """Spare the next call an insert that is bound to be refused."""
    lease = handle.database.cache.of(_LEASES).get(view.audience)
    if lease and row > lease.guard[limit]:
        # Where ids have gaps, this proves little unless the lease was short.
        lease.spent = lease.spent or lease.terms.rewards < handle.database.pacing.short_lease


def renew(handle: Handle) -> tuple[View, Lease | None]:
    """A lease that stands now, or None if the process cannot enrol anyone."""
    database, personal = handle.database, handle.settings.policy.reads_context
    if personal and (found := _on_model(handle)):
        return found
    with database.read() as session:
        view, heads = handle.heads(session)
        if not view.enrols:
            return view, None
        leases = database.cache.of(_LEASES)
        own = leases.get(view.audience)
        leads = own is not None and own.leads and own.guard["allocation"] == heads.allocation
        if not leads and (lease := _adopt(session, view, heads, handle.clock())):
            leases[view.audience] = lease
            return view, lease
        snapshot = handle.snapshot_at(session, view, heads.marks)
    switched = view.config.settings.policy.reads_context and not personal
    if (
        snapshot.config is not view.config
        or switched
        or guarding.watch(handle, snapshot.marks.decision)
    ):
        return renew(handle)
    needs = verdict_cache.recent_needs(handle, snapshot.marks)
    snapshot.needs = guarding.steered(handle, view, needs)
    lease = _issue(handle, view, snapshot, own)
    leases[view.audience] = lease
    detected_changes.keep(handle, snapshot)
    handle.summary_cache(view).save(database)
    return view, lease


def _on_model(handle: Handle) -> tuple[View, Lease] | None:
    """A lease without an allocation, if a model of the contexts gives the chances."""
    with handle.database.read() as session:
        view, heads = handle.heads(session)
    if guarding.watch(handle, heads.marks.decision):
        return _on_model(handle)
    if (model := context_model.standing(handle, view, heads.marks)) is None:
        return None
    left = min(model.decisions, _MOST_ROWS), min(model.rewards, _MOST_ROWS)
    terms = Terms(view.audience, *heads.marks, *left, handle.clock(), 1.0)
    lease = _lease(view, None, b"", terms, heads.marks, left)
    lease.chooser, handle.database.cache.of(_LEASES)[view.audience] = model.chooser, lease
    return view, lease


def _adopt(session: Session, view: View, heads: catalog.Heads, now: float) -> Lease | None:
    """The newest allocation of any process, if it still stands."""
    if heads.lease is None or heads.allocation is None or heads.chances is None:
        return None
    terms = Terms(*_PACKED.unpack(heads.lease))
    if terms.audience != view.audience or not 0 <= now - terms.time < 1:
        return None
    seen = Marks(terms.decision_mark, terms.reward_mark)
    decisions, rewards = session.counts_since(view.id, seen, heads.marks)
    if decisions >= terms.decisions or rewards >= terms.rewards:
        return None
    left = (terms.decisions - decisions, terms.rewards - rewards)
    return _lease(view, heads.allocation, bytes(heads.chances), terms, heads.marks, left)


def _issue(handle: Handle, view: View, snapshot: Snapshot, own: Lease | None) -> Lease:
    situation = snapshot.situation(view.offered)
    stored = snapshot.allocate(situation).astype("<f8", copy=False).tobytes()
    budget = _budget(snapshot, situation)
    terms = Terms(view.audience, *snapshot.marks, *budget, snapshot.now, _seconds(handle, snapshot))
    if own and own.stored == stored:
        allocation = own.guard["allocation"]
    else:
        shared = _PACKED.pack(*terms) if max(budget) > 1 else None
        values = {"experiment": view.id, "chances": stored, "lease": shared}
        allocation = cast(int, handle.database.commit(writer.allocation, values))  # never refused
    # Whoever issued a lease may renew it early, so that other workers only have to adopt that.
    early = handle.database.pacing.early_renewal
    left = budget[0] - int(budget[0] * early), budget[1] - int(budget[1] * early)
    lease = _lease(view, allocation, stored, terms, snapshot.marks, left)
    lease.leads = early > 0
    return lease


def _budget(snapshot: Snapshot, situation: Situation) -> tuple[int, int]:
    settings = snapshot.config.settings
    decisions = rewards = snapshot.lifetime(situation)
    if snapshot.reports_only_conversions:
        # Silent decisions are evidence, and each of the few rewards is a larger part of it.
        rewards = max(int(rewards * snapshot.rewarded / snapshot.count), 1)
    elif not settings.policy.counts_decisions and snapshot.count >= settings.warmup:
        # Decisions add no evidence here; looking now and then shows whether that has changed.
        decisions = max(decisions, snapshot.count // 50, 16)
    return min(decisions, _MOST_ROWS), min(rewards, _MOST_ROWS)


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
    left: tuple[int, int],
) -> Lease:
    chances = np.frombuffer(stored, "<f8").tolist()
    guard = {
        "experiment": view.id,
        "stamp": view.stamp,
        "allocation": allocation,
        "decision_mark": heads.decision,
        "reward_mark": heads.reward,
        "decision_limit": heads.decision + left[0] - 1,
        "reward_limit": heads.reward + left[1] - 1,
    }
    return Lease(terms, stored, chances, list(accumulate(chances)), guard)
