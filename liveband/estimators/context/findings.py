"""What a fit says, for people: which features change the best arm, and who should get which."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtr

from liveband.estimators.context.model import Model
from liveband.estimators.context.regression import Regression
from liveband.evidence.arrays import Floats, Ints
from liveband.evidence.features import Feature

# A feature is named once it has this chance of affecting single arms, and this chance that
# choosing by it gains something.
SURE = 0.95
# The priors are hopeful, so that features get explored. Naming one takes this much more evidence.
SCEPTICISM = 2.0
# Features with less than this chance are dropped together, to save time.
_HOPELESS = 0.01
# Averages are taken over at most so many visitors.
_VISITORS = 4000
# Groups are told apart by as many features as keeps them this few, and by the first in any case.
_MOST_GROUPS, _MOST_FEATURES = 12, 3


class Influence(NamedTuple):
    key: str
    gain: float  # the reward that each decision would lose if this feature were ignored
    chance: float  # that it changes the best arm for someone


class Group(NamedTuple):
    conditions: dict[str, str]  # by key, the values or bands; empty for all visitors
    share: float  # of the visitors
    arm: int
    runner_up: int
    lead: float  # over the runner-up, in reward for each decision
    chance: float  # that the arm beats the runner-up for this group as a whole


@dataclass(frozen=True)
class Findings:
    features: list[Influence]  # the largest gain first
    groups: list[Group]  # the largest first
    means: list[float]  # of each arm, if all visitors got it
    errors: list[float]
    decisions: int  # that these rest on
    changed: bool  # whether older ones were set aside, because the gaps between arms changed

    @classmethod
    def of(cls, fit: Regression, offered: Ints | None = None) -> "Findings":
        """`offered` holds the places of the arms that may be recommended; by default all."""
        every_arm = np.arange(fit.rows.arms)
        means, errors = _Visitors(fit, every_arm).overall()
        visitors = _Visitors(_proven(fit), every_arm if offered is None else offered)
        named = _influences(visitors)
        keys = [key for key, _ in named[:_MOST_FEATURES]]
        while len(groups := _groups(visitors, keys)) > _MOST_GROUPS and len(keys) > 1:
            keys.pop()
        influences = [influence for _, influence in named]
        return cls(influences, groups, means.tolist(), errors.tolist(), len(fit.rows), fit.changed)


class _Visitors:
    """A fair sample of the visitors, and the model's view of them."""

    def __init__(self, fit: Regression, offered: Ints) -> None:
        self.fit, self.offered, self.model = fit, offered, Model.of(fit).of_arms(offered)
        self.features = self.model.layout.features
        self.places = [fit.rows.layout.features.index(feature) for feature in self.features]
        newest = fit.rows.newest()
        self.rows = rows = newest[:: -(-len(newest) // _VISITORS)]
        self.levels = np.array([fit.rows.levels[p][rows] for p in self.places], np.int64)
        self.levels = self.levels.reshape(len(self.places), len(rows)).T
        # In the rewards' own units.
        self.scale: Floats = abs(fit.unit) * fit.divisor[rows, None]
        self.columns = self.model.columns(self.levels)

    def best(self, levels: Ints, known: list[int]) -> Ints:
        """The best arm for visitors of whom only some features are known, with these levels."""
        columns = np.ones((len(levels), self.columns.shape[1]))
        for key, (feature, table) in enumerate(zip(self.features, self.model.tables, strict=True)):
            columns *= (
                table[levels[:, known.index(key)]] if key in known else feature.shares @ table
            )
        return np.asarray((columns @ self.model.mean.T).argmax(axis=1))

    def advantage(self, arms: Ints, others: Ints, among: Floats) -> tuple[float, float]:
        """What these arms earn over the others, weighing visitors by `among`; its chance of > 0."""
        unit = np.eye(self.model.arms)
        weights = (unit[arms] - unit[others]).T @ (self.columns * self.scale * among[:, None])
        mean, variance = self.model.combined(weights / among.sum())
        return mean, float(ndtr(mean / variance**0.5)) if variance > 0 else 0.0

    def overall(self) -> tuple[Floats, Floats]:
        fit, weights = self.fit, (self.columns * self.scale).mean(axis=0)
        unit = np.eye(self.model.arms)
        means, variances = np.array([self.model.combined(np.outer(u, weights)) for u in unit]).T
        # The model gives the gaps between arms. What was earned gives their level.
        newest, served = fit.rows.newest(), self.model.mean[fit.rows.arm[self.rows]]
        expected = np.vecdot(served, self.columns * self.scale).mean()
        level = np.average(fit.rows.reward[newest], weights=fit.rows.weight[newest])
        return level + np.sign(fit.unit) * (means - expected), np.sqrt(variances)


def _affecting(fit: Regression) -> dict[int, float]:
    """For each feature that may still affect single arms, the chance that it does."""
    log_odds: dict[int, float] = {}
    for term, own in zip(fit.terms, fit.log_odds, strict=True):
        for key in term.keys if term.odds else ():
            log_odds[key] = np.logaddexp(log_odds.get(key, -np.inf), own)
    return {key: float(expit(odds - np.log(SCEPTICISM))) for key, odds in log_odds.items()}


def _proven(fit: Regression) -> Regression:
    """The fit, with only those features left that surely affect single arms.

    The doubtful ones go one at a time, since of two that say the same, each looks needless.
    """
    while (chances := _affecting(fit)) and (least := min(chances.values())) < SURE:
        fit = fit.without([key for key in chances if chances[key] <= max(least, _HOPELESS)])
    return fit


def _influences(visitors: _Visitors) -> list[tuple[int, Influence]]:
    """Drop the least useful feature, until choosing by each of the rest is proven to gain."""
    chances, everyone = _affecting(visitors.fit), np.ones(len(visitors.levels))
    affects = {key: chances[p] for key, p in enumerate(visitors.places) if p in chances}
    known = list(affects)
    while known:
        best, found = visitors.best(visitors.levels[:, known], known), []
        for key in known:
            rest = [other for other in known if other != key]
            without = visitors.best(visitors.levels[:, rest], rest)
            gain, chance = visitors.advantage(best, without, everyone)
            found.append(
                (key, Influence(visitors.features[key].key, gain, min(chance, affects[key])))
            )
        weakest, influence = min(found, key=lambda each: each[1].chance)
        if influence.chance >= SURE:
            return sorted(found, key=lambda each: -each[1].gain)
        known.remove(weakest)
    return []


def _groups(visitors: _Visitors, keys: list[int]) -> list[Group]:
    features = [visitors.features[key] for key in keys]
    seen = [np.unique(visitors.levels[:, key]) for key in keys]
    sizes = [len(levels) for levels in seen]
    cells = np.array(np.meshgrid(*seen, indexing="ij"), np.int64).reshape(
        len(keys), -1 if keys else 1
    )
    best = visitors.best(cells.T, keys).reshape(sizes)
    groups = []
    for parts, arm in _merged(best, features, seen):
        inside = np.ones(len(visitors.levels))
        conditions = {}
        for key, feature, levels, part in zip(keys, features, seen, parts, strict=True):
            inside *= np.isin(visitors.levels[:, key], part)
            if len(part) < len(levels):
                conditions[feature.key] = _label(feature, part)
        if inside.any():
            means = inside @ (visitors.columns * visitors.scale) @ visitors.model.mean.T
            means[arm] = -np.inf
            rival = int(means.argmax())
            lead, chance = visitors.advantage(
                np.full(len(inside), arm), np.full(len(inside), rival), inside
            )
            places = int(visitors.offered[arm]), int(visitors.offered[rival])
            groups.append(Group(conditions, float(inside.mean()), *places, lead, chance))
    return sorted(groups, key=lambda group: -group.share)


def _merged(
    best: NDArray[np.int64], features: list[Feature], seen: list[Ints]
) -> Iterator[tuple[list[list[int]], int]]:
    """Each group's levels by feature, and its arm. Levels that lead to the same arms are joined."""
    if not features:
        yield [], int(best)
        return
    alike: dict[bytes, list[int]] = {}
    for place, arms in enumerate(best):
        alike.setdefault(arms.tobytes(), []).append(place)
    for places in alike.values():
        for parts, arm in _merged(best[places[0]], features[1:], seen[1:]):
            yield [seen[0][places].tolist(), *parts], arm


def _label(feature: Feature, levels: list[int]) -> str:
    bands = np.array([level for level in levels if level < len(feature.starts)])
    runs = np.split(bands, np.flatnonzero(np.diff(bands) > 1) + 1) if len(bands) else []
    names = [feature.label(run[0], run[-1]) for run in runs]
    return ", ".join([*names, *(feature.labels[level] for level in levels[len(bands) :])])
