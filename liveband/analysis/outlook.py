"""While nothing is proven: what is in the way, or roughly how long it will take."""

from typing import NamedTuple

import numpy as np

from liveband import policies
from liveband.analysis import recent, wording
from liveband.config.settings import DAY
from liveband.config.unregistered import Unregistered
from liveband.display.text import moment, quoted
from liveband.evidence.arrays import Bools, Floats
from liveband.policies.allocation import STARVED
from liveband.results import Action
from liveband.serving.snapshot import Snapshot
from liveband.serving.verdict_cache import Measured

_DETERMINISTIC = (policies.Greedy, policies.UCB, policies.UCB1Normal, policies.UCB1Tuned)
_SOONER = 'A contender gets little traffic; configure(policy="balanced") would decide sooner.'
# A forecast from the settled outcomes would mislead once newer ones make another arm this likely.
_LIKELY = 0.95
_YEAR = 365 * DAY
# A shorter history says little about the rate of traffic.
_SHORTEST_PACE = 3_600


class Advice(NamedTuple):
    action: Action
    reason: str
    notes: tuple[str, ...] = ()
    more_decisions: int | None = None
    ready_at: float | None = None


def by_then(time: float | None, snapshot: Snapshot) -> str:
    if time is None:
        return ""
    return (
        " (over a year)" if time - snapshot.now > _YEAR else f" (until about {moment(time)[:10]})"
    )


def chances_now(steering: Snapshot) -> Floats:
    if isinstance(steering.config.settings.policy, Unregistered):  # go by what it has done so far
        served: Floats = (steering.decisions[0] + 1) * steering.config.running
        return served / float(served.sum())
    return steering.allocate(steering.situation(steering.config.active))


def outlook(
    measured: Measured,
    snapshot: Snapshot,
    present: Snapshot | None,
    steering: Snapshot,
    margin: float | None,
) -> Advice:
    """`present` is the snapshot under Auto, and `steering` that of the reward."""
    case, sums = measured.case, measured.sums
    settings, lineup = case.settings, snapshot.config.lineup
    if snapshot.count and not sums.observed.any():
        return Advice(
            "fix",
            "These imported decisions lack each arm's chance, so they cannot be compared. If they "
            "came from a fixed split, import them into a new experiment and declare that split.",
        )
    if lineup.status != "open":
        if not sums.unsettled.any():
            return Advice("stop", "Enrolment is closed with nothing proven. Reopen it to go on.")
        ready = max(sums.latest.max() + snapshot.delay.wait[0], snapshot.now)
        reason = f"Enrolment is closed; wait for the last outcomes{by_then(ready, snapshot)}."
        return Advice("wait", reason, ready_at=float(ready))
    chances = chances_now(steering)
    if case.more_to_come and (
        obstacle := _obstacle(steering, case.tracker.running & (chances < STARVED))
    ):
        return Advice("fix", obstacle)
    if not case.tracker.decisions[0]:
        first = snapshot.first_time + float(snapshot.delay.wait[0])
        settles = first if snapshot.count and first > snapshot.now else None
        reason = f"Wait{by_then(settles, snapshot)}: it is too early to count any outcome."
        if lineup.through is not None and snapshot.known_through < snapshot.now:
            reason = "No outcome can be counted yet. Load newer ones, or use outcomes(through=)."
            settles = None
        return Advice("wait", reason, ready_at=settles)
    if measured.rewards_to_cap:
        reason = f"Wait for {measured.rewards_to_cap} more rewards other than zero or the default"
        if settings.ratio:
            return Advice("wait", f"{reason}, in each of its parts.")
        sooner = f"To go ahead sooner, set it with {wording.setting(settings, 'cap=...')}."
        return Advice("wait", f"{reason}, to learn the cap on outliers. {sooner}")
    name, rivals = quoted(settings.arms[case.leader[0]]), (case.rivals & ~case.beaten)[0]
    favourite, chance = (0, 0.0) if present is None else recent.likeliest_best(present)
    if favourite != case.leader[0] and chance > _LIKELY and case.more_to_come:
        return Advice(
            "wait",
            f"Wait: {quoted(settings.arms[favourite])} seems best, but that rests on outcomes "
            "that the verdict cannot count yet.",
        )
    if (unmet := rivals & (case.contrasts.overlap[0] == 0)).any():
        return Advice(
            "wait",
            f"Wait: {name} has no outcomes yet from a time when it shared traffic with "
            f"{wording.listed(settings, unmet)}.",
        )
    contenders = case.tracker.running & ~case.beaten[0]
    if margin is not None and case.equivalent(margin, contenders)[0]:
        return Advice(
            "fix",
            f"{wording.listed(settings, contenders)} differ by less than {margin:g}, but not every "
            f"arm does. Retire the beaten {wording.listed(settings, case.beaten[0])} to conclude "
            "that the rest are equivalent.",
        )
    return _forecast(measured, snapshot, margin, chances)


