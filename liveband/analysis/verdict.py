"""Say what is proven, and what to do about it."""

import math
from dataclasses import replace
from typing import NamedTuple

from liveband.analysis import health, logins, outlook, recent, segments, wording
from liveband.analysis.differences import differences
from liveband.analysis.guardrails import Guardrails
from liveband.analysis.newcomers import unless_shut_out
from liveband.analysis.outlook import Advice
from liveband.display.text import quoted
from liveband.evidence.arrays import Arm
from liveband.inference import gates
from liveband.inference.case import keeps_needs
from liveband.inference.gates import Gate, Ruling
from liveband.inputs import checks, durations, limits
from liveband.results import Verdict, WorseSegment
from liveband.serving import guarding, ratios, verdict_cache
from liveband.serving.context_findings import on_everyone, was_personalised
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.serving.uneven_links import Moved, UnevenLinks, uneven_links
from liveband.serving.verdict_cache import Measured

_BY_DEVICE = (
    "Go on choosing and recording by the id that each device had before the login, or start "
    "again with accounts as units."
)


class Hearing(NamedTuple):
    snapshot: Snapshot
    present: Snapshot | None  # the same under Auto, which cannot follow a ratio
    steering: Snapshot  # that of the reward, which steers the traffic
    guardrails: Guardrails
    measured: Measured
    faults: dict[str, str]
    ruling: Ruling
    overtaker: int | None  # the arm that seems ahead of the leader since a change
    moved: Moved | None
    uneven: UnevenLinks | None
    health: gates.Health

    @property
    def winner(self) -> int | None:
        won = self.ruling.won[0] and self.ruling.proven[0]
        return int(self.measured.case.leader[0]) if won else None


def verdict(handle: Handle, alpha: float = 0.05, margin: float | None = None) -> Verdict:
    alpha, margin = checked(handle, alpha, margin)
    heard = hear(handle, alpha, margin)
    found = written(handle, heard, alpha, margin)
    if (worse := worse_segment(handle, heard, alpha)) is None:
        return found
    return replace(found, worse_in=worse, reason=segments.with_exception(found, worse))


def worse_segment(handle: Handle, heard: Hearing, alpha: float) -> WorseSegment | None:
    """One in which the winner, if there is any, is proven worse."""
    if heard.winner is None or not heard.measured.sums.with_context.any():
        return None
    tracker = heard.measured.case.tracker
    since = float(tracker.period[0, 0]) if tracker.deposed[0] >= 0 else -math.inf
    return segments.worse_in(handle, heard.snapshot, heard.winner, alpha, since)


def checked(handle: Handle, alpha: float, margin: float | None) -> tuple[float, float | None]:
    alpha = checks.number("alpha, the chance of a false winner,", alpha, 1e-100, 0.5)
    if margin is not None:
        widest = 1 if handle.reload().config.settings.binary else limits.REWARD
        margin = checks.number("margin, in the rewards' units,", margin, 0, widest, above=True)
    return alpha, margin


def written(handle: Handle, heard: Hearing, alpha: float, margin: float | None) -> Verdict:
    snapshot, settings = heard.snapshot, heard.snapshot.config.settings
    measured, winner, names = heard.measured, heard.winner, names_of(handle, snapshot)
    case, tracker, proven = measured.case, measured.case.tracker, heard.ruling.proven[0]

    advice = unless_shut_out(_advise(heard, margin), handle, measured, heard.faults)
    remarks = [
        *heard.faults.values(),
        *heard.guardrails.notes(),
        *logins.notes(handle, heard.moved),
        *([heard.uneven.note] if heard.uneven else []),
    ]
    notes = [*advice.notes, *(text for text in dict.fromkeys(remarks) if text not in advice.reason)]
    if proven:
        notes.append(wording.risk(alpha))
    unlinked = heard.uneven and heard.uneven.without
    capped = not (settings.binary or settings.ratio) and case.has_cap
    return Verdict(
        name=handle.name,
        metric=handle.metric,
        status="continue" if not proven else "equivalent" if winner is None else "winner",
        action=advice.action,
        winner=None if winner is None else names[winner],
        since=None if winner is None else proven_since(measured, snapshot),
        reason=advice.reason,
        notes=[*notes, *wording.what_was_measured(measured, snapshot)],
        control=names[0],
        differences=differences(measured, snapshot, names, heard.moved, unlinked),
        guardrails=heard.guardrails.rows(names),
        alpha=alpha,
        margin=margin,
        reward_kind=settings.rewards,
        goal=settings.goal,
        window=wording.window_seen(snapshot),
        cap=tracker.bounds.high if capped else None,
        lower_cap=tracker.bounds.low if capped else None,
        period=tuple(tracker.period[:, 0].tolist()) if tracker.decisions[0] else None,
        decisions=round(tracker.decisions[0]),
        waiting=round(measured.sums.unsettled.sum()),
        more_decisions=advice.more_decisions,
        ready_at=advice.ready_at,
    )


