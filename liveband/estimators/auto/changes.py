"""Decide whether the gaps between arms have changed, and when.

They have if the comparisons since some bucket differ from those before it. But while one arm has
nearly all the traffic there are few comparisons, and its fall looks just like a fall of all arms.
So a fall that would cost it the lead counts as its own, unless the level is known to swing that
far. The other arms then get traffic, and if they have fallen too, the history comes back.
"""

from typing import NamedTuple

import numpy as np

from liveband.estimators.auto.cells import TINY, over_arms, over_buckets, since
from liveband.estimators.auto.comparison import Comparison
from liveband.estimators.auto.moves import Moves, by_chance
from liveband.evidence.arrays import Bools, Floats, Ints

# Scores are z², or twice a log likelihood ratio, which has the same scale.
_FORGET = 20.0  # comparisons that differ this much have changed
_REPORT = 26.0  # a reported change is logged for good, so it must be rare over a whole experiment
_MOVED = 14.0  # an arm that differs this much from its past has moved
_DISTRUSTED = 16.0
_ALONE = 9.0  # and is reported if the comparisons say this clearly that it moved alone
# Until they speak, it moved alone with these scores: if it has closed the gap, and if not.
_SUSPECT, _HARMLESS = 4.0, -6.0
_CLOSED = 1.0  # how much of the gap
_RECORD = 6.0  # the most that earlier moves, shared by all arms, count against a new one
_ONSET = 4  # a move may have begun this many buckets before it shows best
_FAMILIAR = 4.0  # one side of a cycle shows only about a quarter of its swings


class Changes(NamedTuple):
    bucket: Ints  # (runs,), the first one after the change, or 0
    moved: Floats  # (arms, runs), see `Evidence.moved`; all 0 unless sure enough to report


class _Shifts(NamedTuple):
    """As in `Moves`, but of each arm against the others."""

    excess: Floats
    noise: Floats
    information: Floats
    overlap: Floats  # since each bucket began


def find(moves: Moves, fit: Comparison, steps: Floats) -> Changes:
    """`steps` are those of the level."""
    buckets, arms, count = moves.weight.shape
    runs, order = np.arange(count), np.arange(buckets)[:, None]
    shifts = _shifts(moves, fit)
    shifted = shifts.excess * shifts.excess / shifts.noise
    gap_score = np.maximum.reduce(shifted, axis=1) - by_chance(arms - 1)
    surprise = moves.excess * moves.excess
    surprise /= moves.noise + _swings(fit)[:, None] * moves.information * moves.information
    move_score = np.maximum.reduce(surprise, axis=1) - by_chance(arms)

    # Only where a move began: a later boundary would miss the comparisons that it prompted.
    began = ((steps > 0) | (order == move_score.argmax(axis=0))) & (move_score > _MOVED / 2)
    bucket, run = np.nonzero(began)
    cell = bucket, surprise[bucket, :, run].argmax(axis=1), run
    alone, odds = np.zeros((2, buckets, count))
    alone[began], closed = _moved_alone(moves, fit, shifts, cell, _sides(fit))
    prior = np.where(closed, _SUSPECT, _HARMLESS)
    odds[began] = np.minimum(move_score[began] - _MOVED, prior)
    odds += alone + fit.trust * np.clip(alone.cumsum(axis=0) - alone, -_RECORD, 0.0)

    changed = (began & (odds > 0)) | (gap_score > _FORGET)
    chosen = (changed * (gap_score + move_score + 1e3)).argmax(axis=0)
    # Where the gaps have not held through past moves, each move is a change.
    distrusted = (steps > _DISTRUSTED) & (fit.trust == 0) & (alone > -_ALONE)
    chosen = np.maximum(chosen, np.maximum.reduce(distrusted * order))

    at = chosen, runs
    sure = (gap_score[at] > _REPORT) | ((move_score[at] > _REPORT) & (alone[at] > _ALONE))
    signed = np.copysign(np.sqrt(shifted[chosen, :, runs]), shifts.excess[chosen, :, runs])
    signed += np.copysign(np.sqrt(surprise[chosen, :, runs]), moves.excess[chosen, :, runs])
    arm, moved = np.abs(signed).argmax(axis=1), np.zeros((arms, count))
    moved[arm, runs] = np.sign(signed[runs, arm]) * sure
    return Changes(chosen, moved)


