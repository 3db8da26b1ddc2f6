"""What an experiment has gained over a baseline, for `Experiment.gain` and the report alike."""

from collections.abc import Sequence

import numpy as np

from liveband.analysis.stretches import Piece, pieces
from liveband.config.lineup import Config
from liveband.evidence.arrays import Floats, Ints
from liveband.inference.offpolicy.gain import EQUAL, GainSums
from liveband.results import Baseline, Gain, Problem
from liveband.serving.ledger import Ledger
from liveband.serving.snapshot import Snapshot
from liveband.store import catalog

# With less than this, an arm's reward can hardly be measured.
_LEAST_CHANCE = 1e-6
# A change takes a second to reach every process, and hosts' clocks differ.
_SETTLING = 5.0
# Decisions wait until every arm has had this share of its rewards: scaling up fewer is all noise.
_LEAST_ARRIVED = 0.25


def gain(ledger: Ledger, vs: Baseline, problems: Sequence[Problem]) -> Gain:
    snapshot = ledger.snapshot()
    tally = GainTally(ledger, snapshot)
    for piece in pieces(ledger, snapshot):
        tally.add(piece)
    return tally.result(vs, problems)


class GainTally:
    """Picks the decisions that can speak, and allows for rewards that are still on their way."""

    def __init__(self, ledger: Ledger, snapshot: Snapshot) -> None:
        self._name, self._snapshot, self._settings = ledger.name, snapshot, snapshot.config.settings
        self._sign = -1.0 if self._settings.goal == "min" else 1.0
        self._arms = ledger.view.names
        history, settings = snapshot.history, self._settings
        known, decided = history.sums.weight[0], history.decisions[0]
        level = snapshot.summary.origin + history.sums.total.sum() / max(known.sum(), 1)
        self.sums, self._unexplored = GainSums(len(settings.arms), self._sign * level), 0
        # For each bucket and arm, the share of its rewards that the estimates take to be in.
        self._arrived = np.divide(known, decided, out=np.ones_like(known), where=decided > 0)
        # By arm: the decisions used, and what was credited to them ahead of its arrival.
        (self._used, self._credited), self._newest = np.zeros((2, len(settings.arms))), -np.inf
        with ledger.database.read() as session:
            dated = catalog.versions(session, ledger.id)
        self._changed = np.maximum.accumulate([time for time, _ in dated])
        self._needed = np.array([_arms_needed(Config.from_json(text)) for _, text in dated])

    def add(self, piece: Piece) -> None:
        rewards = self._eventual(piece)
        given_a_chance = (piece.chances >= _LEAST_CHANCE).sum(axis=1)
        explored = given_a_chance[piece.row] >= self._needed_at(piece.time)
        self._unexplored += int((piece.allocated & ~explored).sum())
        used = piece.allocated & explored & ~np.isnan(rewards)
        self.sums.add(piece.chances, piece.row[used], piece.arm[used], self._sign * rewards[used])
        so_far = np.nan_to_num(piece.reward, nan=self._settings.default_reward or 0)
        np.add.at(self._credited, piece.arm[used], (rewards - so_far)[used])
        np.add.at(self._used, piece.arm[used], 1)
        self._newest = piece.time[used].max(initial=self._newest)

    def result(self, vs: Baseline, problems: Sequence[Problem]) -> Gain:
        sums, settings, baseline = self.sums, self._settings, EQUAL if vs == "equal" else 0
        baseline, found = sums.over_best() if vs == "best" else (baseline, sums.over(baseline))
        reason, low, high = self._obstacle(baseline, problems), found.low, found.high
        if not reason:
            doubt = sum(abs(sums.moved_by(baseline, each)) for each in self._doubts())
            low, high = low - doubt, high + doubt
        unnamed = baseline == EQUAL or (vs == "best" and reason is not None)
        return Gain(
            name=self._name,
            vs=vs,
            arm=None if unnamed else self._arms[baseline],
            total=None if reason else found.total,
            per_decision=None if reason else found.total / sums.decisions,
            interval=None if reason else (low, high),
            decisions=sums.decisions,
            left_out=self._snapshot.count - sums.decisions,
            reason=reason,
            reward_kind=settings.rewards,
            goal=settings.goal,
        )

    def _obstacle(self, baseline: int, problems: Sequence[Problem]) -> str | None:
        if any(problem.kind == "ratio" for problem in problems):
            return "Withheld: the decisions do not fit their chances."
        if self._unexplored > self.sums.decisions:
            return (
                "It cannot be estimated: the policy mostly gave some arms no chance, so the log "
                "does not show what they would have earned. A floor, such as "
                "configure(floor=0.01), keeps it known."
            )
        if not (self.sums.informed or self.sums.always_was(baseline)):
            return "Too few outcomes with logged chances so far to estimate it."
        return None

    def _eventual(self, piece: Piece) -> Floats:
        """Values whose mean is what the decisions will earn in the end. NaN leaves one out."""
        snapshot, default = self._snapshot, self._settings.default_reward
        if default is None:
            return piece.reward
        silent = np.isnan(piece.reward)
        if not snapshot.reports_only_conversions:
            lapsed = piece.time + self._settings.window <= snapshot.known_through
            return np.where(silent & lapsed, default, piece.reward)
        # Where half of an arm's conversions are in, each stands for two.
        arrived = self._arrived[snapshot.summary.bucket_of(piece.id.astype(float))]
        own = np.maximum(arrived[np.arange(len(arrived)), piece.arm], _LEAST_ARRIVED)
        scaled = default + np.where(silent, 0.0, piece.reward - default) / own
        young = ((arrived < _LEAST_ARRIVED) & (piece.chances[piece.row] > 0)).any(axis=1)
        return np.where(young, np.nan, scaled)

    def _doubts(self) -> tuple[Floats, ...]:
        """For each arm: how far that credit is from what the delay model expects, and its error.

        The model adds refunds, repeat orders and conversions slower than the experiment is old,
        and knows no drift. Neither is sure, so the interval is widened by both.
        """
        delay = self._snapshot.delay
        if not self._snapshot.reports_only_conversions:
            return ()  # decisions that await a report are left out
        (expected,), (error,) = delay.outstanding(delay.heard_until - self._newest)
        return expected - self._credited / np.maximum(self._used, 1), 2 * error

    def _needed_at(self, times: Floats) -> Ints:
        """Close to a change, either side of it may have been in force."""
        before, after = (
            self._needed[self._changed[1:].searchsorted(times + shift)]
            for shift in (-_SETTLING, _SETTLING)
        )
        return np.minimum(before, after)  # type: ignore[no-any-return]


def _arms_needed(config: Config) -> int:
    """How many arms must have a chance, if none is starved.

    Under a floor, an arm without a chance was not on offer, whatever the configuration says.
    """
    floored = config.settings.floor_in_force >= _LEAST_CHANCE * len(config.active)
    return 1 if floored else len(config.active)
