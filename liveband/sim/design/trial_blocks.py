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
        ratio = _whole_ratios(shares)
        # A change of shares ends the unfinished blocks.
        kept = (ratio == self._ratio[runs]).all(axis=1)
        left = self._left[runs] * kept[:, None, None]

        # Start blocks until they hold everyone. Only the last can then be unfinished.
        length, short = ratio.sum(axis=1)[:, None], patients - left.sum(axis=2)
        started, newest = self._started(-(-short // length), random)
        last = np.where(started[:, :, None] > 0, newest[:, :, None] * ratio[:, None], left)
        unused = _sample(last, started * length - short, random)
        self._ratio[runs], self._left[runs] = ratio, unused
        taken: Ints = left + started[:, :, None] * ratio[:, None] - unused
        return taken

    def _started(self, needed: Ints, random: np.random.Generator) -> tuple[Ints, Ints]:
        """Draw blocks that repeat the ratio `needed` times. The repeats in all, and in the last."""
        repeats, shape, needed = self._repeats, needed.shape, needed.ravel()
        started, newest = np.zeros((2, len(needed)), dtype=np.int64)
        equal, needy = np.full(len(repeats), 1 / len(repeats)), np.flatnonzero(needed > 0)
        while len(needy):
            surely_full = (needed[needy] - started[needy] - 1) // repeats.max()
            newest[needy] = drawn = repeats[random.integers(len(repeats), size=len(needy))]
            started[needy] += random.multinomial(surely_full, equal) @ repeats + drawn
            needy = needy[started[needy] < needed[needy]]
        return started.reshape(shape), newest.reshape(shape)


def _whole_ratios(shares: Floats) -> Ints:
    """Runs differ only by the arms that they have dropped, so there are few distinct rows."""
    ratio, left = np.empty(shares.shape, dtype=np.int64), np.arange(len(shares))
    while len(left):
        alike = (shares[left] == shares[left[0]]).all(axis=1)
        ratio[left[alike]] = whole_ratio(shares[left[0]])
        left = left[~alike]
    return ratio


def _sample(urns: Ints, size: Ints, random: np.random.Generator) -> Ints:
    """Draw without replacement. The last axis of `urns` holds the count of each kind."""
    drawn = np.zeros_like(urns)
    for kind in range(urns.shape[-1]):
        others = urns[..., kind + 1 :].sum(axis=-1)
        drawn[..., kind] = random.hypergeometric(urns[..., kind], others, size)
        size = size - drawn[..., kind]
    return drawn
