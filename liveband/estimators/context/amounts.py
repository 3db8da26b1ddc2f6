"""Take the noise out of skewed amounts, such as orders, as far as no arm changes them.

Most of revenue's noise is the size of each order, which often has nothing to do with the arm. So an
amount is split in three: the mean amount, a line in its logarithm, and the rest, which holds the
tail. The last two count as far as they are seen to depend on the arm, for anyone. If they do, the
reward is whole again; if not, leaving them out moves no arm ahead of another.
"""

import numpy as np
from scipy import special

from liveband.estimators.context import search
from liveband.estimators.context.relevance import log_sum
from liveband.estimators.context.rows import Rows
from liveband.evidence.arrays import Floats

# Before any evidence, the odds that a part depends on the arm. Half are for all visitors alike,
# and half for some, whose terms have about these odds in all.
_ODDS, _OF_TERMS = 0.3, 6.0
# A part is worth questioning if the variance without it is at most this share.
_CALMER = 0.8
_FEWEST = 16


def steadied(rows: Rows, gains: Floats) -> Floats:
    """`gains` are rewards less the default, in the sample's order. Only positive ones change."""
    earned = gains > 0
    if earned.sum() < _FEWEST or not np.ptp(gains[earned]):
        return gains
    usual = gains[earned].mean()
    excess = np.where(earned, gains / usual - 1, 0.0)
    logs = np.log(gains, out=np.zeros(len(gains)), where=earned)
    line = np.where(earned, logs - logs[earned].mean(), 0.0)
    of_rest = 0.0
    if line.var() < _CALMER * excess.var():
        # A few giant orders in a row would look like a change.
        of_rest = _dependence(rows.having(earned, excess - line), steady=True)
    else:
        line = excess  # the tail is light, and a logarithm would only lose something
    plain = gains / usual - excess
    # Where most decisions earn something, the amount is all that there is to learn from.
    of_line = 1.0
    if earned.mean() < 0.5 and plain.var() < _CALMER * (plain + line).var():
        of_line = max(_dependence(rows.having(earned, line)), of_rest)
    if of_line == 1 and (of_rest == 1 or line is excess):
        return gains
    return np.asarray(usual * (plain + of_line * line + of_rest * (excess - line)))


def _dependence(rows: Rows, *, steady: bool = False) -> float:
    """The chance that these rows' rewards depend on the arm."""
    fit = search.fitted(rows, 1.0, steady=steady)
    if fit is None or fit.moved_at is not None:
        return 1.0
    log_odds = np.append(fit.log_odds - np.log(_OF_TERMS), fit.log_odds_of_arms)
    return float(special.expit(log_sum(log_odds) + np.log(_ODDS / 2)))
