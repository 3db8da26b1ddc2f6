"""Cut a sequence of decisions into buckets that widen with age.

The cuts depend on the number of decisions alone, and a cut that is dropped never returns. So
buckets only merge, their number grows with the logarithm of the history, and every process
that reads one ledger gets the same ones.
"""

import numpy as np

from liveband.evidence.arrays import Bools, Ints

SMALLEST = 16
# A bucket spans between 1/(2 * DETAIL) and 1/DETAIL of the decisions made after its start.
DETAIL = 4


def kept(start: Ints, decisions: Ints | int) -> Bools:
    """Whether a bucket still starts at `start`, a multiple of SMALLEST, after `decisions`."""
    cut = start // SMALLEST
    newest = (decisions - 1) // SMALLEST
    result: Bools = (cut == 0) | (newest - cut < 2 * DETAIL * (cut & -cut))
    return result


def starts(decisions: int) -> Ints:
    """The index of each bucket's first decision, ascending.

    >>> starts(200).tolist()
    [0, 32, 64, 80, 96, 112, 128, 144, 160, 176, 192]
    """
    newest = max(decisions - 1, 0) // SMALLEST
    cuts = {0}
    for level in range(newest.bit_length()):
        last = newest >> level
        cuts.update(range(max(last - 2 * DETAIL + 1, 0) << level, newest + 1, 1 << level))
    return np.array([cut * SMALLEST for cut in sorted(cuts)])
