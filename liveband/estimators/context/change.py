"""Find the point at which the gaps between the arms changed, for all visitors or for some."""

from typing import NamedTuple

import numpy as np
from scipy import special

from liveband.estimators.context import relevance
from liveband.estimators.context.regression import Regression
from liveband.estimators.context.relevance import Scores, log_sum
from liveband.estimators.context.rows import PERIODS, Rows
from liveband.estimators.context.terms import Term
from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.evidence.features import Feature

# The odds, before any evidence, that the gaps have changed at one of the points that are tried.
ODDS = 0.06
# When the favoured arms suddenly earn less, the others are too rarely served to show whether they
# fell too. So a fall in a steady level, which has the first of these odds beforehand, raises the
# odds of a change as far as the second.
_FALL_ODDS, _AFTER_FALL = 0.015, 20.0
# Once the policy has adapted, the level is back up, and only a few tries show the change. But the
# logged chances show that it started afresh, which gives the points just before these odds.
_AFTER_RESTART = 0.1
# A fresh start takes the share of open draws from under the first to over the second, in 3 blocks.
_CALM, _EXPLORING = 0.15, 0.35
# The level is steady if, on both sides, it varies less than this many times what noise explains.
_STEADY = 2.0
# A feature that seems not to matter has these log odds, against 0 for a doubtful one, to change.
_UNUSED = -1.0
_QUARTERS = 4
# Where the features explain nearly everything, what is left is misfit, and that moves with the
# arms' audiences. So the noise is taken to be at least this share of the rewards' variance.
_LEAST_NOISE = 0.4
# From these log odds a change is reported to people.
_SURE = 4.0


class Change(NamedTuple):
    since: Ints  # the rows that follow it
    key: int | None  # the feature that shows it best, if any does
    sure: bool  # whether the gaps themselves are seen to have moved, and not just the level


def since_change(fit: Regression) -> Change | None:
    """The likeliest change, if there probably was one.

    Every feature is tried, even if the fit has no use for it: a swap cancels out on the whole.
    """
    rows, ages = fit.rows, fit.rows.cuts
    if len(ages) < 3:
        return None
    sums, beforehand = _sums(fit)
    noise = np.maximum(fit.noise, _LEAST_NOISE)
    counts, pulls = np.concatenate(sums, axis=3) / noise[:, None, None]
    grid = relevance.variances(noise.min())[[0, 3, 4, 5]]
    scores = _contrast(counts, pulls).tempered(fit.skew)
    flat = Scores(*(part.reshape(rows.arms, -1) for part in scores))
    logs = relevance.log_likelihood(flat, 1.0, grid, grid[::2])
    starts = np.cumsum([0, *(each.shape[-1] for each in sums[:-1])])
    logs = log_sum(np.add.reduceat(logs.reshape(2, len(grid), len(ages), -1), starts, axis=3))
    gaps = log_sum(logs[1:]) - logs[0] + np.log(beforehand / beforehand.sum() / (len(grid) - 1))

    of_periods = rows.by_block(rows.weight * fit.mean[0, :PERIODS].take(rows.period))[..., 0]
    level = (pulls[:, :, 0] + of_periods / noise[:, None]).sum(axis=0)
    fall = _fall(counts[:, :, 0].sum(axis=0), level, grid[1], fit.skew)
    odds = np.maximum(np.log(ODDS), np.log(_FALL_ODDS) + fall) - np.log(len(ages))
    odds = np.where(_restarted(rows), np.maximum(odds, np.log(_AFTER_RESTART)), odds)
    evidence = log_sum(gaps.T)
    if log_sum(evidence + np.minimum(odds, np.log(_AFTER_FALL))) < 0:
        return None
    likeliest = (evidence + odds).argmax()
    sure = log_sum(evidence) + np.log(ODDS / len(ages)) > _SURE
    key = int(gaps[likeliest, : len(rows.levels) + 1].argmax()) - 1
    since = np.flatnonzero(rows.age <= ages[likeliest])
    return Change(since, key if key >= 0 else None, bool(sure))


def _sums(fit: Regression) -> tuple[list[Floats], Floats]:
    """For everyone, each feature, and each split that matters: sums, and its chance to change.

    The sums are of the weights and the weighted residuals, shape (2, arms, blocks, cells).
    """
    rows = fit.rows
    of_keys, splits, of_splits = np.full(len(rows.levels), _UNUSED), [], []
    for term, odds in zip(fit.terms, fit.log_odds, strict=True):
        np.maximum.at(of_keys, np.array(term.keys, np.int64), odds)
        if term.is_split and odds > 0:
            splits.append(_either_side(fit, term))
            of_splits.append(odds)
    by_level = list(map(np.array, zip(rows.counts_by_block, fit.pulls_by_block, strict=True)))
    by_cell = (own @ _cells(each) for own, each in zip(by_level, rows.layout.features, strict=True))
    everyone = by_level[0].sum(axis=3, keepdims=True)
    return [everyone, *by_cell, *splits], special.expit([np.inf, *of_keys, *of_splits])


def _restarted(rows: Rows) -> Bools:
    """For each point, whether the policy was sure of itself before it, and soon after was not."""
    counts = rows.by_block(np.ones(len(rows)), rows.open).sum(axis=0)
    share = counts[:, 1] / np.maximum(counts.sum(axis=1), 1.0)
    ahead = np.lib.stride_tricks.sliding_window_view(np.append(share[1:], [0.0, 0.0]), 3)
    return np.asarray((share[:-1] < _CALM) & (ahead.max(axis=1) > _EXPLORING))


def _cells(feature: Feature) -> Floats:
    """Shape (levels, cells): a number's quarters, and each other level by itself."""
    levels, bands = np.arange(feature.size), len(feature.starts)
    cell = np.where(levels < bands, levels * _QUARTERS // max(bands, 1), levels + _QUARTERS)
    return np.asarray(1.0 * (cell[:, None] == np.unique(cell[np.flatnonzero(feature.counts)])))


def _either_side(fit: Regression, split: Term) -> Floats:
    rows, column = fit.rows, np.empty(len(fit.rows))
    split.write(rows.levels, column[None])
    return np.array(
        [rows.by_block(each, column > 0) for each in (rows.weight, fit.weighted_residual)]
    )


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
