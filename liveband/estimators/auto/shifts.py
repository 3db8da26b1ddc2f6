"""Compare each arm's gap with its past: since each bucket began, against before."""

from typing import NamedTuple

import numpy as np

from liveband.estimators.auto.cells import TINY, over_arms
from liveband.estimators.auto.comparison import Comparison
from liveband.estimators.auto.moves import Moves
from liveband.evidence.arrays import Floats


class Shifts(NamedTuple):
    """As in `Moves`, but of each arm against the others. All are (buckets, arms, runs)."""

    overlap: Floats
    excess: Floats
    noise: Floats
    information: Floats

    @classmethod
    def of(cls, moves: Moves, fit: Comparison) -> "Shifts":
        overlap = fit.overlap
        after = overlap / (overlap[0] + TINY)
        excess = fit.residual - after * fit.residual[0]
        information = overlap - overlap * after

        # The variance of one reward. `Moves` has allowed for large and for young rewards, but
        # where the level has moved by more than the rewards vary, it has counted that too.
        own = moves.noise / (np.abs(moves.information) + 1e-9)
        own *= np.minimum(2 * fit.variance / (moves.variance + TINY * TINY), 1.0)
        # An arm may seem never to vary only because its first conversion has yet to come.
        typical = over_arms(fit.variance * overlap[0]) / (over_arms(overlap[0]) + TINY)
        np.maximum(own, typical / 2, out=own)
        weighted = own * information
        others = over_arms(weighted)[:, None] - weighted
        others /= over_arms(information)[:, None] - information + 1e-9
        # A comparison's noise comes mostly from the side with fewer rewards.
        share = moves.weight / (over_arms(moves.weight) + TINY)[:, None]
        own += share * (others - own)
        rounding = over_arms(moves.noise[0])  # the first boundary has no other noise
        return cls(overlap, excess, np.abs(own * information) + rounding, information)
