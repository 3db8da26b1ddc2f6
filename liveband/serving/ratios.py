"""A ratio has no rewards of its own. It is worked out from the ledgers of its two parts."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from liveband.config.settings import Settings
from liveband.evidence.arrays import Floats
from liveband.evidence.census import Contexts
from liveband.inference.sequential import quotients
from liveband.inference.sequential.predictor import Predictor
from liveband.serving import baselines
from liveband.serving.baselines import Baseline
from liveband.serving.handle import Handle
from liveband.serving.snapshot import Snapshot
from liveband.serving.verdict_sums import CatchUp, ColumnsOf, VerdictSums
from liveband.store import reader
from liveband.store.database import Marks, Session


def snapshot(handle: Handle) -> Snapshot:
    """Of any metric. For a ratio it has `parts`, and the delays of the slower one."""
    if not handle.settings.ratio:
        return handle.snapshot()
    config = handle.reload().config
    of, per = (handle.for_metric(name).snapshot() for name in config.settings.ratio or ())
    versions = (of.config, per.config, config)
    if len({(each.settings.arms, each.lineup.withdrawals) for each in versions}) > 1:
        return snapshot(handle)  # the arms changed meanwhile
    slower = max(of, per, key=lambda part: (part.delay.silent[0], part.delay.wait[0]))
    whole, timing = copy.copy(slower), slower.config.settings
    leaves_out = None in (of.config.settings.default_reward, per.config.settings.default_reward)
    settings = replace(
        config.settings,
        window=timing.window,
        auto_window=timing.auto_window,
        reports=timing.reports,
        default_reward=None if leaves_out else 0.0,
    )
    lineup = replace(config.lineup, through=slower.config.lineup.through)
    whole.config = replace(config, settings=settings, lineup=lineup)
    whole.marks, whole.parts = of.marks, (of, per)
    return whole


class Part(NamedTuple):
    ledger: int
    settings: Settings
    head: int  # its last reward's id
    size: float  # of its largest usual value


@dataclass(kw_only=True)
class RatioCatchUp(CatchUp):
    """Its own ledger is the first part's. Each reward is joined with the other part's score."""

    parts: tuple[Part, Part]
    _drafting = False

    @property
    def rules(self) -> list[Any]:
        return [
            [part.ledger, part.settings.window, part.settings.default_reward, part.size]
            for part in self.parts
        ]

    def draft(self, kept: VerdictSums, heads: Marks) -> VerdictSums:
        self._drafting = True
        if kept.second_mark < self.parts[1].head:
            return self.apply(kept, heads)
        return super().draft(kept, heads)

    def _add_rewards(self, upto: int) -> None:
        sums, (of, per) = self._sums, self.parts
        first, second, newest = sums.marks.reward, sums.second_mark, per.head
        if not self._drafting:
            with self.database.read() as session:
                final = session.final(per.ledger, Marks(sums.marks.decision, per.head))
            newest = min(final.reward, newest)
        sums.marks, sums.second_mark = Marks(sums.marks.decision, upto), max(newest, second)
        self._add_changes(of.ledger, of.settings, first, upto, self._joined(per, second))
        self._add_changes(per.ledger, per.settings, second, newest, self._joined(of, upto))

    def _joined(self, other: Part, mark: int) -> ColumnsOf:
        def columns_of(session: Session, new: reader.Changes, scores: Floats) -> list[Floats]:
            source = session, other.ledger, other.settings, mark
            beside = reader.timely_scores(*source, new.decision, new.time)
            if other is self.parts[1]:
                return [self._of_parts(timely, beside) for timely, _ in scores]
            return [self._of_parts(beside, timely) for timely, _ in scores]

        return columns_of

    def _of_page(self, page: reader.Page) -> Floats:
        return self._of_parts(page.timely, self._second(page).timely)

    def _second(self, page: reader.Page) -> reader.Page:
        return page.in_ledger(self.parts[1].ledger, self.parts[1].settings, self._sums.second_mark)

    def _fit(self, page: reader.Page) -> Baseline:
        def columns_of(*scores: Floats) -> Floats:
            return quotients.to_predict(self._if_measured(self._of_parts(*scores), page.time))

        return baselines.fitted([page, self._second(page)], columns_of, quotients.PREDICTED_BOUNDS)

    def _extended(self, predictor: Predictor, known: Contexts, *values: Floats) -> Sequence[Floats]:
        tables = super()._extended(predictor, known, *values)
        return list(map(quotients.with_predicted_per, tables)) if predictor else tables

    def _of_parts(self, *scores: Floats) -> Floats:
        of, per = (
            own
            if (default := part.settings.default_reward) is None
            else np.nan_to_num(own, nan=default)
            for own, part in zip(scores, self.parts, strict=True)
        )
        return quotients.columns_of(of, per, (self.parts[0].size, self.parts[1].size))
