"""What the rewards say about each arm's mean, in the situation's units.

A binary rate has the posterior Beta(1 + successes, 1 + failures). A numeric mean has a normal
one, whose variance borrows from the other arms. Results have the shape (runs, arms).
"""

import numpy as np
from scipy import special

from liveband.evidence.arrays import Floats
from liveband.policies import quadrature
from liveband.policies.base import Situation
from liveband.policies.scores import hopeful_means, row_sums

_BORROWED = 2.0  # how many rewards the pooled variance is worth to each arm
_RAREST = 1000.0  # an arm's unseen large rewards are taken to come at least once in so many
_UNTRIED = 0.25  # the weight of an arm without rewards: its error is twice a reward's deviation


def chance_of_best(situation: Situation, moments: tuple[Floats, Floats] | None = None) -> Floats:
    """The posterior chance that each arm has the highest mean. Rows sum to 1.

    A caller that has `mean_and_error` already may pass it as `moments`.
    """
    if situation.binary:
        return quadrature.largest_beta(*_successes_and_trials(situation), rough=True)
    return quadrature.largest_normal(*(moments or mean_and_error(situation)), rough=True)


def mean_and_error(situation: Situation) -> tuple[Floats, Floats]:
    """The mean and the deviation of each posterior."""
    if situation.binary:
        successes, trials = _successes_and_trials(situation)
        rate = (successes + 1) / (trials + 2)
        return rate, np.sqrt(rate * (1 - rate) / (trials + 3))
    mean, weight = hopeful_means(situation), np.maximum(situation.weight, _UNTRIED)
    pooled, variance = _variances(situation, mean)
    # A trailing arm may look steady only because its rare large rewards have not come yet. To
    # close the gap with the pooled variance, they would come once in pooled / gap² rewards.
    gap = mean.max(axis=1, keepdims=True) - mean
    rarity = (gap > 0) * pooled / (gap * gap + pooled / _RAREST)
    variance = np.maximum(variance, variance + (pooled - variance) * (rarity / (rarity + weight)))
    return mean, np.sqrt(variance / weight)


def interval(situation: Situation, level: float = 0.95) -> tuple[Floats, Floats]:
    """The central credible interval of each mean.

    Until numeric rewards differ, nothing shows their spread. The interval then allows for the
    next reward to differ by as much as their size, so it is a point while all are 0.
    """
    tail = (1 - level) / 2
    if situation.binary:
        successes = np.clip(situation.mean, 0.0, 1.0) * situation.weight
        a, b = successes + 1, situation.weight - successes + 1
        # With no success at all, no rate is too low; and likewise with no failure.
        low = np.where(a > 1, beta_quantile(a, b, tail), 0.0)
        return low, np.where(b > 1, beta_quantile(a, b, 1 - tail), 1.0)
    pooled, variance = _variances(situation, hopeful_means(situation))
    variance = np.where(situation.variance > 1e-9 * pooled, variance, pooled)
    weight = np.maximum(situation.weight, _UNTRIED)
    size = np.abs(situation.mean).max(axis=1, keepdims=True)
    variance = np.where(pooled > (1e-12 * size) ** 2 + 1e-279, variance, size * size / weight)
    half = special.stdtrit(np.maximum(weight - 1, 1.0), 1 - tail) * np.sqrt(variance / weight)
    return situation.mean - half, situation.mean + half


def beta_quantile(a: Floats, b: Floats, chance: float) -> Floats:
    """SciPy's inverse can be far off when a shape is exactly 1,000, so each result is checked."""
    found = np.asarray(special.betaincinv(a, b, chance), dtype=float)
    if (wrong := np.abs(special.betainc(a, b, found) - chance) > 1e-6).any():
        a, b = a[wrong], b[wrong]
        below = np.zeros(len(a))
        for step in 0.5 ** np.arange(1, 64):  # bisection, to the last digit
            below += step * (special.betainc(a, b, below + step) < chance)
        found[wrong] = below
    return found


def _successes_and_trials(situation: Situation) -> tuple[Floats, Floats]:
    if not situation.has_initial:
        return situation.mean * situation.weight, situation.weight
    # The initial value counts as one reward, and an optimistic one can lie beyond 1.
    trials = np.where(situation.weight > 0, situation.weight, 1.0)
    return np.minimum(np.maximum(situation.mean, 0.0), 1.0) * trials, trials


def _variances(situation: Situation, mean: Floats) -> tuple[Floats, Floats]:
    """The variance of a reward: pooled (runs, 1), and each arm's own shrunk toward that."""
    squares = situation.variance * situation.weight
    freedom = np.maximum(situation.weight - 1, 0.0)
    # Before any arm has two rewards, only the gaps between arms show the scale.
    top, bottom = mean.max(axis=1, keepdims=True), mean.min(axis=1, keepdims=True)
    pooled = (row_sums(squares) + (top - bottom) ** 2 / 2) / (row_sums(freedom) + 1)
    pooled += (1e-14 * top) ** 2 + 1e-280
    return pooled, (squares + _BORROWED * pooled) / (freedom + _BORROWED)
