"""The unadjusted analysis: a belief about each arm's mean, from all of its patients.

By default binary outcomes have the prior Beta(1, 1), and numeric ones a normal posterior around
the sample mean. Probabilities are integrated, not sampled, so a look has no Monte Carlo error.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from liveband.evidence.arrays import Bools, Floats, Ints, Sums
from liveband.policies import quadrature
from liveband.policies.posterior import beta_quantile

# Until every active arm has this many outcomes, the prior would decide: nothing adapts or stops.
FEWEST_OUTCOMES = 5
_REACH = 5.5  # standard deviations
_FEWEST_NODES, _MOST_DOUBLINGS = 24, 7
_CELLS = 1_000_000  # bounds the memory of one integration


@dataclass(frozen=True, slots=True)
class Posterior:
    """Independent beliefs, shape (runs, arms). Higher is better, whatever the goal."""

    outcomes: Floats  # how many
    mean: Floats
    deviation: Floats
    beta: tuple[Floats, Floats] | None = None

    @classmethod
    def of(
        cls, outcomes: Sums, *, binary: bool, goal: str, prior: tuple[Floats, Floats] | None = None
    ) -> "Posterior":
        """From the count, sum and sum of squares of each arm's outcomes.

        `prior` has each arm's mean and the patients that it is worth, or 0 for the default.
        """
        count, total, squares = outcomes
        expected, worth = prior or (0.0, 0.0)
        if binary:
            ones, zeros = (np.maximum(worth * share, 1) for share in (expected, 1 - expected))
            ones, zeros = ones + total, zeros + count - total
            a, b = (ones, zeros) if goal == "max" else (zeros, ones)
            return cls(count, a / (a + b), np.sqrt(a * b / (a + b + 1)) / (a + b), (a, b))
        mean = total / np.maximum(count, 1)
        scatter = np.maximum(squares - total * mean, 0)
        freedom = np.maximum(count - 1, 0).sum(axis=1, keepdims=True)
        # One more observation with the pooled variance keeps a few equal outcomes from looking
        # certain. Dividing by n − 2 gives the variance of Student's t.
        pooled = scatter.sum(axis=1, keepdims=True) / np.maximum(freedom, 1)
        deviation = np.sqrt((scatter + pooled) / np.maximum(count * (count - 2), 1))
        trust = worth / np.maximum(count + worth, 1e-300)
        mean, deviation = mean + trust * (expected - mean), deviation * np.sqrt(1 - trust)
        least = 1e-9 * np.abs(mean).max(axis=1, keepdims=True) + 1e-150
        return cls(count, mean if goal == "max" else -mean, np.maximum(deviation, least))

    def rows(self, runs: Bools | Ints) -> "Posterior":
        beta = self.beta and (self.beta[0][runs], self.beta[1][runs])
        return Posterior(self.outcomes[runs], self.mean[runs], self.deviation[runs], beta)

    def informed(self, active: Bools) -> Bools:
        """Whether every active arm has enough outcomes, shape (runs,)."""
        return np.asarray(((self.outcomes >= FEWEST_OUTCOMES) | ~active).all(axis=1))

    def minus_control(self) -> tuple[Floats, Floats]:
        known = np.minimum(self.outcomes, self.outcomes[:, :1]) >= FEWEST_OUTCOMES
        difference = np.where(known, self.mean - self.mean[:, :1], np.nan)
        return difference, np.hypot(self.deviation, self.deviation[:, :1])

    def quantile(self, chance: float) -> Floats:
        if self.beta:
            return beta_quantile(*self.beta, chance)
        return np.asarray(self.mean + special.ndtri(chance) * self.deviation)

    def best(self, active: Bools) -> Floats:
        """The chance that each active arm is the best of them; 0 for the others."""
        chances = np.zeros(active.shape)
        patterns = active @ (1 << np.arange(active.shape[1]))
        for pattern in np.unique(patterns):
            runs = np.flatnonzero(patterns == pattern)
            cells = np.ix_(runs, np.flatnonzero(active[runs[0]]))
            if self.beta:
                a, b = (shape[cells] for shape in self.beta)
                chances[cells] = quadrature.largest_beta(a - 1, a + b - 2)
            else:
                chances[cells] = quadrature.largest_normal(self.mean[cells], self.deviation[cells])
        return chances

    def within(self, active: Bools, margin: float) -> Floats:
        """The chance that all active arms lie within `margin` of each other, shape (runs,)."""
        chance = np.zeros(len(active))
        for lowest in range(active.shape[1]):
            runs = np.flatnonzero(active[:, lowest])
            others = active[runs]
            others[:, lowest] = False
            chance[runs] += self.rows(runs)._integrate(
                lowest, others, lambda p, arm, x: p._below(arm, x + margin) - p._below(arm, x)
            )
        return np.minimum(chance, 1.0)

    def within_at_most(self, active: Bools, margin: float) -> Floats:
        """A cheap bound on `within`: the chance that the highest and lowest arms are close."""
        ranked, runs = np.where(active, self.mean, np.nan), np.arange(len(active))
        top, bottom = (runs, np.nanargmax(ranked, axis=1)), (runs, np.nanargmin(ranked, axis=1))
        gap = self.mean[top] - self.mean[bottom]
        error = np.hypot(self.deviation[top], self.deviation[bottom])
        chance = special.ndtr((margin - gap) / error) - special.ndtr((-margin - gap) / error)
        # This covers the error of taking a Beta belief to be normal.
        slack = 0.4 / np.sqrt(np.minimum(*self.beta)) if self.beta else np.full(active.shape, 1e-6)
        return np.where(gap > 0, chance + np.maximum(slack[top], slack[bottom]), 1)

    def beats_control(self, active: Bools, by: float = 0.0) -> Floats:
        """The chance that each active arm beats the first by more than `by`; NaN for the rest."""
        result = np.full(active.shape, np.nan)
        for arm in range(1, active.shape[1]):
            runs = np.flatnonzero(active[:, arm])
            others = np.zeros((len(runs), active.shape[1]), dtype=bool)
            others[:, arm] = True
            result[runs, arm] = self.rows(runs)._integrate(
                0, others, lambda p, arm, x: 1 - p._below(arm, x + by)
            )
        return result

    def _integrate(self, arm: int, others: Bools, factor: "_Factor") -> Floats:
        """The mean, over the belief about `arm`, of the product of `factor` over `others`.

        The trapezoid rule converges very fast on smooth bells, given nodes as close as the
        narrowest arm is wide. A run's nodes depend on its own counts alone.
        """
        ratios = np.where(others, self.deviation[:, arm, None] / self.deviation, 0)
        needed = 11 * np.sqrt(1 + (np.minimum(ratios, 1e6) ** 2).sum(axis=1))
        if self.beta:
            needed *= 1 + 8 / np.minimum(*self.beta)[:, arm]  # few events: a skewed belief
        doublings = np.clip(np.ceil(np.log2(needed / _FEWEST_NODES)), 0, _MOST_DOUBLINGS)
        result = np.empty(len(others))
        for level in np.unique(doublings):
            count = _FEWEST_NODES << int(level)
            alike = np.flatnonzero(doublings == level)
            for runs in np.array_split(alike, 1 + len(alike) * count // _CELLS):
                part = self.rows(runs)
                x, weight = part._nodes(arm, count)
                for other in range(others.shape[1]):
                    used = others[runs, other]
                    weight[used] *= factor(part.rows(used), other, x[used])
                result[runs] = weight.sum(axis=1)
        return result

    def _nodes(self, arm: int, count: int) -> tuple[Floats, Floats]:
        """Values of the arm's mean and their probabilities, shape (runs, count)."""
        steps = np.linspace(0, 1, count)
        if self.beta:
            # On the logit scale a Beta density is smooth, with exponential tails.
            a, b = (shape[:, arm, None] for shape in self.beta)
            centre, reach = np.log(a / b), _REACH * np.sqrt(1 / a + 1 / b)
            low, high = centre - reach - 7 / a, centre + reach + 7 / b
            logit = low + (high - low) * steps
            x = special.expit(logit)
            log_density = (a + b) * np.log(x) - b * logit
        else:
            z = _REACH * (2 * steps - 1) * np.ones((len(self.mean), 1))
            x = self.mean[:, arm, None] + self.deviation[:, arm, None] * z
            log_density = -z * z / 2
        return x, special.softmax(log_density, axis=1)

    def _below(self, arm: int, x: Floats) -> Floats:
        if self.beta:
            a, b = (shape[:, arm, None] for shape in self.beta)
            return np.asarray(special.betainc(a, b, np.clip(x, 0, 1)), dtype=float)
        return np.asarray(
            special.ndtr((x - self.mean[:, arm, None]) / self.deviation[:, arm, None])
        )


_Factor = Callable[[Posterior, int, Floats], Floats]
