"""Find where the present steady stretch began.

Each bucket boundary is scored, for each arm, by the squared z statistic of the mean after it
against the mean before. The best boundary past the threshold cuts the history, and the search
repeats on what follows the cut (binary segmentation).
"""

import math
from typing import NamedTuple

import numpy as np

from liveband.estimators.auto.tails import Tails, row
from liveband.evidence.arrays import Floats, History, Ints, Sums

# A steady history scores above this about one moment in 300. Such a cut
# costs little, since it is undone as soon as the score falls back.
_FORGET = 16.0
# Once this share of decisions is awaited, proof is slow. If nearly all of them went to one arm,
# it pays to act on this much less.
_SLOW, _HASTE = 0.03, 6.0
# A reported change is logged for good, so it must be rare over a whole experiment.
_REPORT = 22.0
_TINY = 1e-300


class Cuts(NamedTuple):
    """Each has the shape (runs,). Bucket 0 stands for no cut."""

    latest: Ints  # the first bucket of the present stretch
    step: Floats  # how far the mean that caused that cut moved
    certain: Ints  # the latest cut that is sure enough to report
    moved: Floats  # (runs, arms), see `Evidence.moved`


def find(tails: Tails, history: History) -> Cuts | None:
    """None if no run shows a change."""
    runs = tails.weight.shape[2]
    whole = tails.at()
    by_arm = _scores(tails, whole, history.default)
    scores = _joint(by_arm)
    if scores.max() <= _FORGET - (0 if tails.unsettled is None else _HASTE):
        return None
    threshold = np.full(runs, _FORGET)
    if tails.unsettled is not None:
        threshold -= _HASTE * _urgency(history)
    cuts = Cuts(
        np.zeros(runs, np.int64),
        np.zeros(runs),
        np.zeros(runs, np.int64),
        np.zeros(whole.weight.shape).T,
    )
    searched, skipped = np.arange(runs), 0
    while True:
        best = np.maximum.reduce(scores)
        found = np.flatnonzero(best > threshold[searched])
        if not len(found):
            return cuts if cuts.latest.any() else None
        bucket = scores.argmax(axis=0)[found]
        arm = by_arm[bucket, :, found].argmax(axis=1)
        searched = searched[found]
        cuts.latest[searched] = bucket + skipped
        sure = searched[best[found] > _REPORT]
        cuts.certain[sure] = cuts.latest[sure]
        weight, total = tails.weight[bucket, arm, found], tails.total[bucket, arm, found]
        before = (whole.total[arm, found] - total) / (whole.weight[arm, found] - weight)
        cuts.step[searched] = total / weight - before
        cuts.moved[sure] = 0.0
        cuts.moved[sure, arm[best[found] > _REPORT]] = np.sign(cuts.step[sure])

        first = int(bucket.min())
        tails, bucket, skipped = tails.part(first, found), bucket - first, skipped + first
        whole = tails.at(bucket)
        by_arm = _scores(tails, whole, history.default, bucket)
        scores = _joint(by_arm)


def _urgency(history: History) -> Floats:
    """From 0 to 1, shape (runs,)."""
    awaited = (history.decisions - history.sums.weight).sum(axis=1)
    staked = 2 * awaited.max(axis=1) - awaited.sum(axis=1)
    staked *= staked > 0.6 * awaited.sum(axis=1)
    urgency: Floats = np.clip(staked / (_SLOW * history.decisions.sum(axis=(1, 2))), 0.0, 1.0)
    return urgency


def _joint(by_arm: Floats) -> Floats:
    """Each boundary's score, shape (buckets, runs): what its arms show beyond chance, summed."""
    arms = by_arm.shape[1]
    chance = 2 * math.log(arms)
    scores: Floats = np.add.reduce(by_arm.clip(chance, np.inf), axis=1) - arms * chance
    return scores


def _scores(tails: Tails, whole: Sums, default: float, start: Ints | None = None) -> Floats:
    """z² at each boundary of the stretch that begins at `start` and sums to `whole`.

    A third of the variance is taken from the rewards on each side, as in Bernstein's bound. So a
    few conversions, or one large order, cannot pass for a change as they would under a normal law.
    """
    inverse = 1 / (whole.weight + _TINY)
    mean = whole.total * inverse
    variance = np.maximum(whole.squares * inverse - mean * mean, 0.0)
    excess = tails.total - mean * tails.weight
    before = 1 - tails.weight * inverse
    if start is not None:
        inside = np.arange(len(before))[:, None, None] > start
        excess *= inside
        before *= inside
    # How far the squared deviations after the boundary exceed their expectation.
    if tails.squares is None:
        spread = excess * (2 / 3 - 4 / 3 * mean)
    else:
        spread = tails.squares - (whole.squares * inverse) * tails.weight
        spread -= 2 * mean * excess
        spread *= 2 / 3
    spread *= before - 0.5
    usual = before * tails.weight
    usual *= variance
    spread += usual
    if tails.unsettled is not None:
        np.maximum(spread, 2 / 3 * usual, out=spread)  # holds by itself for whole weights
        earlier = np.maximum(row(tails.unsettled, start) - tails.unsettled, 0.0)
        unsettled = before * before * tails.unsettled + (1 - before) ** 2 * earlier
        lift = np.abs(mean - default)
        # The first conversions of a young cell are rare events, however high the final rate.
        young = tails.unsettled / (tails.unsettled + tails.weight + _TINY)
        spread += lift * (unsettled * lift + young * np.abs(excess))
    # Rewards that never vary differ by rounding alone.
    spread += 1e-13 * np.abs(whole.squares) + _TINY
    excess *= excess
    excess /= spread
    return excess
