"""The default estimator."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from liveband.estimators.auto import changes, doubt, giants, level
from liveband.estimators.auto.cells import Cells, over_arms
from liveband.estimators.auto.comparison import Comparison
from liveband.estimators.auto.moves import Moves
from liveband.estimators.base import Estimator, in_reward_units
from liveband.estimators.sample_average import SampleAverage
from liveband.evidence import buckets
from liveband.evidence.arrays import Evidence, Floats, History, Ints

# So few decisions can prove no change.
_TOO_FEW = 2 * buckets.SMALLEST
# A steady history scores above these z² about one moment in 300: by arm, and all arms together.
_ARM_MOVED, _LEVEL_MOVED = 16.0, 16.0
_MOST_OF_BUCKET = 0.75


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
        evidence = _believed(Cells.of(sums, history), history, np.ones(len(sums.weight)))
        evidence.mean = in_reward_units(evidence.mean, evidence.weight, history)
        if evidence.change is not None:
            recent = np.arange(sums.weight.shape[1], 0, -1) <= evidence.change[:, None]
            before = (history.decisions.sum(axis=2) * ~recent).sum(axis=1)
            evidence.change = np.where(evidence.change > 0, before, np.nan)
        return evidence


def _believed(cells: Cells, history: History, trust: Floats) -> Evidence:
    """The evidence from the origin, with `change` as the number of buckets since, or 0."""
    moves = Moves.of(cells)
    weight, ages = moves.weight[0], over_arms(moves.weight)
    evidence = Evidence(moves.mean.T, weight.T, moves.variance.T, ages[0])
    if history.wants_doubt:
        evidence.doubt = doubt.overtaking(moves, ages, cells.default).T
    level_moved = np.maximum.reduce(moves.shared()) > _LEVEL_MOVED
    runs = np.flatnonzero(level_moved | (np.maximum.reduce(moves.scores()) > _ARM_MOVED))
    if not len(runs):
        return evidence

    cells, moves = cells.of_runs(runs), moves.of_runs(runs)
    fit = Comparison.of(cells, moves, trust[runs])
    steps = level.steps(fit.level)
    found = changes.find(moves, fit, steps)
    parts = []
    if len(held := np.flatnonzero(level_moved[runs] & (found.bucket == 0))):
        now = level.present(cells, fit, steps)
        restated = Evidence(now.mean.T, now.weight.T, now.variance.T, ages[0, runs])
        restated.present_weight = now.present_weight.T
        if history.wants_doubt:
            moves = moves._replace(
                mean=now.mean, variance=now.variance, weight=now.weights, excess=now.excess
            )
            restated.doubt = doubt.overtaking(
                moves, ages[:, runs], cells.default, weight[:, runs]
            ).T
        parts.append((runs[held], held, restated))
    if len(cut := np.flatnonzero(found.bucket)):
        bucket, moved = found.bucket[cut], found.moved.T[cut]
        recent = _believed(_after(cells.of_runs(cut), bucket), history, fit.trust[cut])
        change = np.where(moved.any(axis=1), len(cells.weight) - bucket, 0.0)
        if recent.change is not None and recent.moved is not None:
            moved = np.where(recent.change[:, None] > 0, recent.moved, moved)
            change = np.where(recent.change > 0, recent.change, change)
        recent.change, recent.moved, recent.restarted = change, moved, bucket > 0
        # An arm that has not been served since keeps its estimate, and a trace of weight.
        unserved = (recent.weight <= 0) & (evidence.weight[runs[cut]] > 0)
        recent.mean = np.where(unserved, evidence.mean[runs[cut]], recent.mean)
        recent.weight = recent.weight + 1e-9 * unserved
        parts.append((runs[cut], np.arange(len(cut)), recent))
    for rows, chosen, part in parts:
        _put(evidence, rows, part, chosen)
    return evidence


def _after(cells: Cells, bucket: Ints) -> Cells:
    """The cells from each run's `bucket` on.

    The change may lie inside that bucket, and the more so as buckets merge. So an arm that had
    most of the traffic before loses its cell there, which could bring its old mean back.
    """
    runs = np.arange(len(bucket))
    kept = np.empty(cells.weight.shape, dtype=bool)
    kept[:] = np.arange(len(kept))[:, None, None] >= bucket
    before = cells.weight[bucket - 1, :, runs]
    kept[bucket, :, runs] = before <= _MOST_OF_BUCKET * before.sum(axis=1, keepdims=True)
    kept[-1] = True
    return cells.only(kept)


def _put(evidence: Evidence, rows: Ints, part: Evidence, chosen: Ints) -> None:
    """Replace some runs of the evidence by the `chosen` ones of another."""
    if evidence.present_weight is None:
        evidence.present_weight = evidence.weight.copy()
    if part.present_weight is None:
        part.present_weight = part.weight
    for name in _BY_RUN:
        if (values := getattr(part, name)) is not None:
            if getattr(evidence, name) is None:
                shape = (len(evidence.memory), *values.shape[1:])
                setattr(evidence, name, np.zeros(shape, values.dtype))
            getattr(evidence, name)[rows] = values[chosen]


_BY_RUN = (
    *("mean", "weight", "variance", "memory", "present_weight"),
    *("change", "moved", "doubt", "restarted"),
)
