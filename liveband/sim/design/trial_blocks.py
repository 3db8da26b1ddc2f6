"""Permuted blocks of random size within strata, dealt to many simulated trials at once."""

from collections.abc import Sequence

import numpy as np

from liveband.config.protocol import whole_ratio
from liveband.evidence.arrays import Floats, Ints


class Blocks:
    """Gives each arm's count the distribution that it has in serving, without a list of places."""

    def __init__(self, runs: int, strata: int, arms: int, repeats: Sequence[int]) -> None:
        self._repeats = np.array(repeats)
        self._ratio = np.zeros((runs, arms), dtype=np.int64)
        self._left = np.zeros((runs, strata, arms), dtype=np.int64)

    def deal(self, runs: Ints, patients: Ints, shares: Floats, random: np.random.Generator) -> Ints:
        """Split `patients` (runs, strata) into (runs, strata, arms), by `shares` (runs, arms)."""
        distinct, which = np.unique(shares, axis=0, return_inverse=True)
        ratio = np.array([whole_ratio(row) for row in distinct])[which.ravel()]
        # A change of shares ends the unfinished blocks.
        kept = (ratio == self._ratio[runs]).all(axis=1)
        left = self._left[runs] * kept[:, None, None]

        # Start blocks until they hold everyone. Only the last can then be unfinished.
        last, length = left.copy(), ratio.sum(axis=1)
        short = patients - left.sum(axis=2)
        equal = np.full(len(self._repeats), 1 / len(self._repeats))
        while len((needy := np.nonzero(short > 0))[0]):
            run = needy[0]
            surely_full = (short[needy] - 1) // (length[run] * self._repeats.max())
            newest = random.choice(self._repeats, len(run))
            started = random.multinomial(surely_full, equal) @ self._repeats + newest
            left[needy] += started[:, None] * ratio[run]
            last[needy] = newest[:, None] * ratio[run]
            short[needy] -= started * length[run]
        unused = _sample(last, -short, random)
        self._ratio[runs], self._left[runs] = ratio, unused
        taken: Ints = left - unused
        return taken


def _sample(urns: Ints, size: Ints, random: np.random.Generator) -> Ints:
    """Draw without replacement. The last axis of `urns` holds the count of each kind."""
    drawn = np.zeros_like(urns)
    for kind in range(urns.shape[-1]):
        others = urns[..., kind + 1 :].sum(axis=-1)
        drawn[..., kind] = random.hypergeometric(urns[..., kind], others, size)
        size = size - drawn[..., kind]
    return drawn
