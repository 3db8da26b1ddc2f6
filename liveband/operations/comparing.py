"""Tell whether two summaries say the same, though they were added up in different orders."""

import numpy as np

from liveband.evidence.arrays import Floats
from liveband.serving.summary import (
    DECISIONS,
    FADED_DECISIONS,
    REPORTED,
    REPORTED_TIMES,
    SQUARES,
    TIMES,
    TOTAL,
    Summary,
)

_ROUNDING = 1e-8
_EXACT = ("epoch", "last_event", "first_ids", "earliest", "latest", "last_ids", "delays")


def difference(stored: Summary, rebuilt: Summary) -> str | None:
    """The first way in which `stored` is wrong, if there is one."""
    if (stored.count, stored.rewarded) != (rebuilt.count, rebuilt.rewarded):
        return (
            f"it has {stored.count:,} decisions and {stored.rewarded:,} rewards, where the ledger "
            f"has {rebuilt.count:,} and {rebuilt.rewarded:,}"
        )
    stored.widen(rebuilt.arms)
    counts = [DECISIONS, REPORTED]
    if not np.array_equal(stored.cells[counts], rebuilt.cells[counts]):
        return "its arms' counts differ"
    with np.errstate(all="ignore"):  # a damaged summary can hold any number
        if not _same_sums(stored, rebuilt):
            return "its sums differ"
        size = np.abs(rebuilt.state).max(initial=0.0)
        if not _close(stored.state, rebuilt.state, size):
            return "its policy's state differs"
    if not all(np.array_equal(getattr(stored, name), getattr(rebuilt, name)) for name in _EXACT):
        return "its times or ids differ"
    return None


def _same_sums(stored: Summary, rebuilt: Summary) -> bool:
    cells, wanted = stored.cells.copy(), rebuilt.cells
    # Rounding grows with the size of what was added, whatever has cancelled or faded since.
    sizes = np.broadcast_to(wanted[DECISIONS], wanted.shape).copy()
    ages = np.maximum(abs(rebuilt.latest - rebuilt.epoch), abs(rebuilt.earliest - rebuilt.epoch))
    sizes[[TIMES, REPORTED_TIMES]] *= ages[:, None]
    squares = np.maximum(cells[SQUARES], wanted[SQUARES])
    shift = stored.origin - rebuilt.origin  # the two may measure rewards from different origins
    for total in (TOTAL, FADED_DECISIONS + 2)[: 1 + rebuilt.estimator.fades]:
        sizes[total], sizes[total + 1] = np.sqrt(squares * wanted[REPORTED]), squares
        cells[total + 1] += shift * (2 * cells[total] + shift * cells[total - 1])
        cells[total] += shift * cells[total - 1]
    # A cell whose rewards were all corrected to 0 keeps a trace of them.
    return _close(cells, wanted, sizes + 1e-3 * sizes.max(axis=(1, 2), keepdims=True))


def _close(one: Floats, other: Floats, size: Floats | float) -> bool:
    return bool(np.isfinite(one).all() and (abs(one - other) <= _ROUNDING * size).all())