def proven_since(measured: Measured, snapshot: Snapshot) -> float:
    """When the leader had first beaten every rival."""
    first = measured.case.tracker.first_proof(measured.case.leader)[0]
    return float(measured.sums.blocks.times[1, : first + 1].max() + snapshot.delay.wait[0])


def best(handle: Handle) -> Arm:
    heard = hear(handle, 0.05, None)
    assert heard.present is not None
    # Where arms have had their own audiences, a winner may have won on only some visitors.
    winner = None if was_personalised(handle) else heard.winner
    likeliest = recent.likeliest_best(heard.present)[0] if winner is None else winner
    return names_of(handle, heard.snapshot)[likeliest]


def names_of(handle: Handle, snapshot: Snapshot) -> tuple[Arm, ...]:
    """An arm keeps the spelling under which this process declared it."""
    return (*handle.view.names, *snapshot.config.settings.arms[len(handle.view.names) :])


def hear(handle: Handle, alpha: float, margin: float | None) -> Hearing:
    whole = handle.for_metric(None)
    judged = guarding.judge(handle, alpha)
    guarded = next((each for each in judged if each.metric == handle.metric), None)
    snapshot = guarded.snapshot if guarded else ratios.snapshot(handle)
    steering = snapshot if whole is handle else whole.snapshot()
    paused = guarding.enforce(handle, judged)
    seen = (snapshot, steering, *(each.snapshot for each in judged))
    if paused or len({each.config.settings.arms for each in seen}) > 1:
        return hear(handle, alpha, margin)
    measured = guarded.measured if guarded else verdict_cache.measure(handle, snapshot, alpha)
    case, active = measured.case, snapshot.config.active
    guardrails = Guardrails(handle, judged, alpha)
    if handle.metric:
        faults = health.of_decisions(measured) | health.of_metric(handle, snapshot, measured)
    else:
        faults = health.faults(snapshot, measured)
    if keeps_needs(steering.config.settings):
        own = measured if whole is handle else verdict_cache.measure(whole, steering, alpha)
        steering.needs = guarding.needs_given(judged, verdict_cache.needs_of(whole, own), steering)
    moved = logins.moved(handle, measured)
    uneven = uneven_links(handle, case, measured.sums.measured_from)
    state = gates.Health(
        moved=moved and moved.against(case.leader),
        unlinked=uneven and uneven.without.against(case.leader),
        wrong_counts=measured.ratio.failed,
        suspect_counts="ratio" in faults,
        rewards_stopped="rewards_stopped" in faults,
        missing_outcomes=bool(snapshot.parts) and "missing_outcomes" in faults,
    )
    present = None if snapshot.parts else on_everyone(handle, recent.under_auto(snapshot))
    gaps, overtaker = None if present is None else recent.gaps_since_change(present), None
    if gaps is not None and case.tracker.decisions[0]:
        ahead = gaps[0, :, active.index(case.leader[0])]
        overtaker = active[ahead.argmax()] if ahead.max() > 0 else None
    return Hearing(
        snapshot,
        present,
        steering,
        guardrails,
        measured,
        faults,
        gates.rule(case, margin, state, lambda _: gaps, guardrails.standings),
        overtaker,
        moved,
        uneven,
        state,
    )


