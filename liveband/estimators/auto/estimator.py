"""The default estimator."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.estimators.auto import changes, doubt, giants, level
from liveband.estimators.auto.cells import MOST, Cells, over_arms
from liveband.estimators.auto.comparison import Comparison
from liveband.estimators.auto.moves import Moves
from liveband.estimators.base import Estimator, in_reward_units
from liveband.estimators.sample_average import SampleAverage
from liveband.evidence import buckets
from liveband.evidence.arrays import Bools, Evidence, Floats, History, Ints

# So few decisions can prove no change.
_TOO_FEW = 2 * buckets.SMALLEST
# A steady history scores above this z² about one moment in 300. After a change, half of it is
# enough for the level: traffic has changed hands, and then plain means hide most of its move.
_MOVED = 16.0
# Copying some runs out of the arrays pays only if they are less than this share of all.
_FEW_RUNS = 0.5


@dataclass(frozen=True)
class Auto(Estimator):
    """The sample average while nothing moves, and else the present level plus each arm's gap.

    Once an arm differs from its own past (`moves`), the arms are compared within each bucket
    (`comparison`), which cancels whatever moved them all. The gaps rest on all history since they
    last changed (`changes`), and the shared level on recent rewards only (`level`). It also
    watches neglected arms (`doubt`) and discounts a lone giant reward (`giants`). It has nothing
    to tune, and ignores the scale and origin of numeric rewards.
    """

    name: ClassVar[str] = "auto"
    needs_buckets: ClassVar[bool] = True

    def evidence(self, history: History) -> Evidence:
        if history.decisions[0].sum() <= _TOO_FEW:
            return SampleAverage().evidence(history)
        sums = history.sums if history.binary else giants.tamed(history.sums)
        evidence = _believed(Cells.of(sums, history), history)
        evidence.mean = in_reward_units(evidence.mean, evidence.weight, history)
        if evidence.change is not None:
            recent = np.arange(sums.weight.shape[1], 0, -1) <= evidence.change[:, None]
            before = (history.decisions.sum(axis=2) * ~recent).sum(axis=1)
            evidence.change = np.where(evidence.change > 0, before, np.nan)
        return evidence


def _believed(cells: Cells, history: History, trust: Floats | None = None) -> Evidence:
    """The evidence from the origin, with `change` as the number of buckets since, or 0.

    If these cells follow a change, `trust` is that of the history before: see `Comparison`.
    """
    moves = Moves.of(cells.tails())
    counts, ages = moves.weight[0], over_arms(moves.weight)
    evidence = Evidence(moves.mean.T, counts.T, moves.variance.T, ages[0])
    enough = _MOVED if trust is None else _MOVED * (1 - trust / 2)
    level_moved = np.maximum.reduce(moves.shared()) > enough
    arm_moved, bucket, evidence.doubt = _by_plain_means(moves, ages, level_moved, history)
    (runs,) = (level_moved | arm_moved).nonzero()
    if not (len(runs) or np.count_nonzero(bucket)):
        return evidence

    patient, moved = history.doubt_steers and trust is None, np.zeros(counts.shape)
    trust = np.ones(len(bucket)) if trust is None else trust
    if len(runs):
        some, moves = cells.of_runs(runs), moves.of_runs(runs)
        fit = Comparison.of(some, moves, trust[runs])
        steps = level.steps(fit.level)
        found = changes.find(moves, fit, steps, patient=patient)
        bucket[runs] = np.where(found.bucket > 0, found.bucket, bucket[runs])
        moved[:, runs], trust[runs] = found.moved, fit.trust
        if len(held := np.flatnonzero(level_moved[runs] & (found.bucket == 0))):
            restated = _restated(some, moves, level.present(some, moves, fit, steps), history)
            _put(evidence, runs[held], restated, held)
        if evidence.doubt is not None:
            evidence.doubt[runs] = np.maximum(evidence.doubt[runs], found.doubt.T)
    if len(cut := np.flatnonzero(bucket)):
        recent = _believed(_after(cells.of_runs(cut), bucket[cut]), history, trust[cut])
        _note_change(recent, len(ages) - bucket[cut], moved.T[cut])
        # An arm that has not been served since keeps its estimate, and a trace of weight.
        unserved = (recent.weight <= 0) & (evidence.weight[cut] > 0)
        recent.mean = np.where(unserved, evidence.mean[cut], recent.mean)
        recent.weight = recent.weight + 1e-9 * unserved
        _put(evidence, cut, recent, np.arange(len(cut)))
    return evidence


def _by_plain_means(
    moves: Moves, ages: Floats, level_moved: Bools, history: History
) -> tuple[Bools, Ints, Floats | None]:
    """Whether an arm has moved, the bucket of a `Moves.handover`, and the doubt (runs, arms).

    Where the level has moved the comparisons say all that, so those runs can be passed over.
    """

    def of(moves: Moves, ages: Floats) -> tuple[Bools, Ints, Floats | None]:
        doubts = None
        if history.doubt_steers:
            doubts = doubt.overtaking(moves, moves.weight[0], ages, history.default).T
        return np.maximum.reduce(moves.scores()) > _MOVED, moves.handover(ages), doubts

    arms, count = moves.mean.shape
    (level_held,) = (~level_moved).nonzero()
    if len(level_held) > _FEW_RUNS * count:
        arm_moved, bucket, doubts = of(moves, ages)
        return arm_moved, bucket * ~level_moved, doubts
    arm_moved, bucket = np.zeros(count, dtype=bool), np.zeros(count, dtype=np.int64)
    doubts = np.zeros((arms, count)).T if history.doubt_steers else None
    if len(level_held):
        found = of(moves.of_runs(level_held), ages[:, level_held])
        arm_moved[level_held], bucket[level_held] = found[:2]
        if doubts is not None:
            doubts[level_held] = found[2]
    return arm_moved, bucket, doubts


def _restated(cells: Cells, moves: Moves, now: level.Present, history: History) -> Evidence:
    counts, ages = moves.weight[0], over_arms(moves.weight)
    evidence = Evidence(now.mean.T, now.weight.T, now.variance.T, ages[0])
    evidence.present_weight = now.present_weight.T
    if history.doubt_steers:
        moves = moves._replace(
            mean=now.mean, variance=now.variance, weight=now.weights, excess=now.excess
        )
        evidence.doubt = doubt.overtaking(moves, counts, ages, cells.default).T
    return evidence


def _note_change(recent: Evidence, age: Ints, moved: Floats) -> None:
    """Add the change that began these rewards, unless they hold a later one to report."""
    change = np.where(moved.any(axis=1), age, 0.0)
    if recent.change is not None and recent.moved is not None:
        moved = np.where(recent.change[:, None] > 0, recent.moved, moved)
        change = np.where(recent.change > 0, recent.change, change)
    recent.change, recent.moved, recent.restarted = change, moved, np.ones(len(age), dtype=bool)


def _after(cells: Cells, bucket: Ints) -> Cells:
    """The cells from each run's `bucket` on.

    The change may lie inside that bucket, and the more so as buckets merge. So an arm that had
    most of the traffic before loses its cell there, which could bring its old mean back.
    """
    runs = np.arange(len(bucket))
    kept = np.empty(cells.weight.shape, dtype=bool)
    kept[:] = np.arange(len(kept))[:, None, None] >= bucket
    before = cells.weight[bucket - 1, :, runs]
    kept[bucket, :, runs] = before <= MOST * before.sum(axis=1, keepdims=True)
    kept[-1] = True
    return cells.only(kept)


def _put(evidence: Evidence, rows: Ints, part: Evidence, chosen: Ints) -> None:
    """Replace some runs of the evidence by the `chosen` ones of another."""
    if evidence.present_weight is None:
        evidence.present_weight = evidence.weight.copy(order="K")
    if part.present_weight is None:
        part.present_weight = part.weight
    count, takes_all = len(evidence.memory), len(chosen) == len(part.memory)
    for name, values in part.by_run().items():
        if (whole := getattr(evidence, name)) is None:
            whole = np.zeros((count, *values.shape[1:]), values.dtype, order="F")
            setattr(evidence, name, whole)
        whole[slice(None) if len(rows) == count else rows] = values if takes_all else values[chosen]
