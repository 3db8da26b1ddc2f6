"""Compare the arms within each bucket, so that a move of all of them cancels.

The model is: an arm's mean in a bucket = the bucket's level + its stretch × the arm's gap. The
stretch follows the variance of a reward. So the gaps between conversion rates, or revenues, are
in proportion to the level, and those between rewards with a steady noise just add to it. The fit
is by weighted least squares, as in a two-way analysis of variance.
"""

from typing import NamedTuple

import numpy as np

from liveband.estimators.auto.cells import TINY, Cells, over_arms, over_buckets, since
from liveband.estimators.auto.moves import Moves
from liveband.evidence.arrays import Floats

LEAST_SPREAD = 0.02  # a bucket without conversions says next to nothing about the gaps
# Jumps of the level count for what they exceed this many times their noise.
_NOISE_MARGIN = 4.0
_YOUNG = 1_000.0  # buckets within so many rewards of the present are too small to show a swing
# Trust that the arms move together runs out as the z against it goes from one to the other.
_FULL_TRUST, _NO_TRUST = 1.0, 3.0


class Comparison(NamedTuple):
    gap: Floats  # (arms, runs)
    variance: Floats  # (arms, runs), of one reward about the fit, at a spread of 1
    level: Cells  # all rewards less their arm's gap, as if of one arm
    spread: Floats  # (buckets, runs), the variance of a reward over its usual one
    stretch: Floats  # (buckets, runs), the gaps over their usual size
    # These two are (buckets, arms, runs), and cover the time since each bucket began.
    residual: Floats  # the total less its fit
    overlap: Floats  # how many rewards the comparisons are worth
    jumps: Floats  # (buckets - 1, runs), see `_jumps`
    trust: Floats  # (runs,), from 0 to 1: how well the gaps have held when the level moved

    @classmethod
    def of(cls, cells: Cells, moves: Moves, trusted: Floats) -> "Comparison":
        """`trusted` is the most trust that earlier history allows."""
        weight, total, counts = cells.weight, cells.total, moves.weight[0]
        sizes, totals = over_arms(weight), over_arms(total)
        count, shares = over_buckets(sizes), weight / (sizes + TINY)[:, None]
        centre = over_buckets(totals) / count
        noise = over_arms(moves.variance * counts) / count + 1e-13 * centre * centre + TINY

        # A first guess at the levels, from the arms' plain means, gives each bucket's spread.
        expected = np.einsum("bar,ar->br", weight, moves.mean)
        excess = totals - expected
        rough = excess / (sizes + TINY)
        if cells.squares is None:
            spread = totals / (expected + TINY)
            easiest = -1 / (centre + TINY) - 1 / np.maximum(1 - centre, 1e-3)
        else:
            slope = _slope_of_variance(cells, moves, excess) / noise
            # A small bucket's level says little, so it is shrunk until the error is below 1/4.
            spread = 1 + slope * excess / (sizes + 4 * slope * slope * noise + TINY)
            easiest = -slope
        spread = np.maximum(spread, LEAST_SPREAD)

        scaled = weight * spread[:, None]
        residual = total - weight * (centre + rough)[:, None]
        gap = moves.mean + _column_effects(scaled, residual - scaled * (moves.mean - centre))
        gap -= over_arms(gap * counts) / count
        residual -= scaled * gap
        offsets = over_arms(residual)
        residual -= shares * offsets[:, None]
        level = centre + rough + offsets / (sizes + TINY)
        overlap = scaled - scaled * shares
        trust = np.minimum(_trust(level, residual, overlap, shares, noise), trusted)

        mean_gap = np.einsum("bar,ar->br", shares, gap)
        centred = gap - mean_gap[:, None]
        easing = _easing(weight, residual, centred, level, spread, noise, easiest)
        residual -= weight * centred * easing[:, None]
        level, stretch = level - easing * mean_gap, spread + easing

        fitted = level[:, None] + stretch[:, None] * gap
        squares = total if cells.squares is None else cells.squares
        misfit = weight * fitted
        misfit -= total
        misfit -= total
        misfit *= fitted
        misfit += squares
        variance = np.maximum(over_buckets(misfit), 0.0) / (over_buckets(scaled) + TINY)
        as_one = Cells(
            sizes[:, None],
            (sizes * level)[:, None],
            (over_arms(misfit) + sizes * level * level)[:, None],
            None if cells.unsettled is None else over_arms(cells.unsettled)[:, None],
            cells.default,
        )

        jumps = _jumps(rough, sizes, np.maximum(spread, 1.0) * noise)
        if (swing := over_buckets(jumps) * trust / noise).any():
            discount = 1 + _unevenness(shares) * overlap * swing
            residual /= discount
            overlap /= discount
        residual, overlap = since(residual), since(overlap)
        return cls(gap, variance, as_one, spread, stretch, residual, overlap, jumps, trust)


