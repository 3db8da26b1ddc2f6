"""What the guardrails mean for a verdict, in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from liveband.analysis import health, outlook, wording
from liveband.analysis.differences import differences
from liveband.analysis.outlook import Advice
from liveband.display.text import quoted
from liveband.evidence.arrays import Arm, Floats
from liveband.inference import guardrails
from liveband.inference.guardrails import Standing
from liveband.results import Guardrail
from liveband.serving.guarding import Guarded
from liveband.serving.handle import Handle


class Guardrails:
    def __init__(self, handle: Handle, judged: Sequence[Guarded], alpha: float) -> None:
        self.judged, self._alpha = judged, alpha
        self._faults = {each.metric: _fault(handle, each) for each in judged}

    @property
    def standings(self) -> list[Standing]:
        """A fault in a guardrail's data touches every arm but the control, which needs none."""
        return [
            found._replace(faulty=np.arange(found.held.size)[None] > 0)
            if self._faults[metric]
            else found
            for metric, *_, found in self.judged
        ]

    def rows(self, names: tuple[Arm, ...]) -> tuple[Guardrail, ...]:
        return tuple(
            Guardrail(
                metric,
                row.arm,
                "breached" if found.breached[0, arm] else "held" if found.held[0, arm] else "open",
                limit,
                row.lift,
                row.lift_interval,
            )
            for metric, limit, snapshot, measured, found in self.judged
            for arm, row in enumerate(differences(measured, snapshot, names), 1)
        )

    def breaches(self) -> dict[int, str]:
        """A sentence for each arm that has breached one."""
        sentences = {}
        for each in reversed(self.judged):
            for arm in np.flatnonzero(each.standing.breached[0]).tolist():
                did = (
                    "breaches" if arm in each.snapshot.config.active else "is paused for breaching"
                )
                sentences[arm] = f"{_name(each, arm)} {did} {_named(each)}."
        return sentences

    def notes(self) -> Iterator[str]:
        yield from self.breaches().values()
        yield from filter(None, self._faults.values())

    def not_held(self, among: Sequence[int]) -> str | None:
        """What speaks against the first of these arms that may not hold every guardrail."""
        for each in self.judged:
            for arm in among:
                if not each.standing.held[0, arm] or (arm and self._faults[each.metric]):
                    return f"{_name(each, arm)} is not proven to hold {_named(each)}"
        return None

    def fault(self, winner: int) -> Advice:
        if breach := self.breaches().get(winner):
            return Advice("fix", f"{breach} Mend it, or pause it.")
        if message := next(filter(None, self._faults.values()), None):
            return Advice("fix", message)
        each = next(each for each in self.judged if each.standing.faulty[0, winner])
        if each.snapshot.delay.late.proven.any():
            cut = f"Values of {quoted(each.metric)} that come too late could breach its guardrail."
            return Advice("fix", f"{cut} {wording.lengthen(each.snapshot)}.")
        cut = f"The cap on {quoted(each.metric)} hides values that could breach its guardrail."
        return Advice("fix", f"{cut} {wording.raise_cap(each.measured.case)}.")

    def pending(self, winner: int, chances: Floats) -> Advice:
        """For the guardrail that will take longest, if the metrics stay as they look now."""
        waiting = [each for each in self.judged if not each.standing.held[0, winner]]
        lacking = [
            guardrails.lacking(x.measured.case, x.limit, self._alpha)[0, winner] for x in waiting
        ]
        each = waiting[int(np.argmax(lacking))]
        case, snapshot = each.measured.case, each.snapshot
        reason = f"{_name(each, winner)} is better, but not yet proven to hold {_named(each)}."
        unsettled = each.measured.sums.unsettled.any()
        if snapshot.config.lineup.status != "open" and not unsettled:
            return Advice("stop", f"{reason} Enrolment is closed; reopen it to find out.")
        so_far = case.tracker.decisions[0]
        if not so_far or snapshot.delay.silent[0] or each.measured.rewards_to_cap:
            return Advice("wait", f"{reason} Wait for more of its values to arrive.")
        overlap = case.tracker.against(np.zeros(1, np.int64)).overlap[0, winner]
        shared = chances[[0, winner]].min() if case.more_to_come else overlap / so_far
        if not shared:
            return Advice("fix", f"{reason} That needs traffic on the control: resume it.")
        needed = max(lacking) / shared
        return outlook.after_more(each.measured, snapshot, reason, needed, "It is on the limit")


def _fault(handle: Handle, each: Guarded) -> str | None:
    faults = health.of_metric(handle.for_metric(each.metric), each.snapshot, each.measured)
    # A short window matters only if what comes after it could change a standing.
    return next((text for kind, text in faults.items() if kind != "short_window"), None)


def _name(each: Guarded, arm: int) -> str:
    return quoted(each.snapshot.config.settings.arms[arm])


def _named(each: Guarded) -> str:
    return f"the {100 * each.limit:g}% guardrail on {quoted(each.metric)}"
