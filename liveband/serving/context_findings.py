"""What the contexts show as of a snapshot, and the arms' figures as if each served everyone."""

import copy
from typing import NamedTuple

import numpy as np

from liveband.estimators import SampleAverage
from liveband.estimators.context import fitting
from liveband.estimators.context.findings import Findings, favoured
from liveband.estimators.context.model import Model
from liveband.estimators.context.weak_spots import WeakSpot, WeakSpots
from liveband.evidence.arrays import Evidence, Floats
from liveband.evidence.census import Contexts, Split
from liveband.evidence.contexts import columns
from liveband.policies.contextual import Chooser
from liveband.serving import context_model, context_sample
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.store import lookup, reader
from liveband.store.cache import Kind
from liveband.store.database import Marks

# While no row is added, only the weights for delay move. A report asks several times at once.
_SECONDS = 1.0
# So many of the latest visitors stand for the next one.
_RECENT = 1_000
# The model must guess how an arm does with visitors whom it rarely serves. Its allowance for an
# arm's audience is taken to have a standard error of this share of itself.
_GUESSED = 0.2
# Luck alone leaves an arm the favourite for some rare kinds of visitor, up to about this share.
_STRAY = 0.05


class _Found(NamedTuple):
    model: Model
    findings: Findings
    weak_spots: WeakSpots
    favoured: Floats  # by the model that is served


_KEPT = Kind[int, tuple[tuple[int, Marks], float, _Found | None]]()  # by ledger, with its time


def findings(handle: Handle, snapshot: Snapshot) -> Findings | None:
    """None while the contexts tell no visitors apart, or the rewards no decisions."""
    found = _found(handle, snapshot)
    return found.findings if found else None


def weak_spot(handle: Handle, snapshot: Snapshot, winner: int) -> WeakSpot | None:
    """A segment in which `winner` does poorly, and an active rival might not."""
    found = _found(handle, snapshot)
    return found.weak_spots.of(winner, snapshot.config.active) if found else None


def served_otherwise(handle: Handle, snapshot: Snapshot, arm: int) -> float:
    """The share of visitors for whom the policy prefers another arm, or 0 if that is slight."""
    if not snapshot.config.settings.policy.reads_context or not (found := _found(handle, snapshot)):
        return 0.0
    share = 1 - float(found.favoured[arm])
    return share if share > _STRAY else 0.0


def ignored_keys(handle: Handle, snapshot: Snapshot) -> tuple[str, ...]:
    """Those whose text the model does not read, since it hardly ever repeats."""
    sample = context_sample.sample_at(handle, handle.view, snapshot.marks)
    assert sample is not None
    return tuple(sample.unrepeated_keys())


def was_personalised(handle: Handle) -> bool:
    """Whether the arms may have served different kinds of visitors."""
    config = handle.for_metric(None).view.config
    return config.settings.policy.reads_context or config.lineup.personalised > 0


def on_everyone(handle: Handle, snapshot: Snapshot) -> Snapshot:
    """With the evidence of each arm's mean over all visitors, and not just over those it served.

    It is the same snapshot where there is no such difference.
    """
    if not was_personalised(handle) or (found := findings(handle, snapshot)) is None:
        return snapshot
    seen, mean = SampleAverage().evidence(snapshot.history), np.array([found.means])
    error = np.hypot(found.errors, _GUESSED * (mean - seen.mean))
    variance = seen.variance
    if snapshot.config.settings.binary:
        mean = mean.clip(0.0, 1.0)
        variance = np.maximum(mean * (1 - mean), error * (1 - error))
    weight = np.divide(variance, error**2, out=seen.weight.copy(), where=variance * error > 0)
    weight = np.minimum(weight, seen.weight)
    evened = copy.copy(snapshot)
    evened.evidence = Evidence(mean * (weight > 0), weight, variance, np.array([found.decisions]))
    return evened


def traffic(handle: Handle, snapshot: Snapshot) -> Floats | None:
    """Each arm's chance for the next visitor, whoever that is. None if all have the same."""
    found = _recent_chances(handle, snapshot)
    return np.asarray(found[1].mean(axis=0)) if found else None


def traffic_by_segment(
    handle: Handle, snapshot: Snapshot, split: Split
) -> dict[int, Floats] | None:
    """The same for the next visitor of each segment that has had one lately."""
    if (found := _recent_chances(handle, snapshot)) is None:
        return None
    places, chances = split.place(found[0]), found[1]
    return {place: chances[places == place].mean(axis=0) for place in set(places.tolist())}


def _recent_chances(handle: Handle, snapshot: Snapshot) -> tuple[Contexts, Floats] | None:
    view, settings = handle.view, snapshot.config.settings
    if not settings.policy.reads_context or snapshot.count < settings.warmup:
        return None
    if (found := _found(handle, snapshot)) is None or view.offered[-1] >= found.model.arms:
        return None
    with handle.database.read() as session:
        after = lookup.before_latest(session, view.id, _RECENT)
    pages = reader.pages(handle.database, view.id, settings, snapshot.marks, after=after)
    recent = [context for page in pages for context in page.contexts] or [{}]
    chooser = Chooser(found.model, view.offered, floor=settings.floor_in_force)
    return recent, chooser.many(columns(recent, chooser.keys), len(recent))


def _found(handle: Handle, snapshot: Snapshot) -> _Found | None:
    view, cache = handle.view, handle.database.cache.of(_KEPT)
    ledger = view.stamp, snapshot.marks
    if (
        (kept := cache.get(view.id))
        and kept[0] == ledger
        and abs(snapshot.now - kept[1]) < _SECONDS
    ):
        return kept[2]
    sample = context_sample.sample_at(handle, view, snapshot.marks)
    assert sample is not None
    fit, active = context_model.fitted(sample, snapshot), np.array(snapshot.config.active)
    found = None
    if fit:
        whole = fitting.in_full(fit)
        weak_spots = WeakSpots(whole.rows, np.sign(whole.unit))
        found = _Found(Model.of(fit), Findings.of(whole, active), weak_spots, favoured(fit, active))
    if view.config is snapshot.config:
        cache[view.id] = ledger, snapshot.now, found
    return found
