"""The ways in which a reward may depend on the context, and how likely each is beforehand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.evidence.features import Layout, Levels

# The odds that a term favours some arm, summed over all terms of its kind. These constants, and
# those of `relevance`, were chosen by regret on the worlds of benchmarks/context.py.
VALUES, SLOPES, CURVES, RANGES, PAIRS = 2.5, 2.0, 1.0, 1.0, 3.0
# Likewise, that a single value strongly favours one arm.
LONE_VALUES = 0.5
# The odds that a feature's term moves all arms together.
SHARED = 0.5
_WAVES = 5


@dataclass(frozen=True)
class Term:
    """Columns whose effects are all zero, or all of about one size.

    A row's columns are the product, over `keys`, of the table's row for its level.
    """

    keys: tuple[int, ...]  # places in the layout
    tables: tuple[Floats, ...]  # each of shape (levels, columns)
    free: Floats  # the part of each column that the intercept does not already stand for
    odds: float  # that the arms' own effects are not zero
    shared_odds: float
    niche_odds: float = 0.0  # that one column has a large effect on one arm, for each of both
    is_split: bool = False  # whether it is one set of visitors against the rest

    @cached_property
    def width(self) -> int:
        return len(self.free)

    def same_columns(self, other: "Term") -> bool:
        return self.keys == other.keys and all(map(np.array_equal, self.tables, other.tables))

    def write(self, levels: Levels, out: Floats) -> None:
        """Fill `out`, of shape (columns, rows)."""
        out[:] = 1
        for key, table in zip(self.keys, self.tables, strict=True):
            places = levels[key].astype(np.intp)
            for column, values in zip(out, table.T.astype(out.dtype), strict=True):
                column *= values.take(places)


def of_one_feature(layout: Layout, arms: int) -> list[Term]:
    """Each feature's values, and each number's slope and curve."""
    keys, broad = len(layout.features) + 1, []
    values = sum(len(feature.values) + 1 for feature in layout.features)
    for key, feature in enumerate(layout.features):
        shares, bands = feature.shares, len(feature.starts)
        # A few distinct numbers may be codes, such as weekdays, in no meaningful order.
        first = 0 if feature.exact else bands
        if len(flags := np.flatnonzero(shares[first:]) + first):
            table, niche = (
                np.eye(feature.size)[:, flags] - shares[flags],
                LONE_VALUES / (values * arms),
            )
            broad.append(Term((key,), (table,), 1 - shares[flags], VALUES / keys, SHARED, niche))
        if bands > 2:
            waves = feature.waves(_WAVES)
            # Each further bend is expected to be smaller.
            waves[:, 1:] *= (2 / np.arange(2, waves.shape[1] + 1)) ** 1.5
            for table, expected in ((waves[:, :1], SLOPES), (waves[:, 1:], CURVES)):
                broad.append(
                    Term((key,), (table,), np.ones(table.shape[1]), expected / keys, SHARED)
                )
    return broad


def pair_odds(layout: Layout) -> float:
    """That two given features favour some arm together."""
    keys = len(layout.features) + 1
    return PAIRS / (keys * (keys - 1) / 2)
