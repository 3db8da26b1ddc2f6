"""Search every pair of features for an effect that neither has alone."""

from typing import NamedTuple

import numpy as np

from liveband.estimators.context import relevance, terms
from liveband.estimators.context.regression import Regression
from liveband.estimators.context.relevance import SIZES, Scores, log_sum
from liveband.estimators.context.rows import Rows
from liveband.estimators.context.terms import Term
from liveband.evidence.arrays import Floats, Ints
from liveband.evidence.features import Feature

# In a pair, a number has four quarters, and only this many other levels take part.
_COMMONEST = 8
# Ways to look at four quarters: as they are, as halves, and as a slope.
_VIEWS = np.eye(4), np.eye(2).repeat(2, axis=0), np.array([[-0.9], [-0.3], [0.3], [0.9]])
# Bounds the work: the square of the cells that take part, times the arms.
_MOST_CELLS, _MOST_WORK = 160, 150_000


class _View(NamedTuple):
    key: int
    table: Floats  # (levels, columns)
    weight: float  # its share of the feature's prior odds


class Pairs:
    """Sums for each pair of cells, where a cell is a quarter or a value of one feature."""

    def __init__(self, rows: Rows, keys: Ints) -> None:
        """If not all features fit, those that come first in `keys` take part."""
        self._rows, self._views, self._cells, maps = rows, list[_View](), [], []
        room = min(_MOST_CELLS, int((_MOST_WORK / rows.arms) ** 0.5))
        for key in keys.tolist():
            cells, views = _cells(rows.layout.features[key])
            if cells.shape[1] <= room:
                room -= cells.shape[1]
                self._cells.append((key, cells.astype(np.float32)))
                self._views += [_View(key, cells @ view, 1 / len(views)) for view in views]
                maps.append(np.hstack(views))
        self._map = _diagonal(maps)
        widths = np.array([view.table.shape[1] for view in self._views], np.int64)
        self._view = np.arange(len(widths)).repeat(widths)
        self._column = np.arange(widths.sum()) - (widths.cumsum() - widths)[self._view]
        key = np.array([view.key for view in self._views], np.int64)[self._view]
        self._one, self._other = np.nonzero(key[:, None] < key)
        self._tried: list[int] = []
        self._tried_cells: list[int] = []
        if len(self._one):
            self._flags = self._flagged()
            self._count = self._sums(rows.weight, self._map**2)

    def likeliest(self, fit: Regression) -> tuple[float, Term] | None:
        """The pair, or single cell of a pair, that most probably favours an arm; its log odds."""
        if not len(self._one):
            return None
        pull, noise = self._sums(self._rows.weight * fit.residual, self._map), fit.noise[:, None]
        scores = Scores(self._count / noise, pull / noise).tempered(fit.skew)
        grid = relevance.variances(fit.noise.min())
        free = 1 - self._count.sum(axis=0) / self._rows.weight.sum()
        pair = self._view[self._one] * len(self._views) + self._view[self._other]
        pairs, pair = np.unique(pair, return_inverse=True)
        # Every other size is enough to find the likeliest. An effect on all arms counts too.
        logs = relevance.log_likelihood(scores, free, grid[::2], grid[:3:2])
        logs = np.array([np.bincount(pair, row) for row in (*logs[0, 1:], logs[1, 0])])
        weights = np.array([view.weight for view in self._views])
        weights = np.outer(weights, weights).ravel()[pairs]
        prior = terms.PAIRS * weights / weights.sum()
        broad = log_sum(
            logs + np.log(prior * np.append(SIZES.reshape(-1, 2).sum(axis=1), 1.0)[:, None])
        )
        niche_odds = terms.NICHES / scores.pull.size
        narrow = log_sum(relevance.niches(scores, 0.0, grid[1], grid)).max(axis=0)
        narrow += np.log(niche_odds)
        broad[self._tried], narrow[self._tried_cells] = -np.inf, -np.inf
        if broad.max() >= narrow.max():
            self._tried.append(int(broad.argmax()))
            cells, odds = np.flatnonzero(pair == broad.argmax()), prior[broad.argmax()]
        else:
            self._tried_cells.append(int(narrow.argmax()))
            cells, odds = np.array(self._tried_cells[-1:]), terms.NICHES / len(pair)
        sides = [(self._views[self._view[s[cells[0]]]], s[cells]) for s in (self._one, self._other)]
        keys = tuple(view.key for view, _ in sides)
        tables = tuple(view.table[:, self._column[columns]] for view, columns in sides)
        return max(broad.max(), narrow.max()), Term(
            keys, tables, free[cells], odds, odds, niche_odds
        )

    def _flagged(self) -> Floats:
        """Shape (cells, rows)."""
        flags, end = np.empty((len(self._map), len(self._rows)), np.float32), 0
        for key, cells in self._cells:
            own = flags[end : (end := end + cells.shape[1])]
            cells.T.take(self._rows.levels[key], axis=1, out=own, mode="clip")
        return flags  # type: ignore[return-value]

    def _sums(self, values: Floats, columns: Floats) -> Floats:
        """Over the rows of each arm and pair of columns; shape (arms, pairs)."""
        flags, single = self._flags, values.astype(np.float32)
        sums = np.zeros((self._rows.arms, len(flags), len(flags)))
        for arm, rows in self._rows.chunks:
            sums[arm] += (flags[:, rows] * single[rows]) @ flags[:, rows].T
        return np.ascontiguousarray((columns.T @ sums @ columns)[:, self._one, self._other])


def _cells(feature: Feature) -> tuple[Floats, list[Floats]]:
    """Each level's cell, shape (levels, cells); and the views, each (cells, columns)."""
    shares, bands = feature.shares, len(feature.starts)
    quartered = bands if bands > 4 else 0
    common = quartered + np.argsort(-shares[quartered:], kind="stable")[:_COMMONEST]
    flags = np.eye(feature.size)[:, common[shares[common] > 0]]
    if not quartered:
        return flags, [np.eye(flags.shape[1])]
    ranks = (shares[:bands].cumsum() - shares[:bands] / 2) / shares[:bands].sum()
    quarters = np.zeros((feature.size, 4))
    quarters[np.arange(bands), (4 * ranks).astype(int)] = 1
    whole = np.eye(4 + flags.shape[1])
    return np.hstack([quarters, flags]), [whole, *(whole[:, :4] @ view for view in _VIEWS[1:])]


def _diagonal(blocks: list[Floats]) -> Floats:
    ends = np.cumsum([(0, 0), *(block.shape for block in blocks)], axis=0)
    whole = np.zeros(ends[-1])
    for block, (row, column) in zip(blocks, ends, strict=False):
        whole[row : row + len(block), column : column + block.shape[1]] = block
    return whole
