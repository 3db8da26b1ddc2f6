"""Grow a regression, by the terms that best explain what it leaves unexplained.

It starts with single features, rescales the rewards so that each visitor's noise is alike, and then
adds ranges, pairs and niches. Only terms with some evidence get a place. The others would split the
traffic by features that may not matter, and each part would have to find its best arm alone.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liveband.estimators.context import change, terms
from liveband.estimators.context.regression import Regression
from liveband.estimators.context.relevance import Relevance, Scores
from liveband.estimators.context.rows import Rows
from liveband.estimators.context.splits import Candidate, Scan, Splits
from liveband.estimators.context.terms import Term
from liveband.evidence.arrays import Floats

# A term is included from these log odds that it affects single arms, or all arms together.
_OWN, _SHARED = -1.1, 0.5
# The scan's rough score can be so much too low.
_ROUGHNESS = 2.5
# With these log odds, a new term changes the residuals enough to search them again.
_TELLING = 2.0
_MOST_SEARCHES = 7
# The prior odds of a term that mattered in another fit.
_FAMILIAR = 3.0
# Bounds the size of a model: its columns, and their square times the arms.
_WIDEST, _MOST_WORK = 128, 160_000
# Fewer decisions than this say nothing about any feature.
_FEWEST = 16


def room(arms: int) -> int:
    """The columns that a model's terms may take."""
    return min(_WIDEST, int((_MOST_WORK / arms) ** 0.5))


def fitted(
    rows: Rows, sign: float, known: Sequence[Term] = (), *, steady: bool = False
) -> Regression | None:
    """To the rows since the last change, unless the gaps are taken to be `steady`."""
    if rows.weight.sum() < _FEWEST or not np.ptp(rows.reward):
        return None
    search = _Search(fit := Regression(rows, sign, room(rows.arms)))
    search.grow(known)
    if steady or (found := change.since_change(fit)) is None:
        return fit
    # What mattered before a change is likely to matter after it.
    known = familiar(fit, _TELLING)
    if not any(found.key in term.keys for term in known):
        known += [
            replace(term, odds=_FAMILIAR) for term in search.broad if term.keys == (found.key,)
        ]
    if (again := fitted(recent := rows.only(found.since), sign, known)) is None:
        return fit
    again.changed = True
    if found.sure and again.moved_at is None:
        again.moved_at = int(recent.place.min())
    return again


def familiar(fit: Regression, least: float) -> list[Term]:
    """Its terms with over these log odds, for another fit to start with."""
    judged = zip(fit.terms, fit.log_odds, strict=True)
    return [replace(term, odds=_FAMILIAR) for term, odds in judged if odds > least and term.keys]


