"""Fit the model to a sample. The result depends on the sample alone, and on no earlier fit.

1. Weigh each decision by how much of its reward has had time to arrive (`maturity`).
2. Take the noise out of skewed amounts (`amounts`).
3. Grow a regression term by term, and start again from any change in the gaps (`search`).
"""

from dataclasses import replace

import numpy as np

from liveband.estimators.auto import giants
from liveband.estimators.context import amounts, maturity, search
from liveband.estimators.context.expectations import PROVEN
from liveband.estimators.context.maturity import Maturity
from liveband.estimators.context.regression import Regression
from liveband.estimators.context.rows import Rows
from liveband.evidence import features
from liveband.evidence.arrays import Floats, History, Sums
from liveband.evidence.delay import Delay
from liveband.evidence.sample import Sample


def fit(
    sample: Sample, delay: Delay, history: History, *, arms: int, goal: str
) -> Regression | None:
    """None while the contexts tell no visitors apart, or the rewards tell no decisions apart."""
    if (rows := _rows(sample, arms)) is None:
        return None
    default, matured = delay.summary.default, maturity.of(rows, sample, delay, history)
    gains = np.where(np.isnan(sample.scores), 0.0, sample.scores - default)
    if not history.binary:
        each = Sums(*(values[None, :, None] for values in (np.ones(len(gains)), gains, gains**2)))
        gains = giants.tamed(each).total.ravel()
    base = default + maturity.still_to_come(sample, delay, history)
    return _fit(rows, matured, gains, base, goal)


def fit_settled(sample: Sample, *, arms: int, goal: str) -> Regression | None:
    """Where every decision has its final score."""
    if (rows := _rows(sample, arms)) is None:
        return None
    return _fit(rows, Maturity(np.ones(len(sample)), 1.0), sample.scores, 0.0, goal)


def in_full(fit: Regression) -> Regression:
    """The same decisions with their amounts as they were, which figures for people must rest on."""
    if fit.earned is None:
        return fit
    rows = replace(fit.rows, reward=fit.earned[fit.rows.place])
    whole = search.fitted(rows, np.sign(fit.unit), search.familiar(fit, PROVEN), steady=True) or fit
    whole.changed = fit.changed
    return whole


def _rows(sample: Sample, arms: int) -> Rows | None:
    return Rows.of(sample, arms, min(features.VALUES, search.room(arms) // 2))


def _fit(
    rows: Rows, matured: Maturity, gains: Floats, base: Floats | float, goal: str
) -> Regression | None:
    """A decision's reward is `base`, and its gain so far scaled up to what that will come to."""
    steadied = amounts.steadied(rows, gains)
    rows = rows.having(matured.weight, base + steadied / matured.arrived)
    fitted = search.fitted(rows, 1.0 if goal == "max" else -1.0)
    if fitted and steadied is not gains:
        fitted.earned = base + gains / matured.arrived
    return fitted
