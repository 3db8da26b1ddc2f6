"""Fit the model to a sample. The result depends on the sample alone, and on no earlier fit.

1. Score each term of a single feature, and start with the likeliest.
2. Solve the regression, and rescale the rewards so that each visitor's noise is alike.
3. Search what is left for a threshold, a pair of features or a niche, and add the likeliest.
4. If the gaps between the arms changed at some point, start again from there.
"""

from dataclasses import replace

import numpy as np

from liveband.estimators.context import change, terms
from liveband.estimators.context.pairs import Pairs
from liveband.estimators.context.regression import Regression
from liveband.estimators.context.relevance import Priors, Relevance, Scores
from liveband.estimators.context.rows import Rows, weighed
from liveband.estimators.context.terms import Term
from liveband.evidence import features
from liveband.evidence.arrays import Floats, History, Ints
from liveband.evidence.delay import Delay
from liveband.evidence.sample import Sample

# Bounds the size of a model: its columns, and their square times the arms.
_WIDEST, _MOST_WORK = 128, 160_000
# Terms that have yet to show anything are included up to this width, so that they are explored.
EXPLORED = 48
# A further term is included from these log odds, and the search goes on while they are above 0.
WORTH_TRYING = -3.0
_MOST_SEARCHES = 5
# Fewer decisions than this say nothing about any feature.
_FEWEST = 16


def fit(
    sample: Sample, delay: Delay, history: History, *, arms: int, goal: str
) -> Regression | None:
    """None while the contexts tell no visitors apart, or the rewards tell no decisions apart."""
    return _fit(sample, *weighed(sample, delay, history), arms, goal) if len(sample) else None


def fit_settled(sample: Sample, *, arms: int, goal: str) -> Regression | None:
    """Where every decision has its final score."""
    return _fit(sample, np.ones(len(sample)), sample.scores, arms, goal)


def _fit(sample: Sample, weight: Floats, reward: Floats, arms: int, goal: str) -> Regression | None:
    room = min(_WIDEST, int((_MOST_WORK / arms) ** 0.5))
    found = list(sample.features(min(features.VALUES, room // 2)))
    if not found:
        return None
    rows = Rows.of(found, sample, weight, reward, arms)
    sign = 1.0 if goal == "max" else -1.0
    fitted = _fitted(rows, sign, room, [])
    while fitted and (recent := change.since_change(fitted)) is not None:
        # What mattered before a change is likely to matter after it.
        earlier = zip(fitted.terms, fitted.log_odds, strict=True)
        familiar = [replace(term, odds=1.0) for term, odds in earlier if odds > 0 and term.keys]
        if not (again := _fitted(fitted.rows.only(recent), sign, room, familiar)):
            break
        fitted, again.changed = again, True
    return fitted


def _fitted(rows: Rows, sign: float, room: int, familiar: list[Term]) -> Regression | None:
    if rows.weight.sum() < _FEWEST or not np.ptp(rows.reward):
        return None
    fit = Regression(rows, sign, room)
    counts = rows.totals(rows.weight, range(len(rows.levels)))
    broad = terms.of_one_feature(rows.layout, rows.arms)
    judged = _judged(fit, broad, counts)
    promise = np.maximum(judged.log_odds, np.where(judged.shared_chance > 0.8, -1.0, -np.inf))
    chosen, waiting, width = list(familiar), [], sum(term.width for term in familiar)
    for place in np.argsort(-promise, kind="stable").tolist():
        term = broad[place]
        if any(term.same_columns(other) for other in familiar):
            continue
        if width + term.width <= min(room * 3 // 4, room if promise[place] >= -1 else EXPLORED):
            chosen.append(term)
            width += term.width
        else:
            waiting.append(term)
    fit.include(chosen)
    fit.update()
    fit.find_residuals()
    fit.even_out()
    fit.update()
    fit.find_residuals()

    # A threshold shows as a slope or a curve, so only numbers that hint at one are searched.
    judged_terms = zip(fit.terms, fit.log_odds, strict=True)
    for key in sorted({key for term, odds in judged_terms if odds > -1 for key in term.keys}):
        waiting += terms.thresholds(rows.layout, key)
    pairs = Pairs(rows, _by_promise(broad, promise))
    for _ in range(_MOST_SEARCHES):
        found = [pair] if (pair := pairs.likeliest(fit)) else []
        if waiting:
            log_odds = _judged(fit, waiting, counts).log_odds
            found.append((log_odds.max(), waiting[log_odds.argmax()]))
        found = [each for each in found if each[0] > WORTH_TRYING and each[1].width <= fit.room]
        if not found:
            break
        best, term = max(found, key=lambda each: each[0])
        waiting = [other for other in waiting if other is not term]
        fit.include([term])
        fit.update()
        fit.find_residuals()
        if best < 0:
            break
    fit.update()
    return fit


def _judged(fit: Regression, candidates: list[Term], counts: dict[int, Floats]) -> Relevance:
    """Terms of one feature each, by the residuals."""
    keys, noise = (term.keys[0] for term in candidates), fit.noise[:, None]
    pulls = fit.rows.totals(fit.rows.weight * fit.residual, keys)
    precision = np.hstack([counts[term.keys[0]] @ term.tables[0] ** 2 for term in candidates])
    pull = np.hstack([pulls[term.keys[0]] @ term.tables[0] for term in candidates])
    return fit.judge(Scores(precision / noise, pull / noise), Priors.of(candidates))


def _by_promise(broad: list[Term], promise: Floats) -> Ints:
    keys = (broad[place].keys[0] for place in np.argsort(-promise, kind="stable"))
    return np.array(list(dict.fromkeys(keys)), np.int64)
