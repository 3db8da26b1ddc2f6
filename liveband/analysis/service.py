"""A live experiment, with the questions that analysis answers."""

from contextlib import nullcontext, suppress
from typing import Any

from liveband.analysis.ending import Ending
from liveband.analysis.explanation import Explanation
from liveband.display.text import quoted
from liveband.errors import InvalidInput, StoreUnavailable
from liveband.evidence.arrays import Arm
from liveband.results import Baseline, ClosedReport, Gain, Problem, Stats, Verdict
from liveband.segment_results import Segments
from liveband.serving import standing
from liveband.serving.course import Course, course
from liveband.serving.handle import View
from liveband.serving.service import Service


class AnalysedService(Service):
    """The imports are late, so that a process which only serves never loads the statistics."""

    def verdict(self, alpha: float, margin: float | None) -> Verdict:
        from liveband.analysis.personalising import personal_verdict
        from liveband.analysis.verdict import verdict

        if self.for_metric(None).reload().config.settings.policy.reads_context:
            return personal_verdict(self, alpha, margin)
        return verdict(self, alpha, margin)

    def verdict_by(self, key: str, alpha: float, margin: float | None) -> Segments[Verdict]:
        from liveband.analysis.segment_verdicts import verdicts

        return verdicts(self, key, alpha, margin)

    def stats_by(self, key: str) -> Segments[Stats]:
        from liveband.serving.segment_stats import by_segment

        return by_segment(self, key)

    def context_keys(self) -> list[str]:
        from liveband.serving.segments import context_keys

        return context_keys(self)

    def current(self, *, reading: bool = False) -> View:
        if self.reload().config.settings.ends is not None:
            # A database that takes no writes can still be read.
            with suppress(StoreUnavailable) if reading else nullcontext():
                Ending(self, self._plain_verdict, self.best).advance(exact=reading)
        return self.view

    def _plain_verdict(self, metric: str | None) -> Verdict:
        return self.for_metric(metric).verdict(0.05, None)

    def best(self) -> Arm:
        from liveband.analysis.verdict import best

        self.require_results()
        return best(self)

    def check(self) -> list[Problem]:
        from liveband.analysis.health import check

        return check(self)

    def gain(self, vs: Baseline) -> Gain:
        from liveband.analysis.gain import gain

        self.require_results()
        if parts := self.settings.ratio:
            why = f"A ratio has no total. Ask for the gain in {' or '.join(map(quoted, parts))}."
            unknown: dict[str, Any] = dict.fromkeys(("total", "per_decision", "interval"))
            return Gain(name=self.name, vs=vs, decisions=0, reason=why, **unknown)
        return gain(self, vs, self.check())

    def course(self, alpha: float, points: int) -> Course | None:
        """A trial has none: its planned looks are the only ones."""
        return None if self.settings.trial else course(self, alpha, points)

    def stands_until(self) -> float:
        from liveband.analysis.expiry import stands_until

        snapshot = self.snapshot()
        # A link in an outer experiment takes units out of this one, and writes no row here.
        if any(outer.lineup.linked for outer, _ in standing.outer_arms(self.for_metric(None))):
            return snapshot.now
        return stands_until(snapshot)

    def explain(self) -> Explanation:
        from liveband.analysis.explain import explain

        self.require_results()
        return explain(self)

    def hold_look(self, reason: str) -> None:
        raise InvalidInput(f"{self.name!r} is not a trial, so it has no looks")

    def closed_report(self, reason: str) -> ClosedReport:
        raise InvalidInput(f"{self.name!r} is not a trial, so its usual report hides nothing")

    def unblind(self, reason: str) -> None:
        raise InvalidInput(f"{self.name!r} is not a trial, so nothing is hidden")
