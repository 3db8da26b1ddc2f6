"""The model that `contextual` serves from. One process fits it, and the others adopt it.

A fit costs as much as thousands of decisions, so it stands until the history has grown by a share.
The process that made the last fit has the sample at hand, and makes the next. Another steps in
only when that is overdue, and meanwhile everyone serves from the old model.
"""

import math
import secrets
import struct
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from liveband.estimators.context import fitting
from liveband.estimators.context.model import Model
from liveband.estimators.context.regression import Regression
from liveband.evidence.sample import Sample
from liveband.policies import contextual
from liveband.policies.contextual import Chooser
from liveband.serving import context_sample, detected_changes
from liveband.serving.context_sample import ANY_MARKS
from liveband.serving.handle import Handle, View
from liveband.serving.snapshot import Snapshot
from liveband.store import summaries
from liveband.store.cache import Kind
from liveband.store.database import Marks, Session

# Raise the number when a model's layout or meaning changes.
MODEL_RECIPE, _CLAIM_RECIPE = "context model/2", "context claim"
# A fit that has lived this many times its life is anybody's to replace.
_OVERDUE = 2.5
# While another process is fitting, look for its result after this share of a fit's life.
_PATIENCE = 0.4
# A process that has claimed the next fit, and stored none within this time, has probably died.
_CLAIM_SECONDS = 10.0
# A visitor waits for no more rows than these. The next calls read on, so many decisions apart.
_ROWS_PER_CALL, _BETWEEN_READS = 150_000, 100
# A fit lasts at least this long for each decision of its life, so that time alone costs little.
_SECONDS_PER_DECISION = 0.01
_TERMS, _CLAIM = struct.Struct("<qqqqdd"), struct.Struct("<qd")


class _Terms(NamedTuple):
    token: int  # random, and new with each fit
    stamp: int
    decisions: int  # its life ends with so many more decisions, or rewards, or seconds
    rewards: int
    time: float
    seconds: float


@dataclass(slots=True)
class _Fit:
    terms: _Terms
    marks: Marks
    model: Model | None  # None while contexts tell nobody apart, and the policy is Thompson
    own: bool = False  # whether this process made it
    _choosers: dict[int, Chooser] = field(default_factory=dict)  # by audience

    def spent(self, session: Session, view: View, heads: Marks, now: float) -> float:
        """The share of its life that is over."""
        terms = self.terms
        if terms.stamp != view.stamp:
            return _OVERDUE
        decisions, rewards = session.counts_since(view.id, self.marks, heads)
        by_time = abs(now - terms.time) / terms.seconds
        return float(max(decisions / terms.decisions, rewards / terms.rewards, by_time))

    def chooser(self, view: View) -> Chooser | None:
        if self.model is None or not view.enrols or view.offered[-1] >= self.model.arms:
            return None
        if (found := self._choosers.get(view.audience)) is None:
            floor = view.config.settings.floor_in_force
            found = self._choosers[view.audience] = Chooser(self.model, view.offered, floor=floor)
        return found


class Standing(NamedTuple):
    """A model in use, and after how many more decisions or rewards to ask again."""

    chooser: Chooser
    decisions: int
    rewards: int


_FITS = Kind[int, _Fit]()


def standing(handle: Handle, view: View, heads: Marks) -> Standing | None:
    """None while every visitor has the same chances. Call it outside any transaction."""
    if not (view.config.settings.policy.reads_context and view.enrols):
        return None
    cache, now = handle.database.cache.of(_FITS), float(handle.clock())
    with handle.database.read() as session:
        fit = cache.get(view.id)
        spent = fit.spent(session, view, heads, now) if fit else _OVERDUE
        if spent >= 1 and (newer := _stored(session, view, fit)):
            fit = cache[view.id] = newer
            spent = fit.spent(session, view, heads, now)
    if spent >= (1 if fit and fit.own else _OVERDUE) and _claim(handle, view, fit):
        fit, spent = _refit(handle, fit, _ROWS_PER_CALL), 0.0
    if fit is None or (chooser := fit.chooser(view)) is None:
        return None
    left = 1 - spent if spent < 1 else _PATIENCE
    decisions, rewards = (max(round(left * rows), 1) for rows in fit.terms[2:4])
    return Standing(chooser, decisions, rewards)


