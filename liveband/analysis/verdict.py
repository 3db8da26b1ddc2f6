"""Say whether an arm has won, and if not, why not."""

from typing import NamedTuple

import numpy as np

from liveband import policies
from liveband.analysis import outlook, wording
from liveband.analysis.attrition import Grade
from liveband.analysis.measuring import Measurement, measure
from liveband.analysis.recent import latest_change
from liveband.analysis.settling import STRAYS
from liveband.inference import gates
from liveband.inference.gates import Gate
from liveband.inputs import checks, limits
from liveband.results import Difference, Verdict
from liveband.serving.service import Service
from liveband.serving.snapshot import Snapshot

_DETERMINISTIC = (policies.Greedy, policies.UCB, policies.UCB1Normal, policies.UCB1Tuned)


class _Finding(NamedTuple):
    reason: str
    status: str = "continue"
    winner: int | None = None
    more_decisions: int | None = None


def verdict(service: Service, alpha: float = 0.05, margin: float | None = None) -> Verdict:
    alpha = checks.number("alpha, the chance of a false winner,", alpha, 1e-100, 0.5)
    snapshot = service.snapshot()
    settings, lineup = snapshot.config.settings, snapshot.config.lineup
    if margin is not None:
        widest = 1 if settings.binary else limits.REWARD
        margin = checks.number("margin, in the rewards' units,", margin, 0, widest, above=True)
    measured = measure(service, snapshot, alpha)
    finding = _find(measured, snapshot, alpha, margin)
    if finding.status == "continue" and measured.tracker.passed_over > STRAYS:
        # Reading on past them must not cost a verdict that the earlier decisions give.
        shorter = measure(service, snapshot, alpha, stray_share=0.0)
        if (found := _find(shorter, snapshot, alpha, margin)).status != "continue":
            measured, finding = shorter, found

    # An arm keeps the spelling under which this process declared it.
    names = (*service.view.names, *settings.arms[len(service.view.names) :])
    contrasts = measured.tracker.against(0)
    differences = []
    for arm in range(1, len(settings.arms)):
        middle, low, high = (float(x[0, arm]) * measured.scale + 0.0 for x in contrasts[:3])
        known = contrasts.overlap[0, arm] > 0 and measured.has_scale
        difference, interval = (middle, (low, high)) if known else (None, None)
        differences.append(Difference(names[arm], difference, interval, lineup.status_of(arm)))
    capped = not settings.binary and not measured.rewards_to_cap
    return Verdict(
        name=service.name,
        status=finding.status,
        winner=None if finding.winner is None else names[finding.winner],
        reason=" ".join([finding.reason, *wording.what_was_measured(measured, settings)]),
        control=names[0],
        differences=tuple(differences),
        alpha=alpha,
        margin=margin,
        reward_kind=settings.rewards,
        goal=settings.goal,
        window=settings.window,
        cap=measured.bounds.high if capped else None,
        lower_cap=measured.bounds.low if capped else None,
        period=measured.period,
        decisions=int(measured.tracker.decisions[0]),
        waiting=measured.waiting,
        more_decisions=finding.more_decisions,
    )


def _find(
    measured: Measurement, snapshot: Snapshot, alpha: float, margin: float | None
) -> _Finding:
    settings, uneven, change = snapshot.config.settings, measured.uneven, latest_change(snapshot)
    leader = int(measured.tracker.leader()[0])
    gate, winner = gates.rule(
        measured.tracker,
        margin and measured.scaled(margin),
        has_cap=not measured.rewards_to_cap,
        recent_gaps=change and change.gaps,
        wrong_counts=measured.ratio.failed,
        missing_outcomes=bool(uneven and uneven.grade is Grade.CERTAIN),
        lost_reports=bool(uneven and uneven.grade is Grade.UNPROVEN),
    )
    won, name = winner[0] >= 0, repr(settings.arms[leader])
    claim = f"{name} is ahead" if won else f"the arms differ by less than {margin or 0:g}"
    risk = f"The risk of error is at most {alpha * 100:.3g}%, however often you have looked."
    match int(gate[0]):
        case Gate.PASSED if won:
            return _Finding(
                f"{name} beats every other active arm: roll it out. {risk}", "winner", leader
            )
        case Gate.PASSED:
            reason = f"The active arms differ by less than {margin:g}: keep whichever you like."
            return _Finding(f"{reason} {risk}", "equivalent")
        case Gate.ONE_ARM:
            return _Finding(
                "There is nothing to compare with one active arm. Add or resume another."
            )
        case Gate.WRONG_COUNTS:
            return _Finding(f"No verdict is possible. {wording.ratio(measured.ratio, snapshot)}")
        case Gate.MISSING_OUTCOMES if uneven:
            return _Finding(
                f"The verdict is withheld. {wording.missing(uneven, settings)} Then record them, "
                "with at= for when they happened. If they are lost for good, retire that arm or "
                "start a new experiment."
            )
        case Gate.OUTDATED if change and not won:
            since = wording.change(change.began)
            return _Finding(f"Continue: {claim} over the whole period, but not since {since}.")
        case Gate.LOST_REPORTS:
            return _Finding(f"Continue: {claim} as measured, but lost reports could explain that.")
        case Gate.LEFT_OUT:
            left_out, remedy = wording.left_out(measured)
            return _Finding(
                f"The verdict is withheld: {claim} as measured, but not once the {left_out} "
                f"count in full. To measure those too, {remedy}."
            )
    if obstacle := _obstacle(measured, snapshot):
        return _Finding(obstacle)
    # A bandit that follows a change starves the former leader, so contrasts are slow to show it.
    overtaker = change.overtaker(leader) if change and measured.tracker.decisions[0] else None
    if change and overtaker is not None:
        return _Finding(outlook.overtaken(snapshot, leader, overtaker, change.began))
    reason, more_decisions = outlook.outlook(measured, snapshot, margin)
    return _Finding(reason, more_decisions=more_decisions)


def _obstacle(measured: Measurement, snapshot: Snapshot) -> str | None:
    """Why more traffic, as things stand, would bring no verdict."""
    settings, lineup = snapshot.config.settings, snapshot.config.lineup
    if snapshot.count and measured.unallocated == snapshot.count:
        return (
            "No verdict is possible from these imported decisions. Serve new ones, or, if they "
            "came from a fixed split, import them into a new experiment and declare that split."
        )
    if lineup.status != "open" and not measured.waiting:
        return f"There is no verdict, and the experiment is {lineup.status}. Reopen it to go on."
    remedy = 'configure(floor=0.1), or configure(policy="top-two")'
    if isinstance(settings.policy, _DETERMINISTIC) and not settings.floor_in_force:
        return (
            f"No verdict is possible: the policy {settings.policy} is deterministic, and arms can "
            f"be compared only when chance decides between them. Use {remedy}."
        )
    starved = np.flatnonzero(measured.running & (outlook.next_chances(snapshot) < 1e-6))
    if len(starved):
        return (
            f"No verdict is possible: the policy {settings.policy} gives no traffic to "
            f"{wording.listed(settings, starved)}. Pause what you do not need, or use {remedy}."
        )
    return None
