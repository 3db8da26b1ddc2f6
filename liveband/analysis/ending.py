"""End an experiment when it is due, and roll out what `then` asks for.

No job runs: whichever call first finds the end due brings it about. Each step is a change that
does nothing the second time, so of many processes exactly one logs it.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from liveband.config import changes
from liveband.config.changes import Change
from liveband.config.lineup import Config
from liveband.evidence.arrays import Arm
from liveband.results import Verdict
from liveband.serving import headcount
from liveband.serving.service import Service
from liveband.store.cache import Kind

# While outcomes come in, visitors pay for a verdict once a minute, or for a 16th more rewards.
_SECONDS, _GROWTH = 60.0, 16


class _Look(NamedTuple):
    stamp: int
    time: float
    reward_mark: int  # it stands up to this id

    def stands(self, stamp: int, now: float, reward_mark: int) -> bool:
        recent = 0 <= now - self.time < _SECONDS and reward_mark <= self.reward_mark
        return recent and stamp == self.stamp


_LOOKS = Kind[int, _Look]()


@dataclass
class Ending:
    service: Service
    verdict: Callable[[str | None], Verdict]  # of a metric, or of the reward
    best: Callable[[], Arm]

    def advance(self, *, exact: bool) -> None:
        """Take any step that is due. Unless `exact`, a recent verdict is not asked for again."""
        service = self.service
        config = service.view.config
        if config.lineup.ending is None and config.lineup.status == "open" and self._is_due(config):
            blind = not service.snapshot().rewarded
            edit = functools.partial(changes.end, seen=config, blind=blind)
            detail = {"ends": config.settings.ends}
            service.change(Change("close", detail, edit, "It has reached its end"))
        if service.lineup.ending == "waiting" and (exact or self._look_again()):
            self._decide()

    def _is_due(self, config: Config) -> bool:
        if isinstance(config.settings.ends, int):
            return headcount.reached(self.service, config.settings.ends)
        return config.lineup.ends_at is not None and self.service.clock() >= config.lineup.ends_at

    def _look_again(self) -> bool:
        service = self.service
        looks, now = service.database.cache.of(_LOOKS), float(service.clock())
        with service.database.read() as session:
            view, heads = service.heads(session)
        if (last := looks.get(view.id)) and last.stands(view.stamp, now, heads.marks.reward):
            return False
        more = service.snapshot().rewarded // _GROWTH
        looks[view.id] = _Look(view.stamp, now, heads.marks.reward + more)
        return True

    def _decide(self) -> None:
        verdict = self.verdict(None)
        guarded = {each.metric for each in verdict.guardrails}
        outstanding = verdict.waiting or any(self.verdict(metric).waiting for metric in guarded)
        if verdict.action == "ship" and verdict.winner is not None:
            self._roll_out(verdict.winner, "It is the proven winner")
        elif (arm := self._likeliest(verdict)) is not None:
            self._roll_out(arm, "It is the likeliest best")
        elif not outstanding:
            why = "The outcomes are in, and no arm is fit to roll out. See the verdict"
            self.service.change(Change("no_rollout", {}, changes.end_without_rollout, why))

    def _likeliest(self, verdict: Verdict) -> Arm | None:
        """For `then="best"`. It needs no proof of a lead, but sound data and every guardrail."""
        service = self.service
        if service.settings.then != "best" or verdict.action == "fix":
            return None
        # After a burst, such as a list, the first rewards to arrive are too few to pick by.
        if not service.snapshot().rewarded or (service.lineup.ended_blind and verdict.waiting):
            return None
        arm = self.best()
        held = all(each.status == "held" for each in verdict.guardrails if each.arm == arm)
        return arm if held else None

    def _roll_out(self, arm: Arm, why: str) -> None:
        edit = functools.partial(changes.roll_out_at_end, arm=arm)
        self.service.change(Change("rollout", {"arm": arm}, edit, why))
