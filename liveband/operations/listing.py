"""Where one experiment stands: a row of the list, and the top of its page."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from liveband.config.settings import DAY
from liveband.display.text import quoted
from liveband.evidence.arrays import Arm, Floats
from liveband.evidence.delay import ENOUGH
from liveband.experiment import Experiment, ledger_of
from liveband.operations.beginnings import Beginnings
from liveband.results import Action, Difference, Problem, Stats, Verdict
from liveband.serving.course import Course
from liveband.store.reader import with_none
from liveband.trials.results import TrialVerdict

TREND_POINTS = 10
# Traffic has stopped after a long weekend without any, or else once a usual gap is well exceeded.
_LONG_WEEKEND, _OVERDUE = 3 * DAY, 1.5
# Decisions within so many seconds of each other may belong to one batch.
_ONE_BATCH = 3_600
# On a chart, this share of an interval cannot be seen.
_CLOSE = 0.02


@dataclass(slots=True)
class Listing:
    """The figures are those of `stats`, `verdict` and `check`. Times are Unix seconds."""

    name: str
    status: str  # "open", "closed", "rolled out" or "archived"
    arms: tuple[Arm, ...]
    decisions: int
    rewards: int
    policy: str
    estimator: str
    action: Action
    verdict: str  # its status
    winner: Arm | None
    reason: str | None  # left out while waiting, since its forecast moves with the clock
    worse_where: str | None  # the segment in which another arm beats the winner, in words
    since: float | None
    ready_at: float | None  # only if it lies ahead
    # Against the control: the winner, or else the arm that is most surely good. If the verdict
    # is "personalise", it is instead the best single arm, and the lift is personalising's over it.
    compared: Arm | None
    lift: float | None
    lift_interval: tuple[float, float] | None
    trend: tuple[float, ...]  # that lift as the decisions came in
    goal: str
    problems: tuple[str, ...]  # their kinds, or "metric" for any in another metric's data
    cause: str | None  # the kind of fault that most needs attention
    last_decision: float | None
    last_reward: float | None
    live: bool  # whether time brings more decisions, as it does not to a list or a past test
    idle_after: float | None  # from then on, its traffic counts as stopped
    rolled_out: Arm | None
    rolled_out_at: float | None
    rolled_out_worse: bool  # whether that arm is proven worse than another
    trial: bool
    non_inferior: bool  # whether the winner is only proven to be nearly as good as the control

    @property
    def last_activity(self) -> float | None:
        times = (self.last_decision, self.last_reward)
        return max((time for time in times if time is not None), default=None)

    def is_idle(self, now: float) -> bool:
        return self.idle_after is not None and now >= self.idle_after

    def lift_cells(self) -> list[str]:
        """The lift and its interval, as `liveband verdict` writes them."""
        return Difference("", None, None, "", self.lift, self.lift_interval).lift_cells()

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}


_FIELDS = [field.name for field in fields(Listing)]


def current_listing(experiment: Experiment) -> Listing:
    verdict = experiment.verdict()
    course = ledger_of(experiment).course(0.05, TREND_POINTS)
    return listing(experiment, verdict, experiment.stats(), experiment.check(), course)


def listing(
    experiment: Experiment,
    verdict: Verdict,
    stats: Stats,
    problems: Sequence[Problem],
    course: Course | None,
) -> Listing:
    ledger = ledger_of(experiment)
    snapshot, names = ledger.snapshot(), ledger.view.names
    lineup, summary = snapshot.config.lineup, snapshot.summary
    # A lift or a forecast from a handful of decisions would only mislead.
    telling = snapshot.count > ENOUGH or verdict.status != "continue"
    shown, trend = featured(verdict) if telling else None, np.empty(0)
    if course and shown and shown.lift is not None and leads_to(course, verdict, shown):
        trend = course.lifts[:, 0, names.index(shown.arm)]
    rolled_out = None if lineup.rollout is None else names[lineup.rollout]
    lasting = [each.start for each in lineup.rollouts if each.end is None]
    live = course is not None and course.live
    times = np.concatenate([summary.earliest, summary.latest])
    of_metrics = tuple(f"{quoted(name)}: " for name in snapshot.config.settings.metrics)
    kinds = {p: "metric" if p.message.startswith(of_metrics) else p.kind for p in faults(problems)}
    causes = [kind for kind in kinds.values() if kind not in ("guardrail", "metric")]
    if verdict.action == "fix":
        causes = [kind for problem, kind in kinds.items() if problem.message in verdict.reason]
    return Listing(
        name=stats.name,
        status="archived" if lineup.archived else stats.status,
        arms=names,
        decisions=sum(arm.decisions for arm in stats),
        rewards=sum(arm.rewards for arm in stats),
        policy=stats.policy,
        estimator=stats.estimator,
        action=verdict.action,
        verdict=verdict.status,
        winner=verdict.winner,
        reason=None if verdict.action == "wait" else verdict.reason,
        worse_where=verdict.worse_in.where if verdict.worse_in else None,
        since=verdict.since,
        ready_at=verdict.ready_at if telling and (verdict.ready_at or 0) > snapshot.now else None,
        compared=shown.arm if shown else None,
        lift=shown.lift if shown else None,
        lift_interval=shown.lift_interval if shown else None,
        trend=tuple(trend[np.isfinite(trend)].round(4).tolist()),
        goal=verdict.goal,
        problems=tuple(dict.fromkeys(kinds.values())),
        cause=next(iter(causes), None),
        last_decision=float(summary.latest.max()) if snapshot.count else None,
        last_reward=float(summary.last_event[0]) if np.isfinite(summary.last_event[0]) else None,
        live=live,
        idle_after=float(_idle_after(times, snapshot.config.settings.window))
        if live and snapshot.count
        else None,
        rolled_out=rolled_out,
        rolled_out_at=max(lasting, default=None),
        rolled_out_worse=rolled_out is not None and _proven_worse(verdict, rolled_out),
        trial=isinstance(verdict, TrialVerdict),
        non_inferior=isinstance(verdict, TrialVerdict) and verdict.non_inferior,
    )


def first_listings(names: list[str], some: Beginnings) -> Iterator[Listing]:
    """As `current_listing`, for experiments that have hardly begun."""
    settings = some.settings
    alike: dict[str, Any] = dict.fromkeys(_FIELDS) | {
        **{"status": "open", "action": "wait", "verdict": "continue", "live": True},
        **{"policy": str(settings.policy), "estimator": str(settings.estimator)},
        **{"goal": settings.goal, "trend": (), "problems": ()},
        **dict.fromkeys(("rolled_out_worse", "trial", "non_inferior"), False),
    }
    blank = list(alike.values())
    counts = (
        each.sum(axis=1).astype(int).tolist() for each in (some.decisions, some.rewards.weight)
    )
    latest, idle = np.fmax.reduce(some.times, axis=1), _idle_after(some.times, settings.window)
    times = map(with_none, (latest, some.last_reward, idle))
    for name, arms, *figures in zip(names, some.arms, *counts, *times, strict=True):
        row = Listing(*blank)
        row.name, row.arms = name, arms
        row.decisions, row.rewards, row.last_decision, row.last_reward, row.idle_after = figures
        yield row


def faults(problems: Sequence[Problem]) -> list[Problem]:
    """A change in the arms is news, not a fault in the data."""
    return [problem for problem in problems if problem.kind != "change"]


def featured(verdict: Verdict) -> Difference | None:
    """The comparison that sums a verdict up."""
    return verdict.personalising if verdict.status == "personalise" else compared(verdict)


def leads_to(course: Course, verdict: Verdict, row: Difference) -> bool:
    """Whether the course ends at this row. A verdict may go beyond its sums, as for logins."""
    if row not in verdict.differences or not row.interval or not len(course.times):
        return False
    last = course.differences[-1, :, 1 + verdict.differences.index(row)]
    # Rewards may have come between the two calls.
    slack = _CLOSE * (row.interval[1] - row.interval[0])
    return bool(np.allclose(last, [row.difference or 0, *row.interval], 0, slack))


def compared(verdict: Verdict) -> Difference | None:
    """The winner's row, or else that of the arm whose interval has the best worst end."""

    def promise(row: Difference) -> tuple[bool, bool, float]:
        return row.arm == verdict.winner, row.status == "active", gains(row, verdict.goal)[0]

    return max((row for row in verdict.differences if row.interval), key=promise, default=None)


def gains(row: Difference, goal: str) -> tuple[float, float]:
    """The least and the most by which an arm may be better than the control."""
    low, high = row.interval or (-math.inf, math.inf)
    return (low, high) if goal == "max" else (-high, -low)


def _proven_worse(verdict: Verdict, arm: Arm) -> bool:
    if verdict.winner is not None:
        return verdict.winner != arm
    ranges = {row.arm: gains(row, verdict.goal) for row in verdict.differences}
    if arm == verdict.control:
        active = (row.arm for row in verdict.differences if row.status == "active")
        return any(ranges[rival][0] > 0 for rival in active)
    return arm in ranges and ranges[arm][1] < 0


def _idle_after(times: Floats, window: float) -> Floats:
    """From some decisions' times, on the last axis, among them the latest; NaN stands for none.

    A single batch is no traffic that could stop, until its outcomes are in.
    """
    last = np.fmax.reduce(times, axis=-1, keepdims=True)
    earlier = times.max(axis=-1, where=times < last - _ONE_BATCH, initial=-np.inf, keepdims=True)
    usual = np.where(earlier > -np.inf, _OVERDUE * (last - earlier), window)
    return np.asarray(last + np.maximum(usual, _LONG_WEEKEND))[..., 0]
