"""What a fixed allocation would have earned, from a log that another one produced.

With the weight w = target chance / logged chance of the arm that was served:

- IPS = mean(w·R) (Horvitz and Thompson, 1952);
- self-normalised = Σ w·R / Σ w (Swaminathan and Joachims, 2015);
- doubly robust = mean(Σ target·Q + w·(R − Q)) (Dudík, Langford and Li, 2011). Q comes from
  earlier rows only, so the estimate stays unbiased on an adaptive log.

The intervals are large-sample ones. They fail where a few rows carry the estimate, and then no
value is given.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from liveband.evidence.arrays import Floats, Ints

FEWEST_EFFECTIVE_ROWS = 30
FEWEST_EFFECTIVE_EVENTS = 5
# Rewards' worth of the overall mean in each arm's Q, which keeps thin arms from adding noise.
_SHRINKAGE = 10.0
_SMALLEST_CHANCE = 1e-30  # keeps squared weights finite; such a row is refused anyway


@dataclass(frozen=True, slots=True)
class Estimate:
    """Mean reward for each decision. Where the log cannot support it, `value` is None."""

    value: float | None
    standard_error: float | None = None
    interval: tuple[float, float] | None = None
    untrusted_value: float | None = None  # what the formula gave, for diagnosis only


def estimate(value: float, error: float, alpha: float, *, binary: bool) -> Estimate:
    """A rate gets Wilson's interval at its effective size, since rare successes are skewed."""
    z = float(ndtri(1 - alpha / 2))
    centre, half = value, z * error
    if binary and 0 < value < 1:
        pull = half**2 / (value * (1 - value))
        centre = (value + pull / 2) / (1 + pull)
        half = math.sqrt(half**2 + pull**2 / 4) / (1 + pull)
    return Estimate(value, error, (centre - half, centre + half))


class Weighted:
    """Running sums over a log, in its order, for one target allocation of shape (arms,)."""

    def __init__(self, target: Floats, *, binary: bool) -> None:
        self.target, self.binary = target, binary
        self.rows = 0
        self.largest_weight = 0.0
        self.counts = np.zeros(len(target))
        self._totals = np.zeros(len(target))
        self._origin = 0.0  # rewards are measured from the first, to keep their squares precise
        # The sums, and sums of products, of w, w·R and the doubly robust term.
        self._sums = np.zeros(3)
        self._products = np.zeros((3, 3))

    def add(
        self, arms: Ints, chances: Floats, rewards: Floats, targets: Floats | None = None
    ) -> None:
        """`targets`, of shape (rows, arms), gives these rows allocations of their own."""
        if not self.rows and len(rewards) and not self.binary:
            self._origin = float(rewards[0])
        start = 0
        while start < len(arms):
            block = slice(start, start + 1 + self.rows // 10)
            own = self.target if targets is None else targets[block]
            self._add_block(arms[block], chances[block], rewards[block] - self._origin, own)
            start = block.stop

    def _add_block(self, arms: Ints, chances: Floats, rewards: Floats, targets: Floats) -> None:
        overall = self._totals.sum() / max(self.rows, 1)
        model = (self._totals + _SHRINKAGE * overall) / (self.counts + _SHRINKAGE)
        chances = np.maximum(chances, _SMALLEST_CHANCE)
        wanted = targets[arms] if targets.ndim == 1 else targets[np.arange(len(arms)), arms]
        weights = wanted / chances
        robust = targets @ model + weights * (rewards - model[arms])
        self._compare(arms, (rewards - model[arms]) / chances, model, robust)
        terms = np.stack([weights, weights * rewards, robust])
        self._sums += terms.sum(axis=1)
        self._products += terms @ terms.T
        self.largest_weight = max(self.largest_weight, float(weights.max()))
        self.counts += np.bincount(arms, minlength=len(self.target))
        self._totals += np.bincount(arms, rewards, len(self.target))
        self.rows += len(arms)

    def _compare(self, arms: Ints, corrections: Floats, model: Floats, robust: Floats) -> None:
        """For a subclass. A single arm's term is its Q, plus the correction if it was drawn."""

    @property
    def mean_weight(self) -> float:
        return float(self._sums[0]) / max(self.rows, 1)

    @property
    def effective_sample_size(self) -> float:
        """(Σw)² / Σw²."""
        return self._effective(1, 0)

    def objection(self) -> str | None:
        """Why the estimates cannot be trusted, if they cannot."""
        size = self.effective_sample_size
        if size < FEWEST_EFFECTIVE_ROWS:
            share = self.largest_weight / self._sums[0] if size else 0
            return (
                f"the {self.rows:,} decisions are worth only {size:.1f} for this policy, and "
                f"{FEWEST_EFFECTIVE_ROWS} are needed"
                + (f"; a single one holds {share:.0%} of all weight" if share > 0.1 else "")
            )
        if abs(self.mean_weight - 1) > max(4 * self._error(1, 0, 0), 0.05):
            return (
                f"the weights average {self.mean_weight:.3g} instead of 1, so the logged "
                "probabilities are wrong, rows are missing, or some arms were not always on offer"
            )
        events = self._effective(self._origin, 1)
        if self.binary:
            events = min(events, self._effective(1, -1))
        if events < FEWEST_EFFECTIVE_EVENTS:
            return (
                f"the estimate rests on about {events:.1f} outcomes that differ from the rest, "
                f"and {FEWEST_EFFECTIVE_EVENTS} are needed"
            )
        return None

    def estimates(self, alpha: float, *, trusted: bool) -> tuple[Estimate, Estimate, Estimate]:
        """IPS, self-normalised and doubly robust."""
        if not self._sums[0]:
            return Estimate(None), Estimate(None), Estimate(None)
        weight, earned, robust = (self._sums / self.rows).tolist()
        ratio = earned / weight
        ips, snips, dr = (
            estimate(value, error, alpha, binary=self.binary)
            if trusted
            else Estimate(None, untrusted_value=value)
            for value, error in (
                (earned + self._origin * weight, self._error(self._origin, 1, 0)),
                (ratio + self._origin, self._error(-ratio, 1, 0) / weight),  # the delta method
                (robust + self._origin, self._error(0, 0, 1)),
            )
        )
        return ips, snips, dr

    def _error(self, *mix: float) -> float:
        """The standard error of the mean of a mix of the three terms."""
        spread = float(mix @ self._products @ mix - (self._sums @ mix) ** 2 / self.rows)
        return math.sqrt(max(spread, 0) / max(self.rows - 1, 1) / self.rows)

    def _effective(self, *mix: float) -> float:
        """How many equal rows a mix of w and w·R is worth."""
        squares = mix @ self._products[:2, :2] @ mix
        return float((self._sums[:2] @ mix) ** 2 / squares) if squares > 0 else 0.0
