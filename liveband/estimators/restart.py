"""Estimates after a change: recent rewards, and as much of the old gaps as seems to hold.

When a weekend lifts every arm, the gaps between arms are as good as ever. When a winner wears
out, they are worthless. Gaps are measured against the leader within each bucket (the weights
are Mantel and Haenszel's), and a Bayes factor weighs "gaps hold" against "gaps move", from the
present change and from how they stood up to earlier ones.

Arrays are (buckets, arms, runs), or (arms, runs).
"""

import numpy as np
from scipy.special import expit

from liveband.estimators.base import moments
from liveband.evidence import Floats, Ints, Sums

_PRIOR_ODDS = 0.5  # log odds that gaps move, before any evidence
_MOST_TRUST = 5.0  # no track record outweighs log odds this large in an arm's own rewards
# If gaps move, their variance is this many times that of the levels,
_PAST_MOVES = 4.0
# and a change adds this many times its own square.
_NEXT_MOVE = 2.0
_TINY = 1e-30


def estimates(
    cells: Sums, recent: Sums, start: Ints, step: Floats
) -> tuple[Floats, Floats, Floats]:
    """The mean, weight and variance of each arm.

    `recent` sums the cells from each run's bucket `start` on, and `step` is the change's size.
    """
    runs = np.arange(len(start))
    leader = recent.weight.argmax(axis=0)
    others = np.arange(len(recent.weight))[:, None] != leader
    old = (np.arange(len(cells.weight))[:, None] < start).astype(float)
    rates = cells.total / (cells.weight + _TINY)
    explained = rates * cells.total
    noise = _noise(cells, explained) + 1e-12 * step * step
    old_weight = _sum(cells.weight, old)
    old_mean = _sum(cells.total, old) / (old_weight + _TINY)
    old_moves = _sum(explained / noise - (cells.weight > 0), old) - old_mean**2 * old_weight / noise
    level_variance = np.maximum(old_moves.sum(axis=0), 0.0) / old_weight.sum(axis=0)

    led_weight, led_rates = cells.weight[:, leader, runs], rates[:, leader, runs]
    overlap = cells.weight * led_weight[:, None]
    overlap /= cells.weight + (led_weight + _TINY)[:, None]
    overlap *= others
    gaps = rates - led_rates[:, None]
    move = step * step / noise
    gap, gap_weight, trust = _old_gaps(gaps, overlap, old, noise, level_variance, move)

    mean, variance = moments(*recent)
    level = _sloped_mean(led_weight, led_rates, cells.weight.sum(axis=1) * (1 - old))
    carried = trust * gap_weight / (1 + gap_weight * (1 - trust) * _NEXT_MOVE * move)
    # A gap says no more about an arm's level than is known of the leader's. An arm that has not
    # been served since the change keeps a trace of weight, and with it an estimate.
    carried = np.minimum(carried, recent.weight[leader, runs]) + 1e-9 * (old_weight > 0)
    expected = old_mean + trust * (gap_weight > 1) * (level + gap - old_mean)
    weight = recent.weight + carried
    share = carried / (weight + _TINY)
    mean = np.where(others, mean + share * (expected - mean), level)
    return mean, weight, variance + share * (noise - variance)


def _old_gaps(
    gaps: Floats, overlap: Floats, old: Floats, noise: Floats, level_variance: Floats, move: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each arm's gap before the change, its weight, and the chance that it still holds.

    `level_variance` and `move`, the square of the change, are in units of `noise`.
    """
    weighted = overlap * gaps
    weight, new_weight = _sum(overlap, old) + _TINY, _sum(overlap, 1 - old) + _TINY
    gap, new_gap = _sum(weighted, old) / weight, _sum(weighted, 1 - old) / new_weight
    # A cell is compared with a mean that includes it, which leaves it less to say.
    past = overlap * old[:, None]
    misfit = (gaps - gap) ** 2 * past / noise
    spread = past * (_PAST_MOVES * level_variance)
    widening = spread * (1 - past / weight)
    record = (misfit * spread / (1 + widening) - np.log1p(widening)).sum(axis=(0, 1)) / 2

    both = weight * new_weight / (weight + new_weight)
    widening = both * _NEXT_MOVE * move
    misfit = (new_gap - gap) ** 2 * both / noise
    own = (misfit * widening / (1 + widening) - np.log1p(widening)) / 2
    rest = np.maximum(_PRIOR_ODDS + record + own.sum(axis=0) - own, -_MOST_TRUST)
    return gap, weight, expit(-(own + rest))


def _noise(cells: Sums, explained: Floats) -> Floats:
    """The variance of a reward within a cell, shape (runs,)."""
    within = np.maximum(cells.squares - explained, 0.0).sum(axis=(0, 1))
    freedom = np.maximum(cells.weight - 1, 0.0).sum(axis=(0, 1))
    noise: Floats = within / (freedom + 1)
    return noise


def _sloped_mean(weight: Floats, rates: Floats, widths: Floats) -> Floats:
    """The leader's mean with weights that rise from 0 at the change, which may still be going on.

    Inputs are (buckets, runs); `widths` is 0 before the change.
    """
    sloped = weight * (widths.cumsum(axis=0) - widths / 2)
    mean: Floats = (sloped * rates).sum(axis=0) / (sloped.sum(axis=0) + _TINY)
    return mean


def _sum(values: Floats, buckets: Floats) -> Floats:
    """Sum over the buckets that a mask of shape (buckets, runs) selects."""
    total: Floats = np.einsum("bar,br->ar", values, buckets)
    return total
