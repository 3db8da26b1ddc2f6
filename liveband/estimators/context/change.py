"""Find the point at which the gaps between the arms changed, for all visitors or for some."""

import numpy as np

from liveband.estimators.context import relevance
from liveband.estimators.context.regression import Regression
from liveband.estimators.context.relevance import Scores, log_sum
from liveband.estimators.context.rows import PERIODS
from liveband.evidence.arrays import Bools, Floats, Ints

# The odds, before any evidence, that the gaps have changed at one of the points that are tried.
ODDS = 0.02
# When the favoured arms suddenly earn less, the others are too rarely served to show whether they
# fell too. So a fall in a steady level raises the odds that far.
ODDS_AFTER_FALL = 40.0
# The level is steady if, on both sides, it varies less than this many times what noise explains.
_STEADY = 2.0
# No change is sought within so many rows of either end.
_FEWEST = 100
# The points are this share of their age apart, and at most this share of the whole history.
_SPACING, _WIDEST = 0.25, 1 / 24


def since_change(fit: Regression) -> Bools | None:
    """The rows that follow the likeliest change, if there probably was one."""
    rows, ages = fit.rows, [_FEWEST / len(fit.rows)]
    while ages[-1] < 1:
        ages.append(ages[-1] + min(_SPACING * ages[-1], _WIDEST))
    if len(ages := [age for age in ages if age < 1 - ages[0]]) < 3:
        return None
    starts = _starts(fit, np.array([1.0, *ages[::-1]]))
    weight = (rows.weight / fit.noise[rows.arm]).astype(np.float32)
    columns, residual = fit.design[PERIODS:], fit.residual.astype(np.float32)
    pulled, ends = weight * residual, np.append(starts, len(rows))[1:].reshape(starts.shape)
    counts, pulls = np.zeros((2, *starts.shape, len(columns)))
    for cell in zip(*np.nonzero(ends > starts), strict=True):
        span = slice(starts[cell], ends[cell])
        counts[cell], pulls[cell] = (
            columns[:, span] ** 2 @ weight[span],
            columns[:, span] @ pulled[span],
        )

    grid = relevance.variances(fit.noise.min())[[0, 3, 4, 6]]
    scores = _contrast(counts, pulls).tempered(fit.skew)
    flat = Scores(*(part.reshape(rows.arms, -1) for part in scores))
    free = np.tile(fit.priors.free[PERIODS:], len(ages))
    logs = relevance.log_likelihood(flat, free, grid, grid[::2]).reshape(
        2, len(grid), len(ages), -1
    )
    logs = log_sum(np.add.reduceat(logs, fit.priors.starts[1:] - PERIODS, axis=3))
    # Terms that already favour some arm are the likeliest to change. The first is the intercept.
    beforehand = 1 / (1 + np.exp(-fit.relevance.log_odds[1:].clip(-3, 3)))
    beforehand[0] = 1.0
    gaps = log_sum(logs[1:]) - logs[0] + np.log(beforehand / beforehand.sum() / (len(grid) - 1))

    unexplained = fit.residual + fit.mean[0, :PERIODS].take(rows.period)
    running = np.append(0.0, (weight * unexplained).cumsum())
    level = (running[ends] - running[starts]).sum(axis=0)
    fall = _fall(counts[:, :, 0].sum(axis=0), level, grid[1], fit.skew)
    odds = np.log(ODDS / len(ages)) + np.maximum(fall, 0.0)
    log_odds = log_sum(gaps.T) + np.minimum(odds, np.log(ODDS_AFTER_FALL))
    if log_odds.max() < 0:
        return None
    likeliest = np.where(log_odds >= 0, log_sum(gaps.T) + odds, -np.inf).argmax()
    after: Bools = rows.age <= ages[::-1][likeliest]
    return after


def _starts(fit: Regression, ages: Floats) -> Ints:
    """Each arm's first row in each block, shape (arms, blocks)."""
    rows = fit.rows
    return np.array([span.start + (-rows.age[span]).searchsorted(-ages) for span in rows.by_arm])


def _contrast(counts: Floats, pulls: Floats) -> Scores:
    """After each point against before it. The blocks are on the second axis."""
    counts, pulls = counts.cumsum(axis=1), pulls.cumsum(axis=1)
    share = counts[:, :-1] / (counts[:, -1:] + 1e-12)
    return Scores(counts[:, :-1] * (1 - share), share * pulls[:, -1:] - pulls[:, :-1])


def _fall(counts: Floats, pulls: Floats, variance: float, skew: float) -> Floats:
    """The log evidence that a level which was otherwise steady fell at each point."""
    precision, pull = (x[0] for x in _contrast(counts[None], pulls[None]).tempered(skew))
    scatter = (pulls**2 / (counts + 1e-12)).sum() - pulls.sum() ** 2 / counts.sum()
    steady = scatter - pull**2 / (precision + 1e-12) < _STEADY * len(counts)
    left = 1 / (1 + variance * precision)
    return np.where(steady & (pull < 0), (variance * pull**2 * left + np.log(left)) / 2, 0.0)
