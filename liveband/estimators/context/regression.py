"""Bayesian linear regression in which an arm's coefficients are shared ones plus its own."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liveband.estimators.context import relevance
from liveband.estimators.context.expectations import Expectations
from liveband.estimators.context.posterior import Posterior, left_out, solve
from liveband.estimators.context.relevance import Priors, Relevance, Scores
from liveband.estimators.context.rows import PERIODS, Rows
from liveband.estimators.context.terms import Term
from liveband.evidence.arrays import Floats

# The prior variance of an arm's overall difference from the others, until that has been judged.
# The rewards' variance is 1.
_ARM_VARIANCE = 0.5
# An arm that falls behind early, by luck, is then too rarely served for its audience to be found.
# So for about the first `_YOUNG` rows, the arms differ on the whole only with these odds. Later,
# their prior deviation is at least this share of the noise's.
_YOUNG, _ARM_ODDS, _LEAST_APART = 2500.0, 0.4, 0.06
# Without noise the equations would have no stable solution in single precision.
_LEAST_NOISE = 1e-4
# An arm's own noise is believed as if so many more of its rewards had the pooled noise.
_BORROWED = 10.0
# No visitor's noise is taken to be less than this share of the average.
_QUIETEST = 0.4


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
        self.moved_at: int | None = None  # the place in the sample of the latest sure change
        self.earned: Floats | None = None  # by place in the sample, if the rewards were steadied
        self.terms: list[Term] = []
        # The periods are not written out, and its first row is the intercept.
        self._design: NDArray[Any] = np.empty((2 + room, len(rows)), np.float32)
        self._design[0] = 1
        self._weight = rows.weight.astype(np.float32)
        self._sizes = np.bincount(rows.arm * PERIODS + rows.period, minlength=rows.arms * PERIODS)
        self._gram: Floats = self._by_period(rows.weight[None]) * np.eye(PERIODS)
        self._pull = self._by_period(rows.weight[None] * self.reward)[:, 0]
        self.noise = np.ones(rows.arms)
        self.mean = np.zeros((rows.arms, PERIODS))
        self._extend(1)
        intercept = np.arange(PERIODS + 1) == PERIODS
        self._solve(np.tile(_ARM_VARIANCE * intercept, (rows.arms, 1)), intercept.astype(float))
        doubt = self.posterior.own[:, PERIODS, PERIODS].mean()
        apart = max(self.mean[:, PERIODS].var(ddof=rows.arms > 1) - 2 * doubt, 0.0)
        self.expected = Expectations.of(apart, rows.served.sum())
        self.find_residuals()
        # The least prior variance of an arm's overall difference.
        self._of_arms = self._least_apart / (1 + (_YOUNG / rows.served.sum()) ** 4)

    @property
    def design(self) -> Floats:
        """The columns after the periods, shape (columns, rows)."""
        return self._design[: self.mean.shape[1] - PERIODS]

    @property
    def room(self) -> int:
        return len(self._design) - len(self.design) - 1  # one is kept for `even_out`

    @property
    def log_odds(self) -> Floats:
        """For each term, that it has effects on single arms."""
        return self.relevance.log_odds[2:]

    def cautious(self) -> Posterior:
        """The posterior, as unsure as it would be if the doubtful terms were large."""
        own = np.maximum(self.relevance.hoped * (self._own > 0), self._own)
        own[:, PERIODS] = np.maximum(self._own[:, PERIODS], self._least_apart)
        wide, _ = solve(*self._over(self.noise), own, self.relevance.shared)
        return wide._replace(mean=self.mean)

    @property
    def log_odds_of_arms(self) -> float:
        """That the arms differ on the whole, from even odds."""
        return float(self.relevance.log_odds[1] - np.log(_ARM_ODDS))

    def effects_on(self, rows: Rows) -> Floats:
        """What the features add to the reward of other rows, on the arms that those were served."""
        effects = np.zeros(len(rows))
        for term, start in zip(self.terms, self.priors.starts[2:].tolist(), strict=True):
            if term.keys:
                term.write(rows.levels, columns := np.empty((term.width, len(rows))))
                for mean, span in zip(self.mean, rows.by_arm, strict=True):
                    effects[span] += mean[start : start + term.width] @ columns[:, span]
        return effects * self.unit

    def include(self, terms: Sequence[Term]) -> None:
        """As many of them as there is room for."""
        end = start = len(self.design)
        for term in terms:
            if end - start + term.width <= self.room:
                self.terms.append(term)
                term.write(self.rows.levels, self._design[end : (end := end + term.width)])
        if end > start:
            self._extend(end)

    def update(self) -> None:
        """Judge each term by what the others leave, and then solve for all together."""
        periods = Term((), (), np.full(PERIODS, 1 - 1 / PERIODS), 0.0, 0.2)
        intercept = Term((), (), np.ones(1), _ARM_ODDS, 0.0)
        self.priors = self.expected.priors([periods, intercept, *self.terms])
        gram, pull = self._over(self._solved_noise)
        solution = self._own, self.posterior.own, self._common
        scores, free = left_out(gram, pull, *solution, self.priors.term)
        rescaled = (part * (self._solved_noise / self.noise)[:, None] for part in scores)
        judged = self.judge(Scores(*rescaled), self.priors._replace(free=free))
        judged.own[:, self.priors.odds[self.priors.term] == 0] = 0
        judged.shared[PERIODS] = 1
        judged.own[:, PERIODS] = np.maximum(judged.own[:, PERIODS], self._of_arms)
        self.relevance = judged
        self.expected = self.expected.after(self.terms, judged)
        self._solve(judged.own, judged.shared)

    def unshrunk(self) -> "Regression":
        """Solved again without drawing the arms together, which is only for serving."""
        other = copy.copy(self)
        other._of_arms = _ARM_VARIANCE
        other.update()
        other.update()
        return other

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
        tempered = scores.tempered(self.skew)
        return relevance.judge(
            tempered, priors, self.noise.min(), self.expected.sizes, self.expected.hope
        )

    @cached_property
    def pulls_by_block(self) -> list[Floats]:
        return self.rows.totals(self.weighted_residual)

    @cached_property
    def pulls(self) -> list[Floats]:
        """For each feature, the sums of the weighted residuals by arm and level."""
        return [each.sum(axis=1) for each in self.pulls_by_block]

    def find_residuals(self) -> None:
        rows, mean = self.rows, self.mean[:, PERIODS:].astype(np.float32)
        fitted = [mean[arm] @ self.design[:, span] for arm, span in enumerate(rows.by_arm)]
        self.residual = self.reward - self.mean[:, :PERIODS].ravel().repeat(self._sizes)
        self.residual -= np.concatenate(fitted)
        # An arm's overall difference is shrunk, and what is left of it is no feature's doing.
        for span, served in zip(rows.by_arm, rows.served.tolist(), strict=True):
            self.residual[span] -= rows.weight[span] @ self.residual[span] / served
        self.weighted_residual = rows.weight * self.residual
        for outdated in ("pulls", "pulls_by_block"):
            vars(self).pop(outdated, None)
        squares = self.weighted_residual * self.residual
        # Few rows can be fitted too well, so the rewards' own variance counts as some more.
        pooled = max((squares.sum() + _BORROWED) / (len(rows) + _BORROWED), _LEAST_NOISE)
        # An arm may look steady only because its rare large rewards have not come yet.
        own = np.array([squares[span].sum() for span in rows.by_arm]) + _BORROWED * pooled
        counts = self._sizes.reshape(rows.arms, -1).sum(axis=1)
        self.noise = np.maximum(own / (counts + _BORROWED), pooled)
        self.skew = float(squares @ self.weighted_residual / (len(rows) * pooled))

    def even_out(self) -> None:
        """Rescale rewards so that each visitor's noise is alike.

        Keen visitors' rewards vary more, and the arms tend to differ more for them too. Where that
        is so, the features multiply the reward rather than add to it. The bend that a logistic
        link would then have is taken out, and a column of its own corrects that guess. Otherwise
        an arm that is served to keen visitors would be credited with the bend.
        """
        typical = self.rows.served @ self.mean / self.rows.served.sum()
        usual = typical[:PERIODS].take(self.rows.period)
        usual += typical[PERIODS:].astype(np.float32) @ self.design
        level, squares = usual - usual.mean(), self.weighted_residual * self.residual
        # A slope that is not clearly there is shrunk to nothing.
        slope = level @ squares / (level @ level + _BORROWED) / (squares.mean() + _LEAST_NOISE)
        self.divisor = np.sqrt(np.maximum(1 + slope * level, _QUIETEST))
        bend = level * level - np.mean(level * level)
        guessed = usual + slope * bend / 2
        self.reward = usual + (self.reward - guessed) / self.divisor
        by_period = self._by_period(self.rows.weight[None] * self.reward)[:, 0]
        self._pull = np.hstack([by_period, self._by_arm(self.design, self.reward)])
        self.terms.append(Term((), (), np.ones(1), 0.0, 1.0))
        self._design[len(self.design)] = bend / (bend.std() + _LEAST_NOISE)
        self._extend(len(self.design) + 1)

    @property
    def _least_apart(self) -> float:
        return float(_LEAST_APART**2 * self.noise.min())

    def _solve(self, own: Floats, shared: Floats) -> None:
        self._own, self._solved_noise = own, self.noise
        self.posterior, self._common = solve(*self._over(self.noise), own, shared)
        self.mean = self.posterior.mean

    def _over(self, noise: Floats) -> tuple[Floats, Floats]:
        return self._gram / noise[:, None, None], self._pull / noise[:, None]

    def _by_period(self, columns: Floats) -> Floats:
        """Their sums, shape (arms, columns, periods)."""
        sums, filled = np.zeros((len(columns), len(self._sizes))), self._sizes > 0
        starts = self._sizes.cumsum() - self._sizes
        sums[:, filled] = np.add.reduceat(columns, starts[filled], axis=1)
        return sums.reshape(len(columns), -1, PERIODS).swapaxes(0, 1)

    def _by_arm(self, columns: Floats, values: Floats) -> Floats:
        weighted = self._weight * values.astype(np.float32)
        return np.array([columns[:, span] @ weighted[span] for span in self.rows.by_arm], float)

    def _extend(self, written: int) -> None:
        """Take in the columns of the design, up to so many."""
        (arms, old), width = self.mean.shape, PERIODS + written
        self.mean = np.hstack([self.mean, np.zeros((arms, width - old))])
        gram, new = np.zeros((arms, width, width)), self.design[old - PERIODS :]
        weighted = new * self._weight
        gram[:, :old, :old] = self._gram
        gram[:, old:, :PERIODS] = self._by_period(weighted)
        for arm, span in self.rows.chunks:
            gram[arm, old:, PERIODS:] += weighted[:, span] @ self.design[:, span].T
        gram[:, :old, old:] = gram[:, old:, :old].swapaxes(1, 2)
        self._gram = gram
        self._pull = np.hstack([self._pull, self._by_arm(new, self.reward)])
