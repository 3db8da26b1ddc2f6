"""Add a stretch of the ledger to a summary."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from liveband.config.settings import Settings
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.evidence.summary import SQUARES, Scores, Summary, later_in_group
from liveband.policies.base import Feedback
from liveband.store import lookup, reader
from liveband.store.database import Database, Marks, Session

_CHUNK = 20_000


@dataclass(slots=True)
class SummaryUpdate:
    database: Database
    session: Session
    experiment: int
    settings: Settings
    summary: Summary
    upto: Marks

    def apply(
        self, after: Marks, offered: Mapping[str, Mapping[int, Floats]] | None = None
    ) -> None:
        """Add the rows between `after` and `upto`. `offered` has some, by table and first id."""
        offered, mark = offered or {}, after.decision
        while mark < self.upto.decision:
            rows = offered.get("decisions", {}).get(mark + 1)
            if rows is None or rows[0, -1] > self.upto.decision:
                rows = reader.read_decisions(
                    self.session, self.experiment, mark, self.upto.decision, _CHUNK
                )
            if not rows.size:
                break
            self.summary.add_decisions(rows[0], rows[1].astype(np.int64)[:, None], rows[2])
            mark = int(rows[0, -1])
        # A policy that learns sees every arm's chance for each reward.
        size = _CHUNK if not self.settings.policy.state_size else 200_000 // self.summary.arms
        source = self.session, self.experiment, self.settings, self.upto
        written = offered.get("rewards")
        for changes in reader.changes(*source, after=after.reward, size=size, written=written):
            self.add_rewards(changes)

    def add_rewards(self, changes: reader.Changes) -> None:
        ids, decisions, places, times, allocations = changes[:5]
        (values, _, ats), revised = changes.after, changes.revised
        summary = self.summary
        arms, bucket = places.astype(np.int64), summary.bucket_of(decisions)
        later = self._later(decisions, arms, bucket)
        if not self.settings.binary:
            summary.centre(values)
        scores, is_first = Scores(bucket, arms, times, later, values, ats), np.ones(len(ids), bool)
        is_first[revised] = False
        summary.add_scores(scores.only(is_first) if len(revised) else scores)
        if (known := changes.received != 0).any():
            summary.add_loads(changes.received[known], changes.at[known], times[known])
        if len(revised):
            new, (old, _, old_ats) = scores.only(revised), changes.before
            summary.revise(new._replace(value=old, at=old_ats), new, changes.at[revised])
            # Taking out a giant typo leaves nothing but rounding error of the rest.
            left = summary.cells[SQUARES, bucket[revised], arms[revised], 0]
            swamped = (old - summary.origin) ** 2 > 1e5 * left
            for spoiled in set(bucket[revised][swamped & (not self.settings.binary)].tolist()):
                summary.recount(spoiled, self._scores_in(spoiled, int(ids[-1])))
            values[revised] -= old
        if self.settings.policy.state_size:
            self._learn(arms, is_first, values, allocations)

    def counts(self, page: reader.Page) -> Bools:
        """The decisions whose rewards are in the summary."""
        return page.reported

    def _scores_in(self, bucket: int, reward_mark: int) -> Iterator[Scores]:
        after, upto = self.summary.span(bucket, self.upto.decision)
        marks = Marks(upto, reward_mark)
        for page in reader.pages(self.database, self.experiment, self.settings, marks, after=after):
            known = self.counts(page)
            ids, arms = page.id[known].astype(float), page.arm[known]
            where = np.full(len(ids), bucket)
            value, at = page.reward[known], page.at[known]
            yield Scores(where, arms, page.time[known], self._later(ids, arms, where), value, at)

    def _later(self, decisions: Floats, arms: Ints, bucket: Ints) -> Floats:
        """How many decisions of the same arm follow each in its bucket, as far as that matters."""
        reach = self.settings.estimator.reach
        if not reach or decisions.min() == self.upto.decision:
            return np.zeros(len(decisions))
        later = np.full(len(decisions), float(reach))
        for index in set(bucket.tolist()):
            wanted = (bucket == index).nonzero()[0]
            upto, page = self.summary.span(index, self.upto.decision)[1], 512
            passed = np.zeros(self.summary.arms)
            while len(wanted):
                after = int(decisions[wanted].min()) - 1
                ids, places, _ = reader.read_decisions(
                    self.session, self.experiment, after, upto, page, backwards=True
                )[:, ::-1]
                seen = places.astype(np.int64)
                counts = later_in_group(seen) + passed[seen]
                here = wanted[decisions[wanted] >= ids[0]]
                later[here] = counts[ids.searchsorted(decisions[here])]
                passed += np.bincount(seen, minlength=len(passed))
                wanted = wanted[(decisions[wanted] < ids[0]) & (passed[arms[wanted]] < reach)]
                upto, page = int(ids[0]) - 1, min(2 * page, _CHUNK)
        return later

    def _learn(self, arms: Ints, is_first: Bools, values: Floats, allocations: Floats) -> None:
        ids = allocations.astype(np.int64).tolist()
        chances = lookup.chances(self.session, self.experiment, ids, self.summary.arms)
        # An imported decision without an allocation is taken to come from an equal split.
        chances = np.where(allocations[:, None] > 0, chances, 1 / self.summary.arms)
        chosen = (arms[:, None] == np.arange(self.summary.arms)).astype(float)
        gains = values if self.settings.goal == "max" else -values
        feedback = Feedback(
            (chosen * is_first[:, None])[None], (chosen * gains[:, None])[None], chances[None]
        )
        state = self.summary.state.transpose(2, 0, 1)
        state[:] = self.settings.policy.learn(state, feedback)
