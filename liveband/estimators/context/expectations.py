"""What the terms that are proven so far suggest about the others.

Where one feature favours some arm, others are likelier to, and by about as much. Until that can be
known, arms that are far apart on the whole are a hint of the same.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from liveband.estimators.context.relevance import SIZES, Priors, Relevance
from liveband.estimators.context.terms import Term
from liveband.evidence.arrays import Floats

PROVEN = 3.0  # log odds
# Each proven term adds so many times the others' odds, and so many more within its own features.
_ELSEWHERE, _KINDRED = 0.7, 2.0
# That raises a split's odds no higher than the first, and any other term's than the second.
_HIGHEST = 0.4, 2.0
# Each also gives doubtful terms this share more of the benefit of the doubt: see `relevance.judge`.
_HOPE = 0.25
# The usual sizes of effects count as so many proven terms, beside the sizes of those that are.
_USUAL_SIZES = 3.0
# Arms whose deviation is well over `_FAR` count as `_HINT` proven terms, with these sizes. That
# fades after about `_HINT_ROWS`.
_FAR, _HINT, _HINT_ROWS = 0.25, 12.0, 5000.0
_LARGE_SIZES = np.array([0.0, 0.0, 0.1, 0.35, 0.4, 0.15])


@dataclass(frozen=True)
class Expectations:
    hint: float  # as a number of proven terms
    proven: tuple[tuple[Term, float], ...] = ()  # each with how sure it is, from 0 to 1
    seen_sizes: Floats | float = 0.0  # summed over those

    @classmethod
    def of(cls, apart: float, rows: float) -> "Expectations":
        """`apart` is the variance of the arms' means, as a share of the rewards'."""
        return cls(_HINT * apart**2 / (apart**2 + _FAR**4) / (1 + (rows / _HINT_ROWS) ** 2))

    def after(self, terms: list[Term], judged: Relevance) -> "Expectations":
        """`terms` are the last that were judged."""
        first = len(judged.log_odds) - len(terms)
        sure = special.expit(2 * (judged.log_odds[first:] - PROVEN))
        proven = tuple(each for each in zip(terms, sure.tolist(), strict=True) if each[1] > 0.01)
        return replace(self, proven=proven, seen_sizes=judged.sizes[:, first:] @ sure)

    @property
    def sizes(self) -> Floats:
        """How likely each is, for a term's effects on single arms."""
        seen = _USUAL_SIZES * SIZES + self.hint * _LARGE_SIZES + self.seen_sizes
        return np.asarray(seen / seen.sum())

    @property
    def hope(self) -> float:
        """From 0 to 1: how far doubtful terms get the benefit of the doubt."""
        count = sum(sure for _, sure in self.proven) + self.hint
        return float(1 - (1 - _HOPE) ** count)

    def priors(self, terms: list[Term]) -> Priors:
        priors, has_keys = Priors.of(terms), np.array([bool(term.keys) for term in terms])
        raised = np.full(len(terms), _ELSEWHERE * self.hint)
        for other, sure in self.proven:
            kindred = np.array([not set(other.keys).isdisjoint(term.keys) for term in terms])
            apart = np.array([term is not other for term in terms])
            raised += sure * apart * (_ELSEWHERE + _KINDRED * kindred)
        most = np.where([term.is_split for term in terms], *_HIGHEST) / (priors.odds + 1e-300)
        raised = np.minimum(1 + raised * has_keys, np.maximum(most, 1.0))
        return priors._replace(odds=priors.odds * raised, niche_odds=priors.niche_odds * raised)
