"""The verdict of an experiment that personalises: does that beat the best single arm?

The usual test compares two arms most on those visitors who had a fair chance of both. So its result
stands only while nothing suggests that the best arm depends on the visitor.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from liveband.analysis import outlook, recent, segments, verdict, wording
from liveband.analysis.differences import differences
from liveband.analysis.outlook import Advice
from liveband.analysis.verdict import Hearing
from liveband.display.text import percent, printable, quoted
from liveband.estimators.context.findings import Influence
from liveband.inference import gates, guardrails
from liveband.inference.gates import Gate, Ruling
from liveband.inference.guardrails import Standing
from liveband.inference.personalising import PersonalCase
from liveband.inference.sequential.favourites import WithFavourite
from liveband.inference.sequential.omitted import Shift
from liveband.inputs import durations
from liveband.results import Difference, Verdict
from liveband.serving import verdict_cache
from liveband.serving.context_findings import findings, served_otherwise, weak_spot
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.serving.verdict_cache import Grouping, Measured

# The floor that is suggested to those who are waiting for proof.
_BRISK_FLOOR = 0.1
_DOUBTS = {
    Gate.LATE_REWARDS: "late rewards could undo that",
    Gate.MOVED_REWARDS: "rewards that links moved could explain that",
    Gate.LOST_REPORTS: "lost reports could explain that",
    Gate.FADING: "its lead seems to be fading",
    Gate.PATCHY: "it seems worse at some times",
}


def personal_verdict(handle: Handle, alpha: float, margin: float | None) -> Verdict:
    alpha, margin = verdict.checked(handle, alpha, margin)
    heard = verdict.hear(handle, alpha, margin)
    found = verdict.written(handle, heard, alpha, margin)
    if not heard.measured.sums.with_context.any() or len(heard.snapshot.config.active) < 2:
        return found
    return _Question(handle, heard, alpha).answer(found)


@dataclass
class _Question:
    handle: Handle
    heard: Hearing
    alpha: float

    def answer(self, plain: Verdict) -> Verdict:
        """From the verdict on the arms alone."""
        snapshot, proven = self.heard.snapshot, bool(self._ruling.proven[0])
        plain = replace(plain, personalising=self._gain())
        evidence = "" if proven else self._evidence_of_differences()
        if not (proven or evidence):
            return self._for_everyone(plain) if plain.action == "ship" else plain

        # A fault of the data is the same for both questions.
        advice = Advice("fix", plain.reason) if plain.action == "fix" else self._advice(evidence)
        notes = [*advice.notes, *self.heard.faults.values(), *self.heard.guardrails.notes()]
        notes += [wording.risk(self.alpha)] * proven
        names = verdict.names_of(self.handle, snapshot)
        return replace(
            plain,
            status="personalise" if proven else "continue",
            action=advice.action,
            winner=None,
            since=verdict.proven_since(self._measured, snapshot) if proven else None,
            reason=advice.reason,
            notes=[
                *(note for note in dict.fromkeys(notes) if note not in advice.reason),
                *wording.what_was_measured(self.heard.measured, snapshot),
            ],
            differences=differences(self._measured, snapshot, (*names, ""))[:-1],
            more_decisions=advice.more_decisions,
            ready_at=advice.ready_at,
        )

    def _for_everyone(self, plain: Verdict) -> Verdict:
        """From a verdict to ship, which nothing contradicts. Some visitors may be untested."""
        snapshot, winner = self.heard.snapshot, cast("int", self.heard.winner)
        claim = f"{quoted(plain.winner)} beats every other active arm"
        steers = self.handle.metric is None and snapshot.config.lineup.status == "open"
        if steers and (share := served_otherwise(self.handle, snapshot, winner)):
            doubt = f"But another arm may be better for {percent(share, 0)} of visitors"
            return replace(plain, action="wait", reason=f"{claim} overall. {doubt}, so wait.")
        if snapshot.parts or (spot := weak_spot(self.handle, snapshot, winner)) is None:
            reason = f"{claim}, and no feature changes that so far: roll it out."
            return replace(plain, reason=reason)
        who = printable(f"{spot.key}: {spot.label}")
        doubt = (
            f"{claim} overall. But it does poorly for {who} ({percent(spot.share, 1)} of "
            f"visitors), where {quoted(snapshot.config.settings.arms[spot.rival])} has had too few "
            f"tries ({spot.tries:,}) to tell whether it does better."
        )
        if spot.alike or snapshot.config.lineup.status != "open":
            return replace(plain, reason=f"{doubt} Roll it out, and watch those visitors.")
        remedy = "Wait, or roll it out to the other visitors only."
        if self._floor < _BRISK_FLOOR:
            remedy += f" configure(floor={_BRISK_FLOOR}) would tell sooner."
        return replace(plain, action="wait", reason=f"{doubt} {remedy}")

    @cached_property
    def _measured(self) -> Measured:
        return self._measure(self.handle, self.heard.snapshot, self.heard.measured)

    @property
    def _case(self) -> PersonalCase:
        return cast("PersonalCase", self._measured.case)

    def _measure(self, handle: Handle, snapshot: Snapshot, plain: Measured) -> Measured:
        pairs = WithFavourite(len(snapshot.config.settings.arms), self._floor)
        summed = verdict_cache.add_up(handle, snapshot, by=Grouping("/favourites", (), pairs))
        measured = verdict_cache.weigh_up(summed, snapshot, self.alpha)
        return replace(measured, case=PersonalCase.of(measured.case, plain.case))

    @property
    def _floor(self) -> float:
        return self.heard.steering.config.settings.floor_in_force

    @cached_property
    def _standings(self) -> list[Standing]:
        """Of personalising against the control, in each guardrail."""
        standings, judged = [], self.heard.guardrails.judged
        for each, plain in zip(judged, self.heard.guardrails.standings, strict=True):
            own = self._measure(self.handle.for_metric(each.metric), each.snapshot, each.measured)
            found = guardrails.standing(own.case, each.limit, self.alpha, len(judged))
            standings.append(found._replace(faulty=found.faulty | plain.faulty.any()))
        return standings

    @cached_property
    def _ruling(self) -> Ruling:
        case, health = self._case, self.heard.health

        def at_worst(shift: Shift | None) -> Shift | None:
            """Links may have favoured personalising as much as they did any arm over another."""
            most = (np.full(case.lead.shape, np.abs(part).max()) for part in shift or ())
            return shift and Shift(case.tracker.sign * next(most), next(most))

        health = health._replace(moved=at_worst(health.moved), unlinked=at_worst(health.unlinked))
        standings = self._standings if case.won[0] else ()
        return gates.rule(case, None, health, lambda _: None, standings)

    @cached_property
    def _best(self) -> int:
        """The single arm that seems best for everyone."""
        if self.heard.present is not None:
            return recent.likeliest_best(self.heard.present)[0]
        return int(np.where(self._case.rivals, self._case.lead, np.inf).argmin())

    @cached_property
    def _features(self) -> list[Influence]:
        snapshot = self.heard.snapshot
        found = None if snapshot.parts else findings(self.handle, snapshot)
        return found.features if found else []

    def _gain(self) -> Difference | None:
        case, best = self._case, self._best
        if not case.contrasts.overlap[0, best] or self._measured.rewards_to_cap:
            return None
        low, high = case.gain()
        gains = case.tracker.sign * np.array([np.clip(case.lead[0, best], low, high), low, high])
        middle, *ends = (gains + 0.0).tolist()
        # What the best arm would have earned, if the difference were each of those.
        base = case.level(best) - gains
        with np.errstate(all="ignore"):
            lift, *lift_ends = (gains / np.abs(base) + 0.0).tolist()
        bounded = (base > 0).all() or (base < 0).all()
        return Difference(
            verdict.names_of(self.handle, self.heard.snapshot)[best],
            middle,
            (min(ends), max(ends)),
            lift=lift if math.isfinite(lift) else None,
            lift_interval=(min(lift_ends), max(lift_ends)) if bounded else None,
        )

    def _evidence_of_differences(self) -> str:
        """What suggests that no one arm is best for everyone; empty if nothing does."""
        heard, snapshot = self.heard, self.heard.snapshot
        arms, winner = snapshot.config.settings.arms, heard.winner
        if winner is not None and (worse := verdict.worse_segment(self.handle, heard, self.alpha)):
            ahead = f"{quoted(arms[winner])} is ahead overall"
            return f"{ahead}, but {segments.exception(worse)}"
        if self._features:
            return f"The best arm seems to depend on {quoted(self._features[0].key)}"
        if self._case.won[0] or (
            winner is not None and (self._case.beaten[0, winner] or winner != self._best)
        ):
            return "The best arm seems to depend on the visitor"
        return ""

    def _advice(self, evidence: str) -> Advice:
        case, snapshot, gate = self._case, self.heard.snapshot, Gate(self._ruling.gate[0])
        best = quoted(snapshot.config.settings.arms[self._best])
        claim = f"Personalising beats the best single arm, {best}"
        if (rollout := snapshot.config.lineup.rollout) is not None:
            over = f"{quoted(snapshot.config.settings.arms[rollout])} is rolled out"
            return Advice("stop", f"{over}, so the experiment is over. {evidence or claim}.")
        if gate == Gate.PASSED and snapshot.config.lineup.status == "open":
            return Advice("keep", f"{claim}: keep it running, and roll out no arm.")
        if gate == Gate.PASSED:
            return Advice(
                "stop", f"{claim}. Enrolment is closed; reopen it to go on personalising."
            )
        if gate == Gate.TOO_BRIEF:
            ready = case.after(case.time_left[0])
            wait = f"Wait{outlook.by_then(ready, snapshot)}"
            hold = f"to see it hold for {durations.roughly(case.min_duration)}"
            return Advice("wait", f"{claim}, so far. {wait} {hold}.", ready_at=ready)
        if gate in (Gate.GUARDRAIL_FAULT, Gate.GUARDRAIL_OPEN):
            return self._about_guardrails(claim)
        if gate == Gate.CAPPED_REWARDS:
            cut = f"The cap of {case.tracker.bounds.high:.6g} hides rewards that could matter."
            return Advice("fix", f"{cut} {wording.raise_cap(self.heard.measured.case)}.")
        if gate == Gate.UNEVEN_LINKS:
            return verdict.about_links(self.heard, f"{claim},")
        if case.won[0] and gate in _DOUBTS:
            return verdict.wait(self.heard, f"{claim}, as measured, but {_DOUBTS[gate]}.")
        if self.heard.faults and gate != Gate.NOT_PROVEN:
            return Advice("fix", next(iter(self.heard.faults.values())))
        return self._unproven(f"{evidence}. Personalising is not yet proven to beat {best}.")

    def _about_guardrails(self, claim: str) -> Advice:
        judged = zip(self.heard.guardrails.judged, self._standings, strict=True)
        each, found = max(judged, key=lambda pair: _trouble(pair[1]))
        named = f"the {100 * each.limit:g}% guardrail on {quoted(each.metric)}"
        if found.breached[0, -1]:
            return Advice("fix", f"{claim}, but breaches {named}. Mend or pause the arm at fault.")
        if found.faulty[0, -1]:
            return Advice(
                "fix", f"{claim}, but {named} cannot be checked. See check(), and its cap."
            )
        return verdict.wait(self.heard, f"{claim}, but is not yet proven to hold {named}.")

    def _unproven(self, reason: str) -> Advice:
        case, snapshot, floor = self._case, self.heard.snapshot, self._floor
        remedy = f"configure(floor={_BRISK_FLOOR})"
        if snapshot.config.lineup.status != "open":
            return verdict.wait(self.heard, reason)
        if not floor:
            return Advice("fix", f"{reason} Without a floor it may never be: use {remedy}.")
        rivals, chance = (case.rivals & ~case.beaten)[0], floor / len(snapshot.config.active)
        growth = case.tracker.growth_needed(case.leader)[0, rivals]
        if self._features:  # the measured gain is still mostly noise, and the model's is steadier
            growth = case.tracker.growth_to_prove(case.leader, self._features[0].gain)[0, rivals]
        overlap = case.contrasts.overlap[0, rivals]
        advice = verdict.wait(self.heard, reason)
        if rivals.any() and overlap.all() and np.isfinite(growth).all():
            needed = float(((growth - 1) * overlap).max()) / chance
            advice = outlook.after_more(self._measured, snapshot, reason, needed)
        if floor > _BRISK_FLOOR / 2:
            return advice
        note = (
            f"Proof takes trying each arm on visitors who seem to do better on another, and as few "
            f"as 1 in {1 / chance:,.0f} of them get it. {remedy} would decide about "
            f"{_BRISK_FLOOR / floor:.0f} times sooner."
        )
        return advice._replace(notes=(note,))


def _trouble(standing: Standing) -> tuple[bool, bool, bool]:
    """Of personalising, the worst kind first."""
    return standing.breached[0, -1], standing.faulty[0, -1], not standing.held[0, -1]