def _shifts(moves: Moves, fit: Comparison) -> _Shifts:
    overlap, excess = since(fit.overlap), since(fit.residual)
    after = overlap / (overlap[0] + TINY)
    excess -= after * excess[0]
    information = overlap - overlap * after
    # The noise of one reward, as `Moves` has it, less the part that was only the level moving.
    own = moves.noise / (np.abs(moves.information) + 1e-9)
    own *= np.minimum(2 * fit.variance / (moves.variance + TINY * TINY), 1.0)
    typical = over_arms(fit.variance * overlap[0]) / (over_arms(overlap[0]) + TINY)
    rounding = over_arms(moves.noise[0])  # at the first boundary there is no other noise
    np.maximum(own, typical / 2, out=own)
    noise = own * information
    others = over_arms(noise)[:, None] - noise
    others /= over_arms(information)[:, None] - information + 1e-9
    # A comparison's noise comes mostly from the side with fewer rewards.
    own -= others
    own *= 1 - moves.weight / (over_arms(moves.weight) + TINY)[:, None]
    own += others
    return _Shifts(excess, np.abs(own * information) + rounding, information, overlap)


def _sides(fit: Comparison) -> Floats:
    """The mean spread before and after each boundary; (2, buckets, runs)."""
    sizes = fit.level.weight[:, 0]
    counts, sums = since(sizes), since(sizes * fit.spread)
    sides = (sums[0] - sums) / (counts[0] - counts + 1e-9), sums / (counts + 1e-9)
    return np.maximum(sides, 0.02)


def _swings(fit: Comparison) -> Floats:
    """The variance of the level's swings before each boundary, on the side where it is now.

    So a past sale does not excuse a fall below the usual level.
    """
    sizes, totals = fit.level.weight[:, 0], fit.level.total[:, 0]
    excess = totals - sizes * over_buckets(totals) / over_buckets(sizes)
    level = excess / (sizes + TINY)
    # From -1 for a jump wholly below the mean, to 1 for one wholly above it.
    side = (level[1:] + level[:-1]) / (np.abs(level[1:]) + np.abs(level[:-1]) + TINY)
    above, below = ((fit.jumps * (1 + sign * side) ** 2).cumsum(axis=0) for sign in (1, -1))
    swings = np.zeros(sizes.shape)
    swings[_ONSET + 1 :] = np.where(
        since(excess)[_ONSET + 1 :] > 0, above[:-_ONSET], below[:-_ONSET]
    )
    return swings * (fit.trust * _FAMILIAR / 4)


def _moved_alone(
    moves: Moves, fit: Comparison, shifts: _Shifts, cell: tuple[Ints, Ints, Ints], stretch: Floats
) -> tuple[Floats, Bools]:
    """For some moves: the score of "the arm moved alone" against "all arms moved with it", and
    whether it would then have closed the gap between the leader and its nearest rival."""
    bucket, arm, run = cell
    overlap, (before, after) = shifts.overlap[0], stretch[:, bucket, run]
    excess, information = shifts.excess[cell], shifts.information[cell]
    others = (over_arms(overlap * fit.gap) - overlap * fit.gap) / (
        over_arms(overlap) - overlap + 1e-9
    )
    gap = (fit.gap - others)[arm, run] - excess / (overlap[arm, run] - shifts.overlap[cell] + 1e-6)
    move = moves.excess[cell] / (moves.information[cell] + 1e-9)
    shift = (gap * before + move) / after - gap
    score = (2 * excess - information * shift) * shift * information / shifts.noise[cell]

    leader = moves.weight[0].argmax(axis=0), np.arange(overlap.shape[1])
    distance = np.where(moves.weight[0] > 0, np.abs(fit.gap - fit.gap[leader]), np.inf)
    distance[leader] = np.inf
    nearest = np.minimum.reduce(distance)[run]
    return score, -move * np.sign(gap) > _CLOSED * nearest * before
