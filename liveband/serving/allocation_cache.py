"""The caching rule: an allocation stands for a second, or until it misses 2% of the evidence.

The statement that logs a decision also checks the lease's limits, so reusing an allocation costs
nothing, and no other process's reward or change can go unnoticed.
"""

import time
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from liveband.policies.base import Situation
from liveband.policies.contextual import Chooser
from liveband.serving import context_model, detected_changes, guarding, leases, verdict_cache
from liveband.serving.handle import Handle, View
from liveband.serving.leases import Terms
from liveband.serving.snapshot import Snapshot
from liveband.store import catalog, writer
from liveband.store.cache import Kind
from liveband.store.database import Marks, Session

# Keeps each refresh short, and the stored summary close to the ledger's end.
_MOST_ROWS = 1000
UNLIMITED = {"decision_limit": 2**62, "reward_limit": 2**62}


@dataclass(slots=True)
class Lease:
    terms: Terms
    stored: bytes
    chances: list[float]
    cumulative: list[float]
    guard: dict[str, Any]  # parameters of `writer.decision`
    spent: bool = False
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
    # A metric's rows have ids of their own, and end no lease.
    if lease and row > lease.guard[limit] and handle.metric is None:
        # Where ids have gaps, this proves little unless the lease was short.
        lease.spent = lease.spent or lease.terms.rewards < handle.database.pacing.short_lease


def renew(handle: Handle) -> tuple[View, Lease | None]:
    """A lease that stands during this call, or None if the process cannot enrol anyone."""
    database, personal = handle.database, handle.settings.policy.reads_context
    if personal and (found := _on_model(handle)):
        return found
    view, heads, lease, claimed = _adopt_or_claim(handle)
    if lease or not view.enrols:
        return view, lease
    known = database.cache.of(_LEASES)
    own = known.get(view.audience)
    with database.read() as session:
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
    stored, terms = _allocate(handle, view, snapshot)
    if claimed and heads.chances == stored:
        allocation = heads.allocation
        leases.rewrite(handle, view, heads, claimed, terms)
    elif own and own.stored == stored and not claimed:
        allocation = own.guard["allocation"]
    else:
        values = {"experiment": view.id, "chances": stored, "lease": terms.packed()}
        allocation = database.commit(writer.allocation, values)
    left = terms.decisions, terms.rewards
    known[view.audience] = lease = _lease(view, allocation, stored, terms, snapshot.marks, left)
    detected_changes.keep(handle, snapshot)
    handle.summary_cache(view).save(database)
    return view, lease


def _adopt_or_claim(handle: Handle) -> tuple[View, catalog.Heads, Lease | None, Terms | None]:
    """Another process's lease; or else the terms of the one whose successor others wait for."""
    database, asked, began = handle.database, handle.clock(), time.monotonic()
    asked_at, awaited, pauses = None, None, iter(leases.PAUSES)
    while True:
        with database.read() as session:
            view, heads = handle.heads(session)
            asked_at = asked_at or heads.marks
            if not (view.enrols and (terms := leases.recent_terms(view, heads, handle.clock()))):
                return view, heads, None, None
            known = database.cache.of(_LEASES)
            own = known[view.audience].guard["allocation"] if view.audience in known else None
            has_company, is_claimed = (
                leases.has_company(handle, view, heads, own),
                terms.seconds < 0,
            )
            if asked - terms.time < 1 and (lease := _adopt(session, view, heads, terms, asked_at)):
                known[view.audience] = lease
                return view, heads, lease, None
        waited_enough = time.monotonic() - began > min(leases.LONGEST_WAIT, database.timeout / 2)
        if waited_enough or not (has_company or is_claimed):
            return view, heads, None, None
        if terms != awaited:
            awaited, pauses = terms, iter(leases.PAUSES)
        if is_claimed and (pause := next(pauses, None)):
            time.sleep(pause)
        elif claimed := leases.claim(handle, view, heads, terms):
            return view, heads, None, claimed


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


def _adopt(
    session: Session, view: View, heads: catalog.Heads, terms: Terms, asked_at: Marks
) -> Lease | None:
    """The newest allocation, if it stands, or stood where the ledger ended as this call began."""
    seen = Marks(terms.decision_mark, terms.reward_mark)
    decisions, rewards = session.counts_since(view.id, seen, heads.marks)
    left = (terms.decisions - decisions, terms.rewards - rewards)
    if min(left) <= 0 and not terms.stood_at(asked_at):
        return None
    lease = _lease(view, heads.allocation, bytes(heads.chances or b""), terms, heads.marks, left)
    lease.spent = min(left) <= 0
    return lease


def _allocate(handle: Handle, view: View, snapshot: Snapshot) -> tuple[bytes, Terms]:
    situation = snapshot.situation(view.offered)
    stored = snapshot.allocate(situation).astype("<f8", copy=False).tobytes()
    budget, seconds = _budget(snapshot, situation), _seconds(handle, snapshot)
    return stored, Terms(view.audience, *snapshot.marks, *budget, snapshot.now, seconds)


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
