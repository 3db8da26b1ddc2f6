"""Put the rows of a history in the order in which they are logged."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liveband.files.history.repeats import equals_before, hashed
from liveband.files.history.rows import HistoryRows
from liveband.files.tables.spool import Columns, Spool
from liveband.inputs.fields import field

_CHUNK = 5_000
# A column counts as sorted if it rises or falls less than a fifth as often as chance would have
# it. A rate that jumps from 10% to 90% still leaves a third.
_SORTED_SHARE, _ENOUGH_STEPS = 0.2, 10


def in_order(rows: HistoryRows, spool: Spool) -> Iterator[Columns]:
    """By time, and where times do not tell, as in the file. But the order of a file that is sorted
    by arm, reward or group would look like a drift, so such rows are shuffled."""
    if rows.counted or not spool.rows:
        return iter(spool)
    if rows.table.exact and "decision" in rows.table:
        # An export's ids tell its true order, whatever its times.
        ascending = rows.in_serial_order
        return iter(spool) if ascending else spool.sorted_by(lambda part: part["serial"], _CHUNK)

    ties: NDArray[Any] = np.arange(spool.rows)
    if (
        rows.others.is_grouped()
        or _is_sorted(spool.whole("arm"))
        or any(_is_sorted(spool.whole(field("reward", metric))) for metric in rows.outcomes)
    ):
        # By content alone, so that the result does not depend on how the file was sorted.
        contents = spool.whole("content")
        ties = hashed(contents, equals_before(contents)).astype(float)
    elif "time" not in rows.table:
        return iter(spool)
    # Complex numbers sort by their real part, then by the other.
    return spool.sorted_by(lambda part: part["time"] + 1j * ties[part["row"]], _CHUNK)


def _is_sorted(column: NDArray[Any]) -> bool:
    """
    >>> _is_sorted(np.arange(100) // 50), _is_sorted(np.arange(100) % 2)
    (True, False)
    """
    column = np.nan_to_num(column)
    shares = np.unique(column, return_counts=True)[1] / len(column)
    by_chance = len(column) * (1 - shares @ shares) / 2
    steps = np.diff(column)
    fewest = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
    return bool(by_chance >= _ENOUGH_STEPS and fewest < _SORTED_SHARE * by_chance)
