"""How large each term's effects are likely to be, from what the other terms leave unexplained.

A column's effect on an arm is a part that all arms share, plus the arm's own. Within a term, each
of the two has a normal prior, whose deviation is zero or one of a few sizes. Averaging over those
by their likelihood gives the prior variances for the regression. So a term that does not matter
fades out as the evidence grows, and can always return.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from liveband.estimators.context.terms import Term
from liveband.evidence.arrays import Floats, Ints

# The smallest size is this share of the noise's deviation; the largest, of the rewards'.
SMALLEST, LARGEST = 0.025, 0.8
# How likely each size is, if there is an effect at all; and for a niche.
SIZES = np.array([0.05, 0.33, 0.33, 0.17, 0.08, 0.04])
NICHE_SIZES = np.array([0.0, 0.0, 0.3, 0.4, 0.25, 0.05])
# A value that is special for one arm has this share of that chance to be so for another.
_SPILL = 0.5
_LEAST_ODDS = 1e-300


class Scores(NamedTuple):
    """What the rows say of each column by itself. Shapes are (arms, columns).

    Its effect is about `pull / precision`, with the variance `1 / precision`.
    """

    precision: Floats
    pull: Floats

    def tempered(self, skew: float) -> "Scores":
        """Trust a few large rewards less than a normal curve would, as Bernstein's bound does."""
        precision = self.precision + 1e-12
        excess = np.maximum(self.pull * (skew / 3), 0.0)
        return Scores(self.precision, self.pull * np.sqrt(precision / (precision + excess)))


class Priors(NamedTuple):
    """Some terms' columns, side by side."""

    starts: Ints  # each term's first column
    term: Ints  # each column's term
    free: Floats
    odds: Floats
    shared_odds: Floats
    niche_odds: Floats

    @classmethod
    def of(cls, terms: Sequence[Term]) -> "Priors":
        widths = np.array([term.width for term in terms])
        odds = np.array([(t.odds, t.shared_odds, t.niche_odds) for t in terms]).T
        free = np.concatenate([term.free for term in terms])
        return cls(widths.cumsum() - widths, np.arange(len(terms)).repeat(widths), free, *odds)


class Relevance(NamedTuple):
    own: Floats  # (arms, columns), prior variances
    shared: Floats  # (columns,)
    log_odds: Floats  # (terms,), that it has effects on single arms
    shared_log_odds: Floats  # (terms,), that it moves all arms together
    merit: Floats  # (terms,), log(1 + the odds that it has any effect)
    hoped: Floats  # (arms, columns), the larger variances that `judge` describes
    sizes: Floats  # (sizes, terms), the chance of each for the effects on single arms


def variances(noise: float) -> Floats:
    """Zero, and the square of each size. The rewards' variance is 1."""
    smallest = SMALLEST**2 * noise
    return np.append(0.0, smallest * (LARGEST**2 / smallest) ** np.linspace(0, 1, len(SIZES)))


def log_likelihood(scores: Scores, free: Floats | float, own: Floats, shared: Floats) -> Floats:
    """Against no effect, at each variance of either part; shape (shared, own, columns)."""
    precision, pull = scores
    left = 1 / (1 + own[:, None, None] * precision)
    pulled = pull * left
    by_arm = own[:, None] * (pull * pulled).sum(axis=1) + free * np.log(left).sum(axis=1)
    left = 1 / (1 + shared[:, None, None] * (precision * left).sum(axis=1))
    together = shared[:, None, None] * pulled.sum(axis=1) ** 2 * left + free * np.log(left)
    return np.asarray((by_arm + together) / 2)


def judge(scores: Scores, priors: Priors, noise: float, sizes: Floats, hope: float) -> Relevance:
    """`sizes` is how likely each size is for the effects on single arms.

    A doubtful term's variance can be the one that shrinks as its mixture does, or the mixture's
    mean, which is far larger. The second learns sooner, but splits the traffic by features that
    may not matter. `hope` goes from the first at 0 to the second at 1.
    """
    grid, precision = variances(noise), scores.precision
    logs = np.add.reduceat(log_likelihood(scores, priors.free, grid, grid), priors.starts, axis=2)
    logs[1:] += np.log(SIZES[:, None] * priors.shared_odds + _LEAST_ODDS)[:, None]
    logs[:, 1:] += np.log(sizes[:, None] * priors.odds + _LEAST_ODDS)
    by_own, by_shared = log_sum(logs), log_sum(logs.swapaxes(0, 1))
    whole = log_sum(by_own)
    own_chances, term_odds = np.exp(by_own - whole), log_sum(by_own[1:]) - by_own[0]
    shared = (grid @ np.exp(by_shared - whole))[priors.term]
    own = _equivalent(own_chances[:, None, priors.term], grid, precision)
    hoped = (grid @ own_chances)[priors.term]
    own += hope * (hoped - own)

    logs = niches(scores, own, shared, grid) + np.log(priors.niche_odds + _LEAST_ODDS)[priors.term]
    of_niche = log_sum(logs)
    chances = np.exp(np.concatenate([0 * logs[:1], logs]) - np.logaddexp(of_niche, 0.0))
    chances[1:] = np.maximum(chances[1:], _SPILL * chances[1:].mean(axis=1, keepdims=True))
    chances[0] = np.maximum(1 - chances[1:].sum(axis=0), 0.0)
    niche_grid = np.append(0.0, grid[1:][NICHE_SIZES > 0])
    own = own + _equivalent(chances, niche_grid, precision)
    hoped = hoped + np.tensordot(niche_grid, chances, 1)
    any_niche = np.logaddexp.reduceat(log_sum(of_niche), priors.starts)
    log_odds = np.logaddexp(term_odds, any_niche)
    shared_log_odds = log_sum(by_shared[1:]) - by_shared[0]
    merit = np.logaddexp(whole, by_own[0] + any_niche)
    return Relevance(own, shared, log_odds, shared_log_odds, merit, hoped, own_chances[1:])


def niches(scores: Scores, own: Floats | float, shared: Floats | float, grid: Floats) -> Floats:
    """The log evidence for a large effect on one arm, by size; shape (sizes, arms, columns)."""
    left = 1 / (1 + own * scores.precision)
    precision, pull = scores.precision * left, scores.pull * left
    # The other arms say what the shared part is.
    doubt = shared / (1 + shared * (precision.sum(axis=0) - precision))
    left = 1 / (1 + doubt * precision)
    pull, precision = (
        (pull - precision * doubt * (pull.sum(axis=0) - pull)) * left,
        precision * left,
    )
    sizes, chances = (x[NICHE_SIZES > 0, None, None] for x in (grid[1:], NICHE_SIZES))
    left = 1 / (1 + sizes * precision)
    return np.asarray((sizes * pull**2 * left + np.log(left)) / 2 + np.log(chances))


def log_sum(logs: Floats) -> Floats:
    """log(sum(exp(logs))) over the first axis. SciPy's takes ten times as long on small arrays."""
    top = logs.max(axis=0)
    return np.asarray(top + np.log(np.exp(logs - top).sum(axis=0)))


def _equivalent(chances: Floats, grid: Floats, precision: Floats) -> Floats:
    """The one prior variance that shrinks an estimate as much as this mixture of them does."""
    left = chances / (1 + grid[:, None, None] * precision)
    return np.asarray((left * grid[:, None, None]).sum(axis=0) / left.sum(axis=0))
