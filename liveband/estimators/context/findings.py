"""What a fit says, for people: which features change the best arm, and who should get which."""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from liveband.estimators.context import grouping
from liveband.estimators.context.model import Model
from liveband.estimators.context.regression import Regression
from liveband.evidence.arrays import Floats, Ints

# A feature is named once it has this chance of affecting single arms, and this chance that
# choosing by it gains something.
SURE = 0.95
# The priors are hopeful, so that features get explored. Naming one takes this much more evidence.
SCEPTICISM = 2.0
# Features with less than this chance are dropped together, to save time.
_HOPELESS = 0.01
# Averages are taken over at most so many visitors.
_VISITORS = 4000
# To bound the work, groups are made from at most so many combinations of the features' levels.
_MOST_CELLS = 50_000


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
    suited: float  # the share of the group for whom the arm is the best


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
        fit, every_arm = fit.unshrunk(), np.arange(fit.rows.arms)
        means, errors = _Visitors(fit, every_arm).overall()
        visitors = _Visitors(_proven(fit), every_arm if offered is None else offered)
        named = _influences(visitors)
        groups = _groups(visitors, [key for key, _ in named])
        influences = [influence for _, influence in named]
        return cls(
            influences, groups, means.tolist(), errors.tolist(), fit.rows.decisions, fit.changed
        )


def favoured(fit: Regression, offered: Ints) -> Floats:
    """For what share of the visitors each arm seems best, by doubtful features too."""
    visitors = _Visitors(fit, offered)
    best = offered[(visitors.columns @ visitors.model.mean.T).argmax(axis=1)]
    return np.bincount(best, minlength=fit.rows.arms) / len(best)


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
        return mean, float(special.ndtr(mean / variance**0.5)) if variance > 0 else 0.0

    def overall(self) -> tuple[Floats, Floats]:
        """The model gives each arm's gap to what was served. What that earned gives their level."""
        fit, rows, unit = self.fit, self.fit.rows, np.eye(self.model.arms)
        columns = self.columns * self.scale * rows.weight[self.rows, None]
        columns /= rows.weight[self.rows].sum()
        served = unit[rows.arm[self.rows]].T @ columns
        gaps = [self.model.combined(np.outer(arm, columns.sum(axis=0)) - served) for arm in unit]
        means, variances = np.array(gaps).T
        newest = rows.newest()
        level = np.average(rows.reward[newest], weights=rows.weight[newest])
        noise = fit.unit**2 * fit.noise.mean() / rows.weight[newest].sum()
        return level + np.sign(fit.unit) * means, np.sqrt(variances + noise)


def _affecting(fit: Regression) -> dict[int, float]:
    """For each feature that may still affect single arms, the chance that it does."""
    log_odds: dict[int, float] = {}
    for term, own in zip(fit.terms, fit.log_odds, strict=True):
        for key in term.keys if term.odds else ():
            log_odds[key] = np.logaddexp(log_odds.get(key, -np.inf), own)
    return {key: float(special.expit(odds - np.log(SCEPTICISM))) for key, odds in log_odds.items()}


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
    """Of the ways to group by the first few keys, the one that suits the most visitors."""
    levels = visitors.levels[:, keys]
    favourites = visitors.best(levels, keys)
    seen = [np.unique(column) for column in levels.T]
    ways = []
    for count in range(bool(keys), len(keys) + 1):
        sizes = [len(each) for each in seen[:count]]
        if math.prod(sizes) > _MOST_CELLS:
            break
        cells = np.array(list(product(*seen[:count])), np.int64)
        best = visitors.best(cells, keys[:count]).reshape(sizes)
        parts = grouping.groups(best, seen[:count], levels[:, :count])
        if count <= 1 or len(parts) <= grouping.MOST:
            by_key = (dict(zip(keys, part, strict=False)) for part in parts)
            ways.append([_group(visitors, part, favourites) for part in by_key])
    # Among equals, the first has the fewest features.
    chosen = max(ways, key=lambda way: round(sum(each.share * each.suited for each in way), 9))
    return sorted(chosen, key=lambda group: -group.share)


def _group(visitors: _Visitors, levels: dict[int, list[int]], favourites: Ints) -> Group:
    inside, conditions = np.ones(len(favourites)), {}
    for key, part in levels.items():
        feature, column = visitors.features[key], visitors.levels[:, key]
        inside *= np.isin(column, part)
        if rest := np.setdiff1d(column, part).tolist():
            conditions[feature.key] = grouping.label(feature, part, rest)
    means = inside @ (visitors.columns * visitors.scale) @ visitors.model.mean.T
    arm = int(means.argmax())
    means[arm] = -np.inf
    rival = int(means.argmax())
    lead = visitors.advantage(np.full(len(inside), arm), np.full(len(inside), rival), inside)
    places = int(visitors.offered[arm]), int(visitors.offered[rival])
    suited = float(np.average(favourites == arm, weights=inside))
    return Group(conditions, float(inside.mean()), *places, *lead, suited)
