"""A fitted model: how far each arm is ahead for any visitor, and how sure that is."""

from dataclasses import dataclass
from functools import cached_property
from operator import add

import numpy as np

from liveband.estimators.context.regression import Regression
from liveband.estimators.context.rows import PERIODS
from liveband.evidence.arrays import Floats, Ints
from liveband.evidence.features import Layout
from liveband.evidence.packing import pack, unpack

# Gaps that have moved once may move again. Only this share of the tries since then eases the doubt.
_FRESH = 0.5


@dataclass(frozen=True, eq=False)
class Model:
    """Effects are in deviations of a reward, and higher is better."""

    layout: Layout  # the features that it reads
    factors: Floats  # (levels of all features, columns); a visitor's columns are their product
    mean: Floats  # these three are as in `Posterior`
    own: Floats
    shared: Floats
    doubt: Floats  # (arms,), the variance of an arm's mean over all visitors
    remembered: int  # the decisions that it rests on
    hope: float  # see `Expectations`

    @classmethod
    def of(cls, fit: Regression) -> "Model":
        keys = sorted({key for term in fit.terms for key in term.keys})
        features = fit.rows.layout.features
        mean, own, shared = fit.cautious()
        factors = {key: np.ones((features[key].size, mean.shape[1] - PERIODS)) for key in keys}
        for term, start in zip(fit.terms, fit.priors.starts[2:] - PERIODS, strict=True):
            for key, table in zip(term.keys, term.tables, strict=True):
                factors[key][:, start : start + term.width] = table
        rows = fit.rows
        fresh = rows.weight * (rows.age < _FRESH) if fit.changed else rows.weight
        counts = np.bincount(rows.arm, fresh, rows.arms)
        return cls(
            Layout(tuple(features[key] for key in keys)),
            np.vstack([np.ones((1, mean.shape[1] - PERIODS)), *factors.values()]),
            mean[:, PERIODS:],
            own[:, PERIODS:, PERIODS:],
            shared[:, PERIODS:],
            fit.noise / (counts + 1),
            fit.rows.decisions,
            fit.expected.hope,
        )

    @property
    def arms(self) -> int:
        return len(self.mean)

    @property
    def tables(self) -> list[Floats]:
        """Each feature's part of `factors`."""
        return np.split(self.factors, self._firsts)[1:]

    def of_arms(self, arms: Ints) -> "Model":
        parts = self.mean[arms], self.own[arms], self.shared[arms], self.doubt[arms]
        return Model(self.layout, self.factors, *parts, self.remembered, self.hope)

    def columns(self, levels: Ints | list[int]) -> Floats:
        """From levels of shape (..., features) to (..., columns)."""
        places = np.add(levels, self._firsts, dtype=np.int64, casting="unsafe")
        return np.multiply.reduce(self.factors.take(places, axis=0), axis=-2)  # type: ignore[no-any-return]

    def columns_of(self, levels: tuple[int, ...]) -> Floats:
        """The same for one visitor, in less time."""
        rows = list(map(add, levels, self._firsts.tolist()))
        return np.multiply.reduce(self.factors.take(rows, axis=0))  # type: ignore[no-any-return]

    def gaps(self, arm: int) -> tuple[Floats, Floats]:
        """Each arm's coefficients less this arm's: their mean, and their covariance."""
        shared = self.shared - self.shared[arm]
        covariance = self.own + self.own[arm] + shared @ shared.swapaxes(1, 2)
        return self.mean - self.mean[arm], covariance

    def combined(self, weights: Floats) -> tuple[float, float]:
        """The mean and the variance of a sum of coefficients, with weights (arms, columns)."""
        shared = np.einsum("ac,acz->z", weights, self.shared)
        own = np.einsum("ac,acd,ad->", weights, self.own, weights)
        return float((weights * self.mean).sum()), float(own + shared @ shared)

    def to_bytes(self) -> bytes:
        arrays = self.factors, self.mean, self.own, self.shared, self.doubt
        return pack([self.layout.to_json(), self.remembered, self.hope], *arrays)

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Model":
        """Raises ValueError if the bytes are cut short."""
        (layout, remembered, hope), (factors, mean, own, shared, doubt) = unpack(stored)
        return cls(Layout.from_json(layout), factors, mean, own, shared, doubt, remembered, hope)

    @cached_property
    def _firsts(self) -> Ints:
        return np.cumsum([1, *(feature.size for feature in self.layout.features)])[:-1]