class _Search:
    def __init__(self, fit: Regression) -> None:
        self._fit, self._rows = fit, fit.rows
        self.broad = terms.of_one_feature(fit.rows.layout, fit.rows.arms)
        self._promise: NDArray[Any] = np.zeros(len(fit.rows.levels))  # of each feature

    def grow(self, known: Sequence[Term]) -> None:
        fit = self._fit
        if known:
            fit.include(known)
            fit.update()
            fit.find_residuals()
        fit.include(self._first())
        fit.update()
        fit.find_residuals()
        fit.even_out()
        fit.update()
        fit.find_residuals()
        for _ in range(_MOST_SEARCHES):
            found, telling = self._further()
            if found:
                fit.include(found)
                fit.update()
                fit.find_residuals()
            if not telling:
                break
            fit.update()

    def _first(self) -> list[Term]:
        """What features do alone, unless the two strongest do more as a pair than either does."""
        splits = Splits(self._fit)
        chosen, judged = self._best_of_each(self._singles(splits))
        of_key = np.array([each.term.keys[0] for each in chosen], np.int64)
        own = self._promise = np.bincount(of_key, np.logaddexp(judged[0], 0.0), len(self._promise))
        keys = np.argsort(-own, kind="stable")[:2].tolist()
        if len(keys) == 2 and own[keys[1]] > 1:
            alone = np.bincount(of_key, judged[2], len(own))[keys].max()
            (split,) = next(splits.of_each(keys[:1])).term.tables
            pair = splits.of_two(keys[0], (split[:, 0] > 0).astype(float), keys[1])
            if self._judged([pair]).merit[0] > alone:
                # If they do more than that, the next search will find it.
                judged[:, np.isin(of_key, keys)] = -np.inf
                return [pair.term, *self._worthy(chosen, judged, self._fit.room - 1)]
        return self._worthy(chosen, judged, self._fit.room)

    def _further(self) -> tuple[list[Term], bool]:
        """More terms, pairs included; and whether another search should follow them."""
        splits = Splits(self._fit)
        pairs = splits.of_any_two(self._scan, _OWN - _ROUGHNESS)
        chosen, judged = self._best_of_each([*self._singles(splits), *pairs])
        found = self._worthy(chosen, judged, self._fit.room)
        return found, bool(found) and judged[:2].max() > _TELLING

    @cached_property
    def _scan(self) -> Scan:
        return Scan(self._rows, np.argsort(-self._promise, kind="stable").tolist())

    @cached_property
    def _columns(self) -> list[tuple[Floats, Floats]]:
        """For each broad term, a table for each arm (arms, levels, columns), and their spread.

        On an arm that serves one end of a number, its slope and its bends all say the same. So each
        keeps only what those before it leave.
        """
        columns, waves = [], np.zeros(0)
        for term in self.broad:
            counts, table = self._rows.counts[term.keys[0]], term.tables[0]
            if term.niche_odds:
                spread = counts @ table**2 - (counts @ table) ** 2 / self._rows.served[:, None]
                columns.append((table, spread / term.free))
                continue
            if not waves.size:
                own = [other.tables[0] for other in self.broad if other.keys == term.keys]
                waves = _apart(np.hstack(own[-2:]), counts)
            table, waves = waves[:, :, : term.width], waves[:, :, term.width :]
            columns.append((table, (counts[:, None] @ (table * table))[:, 0]))
        return columns

    def _singles(self, splits: Splits) -> list[Candidate]:
        pulls, features = self._fit.pulls, self._rows.layout.features
        broad = [
            Candidate(term, spread, (pulls[term.keys[0]][:, None] @ table)[:, 0])
            for term, (table, spread) in zip(self.broad, self._columns, strict=True)
        ]
        keys = [key for key, each in enumerate(features) if each.size - each.counts.count(0) > 2]
        return [*broad, *splits.of_each(keys)]

    def _best_of_each(self, found: list[Candidate]) -> tuple[list[Candidate], Floats]:
        """The new ones, with their log odds of own and of shared effects, and their merit.

        A range and a curve of one number say much the same. Beside each other both would look
        needless, so only the likelier is kept, and the other must show clearly to join it later.
        """
        found = [each for each in found if not any(map(each.term.same_columns, self._fit.terms))]
        if not found:
            return [], np.zeros((3, 0))
        judged = self._judged(found)
        used = {(term.keys, term.is_split) for term in self._fit.terms}
        odds = np.array([judged.log_odds, judged.shared_log_odds, judged.merit])
        lead: dict[tuple[int, ...], float] = {}  # of the broad terms
        for each, own in zip(found, judged.merit.tolist(), strict=True):
            keys = each.term.keys
            lead[keys] = lead.get(keys, 0.0) + (-own if each.term.is_split else own)
        kept = [
            term.is_split == (lead[term.keys] < 0)
            and (own > _TELLING or (term.keys, not term.is_split) not in used)
            for (term, *_), own in zip(found, odds[:2].max(axis=0), strict=True)
        ]
        return [each for each, keep in zip(found, kept, strict=True) if keep], odds[:, kept]

    def _judged(self, found: list[Candidate]) -> Relevance:
        fit, noise = self._fit, self._fit.noise[:, None]
        spread = np.maximum(np.hstack([each.spread for each in found]), 0.0)
        scores = Scores(spread / noise, np.hstack([each.pull for each in found]) / noise)
        return fit.judge(scores, fit.expected.priors([each.term for each in found]))

    @staticmethod
    def _worthy(found: list[Candidate], odds: Floats, room: int) -> list[Term]:
        promise, chosen = np.maximum(odds[0] - _OWN, odds[1] - _SHARED), []
        for place in np.argsort(-promise, kind="stable").tolist():
            term = found[place].term
            if promise[place] > 0 and term.width <= room:
                chosen.append(term)
                room -= term.width
        return chosen


def _apart(table: Floats, counts: Floats) -> Floats:
    """For each arm, the columns less what a constant and the earlier ones explain of them."""
    table = np.hstack([np.ones((len(table), 1)), table])
    root = np.linalg.cholesky(table.T @ (counts[:, :, None] * table) + np.eye(table.shape[1]))
    steps = np.linalg.inv(root / root.diagonal(axis1=1, axis2=2)[:, None])
    return np.asarray(table @ steps.swapaxes(1, 2))[:, :, 1:]
