"""Decide whether the gaps between arms have changed, and when.

They have if the comparisons since some bucket differ from those before it. But while the leader
has nearly all the traffic there are few comparisons, and its fall looks just like a fall of all
arms. So a fall that would cost it the lead is suspect, unless the level is known to swing that
far. The other arms then get traffic until their rewards show whether they have fallen too.

Scores are z², or twice the logarithm of some odds, which has the same scale.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from liveband.estimators.auto.cells import MOST, TINY, over_arms, over_buckets, since
from liveband.estimators.auto.comparison import LEAST_SPREAD, Comparison
from liveband.estimators.auto.moves import Moves, by_chance
from liveband.estimators.auto.shifts import Shifts
from liveband.evidence.arrays import Bools, Floats, Ints

# Comparisons that differ this much have changed. A false cut is undone when the score falls back.
_FORGET = 20.0
_REPORT = 26.0  # a reported change is logged for good, so it must be rare over a whole experiment
_MOVED = 14.0  # an arm that differs this much from its past has as likely moved as not
_CLEAR_STEP = 12.0  # a steady level seldom shows a step this large
_CLEAR = 9.0  # the comparisons say clearly that an arm moved alone, or with the others
# Before they speak, the score that it moved alone: if it has lost its lead, and otherwise.
_SUSPECT, _HARMLESS = 4.0, -6.0
_RECORD = 6.0  # the most that earlier moves, shared by all arms, count against a new one
_PROVEN = 4.0  # where doubt can fetch the comparisons, nothing is forgotten below this score
_MOST_DOUBT = 10.0  # an arm in doubt gets at most this many times the leader's traffic
_ONSET = 4  # a move may have begun this many buckets before it shows best


class Changes(NamedTuple):
    bucket: Ints  # (runs,), the first one after the change, or 0
    moved: Floats  # (arms, runs), see `Evidence.moved`; all 0 unless sure enough to report
    doubt: Floats  # (arms, runs), from a suspect fall of the leader


class _Events(NamedTuple):
    """Some moves, each of one arm at one boundary of one run. The arrays are flat."""

    cell: tuple[Ints, Ints, Ints]
    size: Floats
    of_leader: Bools  # whether the arm had most of the traffic when it moved


def find(moves: Moves, fit: Comparison, steps: Floats, *, patient: bool) -> Changes:
    """`steps` are the level's. Unless `patient`, a suspect fall counts as a change at once."""
    buckets, arms, count = moves.weight.shape
    runs, order = np.arange(count), np.arange(buckets)[:, None]
    shifts = Shifts.of(moves, fit)
    shifted = shifts.excess * shifts.excess / shifts.noise
    gap_score = np.maximum.reduce(shifted, axis=1) - by_chance(arms - 1)
    surprise = moves.excess * moves.excess
    surprise /= moves.noise + _swings(fit)[:, None] * moves.information * moves.information
    move_score = np.maximum.reduce(surprise, axis=1) - by_chance(arms)

    # Only where a move began: a later boundary would miss the comparisons that it prompted.
    began = ((steps > 0) | (order == move_score.argmax(axis=0))) & (move_score > _MOVED / 2)
    events = _events(moves, surprise, began)
    alone, odds = np.zeros((2, buckets, count))
    alone[began], lost_lead = _moved_alone(moves, fit, shifts, events)
    odds[began] = np.minimum(move_score[began] - _MOVED, np.where(lost_lead, _SUSPECT, _HARMLESS))
    odds += alone + fit.trust * np.clip(alone.cumsum(axis=0) - alone, -_RECORD, 0.0)

    changed = (began & (odds > _PROVEN * patient * fit.trust)) | (gap_score > _FORGET)
    chosen = np.where(changed, gap_score + move_score, -np.inf).argmax(axis=0)
    # Where the gaps have not held through past moves, each move is a change.
    distrusted = (steps > _CLEAR_STEP) & (fit.trust == 0) & (alone > -_CLEAR)
    chosen = np.maximum(chosen, np.maximum.reduce(distrusted * order))

    moved = np.zeros((arms, count))
    at = chosen, runs
    behind, needed = _behind(moves, fit, shifts, events), np.full((buckets, count), _CLEAR)
    # The other arms' past may be little known. Then it is enough that one is now clearly ahead.
    needed[began] = np.where(behind.max(axis=1) > _CLEAR**0.5, _CLEAR / 3, _CLEAR)
    sure = (gap_score[at] > _REPORT) | ((move_score[at] > _REPORT) & (alone[at] > needed[at]))
    if sure.any():
        # Of two arms, each has shifted against the other; the one that left its past is named.
        signed = np.copysign(np.sqrt(shifted[chosen, :, runs]), shifts.excess[chosen, :, runs])
        signed += np.copysign(np.sqrt(surprise[chosen, :, runs]), moves.excess[chosen, :, runs])
        arm = np.abs(signed).argmax(axis=1)
        moved[arm, runs] = np.sign(signed[runs, arm]) * sure

    # The chance that it moved alone is squared, since a cycle raises a slight suspicion every day.
    chances = special.ndtr(behind) * special.expit(odds[began, None] / 2) ** 2
    doubt = np.zeros((arms, count))
    np.maximum.at(doubt.T, events.cell[2], chances / (1 - chances + chances / _MOST_DOUBT))
    return Changes(chosen, moved, doubt * (chosen == 0))