def known_chooser(handle: Handle, view: View) -> Chooser | None:
    """From what `standing` last saw. It reads nothing, so it suits a caller that holds a lock."""
    if not view.config.settings.policy.reads_context:
        return None
    fit = handle.database.cache.of(_FITS).get(view.id)
    return fit.chooser(view) if fit else None


def prepare(handle: Handle) -> None:
    """Fit it now, however much there is to read, so that no visitor has to."""
    _refit(handle, None, math.inf)


def erase(session: Session, ledger: int, decision_ids: list[int]) -> None:
    """Leave no trace of these decisions' contexts. The caller gives the experiment a new stamp."""
    context_sample.erase(session, ledger, decision_ids)
    summaries.remove(session, ledger, MODEL_RECIPE)


def fitted(sample: Sample, snapshot: Snapshot) -> Regression | None:
    settings = snapshot.config.settings
    arms = len(settings.arms)
    if sample.arms.max(initial=0) >= arms:
        return None  # another process has added an arm since the snapshot, which is outdated
    return fitting.fit(sample, snapshot.delay, snapshot.history, arms=arms, goal=settings.goal)


def _refit(handle: Handle, old: _Fit | None, budget: float) -> _Fit:
    snapshot, view = handle.snapshot(), handle.view
    if view.config is not snapshot.config:  # another thread saw a change meanwhile
        return _refit(handle, old, budget)
    settings, model = view.config.settings, None
    if snapshot.count < settings.warmup:
        decisions = settings.warmup - snapshot.count
    elif (sample := context_sample.sample_at(handle, view, snapshot.marks, budget)) is None:
        model, decisions = old.model if old else None, _BETWEEN_READS
    else:
        regression = fitted(sample, snapshot)
        model = Model.of(regression) if regression else None
        decisions = contextual.lifetime(model, len(sample))
        if regression and (at := regression.moved_at) is not None:
            detected_changes.keep_personal(handle, snapshot, sample.ids[at], sample.times.item(at))
    rewards = decisions
    if snapshot.reports_only_conversions:
        # Each of the few rewards is a larger part of the evidence.
        rewards = max(decisions * snapshot.rewarded // snapshot.count, 1)
    seconds = _seconds(snapshot, decisions)
    terms = _Terms(secrets.randbits(63), view.stamp, decisions, rewards, snapshot.now, seconds)
    fit = handle.database.cache.of(_FITS)[view.id] = _Fit(terms, snapshot.marks, model, own=True)
    state = _TERMS.pack(*terms) + (model.to_bytes() if model else b"")
    context_sample.save(handle, view, MODEL_RECIPE, fit.marks, state)
    return fit


def _seconds(snapshot: Snapshot, decisions: int) -> float:
    """How long it takes for so many of the decisions that are waiting to become evidence.

    Silence counts for more as time passes, even while nothing is written.
    """
    waiting = max(snapshot.count - snapshot.history.sums.weight.sum(), 1.0)
    age = snapshot.now - snapshot.first_time if snapshot.count else 0.0
    maturing = min(age, snapshot.config.settings.window) * decisions / waiting
    return float(max(maturing, decisions * _SECONDS_PER_DECISION, 1.0))


def _stored(session: Session, view: View, known: _Fit | None) -> _Fit | None:
    """Unless it is the `known` one."""
    if (found := summaries.load(session, view.id, MODEL_RECIPE, ANY_MARKS)) is None:
        return None
    marks, state = found
    with suppress(ValueError, struct.error):  # a damaged one is fitted again
        terms, rest = _Terms(*_TERMS.unpack_from(state)), state[_TERMS.size :]
        if known is None or known.terms.token != terms.token:
            return _Fit(terms, marks, Model.from_bytes(rest) if rest else None)
    return None


def _claim(handle: Handle, view: View, old: _Fit | None) -> bool:
    """Whether this call is the one to replace that fit."""
    token, now = old.terms.token if old else 0, time.time()
    with handle.database.write(view.id) as session:
        found = summaries.load(session, view.id, _CLAIM_RECIPE, ANY_MARKS)
        if found and len(found[1]) == _CLAIM.size:
            replaces, since = _CLAIM.unpack(found[1])
            if replaces == token and abs(now - since) < _CLAIM_SECONDS:
                return False
        summaries.replace(session, view.id, _CLAIM_RECIPE, Marks(0, 0), _CLAIM.pack(token, now))
    return True
