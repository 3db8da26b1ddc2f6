"""Find a segment that a winner serves poorly, and in which a rival has hardly been tried.

The model can take such a segment to be poor on every arm, and then stop trying the rival there. So
this goes by plain means, and asks whether the rival could earn there what it earns elsewhere.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from liveband.estimators.context.rows import Rows
from liveband.evidence.arrays import Bools, Floats
from liveband.evidence.features import Feature

# A segment with less than this share of recent visitors holds up no rollout.
_SIZEABLE = 0.01
# The chance, at one look, of taking any segment for weak by luck, or of clearing one by luck.
_RISK = 0.025


class WeakSpot(NamedTuple):
    key: str
    label: str
    share: float  # of recent visitors
    rival: int
    tries: int  # of the rival, in this segment
    alike: bool  # whether the rival falls too in this key's weak segments, taken together
    stake: float  # what the rival could gain there, spread over all visitors


class _Tally(NamedTuple):
    """Of one feature. The sums have shape (arms, levels), and a higher total is better."""

    feature: Feature
    shares: Floats
    weight: Floats
    total: Floats

    def mean(self, arm: int, levels: Bools) -> tuple[float, float]:
        """Over some levels, with its weight."""
        weight = self.weight[arm, levels].sum()
        return self.total[arm, levels].sum() / weight, weight


class WeakSpots:
    def __init__(self, rows: Rows, sign: float) -> None:
        features, newest, reward = rows.layout.features, rows.newest(), sign * rows.reward
        weights = rows.counts
        totals = [each.sum(axis=1) for each in rows.totals(rows.weight * reward)]
        self._tallies = []
        for key, feature in enumerate(features):
            shares = np.bincount(rows.levels[key][newest], minlength=feature.size) / len(newest)
            self._tallies.append(_Tally(feature, shares, weights[key], totals[key]))
        weight = np.maximum(weights[0].sum(axis=1), 1.0)
        residual = rows.weight * (reward - (totals[0].sum(axis=1) / weight)[rows.arm])
        self._variance = np.bincount(rows.arm, residual**2, rows.arms) / weight

    def of(self, winner: int, arms: Sequence[int]) -> WeakSpot | None:
        """The gravest, with a rival among `arms`."""
        rivals = [arm for arm in arms if arm != winner]
        # A mean of no decisions is NaN, which passes no comparison.
        with np.errstate(divide="ignore", invalid="ignore"):
            spots = [spot for each in self._tallies for spot in self._in(each, winner, rivals)]
        return max(spots, key=lambda spot: (not spot.alike, spot.stake), default=None)

    def _in(self, tally: _Tally, winner: int, rivals: list[int]) -> Iterator[WeakSpot]:
        weight, total, feature = tally.weight[winner], tally.total[winner], tally.feature
        mean, noise = total / weight, self._variance[winner] / weight
        rest = weight.sum() - weight
        drop = ((total.sum() - total) / rest - mean) / np.sqrt(noise * weight.sum() / rest)
        looked_at = sum(np.count_nonzero(each.shares >= _SIZEABLE) for each in self._tallies)
        weak = (tally.shares >= _SIZEABLE) & (drop > -special.ndtri(_RISK / looked_at))
        for rival in rivals if weak.any() else ():
            usual, tried = tally.mean(rival, ~weak)
            at_stake = weak & (usual - mean > np.sqrt(noise + self._variance[rival] / tried))
            alike = self._falls(tally, rival, at_stake, ~weak)
            for level in np.flatnonzero(at_stake).tolist():
                if not self._falls(tally, rival, np.arange(feature.size) == level, ~weak):
                    share, tries = float(tally.shares[level]), round(tally.weight[rival, level])
                    stake = share * float(usual - mean[level])
                    label = feature.labels[level]
                    yield WeakSpot(feature.key, label, share, rival, tries, alike, stake)

    def _falls(self, tally: _Tally, arm: int, here: Bools, elsewhere: Bools) -> bool:
        """Whether the arm clearly does worse on some levels than on others."""
        (own, tries), (usual, tried) = tally.mean(arm, here), tally.mean(arm, elsewhere)
        error = np.sqrt(self._variance[arm] * (1 / tries + 1 / tried))
        return bool(usual - own > -special.ndtri(_RISK) * error)
