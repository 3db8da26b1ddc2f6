"""Add a stretch of the ledger to a summary."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from liveband.config.settings import Settings
from liveband.evidence import scoring
from liveband.evidence.arrays import Floats, Ints
from liveband.evidence.summary import SQUARES, Scores, Summary, later_in_group
from liveband.policies.base import Feedback
from liveband.store import lookup, tail
from liveband.store.database import Database, Session
from liveband.store.outcomes import outcomes
from liveband.store.tail import Marks

_CHUNK = 20_000


@dataclass(slots=True)
class SummaryUpdate:
    database: Database
    session: Session
    experiment: int
    settings: Settings
    summary: Summary
    upto: Marks

    def apply(self, after: Marks, offered: Mapping[tuple[str, int], Floats] | None = None) -> None:
        """Add the rows between `after` and `upto`. `offered` has some, by table and first id."""

        def stretches(table: str, mark: int, upto: int, size: int) -> Iterator[Floats]:
            read = tail.read_decisions if table == "decisions" else tail.read_rewards
            while mark < upto:
                rows = offered.get((table, mark + 1)) if offered else None
                if rows is None or rows[0, -1] > upto:
                    rows = read(self.session, self.experiment, mark, upto, size)
                if not rows.size:
                    return
                mark = int(rows[0, -1])
                yield rows

        for ids, arms, times in stretches("decisions", after.decision, self.upto.decision, _CHUNK):
            self.summary.add_decisions(ids, arms.astype(np.int64)[:, None], times)
        # A policy that learns sees every arm's chance for each reward.
        size = _CHUNK if not self.settings.policy.state_size else 200_000 // self.summary.arms
        for rows in stretches("rewards", after.reward, self.upto.reward, size):
            # PostgreSQL commits ids out of order. Skip rewards whose decision lies beyond
            # `upto`; the next read picks them up.
            known = rows[:, rows[4] <= self.upto.decision] if self.session.postgres else rows
            if known.size:
                self._add_rewards(known)

    def _add_rewards(self, rows: Floats) -> None:
        ids, revisions, values, ats, decisions, places, times, allocations = rows
        summary = self.summary
        arms, bucket = places.astype(np.int64), summary.bucket_of(decisions)
        later = self._later(decisions, arms, bucket)
        revised = revisions.nonzero()[0]
        if len(revised):
            summary.last_event[0] = max(summary.last_event[0], ats.max())
            # Such a row changes its decision's score: add the new one, and take out the old.
            old, old_ats, values[revised], ats[revised] = self._rescore(rows[:, revised])
        if not self.settings.binary:
            summary.centre(values)
        summary.add_scores(Scores(bucket, arms, times, later, values, ats))
        if len(revised):
            its_place = (column[revised] for column in (bucket, arms, times, later))
            summary.add_scores(Scores(*its_place, old, old_ats), -1)  # type: ignore[call-arg]
            summary.raised += ((old == summary.default) & (ats[revised] > old_ats + 1)).sum()
            # Taking out a giant typo leaves nothing but rounding error of the rest.
            left = summary.cells[SQUARES, bucket[revised], arms[revised], 0]
            swamped = (old - summary.origin) ** 2 > 1e5 * left
            for spoiled in set(bucket[revised][swamped & (not self.settings.binary)].tolist()):
                summary.recount(spoiled, self._scores_in(spoiled, int(ids[-1])))
            values[revised] -= old
        if self.settings.policy.state_size:
            self._learn(arms, revisions == 0, values, allocations)

    def _rescore(self, rows: Floats) -> Floats:
        """The score and its time before each of these rows, and after."""
        decisions = rows[4].astype(np.int64).tolist()
        entries = lookup.entries(self.session, self.experiment, decisions)
        scores = []
        for decision, revision, time in zip(
            decisions, rows[1].tolist(), rows[6].tolist(), strict=True
        ):
            before, after = (
                scoring.score(
                    entries[decision][: int(revision) + more],
                    time + self.settings.window,
                    binary=self.settings.binary,
                )
                for more in (0, 1)
            )
            scores.append((before.value, before.at, after.value, after.at))
        return np.array(scores).T

    def _scores_in(self, bucket: int, reward_mark: int) -> Iterator[Scores]:
        after, upto = self.summary.span(bucket, self.upto.decision)
        marks = Marks(upto, reward_mark)
        for chunk in outcomes(self.database, self.experiment, self.settings, marks, after=after):
            known = ~np.isnan(chunk.reward)
            ids, arms = chunk.id[known].astype(float), chunk.arm[known]
            where = np.full(len(ids), bucket)
            value, at = chunk.reward[known], chunk.at[known]
            yield Scores(where, arms, chunk.time[known], self._later(ids, arms, where), value, at)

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
                ids, places, _ = tail.read_decisions(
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

    def _learn(self, arms: Ints, is_first: Floats, values: Floats, allocations: Floats) -> None:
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
