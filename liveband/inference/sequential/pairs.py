"""Sums that compare two arms over the same times.

For arms a and b with the chances πa and πb, a decision that drew a gets the weight
min(πa, πb) / πa, and likewise for b. Both arms then have the same expected weight at every moment,
so whatever moves both of them cancels, however the traffic was split.

The sums are linear in the rewards, so a reward can be added whenever it arrives.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from liveband.evidence.arrays import Bools, Floats, Ints
from liveband.inference.sequential.columns import DECISIONS

# With more arms than this, comparing every pair costs too much time and memory.
MOST_ARMS_FOR_ALL_PAIRS = 16
# Allocations times pairs in one step, so that temporary arrays stay small.
_CELLS = 2**15


class Pairs:
    """Each of the `references` paired with every other arm. By default, all pairs."""

    def __init__(self, arms: int, references: Sequence[int] | None = None) -> None:
        self.arms = arms
        self.references: Ints = np.arange(arms) if references is None else np.unique(references)
        # For each reference and arm: their pair, and +1 if the reference is its first arm, -1 if
        # it is the second, or 0 for the reference itself.
        reference, other = np.meshgrid(self.references, np.arange(arms), indexing="ij")
        self.signs: Floats = np.sign(other - reference).astype(float)
        codes = np.minimum(reference, other) * arms + np.maximum(reference, other)
        distinct = np.unique(codes[self.signs != 0]) if arms > 1 else np.zeros(1, np.int64)
        self.places: Ints = np.minimum(distinct.searchsorted(codes), len(distinct) - 1)
        self.sides: Ints = np.array(np.divmod(distinct, arms))  # (2, pairs), the two arms

    def __len__(self) -> int:
        return len(self.sides[0])

    @property
    def rules(self) -> list[Any]:
        """What shapes its sums."""
        return [self.arms, self.references.tolist()]

    def extended(self, chances: Floats, personal: Bools) -> Floats:
        """The chances that `weigh` takes, given which allocations are one visitor's own."""
        return chances

    def weigh(self, chances: Floats, decisions: Floats, columns: Floats) -> "PairSums":
        return weigh(self, chances, decisions, columns)

    def of(self, reference: Ints, values: Floats) -> Floats:
        """From (..., pairs, runs) to (..., runs, arms): each run's reference against each arm."""
        places = self.places[self.references.searchsorted(reference)]
        return values[..., places, np.arange(len(reference))[:, None]]

    def signs_of(self, reference: Ints) -> Floats:
        """Shape (runs, arms). It turns "first minus second" into "reference minus arm"."""
        signs: Floats = self.signs[self.references.searchsorted(reference)]
        return signs


class PairSums(NamedTuple):
    """Columns of values, summed over the decisions of each block."""

    overlap: Floats  # (blocks, pairs, runs), the sum of min(πa, πb) over all decisions
    weighted: Floats  # (columns, blocks, 2, pairs, runs), for the two arms of each pair
    weighted_twice: Floats  # the same with squared weights, for variances
    plain: Floats  # (columns, blocks, arms, runs)

    def total(self, included: Floats) -> "PairSums":
        """One block that sums those marked in `included` (blocks, runs)."""
        return PairSums(
            np.einsum("bpr,br->pr", self.overlap, included)[None],
            np.einsum("cbspr,br->cspr", self.weighted, included)[:, None],
            np.einsum("cbspr,br->cspr", self.weighted_twice, included)[:, None],
            np.einsum("cbar,br->car", self.plain, included)[:, None],
        )


def weigh(pairs: Pairs, chances: Floats, decisions: Floats, columns: Floats) -> PairSums:
    """One block, from sums for each allocation.

    `chances` is (allocations, arms, runs), `decisions` (allocations, runs), and `columns`
    (columns, allocations, arms, runs). An arm with the chance 0 is compared with no other.
    """
    sides = chances.take(pairs.sides, axis=1)
    shared = np.minimum(sides[:, 0], sides[:, 1])
    weights = shared[:, None] / (sides + 1e-300)
    own, plain = columns.take(pairs.sides, axis=2), columns.sum(axis=1)[:, None]
    return weighted(shared, decisions, own, (weights, weights * weights), plain)


def weighted(
    shared: Floats, decisions: Floats, own: Floats, weights: tuple[Floats, Floats], plain: Floats
) -> PairSums:
    """From each side's `own` columns, with its weights and their squares."""
    once, twice = (np.einsum("ctspr,tspr->cspr", own, each)[:, None] for each in weights)
    return PairSums(np.einsum("tpr,tr->pr", shared, decisions)[None], once, twice, plain)


class Drawn(NamedTuple):
    """Some decisions of one block."""

    chances: Floats  # (allocations, arms)
    row: Ints  # each decision's in `chances`
    arm: Ints
    values: Floats  # (columns, decisions)

    def weighed(self, pairs: Pairs) -> Iterator[PairSums]:
        """In parts, which add up to the sums of a single run."""
        for rows, table in self._tables(pairs, self.row):
            decisions = table[DECISIONS].sum(axis=1)[:, None]
            yield pairs.weigh(self.chances[rows, :, None], decisions, table[..., None])

    def weighed_by_run(self, pairs: Pairs, run: Ints) -> Iterator[tuple[PairSums, Ints]]:
        """Given each decision's run: parts of the sums, and the runs that each has."""
        for groups, table in self._tables(pairs, run * len(self.chances) + self.row):
            runs, rows = np.divmod(groups, len(self.chances))
            # Each group is weighed as a run with one allocation, and then added to its own run.
            table = table.swapaxes(1, 2)[:, None]
            each = weigh(pairs, self.chances[rows].T[None], table[DECISIONS].sum(axis=1), table)
            runs, firsts = np.unique(runs, return_index=True)
            yield PairSums(*(np.add.reduceat(part, firsts, axis=-1) for part in each)), runs

    def _tables(self, pairs: Pairs, group: Ints) -> Iterator[tuple[Ints, Floats]]:
        """A few groups at a time, ascending, with their sums (columns, groups, arms)."""
        groups, place = np.unique(group, return_inverse=True)
        step, arms = max(_CELLS // len(pairs), 1), pairs.arms
        for first in range(0, len(groups), step):
            part = groups[first : first + step]
            own = (place >= first) & (place < first + step) if len(groups) > step else slice(None)
            cell = (place[own] - first) * arms + self.arm[own]
            table = np.array([np.bincount(cell, x[own], len(part) * arms) for x in self.values])
            yield part, table.astype(float).reshape(len(self.values), len(part), arms)