def _slope_of_variance(cells: Cells, moves: Moves, excess: Floats) -> Floats:
    """The regression of the buckets' variances on their levels. Wide buckets decide it."""
    assert cells.squares is not None
    within = over_arms(cells.squares - cells.total * cells.total / (cells.weight + TINY))
    freedom = np.maximum(cells.weight - 1, 0.0)
    within -= np.einsum("bar,ar->br", freedom, moves.variance)
    # The arms' variances include the level's own, which is no part of any bucket's.
    sizes = over_arms(freedom)
    within -= sizes * over_buckets(within) / (over_buckets(sizes) + TINY)
    return over_buckets(within * excess) / (over_buckets(excess * excess) + TINY * TINY)


def _easing(
    weight: Floats,
    residual: Floats,
    gaps: Floats,
    level: Floats,
    spread: Floats,
    noise: Floats,
    easiest: Floats,
) -> Floats:
    """What to add to each bucket's spread to get its stretch: a slope times the level.

    The slope lies between 0 and `easiest`, at which the gaps ignore the level or, for rates, are in
    proportion to the failures. It leaves 0 only as far as the residuals demand.
    """
    sizes = np.einsum("bar,bar,bar->br", weight, gaps, gaps)
    level = level - over_buckets(sizes * level) / (over_buckets(sizes) + TINY * TINY)
    score = np.einsum("bar,bar,br->r", residual, gaps, level / spread)
    information = over_buckets(sizes * level * level / spread)
    prior = (easiest / 2) ** 2 / noise
    slope = score * prior / (1 + information * prior)
    easing: Floats = np.clip(slope, np.minimum(easiest, 0), np.maximum(easiest, 0)) * level
    return easing


def _column_effects(weight: Floats, total: Floats) -> Floats:
    """The columns' terms in total ≈ weight × (row + column), for each run.

    The longer axis is eliminated, so thousands of arms need no larger a system than the buckets.
    A trace of weight at 0 settles what the comparisons leave open, such as the terms' origin.
    """
    trace = 1e-6
    if weight.shape[1] > len(weight):
        rows = _column_effects(weight.swapaxes(0, 1), total.swapaxes(0, 1))
        rest = over_buckets(total) - np.einsum("bar,br->ar", weight, rows)
        return np.asarray(rest / (over_buckets(weight) + trace), dtype=float)
    shares = weight / (over_arms(weight) + trace)[:, None]
    by_run = np.ascontiguousarray(weight.T)
    system = -(by_run @ np.ascontiguousarray(shares.transpose(2, 0, 1)))
    np.einsum("raa->ar", system)[:] += over_buckets(weight) + trace
    sides = over_buckets(total) - np.einsum("bar,br->ar", shares, over_arms(total))
    return np.asarray(np.linalg.solve(system, sides.T[:, :, None])[:, :, 0].T, dtype=float)


def _trust(
    level: Floats, residual: Floats, overlap: Floats, shares: Floats, noise: Floats
) -> Floats:
    """If the arm with most traffic moves alone, its residuals rise and fall with the level."""
    most = (shares > 0.5).astype(float)
    overlaps = np.einsum("bar,bar->br", overlap, most)
    level = level - over_buckets(overlaps * level) / (over_buckets(overlaps) + TINY)
    score = np.einsum("bar,bar,br->r", residual, most, level)
    z = score / np.sqrt(over_buckets(overlaps * level * level) * noise + TINY * TINY)
    trust: Floats = np.clip((_NO_TRUST - z) / (_NO_TRUST - _FULL_TRUST), 0.0, 1.0)
    return trust


def _jumps(level: Floats, sizes: Floats, noise: Floats) -> Floats:
    """The squared jump from each bucket to the next, beyond its noise, by its share of the age.

    They sum to about the variance of a level that keeps swinging. A trend, or a single step, adds
    little. Old buckets that have averaged the swings away add nothing, and take nothing off.
    """
    both = sizes[1:] * sizes[:-1] / (sizes[1:] + sizes[:-1] + TINY)
    beyond = both * (level[1:] - level[:-1]) ** 2 - _NOISE_MARGIN / 2 * (noise[1:] + noise[:-1])
    ages = since(sizes)[:-1]
    jumps: Floats = np.maximum(beyond, 0.0) * ages / (ages + _YOUNG) ** 2
    return jumps


def _unevenness(shares: Floats) -> Floats:
    """From 0 to 1: how much each arm's share may have varied inside the bucket.

    If it did while the level swung, the arms met different levels there, and their comparison is
    off by up to a swing however many rewards it has. The neighbouring buckets show it.
    """
    steps = (shares[1:] - shares[:-1]) / (shares[1:] + shares[:-1] + TINY)
    steps *= steps
    uneven = np.zeros(shares.shape)
    uneven[1:] = steps
    np.maximum(uneven[:-1], steps, out=uneven[:-1])
    return uneven
