"""Bayesian linear regression in which an arm's coefficients are shared ones plus its own."""

import copy
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liveband.estimators.context import relevance
from liveband.estimators.context.relevance import Priors, Relevance, Scores
from liveband.estimators.context.rows import PERIODS, Rows
from liveband.estimators.context.terms import Term
from liveband.evidence.arrays import Floats, Ints

# The prior variance of an arm's overall difference from the others. The rewards' variance is 1.
ARM_VARIANCE = 0.5
# Without noise the equations would have no stable solution in single precision.
_LEAST_NOISE = 1e-4
_LEAST_PRECISION = 1e-3
# An arm's own noise is believed as if so many more of its rewards had the pooled noise.
_BORROWED = 10.0
# No visitor's noise is taken to be less than this share of the average.
_QUIETEST = 0.4


class Posterior(NamedTuple):
    """Arm a's coefficients are mean[a] + N(0, own[a]) + shared[a] @ z, with one standard z."""

    mean: Floats  # (arms, columns)
    own: Floats  # (arms, columns, columns)
    shared: Floats  # (arms, columns, columns)


def solve(gram: Floats, pull: Floats, own: Floats, shared: Floats) -> tuple[Posterior, Floats]:
    """From each arm's XᵀX and Xᵀy over the noise, and the prior variances of both parts.

    Given the shared part the arms are independent, so each is solved by itself. The shared
    part's mean is returned too.
    """
    unit, deviation, common = np.eye(len(shared)), np.sqrt(own), np.sqrt(shared)
    scale = deviation[:, :, None] * deviation[:, None, :]
    covariance = np.linalg.inv(gram * scale + unit) * scale
    follows = unit - covariance @ gram  # how an arm's coefficients follow the shared ones
    precision = (gram @ follows).sum(axis=0) * common * common[:, None] + unit
    root = common[:, None] * np.linalg.inv(np.linalg.cholesky(precision)).T
    loading = follows @ root
    standard = np.einsum("ac,acz->z", pull, loading)
    mean = (covariance @ pull[:, :, None])[:, :, 0] + loading @ standard
    return Posterior(mean, covariance, loading), root @ standard


def left_out(
    gram: Floats, pull: Floats, own: Floats, covariance: Floats, common: Floats, term: Ints
) -> tuple[Scores, Floats]:
    """What the rows say of each term, were it not in the model; and each column's `Term.free`.

    The other terms' effects on each arm are integrated out, as in Tipping and Faul (2003), "Fast
    marginal likelihood maximisation for sparse Bayesian models". Holding them fixed would let a
    term confirm itself, once an arm is served mostly to one kind of visitor. `own`, `covariance`
    and `common` come from a solution for the first columns; any later ones had no part in it.
    """
    width, same = len(common), term == term[:, None]
    explained = gram[:, :, :width] @ covariance
    rest = pull - gram[:, :, :width] @ common
    rest -= (explained @ rest[:, :width, None])[:, :, 0]
    precision = (gram - explained @ gram[:, :width]) * same
    held = np.zeros_like(precision)
    held[:, :, :width] = precision[:, :, :width] * own[:, None]
    restored = np.linalg.inv(np.eye(len(term)) - held)
    precision = restored @ precision
    # Columns of one term that say the same must not each count in full.
    pooled = precision.sum(axis=0)
    size = np.maximum(pooled.diagonal(), _LEAST_PRECISION)
    free = 1 / np.maximum((pooled**2 / size / size[:, None]).sum(axis=1), 1.0)
    alone = np.maximum(precision.diagonal(axis1=1, axis2=2), 0.0) / free
    pull = (restored @ rest[:, :, None])[:, :, 0]
    # Column by column, so that a shared effect looks the same from every arm's audience.
    pull[:, :width] += alone[:, :width] * common
    return Scores(alone, pull), free


