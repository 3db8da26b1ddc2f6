"""The ways in which a reward may depend on the context, and how likely each is beforehand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from liveband.evidence.arrays import Floats, Ints
from liveband.evidence.features import Layout

# The odds that a term favours some arm, summed over all terms of its kind. These constants, and
# those of `relevance`, were chosen by regret on the worlds of benchmarks/context.py.
VALUES, SLOPES, CURVES, STEPS, PAIRS = 2.5, 3.0, 0.8, 0.3, 3.0
# Likewise, that a single value, or a single cell of a pair, strongly favours one arm.
LONE_VALUES, NICHES = 0.5, 1.0
# The odds that a feature's term moves all arms together.
SHARED = 0.5
_WAVES = 6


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

    @cached_property
    def width(self) -> int:
        return len(self.free)

    def same_columns(self, other: "Term") -> bool:
        return self.keys == other.keys and all(map(np.array_equal, self.tables, other.tables))

    def write(self, levels: list[Ints], out: Floats) -> None:
        """Fill `out`, of shape (columns, rows)."""
        first, *others = (table.T.astype(out.dtype) for table in self.tables)
        first.take(levels[self.keys[0]], axis=1, out=out, mode="clip")  # which needs no buffer
        for key, table in zip(self.keys[1:], others, strict=True):
            out *= table.take(levels[key], axis=1)


def of_one_feature(layout: Layout, arms: int) -> list[Term]:
    """Each feature's values, and each number's slope and curve."""
    keys, broad = len(layout.features) + 1, []
    values = sum(len(feature.values) + 1 for feature in layout.features)
    for key, feature in enumerate(layout.features):
        shares, bands = feature.shares, len(feature.starts)
        # A few distinct numbers may be codes, such as weekdays, in no meaningful order.
        first = 0 if feature.exact else bands
        if len(flags := np.flatnonzero(shares[first:]) + first):
            table, niche = np.eye(feature.size)[:, flags], LONE_VALUES / (values * arms)
            broad.append(Term((key,), (table,), 1 - shares[flags], VALUES / keys, SHARED, niche))
        if bands > 2:
            waves = feature.waves(_WAVES)
            # Each further bend is expected to be smaller.
            waves[:, 1:] *= 2 / np.arange(2, waves.shape[1] + 1)
            for table, expected in ((waves[:, :1], SLOPES), (waves[:, 1:], CURVES)):
                broad.append(
                    Term((key,), (table,), np.ones(table.shape[1]), expected / keys, SHARED)
                )
    return broad


def thresholds(layout: Layout, key: int) -> list[Term]:
    """For each band of a number but the first: whether the number reaches it."""
    feature = layout.features[key]
    levels, bands = np.arange(feature.size), len(feature.starts)
    above = (levels >= np.arange(1, bands)[:, None]) & (levels < bands)
    centred = above - (above @ feature.shares)[:, None]
    odds = STEPS / ((len(layout.features) + 1) * max(bands, 1))
    return [Term((key,), (step[:, None],), np.ones(1), odds, odds) for step in centred]
