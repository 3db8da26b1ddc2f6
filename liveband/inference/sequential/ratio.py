"""Test whether the arms got the decisions that their logged chances promise."""

from typing import NamedTuple

import numpy as np
from scipy import special

from liveband.evidence.arrays import Floats
from liveband.evidence.delay import ENOUGH

# Gamma priors with the mean 1, for the factor by which an arm's traffic is off: by about 18%, 6%
# or 2%. Larger faults soon show under the widest.
_SHAPES: Floats = np.array([30.0, 300.0, 3000.0])[:, None, None]
# A sound experiment ever reaches these odds with a chance of at most one in as many.
_WARNING, _PROOF = 50, 10_000


class Ratio(NamedTuple):
    failed: bool  # the counts have at some time been off beyond doubt
    suspect: bool  # that, or they are now off by enough for a warning
    # When the odds were highest: the arm that was farthest off, its count, and its due.
    example: tuple[int, float, float]


def ratio_test(observed: Floats, expected: Floats) -> Ratio:
    """An always-valid test of sample ratio mismatch, for chances that may change at every step.

    It takes each block's counts and summed chances, shape (blocks, arms). With an arm's count n and
    summed chances e so far, ∏ rⁿ·exp(−(r − 1)·e) over the arms is a supermartingale for any factors
    r. Its average over Gamma priors has a closed form, and gives the odds against the chances.
    """
    if observed.sum() <= ENOUGH:  # an alarm on so few would nearly always be false
        return Ratio(False, False, (0, 0.0, 0.0))
    n, e, k = observed.cumsum(axis=0), expected.cumsum(axis=0), _SHAPES
    terms = (
        special.gammaln(k + n) - special.gammaln(k) + k * np.log(k) - (k + n) * np.log(k + e) + e
    )
    # Each arm has its own prior, so that one faulty arm among many stands out.
    log_odds = (np.logaddexp.reduce(terms) - np.log(len(k))).sum(axis=1)
    worst = log_odds.argmax()
    arm = int(((n[worst] - e[worst]) ** 2 / (e[worst] + 1)).argmax())
    failed = bool(log_odds[worst] > np.log(_PROOF))
    suspect = failed or bool(log_odds[-1] > np.log(_WARNING))
    return Ratio(failed, suspect, (arm, n[worst, arm], e[worst, arm]))