class Regression:
    """The terms in use. The columns are the periods, the intercept, and then the terms'."""

    def __init__(self, rows: Rows, sign: float, room: int) -> None:
        """The rewards must vary. `sign` is −1 if lower is better. Terms may take `room` columns."""
        reward = rows.reward - np.average(rows.reward, weights=rows.weight)
        largest = np.abs(reward).max()  # so that the squares neither overflow nor vanish
        self.unit: float = sign * largest * np.sqrt(np.mean(rows.weight * (reward / largest) ** 2))
        self.rows, self.reward = rows, reward / self.unit
        self.divisor = np.ones(len(rows))  # see `even_out`
        self.changed = False  # whether older rows were set aside
        self.terms: list[Term] = []
        self._design: NDArray[Any] = np.empty((PERIODS + 2 + room, len(rows)), np.float32)
        self._weight = rows.weight.astype(np.float32)
        self._gram: Floats = np.zeros((rows.arms, 0, 0))
        self._counts = np.bincount(rows.arm, rows.weight, rows.arms)
        self.noise = np.ones(rows.arms)
        self.mean = np.zeros((rows.arms, 0))
        self._design[:PERIODS], self._design[PERIODS] = (
            rows.period == np.arange(PERIODS)[:, None],
            1,
        )
        self._pull: Floats = np.zeros((rows.arms, 0))
        self._extend(PERIODS + 1)
        intercept = np.arange(PERIODS + 1) == PERIODS
        self._solve(np.tile(ARM_VARIANCE * intercept, (rows.arms, 1)), intercept.astype(float))
        self.find_residuals()

    @property
    def design(self) -> Floats:
        """Shape (columns, rows)."""
        return self._design[: self.mean.shape[1]]

    @property
    def room(self) -> int:
        return len(self._design) - len(self.design)

    @property
    def log_odds(self) -> Floats:
        """For each term, that it has effects on single arms."""
        return self.relevance.log_odds[2:]

    def include(self, terms: list[Term]) -> None:
        self.terms += terms
        end = len(self.design)
        for term in terms:
            term.write(self.rows.levels, self._design[end : (end := end + term.width)])
        self._extend(end)

    def update(self) -> None:
        """Judge each term by what the others leave, and then solve for all together."""
        periods = Term((), (), np.full(PERIODS, 1 - 1 / PERIODS), 0.0, 0.2)
        intercept = Term((), (), np.ones(1), 0.0, 0.0)
        self.priors = Priors.of([periods, intercept, *self.terms])
        gram, pull = self._over(self._solved_noise)
        solution = self._own, self.posterior.own, self._common
        scores, free = left_out(gram, pull, *solution, self.priors.term)
        rescaled = (part * (self._solved_noise / self.noise)[:, None] for part in scores)
        judged = self.judge(Scores(*rescaled), self.priors._replace(free=free))
        judged.own[:, self.priors.odds[self.priors.term] == 0] = 0
        judged.own[:, PERIODS], judged.shared[PERIODS] = ARM_VARIANCE, 1
        self.relevance = judged
        self._solve(judged.own, judged.shared)

    def without(self, keys: Collection[int]) -> "Regression":
        """Solved again, as if these features could only move all arms together."""
        other = copy.copy(self)
        other.terms = [
            replace(term, odds=0.0, niche_odds=0.0) if set(term.keys) & set(keys) else term
            for term in self.terms
        ]
        # The first update takes their effects out, and the second judges the rest without them.
        other.update()
        other.update()
        return other

    def judge(self, scores: Scores, priors: Priors) -> Relevance:
        return relevance.judge(
            scores.tempered(self.skew), priors, self.noise.min(), self._counts.sum()
        )

    def find_residuals(self) -> None:
        rows, mean = self.rows, self.mean.astype(np.float32)
        fitted = [mean[arm] @ self.design[:, span] for arm, span in enumerate(rows.by_arm)]
        self.residual = self.reward - np.concatenate(fitted)
        squares = self._squares(self.residual)
        # Few rows can be fitted too well, so the rewards' own variance counts as some more.
        pooled = max((squares.sum() + _BORROWED) / (len(rows) + _BORROWED), _LEAST_NOISE)
        # An arm may look steady only because its rare large rewards have not come yet.
        own = np.bincount(rows.arm, squares, rows.arms) + _BORROWED * pooled
        self.noise = np.maximum(own / (np.bincount(rows.arm, None, rows.arms) + _BORROWED), pooled)
        self.skew = float(squares @ (self.residual * rows.weight) / (len(rows) * pooled))

    def even_out(self) -> None:
        """Rescale rewards so that each visitor's noise is alike.

        Keen visitors' rewards vary more, and the arms tend to differ more for them too. Where that
        is so, the features multiply the reward rather than add to it. The bend that a logistic
        link would then have is taken out, and a column of its own corrects that guess. Otherwise
        an arm that is served to keen visitors would be credited with the bend.
        """
        usual = (self._counts @ self.mean / self._counts.sum()).astype(np.float32) @ self.design
        level, squares = usual - usual.mean(dtype=float), self._squares(self.residual)
        # A slope that is not clearly there is shrunk to nothing.
        slope = level @ squares / (level @ level + _BORROWED) / (squares.mean() + _LEAST_NOISE)
        self.divisor = np.sqrt(np.maximum(1 + slope * level, _QUIETEST))
        bend = level * level - np.mean(level * level)
        guessed = usual + slope * bend / 2
        self.reward = usual + (self.reward - guessed) / self.divisor
        self._pull = self._by_arm(self.design, self.reward)
        self.terms.append(Term((), (), np.ones(1), 0.0, 1.0))
        self._design[len(self.design)] = bend / (bend.std() + _LEAST_NOISE)
        self._extend(len(self.design) + 1)

    def _solve(self, own: Floats, shared: Floats) -> None:
        self._own, self._solved_noise = own, self.noise
        self.posterior, self._common = solve(*self._over(self.noise), own, shared)
        self.mean = self.posterior.mean

    def _over(self, noise: Floats) -> tuple[Floats, Floats]:
        return self._gram / noise[:, None, None], self._pull / noise[:, None]

    def _squares(self, residual: Floats) -> Floats:
        return self.rows.weight * residual * residual

    def _by_arm(self, columns: Floats, values: Floats) -> Floats:
        weighted = self._weight * values.astype(np.float32)
        return np.array([columns[:, span] @ weighted[span] for span in self.rows.by_arm], float)

    def _extend(self, width: int) -> None:
        """Take in the columns that have been written, up to this width."""
        arms, old = self.mean.shape
        self.mean = np.hstack([self.mean, np.zeros((arms, width - old))])
        gram = np.zeros((arms, width, width))
        gram[:, :old, :old] = self._gram
        for arm, span in self.rows.chunks:
            columns = self.design[:, span]
            gram[arm, old:] += (columns[old:] * self._weight[span]) @ columns.T
        gram[:, :old, old:] = gram[:, old:, :old].swapaxes(1, 2)
        self._gram = gram
        self._pull = np.hstack([self._pull, self._by_arm(self.design[old:], self.reward)])