def _advise(heard: Hearing, margin: float | None) -> Advice:
    snapshot, measured, faults = heard.snapshot, heard.measured, heard.faults
    guardrails, (gate, won, equivalent) = heard.guardrails, heard.ruling
    case, lineup = measured.case, snapshot.config.lineup
    arms, name = case.settings.arms, quoted(case.settings.arms[case.leader[0]])
    claim = f"{name} is ahead" if won[0] else f"The arms differ by less than {margin or 0:g}"
    if lineup.rollout is not None:
        proof = "It was not proven best." if heard.winner is None else f"The proven best is {name}."
        return Advice(
            "stop",
            f"{quoted(arms[lineup.rollout])} is rolled out, so the experiment is over. {proof}",
        )

    breaches, leader = guardrails.breaches(), int(case.leader[0])
    match int(gate[0]):
        case Gate.ONE_ARM if leader in breaches:
            return Advice("fix", f"{breaches[leader]} Resume another arm, and then pause it.")
        case Gate.ONE_ARM if breaches and len(lineup.retired | breaches.keys()) == len(arms) - 1:
            return Advice("stop", f"{breaches[max(breaches)]} No rival is left, so keep {name}.")
        case Gate.GUARDRAIL_FAULT:
            return guardrails.fault(leader)
        case Gate.GUARDRAIL_OPEN:
            return guardrails.pending(leader, outlook.chances_now(heard.steering))
        case Gate.PASSED if not won[0] and (doubt := guardrails.not_held(snapshot.config.active)):
            return Advice("stop", f"{claim}. Keep the control, since {doubt}.")
        case Gate.ONE_ARM if len(lineup.retired) == len(arms) - 1 > 0:
            return Advice(
                "stop", f"Every arm but {name} is retired, so there is nothing to compare."
            )
        case Gate.ONE_ARM:
            remedy = "Add or resume another, or give it a weight above 0."
            return Advice("fix", f"One active arm leaves nothing to compare. {remedy}")
        case Gate.WRONG_COUNTS | Gate.SUSPECT_COUNTS:
            return Advice("fix", faults["ratio"])
        case Gate.MISSING_OUTCOMES | Gate.UNEVEN_SILENCE:
            return Advice("fix", faults["missing_outcomes"])
        case Gate.NO_REWARDS | Gate.NOT_PROVEN | Gate.REWARDS_STOPPED if (
            "rewards_stopped" in faults
        ):
            return Advice("fix", faults["rewards_stopped"])
        case Gate.LATE_REWARDS if "short_window" in faults:
            return Advice("fix", faults["short_window"])
        case Gate.LATE_REWARDS if won[0] or equivalent[0]:
            return wait(heard, f"{claim} so far, but late rewards could undo that.")
        case Gate.CAPPED_REWARDS:
            cut = f"The cap of {case.tracker.bounds.high:.6g} hides rewards that could matter."
            return Advice("fix", f"{cut} {wording.raise_cap(case)}.")
        case Gate.MOVED_REWARDS:
            doubt = "rewards that logins moved or cut off could explain that"
            return wait(heard, f"{claim} as measured, but {doubt}.")
        case Gate.UNEVEN_LINKS:
            return about_links(heard, claim)
        case Gate.LOST_REPORTS:
            return wait(heard, f"{claim} as measured, but lost reports could explain that.")
        case Gate.OUTDATED if not won[0]:
            return wait(heard, f"{claim} over the whole period, but not since a recent change.")
        case Gate.TOO_BRIEF:
            ready = case.after(case.time_left[0])
            return Advice(
                "wait",
                f"{name} is proven better so far. Wait{outlook.by_then(ready, snapshot)} to see it "
                f"hold for {durations.roughly(case.min_duration)}.",
                ready_at=ready,
            )
        case Gate.FADING:
            return wait(
                heard, f"{name} is better over the period, but its lead seems to be fading."
            )
        case Gate.PATCHY:
            return wait(heard, f"{name} is better as measured, but seems worse at some times.")
        case Gate.PASSED if won[0]:
            return Advice("ship", f"{name} beats every other active arm: roll it out.")
        case Gate.PASSED:
            return Advice(
                "stop", f"The active arms differ by less than {margin:g}: keep whichever you like."
            )
    # A bandit that follows a change starves the former leader, so contrasts are slow to show it.
    if (overtaker := heard.overtaker) is not None:
        return wait(
            heard,
            f"{name} leads over the whole period, but {quoted(arms[overtaker])} seems to be "
            "ahead since a recent change.",
        )
    return outlook.outlook(measured, snapshot, heard.present, heard.steering, margin)


def about_links(heard: Hearing, claim: str) -> Advice:
    assert heard.uneven is not None
    shares = f"ids were linked for {heard.uneven.shares}"
    doubt = f"{claim} only with rewards that came through logins, and {shares}."
    return wait(heard, doubt) if heard.uneven.may_clear else Advice("fix", f"{doubt} {_BY_DEVICE}")


def wait(heard: Hearing, reason: str) -> Advice:
    """Unless nothing more can come."""
    snapshot = heard.snapshot
    if snapshot.config.lineup.status == "open" or heard.measured.sums.unsettled.any():
        return Advice("wait", f"{reason} Wait for more outcomes.")
    return Advice("stop", f"{reason} Enrolment is closed; reopen it to find out.")
