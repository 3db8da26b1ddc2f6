"""Beliefs about the difference of each pair of arms, and the chances that a trial's rules compare.

Each pair is estimated on its own patients, so the beliefs need not fit one set of means. An arm's
differences from its rivals are taken to be normal, and correlated through that arm's own noise
alone, as in Dunnett's test. For two arms, no such assumption is needed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.trial.rates import Rates

# The trapezoid rule over an arm's own noise, in standard deviations.
_NODES = np.linspace(-5.5, 5.5, 56)
# The rule's error is about exp(−2π² × (width / spacing)²), for an integrand of that width. So most
# runs can skip nodes: this many to a width keep the error near 1e-9.
_NODES_TO_A_WIDTH, _LONGEST_STRIDE = 1.05, 3
# Beyond this part of a variance, a rival's distribution would fall between two nodes.
_MOST_SHARED = 0.98
_HALVINGS = 30  # in the search for the end of an interval


@dataclass(frozen=True, slots=True)
class Contrasts:
    """Shape (runs, arms, arms): the first arm minus the second."""

    difference: Floats
    error: Floats  # the standard error
    own: Floats  # the part of the variance that comes from the first arm
    known: Bools  # whether the pair has enough outcomes in common
    rates: Rates | None = None  # if the outcome is binary

    def rows(self, runs: Bools | Ints) -> "Contrasts":
        rates = self.rates and Rates._make(column[runs] for column in self.rates)
        figures = self.difference[runs], self.error[runs], self.own[runs]
        return Contrasts(*figures, self.known[runs], rates)

    def mirrored(self) -> "Contrasts":
        """With lower outcomes counted as higher."""
        rates = self.rates and self.rates._replace(rate=1 - self.rates.rate)
        return replace(self, difference=-self.difference, rates=rates)

    def error_at(self, difference: Floats | float) -> Floats:
        """The standard error for a test of this difference. That of rates depends on it."""
        if self.rates is None:
            return self.error
        variance = self.rates.variance_at(difference)
        return np.sqrt(np.maximum(self.error**2, variance))

    def score_interval(self, z: float) -> tuple[Floats, Floats]:
        """The ends of the differences between rates that a test at `z` would not reject."""
        ends = []
        for limit in (-1.0, 1.0):
            inside, outside = self.difference, np.full_like(self.difference, limit)
            for _ in range(_HALVINGS):
                middle = (inside + outside) / 2
                kept = np.abs(middle - self.difference) <= z * self.error_at(middle)
                inside, outside = np.where(kept, middle, inside), np.where(kept, outside, middle)
            ends.append(inside)
        return ends[0], ends[1]

    def informed(self, active: Bools) -> Bools:
        """Whether every pair of active arms can be compared, shape (runs,)."""
        pairs = active[:, :, None] & active[:, None] & ~np.eye(active.shape[1], dtype=bool)
        return np.asarray((self.known | ~pairs).all(axis=(1, 2)))

    def with_prior(self, difference: Floats, weight: Floats) -> "Contrasts":
        """Combined with a prior that has `weight` times the information of the data."""
        combined = (self.difference + weight * difference) / (1 + weight)
        error, rates = self.error / np.sqrt(1 + weight), self.rates
        if rates:
            rates = Rates(rates.rate, rates.patients * (1 + weight), rates.robust / (1 + weight))
        return replace(self, difference=combined, error=error, rates=rates)

    def best(self, active: Bools) -> Floats:
        """The chance that each active arm is the highest of them; 0 for the others."""
        chances = self._against_all(active, lambda lead, error: special.ndtr(lead / error))
        return np.asarray(chances / np.maximum(chances.sum(axis=1, keepdims=True), 1e-300))

    def within(self, active: Bools, margin: float) -> Floats:
        """The chance that all active arms lie within `margin` of each other, shape (runs,)."""

        def just_ahead(lead: Floats, error: Floats) -> Floats:
            return np.asarray(special.ndtr(lead / error) - special.ndtr((lead - margin) / error))

        chances = self._at_either(margin)._against_all(active, just_ahead)
        return np.asarray(np.minimum(chances.sum(axis=1), 1))

    def within_at_most(self, active: Bools, margin: float) -> Floats:
        """A cheap bound on `within`: the chance of the pair that is least likely to be close."""
        error = self._at_either(margin).error
        upper, lower = ((edge - self.difference) / error for edge in (margin, -margin))
        pairs = active[:, :, None] & active[:, None] & self.known
        close = np.where(pairs, special.ndtr(upper) - special.ndtr(lower), 1)
        return np.asarray(close.min(axis=(1, 2)))

    def beats_control(self, active: Bools, by: float = 0.0) -> Floats:
        """The chance that each active arm beats the first by more than `by`; NaN for the rest."""
        difference, error = self.minus_control()[0], self.error_at(by)[:, :, 0]
        return np.where(active, special.ndtr((difference - by) / error), np.nan)

    def minus_control(self) -> tuple[Floats, Floats]:
        return np.where(self.known[:, :, 0], self.difference[:, :, 0], np.nan), self.error[:, :, 0]

    def _at_either(self, margin: float) -> "Contrasts":
        """With the larger of the errors at the margin's two edges."""
        return replace(self, error=np.maximum(self.error_at(margin), self.error_at(-margin)))

    def _against_all(self, active: Bools, chance: Callable[[Floats, Floats], Floats]) -> Floats:
        """For each active arm, the chance that its lead over every rival meets a condition."""
        result = np.zeros(active.shape)
        run, arm = np.nonzero(active)
        rivals = active[run] & (np.arange(active.shape[1]) != arm[:, None])
        # Against a single rival nothing is shared, so any one node gives the exact answer.
        several = rivals.sum(axis=1) > 1
        own = np.minimum(self.own[run, arm], _MOST_SHARED) * (rivals & several[:, None])
        difference, error = self.difference[run, arm], self.error[run, arm]
        shared, apart = error * np.sqrt(own), error * np.sqrt(1 - own)
        strides = np.where(several, _strides(own), len(_NODES))
        for stride in np.unique(strides):
            rows, nodes = np.flatnonzero(strides == stride), _NODES[::stride]
            product = np.ones((len(rows), len(nodes)))
            for rival in range(active.shape[1]):
                met = rivals[rows, rival]
                pair = rows[met], rival, None
                product[met] *= chance(difference[pair] + shared[pair] * nodes, apart[pair])
            weights = special.softmax(-(nodes**2) / 2)
            result[run[rows], arm[rows]] = np.einsum("rn,n->r", product, weights)
        return result


def _strides(own: Floats) -> Ints:
    """Every how many nodes to take, given the shared part of each comparison (rows, rivals)."""
    width = 1 / np.sqrt(1 + (own / (1 - own)).sum(axis=1))
    strides = width / (_NODES_TO_A_WIDTH * (_NODES[1] - _NODES[0]))
    return np.asarray(strides.clip(1, _LONGEST_STRIDE), dtype=np.int64)