def _swings(fit: Comparison) -> Floats:
    """The variance of the level's swings before each boundary, on the side where it is now.

    So a past sale does not excuse a fall below the usual level.
    """
    sizes, totals = fit.level.weight[:, 0], fit.level.total[:, 0]
    excess = totals - sizes * over_buckets(totals) / over_buckets(sizes)
    level = excess / (sizes + TINY)
    # From -1 for a jump wholly below the mean, to 1 for one wholly above it.
    side = (level[1:] + level[:-1]) / (np.abs(level[1:]) + np.abs(level[:-1]) + TINY)
    above, below = ((fit.jumps * (1 + s * side) ** 2).cumsum(axis=0)[:-_ONSET] for s in (1, -1))
    swings = np.zeros(sizes.shape)
    swings[_ONSET + 1 :] = np.where(since(excess)[_ONSET + 1 :] > 0, above, below)
    return swings * fit.trust


def _events(moves: Moves, surprise: Floats, began: Bools) -> _Events:
    bucket, run = np.nonzero(began)
    arm = surprise[bucket, :, run].argmax(axis=1)
    cell = bucket, arm, run
    after = moves.weight[bucket, :, run]
    counts = moves.weight[[np.zeros_like(bucket), bucket - 1], :, run] - after
    counts = np.concatenate([counts, after[None]])
    ever, lately, since_then = counts[:, np.arange(len(arm)), arm] / (counts.sum(axis=2) + TINY)
    # It may have won the traffic just then, as when a warm-up ends.
    led = (np.maximum(ever, lately) > MOST) | ((since_then > MOST) & (ever > MOST / after.shape[1]))
    return _Events(cell, moves.excess[cell] / (moves.information[cell] + 1e-9), led)


def _moved_alone(
    moves: Moves, fit: Comparison, shifts: Shifts, events: _Events
) -> tuple[Floats, Bools]:
    """The score of "the arm moved alone" against "all arms moved with it", by the comparisons.

    Also whether, if it did, it has lost the lead to its nearest rival.
    """
    bucket, arm, run = cell = events.cell
    sizes = fit.level.weight[:, 0]
    counts, spreads = since(sizes), since(sizes * fit.spread)
    count, spread = counts[bucket, run], spreads[bucket, run]
    before = np.maximum((spreads[0, run] - spread) / (counts[0, run] - count + 1e-9), LEAST_SPREAD)
    after = np.maximum(spread / (count + 1e-9), LEAST_SPREAD)

    overlap, excess, information = shifts.overlap[0], shifts.excess[cell], shifts.information[cell]
    weighted = overlap * fit.gap
    lead = fit.gap - (over_arms(weighted) - weighted) / (over_arms(overlap) - overlap + 1e-9)
    old_lead = lead[arm, run] - excess / (overlap[arm, run] - shifts.overlap[cell] + 1e-6)
    shift = (old_lead * before + events.size) / after - old_lead
    score = (2 * excess - information * shift) * shift * information / shifts.noise[cell]

    distance = np.abs(fit.gap.T[run] - fit.gap[arm, run, None])
    rivals = (moves.weight[0, :, run] > 0) & (np.arange(len(lead)) != arm[:, None])
    nearest = distance.min(axis=1, where=rivals, initial=np.inf)
    return score, events.of_leader & (-events.size * np.sign(old_lead) > nearest * before)


def _behind(moves: Moves, fit: Comparison, shifts: Shifts, events: _Events) -> Floats:
    """The z by which a leader that moved alone now trails each arm; (events, arms)."""
    bucket, arm, run = events.cell
    leader = np.arange(len(arm)), arm
    # Any arm may have moved about as far, so its old mean is worth only a few rewards.
    variance = moves.variance[arm, run, None] + TINY
    weight = moves.weight[bucket, :, run] + variance / (events.size**2 + TINY)[:, None]
    mean = moves.mean.T[run] + moves.excess[bucket, :, run] / weight
    error = np.sqrt(variance / weight + variance / weight[leader][:, None])
    behind = (mean[leader][:, None] - mean) * np.sign(events.size)[:, None] / error
    # Plain means mislead if the level has swung since, so the comparisons have the last word.
    overlap = shifts.overlap[bucket, :, run] + 1e-9
    gaps = fit.gap.T[run] - fit.gap[arm, run, None] + shifts.excess[bucket, :, run] / overlap
    compared = -gaps * np.sign(events.size)[:, None] * np.sqrt(overlap / variance)
    behind = np.minimum(behind, np.where(compared < -1, 2 * (compared + 1), np.inf))
    behind[leader] = behind[~events.of_leader] = -np.inf
    return np.asarray(behind, dtype=float)
