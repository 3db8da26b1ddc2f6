"""Test whether the arms got the decisions that their logged chances promise."""

import numpy as np
from scipy.special import gammaln

from liveband.evidence.arrays import Floats

# Gamma priors with the mean 1, for the factor by which an arm's traffic is off: by about 18%, 6%
# or 2%. Larger faults soon show under the widest.
_SHAPES: Floats = np.array([[30.0], [300.0], [3000.0]])
# A sound experiment ever reaches these odds with a chance of at most one in as many.
_WARNING, _PROOF = 50, 10_000


class RatioTest:
    """An always-valid test of sample ratio mismatch, for chances that may change at every step.

    With an arm's count n and summed chances e, ∏ rⁿ·exp(−(r − 1)·e) over the arms is a
    supermartingale for any factors r. Its average over Gamma priors has a closed form, and gives
    the odds against the logged chances.
    """

    def __init__(self, arms: int) -> None:
        self._observed, self._expected = np.zeros((2, arms))
        self._log_odds = self._highest = -np.inf
        # When the odds were highest: the arm that was farthest off, its count, and its due.
        self.example = (0, 0.0, 0.0)

    def add(self, chances: Floats, counts: Floats) -> None:
        """Take in the next decisions. Shapes are (allocations, arms)."""
        self._observed += np.einsum("ta->a", counts)
        self._expected += np.einsum("ta->t", counts) @ chances
        n, e, k = self._observed, self._expected, _SHAPES
        terms = gammaln(k + n) - gammaln(k) + k * np.log(k) - (k + n) * np.log(k + e) + e
        # Each arm has its own prior, so that one faulty arm among many stands out.
        self._log_odds = (np.logaddexp.reduce(terms) - np.log(len(k))).sum()
        if self._log_odds > self._highest:
            arm = int(((n - e) ** 2 / (e + 1)).argmax())
            self._highest, self.example = self._log_odds, (arm, n[arm], e[arm])

    @property
    def failed(self) -> bool:
        """Whether the counts have ever been off beyond doubt."""
        return bool(self._highest > np.log(_PROOF))

    @property
    def suspect(self) -> bool:
        """Whether they have failed, or are now off by enough for a warning."""
        return self.failed or bool(self._log_odds > np.log(_WARNING))