def _obstacle(snapshot: Snapshot, starved: Bools) -> str | None:
    """Why more traffic, as things stand, would bring no verdict."""
    settings, remedy = (
        snapshot.config.settings,
        'configure(floor=0.1), or configure(policy="balanced")',
    )
    if isinstance(settings.policy, _DETERMINISTIC) and not settings.floor_in_force:
        return (
            f"No verdict is possible: the policy {settings.policy} leaves nothing to chance. "
            f"Use {remedy}."
        )
    if starved.any():
        return (
            f"No verdict is possible: the policy {settings.policy} gives no traffic to "
            f"{wording.listed(settings, starved)}. Pause what you do not need, or use {remedy}."
        )
    return None


def _forecast(
    measured: Measured, snapshot: Snapshot, margin: float | None, chances: Floats
) -> Advice:
    """If the gaps are what they now seem."""
    case = measured.case
    tracker, leader, rivals = case.tracker, case.leader[0], (case.rivals & ~case.beaten)[0]
    overlap, so_far = case.contrasts.overlap[0, rivals], tracker.decisions[0]
    goals = [None] if margin is None else [None, margin]
    lacking = np.array([tracker.growth_needed(case.leader, goal)[0, rivals] - 1 for goal in goals])
    lacking *= overlap
    # The policy did not draw imported decisions, so for them go by the split that they had.
    shared = np.minimum(chances[rivals], chances[leader]) if case.more_to_come else overlap / so_far
    needed = float((lacking / shared).max(axis=1).min())
    at_equal_split = float(lacking.max(axis=1).min() * tracker.running.sum())

    name, notes = quoted(case.settings.arms[leader]), []
    reason = f"{name} is not yet proven better than {wording.listed(case.settings, rivals)}."
    if needed > 3 * at_equal_split and not (
        case.settings.policy.reads_verdict or case.settings.metric
    ):
        notes.append(_SOONER)
    if margin is None and at_equal_split > 10 * so_far:
        notes.append(
            "If so small a gap does not matter, give a margin (the smallest difference that does) "
            "to learn whether the arms are equivalent."
        )
    return after_more(measured, snapshot, reason, needed)._replace(notes=tuple(notes))


def after_more(
    measured: Measured,
    snapshot: Snapshot,
    reason: str,
    needed: float,
    close: str = "They are level",
) -> Advice:
    """Wait for so many more decisions. If no number will do, say that they are `close`."""
    case, tracker = measured.case, measured.case.tracker
    if not np.isfinite(needed):
        return Advice("wait", f"{reason} {close} so far, so it may take very long.")
    more, ready = max(int(float(f"{needed:.2g}")), 10), None
    if case.more_to_come and tracker.duration[0] >= _SHORTEST_PACE:
        # Decisions that are still settling count toward it, as the next ones will.
        seconds = more * tracker.duration[0] / tracker.decisions[0]
        ready = case.after(max(seconds, case.time_left[0]))
    reason += f" Wait for very roughly {more:,} more decisions{by_then(ready, snapshot)}."
    return Advice("wait", reason, (), more, ready)
