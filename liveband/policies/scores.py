"""Steps that several policies take from estimates to chances. Arrays are (runs, arms)."""

import numpy as np

from liveband.evidence.arrays import Bools, Floats
from liveband.policies.base import Situation


def highest(scores: Floats) -> Bools:
    """The arms with the top score. Scores that differ only by rounding are tied."""
    top = scores.max(axis=1, keepdims=True)
    tied: Bools = scores >= top - np.abs(top) * 1e-14
    return tied


def shares(weights: Floats | Bools) -> Floats:
    """Scale each row to sum to 1."""
    weights = weights.astype(np.float64, copy=False)
    result: Floats = weights / row_sums(weights)
    return result


def row_sums(values: Floats) -> Floats:
    """Shape (runs, 1)."""
    # Over a short last axis, einsum is several times faster than sum.
    sums: Floats = np.einsum("ra->r", values)[:, None]
    return sums


def softmax(scores: Floats, temperature: Floats | float = 1.0) -> Floats:
    below = scores - scores.max(axis=1, keepdims=True)
    return shares(np.exp(np.maximum(below, -745.0 * temperature) / temperature))


def hopeful_means(situation: Situation) -> Floats:
    """The means, with an untried arm level with the best tried one, unless `initial` is set.

    An arbitrary 0 would starve it, or let it take everything, depending on the rewards' scale.
    """
    if situation.has_initial or situation.weight.all():
        return situation.mean
    tried = situation.weight > 0
    best = np.where(tried, situation.mean, -np.inf).max(axis=1, keepdims=True)
    return np.where(tried, situation.mean, np.where(best > -np.inf, best, situation.mean))


def deviation(situation: Situation) -> Floats:
    """The standard deviation of all remembered rewards, shape (runs, 1). Never 0."""
    share = situation.weight / np.maximum(row_sums(situation.weight), 1e-300)
    centre = row_sums(share * situation.mean)
    spread = np.sqrt(row_sums(share * (situation.variance + (situation.mean - centre) ** 2)))
    # While all rewards are equal the arms are tied, and any scale above rounding will do.
    size = np.abs(centre)
    return np.where(spread > 1e-13 * size, spread, np.where(size > 0, size, 1.0))
