"""Personalising as one more arm: for each visitor, the arm that had the highest chance.

A visitor's favourite is fixed before the draw, so a decision that drew it is a fair trial of
personalising, with a known chance. `Tracker` can then compare it with each real arm as it does
any pair, and the same guarantee holds.

The usual weight, the lower of two chances, would count most those visitors about whom the policy
is least sure. Here it is held to the floor, which every visitor has. So all of them count alike,
and a difference is that of serving everyone one way or the other.
"""

from typing import Any

import numpy as np

from liveband.evidence.arrays import Bools, Floats
from liveband.inference.sequential.columns import REPORTED_DEFAULT
from liveband.inference.sequential.pairs import Pairs, PairSums, weighted

# With a lower floor, or none, visitors count for less where an arm's chance falls short of this.
_LEAST_FLOOR = 0.01
# The plain sums have no use for this column. It takes each arm's overlap with personalising, on
# those visitors whose favourite is another arm.
ELSEWHERE = REPORTED_DEFAULT


class WithFavourite(Pairs):
    """The control, and personalising, each paired with every other arm. Personalising is last."""

    def __init__(self, arms: int, floor: float) -> None:
        super().__init__(arms + 1, [0, arms])
        self.least_chance = max(floor, _LEAST_FLOOR) / arms

    @property
    def rules(self) -> list[Any]:
        return [*super().rules, self.least_chance]

    def extended(self, chances: Floats, personal: Bools) -> Floats:
        """The last column says whether personalising was on offer."""
        return np.column_stack([chances, personal])

    def weigh(self, chances: Floats, decisions: Floats, columns: Floats) -> PairSums:
        real, personal = chances[:, :-1], chances[:, -1:] > 0
        favourite = real.argmax(axis=1, keepdims=True)
        chances = np.hstack([real, np.take_along_axis(real, favourite, axis=1) * personal])
        drawn = np.take_along_axis(columns, favourite[None], axis=2)
        own = np.concatenate([columns[:, :, :-1], drawn], axis=2)[:, :, self.sides]

        sides = chances[:, self.sides]
        shared = np.minimum(sides.min(axis=1), np.where(personal, self.least_chance, 1.0))
        weights = shared[:, None] / (sides + 1e-300)
        # Where an arm is the favourite, one decision stands on both sides and adds no noise.
        same = (self.sides[0, :, None] == favourite) & (self.sides[1, :, None] == self.arms - 1)
        # An arm's own rate of reporting is that of its audience, so all arms get the pooled one.
        plain = np.repeat(columns.sum(axis=(1, 2), keepdims=True) / self.arms, self.arms, axis=2)
        apart = np.einsum("tpr,tr->pr", shared * ~same, decisions)
        plain[ELSEWHERE, 0] = apart[self.places[-1]]
        return weighted(shared, decisions, own, (weights, weights**2 * ~same[:, None]), plain)
