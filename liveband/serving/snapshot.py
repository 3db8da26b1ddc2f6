"""What is known about an experiment at one moment."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from liveband.config.lineup import Config
from liveband.evidence import weighing
from liveband.evidence.arrays import Floats, History, Sums
from liveband.evidence.arrivals import EDGES
from liveband.evidence.delay import Delay
from liveband.evidence.summary import Summary
from liveband.policies import allocation
from liveband.policies.base import Needs, Situation
from liveband.store.database import Marks


class Snapshot:
    """Arrays have a runs axis of 1, and a column for every arm that the experiment has had."""

    def __init__(
        self, config: Config, summary: Summary, marks: Marks, now: float, until: float = np.inf
    ) -> None:
        """No reward is expected after `until`."""
        settings = config.settings
        self.config, self.marks, self.now = config, marks, now
        self.count, self.rewarded = summary.count, summary.rewarded
        self.summary = summary = summary.copy()
        self.first_time = summary.epoch
        self.until = until
        self.delay = Delay(summary, np.array([min(now, until)]), config.lineup.through)
        # Silence means something only up to the time that loaded outcomes cover.
        self.known_through = float(self.delay.known_through[0])
        self.history = weighing.history(self.delay)
        self.reports_only_conversions = bool(self.delay.only_conversions[0])
        self.history.doubt_steers = settings.policy.reads_doubt
        self.evidence = settings.estimator.evidence(self.comparable)
        self.decisions: Floats = self.history.decisions.sum(axis=1)
        self.parts: tuple[Snapshot, ...] = ()  # of a ratio: see `ratios`
        self.needs: Needs | None = None  # see `verdict_cache`
        self.state = summary.state.transpose(2, 0, 1) if settings.policy.state_size else None

    @property
    def comparable(self) -> History:
        """The history, less the rewards from when each arm was served to its own audience."""
        history, until = self.history, self.config.lineup.personalised
        if not 0 < until <= self.count:
            return history
        later = (self.summary.starts >= until)[:, None]
        return replace(
            history,
            sums=Sums(*(part * later for part in history.sums)),
            faded=history.faded and Sums(*(part * later for part in history.faded)),
            unsettled=None if history.unsettled is None else history.unsettled * later,
        )

    @property
    def changed_at(self) -> float | None:
        """When the latest change that the estimator sees began."""
        change = self.evidence.change
        if change is None or np.isnan(change[0]):
            return None
        bucket = self.summary.starts[1:].searchsorted(change[0], "right")
        return float(self.summary.earliest[bucket])

    def delay_curve(self) -> tuple[Floats, Floats]:
        """Delays in seconds, and the share of conversions that arrive within each."""
        ages, traffic = np.geomspace(1e-3, EDGES[-1], 300), self.decisions[0] / max(self.count, 1)
        return ages, self.delay.arrived(ages)[0] @ traffic

    def situation(self, offered: Sequence[int], extra: Floats | None = None) -> Situation:
        """`extra` counts each arm's decisions that are about to be added."""
        decisions = self.decisions if extra is None else self.decisions + extra
        return self.config.settings.situation(
            self.evidence,
            decisions,
            np.maximum(decisions - self.history.sums.weight.sum(axis=1), 0.0),
            offered=offered,
            state=self.state,
            implicit=self.delay.only_conversions,
            needs=self.needs,
        )

    def allocate(self, situation: Situation) -> Floats:
        """The chance of every arm, shape (arms,); 0 for those not on offer."""
        settings = self.config.settings
        chances = np.zeros(len(settings.arms))
        chances[situation.offered] = allocation.allocate(
            settings.policy, situation, floor=settings.floor_in_force, warmup=settings.warmup
        )[0]
        return chances

    def lifetime(self, situation: Situation) -> int:
        settings = self.config.settings
        return int(allocation.lifetime(settings.policy, situation, warmup=settings.warmup)[0])
