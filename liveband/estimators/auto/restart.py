"""Estimates after a change: recent rewards, and as much of the old gaps as seems to hold.

When a weekend lifts every arm, the gaps between arms are as good as ever. When a winner wears
out, they are worthless. Gaps are measured against the leader within each bucket (the weights
are Mantel and Haenszel's), and a Bayes factor weighs "gaps hold" against "gaps move", from the
present change and from how they stood up to earlier ones.

Arrays are (buckets, arms, runs), or (arms, runs).
"""

import numpy as np
from scipy.special import expit

from liveband.estimators.auto.tails import Stretch, Tails
from liveband.estimators.base import moments
from liveband.evidence.arrays import Floats, Ints, Sums

_AWAY = 4.0  # prior log odds that a gap holds if the leader moved away from the arm; else even
_MOST_TRUST = 5.0  # no track record outweighs log odds this large in an arm's own rewards
# If gaps move, their variance is this many times that of the levels,
_PAST_MOVES = 4.0
# and a change adds this many times its own square.
_NEXT_MOVE = 2.0
_TINY = 1e-30


def level(tails: Tails, stretch: Stretch) -> Floats:
    """The leader's mean, with weights that rise from 0 at the change: it may still be going on."""
    run = np.arange(len(stretch.leader))
    weight, total = (
        np.einsum("br,br->r", values[:, stretch.leader, run], stretch.widths)
        for values in (tails.weight, tails.total)
    )
    mean: Floats = total / (weight + _TINY)
    return mean


def estimates(
    old: Sums, recent: Sums, leader: Ints, level: Floats, step: Floats
) -> tuple[Floats, Floats, Floats]:
    """The mean, weight and variance of each arm.

    `old` holds the cells before the change, and `recent` the sums since. `level` is the leader's
    present mean, and `step` the size of the change.
    """
    runs = np.arange(len(leader))
    others = np.arange(len(recent.weight))[:, None] != leader
    mean, variance = moments(*recent)
    rates = old.total / (old.weight + _TINY)
    explained = rates * old.total
    old_weight = old.weight.sum(axis=0)
    old_mean = old.total.sum(axis=0) / (old_weight + _TINY)
    cells = np.minimum(old.weight, 1.0).sum(axis=0)

    # The variance of a reward within a cell, and of the levels between cells in units of that.
    within = np.maximum(old.squares - explained, 0.0).sum(axis=0) + variance * recent.weight
    freedom = (old_weight - cells + recent.weight).sum(axis=0)
    noise = within.sum(axis=0) / freedom + 1e-12 * step * step
    between = (explained.sum(axis=0) - old_mean * old_mean * old_weight) / noise - cells
    swings = np.maximum(between.sum(axis=0), 0.0) / old_weight.sum(axis=0)

    overlap = _overlap(old.weight, old.weight[:, leader, runs][:, None])
    overlap *= others
    rates -= rates[:, leader, runs][:, None]
    gap, gap_weight, record = _track_record(rates, overlap, noise, swings)

    move = _NEXT_MOVE * step * step / noise
    led = recent.weight[leader, runs]
    both = _overlap(gap_weight, _overlap(recent.weight, led))
    misfit = (mean - mean[leader, runs] - gap) ** 2 * both / noise
    own = _log_odds_of_moving(misfit, both * move)
    # A leader that has moved away from an arm gives less reason to try that arm afresh.
    prior = -_AWAY * (gap * (level - old_mean[leader, runs]) < 0)
    rest = np.maximum(prior + record + own.sum(axis=0) - own, -_MOST_TRUST)
    trust = expit(-(own + rest)) * (gap_weight > 1)

    carried = trust * gap_weight / (1 + gap_weight * (1 - trust) * move)
    # A gap says no more about an arm's level than is known of the leader's. An arm that has not
    # been served since the change keeps a trace of weight, and with it an estimate.
    carried = np.minimum(carried, led) + 1e-9 * (old_weight > 0)
    expected = old_mean + trust * (level + gap - old_mean)
    weight = recent.weight + carried
    share = carried / (weight + _TINY)
    mean = np.where(others, mean + share * (expected - mean), level)
    return mean, weight, variance + share * (noise - variance)


def _track_record(
    gaps: Floats, overlap: Floats, noise: Floats, swings: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each arm's old gap and its weight, and the log Bayes factor that old gaps moved."""
    weight = overlap.sum(axis=0) + _TINY
    gap = np.einsum("bar,bar->ar", overlap, gaps) / weight
    # A cell is compared with a mean that includes it, which leaves it less to say.
    freedom = 1 + 1e-9 - overlap / weight
    misfit = (gaps - gap) ** 2 * overlap / (noise * freedom)
    odds = _log_odds_of_moving(misfit, overlap * freedom * (_PAST_MOVES * swings))
    return gap, weight, odds.sum(axis=(0, 1))


def _log_odds_of_moving(misfit: Floats, widening: Floats) -> Floats:
    """The log ratio of the densities of N(0, 1 + widening) and N(0, 1) at √misfit."""
    odds: Floats = (misfit * widening / (1 + widening) - np.log1p(widening)) / 2
    return odds


def _overlap(one: Floats, other: Floats) -> Floats:
    """The weight of the difference between two means."""
    return one * other / (one + (other + _TINY))
