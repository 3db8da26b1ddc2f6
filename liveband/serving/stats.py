"""Describe each arm."""

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from liveband.config.unregistered import Unregistered
from liveband.estimators import SampleAverage
from liveband.evidence.arrays import Floats, Sums
from liveband.inference.case import Case
from liveband.inference.sequential import quotients
from liveband.policies import posterior
from liveband.results import ArmStats, LogEntry, Stats
from liveband.serving import (
    context_findings,
    detected_changes,
    guarding,
    ratios,
    settling,
    verdict_cache,
)
from liveband.serving.handle import Handle, View
from liveband.serving.pending import count_pending
from liveband.serving.snapshot import Snapshot
from liveband.store import catalog


def stats(handle: Handle) -> Stats:
    if handle.settings.ratio:
        seen = ratios.snapshot(handle)
        of, per = (stats(handle.for_metric(name)) for name in seen.config.settings.ratio or ())
        return ratio_of(handle, of, per, verdict_cache.measure(handle, seen, 0.05).case)
    snapshot, view = handle.snapshot(), handle.view
    if view.config is not snapshot.config:  # another thread saw a change meanwhile
        return stats(handle)
    pending = count_pending(handle, snapshot)
    with handle.database.read() as session:
        log = [] if handle.metric else catalog.read_log(session, view.id)
    change = detected_changes.latest(snapshot, log)
    snapshot = _while_measured(handle, snapshot)
    evened = context_findings.on_everyone(handle, snapshot)
    found = described(handle, view, evened, pending, steering(handle, snapshot), change)
    if evened is snapshot:
        return found
    # A plain mean would say as much about an arm's audience as about the arm.
    return replace(found, arms=tuple(replace(row, mean=row.estimate) for row in found))


def _while_measured(handle: Handle, snapshot: Snapshot) -> Snapshot:
    """For a metric that was added later, estimates rest on the buckets from then on."""
    start = settling.measured_from(handle.database, handle.id, snapshot)
    measured = (snapshot.summary.earliest > start)[None, :, None]
    if measured.all():
        return snapshot
    own, history = copy.copy(snapshot), snapshot.history
    own.history = replace(history, sums=Sums(*(part * measured for part in history.sums)))
    own.evidence = snapshot.config.settings.estimator.evidence(own.history)
    return own


class Steering(NamedTuple):
    policy: str
    chances: Floats | None  # of the next decision


def steering(handle: Handle, snapshot: Snapshot) -> Steering:
    """It goes by the reward, whichever metric the snapshot is of."""
    whole, seen = of_the_reward(handle, snapshot)
    return Steering(str(seen.config.settings.policy), _next_chances(whole, seen))


def of_the_reward(handle: Handle, snapshot: Snapshot) -> tuple[Handle, Snapshot]:
    """These themselves, unless they are a metric's."""
    whole = handle.for_metric(None)
    return whole, snapshot if whole is handle else whole.snapshot()


def described(
    handle: Handle,
    view: View,
    snapshot: Snapshot,
    pending: Floats,
    steered: Steering,
    change: LogEntry | None,
) -> Stats:
    config, evidence, reported = snapshot.config, snapshot.evidence, snapshot.summary.sums()[1]
    settings = config.settings
    rewards = reported.weight[0].sum(axis=0)
    totals = reported.total[0].sum(axis=0) + rewards * snapshot.summary.origin
    overall = SampleAverage().evidence(snapshot.history)
    low, high = _intervals(snapshot)
    best = np.zeros(len(settings.arms))
    best[list(config.active)] = posterior.chance_of_best(snapshot.situation(config.active))[0]
    rows, chances = [], steered.chances
    for place, arm in enumerate(view.names):
        seen = overall.weight[0, place] > 0
        estimated = seen or evidence.initial is not None
        bounded = seen and np.isfinite([low[place], high[place]]).all()
        rows.append(
            ArmStats(
                arm=arm,
                status=config.lineup.status_of(place),
                decisions=round(snapshot.decisions[0, place]),
                rewards=round(rewards[place]),
                total=float(totals[place]),
                pending=round(pending[place]),
                mean=float(overall.mean[0, place]) if seen else None,
                estimate=float(evidence.mean[0, place]) if estimated else None,
                interval=(float(low[place]), float(high[place])) if bounded else None,
                chance_of_best=float(best[place]),
                probability=None if chances is None else float(chances[place]),
            )
        )
    return Stats(
        name=handle.name,
        arms=tuple(rows),
        status=config.lineup.status,
        policy=steered.policy,
        metric=handle.metric,
        estimator=str(settings.estimator),
        reward_kind=settings.rewards,
        goal=settings.goal,
        time=snapshot.now,
        known_through=None if config.lineup.through is None else snapshot.known_through,
        memory=float(evidence.memory[0]),
        changed_at=change.detail["began"] if change else None,
    )


def ratio_of(handle: Handle, of: Stats, per: Stats, case: Case) -> Stats:
    """Its interval has the width that the settled decisions give it."""
    settings = case.settings
    assert case.totals is not None
    radii = special.ndtri(0.975) * quotients.errors(case.totals) * case.tracker.bounds.width
    rows = []
    for top, bottom, radius in zip(of, per, radii.tolist(), strict=False):
        ratio = top.mean / bottom.mean if top.mean is not None and bottom.mean else None
        known = ratio is not None and math.isfinite(radius)
        rows.append(
            replace(
                bottom,
                total=None,
                pending=max(top.pending, bottom.pending),
                mean=ratio,
                estimate=ratio,
                interval=(ratio - radius, ratio + radius) if ratio is not None and known else None,
                chance_of_best=None,
            )
        )
    own: dict[str, Any] = {"reward_kind": "number", "goal": settings.goal, "metric": handle.metric}
    return replace(of, arms=tuple(rows), memory=None, changed_at=None, **own)


def _intervals(snapshot: Snapshot) -> tuple[Floats, Floats]:
    settings = snapshot.config.settings
    situation = snapshot.situation(range(len(settings.arms)))
    if snapshot.evidence.present_weight is not None:
        situation.weight = snapshot.evidence.present_weight
    low, high = posterior.interval(situation)
    if settings.goal == "min":
        return settings.binary - high[0], settings.binary - low[0]
    return low[0], high[0]


def _next_chances(handle: Handle, snapshot: Snapshot) -> Floats | None:
    view = handle.view
    if view.enrols and isinstance(view.config.settings.policy, Unregistered):
        return None
    if view.enrols and (personal := context_findings.traffic(handle, snapshot)) is not None:
        return personal
    if view.enrols:
        snapshot.needs = guarding.exact_needs(handle, snapshot)
        return snapshot.allocate(snapshot.situation(view.offered))
    return np.eye(1, len(view.names), view.unlogged).ravel()
